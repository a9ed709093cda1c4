"""What a table can be read from, and its translation into hr_input."""

from __future__ import annotations

import io
import os
import re
from typing import Any

from headrace import _native
from headrace._file import File
from headrace._log import follow_level
from headrace._memory import locate_memory
from headrace._remote import current_remote
from headrace._settings import current_override

# A name, and then None for a path, or a descriptor, a file's handle, a region or a read function.
Input = tuple[bytes, object]

_CONTROL = re.compile(rb"[\x00-\x1f]")
_BYTE_ORDER_MARK = "\ufeff"


class _Reader:
    """Gives a file object's content as bytes, and never more of them than are asked for."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._rest = b""
        self._is_at_start = True

    def __call__(self, size: int) -> bytes:
        piece = self._rest or self._file.read(size)
        if piece is None:
            raise BlockingIOError("a file object in non-blocking mode cannot be read")
        if isinstance(piece, str):
            # The mark says that the text is in UTF-8 now, whatever `encoding` is.
            if self._is_at_start and piece and not piece.startswith(_BYTE_ORDER_MARK):
                piece = _BYTE_ORDER_MARK + piece
            piece = piece.encode(errors="surrogateescape")
        self._is_at_start = False
        self._rest = bytes(piece[size:])
        return bytes(piece[:size])


def _is_unread_file(file: Any) -> bool:
    """Then its descriptor has the same bytes. Other classes' fileno may not, as GzipFile's."""
    raw = file.raw if type(file) is io.BufferedReader else file
    return type(raw) is io.FileIO and raw.readable() and raw.seekable() and file.tell() == 0


def _to_input(source: Any) -> Input:
    if isinstance(source, File):
        return os.fsencode(
            str(source.name) if isinstance(source.name, int) else source.name
        ), source._handle
    is_name = isinstance(source, bytes) and source != b"" and not _CONTROL.search(source)
    if is_name or isinstance(source, str | os.PathLike):
        return os.fsencode(source), None
    if isinstance(source, int) and not isinstance(source, bool):
        if source < 0:
            raise ValueError(f"{source} is not a descriptor")
        return b"%d" % source, source
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
        name = os.fsencode(name) if name and isinstance(name, str | bytes) else b"<stream>"
        return name, source.fileno() if _is_unread_file(source) else _Reader(source)
    try:
        return b"<memory>", locate_memory(source)
    except TypeError:
        raise TypeError(
            f"a {type(source).__name__} is no path, descriptor, file object or buffer"
        ) from None


def to_inputs(sources: object) -> tuple[Input, ...]:
    return tuple(map(_to_input, sources if isinstance(sources, list | tuple) else [sources]))


def to_request(sources: object, device: object) -> _native._TableRequest:
    follow_level()
    device_text = None if device is None else str(device)
    return to_inputs(sources), device_text, current_override.get(), current_remote.get()
