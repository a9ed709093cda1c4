"""The results of KvikIO's default pool, whose one thread runs all pending transfers in turn.

Here they run side by side. Two rules hide that: a transfer starts only after those that it
conflicts with, and is seen to end only after all that came before it.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections import defaultdict, deque
from collections.abc import Hashable

from ._spans import Spans
from ._transfer import Transfer

# The place of memory. Host and GPU addresses share one space; a file's place is its identity.
MEMORY = "memory"

# A place, and a start and an end in it.
Range = tuple[Hashable, int, int]

# Bounds the cost of an insertion among the sorted ranges.
_MOST_PENDING = 1 << 16
_FORGET_EVERY = 256
_SWEEP_SECONDS = 0.05


class Order:
    """The pending transfers, numbered from 1 as they were submitted. Thread-safe."""

    def __init__(self) -> None:
        self.pending: deque[Transfer] = deque()
        self.last = 0
        self.start_afresh()

    def start_afresh(self) -> None:
        """For a forked child, in which the parent's transfers never end."""
        self._lock = threading.RLock()
        self._sources: defaultdict[Hashable, Spans] = defaultdict(Spans)
        self._targets: defaultdict[Hashable, Spans] = defaultdict(Spans)
        self._ended = self.last  # all up to this number have ended
        self._forget_at = self.last + _FORGET_EVERY
        self._sweeper: threading.Thread | None = None
        self._exiting = threading.Event()
        self.pending.clear()

    def stop_sweeping(self) -> None:
        """For the exit, which would otherwise freeze the sweeper, perhaps with the lock held."""
        with self._lock:
            self._exiting.set()
            sweeper = self._sweeper
        if sweeper is not None:
            sweeper.join()

    def add(self, transfer: Transfer, source: Range, target: Range) -> int:
        """Take a transfer that has just been submitted, and return its number."""
        with self._lock:
            # No call comes between these, so Ctrl-C cannot part them.
            self.last = number = self.last + 1
            self.pending.append(transfer)
            if transfer.size:
                self._sources[source[0]].add(source[1], source[2], number)
                self._targets[target[0]].add(target[1], target[2], number)
            if number >= self._forget_at:
                self._forget_ended()
            if self._sweeper is None and not self._exiting.is_set():
                self._start_sweeper()
        if len(self.pending) > _MOST_PENDING:
            self.wait_through(number - _MOST_PENDING)
        return number

    def wait_for_conflicts(self, source: Range, target: Range) -> None:
        """Wait for those that fill either range, or take their bytes from `target`."""
        number = 0
        place, start, end = target
        with self._lock:
            if place in self._targets:
                number = self._targets[place].latest(start, end)
            if place in self._sources:
                number = max(number, self._sources[place].latest(start, end))
            if source[0] in self._targets:
                number = max(number, self._targets[source[0]].latest(source[1], source[2]))
        if number > self._ended:
            self.wait_through(number)

    def may_be_writing(self, place: Hashable) -> bool:
        return bool(self.pending) and place in self._targets

    def wait_through(self, number: int) -> None:
        """Wait for the transfers up to this number. Their failures stay with their futures."""
        while self._ended < number and (transfer := self._first_running(number)) is not None:
            transfer.wait()

    def has_ended_through(self, number: int) -> bool:
        return self._first_running(number) is None

    def _first_running(self, number: int) -> Transfer | None:
        """Drops the ended transfers before it. None if all up to `number` have ended."""
        with self._lock:
            while self._ended < number:
                transfer = self.pending[0]
                if not transfer.request.done():
                    return transfer
                # Releasing its buffer can run any code, this included.
                if self.pending and self.pending[0] is transfer:
                    self._ended += 1
                    del self.pending[0]
        return None

    def _forget_ended(self) -> None:
        self._first_running(self.last)
        for places in self._sources, self._targets:
            for place, spans in list(places.items()):
                spans.forget(self._ended)
                if not spans:
                    del places[place]
        # The next pass is paid for by as many transfers as this one has kept.
        self._forget_at = self.last + max(len(self.pending), _FORGET_EVERY)

    def _start_sweeper(self) -> None:
        sweeper = threading.Thread(target=self._sweep, name="headrace-kvikio", daemon=True)
        # Without a thread, later calls let go of what has ended.
        with contextlib.suppress(RuntimeError):
            sweeper.start()
            self._sweeper = sweeper

    def _sweep(self) -> None:
        """Lets go of the buffers of dropped futures, even if the program makes no further call."""
        while not self._exiting.wait(_SWEEP_SECONDS):
            self._first_running(self.last)
            with self._lock:
                if not self.pending:
                    self._forget_ended()
                    self._sweeper = None
                    return


order = Order()
atexit.register(order.stop_sweeping)
os.register_at_fork(after_in_child=order.start_afresh)
