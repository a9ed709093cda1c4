"""Casts between PyTorch's floats of 16 and 32 bits on a GPU, to the bits that a CPU would give.

Both round to the nearest even number, but each has its own bits for a NaN.
"""

import functools
import math
import operator
from typing import Any

from headrace._tensors.dtypes import FORMAT_NAMES, Shape
from headrace._tensors.filling import cut_into_pieces
from headrace._tensors.indexing import box
from headrace._tensors.read_ahead import ReadAhead, Wanted

_CASTABLE = {"torch.float16", "torch.bfloat16", "torch.float32"}


def casts_alike(source: Any, target: Any) -> bool:
    """Whether every number gets the same bits on a GPU as on a CPU."""
    return source == target or {str(source), str(target)} <= _CASTABLE


def has_nan(tensor: Any) -> bool:
    # The maximum is a NaN if any element is, and needs no array of flags.
    return bool(tensor.numel() and tensor.amax().isnan())


def unless_nan(tensor: Any) -> Any:
    return None if has_nan(tensor) else tensor


class Cast:
    """A tensor that `reader` reads about `piece_size` bytes at a time, each cast as it arrives."""

    def __init__(self, reader: ReadAhead, whole: Wanted, dtype: Any, piece_size: int) -> None:
        self._reader = reader
        _, shape, nbytes = whole.spec
        target_name = FORMAT_NAMES[str(dtype).removeprefix("torch.")]
        spec = target_name, shape, math.prod(shape) * dtype.itemsize
        self._allocate = functools.partial(whole.allocator.allocate, [spec])
        # Now, since later it would land in the holes that the library's fusing of weights leaves.
        self._result: Any = self._allocate()[0] if whole.will_stay else None
        piece = functools.partial(
            Wanted, whole.checkpoint, whole.index, whole.allocator, will_stay=whole.will_stay
        )
        if nbytes <= piece_size:
            self._pieces = [piece(convert=functools.partial(self._place, ()))]
        else:
            self._pieces = [
                piece(box(starts, counts), convert=functools.partial(self._place, starts))
                for starts, counts in cut_into_pieces(shape, nbytes, piece_size)
            ]
        for each in self._pieces:
            reader.add(each)

    def take(self) -> Any:
        """None if it has a NaN."""
        for piece in self._pieces:
            self._reader.take(piece)
        result = self._result
        self.drop()
        return unless_nan(result)

    def drop(self) -> None:
        self._result = None
        self._pieces = []

    def _place(self, starts: Shape, piece: Any) -> None:
        if self._result is None:
            (self._result,) = self._allocate()
        ends = map(operator.add, starts, piece.shape)
        (self._result[tuple(map(slice, starts, ends))] if starts else self._result).copy_(piece)
