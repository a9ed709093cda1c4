"""Gives memory to the tensors of a PyTorch module that was made on the meta device."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from headrace._tensors.arrays import is_plain
from headrace._tensors.frameworks import allocator_for


@dataclass(frozen=True, slots=True)
class Member:
    """A parameter or a buffer, under one of its names."""

    name: str
    owner: Any
    key: str
    tensor: Any

    @property
    def is_parameter(self) -> bool:
        return self.key in self.owner._parameters

    @property
    def is_persistent(self) -> bool:
        return self.key not in self.owner._non_persistent_buffers_set


def members_of(model: Any) -> list[Member]:
    """Those that are ordinary tensors, and not distributed, sparse or yet to get a shape."""
    is_lazy = sys.modules["torch"].nn.parameter.is_lazy
    return [
        Member(f"{prefix}.{key}" if prefix else key, owner, key, tensor)
        for prefix, owner in model.named_modules(remove_duplicate=False)
        for key, tensor in (*owner._parameters.items(), *owner._buffers.items())
        if tensor is not None and not is_lazy(tensor) and is_plain(tensor)
    ]


def storage_key(tensor: Any) -> int:
    """The same for all views of one storage, also on meta, where there are no addresses."""
    return int(tensor.untyped_storage()._cdata)


def _allocate(members: list[Member], device: object) -> dict[int, Any]:
    """A tensor for the id of each of theirs. Unlike to_empty(), it keeps ties and views."""
    torch = sys.modules["torch"]
    allocator = allocator_for("torch", device)
    storages: dict[int, Any] = {}
    tensors = {}
    for member in {id(member.tensor): member for member in members}.values():
        old, key = member.tensor, storage_key(member.tensor)
        if key not in storages:
            nbytes = old.untyped_storage().nbytes()
            (block,) = allocator.allocate([("U8", (nbytes,), nbytes)])
            storages[key] = allocator.finish(block).untyped_storage()
        new = torch.empty(0, dtype=old.dtype, device=storages[key].device)
        new.set_(storages[key], old.storage_offset(), old.shape, old.stride())
        if member.is_parameter:
            new = torch.Tensor._make_subclass(type(old), new, old.requires_grad)
            vars(new).update(vars(old))
        else:
            new.zero_()  # BatchNorm keeps its own count of batches if the checkpoint has none
        tensors[id(old)] = new
    return tensors


@contextlib.contextmanager
def materialised(members: list[Member], device: object) -> Iterator[set[str]]:
    """Give memory to these meta tensors for the block to fill.

    None is left with undefined values. They all go back to meta if the block fails, and otherwise
    those do that it has not written, or whose names it adds to the set that it is given.
    """
    with sys.modules["torch"].inference_mode(False):  # whose tensors do not count their writes
        tensors = _allocate(members, device) if members else {}
    versions = {key: tensor._version for key, tensor in tensors.items()}
    missing: set[str] = set()
    written: set[int] = set()
    try:
        for member in members:
            setattr(member.owner, member.key, tensors[id(member.tensor)])
        yield missing
        written = {
            storage_key(new)
            for key, new in tensors.items()
            if new._version > versions[key] or not new.numel()
        }
    finally:
        for member in members:
            new = tensors[id(member.tensor)]
            is_unset = member.name in missing or storage_key(new) not in written
            if is_unset and getattr(member.owner, member.key, None) is new:
                setattr(member.owner, member.key, member.tensor)
