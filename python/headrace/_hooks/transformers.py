"""transformers: from_pretrained. Its saves and its Trainer go through the other hooks.

It opens every file for the CPU, and names a tensor's device only when it asks for a job that
indexes the tensor and moves it. That job is given a tensor which is already there.
"""

import contextvars
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from headrace._errors import Declined
from headrace._hooks import notes
from headrace._hooks.patching import StandIn, replace_everywhere, target
from headrace._hooks.weights import Weights
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.mapped import Sighting, sight

_KNOWN_OPTIONS = {"sharding_op", "tensor_idx"}


class _File(StandIn):
    """The stock reader's file, whose slices know where they are from."""

    def __init__(self, stock: Any, seen: Sighting) -> None:
        super().__init__(stock)
        self._seen = seen

    def __enter__(self) -> Any:
        return self.stock.__enter__()

    def __exit__(self, *exception: object) -> Any:
        return self.stock.__exit__(*exception)

    @functools.cached_property
    def checkpoint(self) -> Checkpoint | None:
        try:
            return self._seen.open()
        except Exception as error:
            notes.left(notes.call_on("from_pretrained", self._seen.path), error)
            return None

    def get_slice(self, name: str) -> Any:
        stock = self.stock.get_slice(name)
        return stock if self.checkpoint is None else _Slice(stock, self.checkpoint, name)


class _Slice(StandIn):
    __slots__ = ("checkpoint", "name", "take")

    def __init__(self, stock: Any, checkpoint: Checkpoint, name: str) -> None:
        super().__init__(stock)
        self.checkpoint = checkpoint
        self.name = name
        self.take: Callable[[], Any] | None = None

    def __getitem__(self, key: object) -> Any:
        tensor = self.take() if self.take is not None and key is ... else None
        return self.stock[key] if tensor is None else tensor


class _Load:
    def __init__(self, model: object, slices: list[_Slice]) -> None:
        self._what = f"{type(model).__name__}.from_pretrained"
        self._nbytes = sum(sum(each.sizes) for each in {each.checkpoint for each in slices})
        self._weights: Weights | None = None

    def weights(self, thread_pool: object) -> Weights:
        # It does without a pool when memory is short, as when it quantizes or offloads.
        if self._weights is None:
            self._weights = Weights(self._what, self._nbytes, is_eager=thread_pool is not None)
        return self._weights

    def close(self) -> None:
        if self._weights is not None:
            self._weights.close()


_current: contextvars.ContextVar[_Load | None] = contextvars.ContextVar("load", default=None)


def _outside_inference_mode(thread_pool: object) -> Any:
    """A decorator, since the pool's threads make ordinary tensors whatever the caller's mode."""
    torch = sys.modules["torch"]
    if thread_pool is not None and torch.is_inference_mode_enabled():
        return torch.inference_mode(False)
    return lambda function: function


def hook(module: ModuleType) -> None:
    loading = sys.modules.get("transformers.core_model_loading")
    if loading is None:
        raise Declined("it has no core_model_loading")
    stock_open = target(module, "safe_open", "filename", "framework")
    stock_load = target(loading, "convert_and_load_state_dict_in_model", "model", "state_dict")
    stock_spawn = target(loading, "spawn_materialize", "thread_pool", "tensor", "device", "dtype")
    if not callable(stock_spawn(None, None)):
        raise Declined("spawn_materialize no longer gives a function when it has no pool")

    def safe_open(filename: Any, *args: Any, **kwargs: Any) -> Any:
        seen = sight(filename)
        return _File(stock_open(filename, *args, **kwargs), seen)

    @functools.wraps(stock_load)
    def load(model: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        slices = [each for each in state_dict.values() if type(each) is _Slice]
        if not slices:
            notes.left(f"{type(model).__name__}.from_pretrained", "it has the tensors in memory")
            return stock_load(model, state_dict, *args, **kwargs)
        token = _current.set(current := _Load(model, slices))
        try:
            return stock_load(model, state_dict, *args, **kwargs)
        finally:
            _current.reset(token)
            current.close()

    @functools.wraps(stock_spawn)
    def spawn(
        thread_pool: Any,
        tensor: Any,
        device: Any = None,
        dtype: Any = None,
        *args: Any,
        **more: Any,
    ) -> Any:
        current = _current.get()
        if current is None:
            return stock_spawn(thread_pool, tensor, device, dtype, *args, **more)
        if type(tensor) is _Slice:
            weights = current.weights(thread_pool)
            as_the_pool = _outside_inference_mode(thread_pool)
            promise = as_the_pool(weights.promise)
            if args or more.get("sharding_op") is not None or not more.keys() <= _KNOWN_OPTIONS:
                weights.leave("they are sharded over ranks, or loaded in an unknown way")
            elif take := promise(tensor.checkpoint, tensor.name, device, dtype):
                tensor.take = as_the_pool(take)
                return stock_spawn(None, tensor, device, dtype, **more)
            tensor = tensor.stock
        job = stock_spawn(thread_pool, tensor, device, dtype, *args, **more)
        # The jobs of one weight must be all futures or all functions.
        return job if callable(job) else job.result

    module.safe_open = safe_open  # type: ignore[attr-defined]
    replace_everywhere((stock_load, load), (stock_spawn, spawn))
