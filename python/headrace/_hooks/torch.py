"""PyTorch: torch.load and torch.save."""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from headrace._errors import Declined, FormatError
from headrace._hooks import notes
from headrace._hooks.patching import failing_as, posing_as, replace_everywhere, target

# A load costs a tenth of a millisecond more than torch's, which a loop over small files feels.
_SMALLEST_LOAD = 1 << 20


class DamagedArchiveError(FormatError, RuntimeError):
    """Programs catch torch's RuntimeError, as when they fall back to an older checkpoint."""


def _starts_as_zip(path: Any) -> bool:
    with Path(path).open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def _check_size(f: Any) -> None:
    with contextlib.suppress(OSError, TypeError, ValueError):
        if os.stat(os.fspath(f)).st_size < _SMALLEST_LOAD:  # noqa: PTH116
            raise Declined("torch is as fast with a file of under 1 MiB")


def _name_the_fault(f: Any, error: Exception) -> None:
    """Of an empty file or a web page, torch says only that it could not be unpickled."""
    from headrace._tensors.checkpoint import TORCH, Checkpoint

    with contextlib.suppress(Exception):
        try:
            if Path(f).is_file():
                Checkpoint(Path(f).absolute(), TORCH)
        except FormatError as fault:
            error.add_note(f"Headrace: {fault}")


def _untraced(ours: Callable[..., Any], stock: Any) -> Any:
    """torch.compile steps around the stock calls, but would trace its way through Headrace."""

    def call(*args: Any, **kwargs: Any) -> Any:
        disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
        return (ours if disable is None else disable(ours))(*args, **kwargs)

    return posing_as(stock, call)


def hook(module: ModuleType) -> None:
    stock_load = target(module.serialization, "load", "f", "map_location", "pickle_module")
    stock_save = target(module.serialization, "save", "obj", "f", "pickle_module")

    def load(f: Any, *args: Any, **kwargs: Any) -> Any:
        from headrace._pt.loading import serve_load

        what = notes.call_on("torch.load", f)
        try:
            _check_size(f)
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
        try:
            return stock_load(f, *args, **kwargs)
        except Exception as error:
            _name_the_fault(f, error)
            raise

    def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        from headrace._pt.saving import prepare_save, wait_for_submitted

        what = notes.call_on("torch.save", f)
        try:
            write = prepare_save(stock_save, obj, f, *args, **kwargs)
            with failing_as(RuntimeError):
                return notes.served(what, write())
        except Declined as reason:
            notes.left(what, reason)
        wait_for_submitted(f)
        return stock_save(obj, f, *args, **kwargs)

    replace_everywhere(
        (stock_load, _untraced(load, stock_load)), (stock_save, _untraced(save, stock_save))
    )
