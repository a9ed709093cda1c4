"""The buffers that a module computes and no checkpoint holds, such as rotary frequencies.

Making the module on the meta device loses their values, and to_empty() then hides the loss behind
uninitialised memory.
"""

import copy
import sys
from typing import Any

from headrace._tensors.meta import Member, storage_key

# transformers marks what it has initialised or loaded, and then skips it.
_MARK = "_is_hf_initialized"

_SAMPLE_SIZE = 4096
# Addresses and counts look like numbers outside these bounds, and weights do not.
_SMALLEST_WEIGHT = 1e-35
_LARGEST_WEIGHT = 1e9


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


def left_empty(model: Any, members: list[Member], buffers: list[Member]) -> list[Member]:
    """Those of the buffers that to_empty() has left without values.

    PyTorch keeps no record of that call, but it counts writes. Its layers write their weights as
    they are made, so only a model whose weights were all replaced since can be affected. Copies
    and converted models are such too, so the values have the last word.
    """
    if not buffers:
        return []
    blank = {
        module
        for part in _pretrained_parts(model)
        if not any(map(_was_written, part.parameters()))
        for module in part.modules()
    }
    values = recompute(model, [each for each in buffers if each.owner in blank])
    empty = [
        each
        for each in buffers
        if id(each.tensor) in values and not _is_set(each.tensor, values[id(each.tensor)])
    ]
    doubtful = [
        each for each in buffers if id(each.tensor) not in values and not _was_written(each.tensor)
    ]
    return empty + doubtful if doubtful and _has_no_weights(members) else empty


def _pretrained_parts(module: Any) -> list[Any]:
    """The outermost models of transformers in it."""
    kind = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    if isinstance(module, kind):
        return [module]
    return [part for child in module.children() if kind for part in _pretrained_parts(child)]


def _initialise_twin(model: Any, buffers: list[Member]) -> dict[int, Any]:
    """Run the model's initialiser on a copy in which only these buffers have memory."""
    torch = sys.modules["torch"]
    with torch.inference_mode(False), torch.device("cpu"):
        try:
            twins = {id(each): torch.empty_like(each, device="meta") for each in model.buffers()}
            twins |= {
                id(each): torch.nn.Parameter(torch.empty_like(each, device="meta"), False)
                for each in model.parameters()
            }
            zeros = {
                id(each.tensor): torch.zeros_like(each.tensor, device="cpu") for each in buffers
            }
            memo = twins | zeros
            twin = copy.deepcopy(model, memo)
            for module in twin.modules():
                vars(module).pop(_MARK, None)
            twin.initialize_weights()
        except Exception:  # the model's own code, which need not work on meta
            return {}
    values = {id(each.tensor): getattr(memo[id(each.owner)], each.key) for each in buffers}
    return {
        key: value
        for key, value in values.items()
        if not value.is_meta and (value is not zeros[key] or _was_written(value))
    }


def _was_written(tensor: Any) -> bool:
    return hasattr(tensor, _MARK) or (not tensor.is_inference() and tensor._version > 0)


def _is_set(buffer: Any, usual: Any) -> bool:
    """Whether it has its usual value, or has been given another rather than just cleared."""
    actual = buffer.detach().cpu().flatten()
    # It may have been rounded to 16 bits on its way.
    tolerance = 0.01 if actual.is_floating_point() or actual.is_complex() else 0
    if buffer.shape != usual.shape or actual.allclose(usual.flatten().to(actual), tolerance, 1e-7):
        return True
    return _was_written(buffer) and not actual.allclose(actual[0], 0, 0, equal_nan=True)


def _has_no_weights(members: list[Member]) -> bool:
    """Whether no parameter was ever written, and those of PyTorch's layers look uninitialised."""
    parameters = [each for each in members if each.is_parameter]
    if any(_was_written(each.tensor) for each in parameters):
        return False
    samples = [
        _sample(each.tensor)
        for each in parameters
        if hasattr(each.owner, "reset_parameters") and "weight" in each.key
        if each.tensor.is_floating_point() and each.tensor.numel() and not each.tensor.is_meta
    ]
    has_junk = any(
        not ((sample == 0) | ((sample > _SMALLEST_WEIGHT) & (sample < _LARGEST_WEIGHT))).all()
        for sample in samples
    )
    # Fresh memory is zero, but so are a few layers of some models.
    return has_junk or 2 * sum(not sample.any() for sample in samples) > len(samples)


def _sample(weight: Any) -> Any:
    """The magnitudes of its first elements, in the order of its memory."""
    room = weight.untyped_storage().nbytes() // weight.element_size() - weight.storage_offset()
    count = min(_SAMPLE_SIZE, weight.numel(), room)
    return weight.detach().as_strided((count,), (1,)).cpu().double().abs()
