"""Reads many tensors into new arrays, allocating the next ones while a batch is being read.

One batch is read at a time, and holds all that was allocated meanwhile. Two at once are slower, and
so are many small ones.
"""

import contextlib
import math
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace._report import Report, combine
from headrace._request import Request
from headrace._tensors.checkpoint import Checkpoint, Read
from headrace._tensors.frameworks import Allocator
from headrace._tensors.indexing import Selection
from headrace._tensors.progress import Meter, Progress

# Tensors are allocated in groups. The link idles until the first is there, so that is small.
_FIRST_GROUP = 256 << 20
_LARGEST_GROUP = 1 << 30
_MOST_TENSORS = 1024
_LOOK_INTERVAL = 0.1


@dataclass(slots=True)
class _Batch:
    reads: list[Read] = field(default_factory=list)
    arrays: list[Any] = field(default_factory=list)
    nbytes: int = 0
    request: Request | None = None

    def is_being_read(self) -> bool:
        return self.request is not None and not self.request.done()


def _groups(sizes: list[int], largest: float) -> Iterator[tuple[slice, int]]:
    """Stretches of the list, and their bytes."""
    first, nbytes, limit = 0, 0, min(_FIRST_GROUP, largest)
    for place, size in enumerate(sizes):
        if place > first and (nbytes + size > limit or place - first == _MOST_TENSORS):
            yield slice(first, place), nbytes
            first, nbytes, limit = place, 0, largest
        nbytes += size
    yield slice(first, None), nbytes


class BatchReader:
    """Gives (name, array) in the order of `indices`, with at most `cap` bytes not yet given.

    Of a tensor whose index is in `selections`, it reads only that part.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        indices: Sequence[int],
        allocator: Allocator,
        progress: Progress,
        cap: float = math.inf,
        selections: Mapping[int, Selection | None] | None = None,
    ) -> None:
        self._checkpoint = checkpoint
        self._indices = indices
        self._allocator = allocator
        self._cap = cap
        self._selections = selections or {}
        self._sizes = [
            checkpoint.spec(index, selections.get(index))[2]
            if selections
            else checkpoint.sizes[index]
            for index in indices
        ]
        self._meter = Meter(progress, sum(self._sizes), checkpoint.path)
        self._running = _Batch()
        self._next = _Batch()
        self._reports: list[Report] = []
        self._started = time.perf_counter()

    def report(self) -> Report:
        return combine(self._reports, time.perf_counter() - self._started)

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        half = self._cap / 2
        try:
            with self._meter:
                for stretch, nbytes in _groups(self._sizes, min(half, _LARGEST_GROUP)):
                    if not self._running.is_being_read() or self._next.nbytes + nbytes > half:
                        yield from self._advance()
                    if self._running.nbytes + self._next.nbytes + nbytes > self._cap:
                        yield from self._advance()
                    self._allocate(self._indices[stretch], nbytes)
                if self._running.request is None:
                    # There is nothing to overlap, so no other thread need start.
                    self._reports.append(self._checkpoint.read(self._next.reads, self._show))
                    yield from self._hand_out(self._next)
                else:
                    yield from self._advance()
                    yield from self._advance()
        finally:
            self._stop()

    def _allocate(self, indices: Sequence[int], nbytes: int) -> None:
        checkpoint, allocator = self._checkpoint, self._allocator
        parts = list(map(self._selections.get, indices))
        specs = list(map(checkpoint.spec, indices, parts))
        arrays = checkpoint.allocate(allocator, specs)
        stream = allocator.stream()
        self._next.reads += [
            (index, allocator.address(array), spec[2], stream, None if part is None else part.axes)
            for index, array, spec, part in zip(indices, arrays, specs, parts, strict=True)
        ]
        self._next.arrays += arrays
        self._next.nbytes += nbytes

    def _show(self, nbytes: int) -> None:
        self._meter.update(sum(report.nbytes for report in self._reports) + nbytes)

    def _advance(self) -> Iterator[tuple[str, Any]]:
        """Waits for the running batch, starts the next, and gives what the first has read."""
        finished = self._running
        if finished.request is not None:
            while self._meter.callback and finished.is_being_read():
                self._show(finished.request.progress())
                with contextlib.suppress(TimeoutError):
                    finished.request.result(_LOOK_INTERVAL)
            self._reports.append(finished.request.result())
        self._running, self._next = self._next, _Batch()
        if self._running.reads:
            self._running.request = self._checkpoint.submit(
                self._running.reads, self._running.arrays
            )
        return self._hand_out(finished)

    def _hand_out(self, batch: _Batch) -> Iterator[tuple[str, Any]]:
        """Keeps no reference to what it has given, so that dropping an array frees it."""
        batch.arrays.reverse()
        for index, *_ in batch.reads:
            yield self._checkpoint.names[index], self._allocator.finish(batch.arrays.pop())

    def _stop(self) -> None:
        """So that the memory is free when an error or a `break` reaches the user."""
        request = self._running.request
        # A traceback holds the batches. The request keeps its own arrays until it is done.
        self._running.arrays.clear()
        self._next.arrays.clear()
        if request is not None:
            request.cancel()
            with contextlib.suppress(Exception):
                request.result()
