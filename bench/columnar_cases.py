"""The reads that compare_columnar.py times, and how Headrace and pyarrow do them."""

import datetime
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import headrace
from rig import Device


class Case(NamedTuple):
    title: str
    file: str
    columns: list[str] | None = None
    filters: list[tuple[str, str, datetime.date]] | None = None
    is_scan: bool = False

    @property
    def is_orc(self) -> bool:
        return self.file.endswith(".orc")

    def paths(self, folder: Path) -> list[Path]:
        path = folder / self.file
        return sorted(path.iterdir()) if path.is_dir() else [path]


_FOUR = ["l_orderkey", "l_quantity", "l_extendedprice", "l_shipdate"]
_ONE_YEAR = [
    ("l_shipdate", ">=", datetime.date(1994, 1, 1)),
    ("l_shipdate", "<", datetime.date(1995, 1, 1)),
]
CASES = {
    "pyarrow": Case("pyarrow's defaults", "pyarrow.parquet"),
    "duckdb": Case("DuckDB's defaults", "duckdb.parquet"),
    "zstd": Case("pyarrow with Zstd", "zstd.parquet"),
    "polars": Case("Polars' defaults", "polars.parquet"),
    "four": Case("Four columns", "pyarrow.parquet", columns=_FOUR),
    "orc": Case("ORC with Zstd", "zstd.orc"),
    "lists": Case("Lists of numbers", "lists.parquet"),
    "strings": Case("Long strings", "strings.parquet"),
    "small": Case("Small files", "small"),
    "filter": Case("One year's rows", "pyarrow.parquet", filters=_ONE_YEAR),
    "scan": Case("A scan", "pyarrow.parquet", is_scan=True),
}

# Gives one table, or a scan's batches.
Job = Callable[[], Iterable[Any]]


# The driver wipes freed GPU memory in the background, which slows the next contestant's copies.
_PAUSE_SECONDS = 0.1


def time_job(job: Job, device: Device, pause: float = _PAUSE_SECONDS) -> tuple[float, int]:
    """The seconds until the device is idle, and the rows. The last table is freed afterwards."""
    device.wait()
    time.sleep(pause if device.on_gpu else 0)
    start = time.perf_counter()
    tables = job()
    rows = sum(map(_count_rows, tables))
    device.wait()
    return time.perf_counter() - start, rows


def time_second_job(job: Job, device: Device) -> tuple[float, int]:
    """The same, just after an earlier table has been freed."""
    time_job(job, device)
    return time_job(job, device, 0)


def _count_rows(table: Any) -> int:
    return int(table.num_rows() if callable(table.num_rows) else table.num_rows)


def with_headrace(case: Case, folder: Path, device: str) -> Iterable[headrace.Table]:
    if case.is_scan:
        return headrace.scan_parquet(folder / case.file, device)
    read = headrace.read_orc if case.is_orc else headrace.read_parquet
    return [read(folder / case.file, device, columns=case.columns, filters=case.filters)]


def with_pyarrow(case: Case, folder: Path) -> Iterable[Any]:
    from pyarrow import dataset, orc, parquet

    path = folder / case.file
    if case.is_orc:
        return [orc.read_table(path)]
    if case.is_scan:
        batches: Iterable[Any] = dataset.dataset(path).to_batches()
        return batches
    return [parquet.read_table(path, columns=case.columns, filters=case.filters)]


def _column_chunks(path: Path, columns: list[str]) -> tuple[list[int], list[int]]:
    """Their offsets and sizes."""
    from pyarrow import parquet

    footer = parquet.read_metadata(path)
    chunks = [
        footer.row_group(group).column(footer.schema.names.index(name))
        for group in range(footer.num_row_groups)
        for name in columns
    ]
    offsets = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    return offsets, [chunk.total_compressed_size for chunk in chunks]


def bytes_alone(case: Case, folder: Path, device: str) -> tuple[Job, int]:
    """Reads the bytes that the case needs into memory that is there already. Also their number."""
    paths = case.paths(folder)
    ranges = _column_chunks(paths[0], case.columns) if case.columns else None
    size = sum(ranges[1] if ranges else (path.stat().st_size for path in paths))
    buffer = headrace.Buffer(size, device)

    def job() -> Iterable[Any]:
        if len(paths) > 1:
            headrace.read_files(paths, buffer)
            return []
        with headrace.File(paths[0]) as file:
            if ranges:
                file.read_ranges(buffer, *ranges)
            else:
                file.read_into(buffer)
        return []

    return job, size
