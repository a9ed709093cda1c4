"""Moves a Zarr store's values between files and Zarr's buffers."""

import errno
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype, gpu

import headrace
from headrace._folders import Folder, is_missing
from headrace._tensors.checkpoint import RAW
from headrace._tensors.saving import MAKE_FOLDERS, NO_SNAPSHOT, NO_SYNC, Save, describe

# Up to here, copying host memory takes about as long as handing the copy to another thread.
_LARGEST_INLINE = 256 << 10
# Codecs view the bytes as items of up to this size, and a GPU faults on a misaligned one.
_ALIGNMENT = 16
_TEMPORARY = re.compile(r"\.headrace-[0-9a-f-]{16,}\.(tmp|lease)")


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


def open_value(folder: Folder, key: str) -> headrace.File | None:
    """None if the key has no value. A refusal or a missing bucket is an error."""
    try:
        return folder.open(key) if key else None
    except OSError as error:
        if is_missing(error):
            return None
        raise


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


def read_file(
    file: headrace.File | None, prototype: BufferPrototype, ranges: Sequence[ByteRequest | None]
) -> list[Buffer] | None:
    """Read one or more ranges in one transfer, and close the file. None if there is none."""
    if file is None:
        return None
    with file:
        transfer = _Read(file, prototype, ranges)
        return transfer.buffers(transfer.run())


async def await_file(
    file: headrace.File | None,
    prototype: BufferPrototype,
    ranges: Sequence[ByteRequest | None],
    *,
    may_block: bool,
) -> list[Buffer] | None:
    """As read_file. Only a quick transfer runs on the loop, and only if `may_block`."""
    if file is None:
        return None
    with file:
        transfer = _Read(file, prototype, ranges)
        is_inline = may_block and _is_quick(transfer.array)
        return transfer.buffers(transfer.run() if is_inline else await transfer.submit())


def _save(path: str, value: Buffer, flags: int) -> Save:
    save = Save(path, RAW, flags | MAKE_FOLDERS | NO_SNAPSHOT)
    save.tensors = (describe("", value.as_array_like()),)
    return save


def write_blocking(folder: Folder, key: str, value: Buffer, flags: int) -> None:
    """Put the whole value there in one step. `flags` are those of a save."""
    with folder.access():
        _save(folder / key, value, flags).run()


async def write(folder: Folder, key: str, value: Buffer, flags: int) -> None:
    """As write_blocking. Only a quick transfer that needs no sync runs on the loop."""
    if flags & NO_SYNC and not folder.is_remote and _is_quick(value.as_array_like()):
        write_blocking(folder, key, value, flags)
        return
    with folder.access():
        request = _save(folder / key, value, flags).submit()
    await request
