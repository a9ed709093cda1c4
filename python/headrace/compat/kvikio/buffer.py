"""Registering GPU memory."""

from typing import Any

import headrace

from . import _settings
from ._arrays import is_on_gpu, measure

# By address and size.
_registrations: dict[tuple[int, int], headrace.Registration] = {}


def _locate(buf: Any) -> tuple[object, int, int]:
    in_order, nbytes = measure(buf)
    if not is_on_gpu(buf):
        raise RuntimeError(f"only GPU memory is registered, and this {type(buf).__name__} is not")
    is_tensor = hasattr(buf, "data_ptr")
    address = buf.data_ptr() if is_tensor else buf.__cuda_array_interface__["data"][0]
    return in_order, address or 0, nbytes


def memory_register(buf: object) -> None:
    """Register a GPU buffer with cuFile, where that is used, and keep it until deregistered."""
    in_order, address, nbytes = _locate(buf)
    if nbytes and (address, nbytes) not in _registrations:
        with headrace.override(**_settings.current().for_files):
            _registrations[address, nbytes] = headrace.register(in_order)


def memory_deregister(buf: object) -> None:
    """End every registration that overlaps the buffer."""
    _, address, nbytes = _locate(buf)
    for start, size in list(_registrations):
        if start < address + nbytes and address < start + size:
            _registrations.pop((start, size), None)


def bounce_buffer_free() -> int:
    """Return 0, the bytes freed. Headrace keeps its staging memory, up to `staging_size`."""
    return 0
