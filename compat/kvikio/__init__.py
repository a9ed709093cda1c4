"""Makes `kvikio` and its modules other names for those of headrace.compat.kvikio.

Only `headrace run` puts this on Python's path.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from _headrace_run import import_headrace

_PREFIX = "headrace.compat."


def _replace(stand_in: ModuleType) -> None:
    module = importlib.import_module(_PREFIX + stand_in.__name__)
    # A thread that was waiting for this import keeps the stand-in.
    public = [name for name in vars(module) if not name.startswith("_")]
    exported = getattr(module, "__all__", public)
    vars(stand_in).update(__getattr__=module.__getattribute__, __all__=exported)
    sys.modules[stand_in.__name__] = module


class _Aliases:
    """Without it, `import kvikio.defaults` would make a second copy of the settings."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith("kvikio.") and importlib.util.find_spec(_PREFIX + name):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _replace(module)


import_headrace()
sys.meta_path.insert(0, _Aliases())
_replace(sys.modules[__name__])
