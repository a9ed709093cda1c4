"""Moves a Zarr store's values between files and Zarr's buffers."""

import asyncio
import contextlib
import errno
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype, gpu

import headrace

# Up to here, copying host memory takes about as long as handing the copy to another thread.
_LARGEST_INLINE = 256 << 10
# Codecs view the bytes as items of up to this size, and a GPU faults on a misaligned one.
_ALIGNMENT = 16
_TEMPORARY = re.compile(r"\.headrace-[0-9a-f]{16}\.tmp")


def is_temporary(key: str) -> bool:
    return _TEMPORARY.fullmatch(key.rpartition("/")[2]) is not None


def _is_quick(array: Any) -> bool:
    # However small, a GPU's transfer first waits for its stream's kernels.
    return isinstance(array, np.ndarray) and array.size <= _LARGEST_INLINE


def _clamp(byte_range: ByteRequest | None, file_size: int) -> tuple[int, int]:
    """The offset and size of the part of the range that the file has."""
    match byte_range:
        case None:
            return 0, file_size
        case RangeByteRequest(start=start, end=end) if 0 <= start <= end:
            pass
        case OffsetByteRequest(offset=start) if start >= 0:
            end = file_size
        case SuffixByteRequest(suffix=suffix) if suffix >= 0:
            start, end = max(file_size - suffix, 0), file_size
        case RangeByteRequest() | OffsetByteRequest() | SuffixByteRequest():
            raise ValueError(f"{byte_range} is negative or ends before it starts")
        case _:
            # Zarr's store tests match these words.
            raise TypeError(f"Unexpected byte_range, got {byte_range!r}.")
    start, end = min(int(start), file_size), min(int(end), file_size)
    return start, end - start


def _open_value(path: Path) -> headrace.File | None:
    try:
        return headrace.open(path)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None


class _Read:
    """Ranges of one open file, and the one array that receives them."""

    def __init__(
        self, file: headrace.File, prototype: BufferPrototype, ranges: Sequence[ByteRequest | None]
    ) -> None:
        self._file = file
        self._buffer_type = prototype.buffer
        file_size = file.size
        self._offsets, self._sizes = zip(*(_clamp(part, file_size) for part in ranges), strict=True)
        padded = (size + -size % _ALIGNMENT for size in self._sizes[:-1])
        self._places = list(itertools.accumulate(padded, initial=0))
        shape = (self._places[-1] + self._sizes[-1],)
        self.array: Any = (
            gpu.NDBuffer.create(shape=shape, dtype="B").as_ndarray_like()
            if issubclass(prototype.buffer, gpu.Buffer)
            else np.empty(shape, "B")
        )

    def run(self) -> headrace.Report:
        if len(self._sizes) == 1:
            return self._file.read_into(self.array, self._offsets[0])
        return self._file.read_ranges(
            self.array, self._offsets, self._sizes, buf_offsets=self._places
        )

    def submit(self) -> headrace.Request:
        if len(self._sizes) == 1:
            return self._file.submit_read(self.array, self._offsets[0])
        return self._file.submit_ranges(
            self.array, self._offsets, self._sizes, buf_offsets=self._places
        )

    def buffers(self, report: headrace.Report) -> list[Buffer]:
        if report.nbytes != sum(self._sizes):
            raise OSError(errno.ENODATA, "the file shrank while it was read", self._file.name)
        return [
            self._buffer_type.from_array_like(self.array[place : place + size])
            for place, size in zip(self._places, self._sizes, strict=True)
        ]


def read_blocking(
    path: Path, prototype: BufferPrototype, ranges: Sequence[ByteRequest | None]
) -> list[Buffer] | None:
    """Read one or more ranges in one transfer. None if there is no such file."""
    if (file := _open_value(path)) is None:
        return None
    with file:
        transfer = _Read(file, prototype, ranges)
        return transfer.buffers(transfer.run())


async def read(
    path: Path,
    prototype: BufferPrototype,
    ranges: Sequence[ByteRequest | None],
    *,
    may_block: bool,
) -> list[Buffer] | None:
    """As read_blocking. Only a quick transfer runs on the loop, and only if `may_block`."""
    if (file := _open_value(path)) is None:
        return None
    with file:
        transfer = _Read(file, prototype, ranges)
        is_inline = may_block and _is_quick(transfer.array)
        return transfer.buffers(transfer.run() if is_inline else await transfer.submit())


@contextlib.contextmanager
def _temporary_beside(path: Path) -> Iterator[headrace.File]:
    """A new file, which is removed if the block fails or is cancelled."""
    temporary = path.with_name(f".headrace-{os.urandom(8).hex()}.tmp")
    try:
        try:
            file = headrace.open(temporary, "x")
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = headrace.open(temporary, "x")
        with file:
            yield file
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise


def _commit(file: headrace.File, path: Path, replace: bool) -> None:
    # NFS may report a failed write only at the close.
    file.close()
    temporary = Path(str(file.name))
    if replace:
        temporary.replace(path)
    else:
        with contextlib.suppress(FileExistsError):
            path.hardlink_to(temporary)
        temporary.unlink()


def write_blocking(path: Path, value: Buffer, *, replace: bool) -> None:
    """Put the whole value at `path` in one step. Without `replace`, a file that is there stays."""
    with _temporary_beside(path) as file:
        file.write(value.as_array_like(), 0)
        _commit(file, path, replace)


async def write(path: Path, value: Buffer, *, replace: bool) -> None:
    """As write_blocking. Only a quick transfer runs on the loop."""
    if _is_quick(value.as_array_like()):
        write_blocking(path, value, replace=replace)
        return
    with _temporary_beside(path) as file:
        await file.submit_write(value.as_array_like(), 0)
        if len(value) <= _LARGEST_INLINE:
            _commit(file, path, replace)
        else:
            # A rename over a file frees that one's pages, and on ext4 starts to flush the new ones.
            await asyncio.to_thread(_commit, file, path, replace)
