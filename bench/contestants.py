"""Headrace, its peers and the hardware's ceilings, behind one interface.

Entering a contestant applies its settings and opens the file, which is not timed. The function that
it yields is, and returns only once the bytes have arrived.
"""

import contextlib
import ctypes
import itertools
import mmap
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import headrace
from rig import KIB, MIB, Device

Move = Callable[[], object]
Contestant = Callable[[Path, Any], contextlib.AbstractContextManager[Move]]

KVIKIO_THREADS = (1, 2, 4, 8, 12, 16)
KVIKIO_TASK_SIZES = (256 * KIB, MIB, 4 * MIB, 16 * MIB)
RAW_SHAPES = ((1, 4 * MIB), (4, 4 * MIB), (16, MIB), (16, 4 * MIB))


def headrace_reader(**settings: str) -> Contestant:
    @contextlib.contextmanager
    def contestant(path: Path, buffer: Any) -> Iterator[Move]:
        with headrace.override(**settings), headrace.open(path) as file:
            yield lambda: file.read_into(buffer)

    return contestant


@contextlib.contextmanager
def headrace_pinned_reader(path: Path, buffer: Any) -> Iterator[Move]:
    with headrace.open(path) as file, file.pin(size=buffer.size):
        yield lambda: file.read_into(buffer)


@contextlib.contextmanager
def headrace_writer(path: Path, buffer: Any) -> Iterator[Move]:
    with headrace.open(path, "w") as file:

        def write() -> None:
            file.write(buffer, 0)
            file.sync()

        yield write


def has_kvikio() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")  # which KvikIO needs even for host memory
        import kvikio  # noqa: F401
    except (ImportError, OSError):
        return False
    return True


def kvikio_reader(**settings: int) -> Contestant:
    @contextlib.contextmanager
    def contestant(path: Path, buffer: Any) -> Iterator[Move]:
        import kvikio
        import kvikio.defaults

        with kvikio.defaults.set(settings), kvikio.CuFile(path) as file:
            yield lambda: file.read(buffer)

    return contestant


def kvikio_thread_counts() -> Iterator[dict[str, int]]:
    return ({"num_threads": threads} for threads in KVIKIO_THREADS)


def kvikio_tunings(size: int) -> Iterator[dict[str, int]]:
    """The settings that can matter at this size. One task may also be run on the calling thread."""
    if size <= 16 * MIB:
        yield {"gds_threshold": size + 1}
    for threads, task_size in itertools.product(KVIKIO_THREADS, KVIKIO_TASK_SIZES):
        tasks = -(-size // task_size)
        is_pointless = threads > 2 * tasks or tasks > 1024 or (tasks > 64 and threads < 8)
        if not is_pointless:
            yield {"num_threads": threads, "task_size": task_size}


@contextlib.contextmanager
def kvikio_writer(path: Path, buffer: Any) -> Iterator[Move]:
    import kvikio

    with kvikio.CuFile(path, "w") as file:

        def write() -> None:
            file.write(buffer)
            os.fsync(file.fileno())

        yield write


def numpy_reader(device: Device) -> Contestant:
    @contextlib.contextmanager
    def contestant(path: Path, buffer: Any) -> Iterator[Move]:
        def read() -> None:
            data = np.fromfile(path, "u1", buffer.size)
            if device.on_gpu:
                buffer.set(data)
                device.wait()
            else:
                buffer[:] = data

        yield read

    return contestant


def link(device: Device, expected: Any) -> Contestant:
    """One CUDA copy of the whole size, from pinned memory that already holds the file."""
    import cupyx

    pinned = cupyx.empty_pinned(expected.size, "u1")
    expected.get(out=pinned)

    @contextlib.contextmanager
    def contestant(path: Path, buffer: Any) -> Iterator[Move]:
        def copy() -> None:
            buffer.data.copy_from_host_async(pinned.ctypes.data, buffer.size)
            device.wait()

        yield copy

    return contestant


def raw_disk(threads: int, block_size: int, is_write: bool) -> Contestant:
    """O_DIRECT between the disk and a block of host memory for each thread, with no GPU."""
    memory = mmap.mmap(-1, threads * block_size, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    memory.write(os.urandom(len(memory)))
    blocks = [memoryview(memory)[i * block_size : (i + 1) * block_size] for i in range(threads)]

    @contextlib.contextmanager
    def contestant(path: Path, buffer: Any) -> Iterator[Move]:
        size = buffer.size
        fd = os.open(path, os.O_DIRECT | (os.O_WRONLY | os.O_CREAT if is_write else os.O_RDONLY))
        offsets = itertools.count(0, block_size)

        def work(block: memoryview) -> None:
            while (offset := next(offsets)) < size:
                piece = block[: size - offset]
                if (os.pwritev if is_write else os.preadv)(fd, [piece], offset) != len(piece):
                    raise OSError(f"a short transfer on {path}")

        def move() -> None:
            if is_write:
                os.posix_fallocate(fd, 0, size)
            list(pool.map(work, blocks))
            if is_write:
                os.fsync(fd)

        try:
            with ThreadPoolExecutor(threads) as pool:
                yield move
        finally:
            os.close(fd)

    return contestant
