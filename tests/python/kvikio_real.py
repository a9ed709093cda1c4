"""The real KvikIO beside Headrace's.

HEADRACE_TEST_KVIKIO names a folder that must have it. Set that only for a pytest process that runs
nothing but the comparisons: KvikIO loads the real cuFile for good, and children inherit the path.
Without the variable, importing this skips a module unless KvikIO is installed.
"""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

import pytest

import headrace.compat.kvikio as ours
from kvikio_pairs import outcome


def import_real():
    if folder := os.environ.get("HEADRACE_TEST_KVIKIO"):
        folder = Path(folder).resolve()
        sys.path.insert(0, str(folder))
        package = importlib.import_module("kvikio")
        if not Path(package.__file__).is_relative_to(folder):
            raise ImportError(f"kvikio came from {package.__file__}, not from {folder}")
        return package
    if not importlib.util.find_spec("kvikio"):
        pytest.skip("HEADRACE_TEST_KVIKIO does not name the real KvikIO", allow_module_level=True)
    package = importlib.import_module("kvikio")
    if package is ours:
        pytest.skip("kvikio is Headrace's own here", allow_module_level=True)
    return package


real = import_real()
BOTH = real, ours


def module(package, name):
    return importlib.import_module(f"{package.__name__}.{name}")


def agree(call, *arguments):
    """Runs `call(package, *arguments)` with each, and gives the outcome that they share."""
    theirs, mine = (outcome(call, package, *arguments) for package in BOTH)
    assert mine == theirs, arguments
    return mine


@pytest.fixture
def working(cuda, tmp_path):
    """Keeps the real one from cuFile, which refuses every file on some machines."""
    with module(real, "defaults").set("compat_mode", real.CompatMode.ON):
        # If it cannot use the driver, the error says why, which a comparison would not.
        real.CuFile(tmp_path / "probe", "w").write(bytearray(1))
        yield


def twin_files(folder, content):
    paths = folder / "theirs", folder / "ours"
    for path in paths:
        path.write_bytes(content)
    return paths


def pick_offset(random, file_size):
    aligned = random.randint(0, file_size) // 4096 * 4096
    return random.choice([0, 0, aligned, random.randint(0, file_size), file_size, file_size + 9])
