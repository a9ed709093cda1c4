"""Finds PyTorch tensors that are views of one another, as tied weights are."""

from collections.abc import Container, Hashable, Mapping
from typing import Any

from headrace._tensors.arrays import check_is_plain, framework_of


def _has_address(array: Any) -> bool:
    try:
        check_is_plain(array)
    except ValueError:
        return False
    return framework_of(array) == "torch" and bool(array.numel() and array.data_ptr())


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
            last = sum(
                (size - 1) * step for size, step in zip(array.shape, array.stride(), strict=True)
            )
            length = (last + 1) * array.element_size()
            cannot_cover = name not in candidates or length != array.nbytes
            spans.append((str(array.device), array.data_ptr(), -length, cannot_cover, name))
    found = {}
    cover_device, cover_end, cover = "", 0, ""
    for device, start, negative_length, cannot_cover, name in sorted(spans):
        if device == cover_device and start - negative_length <= cover_end:
            found[name] = cover
        elif not cannot_cover:
            cover_device, cover_end, cover = device, start - negative_length, name
    return found
