"""Loading into a model that exists."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from headrace._file_list import Path
from headrace._report import Report
from headrace._tensors.arrays import check_is_plain, framework_of
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.filling import Filling, fill
from headrace._tensors.progress import Progress

_MOST_NAMED = 8


@dataclass(slots=True)
class LoadResult:
    """What load_into did."""

    missing_keys: list[str]
    """The model's tensors that the checkpoint lacks."""
    unexpected_keys: list[str]
    """The checkpoint's tensors that the model lacks."""
    report: Report


def identity(array: Any) -> Hashable:
    """The same for tied weights."""
    try:
        check_is_plain(array)
    except ValueError:
        return id(array)
    if framework_of(array) != "torch" or not array.data_ptr():
        return id(array)
    return array.device, array.data_ptr(), array.dtype, array.shape, array.stride()


def _listing(what: str, names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f"{what} {', '.join(map(repr, names[:_MOST_NAMED]))}{more}" if names else ""


class KeyMismatchError(ValueError, RuntimeError):
    """PyTorch's users catch the second."""


def load_into(
    target: Any, path: Path, *, strict: bool = True, cast: bool = False, progress: Progress = False
) -> LoadResult:
    """Fill a PyTorch module, or a dict of any framework's arrays, in place on their own devices.

    Tied weights need to be in the checkpoint only once. With `strict`, a name that only one side
    has is a ValueError. So is another shape, or another dtype unless `cast` converts it. Those are
    found before anything changes; after a failed read the values are undefined. Thread-safe.
    """
    is_module = not isinstance(target, Mapping)
    if is_module and not hasattr(target, "state_dict"):
        raise TypeError(f"load_into takes a model or a dict, not a {type(target).__name__}")
    arrays = target
    if is_module:
        arrays = {name: value for name, value in target.state_dict().items() if framework_of(value)}
    checkpoint = Checkpoint(path)
    identities = {name: identity(array) for name, array in arrays.items()}
    # Of several names for one array the last wins, as it does in load_state_dict.
    chosen = {identities[name]: name for name in arrays if name in checkpoint.indices}
    missing = [name for name in arrays if identities[name] not in chosen]
    unexpected = sorted(name for name in checkpoint.names if name not in arrays)
    if strict and (missing or unexpected):
        faults = _listing("it lacks", missing), _listing("the model lacks", unexpected)
        raise KeyMismatchError(
            f"cannot load {checkpoint.path!r}: {'; '.join(filter(None, faults))} "
            "(strict=False allows that)"
        )
    fillings = [Filling(checkpoint.indices[name], arrays[name]) for name in chosen.values()]
    report = fill(checkpoint, fillings, cast, progress)
    if is_module:
        # A state dict's hooks may have given copies, which the module has to take in itself.
        own = {
            identity(tensor) for tensor in itertools.chain(target.parameters(), target.buffers())
        }
        copies = {
            name: arrays[name]
            for key, name in chosen.items()
            if key not in own and arrays[name].numel()
        }
        if copies:
            target.load_state_dict(copies, strict=False)
    return LoadResult(missing, unexpected, report)
