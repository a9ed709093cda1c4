"""Local files."""

from __future__ import annotations

import contextlib
import fcntl
import os
from typing import Self

import headrace
from headrace._native import is_on_fuse, redact

from . import _settings
from ._arguments import failure, to_unsigned
from ._arrays import is_on_gpu
from ._channel import LARGEST_OFFSET, Channel, Part, part_of, place_of
from ._futures import IOFuture, IOFutureStream
from ._order import order
from ._page_cache import (
    clear_page_cache,
    drop_file_page_cache,
    drop_system_page_cache,
    get_page_cache_info,
)

__all__ = [
    "CuFile",
    "IOFuture",
    "IOFutureStream",
    "clear_page_cache",
    "drop_file_page_cache",
    "drop_system_page_cache",
    "get_page_cache_info",
]

_OPEN_FLAGS = {
    "r": os.O_RDONLY,
    "r+": os.O_RDWR,
    "w": os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    "w+": os.O_RDWR | os.O_CREAT | os.O_TRUNC,
}


class CuFile:
    """A file without a cursor. All methods are thread-safe.

    `buf` is a contiguous array or buffer, on the host or a GPU. `size` is the bytes to move, by
    default all of `buf`. A transfer starts after the work on the array's stream. A read that
    meets the end of the file raises RuntimeError, as does any failure of the file. Unless
    `num_threads` is above 1, pending transfers give the results of running in turn.
    """

    def __init__(self, file: str | bytes | os.PathLike[str], flags: str = "r") -> None:
        """Open `file` with r, r+, w or w+. Other letters after the first are ignored."""
        # The file's, then any that was opened to try O_DIRECT. Popping lets just one of several
        # threads close each.
        self._descriptors: list[int] = []
        self._takes_direct_io: bool | None = None
        path = os.fspath(file)
        mode = str(flags)[:1] + "+" * ("+" in str(flags))
        if mode not in _OPEN_FLAGS:
            raise ValueError(
                f"cannot open {redact(path)!r}: flags must be r, r+, w or w+, not {flags!r}"
            )
        # First, so that a bad variable is found before the file is truncated.
        settings = _settings.current()
        self._may_be_direct = settings["auto_direct_io_read"] or settings["auto_direct_io_write"]
        try:
            self._descriptors.append(os.open(path, _OPEN_FLAGS[mode], 0o644))
            place = place_of(self.fileno())
            self._channel = Channel(headrace.open(self.fileno(), mode), path, "POSIX", place)
        except OSError as error:
            self._close_descriptors()
            raise failure(error, path) from error
        self._is_writable = mode != "r"
        self._is_on_disk = os.major(place[0]) != 0

    def close(self) -> None:
        """Close it. Pending transfers go on, and a second close does nothing."""
        self._channel.file.close()
        self._close_descriptors()

    @property
    def closed(self) -> bool:
        return not self._descriptors

    def fileno(self) -> int:
        """Return the descriptor, or -1 once it is closed."""
        return next(iter(self._descriptors), -1)

    def open_flags(self) -> int:
        """Return the descriptor's flags, as F_GETFL gives them."""
        if self.closed:
            raise RuntimeError(f"{self._channel.name!r}: the file is closed")
        return fcntl.fcntl(self.fileno(), fcntl.F_GETFL)

    def is_direct_io_supported(self) -> bool:
        """Return whether the file takes O_DIRECT, and the settings at its opening allowed that."""
        return not self.closed and self._may_be_direct and self._try_direct_io()

    def read(
        self,
        buf: object,
        size: int | None = None,
        file_offset: int = 0,
        task_size: int | None = None,
    ) -> int:
        """Read into `buf`, and return the bytes read."""
        return self._channel.move(False, part_of(buf, size), file_offset, task_size)

    def write(
        self,
        buf: object,
        size: int | None = None,
        file_offset: int = 0,
        task_size: int | None = None,
    ) -> int:
        """Write from `buf`, and return the bytes written."""
        self._wait_if_sequential()
        return self._channel.move(True, part_of(buf, size), file_offset, task_size)

    def pread(
        self,
        buf: object,
        size: int | None = None,
        file_offset: int = 0,
        task_size: int | None = None,
    ) -> IOFuture:
        """Start a `read`. One of GPU memory under `gds_threshold` is over on return."""
        return self._start(False, part_of(buf, size), file_offset, task_size)

    def pwrite(
        self,
        buf: object,
        size: int | None = None,
        file_offset: int = 0,
        task_size: int | None = None,
    ) -> IOFuture:
        """Start a `write`. One of GPU memory under `gds_threshold` is over on return."""
        self._wait_if_sequential()
        return self._start(True, part_of(buf, size), file_offset, task_size)

    def raw_read(
        self, buf: object, size: int | None = None, file_offset: int = 0, dev_offset: int = 0
    ) -> int:
        """Read into GPU memory, from `dev_offset` bytes into `buf`."""
        return self._channel.move_alone(False, _gpu_part(buf, size, dev_offset), file_offset)

    def raw_write(
        self, buf: object, size: int | None = None, file_offset: int = 0, dev_offset: int = 0
    ) -> int:
        """Write from GPU memory, from `dev_offset` bytes into `buf`."""
        return self._channel.move_alone(True, _gpu_part(buf, size, dev_offset), file_offset)

    def raw_read_async(
        self,
        buf: object,
        raw_stream: int,
        size: int | None = None,
        file_offset: int = 0,
        dev_offset: int = 0,
    ) -> IOFutureStream:
        """Queue a `raw_read` on the stream with that handle, whose later work waits for it."""
        return self._queue(False, _gpu_part(buf, size, dev_offset), file_offset, raw_stream)

    def raw_write_async(
        self,
        buf: object,
        raw_stream: int,
        size: int | None = None,
        file_offset: int = 0,
        dev_offset: int = 0,
    ) -> IOFutureStream:
        """Queue a `raw_write` on the stream with that handle, whose later work waits for it."""
        return self._queue(True, _gpu_part(buf, size, dev_offset), file_offset, raw_stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        # A call with the wrong arguments never reaches the body of __init__.
        if getattr(self, "_descriptors", None):
            self._close_descriptors()

    def _start(self, is_write: bool, part: Part, offset: int, task_size: int | None) -> IOFuture:
        if part.size < _settings.current().gds_threshold and is_on_gpu(part.buf):
            return IOFuture((self._channel.move_alone(is_write, part, offset, task_size), 0))
        return IOFuture(self._channel.submit(is_write, part, offset, task_size))

    def _queue(self, is_write: bool, part: Part, offset: int, raw_stream: int) -> IOFutureStream:
        stream = to_unsigned(raw_stream, "raw_stream")
        transfer = self._channel.submit_alone(is_write, part, offset, None, stream)
        return IOFutureStream((transfer, stream))

    def _wait_if_sequential(self) -> None:
        """A FUSE mount, or a sandbox's view of one that refuses O_DIRECT, may take only appends."""
        place = self._channel.place
        if not self._is_on_disk and order.may_be_writing(place) and not self._try_direct_io():
            whole = place, 0, LARGEST_OFFSET
            order.wait_for_conflicts(whole, whole)

    def _try_direct_io(self) -> bool:
        # On FUSE a second open for writing may be an upload of its own, which empties the file.
        if self._takes_direct_io is None and self._is_writable and is_on_fuse(self.fileno()):
            self._takes_direct_io = False
        if self._takes_direct_io is None:
            flags = self.open_flags() | os.O_DIRECT
            try:
                # Kept open, since closing it would drop the process's fcntl locks on the file.
                self._descriptors.append(os.open(f"/proc/self/fd/{self.fileno()}", flags))
                self._takes_direct_io = True
            except OSError:
                self._takes_direct_io = False
        return self._takes_direct_io

    def _close_descriptors(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                os.close(self._descriptors.pop())


def _gpu_part(buf: object, size: int | None, dev_offset: int) -> Part:
    part = part_of(buf, size, to_unsigned(dev_offset, "dev_offset"))
    if not is_on_gpu(buf):
        raise ValueError("Non-CUDA buffers not supported: the raw calls take GPU memory only")
    return part
