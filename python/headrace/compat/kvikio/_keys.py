"""KvikIO's settings: their defaults, their checks and their variables."""

import enum
import functools
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import headrace

from ._arguments import to_integer, to_unsigned
from ._enums import CompatMode, RemoteIOBackend, RemoteReactorDispatch

_TRUTHS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


class Key(NamedTuple):
    default: Any
    check: Callable[[Any, str], Any]
    """Takes a value and the setting's name, and gives the value to keep."""
    parse: Callable[[str], Any]
    """Takes a variable's text, in lower case."""


def _positive(value: object, name: str, bits: int = 64) -> int:
    if to_unsigned(value, name, bits) == 0:
        raise ValueError(f"{name} must be a positive integer, not 0")
    return to_integer(value, name)


def _seconds(value: object, name: str) -> int:
    if to_integer(value, name) <= 0:
        raise ValueError(f"{name} must be a positive integer, not {value}")
    return to_unsigned(value, name, 63)


def _status_codes(value: object, name: str) -> list[int]:
    if not isinstance(value, list):
        raise TypeError(f"{name} must be a list, not {type(value).__name__}")
    return [to_integer(code, f"each of {name}") for code in value]


def _parse_status_codes(text: str) -> list[int]:
    if not re.fullmatch(r"\d{3}(\s*,\s*\d{3})*", text):
        raise ValueError("it must be three-digit codes with commas between them")
    return [int(code) for code in text.split(",")]


def _parse_truth(text: str) -> bool:
    if re.fullmatch(r"[-+]?\d+", text):
        return int(text) != 0
    if text not in _TRUTHS:
        raise ValueError(f"it must be an integer or one of {', '.join(_TRUTHS)}")
    return _TRUTHS[text]


def _parse_count(text: str) -> int:
    if not re.fullmatch(r"\+?\d+", text):
        raise ValueError("it must be a whole number")
    return int(text)


def _parse_size(text: str) -> int:
    # By way of the setting that takes any size, so that units mean what they do in Headrace.
    try:
        with headrace.override(gds_threshold=text):
            return int(headrace.settings()["gds_threshold"])
    except ValueError:
        raise ValueError("it must be a size such as 4194304 or 4MiB") from None


def _choice(default: enum.IntEnum, synonyms: dict[str, int] | None = None) -> Key:
    kind = type(default)
    words = {member.name.lower(): member.value for member in kind} | (synonyms or {})

    def parse(text: str) -> int:
        if text not in words:
            raise ValueError(f"it must be one of {', '.join(words)}")
        return words[text]

    return Key(default, lambda value, name: kind(to_unsigned(value, name, 8)), parse)


def _switch(default: bool) -> Key:
    return Key(default, lambda value, name: bool(value), _parse_truth)


KEYS = {
    "compat_mode": _choice(CompatMode.AUTO, {"1": 1, "0": 0} | _TRUTHS),
    "num_threads": Key(1, functools.partial(_positive, bits=32), _parse_count),
    "task_size": Key(4 << 20, _positive, _parse_size),
    "gds_threshold": Key(16 << 10, to_unsigned, _parse_size),
    "bounce_buffer_size": Key(16 << 20, _positive, _parse_size),
    "auto_direct_io_read": _switch(False),
    "auto_direct_io_write": _switch(True),
    "http_max_attempts": Key(3, _positive, _parse_count),
    "http_timeout": Key(60, _seconds, _parse_count),
    "http_status_codes": Key([429, 500, 502, 503, 504], _status_codes, _parse_status_codes),
    "remote_io_backend": _choice(RemoteIOBackend.EASY_THREADPOOL),
    "remote_io_num_reactors": Key(1, functools.partial(_positive, bits=32), _parse_count),
    "remote_io_reactor_dispatch": _choice(RemoteReactorDispatch.PER_CHUNK),
    "remote_io_max_concurrent_requests": Key(256, to_unsigned, _parse_count),
}

_VARIABLES = {f"KVIKIO_{name.upper()}": name for name in KEYS} | {"KVIKIO_NTHREADS": "num_threads"}


def canonical(name: str) -> str:
    if name == "thread_pool_nthreads":
        return "num_threads"
    if name not in KEYS:
        raise KeyError(f"there is no setting named {name!r}")
    return name


def read_variables() -> dict[str, Any]:
    """The settings that the environment gives. An empty variable counts as unset."""
    found: dict[str, Any] = {}
    for variable, name in _VARIABLES.items():
        if not (text := os.environ.get(variable, "").strip()):
            continue
        try:
            value = KEYS[name].check(KEYS[name].parse(text.lower()), name)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{variable} cannot be {text!r}: {error}") from None
        if found.setdefault(name, value) != value:
            raise ValueError("KVIKIO_NTHREADS and KVIKIO_NUM_THREADS have different values")
    return found
