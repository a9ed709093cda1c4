"""Sets the hooks of headrace.install() as a program imports the libraries that have them.

Only `headrace run` puts this on Python's path. Every interpreter under that runs it, so Headrace
itself is imported only with the first such library.
"""

import os
import sys

from _headrace_run import import_headrace
from _headrace_watcher import HOOKS, watch


def _hook(name: str) -> None:
    try:
        import_headrace()
        from headrace._hooks.install import hook
    except Exception as error:  # the program must run, even without Headrace
        if "HEADRACE_RUN_VERBOSE" in os.environ:
            print("headrace: left", name, "to the stock code:", error, file=sys.stderr)
    else:
        hook(name)


def _run_the_next() -> None:
    """Python runs only the first sitecustomize on its path."""
    # `headrace run` may be nested, and then this folder is there twice.
    own, path = sys.modules.pop(__name__), sys.path[:]
    sys.path[:] = [each for each in path if not os.path.exists(each + "/_headrace_run.py")]  # noqa: PTH110
    hidden = [(place, each) for place, each in enumerate(path) if each not in sys.path]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)
        for place, each in hidden:
            sys.path.insert(place, each)


watch(HOOKS, _hook)
_run_the_next()
