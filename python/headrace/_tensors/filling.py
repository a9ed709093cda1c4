"""Reads tensors into arrays that exist already."""

import math
import operator
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from headrace._memory import locate_memory
from headrace._report import Report, combine
from headrace._tensors.arrays import check_is_plain, form_of, framework_of, is_packed
from headrace._tensors.checkpoint import Checkpoint, Read
from headrace._tensors.dtypes import PACKED_BITS, Shape, framework_form
from headrace._tensors.frameworks import allocator_beside
from headrace._tensors.indexing import Selection, box
from headrace._tensors.progress import Meter, Progress

# For an array that a read cannot fill in place. Two pieces exist at a time.
_PIECE_SIZE = 16 << 20


@dataclass(slots=True)
class Filling:
    index: int
    array: Any
    part: Selection | None = None
    """A box of the tensor, or None for all of it."""


def _check(checkpoint: Checkpoint, filling: Filling, may_cast: bool) -> bool:
    """Return whether it can be filled in place."""
    array = filling.array
    check_is_plain(array)
    framework = framework_of(array)
    if framework == "jax":
        raise ValueError("JAX's arrays cannot be changed")
    if framework == "numpy" and not array.flags.writeable:
        raise ValueError("it is read-only")
    if framework == "torch" and array.is_meta:
        raise ValueError("it is on the meta device, and has no memory")
    dtype, stored_shape, _ = checkpoint.spec(filling.index, filling.part)
    name, shape = form_of(array)
    stored_name, stored_shape = framework_form(dtype, stored_shape, name != "uint8")
    if shape != stored_shape:
        raise ValueError(f"its shape is {list(shape)}, and the file's is {list(stored_shape)}")
    is_in_place = name == stored_name and is_packed(array)
    can_copy = framework is not None and dtype not in PACKED_BITS
    if name != stored_name and not (may_cast and can_copy):
        hint = "; cast=True converts it" if can_copy else ""
        raise ValueError(f"its dtype is {name}, and the file's is {stored_name}{hint}")
    if not is_in_place and not can_copy:
        raise ValueError("it is not C-contiguous")
    return is_in_place


def cut_into_pieces(
    shape: Shape, nbytes: int, piece_size: int | None = None
) -> Iterator[tuple[Shape, Shape]]:
    """The starts and the counts of boxes that make up such a tensor."""
    piece_size = piece_size or _PIECE_SIZE
    # The first dimension that is long enough, whose pieces are the fewest stretches of the file.
    axis = next((axis for axis, size in enumerate(shape) if size * piece_size >= nbytes), 0)
    length = shape[axis] if shape else 1
    step = max(1, length * piece_size // max(nbytes, 1))
    for first in range(0, length if math.prod(shape) else 0, step):
        count = min(step, length - first)
        yield (
            tuple(first * (i == axis) for i in range(len(shape))),
            tuple(count if i == axis else size for i, size in enumerate(shape)),
        )


def pieces_of(checkpoint: Checkpoint, filling: Filling) -> Iterator[tuple[Selection, Any]]:
    """Each piece's box in the stored tensor, and its index in the array."""
    _, shape, nbytes = checkpoint.spec(filling.index, filling.part)
    origin = tuple(axis[1] for axis in filling.part.axes) if filling.part else (0,) * len(shape)
    for starts, counts in cut_into_pieces(shape, nbytes):
        place = tuple(map(slice, starts, map(operator.add, starts, counts))) or ...
        yield box(tuple(map(operator.add, origin, starts)), counts), place


def _fill_by_pieces(checkpoint: Checkpoint, filling: Filling) -> list[Report]:
    framework = framework_of(filling.array) or ""
    array = filling.array.detach() if framework == "torch" else filling.array
    allocator = allocator_beside(array, framework)
    reports = []
    for part, place in pieces_of(checkpoint, filling):
        piece, report = checkpoint.read_new(allocator, filling.index, part)
        array[place] = piece
        reports.append(report)
    return reports


def finish_copies(arrays: list[Any]) -> None:
    """A completed read is visible to every stream, and so must these be."""
    for array in arrays:
        if framework_of(array) == "torch" and array.is_cuda:
            sys.modules["torch"].cuda.current_stream(array.device).synchronize()
        elif framework_of(array) == "cupy":
            sys.modules["cupy"].cuda.get_current_stream(array.device.id).synchronize()


def plan_fillings(
    checkpoint: Checkpoint, fillings: list[Filling], may_cast: bool
) -> tuple[list[Read], list[Any], list[Filling]]:
    """The reads of what can be filled in place, the owners of that memory, and the others."""
    reads: list[Read] = []
    owners, others = [], []
    for filling in fillings:
        try:
            if _check(checkpoint, filling, may_cast):
                owner, address, nbytes, stream = locate_memory(filling.array, will_fill=True)
                axes = filling.part.axes if filling.part else None
                reads.append((filling.index, address, nbytes, stream, axes))
                owners.append(owner)
            else:
                others.append(filling)
        except (TypeError, ValueError) as error:
            name = checkpoint.names[filling.index]
            raise type(error)(f"cannot load {checkpoint.path!r} into {name!r}: {error}") from None
    tensors = [each.array for each in fillings if framework_of(each.array) == "torch"]
    if tensors:
        # So that a backward pass which saved the old values fails rather than use the new.
        sys.modules["torch"].autograd.graph.increment_version(tensors)
    return reads, owners, others


def fill(
    checkpoint: Checkpoint, fillings: list[Filling], may_cast: bool, progress: Progress = False
) -> Report:
    """Nothing is changed unless every array fits."""
    started = time.perf_counter()
    reads, _owners, others = plan_fillings(checkpoint, fillings, may_cast)
    total = sum(checkpoint.spec(each.index, each.part)[2] for each in fillings)
    # Not from the reports, which count a packed file's stored bytes.
    sizes = [checkpoint.spec(each.index, each.part)[2] for each in others]
    with Meter(progress, total, checkpoint.path) as meter:
        reports = [checkpoint.read(reads, meter.callback)]
        done = total - sum(sizes)
        for filling, nbytes in zip(others, sizes, strict=True):
            reports += _fill_by_pieces(checkpoint, filling)
            done += nbytes
            meter.update(done)
    finish_copies([filling.array for filling in others])
    return combine(reports, time.perf_counter() - started)
