"""Turns arrays of offsets and sizes into what the C library takes, without a loop over them."""

from __future__ import annotations

import array
import operator
import re
import sys
from typing import Any

from headrace import _native
from headrace._memory import Region, locate_memory

# The count, the offsets, sizes, uniform size and buffer offsets, and where the counts go.
Ranges = tuple[int, int, int, int, int, int]

_ITEM_SIZE = 8
_INTEGER = re.compile(r"(torch\.)?u?int\d+")
_WIDE_INTEGER = re.compile(r"(torch\.)?u?int64")
# From here, huge pages fill much faster than Python's own memory.
_MIN_MAPPED_COUNTS = 1 << 18


def _is_on_gpu(values: Any) -> bool:
    return bool(getattr(values, "is_cuda", False) or hasattr(values, "__cuda_array_interface__"))


def _from_sequence(values: Any, name: str) -> array.array[int]:
    if isinstance(values, array.array) and values.typecode == "q":
        return values
    try:
        return array.array("q", iter(values))
    except OverflowError:
        raise ValueError(f"one of the {name} does not fit in 64 bits") from None
    except TypeError:
        raise TypeError(f"the {name} must be integers") from None


def widen(values: Any, name: str, may_queue_work: bool) -> Any:
    """A one-dimensional, contiguous array of 64-bit integers: `values` itself if it is one."""
    if not hasattr(values, "dtype") and (
        interface := getattr(values, "__cuda_array_interface__", None)
    ):
        if interface["typestr"] not in ("<i8", "<u8") or len(interface["shape"]) != 1:
            raise ValueError(f"the {name} must be 64-bit integers in one dimension")
        return values
    if not hasattr(values, "dtype"):
        return _from_sequence(values, name)
    if len(values.shape) != 1:
        raise ValueError(f"the {name} must have one dimension, not {len(values.shape)}")
    is_numpy = isinstance(values, getattr(sys.modules.get("numpy"), "ndarray", ()))
    kind = values.dtype.name if is_numpy else str(values.dtype)
    if not _INTEGER.fullmatch(kind) and values.shape[0] > 0:
        raise TypeError(f"the {name} must be integers, not {kind}")
    if is_numpy:
        return sys.modules["numpy"].require(values, "int64", "CA")
    is_torch = hasattr(values, "is_contiguous")
    is_contiguous = (
        values.is_contiguous() if is_torch else getattr(values, "strides", None) in (None, (8,))
    )
    if _WIDE_INTEGER.fullmatch(kind) and is_contiguous:
        return values
    if not (is_torch or hasattr(values, "astype")) or (_is_on_gpu(values) and not may_queue_work):
        raise ValueError(f"the {name} must be contiguous 64-bit integers")
    return values.long().contiguous() if is_torch else values.astype("int64", order="C")


def _new_counts(count: int) -> tuple[memoryview, int]:
    size = count * _ITEM_SIZE
    memory = bytearray(size) if count < _MIN_MAPPED_COUNTS else _native.Allocation(size, "cpu")
    return memoryview(memory).cast("q"), locate_memory(memory)[1]


def describe(
    region: Region, offsets: Any, sizes: Any, buf_offsets: Any, has_stream: bool
) -> tuple[Region, Ranges, memoryview | None]:
    """Return a region that also keeps the arrays alive, the ranges, and their counts to be."""
    given = {"offsets": offsets, "sizes": sizes, "buf_offsets": buf_offsets}
    uniform_size = 0
    if len(getattr(sizes, "shape", ())) == 0 and hasattr(sizes, "__index__"):
        uniform_size = operator.index(given.pop("sizes"))
        if not 0 <= uniform_size < 2**63:
            raise ValueError(f"the size must be from 0 to 2^63-1, not {uniform_size}")
    if buf_offsets is None:
        del given["buf_offsets"]
    # A conversion would run on the framework's stream, and not in the order of the one given.
    arrays = {name: widen(values, name, not has_stream) for name, values in given.items()}
    located = {name: locate_memory(values) for name, values in arrays.items()}
    lengths = {name: nbytes // _ITEM_SIZE for name, (_, _, nbytes, _) in located.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the arrays differ in length: {lengths}")
    streams = [located[name][3] for name, values in arrays.items() if _is_on_gpu(values)]
    counts, counts_address = (None, 0) if streams else _new_counts(lengths["offsets"])
    owner, address, nbytes, stream = region
    addresses = {name: place[1] for name, place in located.items()}
    return (
        (
            (owner, located, counts),
            address,
            nbytes,
            stream or (0 if has_stream else max(streams, default=0)),
        ),
        (
            lengths["offsets"],
            addresses["offsets"],
            addresses.get("sizes", 0),
            uniform_size,
            addresses.get("buf_offsets", 0),
            counts_address,
        ),
        counts,
    )
