"""Files, their requests and their reports."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import threading
from dataclasses import dataclass
from typing import Self

from headrace import _native
from headrace._log import follow_level
from headrace._memory import locate
from headrace._settings import current_override

Source = str | bytes | os.PathLike[str] | os.PathLike[bytes] | int

atexit.register(_native.shut_down)
# A multiprocessing child skips atexit, but does run the hook that concurrent.futures relies on.
with contextlib.suppress(AttributeError, RuntimeError):
    threading._register_atexit(_native.finish_writes)  # type: ignore[attr-defined]


@dataclass(slots=True)
class Report:
    """What a transfer did, and why."""

    nbytes: int
    """The bytes moved. A read's count is short at the end of the file."""
    seconds: float
    """The time from the call to completion."""
    routes: dict[str, int]
    """The bytes by route, for the routes that were taken."""
    reasons: list[str]
    """Sentences that say why those routes were taken."""
    staged_bytes: int
    """The bytes that passed through Headrace's staging memory."""
    io_uring_bytes: int
    """The bytes that io_uring moved."""
    cufile: dict[str, int] | None
    """How far cuFile's counters n, nvfs, p2p, posix and unaligned rose, or None if they did not."""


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
        return Report(
            *_native.request_result(self._handle, math.inf if timeout is None else timeout)
        )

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


class File:
    """A file without a cursor. All methods are thread-safe and release the GIL.

    A buffer is a C-contiguous CuPy, PyTorch, Numba or NumPy array, or anything else with the buffer
    protocol, the CUDA array interface or DLPack. It is never copied. A transfer starts after the
    work queued on `stream`, or on the framework's current stream if that is None.

    Errors are OSError for the file, ValueError or TypeError for an argument, and Error for CUDA.
    """

    __slots__ = ("__weakref__", "_closed", "_handle", "mode", "name")

    def __init__(self, source: Source, mode: str = "r") -> None:
        if isinstance(source, bool):
            raise TypeError("a bool is not a path or a descriptor")
        follow_level()
        self.name = source if isinstance(source, int) else os.fspath(source)
        self.mode = mode
        self._handle = _native.open_file(self.name, mode)
        self._closed = False

    @property
    def size(self) -> int:
        """The size in bytes, as it is now."""
        return _native.file_size(self._handle)

    @property
    def closed(self) -> bool:
        return self._closed

    def read_into(self, buf: object, offset: int = 0, *, stream: object = None) -> Report:
        """Fill `buf` from `offset`, or as much of it as the file has bytes for."""
        region = locate(buf, False, stream, self.name)
        return Report(
            *_native.transfer(self._handle, False, region, offset, current_override.get())
        )

    def write(self, buf: object, offset: int, *, stream: object = None) -> Report:
        """Write all of `buf` at `offset`. It is durable only after sync()."""
        region = locate(buf, True, stream, self.name)
        return Report(*_native.transfer(self._handle, True, region, offset, current_override.get()))

    def submit_read(self, buf: object, offset: int = 0, *, stream: object = None) -> Request:
        """Start a read_into and return. With `stream`, return only once it has completed."""
        return self._submit(buf, False, offset, stream)

    def submit_write(self, buf: object, offset: int, *, stream: object = None) -> Request:
        """Start a write and return. With `stream`, return only once it has completed."""
        return self._submit(buf, True, offset, stream)

    def sync(self) -> None:
        """Make the writes that have completed durable."""
        _native.sync_file(self._handle)

    def close(self) -> None:
        """Close it. Pending requests go on, and a second close does nothing."""
        self._closed = True
        _native.close_file(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<headrace.File {self.name!r} mode={self.mode!r}{' closed' * self._closed}>"

    def _submit(self, buf: object, is_write: bool, offset: int, stream: object) -> Request:
        region = locate(buf, is_write, stream, self.name)
        override = current_override.get()
        return Request(
            _native.submit(self._handle, is_write, region, offset, override, stream is not None)
        )


def open(source: Source, mode: str = "r") -> File:
    """Open a path or a descriptor in mode r, r+, w, w+, x or x+. A b is ignored.

    A descriptor stays the caller's, and its file is neither created nor truncated.
    """
    return File(source, mode)
