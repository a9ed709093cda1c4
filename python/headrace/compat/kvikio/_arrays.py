"""What KvikIO needs to know of an array. Headrace finds its address and its stream."""

import math
from types import SimpleNamespace
from typing import Any

from ._arguments import to_integer, to_unsigned


def measure(buf: Any) -> tuple[object, int]:
    """The same memory in C order, if it is in Fortran order, and its size in bytes."""
    dimensions = getattr(buf, "ndim", None)
    nbytes = getattr(buf, "nbytes", None)
    if dimensions is not None and nbytes is not None:
        if dimensions < 2:
            return buf, nbytes
        if hasattr(buf, "permute"):  # PyTorch
            return buf if buf.is_contiguous() else buf.permute(*range(dimensions)[::-1]), nbytes
        flags: Any = getattr(buf, "flags", None)
        if hasattr(flags, "c_contiguous"):  # NumPy and CuPy
            return buf if flags.c_contiguous else buf.T, nbytes
    interface = getattr(buf, "__cuda_array_interface__", None)
    if interface is not None:
        return _measure_cuda_array(buf, interface)
    return buf, memoryview(buf).nbytes if nbytes is None else nbytes


def _measure_cuda_array(buf: object, interface: dict[str, Any]) -> tuple[object, int]:
    if interface.get("mask") is not None:
        raise NotImplementedError("an array with a mask is not supported")
    shape, strides = interface["shape"], interface.get("strides")
    kind, width = interface["typestr"][1], interface["typestr"][2:].partition("[")[0]
    itemsize = int(width or 0) * (4 if kind == "U" else 1)
    steps = [stride for length, stride in zip(shape, strides or (), strict=False) if length > 1]
    if strides and steps and steps[0] < steps[-1]:
        transposed = interface | {"shape": shape[::-1], "strides": strides[::-1]}
        buf = SimpleNamespace(owner=buf, __cuda_array_interface__=transposed)
    return buf, math.prod(shape) * itemsize


def is_on_gpu(buf: object) -> bool:
    # A tensor that needs gradients refuses to give its CUDA array interface.
    return getattr(buf, "is_cuda", False) is True or hasattr(buf, "__cuda_array_interface__")


def fit(size: object, nbytes: int, buf_offset: int = 0) -> int:
    """The bytes to move, which must lie in the buffer. None stands for all from `buf_offset`."""
    if size is None and buf_offset <= nbytes:
        return nbytes - buf_offset
    count = 0 if size is None else to_integer(size, "size")
    if buf_offset + count > nbytes:
        raise ValueError(
            f"Size is greater than the size of the buffer: it has {nbytes} bytes, "
            f"and {count} were asked for at {buf_offset}"
        )
    return to_unsigned(count, "size")
