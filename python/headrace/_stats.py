"""The counters that every process keeps."""

import os
from typing import TypedDict

from headrace import _native
from headrace._memory import device_name


class StatsRow(TypedDict):
    """The transfers of one device, direction and route."""

    device: str
    direction: str
    route: str
    operations: int
    errors: int
    nbytes: int
    seconds: float
    bytes_per_second: int
    size_histogram: list[list[int]]
    """Pairs of an upper bound in bytes and a count, for the buckets that are not empty."""
    latency_histogram: list[list[int]]
    """The same in nanoseconds."""


class Stats(TypedDict):
    """The rows and their totals."""

    pid: int
    rows: list[StatsRow]
    operations: int
    errors: int
    nbytes: int


def _histogram(counts: list[int]) -> list[list[int]]:
    return [[1 << bucket, count] for bucket, count in enumerate(counts) if count]


def stats(pid: int | None = None) -> Stats:
    """Return the counters of this process, or of another, as `headrace stats --json` prints them.

    Thread-safe. Raises OSError if that process is gone, another user's or has moved no data.
    """
    if pid is not None and not 0 < pid < 2**31:
        raise ValueError(f"{pid} is not the number of a process")
    rows = [
        StatsRow(
            device=device_name(device),
            direction="write" if is_write else "read",
            route=route or "none",
            operations=operations,
            errors=errors,
            nbytes=nbytes,
            seconds=nanoseconds / 1e9,
            bytes_per_second=round(nbytes / (nanoseconds / 1e9)) if nanoseconds else 0,
            size_histogram=_histogram(sizes),
            latency_histogram=_histogram(latencies),
        )
        for device, is_write, route, operations, errors, nbytes, nanoseconds, sizes, latencies in (
            _native.read_stats(pid or 0)
        )
    ]
    return Stats(
        pid=pid or os.getpid(),
        rows=rows,
        operations=sum(row["operations"] for row in rows),
        errors=sum(row["errors"] for row in rows),
        nbytes=sum(row["nbytes"] for row in rows),
    )
