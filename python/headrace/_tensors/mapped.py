"""Opens the very file that another library has mapped, although it may be replaced at any time."""

import os
from typing import Any, NamedTuple

from headrace._errors import Declined
from headrace._tensors.checkpoint import NO_PINNING, Checkpoint


class Sighting(NamedTuple):
    """What a path led to. Take it before the other library opens the path."""

    path: str
    identity: tuple[int, ...] | None

    def is_current(self) -> bool:
        return self.identity is not None and sight(self.path).identity == self.identity

    def open(self) -> Checkpoint:
        checkpoint = Checkpoint(self.path)
        if not self.is_current():
            raise Declined("the file has been replaced since it was mapped")
        # Unpinning waits for all work on the GPU, which the other library's loads never do.
        checkpoint.read_flags = NO_PINNING
        return checkpoint


def sight(path: Any) -> Sighting:
    """It does not fail, so that the other library can say what is wrong with the path."""
    try:
        # Absolute, so that no name is taken for a URL, and the working folder may change.
        name = os.path.join(os.getcwd(), os.fsdecode(path))  # noqa: PTH109, PTH118
        status = os.stat(name)  # noqa: PTH116
    except (OSError, TypeError, ValueError):
        return Sighting("", None)
    return Sighting(name, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns))
