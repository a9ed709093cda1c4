"""Times the Parquet and ORC readers beside cuDF, warm, on TPC-H's lineitem and other files.

It needs tpchgen-cli and pyarrow, and takes DuckDB, Polars and pylibcudf where they are installed.
Tuned cuDF has an RMM pool and 16 threads of KvikIO. Prints Markdown tables, and writes the raw
timings to --out. A case or a check that fails stops no other, and the exit status is 1.
"""

import argparse
import dataclasses
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import columnar_trial
from columnar_cases import CASES
from columnar_trial import Outcome
from rig import MIB, Device


def _new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _add_first_call(outcome: Outcome, name: str, folder: Path) -> None:
    with _new_process() as process:
        job = process.submit(columnar_trial.first_call, name, folder)
        if found := outcome.attempt("The first call", job.result):
            outcome.first_seconds = found[0]
            outcome.extra_gpu_bytes["Headrace"] = found[1] - outcome.table_bytes


def _print(title: str, outcome: Outcome) -> None:
    size = max((result.nbytes for result in outcome.timings.values()), default=0)
    print(f"\n### {title}: {size / 1e6:,.0f} MB, {outcome.rows:,} rows", end=", ")
    print(f"a table of {outcome.table_bytes / 1e6:,.0f} MB\n")
    print("| | ms | Range | Times Headrace's | Extra GPU, MiB |\n|---|---|---|---|---|")
    for name, result in outcome.timings.items():
        is_beside_host = name == "pyarrow" and "Headrace, host" in outcome.timings
        ours = outcome.timings.get("Headrace, host" if is_beside_host else "Headrace")
        extra = outcome.extra_gpu_bytes.get(name)
        cells = [
            name,
            f"{result.latency * 1e3:.1f}",
            f"{min(result.seconds) * 1e3:.1f} to {max(result.seconds) * 1e3:.1f}",
            f"{result.latency / ours.latency:.2f}" if ours and "Headrace" not in name else "",
            "" if extra is None else f"{extra / MIB:,.0f}",
        ]
        print("|", " | ".join(cells), "|")
    print()
    if outcome.first_seconds is not None:
        print(f"- A process's first call: {outcome.first_seconds * 1e3:.0f} ms")
    for name, failure in outcome.checks.items():
        print(f"- {name}:", f"FAILS with {failure}" if failure else "yes")
    sys.stdout.flush()


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="keeps the files for later runs")
    parser.add_argument("--out", type=Path, required=True, help="the file for the timings")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--scale", type=float, default=10, help="TPC-H's scale factor")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--host", action="store_true", help="also time reads into host memory")
    parser.add_argument("--repeats", type=int, default=7)
    return parser.parse_args()


def _prepare(names: list[str], folder: Path, scale: float) -> list[str]:
    """Makes the files, and returns the cases whose writers are installed."""
    import columnar_files

    kept = []
    for name in names:
        if package := columnar_files.missing_writer(folder / CASES[name].file):
            print(f"The case {name} is left out: {package} is not installed.")
        else:
            kept.append(name)
    columnar_files.make({folder / CASES[name].file for name in kept}, scale)
    return kept


def main() -> None:
    arguments = _parse_arguments()
    folder = arguments.dir.absolute() / f"scale-{arguments.scale:g}"
    machine = Device(on_gpu=arguments.device == "cuda").name
    print(machine, flush=True)
    found: dict[str, Outcome] = {}
    worker = _new_process()
    for name in _prepare(arguments.cases, folder, arguments.scale):
        options = arguments.device, arguments.host, arguments.repeats
        job = worker.submit(columnar_trial.run, name, folder, *options)
        unfinished = Outcome()
        outcome = found[name] = unfinished.attempt("The case", job.result) or unfinished
        if any(outcome.checks.values()):
            # A fault on the GPU would spoil all later work of its process.
            worker.shutdown()
            worker = _new_process()
        if arguments.device == "cuda" and "Headrace" in outcome.timings:
            _add_first_call(outcome, name, folder)
        _print(CASES[name].title, outcome)
        raw = {"machine": machine, "cases": found}
        arguments.out.write_text(json.dumps(raw, default=dataclasses.asdict, indent=1))
    worker.shutdown()
    sys.exit(any(any(outcome.checks.values()) for outcome in found.values()))


if __name__ == "__main__":
    main()
