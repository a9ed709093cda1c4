"""The real KvikIO beside Headrace's. Importing this skips a module where there is none."""

import importlib

import pytest

import headrace.compat.kvikio as ours
from driver import has_real_gpu
from kvikio_pairs import outcome

real = pytest.importorskip("kvikio", reason="the real KvikIO is not installed")
if real is ours:
    pytest.skip("kvikio is Headrace's own here", allow_module_level=True)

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
        try:
            real.CuFile(tmp_path / "probe", "w").write(bytearray(1))
        except RuntimeError as error:
            if has_real_gpu():
                raise
            pytest.skip(f"the real KvikIO does not run on this driver: {error}")
        yield


def twin_files(folder, content):
    paths = folder / "theirs", folder / "ours"
    for path in paths:
        path.write_bytes(content)
    return paths


def pick_offset(random, file_size):
    aligned = random.randint(0, file_size) // 4096 * 4096
    return random.choice([0, 0, aligned, random.randint(0, file_size), file_size, file_size + 9])
