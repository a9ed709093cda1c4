"""Lets an asyncio loop wait for requests, with one descriptor and no thread."""

from __future__ import annotations

import asyncio
import contextlib
import os
import weakref

from headrace import _native


def _close_waker(fd: int) -> None:
    _native.remove_waker(fd)
    os.close(fd)


class _Waiter:
    """A loop's waiting coroutines. The loop owns it, through its reader, while there are any."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.futures: dict[asyncio.Future[None], _native.RequestHandle] = {}
        self.fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self.close = weakref.finalize(self, _close_waker, self.fd)
        _native.add_waker(self.fd)
        loop.add_reader(self.fd, self.wake)

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self.fd)
        for future, handle in self.futures.items():
            if not future.done() and _native.request_done(handle):
                future.set_result(None)


_waiters: weakref.WeakValueDictionary[int, _Waiter] = weakref.WeakValueDictionary()


async def completion(handle: _native.RequestHandle) -> None:
    """Return once the request has completed. Cancelling this cancels it."""
    loop = asyncio.get_running_loop()
    waiter = _waiters.get(id(loop))
    if waiter is None:
        waiter = _waiters[id(loop)] = _Waiter(loop)
    future = loop.create_future()
    waiter.futures[future] = handle
    try:
        # Asked only now, so that a completion is either seen here or signalled.
        if not _native.request_done(handle):
            await future
    except asyncio.CancelledError:
        _native.request_cancel(handle)
        raise
    finally:
        del waiter.futures[future]
        if not waiter.futures:
            _waiters.pop(id(loop), None)
            loop.remove_reader(waiter.fd)
            waiter.close()
