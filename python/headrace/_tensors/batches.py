"""Reads many tensors into new arrays, allocating each batch while the one before it is read."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from headrace._report import Report, combine
from headrace._request import Request
from headrace._tensors.checkpoint import Checkpoint, Read
from headrace._tensors.frameworks import Allocator
from headrace._tensors.progress import Meter, Progress

# The link idles until the first is allocated, so they start small.
_FIRST_BATCH = 64 << 20
_LARGEST_BATCH = 1 << 30
_GROWTH = 4
_MOST_TENSORS = 2048
_MOST_PENDING = 2
_LOOK_INTERVAL = 0.1


@dataclass(slots=True)
class _Batch:
    indices: Sequence[int]
    nbytes: int
    arrays: list[Any]
    request: Request


def _cut(sizes: list[int], largest: float) -> list[tuple[slice, int]]:
    """Stretches of the list, and their bytes."""
    cuts = []
    first, nbytes, limit = 0, 0, min(_FIRST_BATCH, largest)
    for place, size in enumerate(sizes):
        if place > first and (nbytes + size > limit or place - first == _MOST_TENSORS):
            cuts.append((slice(first, place), nbytes))
            first, nbytes, limit = place, 0, min(_GROWTH * limit, largest)
        nbytes += size
    return [*cuts, (slice(first, None), nbytes)]


class BatchReader:
    """Gives (name, array) in the order of `indices`, with at most `cap` bytes not yet given."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        indices: Sequence[int],
        allocator: Allocator,
        progress: Progress,
        cap: float = math.inf,
    ) -> None:
        self._checkpoint = checkpoint
        self._indices = indices
        self._allocator = allocator
        self._cap = cap
        self._sizes = [checkpoint.sizes[index] for index in indices]
        self._meter = Meter(progress, sum(self._sizes), checkpoint.path)
        self._pending: deque[_Batch] = deque()
        self._reports: list[Report] = []
        self._started = time.perf_counter()

    def report(self) -> Report:
        return combine(self._reports, time.perf_counter() - self._started)

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        cuts = _cut(self._sizes, min(self._cap / _MOST_PENDING, _LARGEST_BATCH))
        try:
            with self._meter:
                if len(cuts) == 1:
                    yield from self._read_at_once()
                    return
                for stretch, nbytes in cuts:
                    while self._pending and not self._has_room(nbytes):
                        yield from self._finish_oldest()
                    self._start(self._indices[stretch], nbytes)
                while self._pending:
                    yield from self._finish_oldest()
        finally:
            self._stop()

    def _has_room(self, nbytes: int) -> bool:
        held = sum(batch.nbytes for batch in self._pending)
        return len(self._pending) < _MOST_PENDING and held + nbytes <= self._cap

    def _allocate(self, indices: Sequence[int]) -> tuple[list[Read], list[Any]]:
        checkpoint, allocator = self._checkpoint, self._allocator
        arrays = checkpoint.allocate(allocator, [checkpoint.spec(index) for index in indices])
        stream = allocator.stream()
        return [
            (index, allocator.address(array), checkpoint.sizes[index], stream, None)
            for index, array in zip(indices, arrays, strict=True)
        ], arrays

    def _read_at_once(self) -> Iterator[tuple[str, Any]]:
        reads, arrays = self._allocate(self._indices)
        self._reports.append(self._checkpoint.read(reads, self._meter.callback))
        return self._hand_out(self._indices, arrays)

    def _start(self, indices: Sequence[int], nbytes: int) -> None:
        reads, arrays = self._allocate(indices)
        self._pending.append(
            _Batch(indices, nbytes, arrays, self._checkpoint.submit(reads, arrays))
        )

    def _finish_oldest(self) -> Iterator[tuple[str, Any]]:
        batch = self._pending[0]
        done = sum(report.nbytes for report in self._reports)
        while self._meter.callback and not batch.request.done():
            self._meter.update(done + sum(each.request.progress() for each in self._pending))
            with contextlib.suppress(TimeoutError):
                batch.request.result(_LOOK_INTERVAL)
        self._reports.append(batch.request.result())
        self._pending.popleft()
        return self._hand_out(batch.indices, batch.arrays)

    def _hand_out(self, indices: Sequence[int], arrays: list[Any]) -> Iterator[tuple[str, Any]]:
        """Keeps no reference to what it has given, so that dropping an array frees it."""
        arrays.reverse()
        for index in indices:
            yield self._checkpoint.names[index], self._allocator.finish(arrays.pop())

    def _stop(self) -> None:
        """So that the memory is free when an error or a `break` reaches the user."""
        for batch in self._pending:
            batch.request.cancel()
        while self._pending:
            with contextlib.suppress(Exception):
                self._pending.popleft().request.result()
