"""Reads beside other work: kernels, a write, and other readers."""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import baton
import headrace
from contestants import Move
from measure import Experiments, Results, time_move
from rig import KIB, MIB

CLIENT_READ = 256 * KIB
_CHUNK = 64 * MIB
_BUSY_KERNEL = r"""
extern "C" __global__ void stay_busy(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < nanoseconds);
}
"""


@contextlib.contextmanager
def _repeating(move: Move) -> Iterator[list[float]]:
    """Runs it over and over on another thread, and collects its times."""
    stop, times = threading.Event(), list[float]()

    def repeat() -> None:
        while not stop.is_set():
            times.append(time_move(move, 0)[0])

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield times
        finally:
            stop.set()
            running.result()


class Overlap:
    def __init__(self, experiments: Experiments) -> None:
        self.experiments = experiments
        self.device = experiments.device
        self.buffer, self.expected = experiments.buffer, experiments.expected

    def chunks(self) -> Results:
        """Each chunk is copied aside, for the check, and then keeps the GPU busy."""
        cupy = self.device.arrays
        stay_busy = cupy.RawKernel(_BUSY_KERNEL, "stay_busy")
        starts = range(0, self.buffer.size, _CHUNK)
        with headrace.open(self.experiments.path) as file:

            def read() -> None:
                file.read_into(self.buffer)

            share = np.uint64(time_move(read, 0.3)[0] * 1e9 / len(starts))

            def compute(parts: Iterator[tuple[int, Any]]) -> None:
                for start, part in parts:
                    self.buffer[start : start + part.size] = part
                    stay_busy((1,), (1,), (share,))
                self.device.wait()

            def timer(name: str, move: Move) -> tuple[float, float]:
                self.device.poison(self.buffer)
                timing = time_move(move, 0)
                self.device.check(self.buffer, self.expected, name)
                return timing

            field: dict[str, Move] = {
                "read alone": read,
                "kernels alone": lambda: compute(
                    (at, self.expected[at : at + _CHUNK]) for at in starts
                ),
                "chunks": lambda: compute(
                    (chunk.offset, cupy.asarray(chunk)) for chunk in file.chunks(_CHUNK)
                ),
            }
            field["kernels alone"]()
            return self.experiments.interleave(self.buffer.size, field, timer)

    def matrix_product(self) -> Results:
        cupy = self.device.arrays
        left, right = (cupy.random.standard_normal((8192, 8192), "f4").astype("f2") for _ in "ab")
        product, stream = cupy.empty_like(left), cupy.cuda.Stream(non_blocking=True)
        self.device.wait()

        def multiply() -> None:
            with stream:
                for _ in range(200):
                    cupy.matmul(left, right, out=product)
            stream.synchronize()

        with headrace.open(self.experiments.path) as file:

            def timer(name: str, is_beside: bool) -> tuple[float, float]:
                if not is_beside:
                    return time_move(multiply, 0)
                self.device.poison(self.buffer)
                with _repeating(lambda: file.read_into(self.buffer)):
                    timing = time_move(multiply, 0)
                self.device.check(self.buffer, self.expected, name)
                return timing

            multiply()
            return self.experiments.interleave(
                0, {"product alone": False, "product beside": True}, timer
            )

    def duplex(self) -> tuple[Results, Results]:
        """A warm read of the whole file, and a write and sync of a quarter of it."""
        source, target = (
            self.expected[: self.expected.size // 4],
            self.experiments.path.with_name("out.bin"),
        )
        beside: list[float] = []

        def write() -> None:
            with headrace.open(target, "w") as file:
                file.write(source, 0)
                file.sync()

        with headrace.open(self.experiments.path) as file:

            def read() -> None:
                file.read_into(self.buffer)

            def timer(name: str, _: None) -> tuple[float, float]:
                target.unlink(missing_ok=True)
                if name != "write beside":
                    return time_move(read if name == "read alone" else write, 0)
                self.device.poison(self.buffer)
                with _repeating(read) as times:
                    timing = time_move(write, 0)
                beside.append(statistics.median(times or [time_move(read, 0)[0]]))
                self.device.check(self.buffer, self.expected, "the read")
                self.device.check(self.device.upload(target), source, "the write")
                return timing

            results = self.experiments.interleave(
                source.size, dict.fromkeys(["read alone", "write alone", "write beside"]), timer
            )
        target.unlink(missing_ok=True)
        alone = results.pop("read alone")
        alone.nbytes = self.buffer.size
        return {"read alone": alone, "read beside": type(alone)(self.buffer.size, beside)}, results

    def _latencies(
        self, read: Callable[[Any, int], object], clients: int, count: int
    ) -> list[float]:
        rows = self.buffer[: clients * CLIENT_READ].reshape(clients, -1)
        offsets = np.random.default_rng().integers(
            0, self.buffer.size // CLIENT_READ, (clients, count)
        )

        def client(row: Any, own: list[int]) -> list[float]:
            times = []
            for offset in own:
                start = time.perf_counter()
                read(row, offset)
                times.append(time.perf_counter() - start)
            self.device.check(row, self.expected[own[-1] : own[-1] + CLIENT_READ], "a client")
            return times

        with ThreadPoolExecutor(clients) as pool:
            return sum(pool.map(client, list(rows), (offsets * CLIENT_READ).tolist()), [])  # noqa: RUF017

    def clients(self, count: int) -> dict[int, dict[str, list[float]]]:
        """The median and the 99th percentile, over all repeats, for each number of threads."""
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(headrace.open(self.experiments.path))
            field: dict[str, Callable[[Any, int], object]] = {"headrace": file.read_into}
            if self.experiments.has_kvikio:
                import kvikio
                import kvikio.defaults

                stack.enter_context(kvikio.defaults.set({"gds_threshold": CLIENT_READ + 1}))
                peer = stack.enter_context(kvikio.CuFile(self.experiments.path))
                field["kvikio tuned"] = lambda row, offset: peer.read(row, CLIENT_READ, offset)
            found = {}
            for clients in (1, 2, 4, 8, 16):
                times: dict[str, list[float]] = {name: [] for name in field}
                for _ in range(self.experiments.repeats):
                    for name, read in field.items():
                        baton.let_other_go()
                        times[name] += self._latencies(read, clients, count)
                found[clients] = {
                    name: np.percentile(own, [50, 99]).tolist() for name, own in times.items()
                }
            return found
