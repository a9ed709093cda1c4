"""Totals of the transfers made through this interface. headrace.stats() counts all of them."""

from __future__ import annotations

import dataclasses
import json
import weakref
from collections import Counter
from typing import Any, Self, TypedDict

from ._tally import Tally, tallies

_BACKENDS = ("POSIX", "GDS", "MMAP", "REMOTE_HTTP", "REMOTE_HDFS")
_BACKEND_FIELDS = ("num_ops", "bytes_transferred", "total_duration_ns", "num_errors")
_SUMMED_FIELDS = (
    *_BACKEND_FIELDS,
    "num_reads",
    "num_writes",
    "bytes_requested",
    "bytes_read",
    "bytes_written",
    "busy_ns",
)
_COUNTERS = (
    "remote_size_probes",
    "remote_size_probing_ns",
    "http_connections",
    "http_dns_ns",
    "http_tcp_ns",
    "http_tls_ns",
    "http_retries",
    "http_retry_backoff_ns",
)


@dataclasses.dataclass(frozen=True)
class Summary:
    """One reading of a SummaryMonitor. Each call of read, pwrite and the like is one operation."""

    class BackendTotals(TypedDict):
        num_ops: int
        bytes_transferred: int
        total_duration_ns: int
        num_errors: int

    start_unix_ns: int
    end_unix_ns: int
    num_ops: int
    num_reads: int
    num_writes: int
    bytes_requested: int
    bytes_transferred: int
    """By the operations that succeeded."""
    bytes_read: int
    bytes_written: int
    num_errors: int
    busy_ns: int
    """The time with any operation in flight."""
    total_duration_ns: int
    """The sum over the operations, so overlaps count more than once."""
    by_backend: dict[str, BackendTotals] = dataclasses.field(hash=False)
    counters: dict[str, int] = dataclasses.field(hash=False)
    """KvikIO's counters of HTTP connections. They stay 0."""
    wall_ns: int
    busy_bytes_per_sec: float
    busy_fraction: float
    mean_duration_ns: int

    def since(self, previous: Summary) -> Summary:
        """Return what happened between an earlier reading of the same span and this one."""
        if previous.start_unix_ns != self.start_unix_ns or previous.end_unix_ns > self.end_unix_ns:
            raise ValueError("previous is not an earlier reading of the same monitor and span")
        counts = self._counts() - previous._counts()
        return _summarize(previous.end_unix_ns, self.end_unix_ns, counts)

    def to_json(self) -> str:
        """Return all fields as a JSON object."""
        return json.dumps(dataclasses.asdict(self))

    def serialize(self) -> bytes:
        """Return bytes for `deserialize`."""
        return self.to_json().encode()

    @staticmethod
    def deserialize(data: bytes) -> Summary:
        """Undo `serialize`. Other bytes raise ValueError."""
        try:
            return Summary(**json.loads(data))
        except (TypeError, ValueError) as error:
            raise ValueError(f"the bytes are not a serialized Summary: {error}") from None

    def report(self, all_rows: bool = False) -> str:
        """Return a table for people. It has the unused backends only with `all_rows`."""
        rows = {
            "wall time": f"{self.wall_ns / 1e6:.3f} ms",
            "busy time": f"{self.busy_ns / 1e6:.3f} ms ({self.busy_fraction:.1%})",
            "busy bandwidth": f"{self.busy_bytes_per_sec / 1e6:.2f} MB/s",
            "operations": f"{self.num_ops} ({self.num_reads} read, {self.num_writes} write)",
            "mean duration": f"{self.mean_duration_ns / 1e6:.3f} ms",
            "bytes": f"{self.bytes_read} read, {self.bytes_written} written, "
            f"{self.bytes_requested} requested",
            "errors": str(self.num_errors),
        } | {
            f"backend {name}": f"{totals['bytes_transferred']} bytes in {totals['num_ops']} ops"
            for name, totals in self.by_backend.items()
            if all_rows or totals["num_ops"]
        }
        return "KvikIO I/O summary\n" + "".join(f"  {key:21}{rows[key]}\n" for key in rows)

    def __str__(self) -> str:
        return self.report()

    def _counts(self) -> Counter[str]:
        counts = Counter({name: getattr(self, name) for name in _SUMMED_FIELDS})
        for backend, totals in self.by_backend.items():
            counts.update({f"{backend}.{name}": count for name, count in totals.items()})
        return counts


def _summarize(start_ns: int, end_ns: int, counts: Counter[str]) -> Summary:
    wall_ns = end_ns - start_ns
    busy_ns = counts["busy_ns"] = min(counts["busy_ns"], wall_ns)
    fields: dict[str, Any] = {name: counts[name] for name in _SUMMED_FIELDS}
    fields["by_backend"] = {
        backend: {name: counts[f"{backend}.{name}"] for name in _BACKEND_FIELDS}
        for backend in _BACKENDS
    }
    return Summary(
        start_unix_ns=start_ns,
        end_unix_ns=end_ns,
        counters=dict.fromkeys(_COUNTERS, 0),
        wall_ns=wall_ns,
        busy_bytes_per_sec=counts["bytes_transferred"] * 1e9 / busy_ns if busy_ns else 0.0,
        busy_fraction=busy_ns / wall_ns if wall_ns else 0.0,
        mean_duration_ns=counts["total_duration_ns"] // max(counts["num_ops"], 1),
        **fields,
    )


class SummaryMonitor:
    """Counts every thread's transfers, from its making until it is stopped or dropped."""

    __slots__ = ("__weakref__", "_tally")

    def __init__(self) -> None:
        self._tally = Tally()
        weakref.finalize(self, tallies.discard, self._tally)

    def get(self) -> Summary:
        """Return the totals since the start or the last reset."""
        return _summarize(*self._tally.read())

    def reset(self) -> None:
        """Start a new span, from zero."""
        self._tally.reset()

    def since(self, previous: Summary) -> Summary:
        """Return the totals since an earlier reading of this span."""
        return self.get().since(previous)

    def stop(self) -> None:
        """End the span for good. It can still be read."""
        self._tally.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
