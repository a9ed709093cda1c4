"""Makes the mapped tensors of some safetensors files lazy, and does their reads."""

import functools
import weakref
from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor

from headrace._file_list import Path
from headrace._memory import locate_memory
from headrace._tensors.arrays import form_of, is_packed, is_plain
from headrace._tensors.casts import casts_alike, has_nan
from headrace._tensors.dtypes import FRAMEWORK_NAMES
from headrace._tensors.guessing import Guesser
from headrace._tensors.lazy import Origin
from headrace._tensors.mapped import sight
from headrace._tensors.strides import Part, place_view

# The most that is set aside for a copy which a read cannot make in place.
_PIECE_SIZE = 64 << 20


def _can_fill(target: Tensor, view: Tensor) -> bool:
    return (
        # ROCm's tensors also call themselves CUDA's.
        (target.is_cpu or (target.is_cuda and not torch.version.hip))
        and is_plain(target)
        and target.shape == view.shape
        and casts_alike(view.dtype, target.dtype)
        and not (target.requires_grad and torch.is_grad_enabled())
    )


class LazyReader:
    """For one of `ranks` processes that each load a share of the files. Thread-safe.

    It reads ahead to `device`, expecting the files in the order given and the tensors of each in
    the order of their names. Any other order is only slower. A copy is complete when it returns.
    """

    def __init__(self, paths: Iterable[Path], device: torch.device, ranks: int = 1) -> None:
        self._files = {seen.open(): seen for seen in map(sight, paths)}
        self._tensors = [
            (file, file.indices[name]) for file in self._files for name in sorted(file.names)
        ]
        names = [file.names[index] for file, index in self._tensors]
        counts = Counter(names)
        # Of a name that is in two files, a mapped tensor does not say which it came from.
        self._places = {name: place for place, name in enumerate(names) if counts[name] == 1}
        self._device = device
        self._guesser = Guesser(self._tensors, device, ranks)
        self._origins: weakref.WeakSet[Origin] = weakref.WeakSet()

    def make_lazy(self, name: str, mapped: Tensor) -> Tensor:
        """`mapped` is the tensor of that name as the safetensors package gave it.

        Use only the result from then on. It is `mapped` itself if that does not match the files.
        """
        place = self._places.get(name)
        if place is None or type(mapped) is not Tensor or not mapped.is_cpu:
            return mapped
        file, index = self._tensors[place]
        stored_form = FRAMEWORK_NAMES.get(file.dtypes[index]), file.shapes[index]
        # Memory that PyTorch can resize is its own, so those values were computed and not mapped.
        if form_of(mapped) != stored_form or mapped.untyped_storage().resizable():
            return mapped
        # A file that has since been replaced is not the one that was mapped.
        if not is_packed(mapped) or not self._files[file].is_current():
            return mapped
        origin = Origin(mapped, functools.partial(self._copy, place, mapped))
        self._origins.add(origin)
        return origin.adopt(mapped[...])

    def close(self) -> None:
        """Frees what was read ahead. The tensors that are still held become plain ones."""
        for origin in list(self._origins):
            origin.make_plain()
        self._guesser.close()

    def _copy(self, place: int, mapped: Tensor, target: Tensor, view: Tensor) -> bool:
        if not _can_fill(target, view):
            return False
        file, index = self._tensors[place]
        start = view.data_ptr() - mapped.data_ptr()
        placing = place_view(
            file.shapes[index], mapped.itemsize, start, view.shape, view.stride(), view.itemsize
        )
        if placing is None:
            return False
        part, strides, is_in_order = placing
        is_in_place = is_in_order and target.dtype == view.dtype and is_packed(target)
        if not is_in_place and part.nbytes > _PIECE_SIZE:
            outermost = max(range(view.ndim), key=lambda i: (view.shape[i] > 1, strides[i]))
            count = -(-part.nbytes // _PIECE_SIZE)
            pieces = zip(target.chunk(count, outermost), view.chunk(count, outermost), strict=True)
            return all(self._copy(place, mapped, *piece) for piece in pieces)

        packed = self._guesser.take(place, part) if target.device == self._device else None
        if packed is None and is_in_place:
            self._read(place, part, target)
            torch.autograd.graph.increment_version(target)
            return True
        if packed is None:
            packed = torch.empty(part.nbytes, dtype=torch.uint8, device=target.device)
            self._read(place, part, packed)
        values = packed.view(view.dtype).as_strided(view.shape, strides)
        # The bits of a NaN after a cast depend on the device and the layout.
        if target.dtype != view.dtype and has_nan(values):
            return False
        target.copy_(values)
        if target.is_cuda:
            # A copy from the host is complete for every stream, and so must this one be.
            torch.cuda.current_stream(target.device).synchronize()
        return True

    def _read(self, place: int, part: Part, target: Tensor) -> None:
        file, index = self._tensors[place]
        _owner, address, nbytes, stream = locate_memory(target, will_fill=True)
        file.read([(index, address, nbytes, stream, part.axes)])
