"""Checks and times one case of compare_columnar.py."""

import contextlib
import faulthandler
import functools
import importlib.util
import os
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import headrace
from columnar_cases import (
    CASES,
    Case,
    Job,
    bytes_alone,
    time_job,
    time_second_job,
    with_headrace,
    with_pyarrow,
)
from measure import Results, interleave
from program import Program
from rig import Device

# After this long a case is taken to hang. Its process then says where, and ends.
_PATIENCE_SECONDS = 180
_SAMPLING_SECONDS = 0.0002

TUNED = "cuDF, tuned"
DEFAULTS = "cuDF, defaults"


@dataclass
class Outcome:
    timings: Results = field(default_factory=dict)
    checks: dict[str, str] = field(default_factory=dict)
    """Why each failed, or nothing."""
    rows: int = 0
    table_bytes: int = 0
    """For a scan, those of its largest batch."""
    first_seconds: float | None = None
    extra_gpu_bytes: dict[str, int] = field(default_factory=dict)

    def attempt(self, name: str, step: Callable[..., Any], *arguments: Any) -> Any:
        """Returns None if the step fails, which is noted."""
        try:
            return step(*arguments)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            self.checks[name] = f"{type(error).__name__}: {error}"
            return None

    def check(self, name: str, step: Callable[..., None], *arguments: Any) -> None:
        self.checks[name] = ""
        self.attempt(name, step, *arguments)


def first_call(name: str, folder: Path) -> tuple[float, int]:
    """For a new process: the seconds of its first read, and the peak GPU memory of its second.

    That peak is counted from before the first, so it has all that the library keeps.
    """
    faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True)
    device = Device(on_gpu=True)
    runtime = device.arrays.cuda.runtime
    job = functools.partial(with_headrace, CASES[name], folder, "cuda")
    device.wait()
    free = [runtime.memGetInfo()[0]]
    seconds, _ = time_job(job, device)
    is_done = threading.Event()

    def sample() -> None:
        while not is_done.wait(_SAMPLING_SECONDS):
            free.append(runtime.memGetInfo()[0])

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    for table in job():
        free.append(runtime.memGetInfo()[0])
        del table
    is_done.set()
    sampler.join()
    return seconds, free[0] - min(free)


def _compare_with_pyarrow(case: Case, folder: Path, tables: list[Any], outcome: Outcome) -> None:
    import pyarrow as pa

    import csv_files

    parts = [pa.table(table.to_host()) for table in tables]
    outcome.table_bytes = max(part.nbytes for part in parts)
    ours = pa.concat_tables(parts)
    (expected,) = with_pyarrow(case._replace(is_scan=False), folder)
    if ours.column_names != expected.column_names or any(column.null_count for column in ours):
        raise ValueError("the columns differ")
    csv_files.check(expected, ours, "Headrace")


def _share_with(package: str, column: headrace.Column) -> None:
    array = importlib.import_module(package).from_dlpack(column)
    address = array.data_ptr() if package == "torch" else array.data.ptr
    if address != column.__cuda_array_interface__["data"][0] or len(array) != len(column):
        raise ValueError("the array is not the column's memory")
    if not bool((array[1:] >= array[:-1]).all()) or int(array[0]) >= int(array[-1]):
        raise ValueError("the keys do not rise")


@functools.cache
def _tuned_cudf() -> Any:
    """None where it is not installed."""
    if not importlib.util.find_spec("pylibcudf"):
        print("cuDF is left out: pylibcudf is not installed.", flush=True)
        return None
    os.environ["KVIKIO_NTHREADS"] = "16"
    import columnar_cudf

    columnar_cudf.use_pool()
    return columnar_cudf


_programs = contextlib.ExitStack()


@functools.cache
def _default_cudf(folder: Path) -> Program:
    """It ends with this process, when its input does."""
    script = Path(__file__).with_name("columnar_cudf.py").absolute()
    command = ["env", "-u", "KVIKIO_NTHREADS", sys.executable, str(script), str(folder)]
    return Program(command, Path.cwd(), _programs)


def _verify(case: Case, folder: Path, device: str, cudf: Any, outcome: Outcome) -> None:
    tables = list(with_headrace(case, folder, device))
    outcome.rows = sum(map(len, tables))
    outcome.check("Values equal pyarrow's", _compare_with_pyarrow, case, folder, tables, outcome)
    for package in ("torch", "cupy") if device == "cuda" else ():
        if importlib.util.find_spec(package):
            outcome.check(f"{package} takes a column", _share_with, package, tables[0][0])
    if cudf:
        outcome.check("cuDF takes the table with no copy", cudf.check_no_copy, tables[0])
        outcome.check("Values equal cuDF's", cudf.check_values, case, folder, tables)


def _ask(program: Program, name: str) -> tuple[float, int]:
    program.checksums.clear()
    seconds = program.work(name)
    if program.failure:
        raise ChildProcessError(program.failure)
    return seconds, program.checksums.pop()


def _time(
    timers: dict[str, Callable[[], tuple[float, int]]], size: int, repeats: int, outcome: Outcome
) -> Results:
    """Each first runs once untimed. One that fails, or gives other rows, is left out."""

    def run(name: str) -> float:
        seconds, rows = timers[name]()
        if rows != outcome.rows and outcome.rows and name != "Bytes alone":
            raise ValueError(f"it gave {rows} rows, not {outcome.rows}")
        return seconds

    def timer(name: str, _: object) -> tuple[float, float]:
        return 0 if name in outcome.checks else outcome.attempt(name, run, name), 0

    interleave(size, timers, timer, 1)
    results = interleave(size, timers, timer, repeats)
    return {name: result for name, result in results.items() if name not in outcome.checks}


def run(name: str, folder: Path, device: str, on_host_too: bool, repeats: int) -> Outcome:
    faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True)
    case, outcome, machine = CASES[name], Outcome(), Device(on_gpu=device == "cuda")
    cudf = outcome.attempt("Starting cuDF", _tuned_cudf) if machine.on_gpu else None
    program = _default_cudf(folder) if cudf else None
    outcome.attempt("Reading", _verify, case, folder, device, cudf, outcome)

    def timers_of(jobs: dict[str, Job]) -> dict[str, Callable[[], tuple[float, int]]]:
        return {who: functools.partial(time_job, job, machine) for who, job in jobs.items()}

    read_bytes, size = bytes_alone(case, folder, device)
    ours = functools.partial(with_headrace, case, folder)
    pyarrow = functools.partial(with_pyarrow, case, folder)
    timers = timers_of({"Headrace": functools.partial(ours, device), "Bytes alone": read_bytes})
    if machine.on_gpu:
        again = functools.partial(ours, device)
        timers["Headrace, just after a free"] = functools.partial(time_second_job, again, machine)
    if cudf and program:
        timers |= timers_of({TUNED: functools.partial(cudf.read, case, folder)})
        timers[DEFAULTS] = functools.partial(_ask, program, name)
    if not machine.on_gpu:
        timers |= timers_of({"pyarrow": pyarrow})
    outcome.timings = _time(timers, size, repeats, outcome)
    if cudf and (extra := outcome.attempt("cuDF's memory", cudf.extra_memory, case, folder)):
        outcome.extra_gpu_bytes[TUNED] = extra
    if machine.on_gpu and on_host_too:
        jobs: dict[str, Job] = {
            "Headrace, host": functools.partial(ours, "cpu"),
            "pyarrow": pyarrow,
        }
        outcome.timings |= _time(timers_of(jobs), size, min(repeats, 3), outcome)
    faulthandler.cancel_dump_traceback_later()
    return outcome
