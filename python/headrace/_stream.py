"""A File as a Python stream, for the code of other libraries."""

import io
import os
from typing import Any

from headrace._file import File

# So that a run of small reads is one request to a server.
_BUFFER_SIZE = 1 << 20


class _Cursor(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = self._file.read_into(buffer, self._position).nbytes
        self._position += count
        return count

    def readall(self) -> bytes:
        rest = bytearray(max(self._file.size - self._position, 0))
        return bytes(rest[: self.readinto(rest)])

    def close(self) -> None:
        self._file.close()
        super().close()


def stream_of(file: File) -> io.BufferedReader:
    """Closing it closes the file."""
    return io.BufferedReader(_Cursor(file), _BUFFER_SIZE)
