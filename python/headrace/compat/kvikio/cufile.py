"""Local files."""

from __future__ import annotations

import fcntl
import os
from typing import Self

import headrace
from headrace._native import redact

from . import _settings
from ._arguments import failure, to_unsigned
from ._arrays import is_on_gpu
from ._channel import Channel, Part, part_of
from ._futures import IOFuture, IOFutureStream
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
    meets the end of the file raises RuntimeError, as does any failure of the file.
    """

    def __init__(self, file: str | bytes | os.PathLike[str], flags: str = "r") -> None:
        """Open `file` with r, r+, w or w+. Other letters after the first are ignored."""
        # A list, since pop lets just one of several threads close the descriptor.
        self._descriptor: list[int] = []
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
            self._descriptor.append(os.open(path, _OPEN_FLAGS[mode], 0o644))
            self._channel = Channel(headrace.open(self._descriptor[0], mode), path, "POSIX")
        except OSError as error:
            self._close_descriptor()
            raise failure(error, path) from error

    def close(self) -> None:
        """Close it. Pending transfers go on, and a second close does nothing."""
        self._channel.file.close()
        self._close_descriptor()

    @property
    def closed(self) -> bool:
        return not self._descriptor

    def fileno(self) -> int:
        """Return the descriptor, or -1 once it is closed."""
        return next(iter(self._descriptor), -1)

    def open_flags(self) -> int:
        """Return the descriptor's flags, as F_GETFL gives them."""
        if self.closed:
            raise RuntimeError(f"{self._channel.name!r}: the file is closed")
        return fcntl.fcntl(self.fileno(), fcntl.F_GETFL)

    def is_direct_io_supported(self) -> bool:
        """Return whether the file takes O_DIRECT, and the settings at its opening allowed that."""
        if self.closed or not self._may_be_direct:
            return False
        try:
            os.close(os.open(f"/proc/self/fd/{self.fileno()}", self.open_flags() | os.O_DIRECT))
        except OSError:
            return False
        return True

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
        return self._channel.move(True, part_of(buf, size), file_offset, task_size)

    def pread(
        self,
        buf: object,
        size: int | None = None,
        file_offset: int = 0,
        task_size: int | None = None,
    ) -> IOFuture:
        """Start a `read` and return."""
        return IOFuture(self._channel.submit(False, part_of(buf, size), file_offset, task_size))

    def pwrite(
        self,
        buf: object,
        size: int | None = None,
        file_offset: int = 0,
        task_size: int | None = None,
    ) -> IOFuture:
        """Start a `write` and return."""
        return IOFuture(self._channel.submit(True, part_of(buf, size), file_offset, task_size))

    def raw_read(
        self, buf: object, size: int | None = None, file_offset: int = 0, dev_offset: int = 0
    ) -> int:
        """Read into GPU memory, from `dev_offset` bytes into `buf`."""
        return self._channel.move(False, _gpu_part(buf, size, dev_offset), file_offset)

    def raw_write(
        self, buf: object, size: int | None = None, file_offset: int = 0, dev_offset: int = 0
    ) -> int:
        """Write from GPU memory, from `dev_offset` bytes into `buf`."""
        return self._channel.move(True, _gpu_part(buf, size, dev_offset), file_offset)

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
        if getattr(self, "_descriptor", None):
            self._close_descriptor()

    def _queue(self, is_write: bool, part: Part, offset: int, raw_stream: int) -> IOFutureStream:
        stream = to_unsigned(raw_stream, "raw_stream")
        return IOFutureStream((self._channel.submit(is_write, part, offset, None, stream), stream))

    def _close_descriptor(self) -> None:
        try:
            descriptor = self._descriptor.pop()
        except IndexError:
            return
        os.close(descriptor)


def _gpu_part(buf: object, size: int | None, dev_offset: int) -> Part:
    part = part_of(buf, size, to_unsigned(dev_offset, "dev_offset"))
    if not is_on_gpu(buf):
        raise ValueError("Non-CUDA buffers not supported: the raw calls take GPU memory only")
    return part
