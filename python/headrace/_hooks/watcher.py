"""Tells when the program has imported a module that has hooks.

`headrace run` puts a copy of this file on the path of every interpreter, so it imports nothing that
is not there already.
"""

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from typing import Any

# A module to wait for, and the module and function of headrace._hooks that hook it.
HOOKS = {
    "torch": ("torch", "hook"),
    "safetensors": ("safetensors", "hook_reading"),
    "safetensors.torch": ("safetensors", "hook_saving"),
    "transformers.modeling_utils": ("transformers", "hook"),
    "diffusers.models.model_loading_utils": ("diffusers", "hook"),
}


class _Loader:
    """Stands in for a module's loader until that runs."""

    def __init__(self, loader: "Any", on_import: "Callable[[str], None]") -> None:
        self._loader = loader
        self._on_import = on_import

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "Any") -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._on_import(name)


class _Finder:
    """It must import nothing, since a finder runs under a lock that all imports share."""

    def __init__(self, names: "Container[str]", on_import: "Callable[[str], None]") -> None:
        self._names = names
        self._on_import = on_import
        self._searches: set[tuple[int, str]] = set()

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        search = _thread.get_ident(), name
        # It is asked again by itself, and by any other finder that works like it.
        if name not in self._names or search in self._searches:
            return None
        self._searches.add(search)
        try:
            finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._searches.remove(search)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self._on_import)  # type: ignore[assignment]
        return spec


def watch(names: "Container[str]", on_import: "Callable[[str], None]") -> None:
    """From now on, call it with each of these names once that module has run."""
    sys.meta_path.insert(0, _Finder(names, on_import))
