"""The CSV readers. Each finds the types itself, and has all of the machine's cores."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.csv

import headrace
from csv_files import CsvFile

# Reads the file, and returns what turns its result into a pyarrow table, which is not timed.
Reader = Callable[[CsvFile], Callable[[], Any]]


def with_headrace(file: CsvFile, device: str, batch_bytes: str | None = None) -> Callable[[], Any]:
    table = headrace.read_csv(file.path, device, batch_bytes=batch_bytes)
    return lambda: pa.table(table.to_host())


def scanning_with_headrace(file: CsvFile) -> Callable[[], Any]:
    """Drops each batch, as a stream's consumer would, so the values come from a second scan."""
    rows = sum(len(batch) for batch in headrace.scan_csv(file.path, "cuda"))

    def scan_again() -> Any:
        batches = headrace.scan_csv(file.path, "cuda")
        return pa.concat_tables(pa.table(batch.to_host()) for batch in batches).slice(0, rows)

    return scan_again


def with_pyarrow(file: CsvFile, block_size: int | None = None) -> Callable[[], Any]:
    table = pyarrow.csv.read_csv(
        file.path,
        pyarrow.csv.ReadOptions(
            block_size=block_size, autogenerate_column_names=not file.has_header
        ),
        pyarrow.csv.ParseOptions(delimiter=file.delimiter),
    )
    return lambda: table


def _with_polars(file: CsvFile, parses_dates: bool) -> Callable[[], Any]:
    import polars

    frame = polars.read_csv(
        file.path,
        separator=file.delimiter,
        has_header=file.has_header,
        try_parse_dates=parses_dates,
    )
    return lambda: frame.to_arrow()


def _with_duckdb(file: CsvFile, as_table: bool) -> Callable[[], Any]:
    import duckdb

    connection = duckdb.connect()
    rows = connection.read_csv(str(file.path), sep=file.delimiter, header=file.has_header)
    if as_table:
        rows.create("loaded")
        return lambda: connection.table("loaded").to_arrow_table()
    table = rows.to_arrow_table()
    return lambda: table


def peers(wanted: list[str]) -> dict[str, Reader]:
    """Those that are installed. The first of each has its defaults."""
    readers: dict[str, Reader] = {
        "pyarrow": with_pyarrow,
        "pyarrow, blocks of 8 MiB": functools.partial(with_pyarrow, block_size=8 << 20),
        "polars": functools.partial(_with_polars, parses_dates=False),
        "polars, parsing dates": functools.partial(_with_polars, parses_dates=True),
        "duckdb": functools.partial(_with_duckdb, as_table=True),
        "duckdb, to Arrow": functools.partial(_with_duckdb, as_table=False),
    }
    installed = [package for package in wanted if importlib.util.find_spec(package)]
    return {name: reader for name, reader in readers.items() if name.split(",")[0] in installed}
