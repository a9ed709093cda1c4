"""A Zarr store's values at a URL. No call here keeps the event loop waiting for the server."""

import asyncio
import contextlib
import errno
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, TypeVar

from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype

from headrace._folders import Folder, RemoteFolder, is_outdated
from headrace._tensors.saving import NO_REPLACE
from headrace._threads import start_call
from headrace._zarr import values

_Result = TypeVar("_Result")

# Each is lost only to a write between the open of a value and its read.
_MAX_ATTEMPTS = 16


async def in_thread(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """The loop's own threads are too few to hide a server's latency, and an exit waits for them."""
    return await asyncio.wrap_future(start_call(function, *arguments))


def attempts(folder: Folder) -> Iterator[contextlib.AbstractContextManager[None]]:
    """Each but the last swallows the failure of a read whose object has been replaced."""
    for _ in range(_MAX_ATTEMPTS - 1 if folder.is_remote else 0):
        yield _unless_outdated()
    yield contextlib.nullcontext()


@contextlib.contextmanager
def _unless_outdated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_outdated(error):
            raise


def read_blocking(
    folder: RemoteFolder, key: str, prototype: BufferPrototype, ranges: Sequence[ByteRequest | None]
) -> list[Buffer] | None:
    """All ranges are from one version of the object. None if there is none."""
    for attempt in attempts(folder):
        with attempt:
            return values.read_file(values.open_value(folder, key), prototype, ranges)
    raise AssertionError("the last attempt raises")


async def read(
    folder: RemoteFolder, key: str, prototype: BufferPrototype, ranges: Sequence[ByteRequest | None]
) -> list[Buffer] | None:
    """As read_blocking."""
    for attempt in attempts(folder):
        with attempt:
            file = await in_thread(values.open_value, folder, key)
            return await values.await_file(file, prototype, ranges, may_block=False)
    raise AssertionError("the last attempt raises")


def size_of(folder: RemoteFolder, key: str) -> int | None:
    if (file := values.open_value(folder, key)) is None:
        return None
    with file:
        return file.size


async def write_if_missing(folder: RemoteFolder, key: str, value: Buffer) -> None:
    """Raises FileExistsError if another writer wins."""
    # Asking first protects the value on a server that ignores the condition.
    if await in_thread(folder.has, key):
        return
    try:
        await values.write(folder, key, value, NO_REPLACE)
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
        logging.getLogger("headrace.zarr").warning(
            "The server has no conditional writes, so %r is written without one.", key
        )
        await values.write(folder, key, value, 0)


async def keys_below(folder: RemoteFolder, prefix: str) -> AsyncIterator[str]:
    for key in await in_thread(sizes_below, folder, prefix):
        yield key


async def names_in(folder: RemoteFolder, prefix: str) -> AsyncIterator[str]:
    # A bucket may have an object and a folder of one name.
    for name in dict.fromkeys(entry.name for entry in await in_thread(folder.entries, prefix)):
        yield name


def remove_below(folder: RemoteFolder, prefix: str) -> None:
    folder.remove(sizes_below(folder, prefix))


def sizes_below(folder: RemoteFolder, prefix: str) -> dict[str, int]:
    """By key, at any depth."""
    start = f"{prefix}/" if prefix else ""
    return {start + entry.name: entry.size for entry in folder.entries(prefix, deep=True)}
