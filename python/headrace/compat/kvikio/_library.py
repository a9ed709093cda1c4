"""Passes settings on to KvikIO's C++ library, which the real package shares with cuDF."""

import contextlib
import ctypes
import functools
import importlib
import os
import sys
import threading
from typing import Any

_SONAME = "libkvikio.so"
_MOST_THREADS = 256
_SIZE = ctypes.c_size_t, "m"
_SWITCH = ctypes.c_bool, "b"
# The type of each, and its part of the setter's symbol.
_TYPES: dict[str, tuple[Any, str]] = {
    "compat_mode": (ctypes.c_uint8, "NS_10CompatModeE"),
    "num_threads": (ctypes.c_uint, "j"),
    "task_size": _SIZE,
    "gds_threshold": _SIZE,
    "bounce_buffer_size": _SIZE,
    "auto_direct_io_read": _SWITCH,
    "auto_direct_io_write": _SWITCH,
    "http_max_attempts": _SIZE,
    "http_timeout": (ctypes.c_long, "l"),
    "remote_io_backend": (ctypes.c_uint8, "NS_15RemoteIOBackendE"),
}


# The library ends the process if two threads set its threads at once.
_lock = threading.RLock()
_has_lost_threads = False


def _after_fork() -> None:
    global _lock, _has_lost_threads
    _lock = threading.RLock()
    _has_lost_threads = _load.cache_info().currsize > 0


os.register_at_fork(after_in_child=_after_fork)


def _refuses(variable: str, text: str) -> bool:
    """Whether the library throws for a value that this package takes."""
    text = text.strip()
    return variable.startswith("KVIKIO_") and (
        not text or (text.isdecimal() and int(text) >> 31 > 0)
    )


@functools.cache
def _load() -> ctypes.CDLL | None:
    """A program may make its settings before it loads the library, as the real package has."""
    is_in_its_place = sys.modules.get("kvikio") is sys.modules[__name__.rpartition(".")[0]]
    # An exception from C++ would end the process.
    if not is_in_its_place or any(_refuses(*pair) for pair in os.environ.items()):
        return None
    with contextlib.suppress(OSError):
        return ctypes.CDLL(_SONAME, os.RTLD_NOLOAD)
    with contextlib.suppress(ImportError, OSError, RuntimeError):
        importlib.import_module("libkvikio").load_library()
    with contextlib.suppress(OSError):
        return ctypes.CDLL(_SONAME)
    return None


def _find(library: ctypes.CDLL, name: str, parameters: str, result: Any) -> Any:
    """A static function of kvikio::defaults. Raises AttributeError if this release has none."""
    function = library[f"_ZN6kvikio8defaults{len(name)}{name}E{parameters}"]
    function.restype = result
    return function


def exchange(values: dict[str, Any]) -> dict[str, Any]:
    """Make those of these checked settings that the library has. Returns what would undo that."""
    previous = {}
    for name, value in values.items():
        if name not in _TYPES or (library := _load()) is None:
            continue
        # It would wait for ever for the parent's threads to end.
        if name == "num_threads" and _has_lost_threads:
            continue
        kind, code = _TYPES[name]
        try:
            read, write = _find(library, name, "v", kind), _find(library, f"set_{name}", code, None)
        except AttributeError:
            continue
        wanted = min(value, _MOST_THREADS) if name == "num_threads" else value
        with _lock:
            previous[name] = read()
            # Setting the threads waits for their tasks and starts them anew.
            if wanted != previous[name]:
                write(kind(wanted))
    return previous
