"""One transfer, with KvikIO's outcomes: all of the bytes, or a RuntimeError."""

from __future__ import annotations

import time

import headrace

from ._arguments import failure


def full_count(report: headrace.Report, size: int, offset: int, name: object) -> int:
    if report.nbytes != size:
        raise RuntimeError(
            f"{name!r}: cannot read {size} bytes at offset {offset}: EOF after {report.nbytes}"
        )
    return size


class Transfer:
    """A submitted transfer. Its request keeps the buffer and the file alive."""

    __slots__ = ("_name", "_offset", "request", "size")

    def __init__(self, request: headrace.Request, size: int, offset: int, name: object) -> None:
        self.request = request
        self.size = size
        self._offset = offset
        self._name = name

    def count(self) -> int:
        try:
            report = self.request.result()
        except OSError as error:
            raise failure(error, self._name) from error
        return full_count(report, self.size, self._offset, self._name)


class TimedTransfer(Transfer):
    """One that a SummaryMonitor counts."""

    __slots__ = ("_outcome", "backend", "is_write", "start_ns")

    def watch(self, is_write: bool, backend: str, start_ns: int) -> None:
        self.is_write = is_write
        self.backend = backend
        self.start_ns = start_ns
        self._outcome: tuple[int, bool] | None = None

    def count(self) -> int:
        try:
            return super().count()
        finally:
            # A failure has no report, so its end is the time at which it is first seen.
            self.outcome()

    def outcome(self) -> tuple[int, bool] | None:
        """When it ended and whether it succeeded, or None while it is pending."""
        if self._outcome is None and self.request.done():
            try:
                report = self.request.result()
            except (OSError, RuntimeError, ValueError):
                self._outcome = time.monotonic_ns(), False
            else:
                if report.routes.keys() & {"gds", "cufile_compat", "cufile_unverified"}:
                    self.backend = "GDS"
                end_ns = self.start_ns + round(report.seconds * 1e9)
                self._outcome = end_ns, report.nbytes == self.size
        return self._outcome
