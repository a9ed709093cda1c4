"""The memory and the files that every contestant works on, and the checking of their bytes."""

import contextlib
import ctypes
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
_PIECE = 64 * MIB

_SEARCH_PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
HEADRACE = shutil.which("headrace", path=_SEARCH_PATH) or "headrace"
UNDER_HEADRACE = (HEADRACE, "run", "--")


class Device:
    """CuPy on the GPU, or NumPy so that the harness itself can be tested without one."""

    def __init__(self, on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        self.arrays: Any = np
        self.name = "host memory"
        if on_gpu:
            import cupy

            self.arrays = cupy
            self.name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()

    def empty(self, size: int) -> Any:
        return self.arrays.empty(size, "u1")

    def wait(self) -> None:
        if self.on_gpu:
            self.arrays.cuda.Device().synchronize()

    def poison(self, buffer: Any) -> None:
        buffer.fill(0xA5)
        self.wait()

    def upload(self, path: Path) -> Any:
        """The file's bytes, by a way that involves no contestant."""
        expected = self.empty(path.stat().st_size)
        for at in range(0, expected.size, _PIECE):
            expected[at : at + _PIECE] = self.arrays.asarray(
                np.fromfile(path, "u1", _PIECE, offset=at)
            )
        return expected

    def check(self, actual: Any, expected: Any, who: str) -> None:
        same = actual.size == expected.size and all(
            (actual[at : at + GIB] == expected[at : at + GIB]).all()
            for at in range(0, actual.size, GIB)
        )
        if not same:
            raise SystemExit(f"{who} gave wrong bytes")


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="headrace-bench-", dir=parent) as folder:
        yield Path(folder)


def _random_piece(size: int) -> Any:
    return np.random.default_rng().integers(0, 2**64, -(-size // 8), "u8").view("u1")[:size]


def write_random_file(path: Path, size: int) -> None:
    """With ordinary writes, so that it is cached as a downloaded file would be."""
    sizes = [min(_PIECE, size - at) for at in range(0, size, _PIECE)]
    with path.open("wb") as file, ThreadPoolExecutor() as pool:
        for first in range(0, len(sizes), 16):
            file.writelines(pool.map(_random_piece, sizes[first : first + 16]))
        file.flush()
        os.fsync(file.fileno())


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_share(path: Path) -> float:
    """How much of the file is in the page cache, from 0 to 1."""
    mapped = np.memmap(path, mode="r")
    pages = np.zeros(-(-mapped.size // mmap.PAGESIZE), "u1")
    address, size = ctypes.c_void_p(mapped.ctypes.data), ctypes.c_size_t(mapped.size)
    if ctypes.CDLL(None).mincore(address, size, ctypes.c_void_p(pages.ctypes.data)) != 0:
        raise OSError(f"mincore failed on {path}")
    return float((pages & 1).mean())
