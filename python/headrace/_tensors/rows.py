"""Selects rows of a tensor by a list of their numbers."""

import array as _array
import sys
from typing import Any

from headrace._memory import locate_memory
from headrace._ranges import widen
from headrace._tensors.arrays import check_is_plain, framework_of
from headrace._tensors.dtypes import Shape
from headrace._tensors.indexing import Selection, is_integer, select


def select_rows(rows: Any, rest: tuple[object, ...], shape: Shape, subject: str) -> Selection:
    """As tensor[rows, *rest], where `rest` is a basic key. `subject` names it in an IndexError."""
    indices = _as_indices(rows, shape[0], subject)
    owner, address, _, _ = locate_memory(indices)
    row = select(rest, shape[1:])
    return Selection(((len(indices), 0, 1, address), *row.axes), (len(indices), *row.shape), owner)


def rows_in(item: Any, count: int) -> Any:
    """The rows that an index picks of `count`, if it is a flat list or mask, and otherwise None."""
    if isinstance(item, list):
        if len(item) == count and all(isinstance(each, bool) for each in item):
            return [row for row, is_picked in enumerate(item) if is_picked]
        return item if all(map(is_integer, item)) else None
    if framework_of(item) is None or item.ndim != 1:
        return None
    kind = str(item.dtype)
    if "bool" in kind:
        return rows_in(item.tolist(), count) if len(item) == count else None
    return item if "int" in kind and kind != "torch.uint8" else None  # PyTorch's old kind of mask


def _as_indices(rows: Any, count: int, subject: str) -> Any:
    """On the host, as 64-bit integers from 0 up to `count`."""
    check_is_plain(rows)
    framework = framework_of(rows)
    if framework in ("torch", "cupy"):
        rows = rows.cpu() if framework == "torch" else rows.get()
    elif framework == "jax":
        rows = sys.modules["numpy"].asarray(rows)
    elif framework is None:
        rows = list(rows)
        if not all(map(is_integer, rows)):
            raise TypeError("the rows must be integers")
    is_unsigned = "uint" in str(getattr(rows, "dtype", ""))
    rows = widen(rows, "rows", True)
    if not len(rows):
        return rows
    is_list = isinstance(rows, _array.array)
    if framework == "torch":
        rows = rows.view(sys.modules["torch"].int64)
    low, high = (min(rows), max(rows)) if is_list else (int(rows.min()), int(rows.max()))
    if low < (0 if is_unsigned else -count) or high >= count:
        bad = high if high >= count else low % 2**64 if is_unsigned else low
        raise IndexError(f"row {bad} is outside {subject}, which has {count}")
    if low >= 0:
        return rows
    return _array.array("q", (row % count for row in rows)) if is_list else rows % count
