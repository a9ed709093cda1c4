"""Moves data between storage and NVIDIA GPU memory, and reports the path it took."""

from headrace._buffer import Buffer, load
from headrace._errors import CancelledError, Error
from headrace._explain import CuFileSplit, Explanation, explain
from headrace._file import File, Report, Request, open
from headrace._gds import Registration, register
from headrace._native import VERSION as _VERSION
from headrace._settings import configure, override, settings, staging_in_use
from headrace._stats import Stats, StatsRow, stats

__version__ = _VERSION

__all__ = [
    "Buffer",
    "CancelledError",
    "CuFileSplit",
    "Error",
    "Explanation",
    "File",
    "Registration",
    "Report",
    "Request",
    "Stats",
    "StatsRow",
    "configure",
    "explain",
    "load",
    "open",
    "override",
    "register",
    "settings",
    "staging_in_use",
    "stats",
]
