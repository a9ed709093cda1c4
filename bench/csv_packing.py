"""Compressed copies of a file, and their decompressors with nothing to parse."""

import ctypes
import functools
import io
import struct
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import zstandard
from isal import igzip

_PIECE = 16 << 20
_BUFFER = 256 << 10


def _deflate(piece: bytes) -> bytes:
    deflater = zlib.compressobj(6, wbits=-15)
    return deflater.compress(piece) + deflater.flush(zlib.Z_SYNC_FLUSH)


def as_gzip(path: Path) -> Path:
    """One member at the usual level, made on all cores as pigz does it."""
    text, packed = path.read_bytes(), path.with_name(f"{path.name}.gz")
    with packed.open("wb") as file, ThreadPoolExecutor() as pool:
        file.write(b"\x1f\x8b\x08" + bytes(7))
        file.writelines(
            pool.map(_deflate, (text[i : i + _PIECE] for i in range(0, len(text), _PIECE)))
        )
        file.write(b"\3\0" + struct.pack("<II", zlib.crc32(text), len(text) % 2**32))
    return packed


def as_zstd(path: Path) -> Path:
    """One frame with a checksum at the usual level, as the zstd command writes."""
    packed = path.with_name(f"{path.name}.zst")
    with path.open("rb") as source, packed.open("wb") as file:
        zstandard.ZstdCompressor(3, write_checksum=True, threads=-1).copy_stream(source, file)
    return packed


def _drain(open_stream: Callable[[io.BytesIO], Any], packed: bytes) -> int:
    stream, buffer = open_stream(io.BytesIO(packed)), bytearray(_BUFFER)
    return sum(iter(lambda: stream.readinto(buffer), 0))


def _with_system_zstd(packed: bytes) -> int:
    """The library that Headrace loads, with no copy of its input."""
    library = ctypes.CDLL("libzstd.so.1")
    library.ZSTD_createDCtx.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.ZSTD_createDCtx())
    room, span = ctypes.create_string_buffer(_BUFFER), ctypes.c_size_t * 3
    source, total = (
        span(ctypes.cast(ctypes.c_char_p(packed), ctypes.c_void_p).value or 0, len(packed)),
        0,
    )
    more = 1
    while more > 0:
        sink = span(ctypes.addressof(room), _BUFFER)
        more = library.ZSTD_decompressStream(context, sink, source)
        total += sink[2]
    library.ZSTD_freeDCtx(context)
    return total


# Each takes the file's bytes, and gives the size of its text.
DECOMPRESSORS: dict[str, dict[str, Callable[[bytes], int]]] = {
    ".gz": {"ISA-L alone": functools.partial(_drain, igzip.open)},
    ".zst": {
        "the system's libzstd alone": _with_system_zstd,
        "the zstandard package alone": functools.partial(_drain, zstandard.open),
    },
}
