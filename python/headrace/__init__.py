"""Moves data between storage and NVIDIA GPU memory, and reports the path it took."""

from headrace._buffer import Buffer, load
from headrace._errors import CancelledError, Error
from headrace._file import File, Report, Request, open
from headrace._native import VERSION as _VERSION
from headrace._settings import configure, override, settings, staging_in_use

__version__ = _VERSION

__all__ = [
    "Buffer",
    "CancelledError",
    "Error",
    "File",
    "Report",
    "Request",
    "configure",
    "load",
    "open",
    "override",
    "settings",
    "staging_in_use",
]
