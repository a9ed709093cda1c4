"""What a process does about cuFile once: loading, sharing, the log, versions and exit.

Each runs in an interpreter of its own, on cuFile's double.
"""

import json
import os
import subprocess

import pytest

from driver import BUILD, CUFILE_DOUBLE, ROOT, environment, run_script

POSIX = "2"  # in the double's control.h
PRELUDE = """
import ctypes, json, logging, os, sys, driver, headrace
cuda = driver.start()
file = headrace.open(sys.argv[1])
content = open(sys.argv[1], "rb").read()
array = cuda.array(bytes(len(content)))
def read(cold=True):
    if cold:
        os.posix_fadvise(os.open(sys.argv[1], os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
    try:
        report = file.read_into(array)
    except headrace.Error as error:
        return {"error": str(error)}
    assert array.tobytes() == content
    return {"routes": list(report.routes), "why": " ".join(report.reasons), "n": report.cufile}
def is_loaded():
    return "libcufile" in open("/proc/self/maps").read()
"""
LATE_WRITER = """
#include <headrace/io.h>
#include <stdlib.h>
#include <unistd.h>
static hr_file *source, *target;
static hr_buffer *buffer;
static uint64_t size;
static void save(void) { if (hr_write(target, hr_buffer_data(buffer), size, 0, 0, 0)) _exit(2); }
int main(int argc, char **argv) {
    hr_report report = HR_REPORT_INIT;
    return hr_open(argv[1], "r", &source) || hr_open(argv[2], "w", &target) ||
           hr_file_size(source, &size) || hr_buffer_alloc(0, size, &buffer) || atexit(save) ||
           hr_read(source, hr_buffer_data(buffer), size, 0, 0, &report) ||
           report.routes[HR_ROUTE_GDS] != size;
}
"""


@pytest.fixture
def evaluate(cold_path, machine, tmp_path, monkeypatch):
    """Runs statements and gives the last one's value. The working folder must stay empty."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def run(*statements, leaves=(), **variables):
        *steps, last = statements
        script = PRELUDE + "\n".join([*steps, f"print(json.dumps({last}))"])
        search_path = f"{CUFILE_DOUBLE}:{environment(gpu=True).get('LD_LIBRARY_PATH', '')}"
        variables = {
            "HEADRACE_SYSTEM_ROOT": str(machine),
            "LD_LIBRARY_PATH": search_path,
        } | variables
        done = run_script(script, cold_path, gpu=True, **variables)
        assert [file.name for file in folder.iterdir()] == list(leaves)
        assert done.stderr == ""
        return json.loads(done.stdout)

    return run


def test_gds_is_reported_with_its_counts_and_leaves_the_environment_alone(evaluate):
    getenv = "ctypes.CDLL(None).getenv(b'CUFILE_LOGFILE_PATH')"
    report, variable = evaluate(f"[read(), {getenv}]")
    assert report["routes"] == ["gds"]
    assert report["n"] == {"n": 3, "nvfs": 3, "p2p": 0, "posix": 0, "unaligned": 1}
    assert variable == 0


@pytest.mark.parametrize(
    ("removed", "variables", "reason"),
    [
        ("proc/driver/nvidia-fs/devcount", {}, "nvidia-fs is not loaded"),
        ("dev/nvidia-fs0", {}, "cannot open /dev/nvidia-fs0"),
        ("etc/hostname", {"CUFILE_FORCE_COMPAT_MODE": "true"}, "force_compat_mode"),
    ],
)
def test_a_machine_without_gds_never_loads_cufile(evaluate, machine, removed, variables, reason):
    (machine / removed).unlink()
    plain, required, loaded = evaluate(
        "kept = headrace.register(array); headrace.explain(file); plain = read()",
        "headrace.configure(require_gds=True)",
        "[plain, read(), is_loaded()]",
        **variables,
    )
    assert plain["routes"] == ["buffered"]
    assert reason in plain["why"]
    assert reason in required["error"]
    assert not loaded


def test_csv_text_can_be_required_to_come_by_gds(evaluate, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a,b\n" + "1,x\n" * 5000)
    routes, rows = evaluate(
        f"headrace.configure(require_gds=True); table = headrace.read_csv({str(path)!r})",
        "[table.report.routes, len(table)]",
    )
    assert (routes, rows) == ({"gds": path.stat().st_size}, 5000)


def test_cached_data_never_loads_cufile(evaluate):
    report, loaded = evaluate("[read(cold=False), is_loaded()]")
    assert (report["routes"], loaded) == (["buffered"], False)


@pytest.mark.parametrize(
    ("symbol", "route"), [("pci_p2pdma_add_resource", "gds"), ("x", "buffered")]
)
def test_p2pdma_serves_in_place_of_nvidia_fs(evaluate, machine, symbol, route):
    (machine / "proc/driver/nvidia-fs/devcount").unlink()
    (machine / "proc/kallsyms").write_text(f"0000000000000000 T {symbol}\n")
    (machine / "etc/cufile.json").write_text('{"properties": {"use_pci_p2pdma": true}} // on\n')
    assert evaluate("read()")["routes"] == [route]


def test_a_malformed_cufile_json_is_named_and_spares_the_other_routes(evaluate, machine):
    config = machine / "etc/cufile.json"
    config.write_text('{\n  // "a,"\n  "logging": {"level": "ERROR",\n  }\n}\n')
    plain, demanded, loaded = evaluate(
        "plain = read(); headrace.configure(compat_mode='off')", "[plain, read(), is_loaded()]"
    )
    assert plain["routes"] == ["buffered"]
    assert f"{config}, line 4" in plain["why"]
    assert f"{config}, line 4" in demanded["error"]
    assert not loaded


@pytest.mark.parametrize(
    ("version", "layout", "route"),
    [
        (1150, 1150, "gds"),
        (1200, 1200, "gds"),
        (1140, 1140, "cufile_unverified"),
        (1210, 1210, "cufile_unverified"),
        (1170, 1190, "cufile_unverified"),
        (1190, 1170, "cufile_unverified"),
    ],
)
def test_only_a_known_layout_of_the_counters_gives_a_verdict(evaluate, version, layout, route):
    planned, plain, required = evaluate(
        "plain = read(); headrace.configure(require_gds=True)",
        "[headrace.explain(file).refused, plain, read()]",
        CUFILE_DOUBLE_VERSION=str(version),
        CUFILE_DOUBLE_LAYOUT=str(layout),
    )
    assert plain["routes"] == [route]
    assert ("error" in required) == planned == (route != "gds")


def test_cufile_is_shared_with_a_library_that_opened_it_first(evaluate):
    report, users = evaluate(
        "other = ctypes.CDLL('libcufile.so.0'); other.cuFileDriverOpen()",
        "report = read(); file.close(); users = other.cuFileUseCount()",
        "other.cuFileDriverClose_v2()",
        "[report, users]",
        leaves=["cufile.log"],
        CUFILE_DOUBLE_PATH=POSIX,
    )
    assert (report["routes"], users) == (["cufile_compat"], 2)


def test_a_log_that_the_user_configured_stays_as_configured(evaluate, tmp_path):
    evaluate("read()", CUFILE_LOGFILE_PATH=str(tmp_path / "mine.log"))
    assert "NOTICE" in (tmp_path / "mine.log").read_text()
    evaluate("read()", leaves=["cufile.log"], CUFILE_LOGGING_LEVEL="DEBUG")


def test_logging_hears_of_the_load_the_refusal_and_cufiles_own_lines(evaluate):
    records = evaluate(
        "records = []; handler = logging.Handler(); handler.emit = records.append",
        "logging.basicConfig(handlers=[handler], level='DEBUG')",
        "file = headrace.open(sys.argv[1]); read()",
        "[f'{record.name} {record.levelname} {record.getMessage()}' for record in records]",
        CUFILE_DOUBLE_REFUSAL="5027",
    )
    for start in (
        "headrace INFO opened cuFile 1.17",
        "headrace DEBUG cuFile: ERROR",
        "headrace INFO no more reads",
        "headrace DEBUG read",
    ):
        assert any(record.startswith(start) for record in records), records


def test_a_registration_keeps_its_buffer_alive_until_it_is_closed(evaluate):
    states = evaluate(
        "import weakref; alive = weakref.ref(array)",
        "def state(): return [headrace.explain(file, buf=array).cufile.registered, read()['why']]",
        "with headrace.register(array): during = state()",
        "after = state(); kept = headrace.register(array); del array",
        "was_kept = alive() is not None; kept.close(); kept.close()",
        "[during, after, was_kept, alive() is None]",
    )
    assert states[0][0]
    assert "buffer is registered" in states[0][1]
    assert not states[1][0]
    assert "not registered" in states[1][1]
    assert states[2:] == [True, True]


def test_exit_with_requests_and_registrations_pending_is_clean(evaluate):
    pid = evaluate(
        "headrace.configure(compat_mode='off', task_size='4KiB')",
        "kept = headrace.register(array); read()",
        "pending = [file.submit_read(array) for _ in range(20)]",
        "os.getpid()",
    )
    assert pid != os.getpid()


def test_a_write_from_a_late_exit_handler_takes_another_route(evaluate, cold_path, data):
    """C's handlers run last to first, so cuFile is gone by the time of one that preceded it."""
    source = cold_path.with_name("late.c")
    source.write_text(LATE_WRITER)
    program = source.with_suffix("")
    libraries = [f"-L{BUILD}/src", f"-Wl,-rpath,{BUILD}/src", "-lheadrace"]
    subprocess.run(["cc", source, f"-I{ROOT}/include", *libraries, "-o", program], check=True)
    copy = cold_path.with_name("copy.bin")
    run = f"__import__('subprocess').call([{str(program)!r}, sys.argv[1], {str(copy)!r}])"
    evict = "os.posix_fadvise(os.open(sys.argv[1], os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)"
    assert evaluate(evict, run) == 0
    assert copy.read_bytes() == data


def test_a_file_that_takes_the_number_of_the_logs_descriptor_is_left_alone(evaluate):
    assert evaluate(
        "read(); import pathlib",
        "links = [link for link in pathlib.Path('/proc/self/fd').iterdir() if link.exists()]",
        "number = min(int(link.name) for link in links if 'cufile-log' in os.readlink(link))",
        "os.dup2(os.open(sys.argv[1], os.O_RDWR), number)",
        "file = headrace.open(sys.argv[1]); read()",
        "open(sys.argv[1], 'rb').read() == content",
    )
