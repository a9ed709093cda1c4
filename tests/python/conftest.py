import os

import pytest
from hypothesis import settings

import driver
import headrace

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

MIB = 1 << 20

# The routes must be the same on a machine that has GDS.
os.environ["HEADRACE_SYSTEM_ROOT"] = "/nonexistent"


@pytest.fixture(autouse=True)
def _restore_settings():
    before = headrace.settings()
    yield
    headrace.configure(**before)


@pytest.fixture(scope="session")
def data():
    return os.urandom(9 * MIB + 123)


@pytest.fixture
def path(tmp_path, data):
    path = tmp_path / "data.bin"
    path.write_bytes(data)
    return path


@pytest.fixture
def cold_path(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with headrace.override(cache="bypass"), headrace.open(path) as file:
        if "odirect" not in file.read_into(bytearray(1)).routes:
            pytest.skip("the temporary folder is not on a disk with O_DIRECT")
    return path


@pytest.fixture
def cuda():
    """The real driver where there is a GPU, and its double elsewhere."""
    cuda = driver.start()
    yield cuda
    cuda.release()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Reads the given CSV text on the host and on the GPU."""
    from tables import Reader

    return Reader(tmp_path_factory.mktemp("csv"))
