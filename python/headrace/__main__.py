"""`python -m headrace` becomes the `headrace` command."""

import os
import signal
import sys
from pathlib import Path

from headrace import _native

if __name__ == "__main__":
    # Python ignores these two, which the command and what it runs would inherit.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # What `run` starts would inherit it.
    if sys.argv[1:2] != ["run"]:
        os.environ.setdefault("HEADRACE_KEYS_PYTHON", sys.executable)
    os.execv(Path(_native.__file__).parent / "_bin/headrace", ["headrace", *sys.argv[1:]])
