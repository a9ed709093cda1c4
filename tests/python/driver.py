"""Enough of the CUDA driver API, through ctypes, to make GPU arrays without a framework."""

import ctypes
import functools
import os
import subprocess
import sys
import textwrap
import time
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HEADRACE_TEST_BUILD", ROOT / "build/plain"))
DOUBLE = BUILD / "tests/double"
CUFILE_DOUBLE = DOUBLE / "cufile"
NON_BLOCKING = 1


@functools.cache
def has_real_gpu():
    probe = "import ctypes; raise SystemExit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


def environment(gpu):
    """For a child process that should see a GPU, or none."""
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    if not gpu:
        return variables | {"CUDA_VISIBLE_DEVICES": ""}
    return variables if has_real_gpu() else variables | {"LD_LIBRARY_PATH": str(DOUBLE)}


def run_script(script, *arguments, gpu=False, **variables):
    """Runs it in a new interpreter, which must exit with 0."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(
        command, env=environment(gpu) | variables, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done


def run_on_own_mount(script, folder, kind, options, **arguments):
    """Its output, run in `folder` with a file system on `mounted` that no other process sees."""
    (folder / "mounted").mkdir()
    mounting = f"""
        import ctypes, os, sys
        os.chdir(sys.argv[1])
        libc, new_namespace, all_private = ctypes.CDLL(None), 0x20000, 0x44000
        if (
            libc.unshare(new_namespace)
            or libc.mount(None, b"/", None, all_private, None)
            or libc.mount(b"{kind}", b"mounted", b"{kind}", 0, b"{options}")
        ):
            sys.exit(print("refused"))
    """
    whole = textwrap.dedent(mounting) + textwrap.dedent(script)
    output = run_script(whole, folder, **arguments).stdout
    if output == "refused\n":
        import pytest

        pytest.skip(f"this user may not mount {kind} in a namespace of its own")
    return output


class Driver:
    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1" if has_real_gpu() else DOUBLE / "libcuda.so.1")
        context = c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.copy_stream = self.stream()
        self.libc = ctypes.CDLL(None)
        self.semaphore = ctypes.create_string_buffer(64)
        self.libc.sem_init(self.semaphore, 0, 0)
        self.holds = 0

    def call(self, name, *arguments):
        assert getattr(self.library, name)(*arguments) == 0, name

    def stream(self):
        stream = c_void_p()
        self.call("cuStreamCreate", byref(stream), NON_BLOCKING)
        return stream.value

    def copy(self, destination, source, size, stream):
        self.call(
            "cuMemcpyAsync",
            c_void_p(destination),
            c_void_p(source),
            c_size_t(size),
            c_void_p(stream),
        )

    def hold(self, stream=None):
        """Keeps a stream busy until release(), without needing the GIL."""
        self.call("cuLaunchHostFunc", c_void_p(stream), self.libc.sem_wait, self.semaphore)
        self.holds += 1

    def release(self):
        while self.holds:
            self.holds -= 1
            self.libc.sem_post(self.semaphore)

    def download(self, address, size):
        host = ctypes.create_string_buffer(size)
        self.copy(ctypes.addressof(host), address, size, self.copy_stream)
        self.call("cuStreamSynchronize", c_void_p(self.copy_stream))
        return host.raw

    def array(self, content, **interface):
        return Array(self, content, interface)


class Array:
    """Device memory with the CUDA array interface. It is never freed, as that waits for streams."""

    def __init__(self, driver, content, interface):
        self.driver = driver
        self.size = len(content)
        address = c_void_p()
        driver.call("cuMemAlloc_v2", byref(address), c_size_t(self.size))
        self.address = address.value
        host = ctypes.create_string_buffer(content, self.size)
        driver.copy(self.address, ctypes.addressof(host), self.size, driver.copy_stream)
        driver.call("cuStreamSynchronize", c_void_p(driver.copy_stream))
        self.__cuda_array_interface__ = {
            "shape": (self.size,),
            "typestr": "|u1",
            "data": (self.address, interface.pop("read_only", False)),
            "version": 3,
        } | interface

    def tobytes(self):
        return self.driver.download(self.address, self.size)


start = functools.cache(Driver)


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
    return condition()
