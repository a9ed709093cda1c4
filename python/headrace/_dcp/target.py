"""The tensor that a planner wants one read to fill."""

import torch
from torch.distributed.checkpoint.planner import LoadPlanner, ReadItem

from headrace._tensors.arrays import is_plain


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
