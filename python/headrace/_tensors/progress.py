"""Tells the user how far a load or a save is."""

import os
import shutil
import sys
from collections.abc import Callable
from typing import Any, Self

Progress = bool | Callable[[int, int], object]

_DELAY = 0.5
_INTERVAL = 0.1
_LOG_INTERVAL = 5.0


def _open_bar(total: int, path: str | bytes) -> Any:
    # Imported late, since that takes longer than loading a small file.
    from tqdm import tqdm

    size = f"{total / 1e9:.2f} GB"
    # Left to itself, tqdm draws nothing on a terminal that reports no size.
    screen = shutil.get_terminal_size()
    return tqdm(
        desc=os.fsdecode(path).rstrip("/").rpartition("/")[2],
        total=total,
        unit="B",
        unit_scale=True,
        bar_format="{desc} [{bar}] {percentage:3.0f}% of " + size + ", {rate_noinv_fmt}",
        ncols=screen.columns - 1,
        nrows=screen.lines,
        delay=_DELAY,
        miniters=1,
        mininterval=_INTERVAL if sys.stderr.isatty() else _LOG_INTERVAL,
    )


class Meter:
    """Calls the user's function with the bytes done and the total, or for True draws a bar."""

    def __init__(self, progress: Progress, total: int, path: str | bytes) -> None:
        self._progress = progress
        self._total = total
        self._path = path
        self._bar: Any = None

    @property
    def callback(self) -> Callable[[int], None] | None:
        return self.update if callable(self._progress) or self._progress else None

    def update(self, done: int) -> None:
        if callable(self._progress):
            self._progress(done, self._total)
        elif self._bar is not None:
            self._bar.update(done - self._bar.n)

    def __enter__(self) -> Self:
        if not callable(self._progress) and self._progress:
            self._bar = _open_bar(self._total, self._path)
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is None:
            self.update(self._total)
        if self._bar is not None:
            self._bar.close()
