"""CSV, Parquet and ORC files as Dask partitions. Every worker must see them at the same paths.

No byte of a CSV file shows by itself whether it is inside quotes. So each block of a large file is
first probed for both cases, in parallel, and one small task then picks the true cuts.
"""

import itertools
import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from dask import delayed

from headrace import _native
from headrace._access import TaskAccess
from headrace._columnar import Partitioning, TimestampUnit, to_options
from headrace._csv import open_scan, read_table
from headrace._csv_options import CsvOptions, Part
from headrace._filters import Filters
from headrace._inputs import to_request
from headrace._report import Report
from headrace._sizes import LARGEST_SIZE, parse_size
from headrace._table import Table, warn_of

__all__ = ["map_csv", "map_orc", "map_parquet", "read_csv", "read_orc", "read_parquet"]

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# For a block that starts outside quotes, and inside: its last cut or 0, and whether it ends inside.
_Probe = tuple[tuple[int, int], tuple[int, int]]


def _for_workers(path: str | bytes | None) -> str:
    if path is None:
        raise ValueError("Dask's workers can read only files that have a path or a URL")
    path = os.fsdecode(path)
    return path if _native.is_url(path) else str(Path(path).absolute())


def _to_source(paths: Paths) -> object:
    if isinstance(paths, str | os.PathLike):
        return paths
    if listed := list(paths):
        return listed
    raise FileNotFoundError("the list of files is empty")


def _choose_cuts(*probes: _Probe) -> list[int]:
    cuts, in_quotes = [0], 0
    for probe in probes:
        last, in_quotes = probe[in_quotes]
        cuts.append(max(last, cuts[-1]))
    return [*cuts, LARGEST_SIZE]


class _File:
    """What the tasks of one file share. It is no dataclass, which Dask would search."""

    def __init__(self, path: str, has_column: bytes, has_header: bool, options: CsvOptions) -> None:
        self.path = path
        self.has_column = has_column
        # The other files may have shown the header, unless `names` stands for theirs.
        self.options: CsvOptions = (
            options if options.get("names") else options | {"header": has_header}
        )


class _Reading:
    """What all tasks share."""

    def __init__(
        self, readings: dict[str, str], warned: list[str], device: object, access: TaskAccess
    ) -> None:
        self.access = access
        self.readings = readings
        self.warned = "\n".join(warned)
        self.device = device

    def probe(self, file: _File, start: int, end: int) -> _Probe:
        options: CsvOptions = file.options | {"columns": [], "dtypes": None}
        with self.access.use():
            return _native.probe_csv(open_scan(file.path, self.device, options)[0], start, end)

    def read(self, function: Callable[[Table], Any], file: _File, cuts: list[int], i: int) -> Any:
        part = Part(cuts[i], cuts[i + 1], self.readings, file.has_column)
        with self.access.use():
            table = read_table(file.path, self.device, file.options, part)
        warn_of(sentence for sentence in table.warnings if sentence not in self.warned)
        return function(table)


def _partitions(
    function: Callable[[Table], Any],
    paths: Paths,
    device: object,
    blocksize: int | str,
    pickle_secrets: bool,
    options: CsvOptions,
) -> tuple[list[Any], Table]:
    """Also gives their schema."""
    step = parse_size(blocksize, "block size", least=1)
    if options.get("nrows") is not None:
        raise ValueError(
            "partitions cannot share nrows; use headrace.read_csv, or the frame's head"
        )
    scan, schema, _ = open_scan(_to_source(paths), "cpu", options)
    files, readings = _native.describe_csv(scan)
    names = [_for_workers(name) for name, *_ in files]
    by_column = dict(zip(schema.column_names, readings, strict=True))
    reading = _Reading(by_column, schema.warnings, device, TaskAccess(travels=pickle_secrets))
    partitions = []
    for name, (_, size, has_column, has_header) in zip(names, files, strict=True):
        file = _File(name, has_column, has_header, options)
        starts = range(0, max(size, 1), step)
        probes = [delayed(reading.probe)(file, *block) for block in itertools.pairwise(starts)]
        cuts = delayed(_choose_cuts)(*probes)
        partitions += [delayed(reading.read)(function, file, cuts, i) for i in range(len(starts))]
    return partitions, schema


def map_csv(
    function: Callable[[Table], Any],
    paths: Paths,
    device: object = None,
    blocksize: int | str = "256MiB",
    *,
    pickle_secrets: bool = False,
    **options: Unpack[CsvOptions],
) -> list[Any]:
    """Return a Delayed for each partition: the result of `function` on its headrace.Table.

    `paths` is a path, a URL, a pattern, a folder or a list. The table is on the worker's `device`,
    and only what `function` returns leaves the worker. Columns and types are those of scan_csv.

    Workers in other processes get the options of `headrace.remote`, keys included, only with
    `pickle_secrets`. Otherwise they use their own environment.
    """
    partitions, schema = _partitions(function, paths, device, blocksize, pickle_secrets, options)
    warn_of(schema.warnings)
    return partitions


def _to_frame(table: Table) -> Any:
    import pandas

    # NumPy's types would differ between partitions with nulls and those without.
    return table.to_pandas(types_mapper=pandas.ArrowDtype, ignore_metadata=True)


def read_csv(
    paths: Paths,
    device: object = None,
    blocksize: int | str = "256MiB",
    *,
    pickle_secrets: bool = False,
    **options: Unpack[CsvOptions],
) -> Any:
    """Return a Dask DataFrame of pandas partitions with Arrow's types. Otherwise as map_csv."""
    import dask.dataframe

    partitions, schema = _partitions(_to_frame, paths, device, blocksize, pickle_secrets, options)
    warn_of(schema.warnings)
    return dask.dataframe.from_delayed(partitions, meta=_to_frame(schema))


class ColumnarOptions(TypedDict, total=False):
    """As for headrace.scan_parquet."""

    columns: Iterable[str] | None
    filters: Filters | None
    timestamp_unit: TimestampUnit
    partitioning: Partitioning


class _Parts:
    """The row groups or stripes of one partition. It is no list, which Dask would search."""

    def __init__(self, found: list[tuple[bytes | None, tuple[bytes, int, int, int]]]) -> None:
        self.paths = [_for_workers(path) for path, _ in found]
        self.fields = tuple(fields for _, fields in found)


class _Dataset:
    """What all tasks share. With its layout, each reads only the footers of its own files."""

    def __init__(
        self, starter: str, device: object, options: tuple[object, ...], access: TaskAccess
    ) -> None:
        self.starter = starter
        self.device = device
        self.options = options
        self.layout = b""
        self.columns: list[str] = []
        self.access = access
        self.token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        """Else Dask would pickle the options for a name, even if no task leaves the process."""
        return self.token

    def plan(self, source: object) -> tuple[list[_Parts], Table]:
        start = getattr(_native, self.starter)
        scan, handle, _ = start(to_request(source, "cpu"), self.options, True)
        schema = Table(handle, None)
        warn_of(schema.warnings)
        self.layout, self.columns = _native.scan_layout(scan), schema.column_names
        partitions = [_Parts(found) for found in iter(lambda: _native.next_parts(scan), [])]
        return partitions, schema

    def read(self, parts: _Parts, columns: Iterable[str]) -> Table:
        options = tuple(columns), *self.options[1:], parts.fields, self.layout
        start = getattr(_native, self.starter)
        with self.access.use():
            handle, report = start(to_request(parts.paths, self.device), options, False)
        return Table(handle, Report(*report))

    def apply(self, function: Callable[[Table], Any], parts: _Parts) -> Any:
        return function(self.read(parts, self.columns))

    def read_frame(self, parts: _Parts, columns: Iterable[str] | None = None) -> Any:
        """Dask passes the columns that its query needs."""
        return _to_frame(self.read(parts, self.columns if columns is None else columns))


def _plan(
    kind: Literal["parquet", "orc"],
    paths: Paths,
    device: object,
    blocksize: int | str,
    pickle_secrets: bool,
    *,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    timestamp_unit: TimestampUnit = None,
    partitioning: Partitioning = "hive",
) -> tuple[_Dataset, list[_Parts], Table]:
    source = _to_source(paths)
    size = parse_size(blocksize, "block size", least=1)
    options = to_options(source, columns, filters, timestamp_unit, partitioning, size)
    dataset = _Dataset(f"start_{kind}", device, options, TaskAccess(travels=pickle_secrets))
    return dataset, *dataset.plan(source)


def _map(function: Callable[[Table], Any], plan: tuple[_Dataset, list[_Parts], Table]) -> list[Any]:
    dataset, partitions, _ = plan
    return [delayed(dataset.apply)(function, parts) for parts in partitions]


def _to_dask_frame(plan: tuple[_Dataset, list[_Parts], Table]) -> Any:
    import dask.dataframe

    dataset, partitions, schema = plan
    meta = _to_frame(schema)
    if not partitions:
        return dask.dataframe.from_delayed([delayed(meta)], meta=meta)
    return dask.dataframe.from_map(dataset.read_frame, partitions, meta=meta)


def map_parquet(
    function: Callable[[Table], Any],
    paths: Paths,
    device: object = None,
    blocksize: int | str = "256MiB",
    *,
    pickle_secrets: bool = False,
    **options: Unpack[ColumnarOptions],
) -> list[Any]:
    """As map_csv, with the columns and types of scan_parquet.

    A partition is a run of whole row groups, of about `blocksize` once decoded. Row groups that
    the filters rule out are in none.
    """
    return _map(function, _plan("parquet", paths, device, blocksize, pickle_secrets, **options))


def map_orc(
    function: Callable[[Table], Any],
    paths: Paths,
    device: object = None,
    blocksize: int | str = "256MiB",
    *,
    pickle_secrets: bool = False,
    **options: Unpack[ColumnarOptions],
) -> list[Any]:
    """As map_parquet, for ORC's stripes."""
    return _map(function, _plan("orc", paths, device, blocksize, pickle_secrets, **options))


def read_parquet(
    paths: Paths,
    device: object = None,
    blocksize: int | str = "256MiB",
    *,
    pickle_secrets: bool = False,
    **options: Unpack[ColumnarOptions],
) -> Any:
    """As read_csv, with the partitions of map_parquet. A query reads only the columns it uses."""
    return _to_dask_frame(_plan("parquet", paths, device, blocksize, pickle_secrets, **options))


def read_orc(
    paths: Paths,
    device: object = None,
    blocksize: int | str = "256MiB",
    *,
    pickle_secrets: bool = False,
    **options: Unpack[ColumnarOptions],
) -> Any:
    """As read_parquet, for ORC's stripes."""
    return _to_dask_frame(_plan("orc", paths, device, blocksize, pickle_secrets, **options))
