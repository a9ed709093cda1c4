"""Makes many blocking calls to a server at once."""

import contextlib
import contextvars
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# How many calls may wait for a server at once, each on a thread.
WAITING_THREADS = 64


def start_call(function: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
    """On a thread of its own, since Python would wait for an executor's at exit."""
    future: Future[_Result] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as failure:
            future.set_exception(failure)

    start_thread(work)
    return future


def start_thread(work: Callable[[], None]) -> threading.Thread:
    """A daemon, in the caller's context."""
    context = contextvars.copy_context()

    def run() -> None:
        # A remote call changes its signal mask often, and may thereby take a Ctrl-C that was meant
        # for the main thread. That would then sleep on.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        context.run(work)

    thread = threading.Thread(target=run, name="headrace-wait", daemon=True)
    thread.start()
    return thread


def map_at_once(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """The first failure is raised, and no call starts after it.

    An executor would not do: it takes no work once Python has begun to exit, as it may have
    before an async save ends.
    """
    results: list[Any] = [None] * len(items)
    failures: list[BaseException] = []
    unclaimed = iter(range(len(items)))

    def work(kept: type[BaseException] = BaseException) -> None:
        for index in unclaimed:
            if failures:
                return
            try:
                results[index] = function(items[index])
            except kept as failure:
                failures.append(failure)

    helpers = []
    try:
        # Without them the calling thread does it all.
        with contextlib.suppress(RuntimeError):
            for _ in range(min(len(items), WAITING_THREADS) - 1):
                helpers.append(start_thread(work))
        work(Exception)
    except BaseException:
        # Ctrl-C stops the helpers, but does not wait for a silent server.
        failures.append(KeyboardInterrupt())
        raise
    for helper in helpers:
        helper.join()
    if failures:
        raise failures.pop(0)
    return results
