"""Tensors for the tests that compare a load with PyTorch's own."""

import math

import pytest
import torch
from torch.utils._pytree import tree_map_only

from headrace._tensors.dtypes import FORMAT_NAMES

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
DTYPES = [getattr(torch, name) for name in FORMAT_NAMES]


def random_tensor(shape, dtype):
    """Of any bits, NaNs included."""
    limit = 2 if dtype is torch.bool else 256
    count = math.prod(shape) * dtype.itemsize
    storage = torch.randint(limit, (count,), dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=dtype).set_(storage, 0, shape)


def bits_of(tensor):
    """Of its values, in C order."""
    packed = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
    return bytes(packed.untyped_storage())


class Wrapper(torch.Tensor):
    """A subclass that has no memory of its own, as those of quantization libraries are."""

    def __new__(cls, inner):
        return cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda each: each.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, function(*args, **kwargs))
