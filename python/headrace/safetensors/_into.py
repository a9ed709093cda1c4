"""Loading into a model that exists."""

import contextlib
import itertools
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from headrace._file_list import Path
from headrace._report import Report, combine
from headrace._tensors import meta, ties, unstored
from headrace._tensors.arrays import form_of, framework_of
from headrace._tensors.batches import BatchReader
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.copies import find_conflict
from headrace._tensors.dtypes import framework_form
from headrace._tensors.filling import Filling, fill
from headrace._tensors.frameworks import allocator_for
from headrace._tensors.progress import Progress

_MOST_NAMED = 8
# PyTorch lets a checkpoint lack the first, and gives the second to a method of the module's.
_MODULES_OWN_BUSINESS = ("num_batches_tracked", "_extra_state")


@dataclass(slots=True)
class LoadResult:
    """What load_into did."""

    missing_keys: list[str]
    """The model's tensors that the checkpoint lacks."""
    unexpected_keys: list[str]
    """The checkpoint's tensors that the model lacks."""
    report: Report


class MismatchError(ValueError, RuntimeError):
    """The checkpoint and the model do not fit each other. PyTorch's users catch the second."""

    def __str__(self) -> str:
        return "cannot load {!r}: {}".format(*self.args)


def load_into(
    target: Any,
    path: Path,
    *,
    strict: bool = True,
    cast: bool = False,
    progress: Progress = False,
    device: object = None,
    check_buffers: bool = True,
) -> LoadResult:
    """Fill a PyTorch module, or a dict of any framework's arrays, in place on their own devices.

    A module's tensors that are on the meta device get memory on `device`, which is as for
    load_file. Tied weights need to be in the checkpoint only once. Thread-safe.

    Raises ValueError for another shape, another dtype unless `cast` converts it, and tied weights
    that differ in the checkpoint. With `check_buffers`, so does a buffer that no checkpoint holds
    and that looks unset, as after to_empty(); not every such buffer can be recognised. With
    `strict`, so does a name that only one side has, or a tensor that would stay on meta. Those are
    found before anything changes; after a failed read the values are undefined.

    A submodule with loading hooks of its own gets its tensors through load_state_dict, afterwards.
    """
    if isinstance(target, Mapping):
        return _fill(target, Checkpoint(path), set(), strict, cast, progress)
    if not isinstance(target, getattr(sys.modules.get("torch.nn"), "Module", ())):
        raise TypeError(f"load_into takes a PyTorch module or a dict, not {type(target).__name__}")
    checkpoint, members = Checkpoint(path), meta.members_of(target)
    if check_buffers:
        evident, suspected = _unset_buffers(target, members)
        if evident or suspected:
            raise _unset_error(checkpoint, evident + suspected)
    return _load_module(target, members, checkpoint, strict, cast, progress, device)


def load_model(model: Any, path: Path, strict: bool, device: object) -> LoadResult:
    """load_into for the stock call, which has no argument with which to overrule a suspicion."""
    checkpoint, members = Checkpoint(path), meta.members_of(model)
    evident, suspected = _unset_buffers(model, members)
    if evident:
        raise _unset_error(checkpoint, evident + suspected)
    if suspected:
        warnings.warn(_unset_error(checkpoint, suspected).args[1], stacklevel=3)
    return _load_module(model, members, checkpoint, strict, True, False, device)


def _listed(names: list[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(repr, names[:_MOST_NAMED])) + rest


def _check_names(checkpoint: Checkpoint, missing: list[str], unexpected: list[str]) -> None:
    faults = [
        f"{what} {_listed(names)}"
        for what, names in (("it lacks", missing), ("the model lacks", unexpected))
        if names
    ]
    if faults:
        raise MismatchError(checkpoint.path, f"{'; '.join(faults)} (strict=False allows that)")


def _check_ties(checkpoint: Checkpoint, state: Mapping[str, Any], set_aside: set[str]) -> None:
    stored = checkpoint.indices
    arrays = {
        name: array
        for name, array in state.items()
        if name in stored
        # A hook that changes the shape does not copy the stored values.
        if name not in set_aside or ties.has_shape(array, checkpoint.shapes[stored[name]])
    }
    if names := find_conflict(checkpoint, arrays):
        raise MismatchError(
            checkpoint.path,
            f"it has different values for {_listed(names)}, which are tied in the model",
        )


def _fill(
    state: Mapping[str, Any],
    checkpoint: Checkpoint,
    set_aside: set[str],
    strict: bool,
    cast: bool,
    progress: Progress,
) -> LoadResult:
    stored = checkpoint.indices
    arrays = {name: array for name, array in state.items() if name not in set_aside}
    chosen = {ties.identity(array): name for name, array in arrays.items() if name in stored}
    missing = [
        name for name in arrays if name not in stored and ties.identity(arrays[name]) not in chosen
    ]
    if missing:
        covered = ties.covered(state, stored)
        missing = [name for name in missing if name not in covered]
    unexpected = sorted(name for name in stored if name not in arrays and name not in set_aside)
    if strict:
        _check_names(checkpoint, missing, unexpected)
    _check_ties(checkpoint, state, set_aside)
    fillings = [Filling(stored[name], arrays[name]) for name in chosen.values()]
    return LoadResult(missing, unexpected, fill(checkpoint, fillings, cast, progress))


def _unset_buffers(
    model: Any, members: list[meta.Member]
) -> tuple[list[meta.Member], list[meta.Member]]:
    buffers = [each for each in unstored.unstored_buffers(members) if not each.tensor.is_meta]
    return unstored.left_empty(model, members, buffers)


def _unset_error(checkpoint: Checkpoint, buffers: list[meta.Member]) -> MismatchError:
    return MismatchError(
        checkpoint.path,
        f"no checkpoint holds the buffers {_listed([each.name for each in buffers])}, and "
        "they look unset, as after to_empty(); pass the model while it is still on meta, or "
        "if you have set them, call load_into with check_buffers=False",
    )


def _load_module(
    model: Any,
    members: list[meta.Member],
    checkpoint: Checkpoint,
    strict: bool,
    cast: bool,
    progress: Progress,
    device: object,
) -> LoadResult:
    on_meta = [each for each in members if each.tensor.is_meta]
    buffers = [each for each in unstored.unstored_buffers(members) if each.tensor.is_meta]
    values = unstored.recompute(model, buffers)
    unset = [each.name for each in buffers if id(each.tensor) not in values]
    unset += unstored.meta_attributes(model) if on_meta else []
    if strict and unset:
        raise MismatchError(
            checkpoint.path,
            f"no checkpoint holds {_listed(unset)}, and on the meta device the model has not "
            "computed them; set them first (strict=False leaves them there)",
        )
    with meta.materialised(on_meta, device) as missing:
        result = _fill_module(model, checkpoint, strict, cast, progress)
        for each in buffers:
            if id(each.tensor) in values:
                getattr(each.owner, each.key).copy_(values[id(each.tensor)])
        result.missing_keys += unset
        missing.update(result.missing_keys)
    return result


def _loads_itself(module: Any) -> bool:
    """Whether it may rename, resize or change what it is given."""
    home = type(module)._load_from_state_dict.__module__
    return bool(module._load_state_dict_pre_hooks) or not home.startswith("torch.nn.modules.")


def _check_dtype(checkpoint: Checkpoint, name: str, tensor: Any, stored: str) -> None:
    own, _ = form_of(tensor)
    if own != stored and not name.endswith(_MODULES_OWN_BUSINESS):
        raise MismatchError(
            checkpoint.path,
            f"the dtype of {name!r} is {own}, and the file's is {stored}; cast=True converts it",
        )


@contextlib.contextmanager
def _refusing_casts(checkpoint: Checkpoint, model: Any) -> Iterator[None]:
    """Check dtypes in load_state_dict, which converts any, once the hooks have renamed tensors."""

    def check(module: Any, given: Mapping[str, Any], prefix: str, *_: object) -> None:
        for key, tensor in (module._parameters | module._buffers).items():
            new = given.get(prefix + key)
            if framework_of(new) == "torch" and ties.has_shape(tensor, form_of(new)[1]):
                _check_dtype(checkpoint, prefix + key, tensor, form_of(new)[0])

    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module._register_load_state_dict_pre_hook(check, with_module=True))
        yield


def _fill_module(
    model: Any, checkpoint: Checkpoint, strict: bool, cast: bool, progress: Progress
) -> LoadResult:
    modules = dict(model.named_modules(remove_duplicate=False))
    prefixes = tuple(name and f"{name}." for name in modules if _loads_itself(modules[name]))
    state = model.state_dict()
    set_aside = {
        name
        for name in itertools.chain(state, checkpoint.names)
        if name.startswith(prefixes) or (name in state and name.endswith(_MODULES_OWN_BUSINESS))
    }
    plain = {name: tensor for name, tensor in state.items() if name not in set_aside}
    indices = [index for index, name in enumerate(checkpoint.names) if name in set_aside]
    for index in [] if cast else indices:
        name = checkpoint.names[index]
        stored, shape = framework_form(*checkpoint.spec(index, None)[:2], True)
        if ties.has_shape(state.get(name), shape):
            _check_dtype(checkpoint, name, state[name], stored)
    result = _fill(state, checkpoint, set_aside, strict, cast, progress)

    # The hooks of state_dict may have given copies, which the model has to take in itself.
    own = set(map(ties.identity, itertools.chain(model.parameters(), model.buffers())))
    has_copies = any(ties.identity(tensor) not in own for tensor in plain.values())
    if not (
        set_aside or has_copies or any(m._load_state_dict_post_hooks for m in modules.values())
    ):
        return result
    reader = BatchReader(checkpoint, indices, allocator_for("torch", "cpu"), False)
    # Copying a tensor onto itself costs nothing, and keeps it from counting as missing.
    filled = {name: plain[name] for name in plain.keys() - set(result.missing_keys)}
    with contextlib.nullcontext() if cast else _refusing_casts(checkpoint, model):
        outcome = model.load_state_dict(filled | dict(iter(reader)), strict=False)
    covered = ties.covered(state, checkpoint.indices) if outcome.missing_keys else {}
    missing = [name for name in outcome.missing_keys if name not in covered]
    unexpected = sorted(result.unexpected_keys + outcome.unexpected_keys)
    if strict:
        _check_names(checkpoint, missing, unexpected)
    reports = [result.report, reader.report()]
    return LoadResult(missing, unexpected, combine(reports, sum(each.seconds for each in reports)))
