"""Reads what a rank needs, all of it from one save, whatever other saves commit meanwhile."""

from __future__ import annotations

import copy
import io
import itertools
import os
import weakref
from collections import Counter, defaultdict
from typing import Any

import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner
from torch.futures import Future

from headrace import _native
from headrace._dcp import folder, manifest
from headrace._dcp.stock import StockReader
from headrace._dcp.target import Target, allows_batches, fill_targets
from headrace._dcp.version import Piece, Version
from headrace._errors import FormatError
from headrace._folders import is_local, local_folder
from headrace._report import Report, combine
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.filling import Filling
from headrace._tensors.indexing import box

# A checkpoint of no more files is opened whole, before the plan says which are needed.
_FEW_FILES = 16
# Each is lost only to a whole save that commits while the files are being opened.
_MAX_ATTEMPTS = 64


def _is_single_rank() -> bool:
    distributed = torch.distributed
    return not distributed.is_initialized() or distributed.get_world_size() == 1


class StorageReader(storage.StorageReader):
    """For `dcp.load`, on any number of ranks. `report` says how this rank's bytes came.

    It also reads the checkpoints of PyTorch's own writer. Their .metadata is a pickle, which can
    run any code, and they must not be saved over during a load.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local_folder(path)
        self.report: Report | None = None
        self._planned = Metadata({})
        self._version: Version | None = None
        self._leases: list[_native.LeaseHandle | None] = []
        self._stock: StockReader | None = None

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        self.path = local_folder(checkpoint_id or self.path)
        self._stock = None

    def _newest(self) -> Version:
        return Version(self.path, *manifest.read(self.path))

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        is_ours = (self.path / manifest.NAME).exists() or not manifest.has_stock_checkpoint(
            self.path
        )
        self._stock = None if is_ours else StockReader(self.path)
        if self._stock is not None:
            return self._stock.read_metadata(*args, **kwargs)
        for _ in range(_MAX_ATTEMPTS):
            version = self._newest()
            names = manifest.files_of(version.metadata)
            if len(names) > _FEW_FILES:
                break
            version.hold(names)
            if version.holds(names) or not version.is_replaced():
                break
        self._version = version
        return copy.copy(version.metadata)

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        if self._stock is not None:
            self._stock.set_up_storage_reader(metadata, is_coordinator, *args, **kwargs)
            return
        if (
            self._version is None
            or self._version.metadata.storage_data is not metadata.storage_data
        ):
            self._version = Version(self.path, copy.copy(metadata), manifest.stamp_of(self.path))
        self._planned = self._version.metadata
        # No call tells a reader that another rank has failed, but the load drops its metadata.
        self._leases = []
        weakref.finalize(metadata, self._leases.clear)

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        if self._stock is not None:
            return plan
        self._leases.append(folder.lease_for_loading(self.path, _is_single_rank()))
        try:
            self._version = self._settle(self._version or self._newest(), plan)
        except BaseException:
            self._version = None
            self._leases.clear()
            raise
        plan.storage_data = self._version.id
        return plan

    def _settle(self, version: Version, plan: LoadPlan) -> Version:
        """One that was the newest while this rank had its lease and its files open."""
        names = {piece.file for piece in version.pieces(plan.items, self._planned)}
        for _ in range(_MAX_ATTEMPTS):
            version.hold(names)
            if not version.is_replaced():
                break
            newer = self._newest()
            try:
                names = {piece.file for piece in newer.pieces(plan.items, self._planned)}
            except FormatError:
                if version.holds(names):
                    break
                raise
            version = newer
        return version

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        # The ranks' leases keep whichever is the newest now.
        agreed = self._newest().metadata if len({p.storage_data for p in plans}) > 1 else None
        for plan in plans:
            plan.storage_data = agreed
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        self.report = self._stock.read(plan, planner) if self._stock else self._read(plan, planner)
        future: Future[None] = Future()
        future.set_result(None)
        return future

    def _read(self, plan: LoadPlan, planner: LoadPlanner) -> Report:
        version = self._version or self._newest()
        if isinstance(plan.storage_data, Metadata):
            agreed = Version(self.path, plan.storage_data, None)
            version = version if agreed.id == version.id else agreed
        try:
            reports = _Load(version, planner).run(version.pieces(plan.items, self._planned))
        finally:
            self._version = None
            self._leases.clear()
        return combine(reports, sum(report.seconds for report in reports))

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return is_local(checkpoint_id)


class _Load:
    """Fills a planner's tensors, a file at a time."""

    def __init__(self, version: Version, planner: LoadPlanner) -> None:
        self._version = version
        self._planner = planner
        # These two are by the id of a read.
        self._targets: dict[int, Target] = {}
        self._unread: Counter[int] = Counter()

    def run(self, pieces: list[Piece]) -> list[Report]:
        self._unread.update(id(piece.item) for piece in pieces)
        batches = self._batches(pieces)
        last_of = {batch[0].file: batch for batch in batches}
        files: dict[str, Checkpoint] = {}
        reports = []
        for batch in batches:
            name = batch[0].file
            if name not in files:
                files[name] = self._version.take(name)
            reports.append(self._read_batch(files[name], batch))
            if batch is last_of[name]:
                del files[name]
        return reports

    def _batches(self, pieces: list[Piece]) -> list[list[Piece]]:
        """The pieces that are read together, which lie in one file."""
        by_file = defaultdict(list)
        if allows_batches(self._planner):
            for piece in pieces:
                by_file[piece.file].append(piece)
            return list(by_file.values())
        # A target's pieces stay together, even if they lie in several files.
        for _, (first, *rest) in itertools.groupby(pieces, lambda piece: id(piece.item)):
            by_file[first.file] += [first, *rest]
        return [[piece] for group in by_file.values() for piece in group]

    def _stored_dtype(self, piece: Piece) -> torch.dtype:
        stored: Any = self._version.metadata.state_dict_metadata[piece.item.storage_index.fqn]
        dtype: torch.dtype = stored.properties.dtype
        return dtype

    def _part_of_target(self, piece: Piece) -> torch.Tensor:
        key = id(piece.item)
        if key not in self._targets:
            self._targets[key] = Target(self._planner, piece.item, self._stored_dtype(piece))
        target = self._targets[key].tensor
        if piece.counts == tuple(piece.item.lengths):
            return target
        bounds = zip(piece.in_target, piece.counts, strict=True)
        return target[tuple(slice(start, start + count) for start, count in bounds)]

    def _read_batch(self, file: Checkpoint, pieces: list[Piece]) -> Report:
        fillings = []
        parts: list[tuple[torch.Tensor, torch.Tensor]] = []
        for piece in pieces:
            index = file.index_of(piece.tensor)
            starts, counts = piece.in_stored, piece.counts
            if piece.item.type == LoadItemType.BYTE_IO:
                part = filled = torch.empty(file.sizes[index], dtype=torch.uint8, device="cpu")
                fillings.append(Filling(index, filled))
            elif len(file.shapes[index]) == len(counts):
                part = filled = self._part_of_target(piece)
                fillings.append(Filling(index, part, box(starts, counts)))
            else:
                part = self._part_of_target(piece)
                filled = part.new_empty(counts, dtype=self._stored_dtype(piece))
                selection = box((*starts, 0), (*counts, file.shapes[index][-1]))
                fillings.append(Filling(index, manifest.as_bytes(filled), selection))
            parts.append((part, filled))
        report = fill_targets(file, fillings)
        for piece, (part, filled) in zip(pieces, parts, strict=True):
            if filled is not part:
                part.copy_(filled)
            self._unread[id(piece.item)] -= 1
            if piece.item.type == LoadItemType.BYTE_IO:
                self._planner.load_bytes(piece.item, io.BytesIO(manifest.bytes_of_tensor(filled)))
            elif self._unread[id(piece.item)] == 0:
                self._targets.pop(id(piece.item)).commit()
        return report
