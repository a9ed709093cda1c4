"""torch.load and torch.save, with their signatures and results, at the speed of the hardware."""

import contextlib
import inspect
import logging
import os
from typing import Any

import torch

from headrace import _native
from headrace._errors import Declined
from headrace._file import File
from headrace._pt.loading import serve_load
from headrace._pt.saving import save, submit_save
from headrace._stream import stream_of
from headrace._tensors.magic import is_packed_file

__all__ = ["load", "save", "submit_save"]


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """As torch.load, with its safe unpickler, but each storage is read straight to its device.

    What torch does as well is left to it, such as a file object, a legacy file or a mapping on the
    CPU. `f` may also be a URL. A damaged archive raises FormatError. Thread-safe.
    """
    # torch passes such a name to the safetensors package, which refuses a packed file.
    path = os.fsdecode(f) if isinstance(f, str | os.PathLike) else ""
    names_device = isinstance(map_location, str | torch.device | None)
    is_url = _native.is_url(path)
    if path.endswith(".safetensors") and names_device and (is_url or is_packed_file(path)):
        from headrace.safetensors import load_file

        return load_file(path, map_location or "cpu")
    stock_load = inspect.unwrap(torch.load)
    options = {"weights_only": weights_only, "mmap": mmap, **pickle_load_args}
    with stream_of(File(path)) if is_url else contextlib.nullcontext(f) as source:
        url, options["mmap"] = (path, False) if is_url else (None, mmap)
        arguments = source, map_location, pickle_module
        try:
            return serve_load(stock_load, *arguments, stream_url=url, **options)[0]
        except Declined as declined:
            logging.getLogger("headrace").debug("torch.load is left to torch: %s", declined)
        return stock_load(*arguments, **options)
