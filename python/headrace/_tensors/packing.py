"""Cuts PyTorch's small GPU tensors from shared blocks.

PyTorch gets 2 MiB at a time from CUDA for tensors of up to 1 MiB. That takes longer than reading
them does, and wastes up to a third of the memory.
"""

import contextlib
import weakref
from collections.abc import Iterable
from typing import Any

from headrace._tensors.frameworks import Spec, TorchAllocator, rounded, torch_form

_SMALL = 1 << 20
_BLOCK = 8 << 20
# Fewer cost PyTorch about ten milliseconds.
_MANY_BYTES = 256 << 20

# Blocks that were dropped while a graph was being captured, when nothing may wait for the GPU.
_unreleased: list[Any] = []


def has_many_small(sizes: Iterable[int]) -> bool:
    return sum(size for size in sizes if size <= _SMALL) >= _MANY_BYTES


def _release(torch: Any, block: Any) -> None:
    """Wait before the block is reused, since record_stream does nothing for a part of one."""
    if not block.is_cuda or not torch.cuda.is_initialized():
        return
    _unreleased.append(block)
    with contextlib.suppress(IndexError):
        while not torch.cuda.is_current_stream_capturing():
            dropped = _unreleased.pop()
            torch.cuda.synchronize(dropped.device)


class PackingAllocator(TorchAllocator):
    """Each tensor has a storage of its own. Views would be saved whole, or be taken for ties."""

    def allocate(self, specs: list[Spec]) -> list[Any]:
        if not self.is_on_gpu:
            return super().allocate(specs)
        sizes: list[int] = []
        places: list[tuple[int, int] | None] = []
        for _, _, nbytes in specs:
            if not 0 < nbytes <= _SMALL:
                places.append(None)
                continue
            if not sizes or sizes[-1] + nbytes > _BLOCK:
                sizes.append(0)
            places.append((len(sizes) - 1, sizes[-1]))
            sizes[-1] += rounded(nbytes)
        others = [spec for spec, place in zip(specs, places, strict=True) if place is None]
        arrays = iter(super().allocate([*(("U8", (size,), size) for size in sizes), *others]))
        blocks = [self._share(next(arrays)) for _ in sizes]
        return [
            next(arrays) if place is None else self._cut(blocks[place[0]], place[1], *spec)
            for spec, place in zip(specs, places, strict=True)
        ]

    def _share(self, block: Any) -> Any:
        storage = block.untyped_storage()[:]
        weakref.finalize(storage, _release, self._torch, block).atexit = False
        return storage

    def _cut(self, block: Any, start: int, dtype: str, shape: tuple[int, ...], nbytes: int) -> Any:
        kind, shape = torch_form(self._torch, dtype, shape)
        tensor = self._torch.empty(0, dtype=kind, device=self._device)
        return tensor.set_(block[start : start + nbytes], 0, shape)
