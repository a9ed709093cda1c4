"""Reading CSV into tables."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Generator, Iterator
from typing import Self, Unpack

from headrace import _native
from headrace._csv_options import CsvOptions, Part, to_native
from headrace._file import File, Source
from headrace._report import Report
from headrace._settings import current_override
from headrace._table import Table


@contextlib.contextmanager
def _opened(source: Source | File) -> Iterator[_native.FileHandle]:
    with contextlib.nullcontext(source) if isinstance(source, File) else File(source) as file:
        yield file._handle


def _device_text(device: object) -> str | None:
    return None if device is None else str(device)


def warn_of(table: Table) -> None:
    """On behalf of the caller's caller."""
    for sentence in table.warnings:
        warnings.warn(sentence, stacklevel=3)


def read_table(
    source: Source | File, device: object, options: CsvOptions, part: Part | None = None
) -> Table:
    native_options = to_native(options, part)
    with _opened(source) as file:
        handle, report = _native.read_csv(
            file, _device_text(device), native_options, current_override.get()
        )
    return Table(handle, Report(*report))


def open_scan(
    source: Source | File, device: object, options: CsvOptions
) -> tuple[_native.ScanHandle, Table]:
    """Also gives its schema."""
    native_options = to_native(options)
    with _opened(source) as file:
        scan, schema = _native.open_csv(
            file, _device_text(device), native_options, current_override.get()
        )
    return scan, Table(schema, None)


def read_csv(source: Source | File, device: object = None, **options: Unpack[CsvOptions]) -> Table:
    """Read a CSV file into columns on a GPU or the host.

    `device` is as for `load`, and CsvOptions describes the rest. A late value that does not fit a
    guessed type widens its column. Thread-safe. Raises FormatError, with the line, for a fault in
    the file, and otherwise what File.read_into does.
    """
    table = read_table(source, device, options)
    warn_of(table)
    return table


def _batches(scan: _native.ScanHandle) -> Generator[Table, None, None]:
    while found := _native.next_csv(scan):
        yield Table(found[0], Report(*found[1]))
        del found  # or the batch would stay in memory while the next is made


class CsvScan:
    """An iterator of tables, for one thread at a time. Closing it frees its buffers early."""

    schema: Table
    """The columns and the notes, with no rows."""

    def __init__(self, scan: _native.ScanHandle, schema: Table) -> None:
        self.schema = schema
        self._batches = _batches(scan)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Table:
        return next(self._batches)

    def close(self) -> None:
        self._batches.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def scan_csv(
    source: Source | File, device: object = None, **options: Unpack[CsvOptions]
) -> CsvScan:
    """Read a CSV file of any size as tables, each from about `batch_bytes` of text.

    It is like read_csv, but all batches have the types that the start of the file suggests. A value
    that does not fit raises FormatError, with its line and column.
    """
    scan = CsvScan(*open_scan(source, device, options))
    warn_of(scan.schema)
    return scan
