"""Reads from loopback HTTP servers with Headrace and KvikIO, and checks everyone's bytes.

Prints Markdown tables, and writes the raw timings to --out.
"""

import argparse
import contextlib
import dataclasses
import json
import math
import os
import shutil
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import baton
import headrace
import remote_memory
from contestants import has_kvikio
from loopback import Link, Servers
from measure import Results, interleave, time_move
from remote_rig import Reader, headrace_reader, kvikio_reader, kvikio_tunings
from rig import GIB, MIB, Device, cached_share, evict, scratch_folder, write_random_file

_PARTS = ("loopback", "distant", "replicas", "disk", "memory")
_DISTANT = Link(delay_ms=20, connection_rate=100)
# KvikIO's default has one request in flight, so its rate does not depend on the size.
_DISTANT_DEFAULT_SIZE = 32 * MIB
_REPLICAS_SIZE = GIB
_MEMORY_PIECES = 8
# The sweep times each tuning once, which is too noisy to name a single winner.
_FINALISTS = 3


@dataclass(frozen=True)
class Entry:
    reader: Reader
    size: int
    cold_file: Path | None = None


def _megabytes_per_second(size: int, seconds: float) -> str:
    return f"{size / seconds / 1e6:,.1f}"


def _describe_reports(reports: list[headrace.Report]) -> str:
    """The cells for requests, retries and replicas."""
    if not reports:
        return " | | "
    shares = zip(*(report.replicas for report in reports), strict=True)
    return " | ".join(
        (
            f"{statistics.median(report.requests for report in reports):.0f}",
            str(sum(report.retries for report in reports)),
            ", ".join(f"{statistics.mean(share) / MIB:.0f}" for share in shares),
        )
    )


def _print_rates(title: str, results: Results, reports: dict[str, list[headrace.Report]]) -> None:
    print(f"\n### {title}\n")
    print("| | Median MB/s | Range | MiB read | Requests | Retries | Mean MiB from each |")
    print("|---|---|---|---|---|---|---|")
    for name, result in results.items():
        median, low, high = (
            _megabytes_per_second(result.nbytes, seconds)
            for seconds in (result.latency, max(result.seconds), min(result.seconds))
        )
        size, details = f"{result.nbytes / MIB:.0f}", _describe_reports(reports[name])
        print(f"| {name} | {median} | {low} to {high} | {size} | {details} |")


class Bench:
    def __init__(self, arguments: argparse.Namespace, device: Device, folder: Path) -> None:
        self.device = device
        self.size: int = arguments.size * MIB
        self.repeats: int = arguments.repeats
        self.has_kvikio = not arguments.alone and has_kvikio()
        self.replica_rates: list[float] = arguments.rates
        self.servers = Servers(folder)
        self.path = folder / "served.bin"
        write_random_file(self.path, self.size)
        self.expected = device.upload(self.path)
        self.buffer = device.empty(self.size)
        self.raw: dict[str, dict[str, Any]] = defaultdict(dict)

    def timed(self, name: str, entry: Entry, warm_up_size: int) -> tuple[Any, tuple[float, float]]:
        """What the read returned, and its wall and CPU seconds."""
        buffer, returned = self.buffer[: entry.size], []
        with entry.reader() as read:

            def move() -> None:
                returned.append(read(buffer))
                self.device.wait()

            if warm_up_size:
                read(buffer[:warm_up_size])
            if entry.cold_file:
                evict(entry.cold_file)  # after the open, which reads samples of a replica
            self.device.poison(buffer)
            timing = time_move(move, 0)
        self.device.check(buffer, self.expected[: entry.size], name)
        return returned[0], timing

    def race(self, title: str, field: dict[str, Entry], rewarms: bool = False) -> Results:
        """Each timed read has a newly opened file. With `rewarms`, it has its own warm-up too."""
        reports: dict[str, list[headrace.Report]] = {name: [] for name in field}

        def timer(name: str, entry: Entry) -> tuple[float, float]:
            report, timing = self.timed(name, entry, entry.size if rewarms else 0)
            if isinstance(report, headrace.Report):
                reports[name].append(report)
            return timing

        if not rewarms:
            for name, entry in field.items():
                self.timed(name, entry, 0)
        results = interleave(0, field, timer, self.repeats)
        for name, entry in field.items():
            results[name].nbytes = entry.size
        self.raw[title] |= {"results": results, "reports": reports}
        _print_rates(title, results, reports)
        return results

    def compare(self, title: str, ratios: dict[str, tuple[float, float | None]]) -> None:
        """Each ratio comes with the least that meets its target, if it has one."""
        self.raw[title]["ratios"] = ratios
        print("\n| | Ratio | Target |\n|---|---|---|")
        for name, (ratio, least) in ratios.items():
            target = f"at least {least}: {'met' if ratio >= least else 'MISSED'}" if least else ""
            print(f"| {name} | {ratio:.3f} | {target} |")

    def best_kvikio(self, title: str, url: str, link: Link) -> dict[str, Entry]:
        """Tries every tuning but those that the link holds below the fastest so far."""
        entries, seconds, fastest = {}, {}, math.inf
        for tuning in kvikio_tunings(url, self.size):
            if link.least_seconds(self.size, tuning.connections, tuning.task_size) > fastest:
                continue
            name, entry = tuning.name, Entry(tuning.reader, self.size)
            warm_up_size = 2 * tuning.connections * tuning.task_size  # reaches every connection
            entries[name], seconds[name] = entry, self.timed(name, entry, warm_up_size)[1][0]
            fastest = min(seconds.values())
        self.raw[title]["sweep_seconds"] = seconds
        return {
            name: entries[name] for name in sorted(seconds, key=seconds.__getitem__)[:_FINALISTS]
        }

    def against_kvikio(
        self, title: str, link: Link, default_size: int, times_default: float | None
    ) -> None:
        with self.servers.serve(self.path, link) as url:
            field = {"headrace": Entry(headrace_reader(url), self.size)}
            finalists = self.best_kvikio(title, url, link) if self.has_kvikio else {}
            if finalists:
                field |= {"kvikio default": Entry(kvikio_reader(url), default_size), **finalists}
            # KvikIO starts new threads whenever their number is set.
            results = self.race(title, field, rewarms=True)
        if not finalists:
            return
        ours, default = results["headrace"].rate, results["kvikio default"].rate
        best = max(default, *(results[name].rate for name in finalists))
        prefix = f", timed on the first {default_size // MIB} MiB" * (default_size < self.size)
        ratios = {
            f"Headrace to KvikIO's default{prefix}": (ours / default, times_default),
            "Headrace to KvikIO's best": (ours / best, 1),
        }
        self.compare(title, ratios)

    def loopback(self) -> None:
        self.against_kvikio("Plain loopback", Link(), self.size, None)

    def distant(self) -> None:
        title = (
            f"{_DISTANT.delay_ms} ms for each request, "
            f"{_DISTANT.connection_rate} MB/s for each connection"
        )
        self.against_kvikio(title, _DISTANT, min(self.size, _DISTANT_DEFAULT_SIZE), 10)

    def replicas(self) -> None:
        """Each alone reads its share of the size, so that all the reads last about as long."""
        title, size = "Rate-limited replicas", min(self.size, _REPLICAS_SIZE)
        limits = sum(self.replica_rates)
        with contextlib.ExitStack() as stack:
            urls, singles = [], {}
            for number, rate in enumerate(self.replica_rates, 1):
                url = stack.enter_context(self.servers.serve(self.path, Link(total_rate=rate)))
                urls.append(url)
                share = math.ceil(size * (rate / limits))
                singles[f"replica {number}, {rate:g} MB/s"] = Entry(headrace_reader(url), share)
            results = self.race(title, singles | {"together": Entry(headrace_reader(*urls), size)})
        together, alone = results["together"].rate, sum(results[name].rate for name in singles)
        ratios: dict[str, tuple[float, float | None]] = {
            "Together to the sum of the rates alone": (together / alone, 0.9),
            "Together to the sum of the limits": (together * 1e3 / limits, None),
        }
        self.compare(title, ratios)

    def disk(self) -> None:
        title, local = "A cold disk and a loopback server", self.path.with_name("local.bin")
        with self.path.open("rb") as source, local.open("wb") as copy:
            shutil.copyfileobj(source, copy, 4 * MIB)
            copy.flush()
            os.fsync(copy.fileno())
        evict(local)
        if cached_share(local) > 0.01:
            print(f"\n{title}: left out, since files in --dir cannot be evicted from memory.")
            return

        def entry(*places: str | Path) -> Entry:
            return Entry(headrace_reader(*places, cache="bypass"), self.size, local)

        disk_seconds = statistics.median(
            self.timed("disk", entry(local), 0)[1][0] for _ in range(3)
        )
        disk_rate = math.ceil(self.size / disk_seconds / 1e6)
        with (
            self.servers.serve(self.path, Link()) as unlimited,
            self.servers.serve(self.path, Link(total_rate=disk_rate)) as limited,
        ):
            urls = {"server": unlimited, f"server at {disk_rate} MB/s": limited}
            field = {"disk": entry(local)}
            for name, url in urls.items():
                field |= {name: entry(url), f"disk and {name}": entry(local, url)}
            rates = {name: result.rate for name, result in self.race(title, field).items()}
        ratios: dict[str, tuple[float, float | None]] = {}
        for name in urls:
            ratio = rates[f"disk and {name}"] / (rates["disk"] + rates[name])
            ratios[f"Disk and {name} to the sum of the two alone"] = ratio, None
        self.compare(title, ratios)

    def memory(self) -> None:
        path = self.path.with_name("sparse.bin")
        remote_memory.write_sparse_object(path, self.size, _MEMORY_PIECES)
        with self.servers.serve(path, Link()) as url:
            figures = remote_memory.stream_in_new_process(url, self.size, self.device.on_gpu)
        path.unlink()
        mib = self.size // MIB
        title = f"Host memory, {_MEMORY_PIECES * mib} MiB through a buffer of {mib} MiB"
        self.raw[title] |= figures
        cap = figures.pop("staging_size")
        print(
            f"\n### {title}\n\n| | MiB | Against staging_size, {cap / MIB:g} MiB |\n|---|---|---|"
        )
        for name, size in figures.items():
            print(f"| {name} | {size / MIB:.1f} | {'within' if size <= cap else 'ABOVE'} |")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path(), help="where to put the test files")
    parser.add_argument("--out", type=Path, required=True, help="the file for the timings")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--size", type=int, default=2048, help="of the file, in MiB")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="no KvikIO, and only timings in --out")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument(
        "--rates", nargs="+", type=float, default=[100, 200, 400], help="of the replicas, in MB/s"
    )
    parser.add_argument(
        "--reactors",
        type=int,
        default=len(os.sched_getaffinity(0)),
        help="for KvikIO's multi_poll, which allows a process one value (default: one a core)",
    )
    arguments = parser.parse_args()
    if min(arguments.size, arguments.repeats, arguments.reactors, *arguments.rates) < 1:
        parser.error("the size, repeats, reactors and rates must be at least 1")
    return arguments


def main() -> None:
    arguments = _parse_arguments()
    baton.take()
    device = Device(arguments.device == "cuda")
    peer = "without KvikIO"
    if not arguments.alone and has_kvikio():
        import kvikio.defaults

        kvikio.defaults.set("remote_io_num_reactors", arguments.reactors)
        peer = f"KvikIO {kvikio.__version__}"
    cores = len(os.sched_getaffinity(0))
    machine = f"{device.name}, {cores} cores, Headrace {headrace.__version__}, {peer}"
    print(machine)
    with scratch_folder(arguments.dir) as folder:
        bench = Bench(arguments, device, folder)
        for part in arguments.parts:
            getattr(bench, part)()
            sys.stdout.flush()
            raw: dict[str, Any] = {"Machine": machine, **bench.raw}
            if arguments.alone:
                raw = {title: found.get("results") for title, found in bench.raw.items()}
            arguments.out.write_text(json.dumps(raw, default=dataclasses.asdict, indent=1))


if __name__ == "__main__":
    main()
