"""Turns what stands between square brackets into a selection for each dimension."""

import operator
from dataclasses import dataclass
from typing import Any

from headrace._tensors.dtypes import Shape

# The count, start and step, and the address of indices that take their place, or 0.
Axis = tuple[int, int, int, int]


@dataclass(frozen=True, slots=True)
class Selection:
    axes: tuple[Axis, ...]
    shape: Shape
    """The result's, in which integers have dropped dimensions and None has added them."""
    owner: object = None
    """What keeps the indices alive."""


def box(starts: Shape, counts: Shape) -> Selection:
    axes = tuple((count, start, 1, 0) for start, count in zip(starts, counts, strict=True))
    return Selection(axes, counts)


def is_integer(item: Any) -> bool:
    if type(item) is int:
        return True
    is_bool = isinstance(item, bool) or "bool" in str(getattr(item, "dtype", ""))
    return hasattr(item, "__index__") and not is_bool and not getattr(item, "ndim", 0)


def is_basic(key: object) -> bool:
    """Whether it is made of integers, slices, None and an ellipsis alone."""
    items = key if isinstance(key, tuple) else (key,)
    return all(
        item is None or item is ... or isinstance(item, slice) or is_integer(item) for item in items
    )


def select(key: object, shape: Shape) -> Selection:
    """For a basic key, with NumPy's rules."""
    items: list[Any] = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, item in enumerate(items) if item is ...]
    unnamed = len(shape) - sum(item is not None and item is not ... for item in items)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if unnamed < 0:
        raise IndexError(f"too many indices for a tensor of {len(shape)} dimensions")
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * unnamed

    axes: list[Axis] = []
    result = []
    for item in items:
        if item is None:
            result.append(1)
            continue
        size = shape[len(axes)]
        if isinstance(item, slice):
            places = range(*item.indices(size))
            axes.append((len(places), places.start, places.step if len(places) > 1 else 1, 0))
            result.append(len(places))
        elif -size <= (index := operator.index(item)) < size:
            axes.append((1, index % size, 1, 0))
        else:
            raise IndexError(f"index {index} is outside dimension {len(axes)}, which has {size}")
    return Selection(tuple(axes), tuple(result))
