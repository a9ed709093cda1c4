"""Random ranges, warm and cold, their growth with number, and many small files."""

import contextlib
import ctypes
import functools
import mmap
import os
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import headrace
from contestants import Move
from measure import Experiments, Result, Results, time_move
from rig import KIB, evict

BLOCK = 4 * KIB
FILE_SIZE = 110_000
# KvikIO would take seconds over a million, and its rate does not depend on the number.
_PEER_RANGES = 20_000
_KVIKIO_SHAPES = (
    ("tasks", 4),
    ("tasks", 8),
    ("tasks", 16),
    ("callers", 1),
    ("callers", 4),
    ("callers", 8),
)
_RAW_SHAPES = ((1, 256), (4, 32), (4, 256), (16, 8), (16, 64))

Entry = Callable[[], contextlib.AbstractContextManager[Move]]


def _share_out(
    pool: ThreadPoolExecutor, threads: int, work: Callable[[Any], object], items: Any
) -> None:
    list(pool.map(work, [items[first::threads] for first in range(threads)]))


@contextlib.contextmanager
def _headrace_ranges(
    path: Path, rows: Any, offsets: Any, is_pinned: bool = False, **settings: str
) -> Iterator[Move]:
    with headrace.override(**settings), headrace.open(path) as file:
        if is_pinned and file.pin().nbytes == 0:
            raise SystemExit("the file could not be pinned")
        yield lambda: file.read_ranges(rows, offsets, rows.shape[1])


@contextlib.contextmanager
def _kvikio_ranges(path: Path, rows: Any, offsets: Any, style: str, threads: int) -> Iterator[Move]:
    """As tasks for its own threads, or as calls from ours. Slicing the buffer is not timed."""
    import kvikio
    import kvikio.defaults

    jobs = list(zip(rows, offsets.tolist(), strict=True))
    settings = {"num_threads": threads, "gds_threshold": 0} if style == "tasks" else {}
    with (
        kvikio.defaults.set(settings),
        kvikio.CuFile(path) as file,
        ThreadPoolExecutor(threads) as pool,
    ):

        def submit_all() -> None:
            for future in [file.pread(row, BLOCK, offset) for row, offset in jobs]:
                future.get()

        def read_each(share: list[tuple[Any, int]]) -> None:
            for row, offset in share:
                file.read(row, BLOCK, offset)

        yield submit_all if style == "tasks" else lambda: _share_out(pool, threads, read_each, jobs)


class RawDisk:
    def __init__(self, folder: Path) -> None:
        source, built = Path(__file__).with_name("raw_random.c"), folder / "raw_random.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", built], check=True)
        self.library = ctypes.CDLL(str(built.absolute()))
        self.library.start_queue.restype = ctypes.c_ulong
        self.queues = [self.library.start_queue() for _ in range(16)]
        self.memory = [
            np.frombuffer(mmap.mmap(-1, 256 * BLOCK, mmap.MAP_PRIVATE), "u1") for _ in self.queues
        ]

    @contextlib.contextmanager
    def entry(self, path: Path, offsets: Any, threads: int, depth: int) -> Iterator[Move]:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
        shares = np.array_split(offsets, threads)

        def work(index: int) -> None:
            queue, share, memory = (
                ctypes.c_ulong(self.queues[index]),
                shares[index],
                self.memory[index],
            )
            if self.library.read_blocks(
                queue, fd, share.ctypes, ctypes.c_long(len(share)), depth, memory.ctypes
            ):
                raise OSError(f"a raw read of {path} failed")

        try:
            with ThreadPoolExecutor(threads) as pool:
                yield lambda: list(pool.map(work, range(threads)))
        finally:
            os.close(fd)


class SmallReads:
    def __init__(self, experiments: Experiments) -> None:
        self.experiments = experiments
        self.device = experiments.device
        self.path = experiments.path

    def _choose(self, count: int, width: int) -> tuple[Any, Any, Any]:
        """Distinct rows in random order: where they go, their offsets, and their numbers."""
        numbers = np.random.default_rng().permutation(self.experiments.expected.size // width)[
            :count
        ]
        rows = self.experiments.buffer[: len(numbers) * width].reshape(-1, width)
        return rows, numbers * width, self.device.arrays.asarray(numbers)

    def _time(
        self, name: str, entry: Entry, rows: Any, numbers: Any, is_cold: bool
    ) -> tuple[float, float]:
        if is_cold:
            evict(self.path)
        with entry() as move:
            if not is_cold:
                move()
            self.device.poison(rows)
            timing = time_move(move, 0)
        if name != "raw":
            expected = self.experiments.expected.reshape(-1, rows.shape[1])[numbers[: len(rows)]]
            self.device.check(rows.ravel(), expected.ravel(), name)
        return timing

    def _race(self, field: dict[str, tuple[Entry, Any]], numbers: Any, is_cold: bool) -> Results:
        results = self.experiments.interleave(
            0, field, lambda name, pair: self._time(name, *pair, numbers, is_cold)
        )
        for name, (_, rows) in field.items():
            results[name].nbytes = rows.size
        return results

    def _best_kvikio(
        self, rows: Any, offsets: Any, numbers: Any, is_cold: bool
    ) -> tuple[dict[str, int], tuple[Entry, Any]]:
        count = _PEER_RANGES // (4 if is_cold else 1)
        rows, offsets = rows[:count], offsets[:count]
        entries = {
            shape: functools.partial(_kvikio_ranges, self.path, rows, offsets, *shape)
            for shape in _KVIKIO_SHAPES
        }
        style, threads = min(
            entries,
            key=lambda shape: self._time("kvikio", entries[shape], rows, numbers, is_cold)[0],
        )
        return {style: threads}, (entries[style, threads], rows)

    def ranges(self, count: int, is_cold: bool) -> Results:
        rows, offsets, numbers = self._choose(count, BLOCK)
        ours = functools.partial(_headrace_ranges, self.path, rows)
        field: dict[str, tuple[Entry, Any]] = {"headrace": (lambda: ours(offsets), rows)}
        tunings = {}
        if is_cold:
            field["headrace bypass"] = (lambda: ours(offsets, cache="bypass"), rows)
        if is_cold and not self.experiments.alone:
            disk = RawDisk(self.path.parent)
            raw = {
                shape: functools.partial(disk.entry, self.path, offsets, *shape)
                for shape in _RAW_SHAPES
            }
            best = min(raw, key=lambda shape: self._time("raw", raw[shape], rows, numbers, True)[0])
            field["raw"], tunings["raw"] = (raw[best], rows), {"threads": best[0], "depth": best[1]}
        if not is_cold and self.device.on_gpu:
            on_gpu = self.device.arrays.asarray(offsets)
            field["headrace pinned"] = (lambda: ours(offsets, True), rows)
            field["headrace pinned gpu"] = (lambda: ours(on_gpu, True), rows)
        if self.experiments.has_kvikio:
            tunings["kvikio tuned"], field["kvikio tuned"] = self._best_kvikio(
                rows, offsets, numbers, is_cold
            )
        results = self._race(field, numbers, is_cold)
        for name, tuning in tunings.items():
            results[name].tuning = tuning
        return results

    def growth(self, counts: list[int], width: int) -> dict[int, tuple[Result, int]]:
        """The time, and the host memory that the process gains at the peak."""
        rows, offsets, numbers = self._choose(max(counts), width)
        growth = {}
        for count in counts:
            entry = functools.partial(_headrace_ranges, self.path, rows[:count], offsets[:count])
            result = self._race({"headrace": (entry, rows[:count])}, numbers, False)["headrace"]
            with entry() as move:
                growth[count] = result, _peak_memory_of(move)
        return growth

    def files(self, count: int) -> Results:
        buffer, expected = (
            array[: count * FILE_SIZE]
            for array in (self.experiments.buffer, self.experiments.expected)
        )
        paths = [str(self.path.with_name(f"{index}.part")) for index in range(count)]
        with self.path.open("rb") as source:
            for path in paths:
                Path(path).write_bytes(source.read(FILE_SIZE))
        os.sync()
        jobs = list(zip(paths, buffer.reshape(count, -1), strict=True))

        def timer(name: str, move: Move) -> tuple[float, float]:
            self.device.poison(buffer)
            timing = time_move(move, 0)
            self.device.check(buffer, expected, name)
            return timing

        field: dict[str, Move] = {"headrace": lambda: headrace.read_files(paths, buffer)}
        if not self.experiments.has_kvikio:
            return self.experiments.interleave(buffer.size, field, timer)
        moves = {
            threads: functools.partial(_kvikio_files, jobs, threads) for threads in (1, 4, 8, 16)
        }
        best = min(moves, key=lambda threads: timer("kvikio", moves[threads])[0])
        results = self.experiments.interleave(
            buffer.size, field | {"kvikio tuned": moves[best]}, timer
        )
        results["kvikio tuned"].tuning = {"callers": best}
        return results


def _kvikio_files(jobs: list[tuple[str, Any]], threads: int) -> None:
    import kvikio
    import kvikio.defaults

    def read_each(share: list[tuple[str, Any]]) -> None:
        for path, row in share:
            with kvikio.CuFile(path) as file:
                file.read(row)

    # On the calling threads, which is its fastest way with a file of this size.
    with kvikio.defaults.set({"gds_threshold": FILE_SIZE + 1}), ThreadPoolExecutor(threads) as pool:
        _share_out(pool, threads, read_each, jobs)


def _peak_memory_of(move: Move) -> int:
    def status(field: str) -> int:
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * KIB

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    move()
    return status("VmHWM") - before
