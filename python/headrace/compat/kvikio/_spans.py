"""Which transfer was the last to touch a range of bytes."""

from bisect import bisect_left

# A start, an end and a transfer's number.
_Span = tuple[int, int, int]


class Spans:
    """Ranges that are not empty, each with a number. The numbers rise. Not thread-safe."""

    __slots__ = ("_sorted", "_unsorted")

    def __init__(self) -> None:
        self._sorted: list[_Span] = []  # no two overlap
        self._unsorted: list[_Span] = []

    def __bool__(self) -> bool:
        return bool(self._sorted or self._unsorted)

    def add(self, start: int, end: int, number: int) -> None:
        if not self._unsorted and (not self._sorted or self._sorted[-1][1] <= start):
            self._sorted.append((start, end, number))
        else:
            # Sorted only on demand, since nobody asks about a file's reads until it is written.
            self._unsorted.append((start, end, number))

    def latest(self, start: int, end: int) -> int:
        """The highest number of the ranges that overlap this one, or 0."""
        if self._unsorted:
            for span in self._unsorted:
                self._cover(span)
            self._unsorted.clear()
        first, stop = self._overlapping(start, end)
        return max(span[2] for span in self._sorted[first:stop]) if first < stop else 0

    def forget(self, number: int) -> None:
        """Drop the ranges with numbers up to this one."""
        self._sorted = [span for span in self._sorted if span[2] > number]
        self._unsorted = [span for span in self._unsorted if span[2] > number]

    def _overlapping(self, start: int, end: int) -> tuple[int, int]:
        spans = self._sorted
        if not spans or spans[-1][1] <= start:
            return len(spans), len(spans)
        first = stop = bisect_left(spans, (end,))
        while first and spans[first - 1][1] > start:
            first -= 1
        return first, stop

    def _cover(self, span: _Span) -> None:
        start, end, _ = span
        first, stop = self._overlapping(start, end)
        pieces = [span]
        if first < stop:
            left, right = self._sorted[first], self._sorted[stop - 1]
            if left[0] < start:
                pieces.insert(0, (left[0], start, left[2]))
            if right[1] > end:
                pieces.append((end, right[1], right[2]))
        self._sorted[first:stop] = pieces
