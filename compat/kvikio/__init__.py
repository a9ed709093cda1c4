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


class _Aliases:
    """Without it, `import kvikio.defaults` would make a second copy of the settings."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith("kvikio.") and importlib.util.find_spec(_PREFIX + name):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_PREFIX + module.__name__)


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
if importlib.util.find_spec("headrace") is None:
    _borrow_headrace()
sys.meta_path.insert(0, _Aliases())  # type: ignore[arg-type]
sys.modules[__name__] = importlib.import_module(_PREFIX + "kvikio")
