"""Finds the selection that holds the bytes of a strided view."""

import functools
import math
from typing import NamedTuple

from headrace._tensors.dtypes import Shape
from headrace._tensors.indexing import Axis


class Part(NamedTuple):
    """Some of a stored tensor's elements. A read packs them in the file's order."""

    axes: tuple[Axis, ...]
    nbytes: int


class Placing(NamedTuple):
    part: Part
    strides: Shape
    """Those that make the view out of the packed part, in the view's elements."""
    is_in_order: bool
    """Whether the packed part is the view in C order."""


def whole(shape: Shape, nbytes: int) -> Part:
    return Part(tuple((size, 0, 1, 0) for size in shape), nbytes)


# A model's layers repeat the same few views.
@functools.lru_cache(maxsize=4096)
def place_view(
    stored_shape: Shape, stored_width: int, start: int, shape: Shape, strides: Shape, width: int
) -> Placing | None:
    """None if no selection holds just its bytes, each once, or if it has none.

    `start` and the widths of the elements are in bytes, and `strides` in the view's elements.
    """
    nbytes = math.prod(shape) * width
    if not nbytes or not 0 <= start < math.prod(stored_shape) * stored_width:
        return None
    order = sorted((i for i, size in enumerate(shape) if size > 1), key=strides.__getitem__)
    runs = _join([(width, 1), *((shape[i], strides[i] * width) for i in order)])
    # An element's bytes count as one more dimension, so that the two types may differ.
    axes = _fit((*stored_shape, stored_width), start, runs)
    if axes is None or axes[-1][0] != stored_width:
        return None
    packed, stride = [1] * len(shape), 1
    for i in order:
        packed[i], stride = stride, stride * shape[i]
    is_in_order = order == sorted(order, reverse=True)
    return Placing(Part(axes[:-1], nbytes), tuple(packed), is_in_order)


def _join(runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Makes one of each two (count, stride) of which the second continues the first."""
    joined = runs[:1]
    for count, stride in runs[1:]:
        last_count, last_stride = joined[-1]
        if stride == last_count * last_stride:
            joined[-1] = last_count * count, last_stride
        else:
            joined.append((count, stride))
    return joined


def _fit(shape: Shape, start: int, runs: list[tuple[int, int]]) -> tuple[Axis, ...] | None:
    """Gives each dimension at most one of the runs, which are listed from the innermost."""
    runs = [run for run in reversed(runs) if run[0] > 1]
    axes: list[Axis] = []
    unit = 1
    for size in reversed(shape):
        count, first, step = 1, start // unit % size, 1
        if runs and runs[-1][1] < unit * size:
            count, stride = runs.pop()
            step, rest = divmod(stride, unit)
            if rest or not step:
                return None
            if first + (count - 1) * step >= size:
                # It can go on in the next dimension only if it takes the same places in each row.
                if size % step or first >= step or count % (size // step):
                    return None
                runs.append((count // (size // step), unit * size))
                count = size // step
        axes.append((count, first, step if count > 1 else 1, 0))
        unit *= size
    return None if runs else tuple(reversed(axes))
