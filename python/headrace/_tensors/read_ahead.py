"""Reads tensors into new arrays before they are taken, and allocates the next ones meanwhile.

A batch holds all that was allocated while the one before it was being read. Large ones are read in
turn, which is fastest and keeps a slow file's reads in order. Those that a cap keeps small overlap,
since the link idles for a few milliseconds as each starts and ends, or for a round trip.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from headrace._report import Report
from headrace._request import Request, abandon
from headrace._tensors.checkpoint import Checkpoint, Read
from headrace._tensors.frameworks import Allocator
from headrace._tensors.indexing import Selection

# Tensors are allocated in groups. The link idles until the first is there, so that is small.
_FIRST_GROUP = 256 << 20
# A cap means that the tensors are used as they come, and a server is slow to give the first.
_FIRST_STREAMED_GROUP = 8 << 20
_LARGEST_GROUP = 1 << 30
_MOST_TENSORS = 1024
_LOOK_INTERVAL = 0.1
_SHORT_READ = 0.025


class Wanted:
    """A tensor, or a part of one, that will be taken once.

    Its bytes count against the cap until it is taken. One that `will_stay` is sure to be kept, so
    its bytes count only if it has a `convert`, and until that has replaced the array.
    """

    __slots__ = (
        "allocator",
        "array",
        "checkpoint",
        "convert",
        "cost",
        "index",
        "report",
        "reported_bytes",
        "selection",
        "spec",
        "will_stay",
    )

    def __init__(
        self,
        checkpoint: Checkpoint,
        index: int,
        allocator: Allocator,
        selection: Selection | None = None,
        *,
        convert: Callable[[Any], Any] | None = None,
        will_stay: bool = False,
    ) -> None:
        self.checkpoint = checkpoint
        self.index = index
        self.allocator = allocator
        self.selection = selection
        self.convert = convert
        self.will_stay = will_stay
        self.spec = checkpoint.spec(index, selection)
        self.cost = 0 if will_stay and convert is None else self.spec[2]
        self.array: Any = None
        self.report: Report | None = None
        """That of its batch, once it has been read."""
        self.reported_bytes = 0
        """Of all the tensors in that report, which counts fewer if they were packed."""


@dataclass(slots=True)
class _Batch:
    checkpoint: Checkpoint
    members: list[Wanted] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    cost: int = 0
    request: Request | None = None


class ReadAhead:
    """Reads in the order of `add`, holding at most `cap` bytes besides the one being taken.

    It has no thread, and goes on only in `advance` and `take`. `on_progress` gets the bytes that
    have been read. After an error, only `close` may be called. One thread at a time.
    """

    def __init__(
        self, cap: float = math.inf, on_progress: Callable[[int], object] | None = None
    ) -> None:
        self.reports: list[Report] = []
        self.waiting_bytes = 0
        """Of the tensors that have no array yet."""
        self._read_bytes = 0
        self._cap = cap
        self._on_progress = on_progress
        self._waiting: OrderedDict[Wanted, None] = OrderedDict()
        self._allocated: set[Wanted] = set()
        self._batches: deque[_Batch] = deque()
        self._held = 0

    def add(self, wanted: Wanted) -> Wanted:
        self._waiting[wanted] = None
        self.waiting_bytes += wanted.spec[2]
        return wanted

    def advance(self) -> None:
        """Allocate and start what the cap allows, and wait for no read."""
        while True:
            while self._batches and (first := self._batches[0].request) and first.done():
                self._complete_first()
            self._submit()
            if not self._allocate_group():
                return

    def take(self, wanted: Wanted) -> Any:
        """Wait for its array, and keep no reference to that. Any order will do."""
        while wanted.report is None:
            if not self._batches and not self._allocate_group():
                self._allocate([wanted])
            # With nothing to overlap, no other thread need start.
            if self._waiting or len(self._batches) > 1:
                self.advance()
            if wanted.report is None and self._batches:
                self._complete_first()
        self._allocated.remove(wanted)
        array, wanted.array = wanted.array, None
        self._held -= wanted.cost
        if self._batches or self._waiting:
            self.advance()
        return array

    def exempt(self, wanted: Wanted) -> None:
        """Stop counting its bytes against the cap."""
        if wanted in self._allocated:
            self._held -= wanted.cost
        wanted.cost = 0

    def close(self) -> None:
        """Stop, and free the arrays that were not taken, although a traceback may hold this."""
        for wanted in self._allocated:
            wanted.array = None
        self._allocated.clear()
        self._waiting.clear()
        while self._batches:
            # The request keeps its own arrays until it is done.
            if request := self._batches.popleft().request:
                abandon(request)

    def _allocate_group(self) -> bool:
        # Half of the cap is read while the other half is taken.
        half = self._cap / 2
        if not self._waiting or self._held > half:
            return False
        first = next(iter(self._waiting))
        limit = _LARGEST_GROUP if self._batches or self.reports else self._first_group(first)
        if self._held + first.cost > self._cap:
            return False
        group: list[Wanted] = []
        nbytes = cost = 0
        for wanted in self._waiting:
            nbytes += wanted.spec[2]
            cost += wanted.cost
            is_alike = wanted.checkpoint is first.checkpoint and wanted.allocator is first.allocator
            is_full = nbytes > limit or cost > half or len(group) == _MOST_TENSORS
            if group and (is_full or not is_alike):
                break
            group.append(wanted)
        self._allocate(group)
        return True

    def _first_group(self, first: Wanted) -> float:
        if not first.checkpoint.is_remote:
            return _FIRST_GROUP
        # A second batch would cost a round trip, which is longer than allocating takes.
        return _FIRST_STREAMED_GROUP if self._cap < math.inf else math.inf

    def _allocate(self, group: list[Wanted]) -> None:
        checkpoint, allocator = group[0].checkpoint, group[0].allocator
        arrays = checkpoint.allocate(allocator, [wanted.spec for wanted in group])
        stream = allocator.stream()
        cost = sum(wanted.cost for wanted in group)
        last = self._batches[-1] if self._batches else None
        is_open = last is not None and last.request is None and last.checkpoint is checkpoint
        if last is None or not is_open or last.cost + cost > self._cap / 2:
            self._batches.append(last := _Batch(checkpoint))
        for wanted, array in zip(group, arrays, strict=True):
            del self._waiting[wanted]
            wanted.array = array
            nbytes, part = wanted.spec[2], wanted.selection
            self.waiting_bytes -= nbytes
            axes = None if part is None else part.axes
            last.reads.append((wanted.index, allocator.address(array), nbytes, stream, axes))
        self._allocated.update(group)
        last.members += group
        last.cost += cost
        self._held += cost

    def _submit(self) -> None:
        last_seconds = self.reports[-1].seconds if self.reports and self._cap < math.inf else None
        for place, batch in enumerate(itertools.islice(self._batches, 2)):
            is_remote = batch.checkpoint.is_remote
            idles = last_seconds is not None and (is_remote or last_seconds < _SHORT_READ)
            if batch.request is None and (place == 0 or (idles and batch.cost)):
                arrays = [wanted.array for wanted in batch.members]
                batch.request = batch.checkpoint.submit(batch.reads, arrays)

    def _complete_first(self) -> None:
        batch = self._batches[0]
        if batch.request is None:
            report = batch.checkpoint.read(batch.reads, self._show if self._on_progress else None)
        else:
            while self._on_progress and not batch.request.done():
                self._show(batch.request.progress())
                with contextlib.suppress(TimeoutError):
                    batch.request.result(_LOOK_INTERVAL)
            report = batch.request.result()
        self.reports.append(report)
        self._batches.popleft()
        self._submit()
        nbytes = sum(wanted.spec[2] for wanted in batch.members)
        self._read_bytes += nbytes
        for wanted in batch.members:
            wanted.report, wanted.reported_bytes = report, nbytes
            wanted.array = wanted.allocator.finish(wanted.array)
            if wanted.convert is not None:
                wanted.array = wanted.convert(wanted.array)
            if wanted.will_stay:
                self.exempt(wanted)

    def _show(self, nbytes: int) -> None:
        if self._on_progress:
            self._on_progress(self._read_bytes + nbytes)
