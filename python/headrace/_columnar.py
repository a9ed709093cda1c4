"""Reading Parquet and ORC into tables."""

from __future__ import annotations

import io
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, TypeAlias

from headrace import _native
from headrace._filters import Filters, to_conditions
from headrace._inputs import to_request
from headrace._report import Report
from headrace._scan import Scan
from headrace._sizes import parse_size
from headrace._table import Table, warn_of

TimestampUnit: TypeAlias = Literal["s", "ms", "us", "ns"] | None
Partitioning: TypeAlias = Literal["hive"] | None

_NO_PARTITIONS = 0x1
_IS_LIST = 0x2


def _names(columns: Iterable[str]) -> tuple[str, ...]:
    if not isinstance(columns, str | bytes) and isinstance(columns, Iterable):
        columns = tuple(columns)
        if all(isinstance(name, str) for name in columns):
            return columns
    raise TypeError(f"columns must be a list of names, not {columns!r}")


def _rewind(source: Any) -> None:
    if isinstance(source, io.TextIOBase):
        raise TypeError("Parquet and ORC are not text; open the file with the mode 'rb'")
    # An mmap has no `seekable`, and that of a member of a streamed tar file raises this.
    with suppress(AttributeError):
        if not hasattr(source, "seekable") or source.seekable():
            source.seek(0)


def _to_request(sources: object, device: object) -> _native._TableRequest:
    """A footer's offsets count from the start of its file, wherever a file object stands."""
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        _rewind(source)
    return to_request(sources, device)


def to_options(
    source: object,
    columns: Iterable[str] | None,
    filters: Filters | None,
    timestamp_unit: TimestampUnit,
    partitioning: Partitioning,
    batch_bytes: int | str | None = None,
) -> tuple[object, ...]:
    if timestamp_unit not in (None, "s", "ms", "us", "ns"):
        raise ValueError(f"timestamp_unit must be 's', 'ms', 'us' or 'ns', not {timestamp_unit!r}")
    if partitioning is not None and not (isinstance(partitioning, str) and partitioning == "hive"):
        raise ValueError(f"partitioning must be 'hive' or None, not {partitioning!r}")
    return (
        None if columns is None else _names(columns),
        to_conditions(filters),
        0 if batch_bytes is None else parse_size(batch_bytes, "batch_bytes", least=1),
        timestamp_unit,
        (0 if partitioning else _NO_PARTITIONS) | _IS_LIST * isinstance(source, list | tuple),
    )


def read_parquet(
    source: object,
    device: object = None,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    *,
    timestamp_unit: TimestampUnit = None,
    partitioning: Partitioning = "hive",
) -> Table:
    """Read Parquet into columns on a GPU or the host.

    `source` and `device` are as for read_csv, but a file object that can seek is read from its
    start. `columns` names those to read, in order. `filters` is a list of (column, comparison,
    value) that must all hold, or a list of such lists of which one must; only the matching rows are
    returned. `timestamp_unit` is for INT96 columns. Folders such as year=2024 give columns, unless
    `partitioning` is None. Thread-safe. Raises FormatError for a damaged file, ValueError for a
    column or a filter that does not suit the files, and otherwise what File and File.read_into do.
    """
    options = to_options(source, columns, filters, timestamp_unit, partitioning)
    handle, report = _native.start_parquet(_to_request(source, device), options, False)
    table = Table(handle, Report(*report))
    warn_of(table.warnings)
    return table


def scan_parquet(
    source: object,
    device: object = None,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    *,
    timestamp_unit: TimestampUnit = None,
    partitioning: Partitioning = "hive",
    batch_bytes: int | str | None = None,
) -> Scan:
    """Read Parquet of any size as tables of about `batch_bytes`. Otherwise as read_parquet."""
    options = to_options(source, columns, filters, timestamp_unit, partitioning, batch_bytes)
    scan = Scan(*_native.start_parquet(_to_request(source, device), options, True))
    warn_of(scan.schema.warnings)
    return scan


def read_orc(
    source: object,
    device: object = None,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    *,
    timestamp_unit: TimestampUnit = None,
    partitioning: Partitioning = "hive",
) -> Table:
    """Read ORC as read_parquet reads Parquet. `timestamp_unit` is for all of its timestamps."""
    options = to_options(source, columns, filters, timestamp_unit, partitioning)
    handle, report = _native.start_orc(_to_request(source, device), options, False)
    table = Table(handle, Report(*report))
    warn_of(table.warnings)
    return table


def scan_orc(
    source: object,
    device: object = None,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    *,
    timestamp_unit: TimestampUnit = None,
    partitioning: Partitioning = "hive",
    batch_bytes: int | str | None = None,
) -> Scan:
    """Read ORC of any size as tables of about `batch_bytes`. Otherwise as read_orc."""
    options = to_options(source, columns, filters, timestamp_unit, partitioning, batch_bytes)
    scan = Scan(*_native.start_orc(_to_request(source, device), options, True))
    warn_of(scan.schema.warnings)
    return scan
