"""The logger named "headrace"."""

import functools
import logging
import os

from headrace import _native

_logger = logging.getLogger("headrace")
_logger.addHandler(logging.NullHandler())


@functools.lru_cache(maxsize=1)
def _set_level(level: int) -> None:
    _native.set_log_level(level)


def follow_level() -> None:
    """Make the library write a message for each transfer only while someone would read it."""
    _set_level(logging.DEBUG if _logger.isEnabledFor(logging.DEBUG) else logging.INFO)


def emit(level: int, message: bytes) -> None:
    _logger.log(level, "%s", os.fsdecode(message))
