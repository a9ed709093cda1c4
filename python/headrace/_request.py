"""Submitted transfers, and what becomes of them at exit."""

from __future__ import annotations

import atexit
import contextlib
import math
import threading
from collections.abc import Generator
from typing import Any

from headrace import _native
from headrace._report import RangesReport, Report

atexit.register(_native.shut_down)
# A multiprocessing child skips atexit, but does run the hook that concurrent.futures relies on.
with contextlib.suppress(AttributeError, RuntimeError):
    threading._register_atexit(_native.finish_writes)  # type: ignore[attr-defined]


class Request:
    """A submitted transfer. It goes on if it is dropped, and keeps its buffer and file alive.

    It lets go of the buffer once `result` or `done` has seen it complete, or once it is both
    complete and dropped. All methods are thread-safe.
    """

    __slots__ = ("__weakref__", "_handle")

    def __init__(self, handle: _native.RequestHandle) -> None:
        self._handle = handle

    def result(self, timeout: float | None = None) -> Report:
        """Wait, and return the report or raise the transfer's error.

        Raises TimeoutError after `timeout` seconds, while the transfer goes on, and CancelledError
        if it was cancelled.
        """
        return Report(*self._wait(timeout))

    def __await__(self) -> Generator[Any, None, Report]:
        """Wait in an asyncio loop, as `result` does. Cancelling the task cancels the transfer."""
        # Imported here, since it imports asyncio, which is slow.
        from headrace._awaiting import completion

        if not self.done():
            yield from completion(self._handle).__await__()
        return self.result()

    def done(self) -> bool:
        """Return whether it has completed, well or not."""
        return _native.request_done(self._handle)

    def progress(self) -> int:
        """Return the bytes moved so far."""
        return _native.request_progress(self._handle)

    def cancel(self) -> bool:
        """Stop it at the next chunk, and return False if its outcome was already settled.

        The buffer stays in use until it is done.
        """
        return _native.request_cancel(self._handle)

    def _wait(self, timeout: float | None) -> _native._ReportFields:
        return _native.request_result(self._handle, math.inf if timeout is None else timeout)


def abandon(request: Request) -> None:
    """Stop a read that nobody will ask for, wait for it, and ignore any error."""
    request.cancel()
    with contextlib.suppress(Exception):
        request.result()


class RangesRequest(Request):
    """A submitted transfer of ranges."""

    __slots__ = ("_sizes",)

    def __init__(self, handle: _native.RequestHandle, sizes: memoryview | None) -> None:
        super().__init__(handle)
        self._sizes = sizes

    def result(self, timeout: float | None = None) -> RangesReport:
        return RangesReport(*self._wait(timeout), self._sizes)
