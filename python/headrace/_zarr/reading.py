"""Reads a selection group by group, and fetches the next while it decodes and places one."""

import asyncio
import contextlib
import re
from collections.abc import Sequence
from concurrent import futures
from typing import Any

import numpy as np

import headrace
from headrace._errors import Declined, FormatError
from headrace._folders import Folder
from headrace._threads import start_call
from headrace._zarr import remote
from headrace._zarr.boxes import cut_boxes
from headrace._zarr.fetch import Fetcher, Stored
from headrace._zarr.group import Group, Integers, Pick
from headrace._zarr.layout import LARGEST_CHUNK, Layout
from headrace._zarr.memory import memory_of
from headrace._zarr.scattered import cut_scattered

# In decoded bytes. The least makes a call's fixed cost small, and the most bounds the memory.
_LEAST_GROUP_SIZE = 64 << 20
_MOST_GROUP_SIZE = LARGEST_CHUNK
_BLAME = re.compile(r"range (\d+), .*?, (is not valid .*)")


class Reading:
    """One read of an array. After Declined, Zarr must fill all of the output."""

    def __init__(self, folder: Folder, keys: Sequence[str], layout: Layout, out: Any) -> None:
        self.memory = memory_of(out)
        if out.dtype != layout.dtype:
            raise Declined(f"the output's dtype is {out.dtype}, not {layout.dtype}")
        if self.memory.library is np and not out.flags.writeable:
            raise Declined("the output is read-only")
        self._layout = layout
        self._out = out
        self._fetcher = Fetcher(folder, keys, layout)
        self._is_cancelled = False
        self._is_remote = folder.is_remote

    async def run(self, picks: Sequence[Pick], drop_axes: tuple[int, ...]) -> set[int]:
        """Fill the output, for every stream to see. Returns the numbers of the missing keys."""
        call = remote.in_thread if self._is_remote else asyncio.to_thread
        work = asyncio.ensure_future(call(self._run, picks, drop_axes))
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            # The output may be the caller's, so nothing may write to it afterwards.
            self._is_cancelled = True
            while not work.done():
                with contextlib.suppress(Exception, asyncio.CancelledError):
                    await asyncio.shield(work)
            raise
        return self._fetcher.missing

    def _run(self, picks: Sequence[Pick], drop_axes: tuple[int, ...]) -> None:
        with self.memory.use(), contextlib.closing(self._fetcher):
            groups = self._cut(picks, drop_axes)
            places = [group.output_offsets() if self._layout.codec else None for group in groups]
            buffers, decoded = self._allocate(groups, places)
            stored = self._fetcher.fetch(groups[0], buffers[0])
            for number, group in enumerate(groups, 1):
                ahead = None
                if number < len(groups) and not self._is_cancelled:
                    ahead = start_call(self._fetch, groups[number], buffers[number % 2])
                try:
                    try:
                        self._deliver(group, stored, places[number - 1], decoded)
                    finally:
                        self.memory.wait()
                finally:
                    # The buffers must outlive the fetch.
                    futures.wait([ahead] if ahead else [])
                if ahead is None:
                    break
                stored = ahead.result()

    def _cut(self, picks: Sequence[Pick], drop_axes: tuple[int, ...]) -> list[Group]:
        layout, out, size = self._layout, self._out, self._layout.chunk_size
        least = _LEAST_GROUP_SIZE // layout.stored_size_bound
        limit = min(max(self.memory.streams, least), _MOST_GROUP_SIZE // size)
        boxes = cut_boxes(picks, layout, out, self.memory.library, limit)
        return boxes or cut_scattered(picks, layout, out, drop_axes, limit)

    def _allocate(
        self, groups: Sequence[Group], places: Sequence[Integers | None]
    ) -> tuple[list[Any], Any]:
        """Buffers for stored bytes, to use in turn, and one for chunks on their way out."""
        layout, empty = self._layout, self.memory.library.empty
        stored_size = max(len(group.values) for group in groups) * layout.stored_size_bound
        counts = [len(g.values) for g, at in zip(groups, places, strict=True) if at is None]
        decoded_size = max(counts, default=0) * layout.chunk_size if layout.codec else 0
        try:
            return [empty(stored_size, "B") for _ in groups[:2]], empty(decoded_size, "B")
        except MemoryError:
            raise Declined("there is no memory to decode many chunks at once") from None

    def _fetch(self, group: Group, buffer: Any) -> Stored:
        with self.memory.use():
            return self._fetcher.fetch(group, buffer)

    def _deliver(self, group: Group, stored: Stored, places: Integers | None, decoded: Any) -> None:
        count, size = len(group.values), self._layout.chunk_size
        missing = np.flatnonzero(stored.sizes == 0)
        if len(missing) == count:
            group.fill(self._fill_value())
            return
        if places is not None:
            if len(missing):
                group.fill(self._fill_value())
            self._decode(group, stored, self._out, places)
            return
        in_order = np.arange(count) * size
        if self._layout.codec:
            self._decode(group, stored, decoded, in_order)
            chunks = self._as_chunks(decoded, count)
        else:
            chunks = self._as_chunks(stored.buffer, count)
            if not np.array_equal(stored.starts, in_order):
                chunks = chunks[np.where(stored.sizes > 0, stored.starts // size, 0)]
        if len(missing):
            chunks[missing] = self._fill_value()
        group.place(chunks)

    def _decode(self, group: Group, stored: Stored, target: Any, places: Integers) -> None:
        assert self._layout.codec is not None
        present = np.flatnonzero(stored.sizes)
        try:
            headrace.decompress(
                stored.buffer,
                target,
                stored.starts[present],
                stored.sizes[present],
                codec=self._layout.codec,
                decoded_sizes=self._layout.chunk_size,
                buf_offsets=places[present],
            )
        except FormatError as error:
            if (blame := _BLAME.search(str(error))) is None:
                raise
            slot = present[int(blame[1])]
            value, inner = group.values[slot], group.inner[slot]
            raise self._fetcher.damage(value, inner, f"it {blame[2]}") from None

    def _as_chunks(self, buffer: Any, count: int) -> Any:
        items = buffer[: count * self._layout.chunk_size].view(self._layout.dtype)
        return items.reshape(count, *self._layout.chunk_shape)

    def _fill_value(self) -> Any:
        # CuPy turns -0.0 into 0 when it fills with a scalar, and when it uploads one.
        values = np.array([self._layout.fill_value], self._layout.dtype)
        return self.memory.library.asarray(values).reshape(())
