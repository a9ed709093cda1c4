"""The manual's code blocks, and a shell to run them in."""

import os
import re
import subprocess
import sys
from pathlib import Path

from driver import CUFILE_DOUBLE, DOUBLE, ROOT, environment, has_real_gpu

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]

# Each target runs for real in one of the tests, so a block only has to name one that exists.
DRY_MAKE = f'make() {{ command make -n -C "{ROOT}" "$@" >/dev/null; }}\n'
NO_DOUBLE = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}


def blocks(page, language=None):
    """Those in the language. Without one, the language of each."""
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [code if language else kind for kind, code in found if language in (kind, None)]


def only_block(page, language):
    (code,) = blocks(ROOT / page, language)
    return code


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Those that GitHub gives its headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def user_environment(**variables):
    """As in an active .venv, with a GPU, and outside any make."""
    ours = "MAKE", "HEADRACE_SYSTEM_ROOT"
    inherited = {k: v for k, v in environment(gpu=True).items() if not k.startswith(ours)}
    if not has_real_gpu():
        # The real cuFile never ends its search for the double's GPUs on the PCI bus.
        inherited["LD_LIBRARY_PATH"] = f"{CUFILE_DOUBLE}:{DOUBLE}"
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return inherited | {"PATH": path, "PYTHONPATH": os.environ.get("PYTHONPATH", "")} | variables


def shell(script, folder, **variables):
    """Its output. Every command in it must succeed."""
    done = subprocess.run(
        ["bash", "-eu", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=user_environment(**variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
