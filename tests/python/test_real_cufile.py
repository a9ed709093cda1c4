"""NVIDIA's own cuFile, on a GPU. Each runs in an interpreter of its own."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from driver import has_real_gpu, run_script

MIB = 1 << 20
PRELUDE = """
import dataclasses, json, os, sys, driver, headrace
cuda = driver.start()
content = open(sys.argv[1], "rb").read()
array = cuda.array(bytes(len(content)))
file = headrace.open(sys.argv[1], "r+")
def show(value):
    print(json.dumps(value, default=dataclasses.asdict))
def read(**settings):
    with headrace.override(**settings):
        report = file.read_into(array)
    assert array.tobytes() == content
    return report
"""

pytestmark = pytest.mark.skipif(not has_real_gpu(), reason="cuFile does not start without a GPU")


def run(script, path, **variables):
    variables = {"HEADRACE_COMPAT_MODE": "off", "HEADRACE_SYSTEM_ROOT": ""} | variables
    done = run_script(PRELUDE + script, path, gpu=True, **variables)
    assert done.stderr == ""
    return json.loads(done.stdout)


@pytest.fixture(autouse=True)
def _no_log_file_is_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.glob("*.log"))


@pytest.fixture(scope="module")
def in_memory():
    """Makes files on tmpfs, which cuFile serves in its compatibility mode from 1.17."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:

        def create(size):
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(os.urandom(size))
            return file.name

        plan = run("show(headrace.explain(file))", create(MIB))
        if plan["refused"]:
            pytest.skip(plan["reasons"][0])
        yield create


def test_a_gibibyte_on_tmpfs_is_256_posix_operations_as_explained(in_memory):
    script = """
results = []
for task_size in ("4MiB", "16MiB", "1GiB", "9220KiB"):
    with headrace.override(task_size=task_size):
        results.append([headrace.explain(file), read()])
show(results)
"""
    results = run(script, in_memory(1024 * MIB))
    assert results[0][1]["cufile"] == {"n": 256, "posix": 256, "nvfs": 0, "p2p": 0, "unaligned": 0}
    for plan, report in results:
        assert plan["routes"] == report["routes"] == {"cufile_compat": 1024 * MIB}
        assert plan["cufile"]["tasks"] <= report["cufile"]["n"] <= plan["cufile"]["operations"]
    assert results[2][1]["cufile"]["n"] == 4


def test_odd_writes_registered_buffers_and_many_threads(in_memory):
    script = """
from concurrent.futures import ThreadPoolExecutor
with headrace.register(array):
    reports = [read(task_size="1MiB")]
    reports.append(file.write(array, 3))
assert open(sys.argv[1], "rb").read() == content[:3] + content
with ThreadPoolExecutor(8) as pool:
    reports += pool.map(lambda _: file.read_into(array, 3), range(64))
assert array.tobytes() == content
pending = [file.submit_read(array) for _ in range(50)]
show(reports)
"""
    for report in run(script, in_memory(28_824_001)):
        assert report["routes"] == {"cufile_compat": 28_824_001}
        assert report["cufile"]["n"] == report["cufile"]["posix"]


def test_ranges_go_through_the_batch_interface(in_memory):
    script = """
offsets = [index * 7919 % 1000 * 8192 + index % 2 for index in range(1000)]
report = file.read_ranges(array, offsets, 4096)
assert array.tobytes()[:4096000] == b"".join(content[at : at + 4096] for at in offsets)
written = file.write_ranges(array, [at // 4096 * 4096 for at in offsets], 4096)
assert open(sys.argv[1], "rb").read(offsets[1] + 4095)[-4096:] == content[offsets[1] :][:4096]
show([[report.routes, report.cufile], [written.routes, written.cufile]])
"""
    for routes, counts in run(script, in_memory(8 * MIB)):
        assert routes == {"cufile_compat": 4096000}
        assert counts["n"] == counts["posix"] == 1000


def test_it_is_shared_with_a_library_that_opened_it_first(in_memory):
    script = """
import ctypes
with headrace.override(compat_mode="on"):
    read()
other = ctypes.CDLL("libcufile.so.0")
assert other.cuFileDriverOpen() == 0
show([read(), other.cuFileUseCount()])
assert other.cuFileDriverClose_v2() == 0
"""
    report, users = run(script, in_memory(8 * MIB), CUFILE_LOGFILE_PATH=os.devnull)
    assert (report["routes"], users) == ({"cufile_compat": 8 * MIB}, 2)


def test_a_file_on_a_disk_is_read_or_refused_with_the_cause(in_memory, cold_path):
    script = """
try:
    show(read())
except headrace.Error as error:
    show(str(error))
"""
    outcome = run(script, cold_path)
    if Path("/run/udev/data").exists():
        assert set(outcome["routes"]) <= {"gds", "cufile_compat"}
    else:
        for words in (str(cold_path), "refused the file", "ID_FS_USAGE", "/run/udev"):
            assert words in outcome


@pytest.mark.skipif(
    "HEADRACE_TEST_GDS_DIR" not in os.environ,
    reason="set HEADRACE_TEST_GDS_DIR to a folder on storage that has GPUDirect Storage",
)
def test_gds_hardware_confirms_the_route():
    script = """
os.posix_fadvise(os.open(sys.argv[1], os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
reports = [read(), read(require_gds=True)]
with headrace.register(array), headrace.override(require_gds=True):
    reports += [read(), file.write(array, len(content))]
assert open(sys.argv[1], "rb").read() == content * 2
show(reports)
"""
    with tempfile.NamedTemporaryFile(dir=os.environ["HEADRACE_TEST_GDS_DIR"]) as file:
        file.write(os.urandom(256 * MIB))
        file.flush()
        os.fsync(file.fileno())
        for report in run(script, file.name, HEADRACE_COMPAT_MODE="auto"):
            assert report["routes"] == {"gds": 256 * MIB}, report["reasons"]
