"""Reading CSV into tables."""

from __future__ import annotations

from typing import Unpack

from headrace import _native
from headrace._csv_options import CsvOptions, Part, to_native
from headrace._inputs import to_request
from headrace._report import Report
from headrace._scan import Scan
from headrace._table import Table, warn_of


def read_table(
    source: object, device: object, options: CsvOptions, part: Part | None = None
) -> Table:
    handle, report = _native.start_csv(to_request(source, device), to_native(options, part), False)
    return Table(handle, Report(*report))


def open_scan(
    source: object, device: object, options: CsvOptions
) -> tuple[_native.ScanHandle, Table, int]:
    """Also gives its schema and its device."""
    scan, schema, ordinal = _native.start_csv(to_request(source, device), to_native(options), True)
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


def scan_csv(source: object, device: object = None, **options: Unpack[CsvOptions]) -> Scan:
    """Read CSV of any size as tables, each from about `batch_bytes` of text.

    It is like read_csv, but all batches have the types that the starts of the files suggest. A
    value that does not fit raises FormatError, with its line and column.
    """
    scan = Scan(*_native.start_csv(to_request(source, device), to_native(options), True))
    warn_of(scan.schema.warnings)
    return scan
