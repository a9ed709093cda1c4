"""What DLPack and the CUDA array interface need of any vector that Headrace has filled.

Its data is complete and visible to every stream, so there is never anything to order.
"""

from typing import Any

from headrace._memory import device_name

_DLPACK_CPU = 1
_DLPACK_CUDA = 2


def cuda_array_interface(ordinal: int, address: int, length: int, typestr: str) -> dict[str, Any]:
    if ordinal < 0:
        raise AttributeError("memory on the host has no __cuda_array_interface__")
    return {
        "shape": (length,),
        "typestr": typestr,
        "data": (address if length else 0, False),
        "strides": None,
        "stream": None,
        "version": 3,
    }


def dlpack_device(ordinal: int) -> tuple[int, int]:
    return (_DLPACK_CPU, 0) if ordinal < 0 else (_DLPACK_CUDA, ordinal)


def wants_versioned_dlpack(
    ordinal: int,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> bool:
    """Also refuses a consumer that asks for a copy or another device."""
    if copy or (dl_device is not None and tuple(dl_device) != dlpack_device(ordinal)):
        raise BufferError(f"the memory can only be shared where it is, on {device_name(ordinal)}")
    return max_version is not None and max_version[0] >= 1
