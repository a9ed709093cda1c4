"""The buffers that a module computes and no checkpoint holds, such as rotary frequencies.

Making the module on the meta device loses their values, and to_empty() then hides the loss behind
uninitialised memory.
"""

import copy
import sys
from typing import Any

from headrace._tensors.meta import Member, storage_key
from headrace._tensors.ties import span_of

# transformers marks what it has initialised or loaded, and then skips it.
_MARK = "_is_hf_initialized"

_SAMPLE_SIZE = 4096
# Fewer numbers may be in order by chance.
_SHORTEST_TABLE = 4
# Bounds on magnitudes. Read as float32, counts and the upper halves of addresses are tiny.
_TINY = 1e-35
_SMALL = 1e-10
_LARGEST_WEIGHT = 1e9
_HUGE = 1e20
# Where 64-bit Linux maps libraries and most heaps.
_LOWEST_ADDRESS = 1 << 46
_ADDRESS_LIMIT = 1 << 48


def unstored_buffers(members: list[Member]) -> list[Member]:
    """Not those that are views of a stored tensor, which a load fills with it."""
    buffers = [each for each in members if not each.is_persistent and each.tensor.numel()]
    stored = {storage_key(each.tensor) for each in members if buffers and each.is_persistent}
    return [each for each in buffers if storage_key(each.tensor) not in stored]


def meta_attributes(model: Any) -> list[str]:
    """The names of the tensors on meta that are neither parameters nor buffers."""
    tensor_class = sys.modules["torch"].Tensor
    return [
        f"{prefix}.{key}" if prefix else key
        for prefix, module in model.named_modules()
        if not module._forward_pre_hooks  # pruning and the old weight_norm set theirs in one
        for key, value in vars(module).items()
        if isinstance(value, tensor_class) and value.is_meta
    ]


def recompute(model: Any, buffers: list[Member]) -> dict[int, Any]:
    """On the host, by the id of each buffer, the value that transformers would give it, if any."""
    values: dict[int, Any] = {}
    for part in _pretrained_parts(model) if buffers else []:
        modules = set(part.modules())
        if own := [each for each in buffers if each.owner in modules]:
            values |= _initialise_twin(part, own)
    return values


def left_empty(
    model: Any, members: list[Member], buffers: list[Member]
) -> tuple[list[Member], list[Member]]:
    """Those of the buffers that to_empty() has evidently left unset, and those that it may have.

    PyTorch keeps no record of that call, so only values can tell. That is exact where the model's
    initialiser gives the right ones. Elsewhere uninitialised memory can look like valid numbers.
    """
    buffers = [each for each in buffers if not _follows_the_input(each)]
    usual = recompute(model, buffers)
    is_blank = any(id(each.tensor) not in usual for each in buffers) and _has_no_weights(members)
    evident, suspected = [], []
    for each in buffers:
        tensor, right = each.tensor, usual.get(id(each.tensor))
        if right is not None:
            if not _is_close(tensor, right) and not _is_rescaled(tensor, right):
                evident.append(each)
        elif is_blank and (_is_junk(tensor) or not _sample(tensor).any()):
            evident.append(each)
        elif is_blank or _is_junk(tensor):
            suspected.append(each)
    return evident, suspected


def _pretrained_parts(module: Any) -> list[Any]:
    """The outermost models of transformers in it."""
    kind = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    if isinstance(module, kind):
        return [module]
    return [part for child in module.children() if kind for part in _pretrained_parts(child)]


def _make_twin(module: Any, tensors: dict[int, Any], twins: dict[Any, Any]) -> Any:
    """A copy with these tensors for the ids of its own, and all its others on meta.

    It is shallow, because a model's attributes and hooks can hold anything, of any size.
    """
    torch = sys.modules["torch"]

    def replace(value: Any) -> Any:
        if isinstance(value, torch.nn.Module):
            return twins[value] if value in twins else _make_twin(value, tensors, twins)
        if not isinstance(value, torch.Tensor):
            return copy.copy(value) if type(value) in (set, list, dict) else value
        if id(value) in tensors:
            return tensors[id(value)]
        return torch.empty(value.shape, dtype=value.dtype, device="meta")

    twin = twins[module] = object.__new__(type(module))
    state = vars(twin)
    state.update({key: replace(value) for key, value in vars(module).items()})
    for table in ("_parameters", "_buffers", "_modules"):
        state[table] = {key: replace(value) for key, value in getattr(module, table).items()}
    # Initialising layers is slow even on meta, so skip those that have none of the tensors.
    state[_MARK] = not any(id(each) in tensors for each in module.buffers())
    return twin


def _initialise_twin(model: Any, buffers: list[Member]) -> dict[int, Any]:
    """Run the model's initialiser on a copy in which only these buffers have memory."""
    torch = sys.modules["torch"]
    twins: dict[Any, Any] = {}
    with torch.inference_mode(False), torch.device("cpu"):
        zeros = {id(each.tensor): torch.zeros_like(each.tensor, device="cpu") for each in buffers}
        try:
            _make_twin(model, zeros, twins).initialize_weights()
        except Exception:  # the model's own code, which need not work on meta
            return {}
    values = {id(each.tensor): getattr(twins[each.owner], each.key) for each in buffers}
    return {
        key: value
        for key, value in values.items()
        if value is not None and not value.is_meta
        if value is not zeros[key] or _was_written(value)
    }


def _follows_the_input(buffer: Member) -> bool:
    """Whether it holds rotary frequencies that transformers sets for the length of the input."""
    prefix, owner = buffer.key.removesuffix("inv_freq"), buffer.owner
    if prefix == buffer.key or prefix.endswith("original_"):
        return False
    length = getattr(owner, f"{prefix}max_seq_len_cached", 0)
    has_grown = length > getattr(owner, "original_max_seq_len", length)
    return bool(has_grown) or hasattr(owner, f"{prefix}long_inv_freq")


def _was_written(tensor: Any) -> bool:
    return hasattr(tensor, _MARK) or (not tensor.is_inference() and tensor._version > 0)


def _is_close(buffer: Any, usual: Any) -> bool:
    if buffer.shape != usual.shape:
        return True  # to_empty() keeps shapes, so the model has replaced it
    actual = buffer.detach().cpu()
    if not actual.is_floating_point() and not actual.is_complex():
        return bool(actual.equal(usual.to(actual)))
    # It may have been rounded to 16 bits, and sines near zero differ between devices.
    margin = 1e-3 if usual.is_complex() or (usual < 0).any() else 1e-7
    return bool(actual.allclose(usual.to(actual), 0.01, margin, equal_nan=True))


def _is_rescaled(buffer: Any, usual: Any) -> bool:
    """Whether it was changed in place, and still falls to near zero as rotary frequencies do."""

    def falls(tensor: Any) -> bool:
        return bool((tensor > 0).all() and (tensor[1:] < tensor[:-1]).all())

    is_table = buffer.is_floating_point() and buffer.ndim == 1 and len(buffer) >= _SHORTEST_TABLE
    return (
        is_table
        and _was_written(buffer)
        and falls(usual)
        and falls(buffer)
        and not _is_junk(buffer)
    )


def _has_no_weights(members: list[Member]) -> bool:
    """Whether the weights of PyTorch's layers, which write them as they are made, look unset."""
    weights = [
        each.tensor
        for each in members
        if each.is_parameter and hasattr(each.owner, "reset_parameters") and "weight" in each.key
        if each.tensor.is_floating_point() and each.tensor.numel() and not each.tensor.is_meta
    ]
    # Copies count as unwritten too, so the values have the last word.
    samples = [_sample(each).double().abs() for each in weights if not _was_written(each)]
    if any(not (each < _LARGEST_WEIGHT).all() or _is_junk(each) for each in samples):
        return True
    # Fresh memory is zero, but so are a few layers of some models.
    return 2 * sum(not each.any() for each in samples) > len(weights)


def _is_junk(tensor: Any) -> bool:
    """Whether it holds what addresses, counts and text look like when read as its type."""
    torch = sys.modules["torch"]
    sample = _sample(tensor)
    if sample.dtype == torch.bool:
        return bool((sample.view(torch.uint8) > 1).any())
    if sample.dtype == torch.int64:
        return bool(((sample >= _LOWEST_ADDRESS) & (sample < _ADDRESS_LIMIT)).any())
    if not sample.is_floating_point() and not sample.is_complex():
        return False
    sizes = (torch.view_as_real(sample).flatten() if sample.is_complex() else sample).double().abs()
    # A mask or a placeholder repeats one extreme value.
    huge = sizes[(sizes > _HUGE) & sizes.isfinite()]
    if len(huge.unique()) > 1 or (sizes.isnan().any() and not sizes.isnan().all()):
        return True
    # A table that decays to zero passes through small values before it reaches tiny ones.
    tiny_count = ((sizes > 0) & (sizes < _TINY)).sum()
    small_count = ((sizes >= _TINY) & (sizes < _SMALL)).sum()
    return bool(tiny_count > small_count and (sizes != sizes[0]).any())


def _sample(tensor: Any) -> Any:
    """Its first elements in the order of its memory, on the host."""
    start, end = span_of(tensor)
    count = min(_SAMPLE_SIZE, tensor.numel(), (end - start) // tensor.element_size())
    return tensor.detach().as_strided((count,), (1,)).cpu().resolve_conj()
