"""Runs Headrace beside KvikIO, NumPy and the hardware's ceilings, and checks everyone's bytes.

Prints Markdown tables, and writes them, the raw timings and the plots to --out.
"""

import argparse
import dataclasses
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import baton
import headrace
import present
from measure import Experiments, Results
from overlap import Overlap
from rig import KIB, MIB, Device, scratch_folder, write_random_file
from small_reads import BLOCK, FILE_SIZE, SmallReads

_PARTS = (
    "warm",
    "first",
    "cores",
    "ranges",
    "growth",
    "files",
    "chunks",
    "product",
    "duplex",
    "clients",
    "cold-ranges",
    "cold",
    "write",
    "large",
)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path(), help="where to put the test files")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    data = parser.add_mutually_exclusive_group()
    data.add_argument("--mib", type=int, default=4096, help="the largest size in the sweep")
    data.add_argument("--file", type=Path, help="a file of whole MiB, instead of a new one")
    parser.add_argument(
        "--large-mib", type=int, default=40960, help="the size for the part 'large'"
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="no peers, ceilings or plots")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS[:-1])
    arguments = parser.parse_args()
    if arguments.file:
        arguments.mib, rest = divmod(arguments.file.stat().st_size, MIB)
        if rest:
            parser.error("the size of --file must be a whole number of MiB")
    if min(arguments.mib, arguments.large_mib, arguments.repeats) < 1:
        parser.error("sizes and repeats must be at least 1")
    return arguments


def _first_reads(path: Path, size: int, device: str, count: int) -> list[dict[str, Any]]:
    command = [
        sys.executable,
        str(Path(__file__).with_name("first_read.py")),
        str(path),
        str(size),
        device,
    ]
    runs = []
    for _ in range(count):
        baton.let_other_go()
        runs.append(json.loads(subprocess.check_output(command)))
    return runs


def _processor() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    return f"{facts.get('model name', platform.machine())} (model {facts.get('model', '?')})"


class Run:
    """Prints each section as it is measured, so that an interrupted run loses little."""

    def __init__(self, arguments: argparse.Namespace, device: Device) -> None:
        self.arguments = arguments
        self.device = device
        self.size: int = arguments.mib * MIB
        self.sections: list[str] = []
        self.raw: dict[str, Any] = {}
        self.panels: dict[str, Results] = {}

    def add(self, title: str, text: str, raw: object) -> None:
        self.sections.append(f"## {title}\n\n{text}\n")
        self.raw[title] = raw
        print(self.sections[-1], flush=True)
        out = self.arguments.out
        (out / "results.md").write_text("\n".join(self.sections))
        (out / "results.json").write_text(
            json.dumps(self.raw, default=dataclasses.asdict, indent=1)
        )

    def add_rates(self, work: str, results: Results) -> None:
        title = f"{work}, {present.size_name(self.size)}"
        self.panels[title] = results
        self.add(title, present.rates_table(results), results)
        self.plot("rates.png", present.plot_bars, self.panels)

    def plot(self, name: str, draw: Callable[..., None], *data: object) -> None:
        if not self.arguments.alone:
            draw(*data, self.arguments.out / name)

    def describe_machine(self, has_kvikio: bool) -> None:
        peer = (
            f"KvikIO {sys.modules['kvikio'].__version__}"
            if has_kvikio
            else "KvikIO is not installed, or has no driver"
        )
        parts = [
            self.device.name,
            f"{len(os.sched_getaffinity(0))} cores of {_processor()}",
            f"Linux {platform.release()}",
            f"Headrace {headrace.__version__}",
            peer,
        ]
        text = ", ".join(parts)
        self.add("Machine", text, text)

    def sweep(self, experiments: Experiments) -> None:
        sizes = [size for power in range(20) if (size := 4 * KIB * 4**power) < self.size]
        sweep = {size: experiments.warm(size) for size in [*sizes, self.size]}
        self.add_rates("Warm read", sweep[self.size])
        self.add("Warm read by size", present.sweep_table(sweep), sweep)
        self.plot("sizes.png", present.plot_sweep, sweep, self.device.name)

    def first_reads(self, title: str, path: Path, sizes: list[int], count: int) -> None:
        runs = {size: _first_reads(path, size, self.arguments.device, count) for size in sizes}
        self.add(title, present.first_read_table(runs), runs)

    def cores(self, experiments: Experiments) -> None:
        sizes = [size for power in range(10) if (size := 4 * KIB * 16**power) < self.size]
        sweep = {size: experiments.warm(size, compares_cpu=True) for size in [*sizes, self.size]}
        self.add(
            f"Sparing the CPU, {present.size_name(self.size)}",
            present.rates_table(sweep[self.size]),
            sweep,
        )
        self.plot("cores.png", present.plot_cores, sweep, self.device.name)

    def small_reads(self, small: SmallReads) -> None:
        """A smaller file than the default has fewer ranges and files in proportion."""
        parts, scale = self.arguments.parts, min(self.size / (4096 * MIB), 1)
        if "ranges" in parts:
            results = small.ranges(int(1_000_000 * scale), is_cold=False)
            self.add("Random 4 KiB ranges, warm", present.ranges_table(results, BLOCK), results)
        if "growth" in parts:
            growth = small.growth([int(count * 1e6 * scale) for count in (1, 2, 5, 10)], 256)
            self.add("Ranges of 256 B by number", present.growth_table(growth), growth)
        if "files" in parts:
            results = small.files(count := int(8192 * scale))
            self.add(
                f"{count:,} files of {FILE_SIZE // 1000} kB, warm",
                present.rates_table(results),
                results,
            )

    def overlap(self, overlap: Overlap) -> None:
        parts = self.arguments.parts
        if "chunks" in parts and self.device.on_gpu:
            results = overlap.chunks()
            self.add("Chunks beside kernels", present.times_table(results), results)
        if "product" in parts and self.device.on_gpu:
            results = overlap.matrix_product()
            self.add("Matrix products beside a read", present.times_table(results), results)
        if "duplex" in parts:
            reads, writes = overlap.duplex()
            self.add("A read beside a write", present.duplex_table(reads | writes), reads | writes)
        if "clients" in parts:
            found = overlap.clients(200)
            self.add("Latency of 256 KiB reads by clients", present.clients_table(found), found)

    def measure(self, path: Path) -> None:
        parts, repeats = self.arguments.parts, self.arguments.repeats
        if self.arguments.file:
            path.symlink_to(self.arguments.file.absolute())
        else:
            write_random_file(path, self.size)
        experiments = Experiments(self.device, path, repeats, self.arguments.alone)
        baton.take()
        self.describe_machine(experiments.has_kvikio)
        if "warm" in parts:
            self.sweep(experiments)
        if "first" in parts:
            self.first_reads("First read in a new process", path, [4 * KIB, self.size], repeats)
        if "cores" in parts:
            self.cores(experiments)
        self.small_reads(SmallReads(experiments))
        self.overlap(Overlap(experiments))
        if "cold-ranges" in parts:
            results = SmallReads(experiments).ranges(self.size // BLOCK // 10, is_cold=True)
            self.add("Random 4 KiB ranges, cold", present.ranges_table(results, BLOCK), results)
        if "cold" in parts:
            self.add_rates("Cold read", experiments.cold())
        if "write" in parts:
            self.add_rates("Write and sync", experiments.write())
        if "large" in parts:
            path.unlink()  # it may be a link to the caller's file
            write_random_file(path, self.arguments.large_mib * MIB)
            self.first_reads("One large read", path, [self.arguments.large_mib * MIB], 1)


def main() -> None:
    arguments = _parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    with scratch_folder(arguments.dir) as folder:
        Run(arguments, Device(arguments.device == "cuda")).measure(folder / "random.bin")


if __name__ == "__main__":
    main()
