"""diffusers: from_pretrained with a device map. Its saves go through the other hooks.

It maps a file's tensors in one function, and moves them to their devices in another. The second is
given tensors that are already there.
"""

import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from headrace._errors import Declined
from headrace._hooks import notes
from headrace._hooks.patching import replace_everywhere, target
from headrace._hooks.weights import Weights, gpu_of
from headrace._tensors.casts import casts_alike
from headrace._tensors.mapped import Sighting, sight

_LOADING_MODULES = "diffusers.models.modeling_utils", "diffusers.models.model_loading_utils"


class _Origin(NamedTuple):
    """Where a mapped tensor is from. It holds no file open, since a CPU model keeps its tensors."""

    tensor: weakref.ref[Any]
    file: Sighting
    name: str
    address: int
    version: int


# By the id of each tensor that is still alive.
_origins: dict[int, _Origin] = {}


def _version_of(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _remember(file: Sighting, tensors: dict[str, Any]) -> None:
    for name, tensor in tensors.items():
        alive = weakref.ref(tensor, functools.partial(_origins.pop, id(tensor)))
        _origins[id(tensor)] = _Origin(alive, file, name, tensor.data_ptr(), _version_of(tensor))


def _origin_of(tensor: Any) -> _Origin:
    origin = _origins.get(id(tensor))
    if origin is None or (origin.address, origin.version) != (
        tensor.data_ptr(),
        _version_of(tensor),
    ):
        raise Declined("they are not straight from a safetensors file")
    return origin


class _Served(dict[str, Any]):
    """The mapped tensors, of which a loop over the items gets those on the GPU."""

    def __init__(self, tensors: dict[str, Any], takes: dict[str, Callable[[], Any] | None]) -> None:
        super().__init__(tensors)
        self._takes = takes

    def items(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        for name, mapped in super().items():
            take = self._takes.get(name)
            tensor = None if take is None else take()
            yield name, mapped if tensor is None else tensor


def hook(module: ModuleType) -> None:
    stock_map = target(module, "load_state_dict", "checkpoint_file")
    names = "model", "state_dict", "dtype", "hf_quantizer", "device_map"
    stock_move = target(module, "load_model_dict_into_meta", *names)
    device_of = target(module, "_determine_param_device", "param_name", "device_map")
    signature = inspect.signature(stock_move)

    @functools.wraps(stock_map)
    def map_file(checkpoint_file: Any, *args: Any, **kwargs: Any) -> Any:
        seen = sight(checkpoint_file)
        tensors = stock_map(checkpoint_file, *args, **kwargs)
        # Any other caller could change the tensors in ways that leave no trace, as through `.data`.
        is_for_loading = sys._getframe(1).f_globals.get("__name__") in _LOADING_MODULES
        if is_for_loading and seen.path.endswith(".safetensors"):
            _remember(seen, tensors)
        return tensors

    def promise(weights: Weights, given: dict[str, Any]) -> dict[str, Callable[[], Any] | None]:
        if given.get("hf_quantizer") is not None:
            raise Declined("its quantizer works on the host's tensors")
        open_once = functools.cache(Sighting.open)
        own = given["model"].state_dict()
        takes = {}
        for name, tensor in given["state_dict"].items():
            if name not in own:
                continue
            try:
                device = gpu_of(device_of(name, given.get("device_map")))
                origin = _origin_of(tensor)
                checkpoint = open_once(origin.file)
            except Declined as reason:
                weights.leave(str(reason))
                continue
            # It may cast to any of these itself, so the least safe one decides.
            dtypes = {own[name].dtype, given.get("dtype") if tensor.is_floating_point() else None}
            others = dtypes - {None, tensor.dtype}
            dtype = min(others, key=functools.partial(casts_alike, tensor.dtype), default=None)
            takes[name] = weights.promise(checkpoint, origin.name, device, dtype, casts=False)
        return takes

    @functools.wraps(stock_move)
    def move(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        model, tensors = call.arguments["model"], call.arguments["state_dict"]
        what = f"{type(model).__name__}.from_pretrained"
        # Not the model's, since several shards may be loaded at once.
        nbytes = sum(each.nbytes for each in tensors.values() if id(each) in _origins)
        weights = Weights(what, nbytes, is_eager=True)
        try:
            try:
                call.arguments["state_dict"] = _Served(tensors, promise(weights, call.arguments))
            except Exception as error:
                notes.left(what, error)
            return stock_move(*call.args, **call.kwargs)
        finally:
            weights.close()

    replace_everywhere((stock_map, map_file), (stock_move, move))
