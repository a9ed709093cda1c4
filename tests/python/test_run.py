"""`headrace run`: what it does to a program, and how that program gets the front ends."""

import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import headrace
from command import COMMAND
from driver import BUILD, CUFILE_DOUBLE, environment, has_real_gpu

PRELUDE = """
import ctypes, json, os, subprocess, sys, driver
def read_with(cufile):
    content = open(sys.argv[1], "rb").read()
    array, handle = driver.start().array(bytes(len(content))), ctypes.c_void_p()
    os.posix_fadvise(fd := os.open(sys.argv[1], os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
    assert cufile.cuFileHandleRegister(ctypes.byref(handle), (ctypes.c_int64 * 3)(1, fd)) == 0
    cufile.cuFileRead.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int64] * 3
    assert cufile.cuFileBufRegister(ctypes.c_void_p(array.address), ctypes.c_size_t(4096), 0) == 0
    assert cufile.cuFileRead(handle, array.address, len(content), 0, 0) == len(content)
    assert array.tobytes() == content
def routes():
    stats = subprocess.check_output([os.environ["COMMAND"], "stats", str(os.getpid()), "--json"])
    print(json.dumps({row["route"]: row["nbytes"] for row in json.loads(stats)["rows"]}))
"""
LINKED_PROGRAM = """
#include <fcntl.h>
#include <stdint.h>
#include <unistd.h>
int cuFileHandleRegister(void **, int64_t *);
long cuFileRead(void *, void *, long, long, long);
int main(int argc, char **argv) {
    char bytes[100];
    void *handle;
    int64_t description[3] = {1, open(argv[1], O_RDONLY)};
    return cuFileHandleRegister(&handle, description) || cuFileRead(handle, bytes, 100, 7, 0) != 100
           || write(1, bytes, 100) != 100;
}
"""
LATE_WRITER = """
#include <cufile.h>
#include <fcntl.h>
static CUfileBatchHandle_t batch;
static void finish(void) { cuFileBatchIODestroy(batch); }
int main(int argc, char **argv) {
    CUfileDescr_t file = {.type = 1, .handle.fd = open(argv[1], O_WRONLY | O_CREAT, 0600)};
    CUfileIOParams_t entry = {CUFILE_BATCH, {{calloc(32, 1 << 20), 0, 0, 32 << 20}}};
    entry.opcode = CUFILE_WRITE;
    return atexit(finish) || cuFileHandleRegister(&entry.fh, &file).err ||
           cuFileBatchIOSetUp(&batch, 1).err || cuFileBatchIOSubmit(batch, 1, &entry, 0).err;
}
"""
FRONT_END = Path(headrace.__file__).with_name("_run") / "libcufile.so.0"


def nvidias_header():
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    return next(found for folder in folders for found in Path(folder).glob("*/include/cufile.h"))


def run(*command, options=(), status=0, headrace=COMMAND, **variables):
    done = subprocess.run(
        [headrace, "run", *options, "--", *command],
        env=environment(gpu=True) | {"COMMAND": COMMAND} | variables,
        capture_output=True,
        timeout=120,
    )
    assert done.returncode == status, done.stderr.decode()
    return done


def evaluate(script, *arguments, **options):
    """What the script printed, as JSON."""
    whole = PRELUDE + textwrap.dedent(script)
    return json.loads(run(sys.executable, "-c", whole, *arguments, **options).stdout)


def compile_c(source, output, *flags):
    command = ["cc", "-xc", "-", "-xnone", *flags, "-o", output]
    subprocess.run(command, input=source, text=True, check=True)
    return output


def test_the_command_takes_over_the_process_with_its_arguments_status_and_signals():
    assert run("sh", "-c", 'echo "$PPID $1"; exit 7', "sh", "--set x", status=7).stdout == (
        f"{os.getpid()} --set x\n".encode()
    )
    run("sh", "-c", "kill -XFSZ $$", status=-signal.SIGXFSZ)


def test_what_cannot_run_is_named(tmp_path):
    assert b"'no-such-program': No such file" in run("no-such-program", status=127).stderr
    assert b"Permission denied" in run(tmp_path, status=126).stderr
    assert b"takes a command" in run(status=2).stderr
    assert b"cache" in run("true", options=["--set", "cache=maybe"], status=2).stderr


def test_settings_and_the_users_own_paths_reach_the_children():
    script = """
        import headrace
        print(json.dumps([headrace.settings()["cache"], os.environ["LD_PRELOAD"].split(":")]))
    """
    cache, preloaded = evaluate(script, options=["--set", "cache=bypass"], LD_PRELOAD="libm.so.6")
    assert cache == "bypass"
    assert [Path(library).name for library in preloaded] == ["libm.so.6", "libcufile.so.0"]


def test_a_linked_program_gets_it_in_spite_of_its_own_run_path(path, data, tmp_path):
    stub = "int cuFileHandleRegister() { return 5027; } void cuFileRead() {}"
    library = compile_c(stub, tmp_path / "libcufile.so.0", "-shared", "-Wl,-soname,libcufile.so.0")
    flags = [library, f"-Wl,--disable-new-dtags,-rpath,{tmp_path}"]
    program = compile_c(LINKED_PROGRAM, tmp_path / "program", *flags)
    assert subprocess.run([program, path]).returncode == 1
    assert run("sh", "-c", '"$0" "$1"; exit', program, path).stdout == data[7:107]


@pytest.mark.parametrize("name", ["libcufile.so.0", "libcufile.so", "/opt/lib/libcufile.so.1.15.0"])
def test_a_program_that_loads_it_shows_in_the_counters(name, path, data):
    script = f"read_with(ctypes.CDLL({name!r})); routes()"
    assert evaluate(script, path, options=["--set", "cache=keep"]) == {"buffered": len(data)}


def test_a_write_that_an_exit_handler_waits_for_is_whole(tmp_path):
    flags = [FRONT_END, f"-I{nvidias_header().parent}"]
    run(compile_c(LATE_WRITER, tmp_path / "writer", *flags), tmp_path / "written")
    assert (tmp_path / "written").read_bytes() == bytes(32 << 20)


def test_large_reads_are_right_and_wait_for_no_stalled_file(mount, tmp_path):
    content = os.urandom(32 << 20)
    slow = mount()
    for folder in (slow.backing, tmp_path):
        (folder / "large").write_bytes(content)
    script = """
import ctypes, os, sys
from concurrent.futures import ThreadPoolExecutor
cufile, content = ctypes.CDLL("libcufile.so.0"), open(sys.argv[2], "rb").read()
cufile.cuFileRead.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int64] * 3
def register(path):
    handle, description = ctypes.c_void_p(), (ctypes.c_int64 * 3)(1, os.open(path, os.O_RDONLY))
    assert cufile.cuFileHandleRegister(ctypes.byref(handle), description) == 0
    return handle
def read(handle):
    buffer = ctypes.create_string_buffer(len(content))
    count = cufile.cuFileRead(handle, buffer, len(content), 0, 0)
    return count == len(content) and buffer.raw == content
slow, quick, pool = register(sys.argv[1]), register(sys.argv[2]), ThreadPoolExecutor(10)
input("registered\\n")
stalled = [pool.submit(read, slow) for _ in range(4)]
input()
print(all(pool.map(read, [quick] * 6)), any(future.done() for future in stalled), flush=True)
assert all(future.result() for future in stalled)
"""
    command = [
        COMMAND,
        "run",
        sys.executable,
        "-c",
        script,
        slow.path / "large",
        tmp_path / "large",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as program:
        try:
            assert program.stdout.readline() == "registered\n"
            slow.freeze()
            print(file=program.stdin, flush=True)
            slow.await_held()
            print(file=program.stdin, flush=True)
            assert program.stdout.readline() == "True False\n"
        finally:
            slow.thaw()
    assert program.returncode == 0


@pytest.mark.parametrize(("given", "expected"), [("", "auto"), ("on", "on")])
def test_cudf_is_told_to_try_cufile_unless_the_user_has_chosen(given, expected):
    done = run(COMMAND, "run", "printenv", "KVIKIO_COMPAT_MODE", KVIKIO_COMPAT_MODE=given)
    assert done.stdout.decode() == f"{expected}\n"


def test_another_build_of_the_library_displaces_nothing(path, data):
    script = "import headrace; print(len(headrace.load(sys.argv[1], 'cpu')))"
    library = Path(headrace.__file__).with_name(f"libheadrace-{headrace.__version__}.so")
    script += f"; assert {str(library)!r} in open('/proc/self/maps').read()"
    assert evaluate(script, path, headrace=BUILD / "cli/headrace") == len(data)


def test_other_libraries_are_still_found_from_their_loaders_folder(tmp_path):
    compile_c("int nothing;", tmp_path / "libplugin.so", "-shared")
    loader = '#include <dlfcn.h>\nint main() { return !dlopen("libplugin.so", RTLD_NOW); }'
    program = compile_c(loader, tmp_path / "loader", "-Wl,--enable-new-dtags,-rpath,$ORIGIN")
    assert run(program).returncode == 0


def test_the_package_and_the_front_end_are_one_library(path, data):
    script = """
        import headrace
        read_with(ctypes.CDLL("libcufile.so.0"))
        print(json.dumps([headrace.stats()["rows"][0]["nbytes"], headrace.staging_in_use() > 0]))
    """
    assert evaluate(script, path) == [len(data), True]


def test_the_cause_of_an_error_is_printed_only_on_request():
    script = "import ctypes; print(ctypes.CDLL('libcufile.so.0').cuFileDriverOpen())"
    quiet = run(sys.executable, "-c", script, HEADRACE_THREADS="many")
    assert (quiet.stdout, quiet.stderr) == (b"5002\n", b"")
    loud = run(sys.executable, "-c", script, options=["--verbose"], HEADRACE_THREADS="many")
    assert b"HEADRACE_THREADS" in loud.stderr


@pytest.mark.parametrize("nested", [False, True])
def test_where_gds_works_it_reaches_the_real_cufile(nested, cold_path, data, machine):
    search_path = f"{CUFILE_DOUBLE}:{environment(gpu=True).get('LD_LIBRARY_PATH', '')}"
    script = PRELUDE + "read_with(ctypes.CDLL('libcufile.so.0')); routes()"
    command = [COMMAND, "run"] * nested + [sys.executable, "-c", script, cold_path]
    done = run(*command, HEADRACE_SYSTEM_ROOT=str(machine), LD_LIBRARY_PATH=search_path)
    assert json.loads(done.stdout) == {"gds": len(data)}


def test_it_never_takes_itself_for_the_real_cufile(path):
    command = [COMMAND, "read", path, "--set", "compat_mode=off"]
    done = run(*command, status=1, HEADRACE_REAL_CUFILE="libcufile.so.0")
    assert b"not of Headrace's" in done.stderr


@pytest.mark.skipif(not has_real_gpu(), reason="cuFile does not start without a GPU")
def test_nvidias_cufile_works_behind_it(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    in_memory = Path(f"/dev/shm/headrace-test-{os.getpid()}")
    in_memory.write_bytes(data)
    try:
        variables = {"HEADRACE_COMPAT_MODE": "off", "HEADRACE_SYSTEM_ROOT": ""}
        plan = json.loads(run(COMMAND, "explain", in_memory, "--json", **variables).stdout)
        if plan["refused"]:
            pytest.skip(plan["reasons"][0])
        script = "read_with(ctypes.CDLL('libcufile.so.0')); routes()"
        assert evaluate(script, in_memory, **variables) == {"cufile_compat": len(data)}
    finally:
        in_memory.unlink()


@pytest.mark.skipif(not has_real_gpu(), reason="PyTorch does not run on the double")
def test_pytorchs_gds_file_saves_and_loads(tmp_path):
    script = """
        import torch
        tensors = [torch.randn(size, device="cuda") for size in (1, 1025, 30_000_001)]
        file = torch.cuda.gds.GdsFile(sys.argv[1], os.O_CREAT | os.O_RDWR)
        torch.cuda.gds.gds_register_buffer(tensors[1].untyped_storage())
        for tensor in tensors:
            torch.cuda._sleep(10**8)
            file.save_storage(tensor.mul_(2).untyped_storage(), offset=3)
            assert open(sys.argv[1], "rb").read()[3:] == tensor.cpu().numpy().tobytes()
            torch.cuda._sleep(10**8)
            loaded = torch.zeros_like(tensor)
            file.load_storage(loaded.untyped_storage(), offset=3)
            assert torch.equal(loaded, tensor)
        torch.cuda.gds.gds_deregister_buffer(tensors[1].untyped_storage())
        routes()
    """
    assert evaluate(script, tmp_path / "saved")["buffered"] > 0


def test_it_has_every_call_in_nvidias_header_and_no_others():
    header = nvidias_header().read_text()
    declared = set(re.findall(r"^\w+ (cuFile\w+) ?\(", header, re.MULTILINE))
    exported = set(subprocess.check_output(["nm", "-Dj", "--defined-only", FRONT_END]).split())
    assert len(declared) > 40
    assert {name.encode() for name in declared} <= exported
    others = {name for name in exported if not name.startswith((b"cuFile", b"_ZN6kvikio"))}
    assert others == {b"dlopen", b"hr_load_real_cufile"}


def test_kvikio_and_its_modules_are_headraces_in_children_too(path, data):
    script = """
        import multiprocessing, kvikio.defaults, kvikio.numpy, headrace.compat.kvikio.defaults
        from kvikio.cufile import CuFile
        ours = headrace.compat.kvikio
        assert (kvikio, kvikio.defaults, CuFile) == (ours, ours.defaults, ours.CuFile)
        assert sys.modules["kvikio.defaults"].__name__ == "headrace.compat.kvikio.defaults"
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert "headrace" in pool.apply(eval, ["__import__('kvikio').__name__"])
        try:
            import kvikio.nothing
        except ModuleNotFoundError as error:
            assert error.name == "kvikio.nothing"
        CuFile(sys.argv[1]).read(bytearray(1000))
        routes()
    """
    assert evaluate(script, path) == {"buffered": 1000}


def test_threads_may_import_kvikio_at_once():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        def work(_):
            import kvikio
            from kvikio.numpy import tofile
            return kvikio.CuFile.__name__ + tofile.__name__
        print(json.dumps(list(ThreadPoolExecutor(4).map(work, range(4)))))
    """
    assert evaluate(script) == ["CuFiletofile"] * 4


def test_it_works_from_any_folder_and_for_an_interpreter_that_lacks_headrace(tmp_path, path):
    target = tmp_path / "odd [name] *"
    shutil.copytree(Path(headrace.__file__).parent, target / "headrace")
    (target / "bin").mkdir()
    (tmp_path / "headrace").mkdir()
    command = shutil.copy(COMMAND, target / "bin")
    script = """
import ctypes, sys, kvikio
assert ctypes.CDLL("libcufile.so").hr_load_real_cufile
print(kvikio.CuFile(sys.argv[1]).read(bytearray(5)), kvikio.__file__.startswith(sys.argv[2]))
"""
    done = run(
        sys.executable, "-S", "-c", script, path, target, headrace=command, PYTHONPATH=str(tmp_path)
    )
    assert done.stdout == b"5 True\n"
    shutil.rmtree(target / "headrace/_run")
    assert b"install Headrace again" in run("true", headrace=command, status=1).stderr


def test_without_it_nothing_is_shadowed():
    found = importlib.util.find_spec("kvikio")
    assert found is None or "headrace" not in Path(found.origin).parts
    assert "_run/libcufile" not in Path("/proc/self/maps").read_text()
