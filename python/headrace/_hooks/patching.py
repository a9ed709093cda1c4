"""Checks a hook's target, and puts the hook in its place."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from headrace._errors import Declined, Error


class StandIn:
    """Takes the place of a library's object, which answers whatever a subclass does not."""

    __slots__ = ("stock",)

    def __init__(self, stock: Any) -> None:
        self.stock = stock

    def __getattr__(self, name: str) -> Any:
        # A copy that is still being made has no `stock`, and must not ask for it without end.
        return getattr(object.__getattribute__(self, "stock"), name)


def target(module: ModuleType, name: str, *parameters: str) -> Any:
    """The module's function of that name. Declines unless it has these parameters, in order."""
    function = getattr(module, name, None)
    if not callable(function):
        raise Declined(f"{module.__name__} no longer has {name}")
    found = tuple(each for each in inspect.signature(function).parameters if each in parameters)
    if found != parameters:
        raise Declined(f"{module.__name__}.{name} no longer takes {', '.join(parameters)}")
    return function


def posing_as(stock: Any, function: Callable[..., Any]) -> Any:
    """A function with the very parameters of `stock`, which passes them all to `function`.

    functools.wraps would not do: programs look for an option in `torch.load.__code__.co_varnames`.
    """
    parameters = inspect.signature(stock, follow_wrapped=False).parameters.values()
    bare = [inspect.Parameter(each.name, each.kind) for each in parameters]
    passed = [f"{p}={p}" if p.kind is p.KEYWORD_ONLY else str(p) for p in bare]
    source = f"lambda {str(inspect.Signature(bare))[1:-1]}: _function({', '.join(passed)})"
    poser = eval(source, {"_function": function})
    poser.__defaults__, poser.__kwdefaults__ = stock.__defaults__, stock.__kwdefaults__
    return functools.update_wrapper(poser, stock)


def replace_everywhere(*pairs: tuple[object, object]) -> None:
    """Put the second of each pair for the first, also in modules that have imported it by name."""
    hooks = {id(stock): hook for stock, hook in pairs}
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            # Any other way in would make a lazy module load itself.
            names = object.__getattribute__(module, "__dict__")
            if not hooks.keys().isdisjoint(map(id, list(names.values()))):
                names.update({k: hooks[id(v)] for k, v in list(names.items()) if id(v) in hooks})


@contextlib.contextmanager
def failing_as(stock_error: type[Exception]) -> Iterator[None]:
    """Give a failed transfer the type that the library's users catch."""
    try:
        yield
    except (Error, OSError) as error:
        raise stock_error(str(error)) from error
