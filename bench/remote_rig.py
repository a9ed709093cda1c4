"""The contestants that read one file from a loopback server."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import headrace
from rig import MIB

# Entering one applies its settings and opens the file. The function that it yields fills a buffer.
Reader = Callable[[], contextlib.AbstractContextManager[Callable[[Any], object]]]

_KVIKIO_THREADS = (256, 128, 64, 32, 16, 12, 8, 4, 2)
_KVIKIO_TASK_SIZES = (MIB, 2 * MIB, 4 * MIB, 8 * MIB, 16 * MIB, 64 * MIB)


def headrace_reader(*places: str | Path, **settings: str) -> Reader:
    """Several places are replicas."""

    @contextlib.contextmanager
    def reader() -> Iterator[Callable[[Any], object]]:
        source = list(places) if len(places) > 1 else places[0]
        with headrace.override(**settings), headrace.open(source) as file:
            yield file.read_into

    return reader


def kvikio_reader(url: str, **settings: object) -> Reader:
    @contextlib.contextmanager
    def reader() -> Iterator[Callable[[Any], object]]:
        import kvikio
        import kvikio.defaults

        with kvikio.defaults.set(settings), kvikio.RemoteFile.open_http(url) as file:
            yield lambda buffer: file.read(buffer, buffer.size)

    return reader


@dataclass(frozen=True)
class KvikioTuning:
    name: str
    connections: int
    task_size: int
    reader: Reader


def kvikio_tunings(url: str, size: int) -> Iterator[KvikioTuning]:
    """Those with the most connections come first."""
    import kvikio
    import kvikio.defaults

    reactors = kvikio.defaults.get("remote_io_num_reactors")
    requests = kvikio.defaults.get("remote_io_max_concurrent_requests")
    for task_size in _KVIKIO_TASK_SIZES:
        # Into GPU memory, multi_poll refuses a task that is larger than a bounce buffer.
        if task_size <= kvikio.defaults.get("bounce_buffer_size"):
            backend = kvikio.RemoteIOBackend.MULTI_POLL
            reader = kvikio_reader(url, remote_io_backend=backend, task_size=task_size)
            name = f"kvikio multi_poll, {reactors} reactors, tasks of {task_size // MIB} MiB"
            yield KvikioTuning(name, requests, task_size, reader)
    for threads, task_size in itertools.product(_KVIKIO_THREADS, _KVIKIO_TASK_SIZES):
        if threads <= 2 * math.ceil(size / task_size):
            reader = kvikio_reader(url, num_threads=threads, task_size=task_size)
            name = f"kvikio {threads} threads, tasks of {task_size // MIB} MiB"
            yield KvikioTuning(name, threads, task_size, reader)
