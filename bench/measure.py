"""The timed experiments. Each interleaves its contestants and checks every one's bytes."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import baton
import contestants
from contestants import Contestant
from rig import MIB, Device, evict

# A quick warm read is repeated for this long, and the median counts as one repeat.
_BURST_SECONDS = 0.03


@dataclass
class Result:
    nbytes: int
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    tuning: dict[str, int] = field(default_factory=dict)

    @property
    def latency(self) -> float:
        return statistics.median(self.seconds)

    @property
    def rate(self) -> float:
        return self.nbytes / self.latency / 1e9

    @property
    def rate_range(self) -> tuple[float, float]:
        return self.nbytes / max(self.seconds) / 1e9, self.nbytes / min(self.seconds) / 1e9

    @property
    def gb_per_cpu_second(self) -> float:
        return self.nbytes / max(statistics.median(self.cpu_seconds), 1e-9) / 1e9


Results = dict[str, Result]
_Entry = TypeVar("_Entry")
# The wall and CPU seconds of one repeat.
Timer = Callable[[str, Contestant], tuple[float, float]]


def time_move(move: contestants.Move, at_least: float) -> tuple[float, float]:
    samples: list[float] = []
    cpu_start, end = time.process_time(), time.perf_counter() + at_least
    while not samples or time.perf_counter() < end:
        start = time.perf_counter()
        move()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples), (time.process_time() - cpu_start) / len(samples)


def interleave(
    size: int,
    field: dict[str, _Entry],
    timer: Callable[[str, _Entry], tuple[float, float]],
    repeats: int,
) -> Results:
    results = {name: Result(size) for name in field}
    names = list(field)
    for repeat in range(repeats):
        # Rotated, so that nobody always runs in the same one's wake.
        first = repeat % len(names)
        for name in names[first:] + names[:first]:
            baton.let_other_go()
            seconds, cpu_seconds = timer(name, field[name])
            results[name].seconds.append(seconds)
            results[name].cpu_seconds.append(cpu_seconds)
    return results


def print_table(title: str, results: Results) -> None:
    print(f"\n### {title}\n\n| | GB/s | Range | Seconds |\n|---|---|---|---|")
    for name, result in results.items():
        low, high = result.rate_range
        print(
            f"| {name} | {result.rate:.2f} | {low:.2f} to {high:.2f} | {result.latency:.3f} |",
            flush=True,
        )


class Experiments:
    def __init__(self, device: Device, path: Path, repeats: int, alone: bool) -> None:
        self.alone = alone
        self.device = device
        self.path = path
        self.repeats = repeats
        self.expected = device.upload(path)
        self.buffer = device.empty(self.expected.size)
        self.link = contestants.link(device, self.expected) if device.on_gpu and not alone else None
        self.has_kvikio = not alone and contestants.has_kvikio()

    def interleave(
        self,
        size: int,
        field: dict[str, _Entry],
        timer: Callable[[str, _Entry], tuple[float, float]],
    ) -> Results:
        return interleave(size, field, timer, self.repeats)

    def warm(self, size: int, compares_cpu: bool = False) -> Results:
        """With `compares_cpu`, the routes that spare the CPU take the slowest peers' places."""
        buffer, expected = self.buffer[:size], self.expected[:size]

        def timer(name: str, contestant: Contestant) -> tuple[float, float]:
            with contestant(self.path, buffer) as move:
                if name != "numpy":
                    move()  # starts its threads and pins its memory
                self.device.poison(buffer)
                timing = time_move(move, _BURST_SECONDS)
            self.device.check(buffer, expected, name)
            return timing

        field = {"headrace": contestants.headrace_reader()}
        tunings: dict[str, dict[str, int]] = {}
        if self.has_kvikio:

            def trial(tuning: dict[str, int]) -> float:
                return timer("kvikio", contestants.kvikio_reader(**tuning))[0]

            tunings["kvikio tuned"] = min(contestants.kvikio_tunings(size), key=trial)
        if self.has_kvikio and not compares_cpu:
            tunings["kvikio threads"] = min(contestants.kvikio_thread_counts(), key=trial)
            tunings["kvikio default"] = {}
        field |= {name: contestants.kvikio_reader(**tuning) for name, tuning in tunings.items()}
        if compares_cpu:
            field["headrace pinned"] = contestants.headrace_pinned_reader
            field["headrace low_cpu"] = contestants.headrace_reader(prefer="low_cpu")
        elif not self.alone:
            field["numpy"] = contestants.numpy_reader(self.device)
        if self.link:
            field["link"] = self.link
        results = self.interleave(size, field, timer)
        for name, tuning in tunings.items():
            results[name].tuning = tuning
        return results

    def _against_raw(self, field: dict[str, Contestant], timer: Timer, is_write: bool) -> Results:
        if self.alone:
            return self.interleave(self.buffer.size, field, timer)
        shapes = {shape: contestants.raw_disk(*shape, is_write) for shape in contestants.RAW_SHAPES}
        threads, block_size = min(shapes, key=lambda shape: timer("raw", shapes[shape])[0])
        results = self.interleave(
            self.buffer.size, field | {"raw": shapes[threads, block_size]}, timer
        )
        results["raw"].tuning = {"threads": threads, "block_mib": block_size // MIB}
        return results

    def cold(self) -> Results:
        def timer(name: str, contestant: Contestant) -> tuple[float, float]:
            evict(self.path)
            self.device.poison(self.buffer)
            with contestant(self.path, self.buffer) as move:
                timing = time_move(move, 0)
            if name != "raw":
                self.device.check(self.buffer, self.expected, name)
            return timing

        field = {
            "headrace bypass": contestants.headrace_reader(cache="bypass"),
            "headrace": contestants.headrace_reader(),
        }
        if self.has_kvikio:
            field["kvikio default"] = contestants.kvikio_reader()
        return self._against_raw(field, timer, is_write=False)

    def write(self) -> Results:
        target = self.path.with_name("written.bin")
        checked = {"raw"}

        def timer(name: str, contestant: Contestant) -> tuple[float, float]:
            with contestant(target, self.expected) as move:
                timing = time_move(move, 0)
            if name not in checked:  # once each, since it reads the whole file back
                self.device.check(self.device.upload(target), self.expected, name)
                checked.add(name)
            target.unlink()
            return timing

        field: dict[str, Any] = {"headrace": contestants.headrace_writer}
        if self.has_kvikio:
            field["kvikio default"] = contestants.kvikio_writer
        return self._against_raw(field, timer, is_write=True)
