"""What transfers return."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any


@dataclass(slots=True)
class Report:
    """What a transfer did, and why."""

    nbytes: int
    """The bytes moved. A read's count is short at the end of the file."""
    seconds: float
    """The time from the call to completion."""
    routes: dict[str, int]
    """The bytes by route, for the routes that were taken."""
    reasons: list[str]
    """Sentences that say why those routes were taken."""
    staged_bytes: int
    """The bytes that passed through Headrace's staging memory."""
    io_uring_bytes: int
    """The bytes that io_uring moved."""
    cufile: dict[str, int] | None
    """How far cuFile's counters n, nvfs, p2p, posix and unaligned rose, or None if they did not."""
    requests: int
    """The requests that were sent to servers."""
    retries: int
    """How many of those failed and were sent again."""
    replicas: tuple[int, ...]
    """The bytes from each replica, in the order given; empty for any other file."""
    decoded_bytes: int
    """What the compressed bytes among `nbytes` were decoded to."""


def combine(reports: list[Report], seconds: float) -> Report:
    """The report of one call that made several transfers."""
    routes: Counter[str] = Counter()
    cufile: Counter[str] = Counter()
    for report in reports:
        routes.update(report.routes)
        cufile.update(report.cufile)
    return Report(
        sum(report.nbytes for report in reports),
        seconds,
        dict(routes),
        list(dict.fromkeys(reason for report in reports for reason in report.reasons)),
        sum(report.staged_bytes for report in reports),
        sum(report.io_uring_bytes for report in reports),
        dict(cufile) or None,
        sum(report.requests for report in reports),
        sum(report.retries for report in reports),
        tuple(map(sum, zip_longest(*(report.replicas for report in reports), fillvalue=0))),
        sum(report.decoded_bytes for report in reports),
    )


def share_of(report: Report, part: int, whole: int) -> Report:
    """The report for some of a transfer's bytes, with each count of bytes in proportion."""

    def scale(count: int) -> int:
        return count * part // max(whole, 1)

    return replace(
        report,
        nbytes=scale(report.nbytes),
        routes={route: scale(count) for route, count in report.routes.items() if part},
        reasons=[*report.reasons, "It was read ahead, in one transfer with its neighbours."],
        staged_bytes=scale(report.staged_bytes),
        io_uring_bytes=scale(report.io_uring_bytes),
        replicas=tuple(map(scale, report.replicas)),
        decoded_bytes=scale(report.decoded_bytes),
    )


@dataclass(slots=True)
class RangesReport(Report):
    """The report of a transfer of ranges."""

    sizes: memoryview | None
    """Each range's bytes in its source, as 64-bit integers; short at the end of the file.

    None if an array was on the GPU. Every range is then whole, or the transfer fails.
    """


@dataclass(slots=True)
class FilesReport(Report):
    """The report of read_files. The lists are in the order of the paths."""

    offsets: list[int]
    """Where each file starts in the buffer."""
    sizes: list[int]
    """Each file's bytes; 0 for one that was skipped."""
    skipped: list[Any]
    """The paths that were missing, as they were given, but without any password or query."""
    paths: list[str] = field(default_factory=list)
    """The files that a folder or a pattern stood for, shown likewise. Empty for a list."""
