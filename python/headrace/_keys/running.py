"""Keeps the fetches that are in progress from harming a fork, the exit or the log."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator

# In seconds. By then a fetch is past its imports, and waits for a server or a process.
_FORK_WAIT = 5
_EXIT_WAIT = 1

_changed = threading.Condition()
_threads: set[int] = set()


@contextlib.contextmanager
def fetch() -> Iterator[None]:
    # The C library's threads block every signal, which a credential process would inherit.
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with _changed:
        _threads.add(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _threads.discard(threading.get_ident())
            _changed.notify_all()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _is_from_elsewhere(_record: logging.LogRecord) -> bool:
    return threading.get_ident() not in _threads


def silence(package: str) -> None:
    """Drops what that package logs during a fetch, since its debug messages hold the keys."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.partition(".")[0] == package and isinstance(logger, logging.Logger):
            logger.addFilter(_is_from_elsewhere)


def _wait(seconds: float) -> None:
    with _changed:
        _changed.wait_for(lambda: _threads <= {threading.get_ident()}, seconds)


def _before_fork() -> None:
    """A child would wait for ever for the locks of a module that was half imported."""
    _changed.acquire()
    _wait(_FORK_WAIT)


def _after_fork_in_parent() -> None:
    _changed.release()


def _after_fork_in_child() -> None:
    global _changed
    _changed = threading.Condition()
    _threads.clear()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
# OpenSSL frees its state at exit, even under a thread that is loading certificates.
atexit.register(_wait, _EXIT_WAIT)
