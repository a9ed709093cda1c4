"""Reads what a rank needs, all of it from one save, whatever other saves commit meanwhile."""

from __future__ import annotations

import copy
import io
import itertools
import os
import time
import weakref
from collections import Counter, defaultdict
from typing import Any

import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner
from torch.futures import Future

from headrace import _native
from headrace._access import Access
from headrace._dcp import manifest, order, upkeep
from headrace._dcp.stock import StockReader
from headrace._dcp.target import Target, allows_batches, fill_targets
from headrace._dcp.version import Piece, Version
from headrace._errors import FormatError
from headrace._folders import folder_at, is_local, is_outdated
from headrace._report import Report, combine
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.filling import Filling
from headrace._tensors.indexing import box

# A checkpoint of no more files is opened whole, before the plan says which are needed.
_FEW_FILES = 16
# Each is lost only to a whole save that commits while the files are being opened.
_MAX_ATTEMPTS = 64
# Each of these is lost to a save that commits during the whole read.
_MAX_READS = 4


def _is_single_rank() -> bool:
    distributed = torch.distributed
    return not distributed.is_initialized() or distributed.get_world_size() == 1


class StorageReader(storage.StorageReader):
    """For `dcp.load`, on any number of ranks. `report` says how this rank's bytes came.

    `path` may be any URL, with the options of the `remote` block in which the reader is made.
    It also reads the checkpoints of PyTorch's own writer. Their .metadata is a pickle, which can
    run any code, and they must not be saved over during a load.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._folder = folder_at(path)
        self._access = Access()  # for a checkpoint_id
        self.report: Report | None = None
        self._planned = Metadata({})
        self._version: Version | None = None
        self._leases: list[_native.LeaseHandle | None] = []
        self._stock: StockReader | None = None

    @property
    def path(self) -> Any:
        """A Path, or a URL as a string without its secrets."""
        return self._folder.path

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id:
            with self._access.use():
                self._folder = folder_at(checkpoint_id)
        self._stock = None

    def _newest(self) -> Version:
        return Version(self._folder, *manifest.read(self._folder))

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        self._stock = StockReader(self._folder) if manifest.is_stock(self._folder) else None
        if self._stock is not None:
            return self._stock.read_metadata(*args, **kwargs)
        self._leases = []
        # No open file keeps an object on a server, so there the lease must come first.
        if self._folder.is_remote and order.runs_load():
            self._take_lease()
        try:
            self._version = self._hold_newest()
        except BaseException:
            self._leases.clear()
            raise
        metadata = copy.copy(self._version.metadata)
        # No call tells a reader that another rank has failed, but the load drops its metadata.
        weakref.finalize(metadata, self._leases.clear)
        return metadata

    def _take_lease(self) -> None:
        self._leases.append(upkeep.lease_for_loading(self._folder, _is_single_rank()))

    def _hold_newest(self) -> Version:
        for _ in range(_MAX_ATTEMPTS):
            version = self._newest()
            names = manifest.files_of(version.metadata)
            if len(names) > _FEW_FILES or self._folder.is_remote:
                break
            version.hold(names)
            if version.holds(names) or not version.is_replaced():
                break
        return version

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
            stamp = manifest.stamp_of(self._folder)
            self._version = Version(self._folder, copy.copy(metadata), stamp)
            self._leases = []
        self._planned = self._version.metadata
        weakref.finalize(metadata, self._leases.clear)

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        if self._stock is not None:
            return plan
        if self._version is None or not (self._folder.is_remote and self._leases):
            self._take_lease()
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
            agreed = Version(self._folder, plan.storage_data, None)
            version = version if agreed.id == version.id else agreed
        started = time.perf_counter()
        try:
            reports = self._read_version(version, plan, planner)
        finally:
            self._version = None
            self._leases.clear()
        return combine(reports, time.perf_counter() - started)

    def _read_version(self, version: Version, plan: LoadPlan, planner: LoadPlanner) -> list[Report]:
        """A single rank that could take no lease starts again if a save deletes its files."""
        may_restart = self._folder.is_remote and _is_single_rank()
        for _ in range(_MAX_READS - 1 if may_restart else 0):
            try:
                return _Load(version, planner).run(version.pieces(plan.items, self._planned))
            except OSError as error:
                # That is what keys which may not list are told of a deleted file.
                may_be_gone = is_outdated(error) or isinstance(error, PermissionError)
                if not may_be_gone or (newer := self._newest()).id == version.id:
                    raise
                version = newer
        return _Load(version, planner).run(version.pieces(plan.items, self._planned))

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return is_local(checkpoint_id) or _native.is_url(os.fspath(checkpoint_id))


class _Load:
    """Fills a planner's tensors: a file at a time from a disk, and all at once from a server."""

    def __init__(self, version: Version, planner: LoadPlanner) -> None:
        self._version = version
        self._folder = version.folder
        self._planner = planner
        # These two are by the id of a read.
        self._targets: dict[int, Target] = {}
        self._unread: Counter[int] = Counter()

    def run(self, pieces: list[Piece]) -> list[Report]:
        self._unread.update(id(piece.item) for piece in pieces)
        batches = self._batches(pieces)
        last_of = {piece.file: batch for batch in batches for piece in batch}
        files: dict[str, Checkpoint] = {}
        reports = []
        for batch in batches:
            names = {piece.file for piece in batch}
            new = sorted(names - files.keys())
            files.update(zip(new, self._folder.map(self._version.take, new), strict=True))
            reports += self._read_batch(files, batch)
            for name in names:
                if batch is last_of[name]:
                    del files[name]
        return reports

    def _batches(self, pieces: list[Piece]) -> list[list[Piece]]:
        """The pieces that are read together."""
        by_file = defaultdict(list)
        if allows_batches(self._planner):
            if self._folder.is_remote:
                return [pieces]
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

    def _read_batch(self, files: dict[str, Checkpoint], pieces: list[Piece]) -> list[Report]:
        fillings = []
        parts: list[tuple[torch.Tensor, torch.Tensor]] = []
        for piece in pieces:
            file = files[piece.file]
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
        wanted = zip((files[piece.file] for piece in pieces), fillings, strict=True)
        reports = fill_targets(wanted, self._folder.is_remote)
        for piece, (part, filled) in zip(pieces, parts, strict=True):
            if filled is not part:
                part.copy_(filled)
            self._unread[id(piece.item)] -= 1
            if piece.item.type == LoadItemType.BYTE_IO:
                self._planner.load_bytes(piece.item, io.BytesIO(manifest.bytes_of_tensor(filled)))
            elif self._unread[id(piece.item)] == 0:
                self._targets.pop(id(piece.item)).commit()
        return reports
