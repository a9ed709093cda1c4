"""Takes the options of `headrace.remote` to tasks that run on other threads or machines."""

import contextlib
import functools
from collections.abc import Iterable, Iterator

from headrace import _native
from headrace._remote import current_blocks, current_remote, extend


class CarriedOptions:
    """The options in force where it is made, if any of the paths needs them.

    A pickle of it holds their keys.
    """

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._blocks = current_blocks.get() if any(map(_native.is_url, paths)) else ()
        self._handle = current_remote.get() if self._blocks else None

    def __getstate__(self) -> dict[str, object]:
        return {"_blocks": self._blocks, "_handle": None}

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        if self._handle is None:
            self._handle = functools.reduce(extend, self._blocks, self._handle)
        token = current_remote.set(self._handle or current_remote.get())
        try:
            yield
        finally:
            current_remote.reset(token)
