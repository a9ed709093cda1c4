"""The settings that the user has touched, and what they mean to Headrace."""

import logging
import os
import threading
from collections.abc import Iterable
from typing import Any

from ._enums import CompatMode
from ._keys import KEYS, read_variables

Overrides = dict[str, str | int]

_TASK_SIZES = (4 << 10, 1 << 30)
_MOST_CONNECTIONS = 4096
_LOG_LEVELS = {
    "trace": logging.DEBUG,
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "error": logging.ERROR,
    "critical": logging.CRITICAL,
}


def clamp_task_size(size: int) -> int:
    return min(max(size, _TASK_SIZES[0]), _TASK_SIZES[1])


def _translate(touched: dict[str, Any], direct_io_key: str) -> Overrides:
    overrides: Overrides = {}
    for name, value in touched.items():
        if name == "num_threads":
            overrides["threads"] = min(value, 256)
        elif name == "task_size":
            overrides["task_size"] = clamp_task_size(value)
        elif name == "gds_threshold":
            overrides["gds_threshold"] = min(value, 2**63 - 1)
        elif name == direct_io_key:
            overrides["cache"] = "bypass" if value else "keep"
        elif name == "http_max_attempts":
            overrides["remote_retries"] = min(value - 1, 1000)
        elif name == "http_timeout":
            overrides["remote_timeout"] = min(value, 86400)
        elif name == "remote_io_max_concurrent_requests":
            overrides["remote_connections"] = min(value or _MOST_CONNECTIONS, _MOST_CONNECTIONS)
    return overrides


class Settings:
    """Replaced whole at each change, so that a transfer reads it without a lock."""

    def __init__(self, touched: dict[str, Any]) -> None:
        self.touched = touched
        self.for_reads = _translate(touched, "auto_direct_io_read")
        self.for_writes = _translate(touched, "auto_direct_io_write")
        # With more threads, KvikIO keeps no order among pending transfers.
        self.is_in_turn: bool = self["num_threads"] == 1
        self.gds_threshold: int = self["gds_threshold"]
        is_on = touched.get("compat_mode") is CompatMode.ON
        # What a file takes when it is opened, and keeps.
        self.for_files: Overrides = {"compat_mode": "on"} if is_on else {}

    def __getitem__(self, name: str) -> Any:
        return self.touched.get(name, KEYS[name].default)


_lock = threading.RLock()
_current: Settings | None = None


def current() -> Settings:
    """The variables are read at the first use, so a program may set them after its imports."""
    global _current
    if _current is None:
        with _lock:
            if _current is None:
                _current = Settings(read_variables())
                _start_log()
    return _current


def replace(names: Iterable[str], values: dict[str, Any]) -> dict[str, Any]:
    """Make `names` untouched, then set `values`. Returns the values that would undo it."""
    global _current
    with _lock:
        touched = dict(current().touched)
        previous = {name: touched.pop(name) for name in names if name in touched}
        _current = Settings(touched | values)
    return previous


def _start_log() -> None:
    level = _LOG_LEVELS.get(os.environ.get("KVIKIO_LOG_LEVEL", "").strip().lower())
    if level is None:
        return
    handler: logging.Handler
    try:
        handler = logging.FileHandler(os.environ["KVIKIO_LOG_FILE"], "w")
    except (KeyError, OSError):
        handler = logging.StreamHandler()
    logger = logging.getLogger("headrace")
    logger.addHandler(handler)
    logger.setLevel(level)
