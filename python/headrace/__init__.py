"""Moves data between storage and NVIDIA GPU memory, and reports the path it took."""

import importlib as _importlib
from types import ModuleType as _ModuleType

from headrace._buffer import Buffer, Chunk
from headrace._columnar import read_orc, read_parquet, scan_orc, scan_parquet
from headrace._csv import read_csv, scan_csv
from headrace._csv_options import CsvOptions
from headrace._decompress import decompress
from headrace._errors import CancelledError, Error, FormatError
from headrace._explain import CuFileSplit, Explanation, explain
from headrace._file import File, Pin, open
from headrace._file_list import read_files
from headrace._gds import Registration, register
from headrace._hooks.install import install
from headrace._load import load
from headrace._native import VERSION as _VERSION
from headrace._objects import Entry, find_files, list_files
from headrace._remote import RemoteOptions, remote
from headrace._report import FilesReport, RangesReport, Report
from headrace._request import RangesRequest, Request
from headrace._scan import CsvScan, Scan
from headrace._settings import configure, override, settings, staging_in_use
from headrace._stats import Stats, StatsRow, stats
from headrace._table import Column, Table

__version__ = _VERSION

__all__ = [
    "Buffer",
    "CancelledError",
    "Chunk",
    "Column",
    "CsvOptions",
    "CsvScan",
    "CuFileSplit",
    "Entry",
    "Error",
    "Explanation",
    "File",
    "FilesReport",
    "FormatError",
    "Pin",
    "RangesReport",
    "RangesRequest",
    "Registration",
    "RemoteOptions",
    "Report",
    "Request",
    "Scan",
    "Stats",
    "StatsRow",
    "Table",
    "configure",
    "decompress",
    "explain",
    "find_files",
    "install",
    "list_files",
    "load",
    "open",
    "override",
    "read_csv",
    "read_files",
    "read_orc",
    "read_parquet",
    "register",
    "remote",
    "scan_csv",
    "scan_orc",
    "scan_parquet",
    "settings",
    "staging_in_use",
    "stats",
]


def __getattr__(name: str) -> _ModuleType:
    # On demand, so that importing the package stays quick and needs no framework.
    if name in ("compat", "dask", "dcp", "npy", "safetensors", "torch", "zarr"):
        return _importlib.import_module(f"headrace.{name}")
    raise AttributeError(f"module 'headrace' has no attribute {name!r}")
