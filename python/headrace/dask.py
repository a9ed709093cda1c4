"""CSV files as Dask partitions. Every worker must see them at the same paths.

No byte of a file shows by itself whether it is inside quotes. So each block of a large file is
first probed for both cases, in parallel, and one small task then picks the true cuts.
"""

import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Unpack

from dask import delayed

from headrace import _native
from headrace._csv import open_scan, read_table
from headrace._csv_options import CsvOptions, Part
from headrace._sizes import LARGEST_SIZE, parse_size
from headrace._table import Table, warn_of

__all__ = ["map_csv", "read_csv"]

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# For a block that starts outside quotes, and inside: its last cut or 0, and whether it ends inside.
_Probe = tuple[tuple[int, int], tuple[int, int]]


def _choose_cuts(*probes: _Probe) -> list[int]:
    cuts, in_quotes = [0], 0
    for probe in probes:
        last, in_quotes = probe[in_quotes]
        cuts.append(max(last, cuts[-1]))
    return [*cuts, LARGEST_SIZE]


class _File:
    """What the tasks of one file share. It is no dataclass, which Dask would search."""

    def __init__(self, name: str, has_column: bytes, has_header: bool, options: CsvOptions) -> None:
        self.path = name if _native.is_url(name) else str(Path(name).absolute())
        self.has_column = has_column
        # The other files may have shown the header, unless `names` stands for theirs.
        self.options: CsvOptions = (
            options if options.get("names") else options | {"header": has_header}
        )


class _Reading:
    """What all tasks share."""

    def __init__(self, readings: dict[str, str], warned: list[str], device: object) -> None:
        self.readings = readings
        self.warned = "\n".join(warned)
        self.device = device

    def probe(self, file: _File, start: int, end: int) -> _Probe:
        options: CsvOptions = file.options | {"columns": [], "dtypes": None}
        return _native.probe_csv(open_scan(file.path, self.device, options)[0], start, end)

    def read(self, function: Callable[[Table], Any], file: _File, cuts: list[int], i: int) -> Any:
        part = Part(cuts[i], cuts[i + 1], self.readings, file.has_column)
        table = read_table(file.path, self.device, file.options, part)
        warn_of(sentence for sentence in table.warnings if sentence not in self.warned)
        return function(table)


def _partitions(
    function: Callable[[Table], Any],
    paths: Paths,
    device: object,
    blocksize: int | str,
    options: CsvOptions,
) -> tuple[list[Any], Table]:
    """Also gives their schema."""
    step = parse_size(blocksize, "block size", least=1)
    if options.get("nrows") is not None:
        raise ValueError(
            "partitions cannot share nrows; use headrace.read_csv, or the frame's head"
        )
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not listed:
        raise FileNotFoundError("the list of files is empty")
    scan, schema, _ = open_scan(listed, "cpu", options)
    files, readings = _native.describe_csv(scan)
    reading = _Reading(
        dict(zip(schema.column_names, readings, strict=True)), schema.warnings, device
    )
    partitions = []
    for name, size, has_column, has_header in files:
        if name is None:
            raise ValueError("Dask's workers can read only files that have a path or a URL")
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
    **options: Unpack[CsvOptions],
) -> list[Any]:
    """Return a Delayed for each partition: the result of `function` on its headrace.Table.

    `paths` is a path, a URL, a pattern, a folder or a list. The table is on the worker's `device`,
    and only what `function` returns leaves the worker. Columns and types are those of scan_csv.
    """
    partitions, schema = _partitions(function, paths, device, blocksize, options)
    warn_of(schema.warnings)
    return partitions


def _to_frame(table: Table) -> Any:
    import pandas

    # NumPy's types would differ between partitions with nulls and those without.
    return table.to_pandas(types_mapper=pandas.ArrowDtype)


def read_csv(
    paths: Paths,
    device: object = None,
    blocksize: int | str = "256MiB",
    **options: Unpack[CsvOptions],
) -> Any:
    """Return a Dask DataFrame of pandas partitions with Arrow's types. Otherwise as map_csv."""
    import dask.dataframe

    partitions, schema = _partitions(_to_frame, paths, device, blocksize, options)
    warn_of(schema.warnings)
    return dask.dataframe.from_delayed(partitions, meta=_to_frame(schema))
