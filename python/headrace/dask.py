"""CSV files as Dask partitions. Every worker must see them at the same paths.

No byte of a file shows by itself whether it is inside quotes. So each block of a large file is
first probed for both cases, in parallel, and one small task then picks the true cuts.
"""

import glob
import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Unpack

from dask import delayed

from headrace import _native
from headrace._csv import open_scan, read_table, warn_of
from headrace._csv_options import CsvOptions, Part
from headrace._errors import FormatError
from headrace._file import File
from headrace._sizes import LARGEST_SIZE, parse_size
from headrace._table import Table

__all__ = ["map_csv", "read_csv"]

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# For a block that starts outside quotes, and inside: its last cut or 0, and whether it ends inside.
_Probe = tuple[tuple[int, int], tuple[int, int]]


def _expand(paths: Paths) -> list[str]:
    if not isinstance(paths, str | os.PathLike):
        found = [os.fspath(path) for path in paths]
    elif _native.is_url(os.fspath(paths)) or Path(paths).exists():
        found = [os.fspath(paths)]
    else:
        found = sorted(glob.glob(os.fspath(paths), recursive=True))  # noqa: PTH207
    if not found:
        name = _native.redact(os.fspath(paths)) if isinstance(paths, str | os.PathLike) else paths
        raise FileNotFoundError(f"no file matches {name!r}")
    return [path if _native.is_url(path) else str(Path(path).absolute()) for path in found]


def _choose_cuts(*probes: _Probe) -> list[int]:
    cuts, in_quotes = [0], 0
    for probe in probes:
        last, in_quotes = probe[in_quotes]
        cuts.append(max(last, cuts[-1]))
    return [*cuts, LARGEST_SIZE]


class _Reading:
    """What all tasks share. It is no dataclass, which Dask would search for dependencies."""

    def __init__(self, schema: Table, device: object, options: CsvOptions) -> None:
        self.dtypes = schema.dtypes
        self.device = device
        self.options = options

    def probe(self, path: str, start: int, end: int) -> _Probe:
        return _native.probe_csv(open_scan(path, self.device, self.options)[0], start, end)

    def read(self, function: Callable[[Table], Any], path: str, cuts: list[int], i: int) -> Any:
        table = read_table(path, self.device, self.options, Part(cuts[i], cuts[i + 1], self.dtypes))
        if table.column_names != list(self.dtypes):
            raise FormatError(
                f"cannot read '{_native.redact(path)}': its columns are {table.column_names}, "
                f"and the first file's are {list(self.dtypes)}; set columns"
            )
        return function(table)


def _partitions(
    function: Callable[[Table], Any], paths: list[str], blocksize: int | str, reading: _Reading
) -> list[Any]:
    step = parse_size(blocksize, "block size", least=1)
    partitions = []
    for path in paths:
        with File(path) as file:
            starts = range(0, max(file.size, 1), step)
        probes = [delayed(reading.probe)(path, *block) for block in itertools.pairwise(starts)]
        cuts = delayed(_choose_cuts)(*probes)
        partitions += [delayed(reading.read)(function, path, cuts, i) for i in range(len(starts))]
    return partitions


def map_csv(
    function: Callable[[Table], Any],
    paths: Paths,
    device: object = None,
    blocksize: int | str = "256MiB",
    **options: Unpack[CsvOptions],
) -> list[Any]:
    """Return a Delayed for each partition: the result of `function` on its headrace.Table.

    `paths` is a path, a URL, a pattern or a list. The table is on the worker's `device`, and only
    what `function` returns leaves the worker. Types come from the start of the first file, as in
    scan_csv.
    """
    files = _expand(paths)
    schema = open_scan(files[0], "cpu", options)[1]
    warn_of(schema)
    return _partitions(function, files, blocksize, _Reading(schema, device, options))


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

    files = _expand(paths)
    schema = open_scan(files[0], "cpu", options)[1]
    warn_of(schema)
    partitions = _partitions(_to_frame, files, blocksize, _Reading(schema, device, options))
    return dask.dataframe.from_delayed(partitions, meta=_to_frame(schema))
