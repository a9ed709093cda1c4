"""Writes each rank's file, and commits them all with one manifest."""

from __future__ import annotations

import dataclasses
import os
import threading
import uuid
from typing import Any

import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.metadata import Metadata, StorageMeta
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItemType
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from headrace import _native
from headrace._access import Access
from headrace._dcp import manifest, order, upkeep
from headrace._folders import Folder, folder_at, is_local
from headrace._report import Report, combine
from headrace._tensors.saving import COMPRESS, MAKE_FOLDERS, NO_SYNC, ONE_FILE, UNDER_LEASE, Save

_OVERTAKEN = "A save to this folder that started later ended first, so that one stays."


@dataclasses.dataclass
class _Run:
    """One save. A writer may have several at once, each on a thread of its own."""

    folder: Folder
    rank: int
    started: int
    lease: _native.LeaseHandle | None = None
    is_committing: bool = False
    is_overtaken: bool = False
    # The request for its manifest was not answered, and may still take effect.
    may_commit_late: bool = False
    reports: list[Report] = dataclasses.field(default_factory=list)


class _ThisThread(threading.local):
    """Its saves by their depth, since a signal handler may save in the middle of another."""

    def __init__(self) -> None:
        # No call tells a writer that another rank has failed. The lease of such a save ends with
        # its thread, or with that thread's next save.
        self.runs: dict[int, _Run] = {}
        # The id of the writer that was reset, and its folder.
        self.chosen: dict[int, tuple[int, Folder]] = {}

    @property
    def run(self) -> _Run:
        return self.runs[order.depth()]

    def begin(self, run: _Run) -> None:
        depth = order.depth()
        self.runs = {at: each for at, each in self.runs.items() if at < depth} | {depth: run}

    def interrupted_commits(self, folder: Folder) -> list[_Run]:
        depth = order.depth()
        outer = [run for at, run in self.runs.items() if at < depth]
        return [run for run in outer if run.is_committing and run.folder.is_same(folder)]


_this_thread = _ThisThread()


def _writable_folder(path: str | os.PathLike[str]) -> Folder:
    # An async save must not follow a later change of the working folder.
    folder = folder_at(path).absolute()
    if not folder.is_writable:
        raise ValueError(f"'{folder}' is a URL, of which only s3:// can be written")
    return folder


def _predecessor(folder: Folder) -> tuple[set[str], str]:
    """The summary of the manifest that is there, or none if it cannot be read."""
    try:
        return manifest.summary(folder)
    except (FileNotFoundError, PermissionError, ValueError):
        return set(), ""
    except OSError:
        # A server that fails now may well hold a later save.
        if folder.is_remote:
            raise
        return set(), ""


def _write_manifest(run: _Run, save: Save) -> Report:
    try:
        with run.folder.access():
            return save.run()
    except BaseException as error:
        is_refused = isinstance(error, OSError) and "may or may not" not in str(error)
        run.may_commit_late = run.folder.is_remote and not is_refused
        raise


def _commit(run: _Run, save: Save) -> tuple[set[str], list[str]]:
    """Replace the manifest, unless it is a later save's. Return its files, and what to report."""
    lock, run.is_committing = None, True
    try:
        lock = upkeep.lock_for_committing(run.folder)
        replaced, stamp = _predecessor(run.folder)
        if run.lease is not None:
            _native.check_lease(run.lease, str(run.folder))
        if order.is_later(stamp, run.started) or run.is_overtaken:
            return replaced, [_OVERTAKEN]
        reasons = _write_manifest(run, save).reasons
    finally:
        del lock
        run.is_committing = False
    # The lock does not keep a signal handler's save from the one that it interrupts.
    for outer in _this_thread.interrupted_commits(run.folder):
        outer.is_overtaken = True
    return replaced, [reason for reason in reasons if manifest.NAME in reason]


class StorageWriter(storage.StorageWriter):
    """For `dcp.save` and `dcp.async_save`. Every rank must see the same folder.

    That may be an s3 URL, with the options of the `remote` block in which the writer is made.
    Without `durable` the syncs are skipped. With `compress` the ranks' files are packed. `report`
    says how this rank's bytes went.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, durable: bool = True, compress: bool = False
    ) -> None:
        self._folder = _writable_folder(path)
        self._access = Access()  # for a checkpoint_id
        self.report: Report | None = None
        self._flags = MAKE_FOLDERS | (0 if durable else NO_SYNC) | (COMPRESS if compress else 0)
        self._started: int | None = None

    @property
    def path(self) -> Any:
        """A Path, or a URL as a string."""
        return self._folder.path

    def __getstate__(self) -> dict[str, Any]:
        if not order.runs_async_save():
            return vars(self) | {"_started": None}
        # An async save in another process starts as the writer is sent there, through a pipe.
        return vars(self) | {
            "_started": order.start_time(),
            "_folder": self._folder.with_secrets(),
            "_access": self._access.with_secrets(),
        }

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        with self._access.use():
            folder = _writable_folder(checkpoint_id) if checkpoint_id else self._folder
        self._folder = folder
        _this_thread.chosen[order.depth()] = id(self), folder

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("an atomic save needs use_collectives=True, so that one rank commits")
        chosen = _this_thread.chosen.pop(order.depth(), None)
        folder = chosen[1] if chosen and chosen[0] == id(self) else self._folder
        started, self._started = self._started or order.start_time(), None
        _this_thread.begin(_Run(folder, kwargs.get("rank") or 0, started))

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        manifest.refuse_stock_checkpoint(_this_thread.run.folder)
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        run = _this_thread.run
        # What dead saves left may take the room that this one needs.
        upkeep.reclaim_leftovers(run.folder)
        run.lease = upkeep.lease_for_saving(run.folder)
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        run = _this_thread.run
        future: Future[list[WriteResult]] = Future()
        try:
            future.set_result(self._write_file(run, plan, planner))
        except BaseException:
            run.lease = None
            raise
        return future

    def _write_file(self, run: _Run, plan: SavePlan, planner: SavePlanner) -> list[WriteResult]:
        # Named here, since a cached plan would bring back a name that is in use.
        file_name = manifest.new_file_name(run.rank)
        tensors: dict[str, torch.Tensor] = {}
        results = []
        for number, item in enumerate(plan.items):
            data: Any = planner.resolve_data(item)
            if item.type == WriteItemType.BYTE_IO:
                data = manifest.tensor_of_bytes(data.getbuffer())
            elif manifest.is_stored_as_bytes(data):
                data = manifest.as_bytes(data.detach().resolve_conj().contiguous())
            name = f"{item.index.fqn}#{number}"
            tensors[name] = data
            results.append(WriteResult(item.index, data.nbytes, (file_name, name)))
        if tensors:
            save = Save.of_safetensors(tensors, run.folder / file_name, None, self._flags_for(run))
            save.permissions_like = upkeep.narrowest_rank_file(run.folder)
            with run.folder.access():
                self.report = save.run()
            run.reports.append(self.report)
        return results

    def _flags_for(self, run: _Run) -> int:
        # These spare each rank a lease of its own, and the search for older forms of its file.
        return self._flags | (ONE_FILE | UNDER_LEASE if run.folder.is_remote else 0)

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        run = _this_thread.run
        metadata.storage_data = {each.index: each.storage_data for rank in results for each in rank}
        metadata.storage_meta = self.storage_meta()
        own = manifest.files_of(metadata)
        try:
            save = manifest.prepare(
                run.folder, metadata, order.stamp(run.started), self._flags_for(run)
            )
            replaced, notes = _commit(run, save)
        except BaseException:
            if run.may_commit_late:
                upkeep.linger(run.lease)
            run.lease = None
            if not run.may_commit_late:
                upkeep.reclaim(run.folder, own, takes_others=False)
            raise
        # First, so that of two saves that end together, one finds that it is alone.
        run.lease = None
        troubles = upkeep.reclaim(run.folder, own | replaced)
        self.report = combine(run.reports, sum(report.seconds for report in run.reports))
        self.report.reasons = list(dict.fromkeys(self.report.reasons + notes + troubles))

    def storage_meta(self) -> StorageMeta:
        return StorageMeta(checkpoint_id=self.path, save_id=str(uuid.uuid4()))

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return is_local(checkpoint_id) or os.fspath(checkpoint_id).lower().startswith("s3://")
