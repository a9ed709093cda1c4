"""PyTorch: torch.load and torch.save."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from headrace._errors import Declined, FormatError
from headrace._hooks import notes
from headrace._hooks.patching import failing_as, replace_everywhere, target


class DamagedArchiveError(FormatError, RuntimeError):
    """Programs catch torch's RuntimeError, as when they fall back to an older checkpoint."""


def _starts_as_zip(path: Any) -> bool:
    with Path(path).open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def _untraced(ours: Callable[..., Any], stock: Any) -> Callable[..., Any]:
    """torch.compile steps around the stock calls, but would trace its way through Headrace."""

    @functools.wraps(stock)
    def call(*args: Any, **kwargs: Any) -> Any:
        disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
        return (ours if disable is None else disable(ours))(*args, **kwargs)

    return call


def hook(module: ModuleType) -> None:
    stock_load = target(module.serialization, "load", "f", "map_location", "pickle_module")
    stock_save = target(module.serialization, "save", "obj", "f", "pickle_module")

    def load(f: Any, *args: Any, **kwargs: Any) -> Any:
        from headrace._pt.loading import serve_load

        what = notes.call_on("torch.load", f)
        try:
            result, report = serve_load(stock_load, f, *args, **kwargs)
        except Declined as reason:
            notes.left(what, reason)
        except FormatError as error:
            if _starts_as_zip(f):
                raise DamagedArchiveError(str(error)) from None
            notes.left(what, str(error))
        else:
            notes.served(what, report)
            return result
        return stock_load(f, *args, **kwargs)

    def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        from headrace._pt.saving import prepare_save

        what = notes.call_on("torch.save", f)
        try:
            write = prepare_save(stock_save, obj, f, *args, **kwargs)
            with failing_as(RuntimeError):
                return notes.served(what, write())
        except Declined as reason:
            notes.left(what, reason)
        return stock_save(obj, f, *args, **kwargs)

    replace_everywhere(
        (stock_load, _untraced(load, stock_load)), (stock_save, _untraced(save, stock_save))
    )
