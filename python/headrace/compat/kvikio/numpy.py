"""NumPy's fromfile and tofile, for any array that follows its protocols, such as CuPy's."""

import os
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike

from headrace._native import redact

from .cufile import CuFile


@runtime_checkable
class FileLike(Protocol):
    """An open file. It is opened again by its name, so its position plays no part."""

    def fileno(self) -> int: ...

    @property
    def name(self) -> str: ...


class LikeWrapper:
    """Makes `np.fromfile(path, like=LikeWrapper(array))` call this module's fromfile."""

    def __init__(self, like: object) -> None:
        self._like = like

    def __array_function__(
        self, func: Callable[..., Any], types: object, args: Any, kwargs: Any
    ) -> Any:
        if func is np.fromfile:
            return fromfile(*args, **kwargs, like=self._like)
        return func(*args, **kwargs)


def _path_of(file: str | os.PathLike[str] | FileLike) -> str:
    return os.fspath(file.name if isinstance(file, FileLike) else file)


def fromfile(
    file: str | os.PathLike[str] | FileLike,
    dtype: DTypeLike = float,
    count: int = -1,
    sep: str = "",
    offset: int = 0,
    *,
    like: Any = None,
) -> Any:
    """Read up to `count` items, or all, from `offset` into a new array of the kind of `like`."""
    if sep != "":
        raise NotImplementedError(f"only binary files are read, so sep must be '', not {sep!r}")
    path = _path_of(file)
    try:
        size = os.stat(path).st_size  # noqa: PTH116
    except OSError as error:
        error.filename = redact(path)
        raise
    if offset > size:
        raise ValueError(f"cannot read {path!r} from offset {offset}: it has {size} bytes")
    available = (size - offset) // np.dtype(dtype).itemsize
    shape = (available if count == -1 else min(count, available),)
    array = (
        np.empty(shape, dtype) if like is None else np.empty_like(like, shape=shape, dtype=dtype)
    )
    with CuFile(path) as opened:
        opened.read(array, file_offset=offset)
    return array


def tofile(ary: Any, file: str | os.PathLike[str] | FileLike) -> None:
    """Replace the file's contents with the array's items, in C order."""
    # Before the open, so that a bad array costs nobody their file.
    contiguous = np.ascontiguousarray(ary, like=ary)
    if contiguous.dtype.hasobject:
        raise ValueError("the array holds Python objects, not plain data")
    with CuFile(_path_of(file), "w") as opened:
        opened.write(contiguous)
