"""An open checkpoint of any format."""

from __future__ import annotations

import copy
import errno
import functools
import math
import os
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from headrace import _native
from headrace._errors import FormatError
from headrace._file_list import Path
from headrace._log import follow_level
from headrace._memory import locate_memory
from headrace._remote import current_remote
from headrace._report import Report
from headrace._request import Request
from headrace._settings import current_override
from headrace._tensors.dtypes import Shape
from headrace._tensors.frameworks import Allocator, Spec
from headrace._tensors.indexing import Axis, Selection

# The values of hr_format, of a tensor's flags, and of a read's.
SAFETENSORS = 0
NPY = 1
RAW = 2
TORCH = 3
FORTRAN_ORDER = 1
BIG_ENDIAN = 2
PACKED = 8
UNOPENED = 16
KEEP_BYTE_ORDER = 1
NO_PINNING = 2

# The tensor's index, the address, the capacity, the stream and the selection.
Read = tuple[int, int, int, int, tuple[Axis, ...] | None]
# A tensor's name, and the dtype, the shape and the offset in bytes of what lies in it.
View = tuple[str, str, Shape, int]


class NoSuchTensorError(FormatError, KeyError):
    """What both a mapping's users and the stock package's would catch."""

    __str__ = ValueError.__str__


class Checkpoint:
    """Its files stay open until the last reference to it is gone. Thread-safe."""

    read_flags = 0
    """Every read has these."""

    def __init__(
        self,
        path: Path,
        file_format: int = SAFETENSORS,
        archives: list[tuple[int, int]] | None = None,
        *,
        may_outline: bool = False,
    ) -> None:
        """`archives` are the offsets and sizes of torch.save archives that lie in the file."""
        follow_level()
        self.path = _native.redact(os.fspath(path))
        self.is_remote = _native.is_url(os.fspath(path))
        self._options = options = current_override.get(), current_remote.get()
        if may_outline:
            self._adopt(_native.open_outline(os.fspath(path), *options))
        else:
            self._adopt(_native.open_checkpoint(os.fspath(path), file_format, archives, *options))

    def _adopt(self, opened: _native.Opened) -> None:
        self._handle, columns, self.missing_files, pairs, self.descr = opened
        self.names, self.dtypes, self.shapes, self.sizes, self.flags = columns
        self.metadata = None if pairs is None else dict(pairs)

    def _derive(self, opened: _native.Opened) -> Checkpoint:
        derived = copy.copy(self)
        vars(derived).pop("indices", None)
        derived._adopt(opened)
        return derived

    def view(self, views: list[View]) -> Checkpoint:
        """One that has those tensors, which are in this one's order."""
        return self._derive(_native.view_checkpoint(self._handle, self.path, views))

    @property
    def is_outline(self) -> bool:
        """Whether only its tensors' names are known."""
        return bool(self.flags and self.flags[0] & UNOPENED)

    def open_shards(self, index: int = -1) -> Checkpoint:
        """Of an outline: the shard with that tensor, or all."""
        return self._derive(_native.open_shards(self._handle, self.path, index, *self._options))

    @functools.cached_property
    def indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def index_of(self, name: str) -> int:
        if name not in self.indices:
            raise NoSuchTensorError(f"{self.path!r} does not contain tensor {name!r}")
        self._check_present(self.indices[name])
        return self.indices[name]

    def _check_present(self, index: int) -> None:
        if index in self.missing_files:
            cause = f"{os.strerror(errno.ENOENT)} (the shard of tensor {self.names[index]!r})"
            raise FileNotFoundError(errno.ENOENT, cause, self.missing_files[index])

    def spec(self, index: int, selection: Selection | None = None) -> Spec:
        self._check_present(index)
        dtype, shape, nbytes = self.dtypes[index], self.shapes[index], self.sizes[index]
        if selection is None:
            return dtype, shape, nbytes
        return (
            dtype,
            selection.shape,
            nbytes * math.prod(selection.shape) // max(math.prod(shape), 1),
        )

    def allocate(self, allocator: Allocator, specs: list[Spec]) -> list[Any]:
        try:
            return allocator.allocate(specs)
        except ValueError as error:
            raise ValueError(f"cannot load {self.path!r}: {error}") from None

    def read(
        self, reads: list[Read], progress: Callable[[int], object] | None = None, flags: int = 0
    ) -> Report:
        override, flags = current_override.get(), flags | self.read_flags
        return Report(
            *_native.read_tensors(self._handle, self.path, reads, flags, override, progress, None)
        )

    def submit(self, reads: list[Read], arrays: list[Any]) -> Request:
        """The request keeps the arrays alive."""
        override, flags, memory = current_override.get(), self.read_flags, tuple(arrays)
        return Request(
            _native.read_tensors(self._handle, self.path, reads, flags, override, None, memory)
        )

    def read_bytes(self, indices: Sequence[int]) -> tuple[list[bytes], Report]:
        """Whole tensors, in one read."""
        bounds = list(accumulate((self.sizes[index] for index in indices), initial=0))
        memory = memoryview(bytearray(bounds[-1]))
        address = locate_memory(memory, will_fill=True)[1]
        starts = zip(indices, bounds, strict=False)
        report = self.read([(i, address + start, self.sizes[i], 0, None) for i, start in starts])
        return [bytes(memory[start:end]) for start, end in pairwise(bounds)], report

    def read_new(
        self, allocator: Allocator, index: int, selection: Selection | None = None
    ) -> tuple[Any, Report]:
        """One tensor, or a part of it, in a new array."""
        spec = self.spec(index, selection)
        (array,) = self.allocate(allocator, [spec])
        axes = None if selection is None else selection.axes
        report = self.read([(index, allocator.address(array), spec[2], allocator.stream(), axes)])
        return allocator.finish(array), report
