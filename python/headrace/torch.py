"""torch.load and torch.save, with their signatures and results, at the speed of the hardware."""

import inspect
import logging
from typing import Any

import torch

from headrace._errors import Declined
from headrace._pt.loading import serve_load
from headrace._pt.saving import save, submit_save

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
    CPU. A damaged archive raises FormatError. Thread-safe.
    """
    stock_load = inspect.unwrap(torch.load)
    options = {"weights_only": weights_only, "mmap": mmap, **pickle_load_args}
    try:
        return serve_load(stock_load, f, map_location, pickle_module, **options)[0]
    except Declined as declined:
        logging.getLogger("headrace").debug("torch.load is left to torch: %s", declined)
    return stock_load(f, map_location, pickle_module, **options)
