"""Compares what a checkpoint has for tensors that are tied in the model, before any is filled."""

import sys
from collections.abc import Mapping
from typing import Any

from headrace._tensors import ties
from headrace._tensors.arrays import framework_of
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.dtypes import PACKED_BITS
from headrace._tensors.filling import Filling, cut_into_pieces, fill
from headrace._tensors.frameworks import allocator_for
from headrace._tensors.indexing import box


def find_conflict(checkpoint: Checkpoint, arrays: Mapping[str, Any]) -> list[str]:
    """Names that share memory but have different values in the checkpoint, which has them all.

    Values are compared bit for bit, in the type that the array would hold them in.
    """
    firsts: dict[object, str] = {}
    for name, array in arrays.items():
        first = firsts.setdefault(ties.identity(array), name)
        indices = checkpoint.indices[first], checkpoint.indices[name]
        if first != name and not _are_equal(checkpoint, indices, array):
            return [first, name]
    groups = ties.overlapping({name: arrays[name] for name in firsts.values()})
    return next((list(group) for group in groups if not _fit_together(checkpoint, group)), [])


def _bits_of(tensor: Any) -> Any:
    """In words where they fit, which PyTorch compares much faster than bytes."""
    torch = sys.modules["torch"]
    bits = tensor.contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)
    return bits if bits.numel() % 8 or bits.storage_offset() % 8 else bits.view(torch.int64)


def _are_equal(checkpoint: Checkpoint, indices: tuple[int, int], array: Any) -> bool:
    """A piece at a time, since tied weights are often a model's largest."""
    (dtype, shape, nbytes), (other_dtype, other_shape, _) = map(checkpoint.spec, indices)
    framework = framework_of(array)
    is_packed = dtype in PACKED_BITS or other_dtype in PACKED_BITS
    converts = dtype != other_dtype
    if shape != other_shape or (converts and (is_packed or framework is None)):
        return False
    if framework == "torch":
        allocator = allocator_for("torch", array.device if array.is_cuda else "cpu")
    else:
        allocator = allocator_for("numpy", "cpu")
    for part in [None] if is_packed else [box(*each) for each in cut_into_pieces(shape, nbytes)]:
        pieces = [checkpoint.read_new(allocator, index, part)[0] for index in indices]
        if framework == "torch":
            one, other = (_bits_of(p.to(array.dtype) if converts else p) for p in pieces)
        else:
            one, other = ((p.astype(array.dtype) if converts else p).tobytes() for p in pieces)
        if not (one.equal(other) if framework == "torch" else one == other):
            return False
    return True


def _fit_together(checkpoint: Checkpoint, views: dict[str, Any]) -> bool:
    """Load stand-ins that overlap as the views do, and see whether loading one again changes it."""
    torch = sys.modules["torch"]
    spans = [ties.span_of(view) for view in views.values()]
    first = min(start for start, _ in spans)
    first -= first % max(view.element_size() for view in views.values())
    memory = torch.empty(max(end for _, end in spans) - first, dtype=torch.uint8, device="cpu")
    fillings = []
    for (name, view), (start, end) in zip(views.items(), spans, strict=True):
        span = memory[start - first : end - first].view(view.dtype)
        stand_in = span.as_strided(view.shape, view.stride())
        fillings.append(Filling(checkpoint.indices[name], stand_in))
    fill(checkpoint, fillings, may_cast=True)
    for filling in fillings:
        before = _bits_of(filling.array).clone()
        fill(checkpoint, [filling], may_cast=True)
        if not before.equal(_bits_of(filling.array)):
            return False
    return True
