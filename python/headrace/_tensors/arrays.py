"""Looks at the arrays that users give, of whichever framework."""

import sys
from typing import Any

from headrace._memory import Region, locate_memory
from headrace._tensors.dtypes import Shape

_KINDS = {"b": "bool", "u": "uint", "i": "int", "f": "float", "c": "complex"}
_CLASSES = {"torch": "Tensor", "numpy": "ndarray", "cupy": "ndarray", "jax": "Array"}


def framework_of(array: object) -> str | None:
    for module, kind in _CLASSES.items():
        if isinstance(array, getattr(sys.modules.get(module), kind, ())):
            return module
    return None


def form_of(array: Any) -> tuple[str, Shape]:
    """The name of its type, as NumPy or PyTorch would write it, and its shape."""
    if hasattr(array, "dtype") and hasattr(array, "shape"):
        name = getattr(array.dtype, "name", None) or str(array.dtype).removeprefix("torch.")
        return name, tuple(array.shape)
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        raise TypeError(f"a {type(array).__name__} is not an array")
    order, kind, size = interface["typestr"][0], interface["typestr"][1], interface["typestr"][2:]
    if order == ">" or kind not in _KINDS:
        raise ValueError(f"its type, {interface['typestr']}, is not supported")
    return _KINDS[kind] + ("" if kind == "b" else str(8 * int(size))), tuple(interface["shape"])


def check_is_plain(array: Any) -> None:
    """Refuse arrays whose bytes are not all that there is to them."""
    if hasattr(array, "to_local") or hasattr(array, "local_shards"):
        raise ValueError("it is distributed over ranks; headrace.dcp handles those")
    if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise ValueError("it has a mask, which would be lost")
    if framework_of(array) != "torch":
        return
    torch = sys.modules["torch"]
    if array.layout is not torch.strided or array.is_nested or array.is_quantized:
        raise ValueError("it is sparse, nested or quantized")
    if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise ValueError(f"it is a {type(array).__name__}, which keeps its values in its own way")


def is_plain(array: Any) -> bool:
    try:
        check_is_plain(array)
    except ValueError:
        return False
    return True


def is_packed(array: Any) -> bool:
    """Whether its memory holds its values little-endian and in C order, as far as can be told."""
    if framework_of(array) == "torch":
        return bool(array.is_contiguous() and not array.is_conj() and not array.is_neg())
    if framework_of(array) in ("numpy", "cupy"):
        return bool(array.flags.c_contiguous and array.dtype.isnative)
    return True


def locate_values(array: Any) -> Region:
    """Its values in that form: in its own memory if they are so there, and else in a copy."""
    check_is_plain(array)
    framework = framework_of(array)
    if framework == "jax":
        return _locate_jax(array)
    if framework == "torch" and not (array.is_cuda or array.is_cpu or array.is_meta):
        array = array.cpu()
    if is_packed(array):
        return locate_memory(array)
    if framework == "torch":
        return locate_memory(array.detach().resolve_conj().resolve_neg().contiguous())
    return locate_memory(array.astype(array.dtype.newbyteorder("<"), order="C"))


def _locate_jax(array: Any) -> Region:
    devices = array.devices()
    order = getattr(getattr(getattr(array, "format", None), "layout", None), "major_to_minor", None)
    is_row_major = order is None or list(order) == sorted(order)
    if (
        len(devices) > 1
        or next(iter(devices)).platform != "gpu"
        or not is_row_major
        or not array.size
    ):
        return locate_values(sys.modules["numpy"].asarray(array))
    return array, array.block_until_ready().unsafe_buffer_pointer(), array.nbytes, 0
