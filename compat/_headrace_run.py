"""Finds the package for the modules that `headrace run` puts on Python's path."""

import sys


def import_headrace() -> None:
    """The program's interpreter need not be the one that has Headrace installed."""
    if sys.version_info < (3, 11):  # noqa: UP036
        raise ImportError("`headrace run` needs Python 3.11 or later")
    # Late, since every interpreter imports this module as it starts.
    import importlib.util
    from pathlib import Path

    # A mere folder of that name has a spec too, but no origin.
    if getattr(importlib.util.find_spec("headrace"), "origin", None) is not None:
        return
    start = Path(__file__).resolve().parents[1] / "__init__.py"
    spec = importlib.util.spec_from_file_location("headrace", start)
    if spec is None or spec.loader is None or not start.exists():
        raise ImportError("`headrace run` needs the package headrace in " + sys.executable)
    sys.modules["headrace"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["headrace"])
