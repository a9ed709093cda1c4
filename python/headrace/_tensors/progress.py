"""Tells the user how far a load or a save is."""

import os
import sys
import time
from collections.abc import Callable
from typing import Self

Progress = bool | Callable[[int, int], object]

_DELAY = 0.5
_INTERVAL = 0.1
_LOG_INTERVAL = 5.0
_WIDTH = 24


class Meter:
    """Calls the user's function with the bytes done and the total, or for True draws a bar."""

    def __init__(self, progress: Progress, total: int, path: str | bytes) -> None:
        self._show = progress if callable(progress) else self._draw if progress else None
        self._total = total
        self._name = os.fsdecode(path).rstrip("/").rpartition("/")[2]
        self._started = time.monotonic()
        self._next = self._started + _DELAY
        self._is_drawn = False

    @property
    def callback(self) -> Callable[[int], None] | None:
        return None if self._show is None else self.update

    def update(self, done: int) -> None:
        if self._show is not None:
            self._show(done, self._total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is None:
            self._next = 0 if self._is_drawn else self._next
            self.update(self._total)
        if self._is_drawn and sys.stderr.isatty():
            print(file=sys.stderr)

    def _draw(self, done: int, total: int) -> None:
        now = time.monotonic()
        if now < self._next:
            return
        # A log gets a line now and then, rather than carriage returns.
        is_terminal = sys.stderr.isatty()
        self._next = now + (_INTERVAL if is_terminal else _LOG_INTERVAL)
        self._is_drawn = True
        share = done / total if total else 1.0
        bar = "#" * int(share * _WIDTH)
        rate = done / (now - self._started) / 1e9
        line = (
            f"{self._name} [{bar:<{_WIDTH}}] {share:4.0%} of {total / 1e9:.2f} GB, {rate:.1f} GB/s"
        )
        print(
            f"\r{line}\x1b[K" if is_terminal else f"{line}\n", end="", file=sys.stderr, flush=True
        )
