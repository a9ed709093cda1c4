"""Fills tensors from several files on a server, where each read in turn would cost a round trip."""

import collections
from collections.abc import Mapping
from typing import Any

from headrace._report import Report
from headrace._request import Request, abandon
from headrace._tensors.checkpoint import Checkpoint, Read
from headrace._tensors.filling import Filling, finish_copies, pieces_of, plan_fillings
from headrace._tensors.frameworks import allocator_beside
from headrace._tensors.indexing import Selection

_MOST_READS_IN_FLIGHT = 32
# Of the temporary tensors for targets that are not contiguous, or have another dtype.
_MOST_STAGED_BYTES = 64 << 20


class _Reads:
    """The lists of reads that are in flight, and the reports of those that have ended."""

    def __init__(self) -> None:
        self._pending: collections.deque[Request] = collections.deque()
        self.reports: list[Report] = []

    def submit(self, file: Checkpoint, reads: list[Read], owners: list[Any]) -> None:
        if reads:
            self.wait(_MOST_READS_IN_FLIGHT - 1)
            self._pending.append(file.submit(reads, owners))

    def wait(self, most_left: int = 0) -> None:
        while len(self._pending) > most_left:
            self.reports.append(self._pending[0].result())
            self._pending.popleft()

    def abandon(self) -> None:
        for request in self._pending:
            abandon(request)


class _Stage:
    """Collects pieces of targets, reads them with a list for each file, and copies them over."""

    def __init__(self, reads: _Reads) -> None:
        self._reads = reads
        self._by_file: dict[Checkpoint, list[Filling]] = collections.defaultdict(list)
        self._copies: list[tuple[Any, Any]] = []
        self._nbytes = 0

    def add(self, file: Checkpoint, index: int, part: Selection, target: Any) -> None:
        spec = file.spec(index, part)
        if self._nbytes + spec[2] > _MOST_STAGED_BYTES:
            self.flush()
        allocator = allocator_beside(target, "torch")
        piece = allocator.finish(file.allocate(allocator, [spec])[0])
        self._by_file[file].append(Filling(index, piece, part))
        self._copies.append((target, piece))
        self._nbytes += spec[2]

    def flush(self) -> None:
        for file, fillings in self._by_file.items():
            self._reads.submit(file, *plan_fillings(file, fillings, False)[:2])
        self._reads.wait()
        for target, piece in self._copies:
            target.copy_(piece)
        finish_copies([target for target, _ in self._copies])
        self._by_file.clear()
        self._copies, self._nbytes = [], 0


def fill_from_server(by_file: Mapping[Checkpoint, list[Filling]]) -> list[Report]:
    """As `fill` with `may_cast` for each file, for PyTorch's tensors."""
    plans = {file: plan_fillings(file, fillings, True) for file, fillings in by_file.items()}
    reads = _Reads()
    stage = _Stage(reads)
    try:
        for file, (in_place, owners, _) in plans.items():
            reads.submit(file, in_place, owners)
        for file, (_, _, others) in plans.items():
            for filling in others:
                for part, place in pieces_of(file, filling):
                    stage.add(file, filling.index, part, filling.array.detach()[place])
        stage.flush()
    finally:
        # Nothing may write to the caller's tensors after a failure.
        reads.abandon()
    return reads.reports
