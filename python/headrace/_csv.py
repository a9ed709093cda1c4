"""Reading CSV into tables."""

from __future__ import annotations

from collections.abc import Generator
from typing import Unpack

from headrace import _native
from headrace._csv_options import CsvOptions, Part, to_native
from headrace._inputs import to_inputs
from headrace._log import follow_level
from headrace._remote import current_remote
from headrace._report import Report
from headrace._scan import CsvScan
from headrace._settings import current_override
from headrace._table import Table, warn_of


def _arguments(
    source: object, device: object, options: CsvOptions, part: Part | None = None
) -> _native._CsvArguments:
    follow_level()
    device_text = None if device is None else str(device)
    return (
        to_inputs(source),
        device_text,
        to_native(options, part),
        current_override.get(),
        current_remote.get(),
    )


def read_table(
    source: object, device: object, options: CsvOptions, part: Part | None = None
) -> Table:
    handle, report = _native.read_csv(*_arguments(source, device, options, part))
    return Table(handle, Report(*report))


def open_scan(
    source: object, device: object, options: CsvOptions
) -> tuple[_native.ScanHandle, Table, int]:
    """Also gives its schema and its device."""
    scan, schema, ordinal = _native.open_csv(*_arguments(source, device, options))
    return scan, Table(schema, None), ordinal


def read_csv(source: object, device: object = None, **options: Unpack[CsvOptions]) -> Table:
    """Read CSV into columns on a GPU or the host.

    `source` is a path, a URL, a pattern, a folder, a descriptor, a File, a file object, or bytes in
    host or GPU memory; or a list of those, whose rows follow each other. Each may be compressed.
    `device` is as for `load`, and CsvOptions describes the rest. A late value that does not fit a
    guessed type widens its column. Thread-safe. Raises FormatError, with the line, for a fault in
    a file, and otherwise what File and File.read_into do.
    """
    table = read_table(source, device, options)
    warn_of(table.warnings)
    return table


def _batches(scan: _native.ScanHandle) -> Generator[Table, None, None]:
    while found := _native.next_csv(scan):
        yield Table(found[0], Report(*found[1]))
        del found  # or the batch would stay in memory while the next is made


def scan_csv(source: object, device: object = None, **options: Unpack[CsvOptions]) -> CsvScan:
    """Read CSV of any size as tables, each from about `batch_bytes` of text.

    It is like read_csv, but all batches have the types that the starts of the files suggest. A
    value that does not fit raises FormatError, with its line and column.
    """
    scan, schema, ordinal = open_scan(source, device, options)
    warn_of(schema.warnings)
    return CsvScan(_batches(scan), schema, ordinal)
