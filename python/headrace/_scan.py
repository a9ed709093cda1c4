"""Tables that come batch by batch."""

from __future__ import annotations

import threading
from collections.abc import Generator
from typing import Self

from headrace import _native
from headrace._report import Report
from headrace._table import Table, refuse_unknown_options, warn_of


def _batches(scan: _native.ScanHandle) -> Generator[Table, None, None]:
    while found := _native.next_batch(scan):
        yield Table(found[0], Report(*found[1]))
        del found  # or the batch would stay in memory while the next is made


class Scan:
    """An iterator of tables, for one thread at a time. Closing it frees its buffers early.

    It is also an Arrow stream of the batches that it has not given yet, which can be read once.
    """

    schema: Table
    """The columns and the notes, with no rows."""

    def __init__(self, scan: _native.ScanHandle, schema: _native.TableHandle, ordinal: int) -> None:
        self.schema = Table(schema, None)
        self._batches = _batches(scan)
        self._ordinal = ordinal
        self._consumer: object = None
        self._is_open = True
        self._has_failed = False
        # A stream's consumer may be reading ahead on a thread of its own.
        self._lock = threading.RLock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Table:
        with self._lock:
            # Or a loop that is run again after Ctrl-C would take the rest of the rows for none.
            if self._has_failed:
                raise ValueError("the scan has failed or was interrupted; start another")
            try:
                batch = next(self._batches)
            except BaseException as error:
                self._is_open = False
                self._has_failed = not isinstance(error, StopIteration)
                raise
            if not self._is_open:
                self._batches.close()
        warn_of(batch.warnings)
        return batch

    def close(self) -> None:
        self._is_open = False
        # A thread that is reading, perhaps from a silent pipe, closes it when it is done.
        if self._lock.acquire(blocking=False):
            try:
                self._batches.close()
            finally:
                self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _export(self, with_device: bool) -> object:
        # A consumer may ask for several streams and read only one, so the first read decides.
        consumer = object()

        def take() -> _native.TableHandle | None:
            with self._lock:
                if not self._is_open or self._consumer not in (None, consumer):
                    raise ValueError("the scan has been read or closed already; start another")
                self._consumer = consumer
                batch = next(self, None)
            return None if batch is None else batch._handle

        return _native.export_stream(self.schema._handle, take, self._ordinal, with_device)

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Batches on a GPU are copied to the host."""
        return self._export(with_device=False)

    def __arrow_c_device_stream__(
        self, requested_schema: object = None, **options: object
    ) -> object:
        refuse_unknown_options(options)
        return self._export(with_device=True)


CsvScan = Scan
