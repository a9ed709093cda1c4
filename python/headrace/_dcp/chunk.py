"""What the pickle of a chunk in PyTorch's own checkpoints says, if that is one plain tensor."""

from __future__ import annotations

import io
import math
import pickle
from typing import Any, NamedTuple

import torch

from headrace._tensors.dtypes import FORMAT_NAMES, Shape


class Chunk(NamedTuple):
    """A tensor whose elements lie side by side in a record, in some order of its dimensions."""

    record: str
    record_size: int
    dtype: torch.dtype
    offset: int
    """In bytes, from the record's start."""
    order: Shape
    """Its dimensions, from the one whose elements are furthest apart."""
    shape: Shape

    @property
    def format_dtype(self) -> str | None:
        return FORMAT_NAMES.get(str(self.dtype).removeprefix("torch."))

    def in_order(self, numbers: Shape) -> Shape:
        """For numbers that are one to a dimension."""
        return tuple(numbers[dimension] for dimension in self.order)


def _describe(
    storage: tuple[str, torch.dtype, int],
    first: int,
    shape: Shape,
    strides: Shape,
    requires_grad: bool,
    hooks: object,
    *rest: object,
) -> Chunk | None:
    """Takes the place of _rebuild_tensor_v2, and of v3, which adds the dtype."""
    key, storage_dtype, count = storage
    dtype = rest[0] if rest else storage_dtype
    # Either one adds a dict for a tensor that is conjugated or negated.
    if len(rest) > 1 or not isinstance(dtype, torch.dtype):
        return None
    order = tuple(sorted(range(len(shape)), key=lambda dimension: -strides[dimension]))
    size = count * storage_dtype.itemsize
    chunk = Chunk(f"data/{key}", size, dtype, first * dtype.itemsize, order, shape)
    step = 1
    for dimension in reversed(order):
        if shape[dimension] < 1 or (shape[dimension] > 1 and strides[dimension] != step):
            return None
        step *= shape[dimension]
    fits = 0 <= chunk.offset <= size - math.prod(shape) * dtype.itemsize
    return chunk if fits and chunk.format_dtype else None


# The Python one, since a damaged index can make the C one's memo take gigabytes.
class _Unpickler(pickle._Unpickler):
    """Gives the pickle nothing to call but _describe and dict."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name in ("_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            # A new function, since a pickle can set the attributes of what it is given.
            return lambda *arguments: _describe(*arguments)
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return torch.uint8
        if module == "torch" and name.endswith("Storage"):
            return torch.serialization.StorageType(name).dtype  # type: ignore[no-untyped-call]
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a plain tensor")

    def persistent_load(self, saved_id: Any) -> tuple[str, torch.dtype, int]:
        _, dtype, key, _, count = saved_id
        return key, dtype, count


def parse_chunk(data: bytes) -> Chunk | None:
    """None for anything else, which torch can then load or explain."""
    try:
        chunk = _Unpickler(io.BytesIO(data)).load()
    except Exception:
        return None
    return chunk if isinstance(chunk, Chunk) else None
