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


class _UnseenFailure:
    """Has Python print a failed write that the program never asked about, as a request would."""

    def __init__(self, message: str) -> None:
        self.message: str | None = message

    def __del__(self) -> None:
        if self.message is not None:
            raise RuntimeError(f"a write whose future was dropped failed: {self.message}")


class Transfer:
    """A submitted transfer. Its request keeps the buffer and the file alive."""

    __slots__ = ("_name", "_offset", "_unseen", "_was_counted", "is_write", "request", "size")

    def __init__(
        self, request: headrace.Request, is_write: bool, size: int, offset: int, name: object
    ) -> None:
        self.request = request
        self.is_write = is_write
        self.size = size
        self._offset = offset
        self._name = name
        self._was_counted = False
        self._unseen: _UnseenFailure | None = None

    def count(self) -> int:
        self._was_counted = True
        if self._unseen is not None:
            self._unseen.message = None
        try:
            report = self.request.result()
        except OSError as error:
            raise failure(error, self._name) from error
        return full_count(report, self.size, self._offset, self._name)

    def wait(self) -> headrace.Report | None:
        """Wait on another's behalf. A failure gives None, and is kept for `count`."""
        try:
            return self.request.result()
        except Exception as error:
            if not self.request.done():
                raise  # a signal handler's
            if self.is_write and not self._was_counted and self._unseen is None:
                self._unseen = _UnseenFailure(str(error))
            return None


class TimedTransfer(Transfer):
    """One that a SummaryMonitor counts."""

    __slots__ = ("_outcome", "backend", "start_ns")

    def watch(self, backend: str, start_ns: int) -> None:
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
            report = self.wait()
            if report is None:
                self._outcome = time.monotonic_ns(), False
            else:
                if report.routes.keys() & {"gds", "cufile_compat", "cufile_unverified"}:
                    self.backend = "GDS"
                end_ns = self.start_ns + round(report.seconds * 1e9)
                self._outcome = end_ns, report.nbytes == self.size
        return self._outcome
