"""When a save started, so that an earlier one never replaces a later.

`dcp.async_save` calls a writer only from a new thread, and perhaps long after it has returned. So
each save notes which threads exist as it starts. An async save whose thread was noted is older.
"""

import contextlib
import hashlib
import inspect
import os
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

_lock = threading.RLock()  # a signal handler may save too
# None once a thread has run a save, since it was then not made for its next.
_first_seen: weakref.WeakKeyDictionary[threading.Thread, int | None] = weakref.WeakKeyDictionary()


def _reset() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_reset)


def _callers() -> Iterator[str]:
    """The full names of the functions on the calling thread's stack."""
    frame = inspect.currentframe()
    while frame is not None:
        yield f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
        frame = frame.f_back


def depth() -> int:
    """How many saves the calling thread is in. One from a signal handler may be the second."""
    return sum(name == "torch.distributed.checkpoint.state_dict_saver.save" for name in _callers())


def runs_load() -> bool:
    """Whether the calling thread is in a load."""
    return any(
        name.startswith("torch.distributed.checkpoint.state_dict_loader.") for name in _callers()
    )


def runs_async_save() -> bool:
    """Whether the calling thread is the one that an async save has made."""
    return threading.current_thread() is not threading.main_thread() and any(
        name.startswith("torch.distributed.checkpoint._async") for name in _callers()
    )


def start_time() -> int:
    """That of the calling thread's save, on the machine's monotonic clock. Call it once a save."""
    this_thread = threading.current_thread()
    with _lock:
        # In the order in which they were made.
        for thread in threading.enumerate():
            if thread not in _first_seen:
                _first_seen[thread] = time.monotonic_ns()
        seen, _first_seen[this_thread] = _first_seen[this_thread], None
        return seen if seen is not None and runs_async_save() else time.monotonic_ns()


def _clock_id() -> str:
    boot = b""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return hashlib.sha256(boot + os.fsencode(os.uname().nodename)).hexdigest()[:16]


def stamp(started: int) -> str:
    return f"{_clock_id()}:{started}"


def is_later(other_stamp: str, started: int) -> bool:
    """Whether it is of a save that began while this one ran. Another machine's never is."""
    clock, _, other = other_stamp.partition(":")
    return clock == _clock_id() and other.isdecimal() and started < int(other) < time.monotonic_ns()
