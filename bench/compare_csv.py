"""Times the CSV reader on one file: plain, compressed, in pieces, from a pipe and from memory.

Rates count the text's bytes. Each reader's first result is compared with pyarrow's, and is not
timed. With --alone it reads only the plain file, as compare_release.py needs.
"""

import argparse
import dataclasses
import functools
import gc
import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import baton
import csv_files
import csv_readers
import headrace
from csv_files import CsvFile
from measure import interleave, print_table
from rig import scratch_folder

# Does the work, and returns what turns its result into a pyarrow table, or else the text's size.
Job = Callable[[], Any]


def _plain(file: CsvFile, arguments: argparse.Namespace) -> dict[str, Job]:
    jobs: dict[str, Job] = {
        f"headrace {device}": functools.partial(csv_readers.with_headrace, file, device)
        for device in {arguments.device: None, "cpu": None}
    }
    if arguments.device == "cuda":
        jobs["headrace cuda, scan"] = functools.partial(csv_readers.scanning_with_headrace, file)
    return jobs


def _compressed(file: CsvFile, arguments: argparse.Namespace, suffix: str) -> dict[str, Job]:
    import csv_packing

    pack = csv_packing.as_gzip if suffix == ".gz" else csv_packing.as_zstd
    file = dataclasses.replace(file, path=pack(file.path))
    packed = file.path.read_bytes()
    print(f"\n{file.path.name} has {len(packed) / 1e9:.2f} GB")
    alone = csv_packing.DECOMPRESSORS[suffix]
    return (
        {name: job for name, job in _plain(file, arguments).items() if "scan" not in name}
        | {name: functools.partial(job, packed) for name, job in alone.items()}
        | {
            name: functools.partial(reader, file)
            for name, reader in csv_readers.peers(arguments.peers).items()
        }
    )


def _other_inputs(file: CsvFile, arguments: argparse.Namespace) -> dict[str, Job]:
    def read(source: Any) -> Any:
        return csv_readers.with_headrace(dataclasses.replace(file, path=source), arguments.device)

    def from_pipe() -> Any:
        with subprocess.Popen(["cat", file.path], stdout=subprocess.PIPE) as sender:
            assert sender.stdout is not None
            return read(sender.stdout.fileno())

    folder = file.path.with_name("parts")
    folder.mkdir()
    with file.path.open("rb") as whole:
        header, size = whole.readline() if file.has_header else b"", file.path.stat().st_size
        for i in range(16):
            (folder / f"{i:02}.csv").write_bytes(header + whole.read(size // 16) + whole.readline())
    sources = {"one file": file.path, "16 files": folder, "host memory": file.path.read_bytes()}
    if arguments.device == "cuda":
        sources["GPU memory"] = headrace.load(file.path, device="cuda")
    return {name: functools.partial(read, source) for name, source in sources.items()} | {
        "a pipe": from_pipe
    }


_PARTS: dict[str, Callable[[CsvFile, argparse.Namespace], dict[str, Job]]] = {
    "plain": _plain,
    "gzip": functools.partial(_compressed, suffix=".gz"),
    "zstd": functools.partial(_compressed, suffix=".zst"),
    "inputs": _other_inputs,
}


def _time(_: str, job: Job) -> tuple[float, float]:
    gc.collect()
    start = time.perf_counter()
    result = job()
    seconds = time.perf_counter() - start
    del result
    return seconds, 0


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--file",
        type=Path,
        required=True,
        help="made if missing: NAME.tbl is lineitem, and any other is mixed",
    )
    parser.add_argument("--size", type=float, default=2.2, help="in GB, if it is made")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--parts", nargs="*", choices=_PARTS, default=list(_PARTS))
    parser.add_argument("--peers", nargs="*", default=["pyarrow", "polars", "duckdb"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true")
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    baton.take()
    is_lineitem = arguments.file.suffix == ".tbl"
    if not arguments.file.exists():
        with scratch_folder(arguments.file.parent) as folder:
            made = (
                csv_files.lineitem(folder, arguments.size / 0.77)
                if is_lineitem
                else csv_files.mixed(folder, int(arguments.size * 1e9))
            )
            made.path.rename(arguments.file)
    tables = {}
    size = arguments.file.stat().st_size
    with scratch_folder(arguments.file.parent) as folder:
        file = CsvFile(folder / "table.csv", "|" if is_lineitem else ",", not is_lineitem)
        file.path.hardlink_to(arguments.file)
        expected = csv_readers.with_pyarrow(file)()
        for part in ["plain"] if arguments.alone else arguments.parts:
            jobs = _PARTS[part](file, arguments)
            for name, job in jobs.items():
                result = job()
                if callable(result):
                    csv_files.check(result(), expected, name)
                elif result != size:
                    raise SystemExit(f"{name} gave {result} bytes")
                del result
            os.sync()  # or the new files would be written back meanwhile
            results = interleave(size, jobs, _time, arguments.repeats)
            print_table(f"{arguments.file.name}, {part}", results)
            tables[part] = {name: dataclasses.asdict(result) for name, result in results.items()}
    arguments.out.write_text(json.dumps(tables, indent=1))


if __name__ == "__main__":
    main()
