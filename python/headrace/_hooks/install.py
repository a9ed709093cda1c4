"""Sets each library's hooks once the program has imported it."""

import importlib
import sys
import threading

from headrace._hooks import notes
from headrace._hooks.watcher import HOOKS, watch

_is_watching = threading.Lock()
# Each import of a module has a spec of its own, and needs hooking once.
_hooked: dict[tuple[str, int], object] = {}


def hook(name: str) -> None:
    library, function = HOOKS[name]
    try:
        # This waits for another thread that is still importing it.
        module = importlib.import_module(name)
        claim = [module.__spec__]
        if _hooked.setdefault((name, id(module.__spec__)), claim) is claim:
            getattr(importlib.import_module(f"headrace._hooks.{library}"), function)(module)
    except Exception as error:  # the program must run, whatever became of the library
        notes.left(name, error)


def install(*, verbose: bool = False) -> None:
    """Serve the loads and saves of PyTorch, safetensors, transformers and diffusers from now on.

    It imports none of them, and hooks each when the program does, or at once if it has. `verbose`
    prints what is served, and why anything is not. The hooks last as long as the process, and
    forked children have them. It may be called again. Thread-safe.
    """
    notes.is_verbose |= verbose
    if _is_watching.acquire(blocking=False):
        watch(HOOKS, hook)
    for name in HOOKS:
        if sys.modules.get(name):
            hook(name)
