"""A Headrace file under KvikIO's rules. CuFile, Mmap and RemoteFile all move their bytes here."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import headrace
from headrace._memory import locate

from . import _settings
from ._arguments import failure, to_unsigned
from ._arrays import fit, measure
from ._order import MEMORY, Range, order
from ._tally import tallies
from ._transfer import TimedTransfer, Transfer, full_count

LARGEST_OFFSET = 2**63 - 1


class Part(NamedTuple):
    """The bytes of a buffer that a call moves."""

    buf: object
    size: int
    start: int
    is_whole: bool


def part_of(buf: object, size: object, start: int = 0) -> Part:
    buf, nbytes = measure(buf)
    count = fit(size, nbytes, start)
    return Part(buf, count, start, count == nbytes)


def place_of(descriptor: int) -> tuple[int, int]:
    """The device and the inode, by which a file is known under any name."""
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


class Channel:
    __slots__ = ("_backend", "_fixed", "file", "name", "place")

    def __init__(
        self, file: headrace.File, name: str | bytes, backend: str, place: Hashable = None
    ) -> None:
        """`place` is the same for all channels to one local file, and None for a remote one."""
        self.file = file
        self.name = file.name = name
        self.place = place
        self._backend = backend
        self._fixed = _settings.current().for_files

    def move(self, is_write: bool, part: Part, offset: int, task_size: int | None = None) -> int:
        """A call that KvikIO queues and then waits for, so that all earlier ones have ended."""
        earlier = order.last if order.pending else 0
        count = self.move_alone(is_write, part, offset, task_size)
        if earlier:
            order.wait_through(earlier)
        return count

    def move_alone(
        self, is_write: bool, part: Part, offset: int, task_size: int | None = None
    ) -> int:
        """Transfer on this thread, which spares a small one the way through the pool."""
        if tallies:
            return self.submit_alone(is_write, part, offset, task_size).count()
        offset = to_unsigned(offset, "file_offset")
        if order.pending:
            self._wait_for_conflicts(is_write, part, offset)
        report = self._call(_move, is_write, part, offset, task_size, None)
        return full_count(report, part.size, offset, self.name)

    def submit(
        self, is_write: bool, part: Part, offset: int, task_size: int | None = None
    ) -> tuple[Transfer, int]:
        """A call that KvikIO queues. Also gives its number in the order, or 0 if there is none."""
        if not _settings.current().is_in_turn:
            return self.submit_alone(is_write, part, offset, task_size), 0
        offset = to_unsigned(offset, "file_offset")
        source, target = self._wait_for_conflicts(is_write, part, offset)
        transfer = self._start(is_write, part, offset, task_size, None)
        return transfer, order.add(transfer, source, target)

    def submit_alone(
        self,
        is_write: bool,
        part: Part,
        offset: int,
        task_size: int | None = None,
        stream: int | None = None,
    ) -> Transfer:
        """Start a transfer that no later one waits for."""
        offset = to_unsigned(offset, "file_offset")
        if order.pending:
            self._wait_for_conflicts(is_write, part, offset)
        return self._start(is_write, part, offset, task_size, stream)

    def _wait_for_conflicts(self, is_write: bool, part: Part, offset: int) -> tuple[Range, Range]:
        """Returns the transfer's source and target."""
        address = locate(part.buf, is_write, None, self.name)[1] + part.start
        memory = MEMORY, address, address + part.size
        stored = self.place, offset, offset + part.size
        source, target = (memory, stored) if is_write else (stored, memory)
        if order.pending and part.size:
            needed = source
            # A read past today's end may be of the hole that a pending write further on leaves.
            if not is_write and order.may_be_writing(self.place) and self._ends_before(stored[2]):
                needed = self.place, offset, LARGEST_OFFSET
            order.wait_for_conflicts(needed, target)
        return source, target

    def _ends_before(self, offset: int) -> bool:
        try:
            return self.file.size < offset
        except (OSError, ValueError):
            return False  # The transfer will raise it in KvikIO's way.

    def _start(
        self, is_write: bool, part: Part, offset: int, task_size: int | None, stream: int | None
    ) -> Transfer:
        start_ns = time.monotonic_ns()
        request = self._call(_submit, is_write, part, offset, task_size, stream)
        if not tallies:
            return Transfer(request, is_write, part.size, offset, self.name)
        transfer = TimedTransfer(request, is_write, part.size, offset, self.name)
        transfer.watch(self._backend, start_ns)
        for tally in tallies.copy():
            tally.add(transfer)
        return transfer

    def _call(
        self,
        action: Callable[[headrace.File, bool, Part, int, int | None], Any],
        is_write: bool,
        part: Part,
        offset: int,
        task_size: int | None,
        stream: int | None,
    ) -> Any:
        settings = _settings.current()
        overrides = settings.for_writes if is_write else settings.for_reads
        if task_size is not None and (task_size := to_unsigned(task_size, "task_size")):
            overrides = overrides | {"task_size": _settings.clamp_task_size(task_size)}
        if offset + part.size > LARGEST_OFFSET:
            raise RuntimeError(f"{self.name!r}: {part.size} bytes at {offset} end beyond 2^63-1")
        try:
            if not overrides and not self._fixed:
                return action(self.file, is_write, part, offset, stream)
            with headrace.override(**overrides, **self._fixed):
                return action(self.file, is_write, part, offset, stream)
        except OSError as error:
            raise failure(error, self.name) from error
        except ValueError:
            if self.file.closed:
                raise RuntimeError(f"{self.name!r}: the file is closed") from None
            raise


# Less than a whole buffer goes as one range. A slice would take other code for each framework,
# and a bare address would lose the array's stream.
def _move(
    file: headrace.File, is_write: bool, part: Part, offset: int, stream: int | None
) -> headrace.Report:
    buf, size, start, is_whole = part
    if is_whole:
        return file.write(buf, offset) if is_write else file.read_into(buf, offset)
    ranged = file.write_ranges if is_write else file.read_ranges
    return ranged(buf, (offset,), size, buf_offsets=(start,) if start else None)


def _submit(
    file: headrace.File, is_write: bool, part: Part, offset: int, stream: int | None
) -> headrace.Request:
    buf, size, start, is_whole = part
    if is_whole:
        return (file.submit_write if is_write else file.submit_read)(buf, offset, stream=stream)
    ranged = file.submit_write_ranges if is_write else file.submit_ranges
    return ranged(buf, (offset,), size, buf_offsets=(start,) if start else None, stream=stream)
