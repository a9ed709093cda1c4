"""Lets two runs of a benchmark take turns, repeat by repeat. compare_release.py starts them."""

import contextlib
import os

VARIABLE = "HEADRACE_BENCH_BATON"

# Taken out, so that a run's own children take no turns.
_ends = [int(fd) for fd in os.environ.pop(VARIABLE, "").split()]


def take() -> None:
    """Returns once the other run has passed it on, or has ended."""
    if _ends:
        os.read(_ends[0], 1)


def let_other_go() -> None:
    if _ends:
        with contextlib.suppress(BrokenPipeError):
            os.write(_ends[1], b"x")
        take()
