"""Reads the checkpoints of PyTorch's own writer, in which each chunk is a torch.save archive."""

from __future__ import annotations

import dataclasses
import errno
import functools
import itertools
import sys
import time
from collections import defaultdict
from typing import IO, Any, NamedTuple

from torch.distributed.checkpoint.filesystem import FileSystem, FileSystemReader
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem

from headrace._dcp.chunk import Chunk, parse_chunk
from headrace._dcp.target import Target, allows_batches, fill_targets
from headrace._folders import Folder
from headrace._report import Report, combine
from headrace._stream import stream_of
from headrace._tensors.checkpoint import TORCH, Checkpoint, View
from headrace._tensors.filling import Filling
from headrace._tensors.indexing import box


class _Read(NamedTuple):
    item: ReadItem
    file: Checkpoint
    chunk: Chunk


def _chunks_of(file: Checkpoint, count: int) -> list[Chunk | None]:
    """One for each archive, with its record's name in the file, or None if it is not plain."""
    names = [name for name in file.names if name.endswith(("/data.pkl", "/byteorder"))]
    contents = dict(zip(names, file.read_bytes(list(map(file.index_of, names)))[0], strict=True))
    # Chunks of one shape have the same pickle.
    parse = functools.cache(parse_chunk)
    chunks: list[Chunk | None] = [None] * count
    for number in range(count):
        chunk = parse(contents.get(f"{number}/data.pkl", b""))
        if chunk is None or contents.get(f"{number}/byteorder") != sys.byteorder.encode():
            continue
        record = f"{number}/{chunk.record}"
        if record in file.indices and file.sizes[file.indices[record]] == chunk.record_size:
            chunks[number] = chunk._replace(record=record)
    return chunks


def _view_of(chunk: Chunk) -> View:
    return chunk.record, chunk.format_dtype or "", chunk.in_order(chunk.shape), chunk.offset


class _RemoteFiles(FileSystem):
    """What PyTorch's reader needs of a folder at a URL. A file's path is its name."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def concat_path(self, path: Any, suffix: str) -> str:
        return suffix

    def create_stream(self, path: Any, mode: str) -> IO[bytes]:  # type: ignore[override]
        return stream_of(self._folder.open(path))


class StockReader(FileSystemReader):
    """Reads the needed parts of plain tensors in place, and leaves the rest to its base class."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder.path)
        self._folder = folder
        if folder.is_remote:
            self.fs, self.path = _RemoteFiles(folder), folder.path

    def read(self, plan: LoadPlan, planner: LoadPlanner) -> Report:
        started = time.perf_counter()
        by_file = defaultdict(list)
        for item in plan.items:
            place = self.storage_data[item.storage_index]
            is_transformed = getattr(place, "transform_descriptors", None)
            if item.type != LoadItemType.BYTE_IO and not is_transformed:
                by_file[place.relative_path].append(item)
        reports = []
        done: set[int] = set()
        is_remote = self._folder.is_remote
        found = self._folder.map(lambda pair: self._locate(*pair), by_file.items())
        for reads in [list(itertools.chain(*found))] if is_remote else found:
            for batch in [reads] if allows_batches(planner) else [[each] for each in reads]:
                reports += _read_batch(batch, planner, is_remote)
            done.update(id(read.item) for read in reads)
        rest = [item for item in plan.items if id(item) not in done]
        self.read_data(dataclasses.replace(plan, items=rest), planner).wait()
        report = combine(reports, time.perf_counter() - started)
        if count := sum(item.type != LoadItemType.BYTE_IO and all(item.lengths) for item in rest):
            report.reasons.append(
                f"PyTorch's own reader took {count} of the chunks, which are not plain tensors."
            )
        return report

    def _locate(self, name: str, items: list[ReadItem]) -> list[_Read]:
        """The items that read from plain chunks, with a view of the file that has those."""
        places = [self.storage_data[item.storage_index] for item in items]
        archives = sorted({(place.offset, place.length) for place in places})
        try:
            with self._folder.access():
                file = Checkpoint(self._folder / name, TORCH, archives)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            return []
        chunks = dict(zip(archives, _chunks_of(file, len(archives)), strict=True))
        view = file.view([_view_of(chunk) for chunk in chunks.values() if chunk])
        return [
            _Read(item, view, chunk)
            for item, place in zip(items, places, strict=True)
            if (chunk := chunks[place.offset, place.length])
            and len(chunk.shape) == len(item.lengths)
        ]


def _read_batch(reads: list[_Read], planner: LoadPlanner, is_remote: bool) -> list[Report]:
    targets = [Target(planner, item, chunk.dtype) for item, _, chunk in reads]
    fillings = [
        Filling(
            file.index_of(chunk.record),
            target.tensor.permute(chunk.order),
            box(chunk.in_order(item.storage_offsets), chunk.in_order(item.lengths)),
        )
        for (item, file, chunk), target in zip(reads, targets, strict=True)
    ]
    reports = fill_targets(zip((read.file for read in reads), fillings, strict=True), is_remote)
    for target in targets:
        target.commit()
    return reports
