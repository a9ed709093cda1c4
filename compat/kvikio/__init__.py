"""Makes `kvikio` and its modules other names for those of headrace.compat.kvikio.

Only `headrace run` puts this on Python's path.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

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


def _borrow_headrace() -> None:
    """The program's interpreter need not be the one that has Headrace installed."""
    start = Path(__file__).resolve().parents[2] / "__init__.py"
    spec = importlib.util.spec_from_file_location("headrace", start)
    if spec is None or spec.loader is None or not start.exists():
        raise ImportError(f"`headrace run` needs the package headrace in {sys.executable}")
    sys.modules["headrace"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["headrace"])


if sys.version_info < (3, 11):  # noqa: UP036
    raise ImportError("KvikIO under `headrace run` needs Python 3.11 or later")
# A mere folder of that name has a spec too, but no origin.
if getattr(importlib.util.find_spec("headrace"), "origin", None) is None:
    _borrow_headrace()
sys.meta_path.insert(0, _Aliases())
_replace(sys.modules[__name__])
