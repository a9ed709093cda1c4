"""KvikIO's real C++ library under `headrace run`, by its own Python package and from C++."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from command import COMMAND
from driver import environment
from kvikio_real import real

MIB = 1 << 20
SITE = Path(real.__file__).parents[1]
HAS_UDEV = Path("/run/udev").is_dir()
needs_whole_tasks = pytest.mark.skipif(
    os.uname().machine != "x86_64", reason="KvikIO's calls are adapted only on x86-64"
)
needs_no_udev = pytest.mark.skipif(HAS_UDEV, reason="with /run/udev KvikIO uses cuFile by itself")

PRELUDE = """
import ctypes, json, os, sys, driver, headrace
cuda = driver.start()
content = open(sys.argv[1], "rb").read()
array = cuda.array(bytes(len(content)))
def moved():
    try:
        rows = headrace.stats()["rows"]
    except OSError:
        rows = []
    return [sum(row[key] for row in rows) for key in ("operations", "nbytes")]
"""
REAL = f"sys.path.insert(0, {str(SITE)!r}); import kvikio, kvikio.defaults\n"
OURS = f"sys.path.append({str(SITE)!r}); import kvikio, kvikio.defaults\n"
READ = """
    assert kvikio.CuFile(sys.argv[1]).read(array) == len(content)
    assert array.tobytes() == content
    print(json.dumps(moved()))
"""
NO_DIRECT = """
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
int open(const char *path, int flags, ...) {
    errno = EINVAL;
    return flags & O_DIRECT ? -1 : openat(AT_FDCWD, path, flags, 0644);
}
int large(const char *path, int flags) __asm__("open64");
int large(const char *path, int flags) { return open(path, flags); }
"""
LIKE_CUDF = """
#include <kvikio/file_handle.hpp>
extern "C" long read_all(const char *path, void *buffer, size_t size) {
    kvikio::defaults::set_compat_mode(
        kvikio::getenv_or("KVIKIO_COMPAT_MODE", kvikio::CompatMode::ON));
    kvikio::defaults::set_thread_pool_nthreads(4);
    try {
        return kvikio::FileHandle(path).pread(buffer, size).get();
    } catch (const std::exception &) {
        return -1;
    }
}
"""


def evaluate(package, script, *arguments, **variables):
    """What the script printed, as JSON."""
    inherited = {k: v for k, v in environment(gpu=True).items() if not k.startswith("KVIKIO_")}
    inherited["PYTHONPATH"] = inherited["PYTHONPATH"].replace(f"{SITE}{os.pathsep}", "")
    whole = PRELUDE + package + textwrap.dedent(script)
    done = subprocess.run(
        [COMMAND, "run", "--", sys.executable, "-c", whole, *arguments],
        env=inherited | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def like_cudf(tmp_path_factory):
    """A library that sets KvikIO up as cuDF does."""
    library = tmp_path_factory.mktemp("cudf") / "libreader.so"
    cuda_headers = [path.parent for at in sys.path for path in Path(at).glob("nvidia/*/*/cufile.h")]
    headers = [SITE / "libkvikio/include", SITE / "rapids_logger/include", *cuda_headers]
    command = ["c++", "-std=c++20", "-shared", "-fPIC", "-o", library]
    command += ["-DKVIKIO_CUFILE_FOUND", "-DKVIKIO_CUFILE_VERSION_API_FOUND"]
    command += [f"-I{folder}" for folder in headers]
    command += ["-xc++", "-", "-xnone", SITE / "libkvikio/lib64/libkvikio.so"]
    subprocess.run(command, input=LIKE_CUDF, text=True, check=True)
    return library


@needs_whole_tasks
@pytest.mark.parametrize("scope", [os.RTLD_LOCAL, os.RTLD_GLOBAL])
def test_a_library_like_cudf_reads_through_headrace_in_one_call(like_cudf, scope, path, data):
    script = f"""
        import libkvikio
        libkvikio.load_library()
        read_all = ctypes.CDLL(sys.argv[2], {scope}).read_all
        read_all.argtypes = ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t
        assert read_all(sys.argv[1].encode(), array.address, len(content)) == len(content)
        assert array.tobytes() == content
        assert read_all(b"/dev/null", array.address, 100) == -1
        print(json.dumps(moved()))
    """
    assert evaluate(OURS, script, path, like_cudf) == [1, len(data)]


def test_the_users_variables_come_first(path, data):
    assert evaluate(REAL, READ, path, KVIKIO_TASK_SIZE=str(4 * MIB)) == [3, len(data)]
    assert evaluate(REAL, READ, path, KVIKIO_COMPAT_MODE="on") == [0, 0]


def test_pending_writes_keep_the_order_of_its_one_thread(path, data, tmp_path):
    script = """
        first, second, host = cuda.array(content), cuda.array(b"x" * 20_000), bytearray(b"host")
        with kvikio.CuFile(sys.argv[2], "w+") as file:
            futures = [file.pwrite(first), file.pwrite(second, file_offset=len(content) - 20_000)]
            futures += [file.pwrite(host, file_offset=5), file.pread(array)]
            futures[-1].get()
            assert all(future.done() for future in futures[:-1])
        assert array.tobytes() == open(sys.argv[2], "rb").read()
        print(json.dumps(moved()))
    """
    assert evaluate(REAL, script, path, tmp_path / "out")[1] == 2 * len(data) + 20_000
    assert (tmp_path / "out").read_bytes() == data[:5] + b"host" + data[9:-20_000] + b"x" * 20_000


def test_its_own_writes_and_headraces_share_pages_without_loss(path, tmp_path):
    script = """
        import random
        random.seed(1)
        sizes = [4, 3000, 20_001, 700_003, 4 * 2**20 + 5, len(content) - 100]
        on_gpu, on_host = cuda.array(content), bytearray(content)
        for _ in range(3):
            futures, expected = [], bytearray()
            with kvikio.CuFile(sys.argv[2], "w") as file:
                for size in random.choices(sizes, k=20):
                    source = random.choice([on_gpu, on_gpu, on_host])
                    futures.append(file.pwrite(source, size, len(expected)))
                    expected += content[:size]
                assert sum(future.get() for future in futures) == len(expected)
            assert open(sys.argv[2], "rb").read() == expected
        print(json.dumps(moved()))
    """
    assert evaluate(REAL, script, path, tmp_path / "out", KVIKIO_NTHREADS="4")[1] > 0


@needs_whole_tasks
@needs_no_udev
def test_a_read_follows_the_default_stream_without_blocking_its_caller(path):
    script = """
        import time
        file = kvikio.CuFile(sys.argv[1])
        cuda.hold()
        future = file.pread(array)
        time.sleep(0.1)
        was_held = not future.done() and array.tobytes() == bytes(len(content))
        cuda.release()
        print(json.dumps([was_held, future.get() == len(content), array.tobytes() == content]))
    """
    assert evaluate(REAL, script, path) == [True] * 3


@needs_no_udev
@pytest.mark.parametrize(("mode", "expected"), [("", "raises"), ("off", 7)])
def test_a_read_past_the_end_ends_as_it_does_alone(mode, expected, path):
    script = """
        try:
            print(kvikio.CuFile(sys.argv[1]).read(array, file_offset=len(content) - 7))
        except RuntimeError:
            print('"raises"')
        cufile, handle = ctypes.CDLL("libcufile.so.0"), ctypes.c_void_p()
        description = (ctypes.c_int64 * 3)(1, os.open(sys.argv[1], os.O_RDONLY))
        assert cufile.cuFileHandleRegister(ctypes.byref(handle), description) == 0
        cufile.cuFileRead.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int64] * 3
        assert cufile.cuFileRead(handle, array.address, 100, len(content) - 7, 0) == 7
    """
    assert evaluate(REAL, script, path, KVIKIO_COMPAT_MODE=mode) == expected


def test_a_file_that_refuses_o_direct_is_left_to_kvikio(path, tmp_path):
    command = ["cc", "-xc", "-", "-shared", "-fPIC", "-o", tmp_path / "no_direct.so"]
    subprocess.run(command, input=NO_DIRECT, text=True, check=True)
    assert evaluate(REAL, READ, path, LD_PRELOAD=str(tmp_path / "no_direct.so")) == [0, 0]


@needs_no_udev
def test_an_upload_that_may_be_opened_only_once_is_left_to_kvikio(mount, path, data):
    script = """
        with kvikio.CuFile(sys.argv[2], "w") as file:
            file.write(bytearray(b"head"))
            file.write(cuda.array(content), file_offset=4)
        print(json.dumps([moved(), os.getenv("KVIKIO_COMPAT_MODE")]))
    """
    remote = mount(streaming=True)
    found = evaluate(REAL, script, path, remote.path / "out", KVIKIO_AUTO_DIRECT_IO_WRITE="0")
    assert found == [[0, 0], None]
    assert (remote.backing / "out").read_bytes() == b"head" + data


def test_mapped_and_stream_reads_still_work(path, data):
    script = """
        assert kvikio.Mmap(sys.argv[1]).read(array) == len(content)
        other, file = cuda.array(bytes(len(content))), kvikio.CuFile(sys.argv[1])
        assert file.raw_read_async(other, cuda.stream()).check_bytes_done() == len(content)
        assert array.tobytes() == other.tobytes() == content
        print(json.dumps(moved()))
    """
    assert evaluate(REAL, script, path) == [1, len(data)]


def test_settings_made_through_our_package_reach_a_library_that_is_loaded_later(path):
    script = """
        assert "headrace" in kvikio.__name__
        kvikio.defaults.set("num_threads", 5)
        import libkvikio
        library = libkvikio.load_library()
        def look():
            names = "num_threads", "task_size", "http_timeout", "compat_mode"
            found = [library[f"_ZN6kvikio8defaults{len(name)}{name}Ev"]() for name in names]
            return [*found[:3], found[3] & 0xFF]
        changes = {"num_threads": 2, "task_size": 8192, "http_timeout": 9, "compat_mode": 1}
        with kvikio.defaults.set(changes):
            inside = look()
        print(json.dumps([inside, look()]))
    """
    assert evaluate(OURS, script, path) == [[2, 8192, 9, 1], [5, 4 * MIB, 60, 2]]


@pytest.mark.parametrize("size", ["", str(3 << 30)])
def test_a_variable_that_only_our_package_takes_keeps_settings_from_the_library(size, path):
    script = "kvikio.defaults.set('num_threads', 5); print(kvikio.defaults.get('num_threads'))"
    assert evaluate(OURS, script, path, KVIKIO_TASK_SIZE=size) == 5


def test_threads_and_forked_children_may_set_the_number_of_threads(path):
    script = """
        import signal
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(kvikio.defaults.set, ["num_threads"] * 800, [2, 3, 4, 5] * 200))
        if os.fork() == 0:
            signal.alarm(20)
            kvikio.defaults.set("num_threads", 6)
            os._exit(0)
        print(os.wait()[1])
    """
    assert evaluate(OURS, script, path) == 0
