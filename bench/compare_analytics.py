"""Times the CSV reader, TPC-H query 4 and the external sort beside their peers and baselines.

Prints Markdown tables, and writes the raw timings to --out. Every result is checked.
"""

import argparse
import dataclasses
import functools
import gc
import importlib.metadata
import importlib.util
import json
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import contestants
import csv_files
import csv_readers
import headrace
from csv_files import CsvFile
from csv_readers import Reader
from measure import Results, interleave, print_table, time_move
from rig import GIB, MIB, evict, scratch_folder, write_random_file

_ROOT = Path(__file__).resolve().parents[1]
_PARTS = ("lineitem", "mixed", "q4", "sort-tmpfs", "sort-disk")
_Q4 = """
    SELECT o.column5, count(*) FROM read_csv($orders, header = false, sep = '|') o
    WHERE o.column4 >= DATE '1993-07-01' AND o.column4 < DATE '1993-10-01' AND EXISTS (
        SELECT * FROM read_csv($lineitem, header = false, sep = '|') l
        WHERE l.column00 = o.column0 AND l.column11 < l.column12)
    GROUP BY ALL ORDER BY ALL
"""
_OFFICIAL_AT_10 = [105214, 104821, 105227, 105422, 105356]

# Does the work once, and returns its seconds.
Job = Callable[[], float]


def _time_load(path: Path) -> float:
    start = time.perf_counter()
    loaded = headrace.load(path, device="cuda")
    seconds = time.perf_counter() - start
    del loaded
    return seconds


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.tables: dict[str, Any] = {}

    def compare(self, title: str, nbytes: int, jobs: dict[str, Job]) -> None:
        os.sync()  # or the new files would be written back meanwhile
        results: Results = interleave(
            nbytes, jobs, lambda _, job: (job(), 0), self.arguments.repeats
        )
        self.tables[title] = {name: dataclasses.asdict(result) for name, result in results.items()}
        print_table(title, results)

    def read(self, title: str, file: CsvFile) -> None:
        ours = csv_readers.with_headrace
        readers: dict[str, Reader] = {"headrace cpu": functools.partial(ours, device="cpu")}
        if self.arguments.device == "cuda":
            readers["headrace cuda"] = functools.partial(ours, device="cuda")
            readers["headrace cuda, scan"] = csv_readers.scanning_with_headrace
            for size in self.arguments.batch_bytes:
                readers[f"headrace cuda, batches of {size}"] = functools.partial(
                    ours, device="cuda", batch_bytes=size
                )
        readers |= csv_readers.peers(self.arguments.peers)
        warm_up = csv_files.start_of(file, 64 * MIB // self.arguments.shrink)
        for reader in readers.values():
            reader(warm_up)  # loads its library and starts its threads
        expected = csv_readers.with_pyarrow(file)()

        def timed(name: str) -> float:
            gc.collect()
            start = time.perf_counter()
            to_arrow = readers[name](file)
            seconds = time.perf_counter() - start
            csv_files.check(to_arrow(), expected, name)
            return seconds

        jobs: dict[str, Job] = {name: functools.partial(timed, name) for name in readers}
        if self.arguments.device == "cuda":
            jobs["its bytes alone"] = functools.partial(_time_load, file.path)
        self.compare(title, file.path.stat().st_size, jobs)

    def run_example(self, name: str, *arguments: object) -> tuple[float, list[str]]:
        """The seconds of its last repeat, and the lines of its answer."""
        command = [self.arguments.examples / name, *map(str, arguments)]
        lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        answer = [line for line in lines.splitlines() if "|" in line]
        return float(re.findall(r"in ([\d.]+) s", lines)[-1]), answer[-5:]

    def q4(self, folder: Path) -> None:
        csv_files.generate_tpch(folder, 10 / self.arguments.shrink, "lineitem,orders")
        subprocess.run([sys.executable, _ROOT / "examples/tpch_q4/to_npy.py", folder], check=True)
        answers = [_OFFICIAL_AT_10] if self.arguments.shrink == 1 else []

        def agree(counts: list[int], who: str) -> None:
            answers.append(counts)
            if counts != answers[0]:
                raise SystemExit(f"{who} gave {counts}, not {answers[0]}")

        cap = 512 * MIB // self.arguments.shrink

        def example(form: str, cap: int, *mode: str) -> float:
            # The second repeat, since the first also loads the kernels and pins the staging memory.
            seconds, answer = self.run_example("tpch_q4", folder, form, cap, 2, *mode)
            agree([int(line.split("|")[1]) for line in answer], f"tpch_q4 {form} {mode}")
            return seconds

        def with_duckdb() -> float:
            import duckdb

            paths = {name: str(folder / f"{name}.tbl") for name in ("orders", "lineitem")}
            connection, start = duckdb.connect(), time.perf_counter()
            rows = connection.execute(_Q4, paths).fetchall()
            seconds = time.perf_counter() - start
            agree([count for _, count in rows], "duckdb")
            return seconds

        for form in ("npy", "tbl"):
            jobs: dict[str, Job] = {
                "headrace": functools.partial(example, form, cap),
                "baseline": functools.partial(example, form, cap, "--baseline"),
            }
            # With small batches, malloc reuses the baseline's memory and the CPU's cache holds it.
            for smaller in (cap // 4, cap // 16) if form == "npy" else ():
                jobs[f"baseline, cap of {smaller // MIB} MiB"] = functools.partial(
                    example, form, smaller, "--baseline"
                )
            if form == "tbl" and importlib.util.find_spec("duckdb"):
                jobs["duckdb"] = with_duckdb
            size = sum(path.stat().st_size for path in folder.glob(f"*.{form}"))
            self.compare(f"Query 4 from .{form}", size, jobs)

    def sort(self, title: str, parent: Path, is_disk: bool) -> None:
        size = 4 * GIB // self.arguments.shrink // MIB * MIB
        with scratch_folder(parent) as folder:
            source, target = folder / "records", folder / "sorted"
            write_random_file(source, size)

            def example(cap: int, *mode: str) -> float:
                evict(source)
                seconds = self.run_example("external_sort", source, target, cap, *mode)[0]
                target.unlink()
                return seconds

            def raw_io() -> float:
                """Two passes read and write everything twice."""
                seconds, sized = 0.0, np.broadcast_to(np.uint8(0), size)
                for is_write in (False, True) * 2:
                    with contestants.raw_disk(4, 4 * MIB, is_write)(
                        target if is_write else source, sized
                    ) as move:
                        seconds += time_move(move, 0)[0]
                    target.unlink(missing_ok=True)
                return seconds

            jobs: dict[str, Job] = {
                "headrace": functools.partial(example, size // 4),
                "baseline": functools.partial(example, size // 4, "--baseline"),
            }
            if is_disk:
                jobs["its reads and writes"] = raw_io
            else:
                smaller = max(size // 32, 1000 * math.isqrt(size))
                jobs[f"baseline, cap of {smaller // MIB} MiB"] = functools.partial(
                    example, smaller, "--baseline"
                )
            self.compare(title, size, jobs)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="a folder on the disk")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, help="all; on the cpu, the first two")
    parser.add_argument("--peers", nargs="*", default=["pyarrow", "polars", "duckdb"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shrink", type=int, default=1, help="divides the sizes")
    parser.add_argument("--batch-bytes", nargs="*", default=[], help="further sizes to try")
    parser.add_argument("--examples", type=Path, default=_ROOT / "build/examples")
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    parts = arguments.parts or (_PARTS if arguments.device == "cuda" else _PARTS[:2])
    bench = Bench(arguments)
    peers = [name for name in csv_readers.peers(arguments.peers) if "," not in name]
    print(len(os.sched_getaffinity(0)), "cores", {n: importlib.metadata.version(n) for n in peers})
    try:
        if "lineitem" in parts:
            with scratch_folder(arguments.dir) as folder:
                bench.read("TPC-H lineitem", csv_files.lineitem(folder, 3 / arguments.shrink))
        if "mixed" in parts:
            with scratch_folder(arguments.dir) as folder:
                bench.read(
                    "Numbers and quoted text", csv_files.mixed(folder, 2 * GIB // arguments.shrink)
                )
        if "q4" in parts:
            with scratch_folder(arguments.dir) as folder:
                bench.q4(folder)
        if "sort-tmpfs" in parts:
            bench.sort("Sort on tmpfs", Path("/dev/shm"), is_disk=False)
        if "sort-disk" in parts:
            bench.sort("Sort on the disk", arguments.dir, is_disk=True)
    finally:
        arguments.out.write_text(json.dumps(bench.tables, indent=1))


if __name__ == "__main__":
    main()
