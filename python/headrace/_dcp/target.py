"""The tensor that a planner wants one read to fill."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.planner import LoadPlanner, ReadItem

from headrace._dcp.remote_fill import fill_from_server
from headrace._report import Report
from headrace._tensors.arrays import is_plain
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.filling import Filling, fill


def allows_batches(planner: LoadPlanner) -> bool:
    """Whether several targets may exist at once. Another planner may give one buffer for all."""
    # Older releases have no such flag.
    is_default = all(
        getattr(type(planner), name) is getattr(DefaultLoadPlanner, name)
        for name in ("resolve_tensor", "commit_tensor")
    )
    return getattr(planner, "supports_batched_resolve", is_default)


def _memory_of(tensor: torch.Tensor) -> object:
    runs = sorted(zip(tensor.stride(), tensor.shape, strict=True))
    return tensor.device, tensor.data_ptr(), tensor.itemsize, *runs


def fill_targets(wanted: Iterable[tuple[Checkpoint, Filling]], is_remote: bool) -> list[Report]:
    """Of tied weights only the last is read, since reads that run at once would mix their bytes."""
    last = {_memory_of(filling.array): (file, filling) for file, filling in wanted}
    by_file = defaultdict(list)
    for file, filling in last.values():
        by_file[file].append(filling)
    if is_remote:
        return fill_from_server(by_file)
    return [fill(file, fillings, may_cast=True) for file, fillings in by_file.items()]


class Target:
    """Fill `tensor`, and then commit.

    A subclass, or a tensor on another kind of device, gets what FileSystemReader gives it: one
    `copy_` from a tensor on the host that has the stored dtype.
    """

    def __init__(self, planner: LoadPlanner, item: ReadItem, stored: torch.dtype) -> None:
        self._planner = planner
        self._item = item
        self._own = own = planner.resolve_tensor(item).detach()
        if own.shape != item.lengths:
            raise ValueError(
                f"cannot load {item.dest_index.fqn!r}: its shape is {list(own.shape)}, and the "
                f"plan's is {list(item.lengths)}"
            )
        is_direct = type(own) is torch.Tensor and is_plain(own) and (own.is_cpu or own.is_cuda)
        self.tensor = own if is_direct else torch.empty(item.lengths, dtype=stored, device="cpu")

    def commit(self) -> None:
        if self.tensor is not self._own:
            self._own.copy_(self.tensor)
        self._planner.commit_tensor(self._item, self._own)
