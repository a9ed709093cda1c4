"""Reads the stored bytes of a group's chunks into one buffer."""

import collections
import errno
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numcodecs.checksum32 import CRC32C
from numpy.typing import NDArray

import headrace
from headrace._errors import Declined, FormatError
from headrace._folders import Folder, is_outdated
from headrace._request import abandon
from headrace._zarr.group import Group, Integers, by_number
from headrace._zarr.layout import Layout
from headrace._zarr.values import open_value

# Each takes a descriptor, or two with O_DIRECT.
_MOST_FILES_IN_FLIGHT = 32
_MOST_OBJECTS_IN_FLIGHT = 64
_ABSENT = np.iinfo(np.uint64).max


class Stored(NamedTuple):
    """Where each chunk is in the buffer. One that the store lacks has the size 0."""

    buffer: Any
    starts: Integers
    sizes: Integers


class _OpenValue(NamedTuple):
    number: int
    file: headrace.File
    size: int
    # An offset and a size for each chunk.
    entries: NDArray[np.uint64]


class Fetcher:
    """For one read, one group after the other. Each value's bytes come from one open file."""

    def __init__(self, folder: Folder, keys: Sequence[str], layout: Layout) -> None:
        self._folder = folder
        self._keys = keys
        self._layout = layout
        # It stays open, as the next group may have the rest of its chunks.
        self._latest: _OpenValue | None = None
        self.missing: set[int] = set()

    def close(self) -> None:
        if self._latest is not None:
            self._latest.file.close()
            self._latest = None

    def damage(self, value: int, inner: int | None, fault: str) -> FormatError:
        """The error for a value, or for one of its chunks."""
        what = f"the key {self._keys[value]!r} in '{self._folder}'"
        if inner is not None and self._layout.index is not None:
            position = tuple(map(int, np.unravel_index(inner, self._layout.grid)))
            what = f"chunk {position} of {what}"
        return FormatError(f"cannot read {what}: {fault}")

    def fetch(self, group: Group, buffer: Any) -> Stored:
        stored = self._read_files(group, buffer) if self._layout.index is None else None
        return stored or self._read_ranges(group, buffer)

    def _read_files(self, group: Group, buffer: Any) -> Stored | None:
        """The quick way for whole files. None leaves any trouble to the other way."""
        folder, keys = self._folder, [self._keys[value] for value in group.values.tolist()]
        paths = [folder / key for key in keys]
        try:
            with folder.access():
                report = headrace.read_files(paths, buffer, skip_missing=True)
        except (OSError, ValueError) as error:
            # A server that has failed has had its retries.
            if folder.is_remote and isinstance(error, OSError) and not is_outdated(error):
                raise
            # As when a file is replaced between being measured and being read.
            return None
        sizes = np.array(report.sizes)
        if folder.is_remote and report.skipped:
            self._confirm_missing([keys[at] for at in np.flatnonzero(sizes == 0)], not sizes.any())
        if np.count_nonzero(self._is_possible(sizes)) + len(report.skipped) != len(paths):
            return None
        self.missing.update(group.values[sizes == 0].tolist())
        return Stored(buffer, np.array(report.offsets), sizes)

    def _confirm_missing(self, keys: list[str], are_all: bool) -> None:
        """Raises if read_files has skipped them for another reason, which only an open tells.

        A missing bucket hides every file. Offline, the hub hides each that is not in its cache.
        """
        is_hub = str(self._folder).lower().startswith("hf:")
        doubtful = keys if is_hub else keys[:1] if are_all else []
        list(self._folder.map(functools.partial(open_value, self._folder), doubtful))

    def _read_ranges(self, group: Group, buffer: Any) -> Stored:
        stored = Stored(buffer, np.zeros_like(group.values), np.zeros_like(group.values))
        pending: collections.deque[tuple[headrace.Request, int, Any]] = collections.deque()

        def finish_oldest() -> None:
            request, size, name = pending[0]
            if request.result().nbytes != size:
                raise OSError(errno.ENODATA, "the file shrank while it was read", name)
            pending.popleft()

        end = 0
        is_remote = self._folder.is_remote
        most_in_flight = _MOST_OBJECTS_IN_FLIGHT if is_remote else _MOST_FILES_IN_FLIGHT
        try:
            parts = dict(by_number(group.values))
            opened = self._folder.map(self._open, parts)
            for (number, slots), value in zip(parts.items(), opened, strict=True):
                if value is not self._latest:
                    self.close()
                self._latest = value
                if value is None:
                    self.missing.add(number)
                    continue
                present, offsets, sizes = self._look_up(value, group.inner[slots])
                start, end = end, end + int(sizes.sum())
                if end > buffer.size:
                    raise Declined("its chunks are far larger stored than decoded")
                if end > start:
                    stored.starts[slots[present]] = start + np.cumsum(sizes) - sizes
                    stored.sizes[slots[present]] = sizes
                    request = value.file.submit_ranges(buffer[start:end], offsets, sizes)
                    pending.append((request, end - start, value.file.name))
                if len(pending) == most_in_flight:
                    finish_oldest()
            while pending:
                finish_oldest()
        finally:
            for unwanted, _, _ in pending:
                abandon(unwanted)
        return stored

    def _open(self, number: int) -> _OpenValue | None:
        """It changes nothing, so several threads may be in it."""
        if self._latest is not None and self._latest.number == number:
            return self._latest
        if number in self.missing or (file := open_value(self._folder, self._keys[number])) is None:
            return None
        try:
            size = file.size
            return _OpenValue(number, file, size, self._read_index(number, file, size))
        except BaseException:
            file.close()
            raise

    def _read_index(self, number: int, file: headrace.File, file_size: int) -> NDArray[np.uint64]:
        if (form := self._layout.index) is None:
            return np.array([[0, file_size]], np.uint64)
        table_size = 16 * math.prod(self._layout.grid)
        size = table_size + 4 * form.has_checksum
        content = bytearray(min(size, file_size))
        offset = 0 if form.is_at_start else file_size - len(content)
        if file.read_into(content, offset).nbytes != size:
            raise self.damage(number, None, f"it is shorter than its index of {size} bytes")
        table = bytes(content[:table_size])
        stored = int.from_bytes(content[table_size:], "little")
        if form.has_checksum and CRC32C().checksum(table) != stored:
            raise self.damage(number, None, "its index does not match its checksum")
        return np.frombuffer(table, "<u8").reshape(-1, 2)

    def _look_up(self, value: _OpenValue, inner: Integers) -> tuple[Integers, Integers, Integers]:
        """Which of the chunks it has, in the file's order, and their offsets and sizes."""
        offsets, sizes = value.entries[inner].T
        present = np.flatnonzero((offsets != _ABSENT) | (sizes != _ABSENT))
        present = present[np.argsort(offsets[present])]
        offsets, sizes = offsets[present], sizes[present]
        is_inside = (offsets <= value.size) & (sizes <= value.size - offsets)
        for bad in np.flatnonzero(~(is_inside & self._is_possible(sizes)))[:1]:
            fault = (
                f"it has {sizes[bad]} bytes, for {self._layout.chunk_size} decoded ones"
                if is_inside[bad]
                else "the index puts it past the end of the file"
            )
            raise self.damage(value.number, inner[present[bad]], fault)
        return present, offsets.astype(np.int64), sizes.astype(np.int64)

    def _is_possible(self, sizes: NDArray[Any]) -> Any:
        return sizes > 0 if self._layout.codec else sizes == self._layout.chunk_size
