"""KvikIO's mapped files. Headrace reads the same bytes by its own routes, and maps nothing."""

import os

import headrace
from headrace._native import redact

from ._arguments import failure, to_unsigned
from ._arrays import fit, measure
from ._channel import Channel, Part, part_of, place_of
from ._futures import IOFuture


class Mmap:
    """A range of a file, for reading. Offsets count from the start of the file."""

    def __init__(
        self,
        file_path: str | bytes | os.PathLike[str],
        flags: str = "r",
        initial_map_size: int | None = None,
        initial_map_offset: int = 0,
        mode: int = 0o644,
        map_flags: int | None = None,
    ) -> None:
        """The range reaches to the end of the file by default. The last two have no effect."""
        path = os.fspath(file_path)
        start = to_unsigned(initial_map_offset, "initial_map_offset")
        size = initial_map_size
        if size is not None:
            size = to_unsigned(size, "initial_map_size")
        if not str(flags).startswith("r"):
            raise ValueError(f"cannot map {redact(path)!r}: flags must be r, not {flags!r}")
        try:
            # By descriptor, so that a URL is no more a file here than it is for KvikIO.
            with open(path, "rb", buffering=0) as opened:  # noqa: PTH123
                place = place_of(opened.fileno())
                file = headrace.open(opened.fileno())
        except OSError as error:
            raise failure(error, path) from error
        self._channel = Channel(file, path, "MMAP", place)
        self._file_size = file.size
        self._start = start
        self._size = self._mapped_size(size) if self._file_size else 0

    def initial_map_size(self) -> int:
        """Return the range's size, or 0 once it is closed."""
        return self._size

    def initial_map_offset(self) -> int:
        """Return the range's start, or 0 once it is closed."""
        return self._start

    def file_size(self) -> int:
        """Return the file's size, or 0 once it is closed."""
        return 0 if self.closed() else self._channel.file.size

    def close(self) -> None:
        """Close it. Pending reads go on, and a second close does nothing."""
        self._channel.file.close()
        self._start = self._size = 0

    def closed(self) -> bool:
        return self._channel.file.closed

    def read(self, buf: object, size: int | None = None, offset: int = 0) -> int:
        """Read `size` bytes, by default up to the end of the file, and return their count.

        Raises IndexError if they are not all within the range.
        """
        return self._channel.move(False, self._part(buf, size, offset), offset)

    def pread(
        self, buf: object, size: int | None = None, offset: int = 0, task_size: int | None = None
    ) -> IOFuture:
        """Start a `read` and return."""
        part = self._part(buf, size, offset)
        return IOFuture(self._channel.submit(False, part, offset, task_size))

    def _mapped_size(self, size: int | None) -> int:
        room = self._file_size - self._start
        if room <= 0 or (size or 0) > room:
            raise IndexError(
                f"cannot map {self._channel.name!r}: the range at offset {self._start} "
                f"is past the end of the file, which has {self._file_size} bytes"
            )
        if size == 0:
            raise ValueError(f"cannot map {self._channel.name!r}: initial_map_size is 0")
        return size or room

    def _part(self, buf: object, size: int | None, offset: int) -> Part:
        offset = to_unsigned(offset, "offset")
        count = max(self._file_size - offset, 0) if size is None else fit(size, measure(buf)[1])
        if self.closed():
            raise RuntimeError(f"{self._channel.name!r}: the mapping is closed")
        if not self._start <= offset <= self._start + self._size - count:
            raise IndexError(
                f"{self._channel.name!r}: {count} bytes at offset {offset} are out of bound: "
                f"{self._size} bytes at offset {self._start} are mapped"
            )
        return part_of(buf, count)
