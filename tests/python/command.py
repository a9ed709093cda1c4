"""Runs the installed command."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from driver import environment

COMMAND = shutil.which("headrace", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def run(*arguments, gpu=False, status=0, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    done = subprocess.run([COMMAND, *arguments], env=environment(gpu), errors="replace", **options)
    assert done.returncode == status, done.stderr
    return done
