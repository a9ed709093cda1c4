"""The Parquet and ORC files that compare_columnar.py reads. Each writer has its defaults."""

import functools
import importlib.util
import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import orc, parquet

from csv_files import generate_tpch
from rig import scratch_folder

_ORC_ROWS = 20_000_000
_SMALL_FILES = 1000
# Their comments stay under the 2 GiB of one array of strings.
_MOST_COMMENTS = 40_000_000


def lineitem(parent: Path, scale: float) -> Any:
    """TPC-H's table, with the nullable columns and plain strings that most programs have."""
    with scratch_folder(parent) as folder:
        generate_tpch(folder, scale, "lineitem", "parquet")
        table = parquet.read_table(folder / "lineitem.parquet")
    types = [pa.string() if kind == pa.string_view() else kind for kind in table.schema.types]
    with ThreadPoolExecutor() as pool:
        columns = list(pool.map(pa.ChunkedArray.cast, table.columns, types))
    return pa.table(columns, names=table.column_names)


def _with_duckdb(table: Any, path: Path) -> None:
    import duckdb

    with duckdb.connect() as connection:
        connection.from_arrow(table).write_parquet(str(path))


def _with_polars(table: Any, path: Path) -> None:
    import polars

    polars.DataFrame(table).write_parquet(path)


def _as_orc(table: Any, path: Path) -> None:
    orc.write_table(table.slice(0, _ORC_ROWS), str(path), compression="zstd")


def _lists(table: Any, path: Path) -> None:
    """A sixth as many rows, each with up to 16 integers and as many floats."""
    rng = np.random.default_rng(1)
    rows = len(table) // 6
    offsets = np.concatenate([[0], rng.integers(0, 17, rows).cumsum()]).astype("i4")
    columns = {
        "row": np.arange(rows),
        "tokens": pa.ListArray.from_arrays(offsets, rng.integers(0, 50_000, offsets[-1])),
        "weights": pa.ListArray.from_arrays(offsets, rng.random(offsets[-1], "f4")),
    }
    parquet.write_table(pa.table(columns), path)


def _long_strings(table: Any, path: Path) -> None:
    """The comments run together, and cut to lengths of 2 KB at the median and up to about 1 MB."""
    comments = pa.concat_arrays(table["l_comment"].slice(0, _MOST_COMMENTS).chunks)
    text = comments.buffers()[2]
    ends = np.random.default_rng(2).lognormal(7.6, 1.4, text.size // 1000).astype("i8").cumsum()
    offsets = np.concatenate([[0], ends[ends < text.size]]).astype("i4")
    strings = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), text)
    parquet.write_table(pa.table({"row": np.arange(len(strings)), "text": strings}), path)


def _small_files(table: Any, folder: Path) -> None:
    """A tenth of the rows."""
    count = min(_SMALL_FILES, len(table) // 1000)
    rows = len(table) // 10 // count
    folder.mkdir()
    for number in range(count):
        parquet.write_table(table.slice(number * rows, rows), folder / f"{number:04}.parquet")


_WRITERS: dict[str, Callable[[Any, Path], None]] = {
    "pyarrow.parquet": parquet.write_table,
    "duckdb.parquet": _with_duckdb,
    "zstd.parquet": functools.partial(parquet.write_table, compression="zstd"),
    "polars.parquet": _with_polars,
    "zstd.orc": _as_orc,
    "lists.parquet": _lists,
    "strings.parquet": _long_strings,
    "small": _small_files,
}


def missing_writer(path: Path) -> str | None:
    """The package that it would take to make the file, if that is not installed."""
    is_optional = path.stem in ("duckdb", "polars") and not path.exists()
    return path.stem if is_optional and not importlib.util.find_spec(path.stem) else None


def _write(table: Any, path: Path) -> float:
    """Under another name at first, so that a later run never takes a part for the whole."""
    start = time.perf_counter()
    with scratch_folder(path.parent) as folder:
        _WRITERS[path.name](table, folder / path.name)
        shutil.move(folder / path.name, path)
    return time.perf_counter() - start


def make(paths: set[Path], scale: float) -> None:
    """Those that do not exist yet, all in one folder. One that fails is reported and left out."""
    absent = sorted(path for path in paths if not path.exists())
    if not absent:
        return
    start = time.perf_counter()
    absent[0].parent.mkdir(parents=True, exist_ok=True)
    table = lineitem(absent[0].parent, scale)
    print(f"Generated lineitem in {time.perf_counter() - start:.0f} s.", flush=True)
    with ThreadPoolExecutor(len(absent)) as pool:
        for path, job in [(path, pool.submit(_write, table, path)) for path in absent]:
            print(f"{path.name}:", job.exception() or f"{job.result():.0f} s", flush=True)
    # Or the disk would be busy with them during the timings.
    os.sync()
    print(f"Making the files took {time.perf_counter() - start:.0f} s.", flush=True)
