"""Looking into the page cache, and emptying it."""

import contextlib
import ctypes
import functools
import io
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from ._arguments import failure, to_unsigned
from .utils import kvikio_deprecation_notice

AnyFile = os.PathLike[str] | str | int | io.IOBase

_DROP_CACHES = Path("/proc/sys/vm/drop_caches")
_MAP_FAILED = ctypes.c_void_p(-1).value
# mincore defines only the lowest bit of each page's byte.
_LOWEST_BIT = bytes(value & 1 for value in range(256))


@contextlib.contextmanager
def _descriptor_of(file: object) -> Iterator[int]:
    if isinstance(file, io.IOBase):
        file = file.fileno()
    if not isinstance(file, os.PathLike | str | int):
        kind = type(file).__name__
        raise ValueError(f"file must be a path, a descriptor or a file object, not {kind}")
    try:
        if isinstance(file, int):
            # Not a duplicate, whose closing would drop the process's fcntl locks on the file.
            yield file
            return
        descriptor = os.open(file, os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)
    except OSError as error:
        raise failure(error, file) from error


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    region = ctypes.c_void_p, ctypes.c_size_t
    libc.mmap.argtypes = [*region, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    libc.mmap.restype = ctypes.c_void_p
    libc.mincore.argtypes = [*region, ctypes.c_char_p]
    libc.munmap.argtypes = region
    return libc


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _count_resident(descriptor: int, first_page: int, pages: int) -> int:
    libc, size, start = _libc(), pages * mmap.PAGESIZE, first_page * mmap.PAGESIZE
    address = libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_PRIVATE, descriptor, start)
    if address == _MAP_FAILED:
        raise _last_error()
    try:
        states = ctypes.create_string_buffer(pages)
        if libc.mincore(address, size, states):
            raise _last_error()
    finally:
        libc.munmap(address, size)
    return states.raw.translate(_LOWEST_BIT).count(1)


def get_page_cache_info(file: AnyFile, offset: int = 0, length: int = 0) -> tuple[int, int]:
    """Return how many of the pages that a range touches are cached, and how many it touches.

    A `length` of 0 reaches to the end of the file.
    """
    offset, length = to_unsigned(offset, "offset"), to_unsigned(length, "length")
    with _descriptor_of(file) as descriptor:
        size = os.fstat(descriptor).st_size
        if offset >= size:
            return 0, 0
        first_page = offset // mmap.PAGESIZE
        last_page = (min(offset + (length or size), size) - 1) // mmap.PAGESIZE
        pages = last_page + 1 - first_page
        return _count_resident(descriptor, first_page, pages), pages


def drop_file_page_cache(
    file: AnyFile, offset: int = 0, length: int = 0, sync_first: bool = True
) -> None:
    """Evict the clean pages that lie wholly in a range. `sync_first` makes all of them clean.

    A `length` of 0 reaches to the end of the file.
    """
    offset, length = to_unsigned(offset, "offset", 63), to_unsigned(length, "length", 63)
    with _descriptor_of(file) as descriptor:
        if sync_first:
            os.fdatasync(descriptor)
        os.posix_fadvise(descriptor, offset, length, os.POSIX_FADV_DONTNEED)


def drop_system_page_cache(
    reclaim_dentries_and_inodes: bool = True, sync_first: bool = True
) -> bool:
    """Empty the whole machine's page cache. Returns False if this process has no right to."""
    try:
        with _DROP_CACHES.open("wb", buffering=0) as control:
            if sync_first:
                os.sync()
            control.write(b"3" if reclaim_dentries_and_inodes else b"1")
    except OSError:
        return False
    return True


@kvikio_deprecation_notice("clear_page_cache is now drop_system_page_cache.", since="26.04")
def clear_page_cache(
    reclaim_dentries_and_inodes: bool = True, clear_dirty_pages: bool = True
) -> bool:
    """The old name of drop_system_page_cache."""
    return drop_system_page_cache(reclaim_dentries_and_inodes, clear_dirty_pages)
