"""Each loader's way from a path to tensors, at its defaults and with the settings worth trying."""

import functools
import importlib.util
import os
from collections.abc import Callable
from typing import Any

import headrace
from headrace import safetensors
from models import Tensors
from rig import KIB, MIB

Loader = Callable[[str, str], Tensors]


def with_headrace(
    path: str, device: str, pack_small: bool | None = None, **settings: str
) -> Tensors:
    with headrace.override(**settings):
        return safetensors.load_file(path, device, pack_small=pack_small)


def with_headrace_singly(path: str, device: str) -> Tensors:
    with safetensors.safe_open(path, "pt", device) as file:
        return {name: file.get_tensor(name) for name in file.offset_keys()}


def _stock(path: str, device: str, **arguments: Any) -> Tensors:
    import safetensors.torch

    return safetensors.torch.load_file(path, device, **arguments)


def _stock_prefetch(path: str, device: str, threads: int) -> Tensors:
    import safetensors

    opened: Any = safetensors.safe_open(path, "pt", device)
    with opened as file, file.prefetch(threads=threads) as loader:
        return dict(iter(loader))


def _fast(path: str, device: str, odirect: bool = True, **arguments: Any) -> Tensors:
    from fastsafetensors import SafeTensorsFileLoader

    os.environ["FASTSAFETENSORS_ODIRECT"] = str(int(odirect))  # on a local disk, 1 is its default
    block = {key: arguments.pop(key) for key in {"max_copy_block_size"} & set(arguments)}
    loader = SafeTensorsFileLoader(None, device, **arguments)
    loader.add_filenames({0: [path]})
    buffer = loader.copy_files_to_device(**block)
    tensors = {name: buffer.get_tensor(name) for name in loader.get_keys()}
    buffer.close()
    loader.close()
    return tensors


def _instant(path: str, device: str, backend: str | None = None, **arguments: Any) -> Tensors:
    import instanttensor

    chosen = backend and instanttensor.Backend[backend]
    with instanttensor.safe_open(path, "pt", device, backend=chosen, **arguments) as file:
        return dict(file.tensors())


def _each(function: Callable[..., Tensors], *tunings: dict[str, Any]) -> dict[str, Loader]:
    return {
        " ".join(f"{key}={value}" for key, value in tuning.items()): functools.partial(
            function, **tuning
        )
        for tuning in tunings
    }


def peers(on_gpu: bool) -> dict[str, tuple[Loader, dict[str, Loader]]]:
    """For each that is installed, its default and its tunings."""
    import safetensors

    has_prefetch = on_gpu and hasattr(safetensors.safe_open, "prefetch")
    prefetches = _each(_stock_prefetch, {"threads": 8}, {"threads": 16}) if has_prefetch else {}
    found: dict[str, tuple[Loader, dict[str, Loader]]] = {
        "safetensors": (_stock, _each(_stock, {"backend": "pread"}) | prefetches)
    }
    if on_gpu and importlib.util.find_spec("fastsafetensors"):
        tunings = [
            {
                "nogds": True,
                "odirect": odirect,
                "bbuf_size_kb": bounce * MIB // KIB,
                "max_copy_block_size": block * MIB,
            }
            for odirect, bounce, block in (
                (False, 16, 256),
                (False, 64, 64),
                (False, 64, 256),
                (False, 128, 16384),
                (True, 64, 256),
            )
        ]
        found["fastsafetensors"] = (_fast, _each(_fast, *tunings))
    if on_gpu and importlib.util.find_spec("instanttensor"):
        found["instanttensor"] = (
            _instant,
            _each(
                _instant,
                {"backend": "MMAP"},
                {"backend": "MMAP", "concurrency": 16, "chunk_size": 4 * MIB},
                {"backend": "MMAP", "concurrency": 14, "chunk_size": 8 * MIB},
                {"backend": "URING_BUFFERED"},
                {"backend": "URING", "io_depth": 16},
            ),
        )
    return found
