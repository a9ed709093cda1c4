"""Reads a list of tensors into new arrays."""

import math
import time
from collections.abc import Generator, Mapping, Sequence
from typing import Any

from headrace._report import Report, combine
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.frameworks import Allocator
from headrace._tensors.indexing import Selection
from headrace._tensors.progress import Meter, Progress
from headrace._tensors.read_ahead import ReadAhead, Wanted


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
        parts = selections or {}
        self._names = checkpoint.names
        self._wanted = [Wanted(checkpoint, index, allocator, parts.get(index)) for index in indices]
        total = sum(wanted.spec[2] for wanted in self._wanted)
        self._meter = Meter(progress, total, checkpoint.path)
        self._reader = ReadAhead(cap, self._meter.callback)
        self._started = time.perf_counter()

    def report(self) -> Report:
        return combine(self._reader.reports, time.perf_counter() - self._started)

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        try:
            with self._meter:
                for wanted in self._wanted:
                    self._reader.add(wanted)
                for wanted in self._wanted:
                    yield self._names[wanted.index], self._reader.take(wanted)
        finally:
            self._reader.close()
