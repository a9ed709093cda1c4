"""Storage for torch.distributed.checkpoint: each rank moves only its own shards.

A folder holds a safetensors file for each rank, and a manifest that says where every shard is.
Replacing the manifest is the only commit, so the folder always holds one whole checkpoint.
"""

from __future__ import annotations

import contextlib
import io
import os
import uuid
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.metadata import Metadata, StorageMeta
from torch.distributed.checkpoint.planner import (
    LoadItemType,
    LoadPlan,
    LoadPlanner,
    ReadItem,
    SavePlan,
    SavePlanner,
    WriteItemType,
)
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from headrace._errors import FormatError
from headrace._report import Report, combine
from headrace._tensors import manifest
from headrace._tensors.arrays import form_of
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.dtypes import FORMAT_NAMES
from headrace._tensors.filling import Filling, fill
from headrace._tensors.indexing import box
from headrace._tensors.saving import MAKE_FOLDERS, NO_SYNC, Save

__all__ = ["StorageReader", "StorageWriter"]

_Folder = str | os.PathLike[str]


def _completed(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


def _is_folder_name(checkpoint_id: _Folder) -> bool:
    return "://" not in os.fspath(checkpoint_id)


def _folder(checkpoint_id: _Folder) -> Path:
    if not _is_folder_name(checkpoint_id):
        raise ValueError(f"{checkpoint_id!r} is a URL, and this storage needs a folder")
    return Path(checkpoint_id)


def _is_stored_as_bytes(tensor: torch.Tensor) -> bool:
    """A type that safetensors lacks gets a last dimension that holds each element's bytes."""
    return FORMAT_NAMES.get(form_of(tensor)[0], "C128") == "C128"


def _as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.unsqueeze(-1).view(torch.uint8)


class StorageWriter(storage.StorageWriter):
    """For `dcp.save` and `dcp.async_save`. Every rank must see the same folder.

    Without `durable` the syncs are skipped. `report` says how this rank's bytes went.
    """

    def __init__(self, path: _Folder, *, durable: bool = True) -> None:
        self.path = _folder(path)
        self.report: Report | None = None
        self._flags = MAKE_FOLDERS | (0 if durable else NO_SYNC)
        self._rank = 0

    def reset(self, checkpoint_id: _Folder | None = None) -> None:
        self.path = _folder(checkpoint_id or self.path)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("an atomic save needs use_collectives=True, so that one rank commits")
        self._rank = kwargs.get("rank") or 0

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        manifest.refuse_stock_checkpoint(self.path)
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        # Named here, since a cached plan would bring back a name that is in use.
        file_name = manifest.new_file_name(self._rank)
        tensors: dict[str, torch.Tensor] = {}
        results = []
        for number, item in enumerate(plan.items):
            data: Any = planner.resolve_data(item)
            if item.type == WriteItemType.BYTE_IO:
                data = manifest.tensor_of_bytes(data.getbuffer())
            elif _is_stored_as_bytes(data):
                data = _as_bytes(data.detach().resolve_conj().contiguous())
            name = f"{item.index.fqn}#{number}"
            tensors[name] = data
            results.append(WriteResult(item.index, data.nbytes, (file_name, name)))
        if tensors:
            self.report = Save.of_safetensors(
                tensors, self.path / file_name, None, self._flags
            ).run()
        return _completed(results)

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        metadata.storage_data = {each.index: each.storage_data for rank in results for each in rank}
        metadata.storage_meta = self.storage_meta()
        old_files = manifest.files_named_by(self.path)
        manifest.write(self.path, metadata, self._flags)
        for name in old_files - {place[0] for place in metadata.storage_data.values()}:
            with contextlib.suppress(OSError):
                (self.path / name).unlink()

    def storage_meta(self) -> StorageMeta:
        return StorageMeta(checkpoint_id=self.path, save_id=str(uuid.uuid4()))

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: _Folder) -> bool:
        return _is_folder_name(checkpoint_id)


class StorageReader(storage.StorageReader):
    """For `dcp.load`, on any number of ranks. `report` says how this rank's bytes came."""

    def __init__(self, path: _Folder) -> None:
        self.path = _folder(path)
        self.report: Report | None = None
        self._places: dict[Any, tuple[str, str]] = {}
        self._items: dict[str, Any] = {}
        self._save_id: str | None = None

    def reset(self, checkpoint_id: _Folder | None = None) -> None:
        self.path = _folder(checkpoint_id or self.path)

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        return manifest.read(self.path)

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        self._places = metadata.storage_data
        self._items = metadata.state_dict_metadata
        self._save_id = metadata.storage_meta.save_id if metadata.storage_meta else None

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        plan.storage_data = self._save_id
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if len({plan.storage_data for plan in plans}) > 1:
            raise FormatError(f"the ranks found different checkpoints in '{self.path}'")
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        by_file = defaultdict(list)
        for item in plan.items:
            by_file[self._places[item.storage_index][0]].append(item)
        reports = [
            self._read_file(Checkpoint(self.path / name), items, planner)
            for name, items in by_file.items()
        ]
        self.report = combine(reports, sum(report.seconds for report in reports))
        return _completed(None)

    def _read_file(self, file: Checkpoint, items: list[ReadItem], planner: LoadPlanner) -> Report:
        fillings = []
        targets: list[tuple[ReadItem, torch.Tensor, torch.Tensor]] = []
        for item in items:
            index = file.index_of(self._places[item.storage_index][1])
            if item.type == LoadItemType.BYTE_IO:
                target = filled = torch.empty(file.sizes[index], dtype=torch.uint8, device="cpu")
                fillings.append(Filling(index, filled))
            else:
                target = filled = planner.resolve_tensor(item).detach()
                starts, counts = tuple(item.storage_offsets), tuple(item.lengths)
                if len(file.shapes[index]) == len(counts):
                    fillings.append(Filling(index, target, box(starts, counts)))
                else:
                    dtype = self._items[item.storage_index.fqn].properties.dtype
                    filled = target.new_empty(counts, dtype=dtype)
                    part = box((*starts, 0), (*counts, file.shapes[index][-1]))
                    fillings.append(Filling(index, _as_bytes(filled), part))
            targets.append((item, target, filled))
        report = fill(file, fillings, may_cast=True)
        for item, target, filled in targets:
            if item.type == LoadItemType.BYTE_IO:
                planner.load_bytes(item, io.BytesIO(manifest.bytes_of_tensor(filled)))
            else:
                planner.commit_tensor(item, target if filled is target else target.copy_(filled))
        return report

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: _Folder) -> bool:
        return _is_folder_name(checkpoint_id)
