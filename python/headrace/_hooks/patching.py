"""Checks a hook's target, and puts the hook in its place."""

import contextlib
import fcntl
import inspect
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from headrace._errors import Declined, Error


def target(module: ModuleType, name: str, *parameters: str) -> Any:
    """The module's function of that name. Declines unless it has these parameters, in order."""
    function = getattr(module, name, None)
    if not callable(function):
        raise Declined(f"{module.__name__} no longer has {name}")
    found = tuple(each for each in inspect.signature(function).parameters if each in parameters)
    if found != parameters:
        raise Declined(f"{module.__name__}.{name} no longer takes {', '.join(parameters)}")
    return function


def replace_everywhere(*pairs: tuple[object, object]) -> None:
    """Put the second of each pair for the first, also in modules that have imported it by name."""
    hooks = {id(stock): hook for stock, hook in pairs}
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            # Any other way in would make a lazy module load itself.
            names = object.__getattribute__(module, "__dict__")
            if not hooks.keys().isdisjoint(map(id, list(names.values()))):
                names.update({k: hooks[id(v)] for k, v in list(names.items()) if id(v) in hooks})


def check_not_held(path: Any) -> None:
    """Declines if this process has the file open for writing, as with a NamedTemporaryFile.

    It expects a save by name to show through that descriptor, which a replacement would not.
    """
    try:
        status = os.stat(os.fspath(path))  # noqa: PTH116
        descriptors = map(int, os.listdir("/proc/self/fd"))  # noqa: PTH208
    except (OSError, TypeError, ValueError):
        return
    for each in descriptors:
        with contextlib.suppress(OSError):  # it has been closed since
            is_same = os.path.samestat(status, os.fstat(each))
            if is_same and fcntl.fcntl(each, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                raise Declined("the program has the file open for writing")


@contextlib.contextmanager
def failing_as(stock_error: type[Exception]) -> Iterator[None]:
    """Give a failed transfer the type that the library's users catch."""
    try:
        yield
    except (Error, OSError) as error:
        raise stock_error(str(error)) from error
