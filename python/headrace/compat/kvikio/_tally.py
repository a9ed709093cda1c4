"""The totals behind a SummaryMonitor."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from dataclasses import dataclass, field

from ._transfer import TimedTransfer

# Those that are counting. While there is none, transfers are not timed.
tallies: set[Tally] = set()


@dataclass
class _Totals:
    busy_until_ns: int
    counts: Counter[str] = field(default_factory=Counter)
    """By Summary's field, and by "BACKEND.field"."""

    def include(self, transfer: TimedTransfer, now_ns: int) -> None:
        """Transfers come in the order of their starts, so one pass gives the busy time."""
        outcome = transfer.outcome()
        end_ns = now_ns if outcome is None else min(outcome[0], now_ns)
        self.counts["busy_ns"] += max(end_ns - max(transfer.start_ns, self.busy_until_ns), 0)
        self.busy_until_ns = max(self.busy_until_ns, end_ns)
        if outcome is None:
            return
        moved = transfer.size if outcome[1] else 0
        self.counts["bytes_requested"] += transfer.size
        self.counts["num_writes" if transfer.is_write else "num_reads"] += 1
        self.counts["bytes_written" if transfer.is_write else "bytes_read"] += moved
        for prefix in ("", f"{transfer.backend}."):
            self.counts[f"{prefix}num_ops"] += 1
            self.counts[f"{prefix}num_errors"] += not outcome[1]
            self.counts[f"{prefix}bytes_transferred"] += moved
            self.counts[f"{prefix}total_duration_ns"] += end_ns - transfer.start_ns


class Tally:
    """Counts from its making until it is stopped. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unix_offset_ns = time.time_ns() - time.monotonic_ns()
        self._pending: deque[TimedTransfer] = deque()
        self._stop_ns: int | None = None
        self.reset()
        tallies.add(self)

    def add(self, transfer: TimedTransfer) -> None:
        with self._lock:
            while self._pending and self._pending[0].outcome():
                self._totals.include(self._pending.popleft(), time.monotonic_ns())
            if self._stop_ns is None:
                self._pending.append(transfer)

    def read(self) -> tuple[int, int, Counter[str]]:
        """The span's start and end, as Unix times, and the counts."""
        with self._lock:
            end_ns = self._stop_ns or time.monotonic_ns()
            counts = self._with_pending(end_ns).counts
            return self._start_ns + self._unix_offset_ns, end_ns + self._unix_offset_ns, counts

    def reset(self) -> None:
        with self._lock:
            self._start_ns = self._stop_ns or time.monotonic_ns()
            self._totals = _Totals(self._start_ns)
            self._pending.clear()

    def stop(self) -> None:
        tallies.discard(self)
        with self._lock:
            self._stop_ns = self._stop_ns or time.monotonic_ns()
            self._totals = self._with_pending(self._stop_ns)
            self._pending.clear()

    def _with_pending(self, now_ns: int) -> _Totals:
        totals = _Totals(self._totals.busy_until_ns, self._totals.counts.copy())
        for transfer in self._pending:
            totals.include(transfer, now_ns)
        return totals
