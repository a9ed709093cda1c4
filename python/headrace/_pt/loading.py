"""Serves torch.load. torch's own code runs, with Headrace's reader of the archive in its hands.

So the arguments, the environment, the unpickler and map_location all have their stock effect. A
storage that is already on its device is one that torch leaves as it is.
"""

from __future__ import annotations

import errno
import functools
import inspect
import math
import os
import re
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import torch

from headrace._errors import Declined, Error
from headrace._folders import is_local
from headrace._pt.locations import find_locations
from headrace._pt.records import PICKLE, STORAGE_PREFIX, Records
from headrace._report import Report
from headrace._tensors.checkpoint import TORCH, Checkpoint

_PARAMETERS = ["f", "map_location", "pickle_module", "weights_only", "mmap", "pickle_load_args"]
_OPENER = "_open_zipfile_reader"
# torch asks for these only in the modes that are declined.
_UNNEEDED_METHODS = {"get_record_offset", "get_record_header_offset", "get_record_offset_no_read"}
# A function may move each storage off the host, and then the stock code holds only one there.
_CAP_FOR_FUNCTIONS = 256 << 20
# A storage costs microseconds more than in torch, which a small one repays only if it goes to a
# GPU that need not be looked up in the pickle.
_MANY_STORAGES = 256
_SMALL_STORAGE = 32 << 10


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


@functools.cache
def _is_known(load: Any, unpickle: Any) -> bool:
    """Whether these two use the archive's reader as Records expects."""
    if not isinstance(load, FunctionType) or not isinstance(unpickle, FunctionType):
        return False
    names = _names_in(load.__code__) | _names_in(unpickle.__code__)
    methods = names.intersection(dir(getattr(torch._C, "PyTorchFileReader", None)))
    return (
        list(inspect.signature(load, follow_wrapped=False).parameters) == _PARAMETERS
        and names >= {_OPENER, "_load", "UntypedStorage", "detect_fake_mode", "skip_data"}
        and "get_storage_from_record" in methods
        and all(hasattr(Records, name) for name in methods - _UNNEEDED_METHODS)
    )


def _check_torch(stock_load: Any) -> None:
    module = torch.serialization
    is_torchs = getattr(stock_load, "__globals__", None) is vars(module)
    if not is_torchs or not _is_known(stock_load, getattr(module, "_load", None)):
        raise Declined("this torch.load has internals that Headrace does not know")
    if torch._guards.detect_fake_mode(None) is not None or module._serialization_tls.skip_data:
        raise Declined("fake tensors and skip_data need no data")
    if os.environ.get("TORCH_SERIALIZATION_DEBUG") == "1":
        raise Declined("TORCH_SERIALIZATION_DEBUG checks torch's own reader")


def _open(f: object, url: str | None) -> Records:
    path = url or (os.fspath(f) if isinstance(f, str | os.PathLike) else None)
    if not isinstance(path, str):
        raise Declined("it is a file object, not a path")
    if path.endswith(".safetensors"):
        raise Declined("it is named as a safetensors file")
    # Path's is_file may raise.
    if not url and not (is_local(path) and os.path.isfile(path)):  # noqa: PTH113
        raise Declined("it is not a regular file")
    try:
        file = Checkpoint(path, TORCH)
    except OSError as error:
        cause = str(error.strerror)
        is_unsupported = error.errno == errno.ENOTSUP
        raise Declined(cause.removeprefix("cannot open: ") if is_unsupported else cause) from None
    if "constants.pkl" in file.indices:
        raise Declined("it is a TorchScript archive")
    if PICKLE not in file.indices or "version" not in file.indices:
        raise Declined("the archive lacks the records that torch.save writes")
    return Records(file)


def _check_archive(records: Records) -> None:
    if records.get_record("version").strip() != b"3" or records.has_record(".data/version"):
        raise Declined("the archive's version is not 3")
    if records.has_record("byteorder"):
        is_native = records.get_record("byteorder") == sys.byteorder.encode()
    else:
        default = torch.serialization.get_default_load_endianness()
        is_native = sys.byteorder == "little" and getattr(default, "name", None) != "BIG"
    if not is_native:
        raise Declined("its byte order is not this machine's")


def _restores_as_usual() -> bool:
    """Whether only torch's own code sees a storage on its way to a GPU."""
    module = torch.serialization
    functions = [
        getattr(module, "default_restore_location", None),
        getattr(module, "_get_restore_location", None),
    ]
    for _, _, restore in getattr(module, "_package_registry", []):
        functions.append(getattr(restore, "func", restore))
        if getattr(restore, "args", None) == ("cuda",):
            return all(getattr(each, "__globals__", None) is vars(module) for each in functions)
    return False


def _device_of(location: object) -> str:
    if not isinstance(location, str) or not re.fullmatch(r"cpu|cuda(:[0-9]+)?", location):
        raise Declined(f"the location {location!r} is neither the CPU nor an NVIDIA GPU")
    if location == "cpu":
        return location
    if torch.version.cuda is None or not _restores_as_usual():
        raise Declined(f"this torch has its own way to reach {location}")
    try:
        return f"cuda:{torch.serialization.validate_cuda_device(location)}"  # type: ignore[no-untyped-call]
    except (AssertionError, RuntimeError):
        raise Declined(f"torch cannot use {location}") from None


def _saved_locations(records: Records, sizes: dict[str, int]) -> dict[str, str]:
    keys = {name.removeprefix(STORAGE_PREFIX) for name in sizes}
    # Any more would take longer to look through than Headrace saves.
    most_opcodes = 100_000 + 100 * len(sizes) + sum(sizes.values()) // 1024
    locations = find_locations(records.get_record(PICKLE), keys, most_opcodes) if keys else {}
    if locations is None:
        raise Declined("its pickle is too long or too unusual to tell where its storages go")
    return {STORAGE_PREFIX + key: location for key, location in locations.items()}


def _devices(records: Records, map_location: Any) -> dict[str, str]:
    """The device to which each storage is read, by the rules of torch's _get_restore_location."""
    sizes = records.storage_sizes()
    if map_location is None or isinstance(map_location, dict):
        saved = _saved_locations(records, sizes)
        moves = map_location or {}
        devices = {each: _device_of(moves.get(each, each)) for each in set(saved.values())}
        return {name: devices[location] for name, location in saved.items()}
    if isinstance(map_location, torch.device):
        map_location = str(map_location)
    # A function is promised a storage on the host.
    return dict.fromkeys(sizes, "cpu" if callable(map_location) else _device_of(map_location))


def _wants_mmap(mmap: bool | None) -> bool:
    if mmap is not None:
        return mmap
    try:
        from torch.utils.serialization import config
    except ImportError:
        raise Declined("this torch.load has internals that Headrace does not know") from None
    return config.load.mmap


def _with_reader(stock_load: Any, records: Records) -> Callable[..., object]:
    """A copy of the function with globals of its own, so that no other thread is affected."""
    # Shared with the copy, so that a warning that is to be shown once still is.
    stock_load.__globals__.setdefault("__warningregistry__", {})
    names = stock_load.__globals__ | {_OPENER: lambda opened_file: records}
    return FunctionType(stock_load.__code__, names, closure=stock_load.__closure__)


def serve_load(
    stock_load: Callable[..., Any],
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    stream_url: str | None = None,
    **pickle_load_args: Any,
) -> tuple[object, Report]:
    """What `stock_load`, the unhooked torch.load, would return. Thread-safe.

    `stream_url` says that `f` is an open stream of that URL.
    Raises Declined before any of the pickle has run, and FormatError for a damaged archive.
    """
    _check_torch(stock_load)
    records = _open(f, stream_url)
    _check_archive(records)
    sizes = records.storage_sizes()
    is_small = len(sizes) >= _MANY_STORAGES and sum(sizes.values()) < len(sizes) * _SMALL_STORAGE
    if is_small and not stream_url and not str(map_location).startswith("cuda"):
        raise Declined("torch is as fast with many small storages")
    devices = _devices(records, map_location)
    if _wants_mmap(mmap) and (not devices or "cpu" in devices.values()):
        raise Declined("torch maps the storages that stay on the CPU")
    try:
        records.plan(devices, _CAP_FOR_FUNCTIONS if callable(map_location) else math.inf)
    except (Error, ValueError) as error:
        raise Declined(str(error)) from None
    loaded = _with_reader(stock_load, records)(
        f, map_location, pickle_module, weights_only=weights_only, mmap=False, **pickle_load_args
    )
    return loaded, records.report()
