"""What one save wrote, and where in it the parts lie that a load has planned to read."""

from __future__ import annotations

import contextlib
import resource
from collections.abc import Iterable
from operator import add, sub
from typing import NamedTuple

from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex, TensorStorageMetadata
from torch.distributed.checkpoint.planner import ReadItem

from headrace._dcp import manifest
from headrace._errors import FormatError
from headrace._folders import Folder
from headrace._tensors.checkpoint import Checkpoint


def _minus(one: Iterable[int], other: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(sub, one, other))


class Piece(NamedTuple):
    """The part of a read that lies in one stored tensor."""

    item: ReadItem
    file: str
    tensor: str
    in_stored: tuple[int, ...]
    in_target: tuple[int, ...]
    counts: tuple[int, ...]


class Version:
    """What one save wrote. On a disk, its open files can be read after a save has deleted them."""

    def __init__(self, folder: Folder, metadata: Metadata, stamp: str | None) -> None:
        self.folder = folder
        self.metadata = metadata
        self.stamp = stamp
        self.id = metadata.storage_meta.save_id if metadata.storage_meta else None
        self._files: dict[str, Checkpoint] = {}

    def hold(self, names: Iterable[str]) -> None:
        """Open those that are there, as far as descriptors can be spared. A server holds none."""
        if self.folder.is_remote:
            return
        spare = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
        for name in sorted(set(names) - self._files.keys())[:spare]:
            # Reading it raises the error, if it turns out to be needed.
            with contextlib.suppress(OSError, ValueError):
                self._files[name] = manifest.open_file(self.folder, name)

    def holds(self, names: Iterable[str]) -> bool:
        return self._files.keys() >= set(names)

    def take(self, name: str) -> Checkpoint:
        return self._files.pop(name, None) or manifest.open_file(self.folder, name)

    def is_replaced(self) -> bool:
        return manifest.stamp_of(self.folder) != self.stamp

    def pieces(self, items: list[ReadItem], planned: Metadata) -> list[Piece]:
        """Where it has what was planned for. Raises FormatError if its tensors are others."""
        return [piece for item in items for piece in self._pieces_of(item, planned)]

    def _whole(self, item: ReadItem) -> Piece:
        file, tensor = self.metadata.storage_data[item.storage_index]
        counts = tuple(item.lengths)
        return Piece(item, file, tensor, tuple(item.storage_offsets), (0,) * len(counts), counts)

    def _pieces_of(self, item: ReadItem, planned: Metadata) -> list[Piece]:
        index, places = item.storage_index, self.metadata.storage_data
        if self.metadata is planned:
            return [self._whole(item)]
        here = self.metadata.state_dict_metadata.get(index.fqn)
        there = planned.state_dict_metadata[index.fqn]
        if type(here) is not type(there) or getattr(here, "size", 0) != getattr(there, "size", 0):
            raise FormatError(
                f"'{self.folder}' was replaced by a checkpoint with another {index.fqn!r}"
            )
        if not isinstance(here, TensorStorageMetadata):
            return [self._whole(item)]
        # The later save may have had other ranks, and so other chunks.
        low = tuple(map(add, index.offset or (), item.storage_offsets))
        high = tuple(map(add, low, item.lengths))
        pieces = []
        for chunk in here.chunks:
            first = tuple(map(max, low, chunk.offsets))
            sizes = _minus(map(min, high, map(add, chunk.offsets, chunk.sizes)), first)
            if all(size > 0 for size in sizes):
                file, tensor = places[MetadataIndex(index.fqn, chunk.offsets)]
                in_stored = _minus(first, chunk.offsets)
                pieces.append(Piece(item, file, tensor, in_stored, _minus(first, low), sizes))
        return pieces
