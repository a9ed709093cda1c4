"""Finds the bytes behind an array, and the stream that its framework is using.

No framework is imported here: an array of one can only exist once it has been.
"""

import functools
import math
import re
import sys
from collections.abc import Callable
from typing import Any

from headrace import _native

# What keeps the memory alive, its address, its size and the stream to follow.
Region = tuple[object, int, int, int]

_DEFAULT_STREAM = 0
_DLPACK_LEGACY_STREAM = 1
_DLPACK_HOST = (1, 3)  # pageable, pinned
_DLPACK_GPU = (2, 13)  # device, managed

_NOT_CONTIGUOUS = "the buffer is not C-contiguous"
_HOLDS_OBJECTS = "the buffer holds Python objects, not plain data"


def locate(buffer: object, is_write: bool, stream: object, file_name: object) -> Region:
    """Describe a buffer. `stream`, unless it is None, replaces the framework's."""
    try:
        region = _locator_for(type(buffer))(buffer, not is_write)  # type: ignore[arg-type]
        return region if stream is None else (*region[:3], _stream_handle(stream))
    except (TypeError, ValueError) as error:
        raise about_file(error, is_write, file_name) from None


def about_file(error: TypeError | ValueError, is_write: bool, file_name: object) -> Exception:
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"cannot {'write' if is_write else 'read'} {file_name!r}: {error}")


def locate_memory(buffer: object, will_fill: bool = False) -> Region:
    """Describe memory, with errors that name no file."""
    return _locator_for(type(buffer))(buffer, will_fill)  # type: ignore[arg-type]


def stream_in_use(stream: object, device: int) -> int:
    """The stream given, or else the one that PyTorch or CuPy has made current on that GPU."""
    if stream is not None or device < 0:
        return _DEFAULT_STREAM if stream is None else _stream_handle(stream)
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    handle = torch_stream(torch, device) if torch and torch.cuda.is_initialized() else 0
    return int(handle or (cupy.cuda.get_current_stream(device).ptr if cupy else _DEFAULT_STREAM))


def device_name(ordinal: int) -> str:
    return "cpu" if ordinal < 0 else f"cuda:{ordinal}"


@functools.lru_cache(maxsize=64)
def _locator_for(kind: type) -> Callable[[Any, bool], Region]:
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _locate_torch
    if issubclass(kind, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return _locate_cupy
    return _locate_by_protocol


def _stream_handle(stream: Any) -> int:
    if hasattr(stream, "cuda_stream"):  # PyTorch
        stream = stream.cuda_stream
    elif hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    elif hasattr(stream, "ptr"):  # CuPy
        stream = stream.ptr
    elif hasattr(stream, "handle"):  # Numba: a ctypes pointer or a cuda.bindings handle
        stream = int(getattr(stream.handle, "value", stream.handle) or _DEFAULT_STREAM)
    if isinstance(stream, bool) or not isinstance(stream, int):
        raise TypeError(f"a {type(stream).__name__} is not a CUDA stream")
    if not 0 <= stream < 2**64:
        raise ValueError(f"{stream} is not a CUDA stream's handle")
    return stream


def torch_stream(torch: Any, device: int) -> int:
    # The public call builds an object, which a small read would feel.
    raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return int(raw_stream(device) if raw_stream else torch.cuda.current_stream(device).cuda_stream)


def _locate_torch(tensor: Any, will_fill: bool) -> Region:
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided or not tensor.is_contiguous():
        raise ValueError(_NOT_CONTIGUOUS)
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(
            "the tensor is a lazy conjugate or negation, so its bytes are not its values"
        )
    if tensor.is_cuda:
        stream = torch_stream(torch, tensor.get_device())
    elif not tensor.is_cpu:
        raise ValueError(f"the tensor is on {tensor.device}, not on the CPU or a CUDA GPU")
    elif torch.cuda.is_initialized() and tensor.is_pinned():
        stream = torch_stream(torch, torch.cuda.current_device())
    else:
        stream = _DEFAULT_STREAM
    # The storage rather than the tensor, whose .data can be replaced.
    storage = tensor.untyped_storage()
    address, nbytes = tensor.data_ptr(), tensor.nbytes
    if nbytes and address + nbytes > storage.data_ptr() + storage.nbytes():
        raise ValueError("the tensor's storage has been freed or shrunk")
    return storage, address, nbytes, stream


def _locate_cupy(array: Any, will_fill: bool) -> Region:
    # The public flags are an object built on each use.
    if not (getattr(array, "_c_contiguous", False) or array.flags.c_contiguous):
        raise ValueError(_NOT_CONTIGUOUS)
    data = array.data
    stream = sys.modules["cupy"].cuda.get_current_stream(data.device_id)
    return array, data.ptr, array.nbytes, stream.ptr


def _locate_by_protocol(buffer: Any, will_fill: bool) -> Region:
    stream = _DEFAULT_STREAM
    interface = getattr(buffer, "__cuda_array_interface__", None)
    if interface is not None:
        loan = _borrow_cuda_array(buffer, interface)
        stream = interface.get("stream") or _DEFAULT_STREAM
    else:
        loan = _borrow_buffer(buffer) or _borrow_dlpack(buffer)
    owner, address, nbytes, is_contiguous, is_read_only, holds_objects = loan
    if holds_objects or getattr(getattr(buffer, "dtype", None), "hasobject", False):
        raise ValueError(_HOLDS_OBJECTS)
    if not is_contiguous:
        raise ValueError(_NOT_CONTIGUOUS)
    if will_fill and is_read_only:
        raise ValueError("the buffer is read-only")
    return owner, address, nbytes, stream


# The owner, address and size, and whether it is contiguous, read-only and made of objects.
_Loan = tuple[object, int, int, bool, bool, bool]


def _borrow_buffer(buffer: Any) -> _Loan | None:
    try:
        return _native.borrow_buffer(buffer)
    except BufferError:
        if hasattr(buffer, "__dlpack__"):
            return None
        raise


def _borrow_cuda_array(buffer: object, interface: dict[str, Any]) -> _Loan:
    if interface.get("mask") is not None:
        raise ValueError("the buffer has a mask")
    element = re.match(r".([A-Za-z])(\d*)", interface["typestr"])
    if element is None or element[1] == "O":
        raise ValueError(_HOLDS_OBJECTS)
    itemsize = int(element[2]) * (4 if element[1] == "U" else 1)
    shape = interface["shape"]
    nbytes = math.prod(shape) * itemsize
    strides = interface.get("strides") or ()
    is_contiguous = nbytes == 0 or all(
        shape[axis] == 1 or stride == math.prod(shape[axis + 1 :]) * itemsize
        for axis, stride in enumerate(strides)
    )
    address, is_read_only = interface["data"]
    return buffer, address or 0, nbytes, is_contiguous, is_read_only, False


def _borrow_dlpack(buffer: Any) -> _Loan:
    if not hasattr(buffer, "__dlpack__"):
        raise TypeError(f"a {type(buffer).__name__} is not an array or a buffer")
    device_type = buffer.__dlpack_device__()[0]
    if device_type not in _DLPACK_HOST + _DLPACK_GPU:
        raise ValueError("the buffer is not on the CPU or a CUDA GPU")
    stream = _DLPACK_LEGACY_STREAM if device_type in _DLPACK_GPU else None
    try:
        capsule = buffer.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:  # a producer from before version 1
        capsule = buffer.__dlpack__(stream=stream)
    return _native.borrow_dlpack(capsule)
