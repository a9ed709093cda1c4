"""A tensor whose bytes Headrace reads only once it is known where they go.

Underneath it is the tensor that the safetensors package maps from the file, so whatever is done to
it has the stock result. Only a copy out of it, or out of a view of it, is replaced by a read. That
is right while the mapping equals the file, so a call that is not known to leave it so first turns
the tensor and all its views into plain ones.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from headrace._tensors.indexing import is_basic

# These are private. A PyTorch that lacks them fails here, and not in the middle of a load.
_count_users = torch._C._storage_Use_Count
_count_dispatch_modes = torch._C._len_torch_dispatch_stack

# Copies a view of the mapped tensor, the second argument, to the first. If it returns False,
# PyTorch makes the copy.
Copier = Callable[[Tensor, Tensor], bool]


def _functions(names: str) -> frozenset[object]:
    """What __torch_function__ is given for these methods, properties and functions of torch."""
    found = [getattr(home, name, None) for name in names.split() for home in (Tensor, torch)]
    return frozenset(each if callable(each) else getattr(each, "__get__", None) for each in found)


# These neither change a tensor nor give its memory to anything but their result.
_QUESTIONS = _functions(
    "__len__ device dim dtype element_size is_contiguous is_cpu is_cuda is_floating_point is_meta "
    "itemsize layout nbytes ndim nelement numel requires_grad shape size stride"
)
_VIEWS_OR_COPIES = _functions(
    "T __getitem__ bfloat16 chunk clone contiguous cpu data detach expand flatten float half mT "
    "movedim narrow permute reshape select split split_with_sizes squeeze swapaxes t tensor_split "
    "to transpose unbind unflatten unsqueeze view view_as"
)


class Origin:
    """A mapped tensor, and the lazy views of it that are alive."""

    __slots__ = ("__weakref__", "_mapped", "_other_users", "_storage", "_version", "_views", "copy")

    def __init__(self, mapped: Tensor, copy: Copier) -> None:
        self.copy = copy
        self._mapped = mapped
        self._storage = mapped.untyped_storage()
        self._views: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._other_users = self._count_other_users()
        self._version = self._count_changes()

    def adopt(self, tensor: Tensor) -> Tensor:
        """Makes a new tensor lazy if it is a view of this one."""
        if type(tensor) is Tensor and tensor.untyped_storage() is self._storage:
            tensor.__dict__["_origin"] = self
            tensor.__class__ = LazyTensor
            self._views[id(tensor)] = tensor
        return tensor

    def make_plain(self) -> None:
        while self._views:
            _, view = self._views.popitem()
            view.__class__ = Tensor
            del view.__dict__["_origin"]

    def is_untouched(self) -> bool:
        """Catches what __torch_function__ is not told of, such as `parameter.data = tensor`."""
        return (
            self._count_other_users() == self._other_users
            and self._count_changes() == self._version
        )

    def _count_other_users(self) -> int:
        return _count_users(self._storage._cdata) - len(self._views)

    def _count_changes(self) -> int:
        return 0 if self._mapped.is_inference() else self._mapped._version


class LazyTensor(Tensor):
    """Made by Origin.adopt."""

    _origin: Origin

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if len(types) == 1 and args:
            with torch._C.DisableTorchFunctionSubclass():
                if func in _QUESTIONS:
                    return func(*args, **kwargs)
                if type(args[0]) is not cls:
                    if func is Tensor.copy_ and len(args) > 1:
                        return args[0] if _copy(args[0], args[1]) else func(*args, **kwargs)
                    if func is Tensor.__setitem__ and is_basic(args[1]):
                        return None if _copy(args[0][args[1]], args[2]) else func(*args)
                elif func is Tensor.to and (moved := _move(*args, **kwargs)) is not None:
                    return moved
                elif func in _VIEWS_OR_COPIES:
                    origin, result = args[0]._origin, func(*args, **kwargs)
                    for tensor in (result,) if isinstance(result, Tensor) else result:
                        origin.adopt(tensor)
                    return result
        origins = list(_origins_in((args, kwargs)))
        for origin in origins:
            origin.make_plain()
        if origins:
            # Any other subclass among the arguments now has its turn.
            return func(*args, **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)


def _origins_in(value: object) -> Iterator[Origin]:
    if isinstance(value, LazyTensor):
        yield value._origin
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _origins_in(item)


def _copy(target: Tensor, view: object) -> bool:
    # A dispatch mode must see each copy: vLLM counts them to learn when a layer is complete.
    if not isinstance(view, LazyTensor) or _count_dispatch_modes():
        return False
    return view._origin.is_untouched() and view._origin.copy(target, view)


def _move(view: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
    """`view.to(...)` by a read, if it asks for no more than another device or dtype."""
    if len(args) > 2 or not kwargs.keys() <= {"device", "dtype", "non_blocking"}:
        return None
    if not all(isinstance(each, torch.dtype | torch.device | str) for each in args):
        return None
    like = torch.empty(0, dtype=view.dtype, device=view.device).to(*args, **kwargs)
    if like.dtype == view.dtype and like.device == view.device:
        return None
    moved = torch.empty_like(view, dtype=like.dtype, device=like.device)
    return moved if _copy(moved, view) else None
