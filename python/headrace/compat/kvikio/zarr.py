"""KvikIO's name for the Zarr 3 store."""

import contextlib

import headrace
from headrace.zarr import Store

from ._settings import current

__all__ = ["GDSStore"]


class GDSStore(Store):
    """A store for a local folder. Unlike KvikIO's, its writes are atomic."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self}')"

    def _settings(self, *, is_write: bool) -> contextlib.AbstractContextManager[None]:
        touched = current()
        overrides = touched.for_writes if is_write else touched.for_reads
        return headrace.override(**overrides, **touched.for_files)
