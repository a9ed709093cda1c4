"""Finds PyTorch tensors that are views of one another, as tied weights are."""

import sys
from collections.abc import Container, Hashable, Mapping
from typing import Any

from headrace._tensors.arrays import framework_of, is_plain
from headrace._tensors.dtypes import Shape


def _has_address(array: Any) -> bool:
    if framework_of(array) != "torch" or sys.modules["torch"].nn.parameter.is_lazy(array):
        return False
    return is_plain(array) and not array.is_meta and bool(array.numel() and array.data_ptr())


def has_shape(array: Any, shape: Shape) -> bool:
    """Whether it is a tensor with memory, and of this shape."""
    return _has_address(array) and array.shape == shape


def span_of(tensor: Any) -> tuple[int, int]:
    """The address of its first byte, and the one after its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def identity(array: Any) -> Hashable:
    """The same for two arrays that are the very same view."""
    if not _has_address(array):
        return id(array)
    return array.device, array.data_ptr(), array.dtype, array.shape, array.stride()


def covered(arrays: Mapping[str, Any], candidates: Container[str]) -> dict[str, str]:
    """For each tensor whose bytes all belong to one of the candidates too, that one's name."""
    spans = []
    for name, array in arrays.items():
        if _has_address(array):
            start, end = span_of(array)
            cannot_cover = name not in candidates or end - start != array.nbytes
            spans.append((str(array.device), start, start - end, cannot_cover, name))
    found = {}
    cover_device, cover_end, cover = "", 0, ""
    for device, start, negative_length, cannot_cover, name in sorted(spans):
        if device == cover_device and start - negative_length <= cover_end:
            found[name] = cover
        elif not cannot_cover:
            cover_device, cover_end, cover = device, start - negative_length, name
    return found


def overlapping(arrays: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The groups of two or more tensors whose spans reach into one another."""
    spans = [(str(a.device), *span_of(a), name) for name, a in arrays.items() if _has_address(a)]
    groups: list[dict[str, Any]] = []
    group_device, group_end = "", 0
    for device, start, end, name in sorted(spans):
        if device != group_device or start >= group_end:
            groups.append({})
            group_device, group_end = device, end
        groups[-1][name] = arrays[name]
        group_end = max(group_end, end)
    return [group for group in groups if len(group) > 1]
