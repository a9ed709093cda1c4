"""Casts between PyTorch's floats of 16 and 32 bits on a GPU, to the bits that a CPU would give.

Both round to the nearest even number, but each has its own bits for a NaN.
"""

import functools
import operator
from typing import Any

from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.dtypes import Shape
from headrace._tensors.filling import cut_into_pieces
from headrace._tensors.frameworks import Allocator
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
    """A tensor that is read in pieces, each of which is cast and dropped as it arrives."""

    def __init__(self, reader: ReadAhead, dtype: Any) -> None:
        self._reader = reader
        self._dtype = dtype
        self._pieces: list[Wanted] = []
        self._result: Any = None

    def add(
        self, checkpoint: Checkpoint, index: int, allocator: Allocator, size: int, will_stay: bool
    ) -> None:
        """Have the reader read it, about `size` bytes at a time."""
        _, shape, nbytes = checkpoint.spec(index)
        wanted = functools.partial(Wanted, checkpoint, index, allocator, will_stay=will_stay)
        if nbytes <= size:
            self._pieces = [wanted(convert=self._cast_whole)]
        else:
            self._pieces = [
                wanted(box(starts, counts), convert=functools.partial(self._place, shape, starts))
                for starts, counts in cut_into_pieces(shape, nbytes, size)
            ]
        for piece in self._pieces:
            self._reader.add(piece)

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

    def _cast_whole(self, tensor: Any) -> None:
        self._result = tensor.to(self._dtype)

    def _place(self, shape: Shape, starts: Shape, piece: Any) -> None:
        if self._result is None:
            self._result = piece.new_empty(shape, dtype=self._dtype)
        self._result[tuple(map(slice, starts, map(operator.add, starts, piece.shape)))] = piece
