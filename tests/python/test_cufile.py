"""What a process does about cuFile once: loading, sharing, the log, versions and exit.

Each runs in an interpreter of its own, on cuFile's double.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from driver import BUILD, CUFILE_DOUBLE, ROOT, environment, run_script

NVFS, P2P, POSIX = "012"  # in the double's control.h
PROBE = 4 << 20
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
def evict(path):
    with open(path, "rb") as cold:
        os.fsync(cold.fileno())
        os.posix_fadvise(cold.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path
def is_loaded():
    return "libcufile" in open("/proc/self/maps").read()
"""
OTHER_FILE_SYSTEM = """
#include <sys/vfs.h>
int fstatfs(int fd, struct statfs *system) { system->f_type = MAGIC; return 0; }
int large(int fd, struct statfs *system) __asm__("fstatfs64");
int large(int fd, struct statfs *system) { return fstatfs(fd, system); }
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


def keeps_io_tally():
    tally = Path("/proc/thread-self/io")
    return tally.exists() and tally.read_text() != tally.read_text()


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
def test_auto_never_loads_cufile_on_a_machine_without_gds(
    evaluate, machine, removed, variables, reason
):
    (machine / removed).unlink()
    (machine / "dev/infiniband").mkdir()
    (machine / "etc/cufile.json").write_text('{"properties": {"rdma_dev_addr_list": []}}')
    plain, loaded, required, is_unchanged = evaluate(
        "kept = headrace.register(array); headrace.explain(file); plain = [read(), is_loaded()]",
        "headrace.configure(require_gds=True); file = headrace.open(sys.argv[1], 'r+')",
        "try: file.write(array, 1)",
        "except headrace.Error as error: plain.append(str(error))",
        "[*plain, open(sys.argv[1], 'rb').read() == content]",
        CUFILE_DOUBLE_PATH=POSIX,
        CUFILE_DOUBLE_STORAGE="0",
        **variables,
    )
    assert (plain["routes"], loaded, is_unchanged) == (["buffered"], False, True)
    assert reason in plain["why"]
    assert reason in required


@pytest.mark.parametrize("demand", ["compat_mode='off'", "require_gds=True"])
def test_cufile_gets_no_file_that_is_open_for_writing_on_fuse(evaluate, mount, data, demand):
    remote = mount(streaming=True)
    refusal, routes = evaluate(
        f"read(); target = headrace.open('{remote.path}/a', 'w')",
        f"with headrace.override({demand}):",
        "    try: target.write(array, 0)",
        "    except headrace.Error as error: refusal = str(error)",
        "with target: report = target.write(array, 0)",
        "[refusal, list(report.routes)]",
    )
    assert "open for writing on FUSE" in refusal
    assert routes == ["buffered"]
    assert (remote.backing / "a").read_bytes() == data


def test_gds_that_nothing_hints_at_satisfies_require_gds_and_then_serves_auto(evaluate, machine):
    (machine / "proc/driver/nvidia-fs/devcount").unlink()
    before, planned, required, after = evaluate(
        "before = read(); headrace.configure(require_gds=True)",
        "planned = headrace.explain(file); required = read()",
        "headrace.configure(require_gds=False)",
        "[before, list(planned.routes), required, read()]",
        CUFILE_DOUBLE_PATH=P2P,
    )
    assert before["routes"] == ["buffered"]
    assert planned == required["routes"] == after["routes"] == ["gds"]
    assert "ruled out" not in required["why"] + after["why"]


@pytest.mark.parametrize(
    "settings",
    [
        {"properties": {"use_pci_p2pdma": True}},
        {"properties": {"rdma_dev_addr_list": ["192.0.2.1"]}},
        {"fs": {"panfs": {"mount_table": {"/a.b": {"rdma_dev_addr_list": ["192.0.2.1"]}}}}},
    ],
    ids=["grace", "rdma", "rdma by mount"],
)
@pytest.mark.parametrize("path_taken", [P2P, POSIX])
def test_without_nvidia_fs_the_settings_earn_a_probe(evaluate, machine, settings, path_taken):
    (machine / "proc/driver/nvidia-fs/devcount").unlink()
    (machine / "proc/kallsyms").write_text("0000000000000000 T _stext\n")
    (machine / "etc/cufile.json").write_text(json.dumps(settings))
    routes = evaluate("read()", CUFILE_DOUBLE_PATH=path_taken)["routes"]
    assert routes == (["gds"] if path_taken == P2P else ["buffered", "cufile_compat"])


@pytest.mark.parametrize(
    ("magic", "has_rdma"),
    [(0x18031977, True), (0x47504653, True), (0xAAD7AAEA, True), (0x47504653, False)],
    ids=["wekafs", "gpfs", "panfs", "gpfs without rdma"],
)
def test_an_rdma_file_system_needs_no_nvidia_fs(evaluate, machine, tmp_path, magic, has_rdma):
    (machine / "proc/driver/nvidia-fs/devcount").unlink()
    if has_rdma:
        (machine / "dev/infiniband").mkdir()
    shim = tmp_path / "shim.so"
    compiler = ["cc", "-shared", "-fPIC", f"-DMAGIC={magic}", "-xc", "-", "-o", shim]
    subprocess.run(compiler, input=OTHER_FILE_SYSTEM, text=True, check=True)
    report, loaded = evaluate("[read(), is_loaded()]", LD_PRELOAD=str(shim))
    assert (report["routes"], loaded) == (["gds" if has_rdma else "buffered"], has_rdma)


@pytest.mark.parametrize("version", ["1130", "1170"])
def test_one_probe_serves_all_of_a_mounts_files_and_shards(evaluate, cold_path, data, version):
    files, saved, loaded = evaluate(
        "import shutil; from headrace import safetensors",
        "paths = [evict(shutil.copy(sys.argv[1], f'{sys.argv[1]}{n}')) for n in range(4)]",
        "joined = cuda.array(bytes(4 * len(content)))",
        "files = headrace.read_files(paths, joined)",
        "assert joined.tobytes() == content * 4; read()",
        "folder = sys.argv[1] + '.shards'; os.mkdir(folder)",
        "saved = safetensors.save_file(dict.fromkeys('abc', array), folder, max_shard_size=10**7)",
        "shards = [evict(entry.path) for entry in os.scandir(folder)]",
        "tensors = {name: cuda.array(bytes(len(content))) for name in 'abc'}",
        "loaded = safetensors.load_into(tensors, folder).report",
        "assert len(shards) == 4 and all(one.tobytes() == content for one in tensors.values())",
        "[files.routes, saved.routes, loaded.routes]",
        CUFILE_DOUBLE_PATH=POSIX,
        CUFILE_DOUBLE_VERSION=version,
    )
    probe_route = "cufile_compat" if version == "1170" else "cufile_unverified"
    assert files == {"buffered": 4 * len(data) - PROBE, probe_route: PROBE}
    assert (saved[probe_route], sum(saved.values())) == (PROBE, 3 * len(data))
    assert loaded == {"buffered": 3 * len(data)}


@pytest.mark.parametrize(
    ("variables", "stays"),
    [
        ({"CUFILE_DOUBLE_PATH": NVFS}, True),
        ({"CUFILE_DOUBLE_PATH": POSIX}, False),
        ({"CUFILE_DOUBLE_PATH": P2P, "CUFILE_USE_PCIP2PDMA": "true"}, False),
        (
            {
                "CUFILE_DOUBLE_PATH": P2P,
                "CUFILE_USE_PCIP2PDMA": "true",
                "CUFILE_DOUBLE_MAY_STAGE": "0",
            },
            True,
        ),
    ],
    ids=["nvidia-fs", "staged", "p2pdma that may be staged", "p2pdma that may not"],
)
def test_without_counters_auto_stays_in_cufile_only_on_other_evidence(
    evaluate, data, variables, stays
):
    if stays and variables["CUFILE_DOUBLE_PATH"] == NVFS and not keeps_io_tally():
        pytest.skip("this kernel does not tally a thread's reads")
    ranges, first, second, written = evaluate(
        "file = headrace.open(evict(sys.argv[1]), 'r+'); offsets = range(0, 1 << 23, 1 << 14)",
        "ranges = file.read_ranges(array, list(offsets), 4096).routes",
        "assert array.tobytes()[: 1 << 21] == b''.join(content[at : at + 4096] for at in offsets)",
        "reads = [read()['routes'], read()['routes']]; written = file.write(array, 0).routes",
        "assert open(sys.argv[1], 'rb').read() == content",
        "[ranges, *reads, written]",
        CUFILE_DOUBLE_VERSION="1140",
        **variables,
    )
    assert ranges["cufile_unverified"] == (512 if stays else 32) * 4096
    assert first == (["cufile_unverified"] if stays else ["buffered", "cufile_unverified"])
    assert second == (["cufile_unverified"] if stays else ["buffered"])
    assert written["cufile_unverified"] == (len(data) - 123 if stays else PROBE)


@pytest.mark.parametrize(
    ("path_taken", "variables", "gds", "words"),
    [
        (P2P, {}, "possible", "confirm DMA"),
        (POSIX, {}, "impossible", "in host memory"),
        (NVFS, {"CUFILE_DOUBLE_VERSION": "1140"}, "unknown", "counters"),
        (NVFS, {"CUFILE_DOUBLE_REFUSAL": "5027"}, "impossible", "refused the file"),
    ],
)
def test_a_probe_gives_the_check_its_verdict(evaluate, machine, path_taken, variables, gds, words):
    (machine / "proc/driver/nvidia-fs/devcount").unlink()
    guessed, probed = evaluate(
        f"import subprocess; command = [{str(BUILD / 'cli/headrace')!r}, 'check', '--json']",
        "def check(*more): return json.loads(subprocess.check_output([*command, *more]))",
        "[check()['verdict'], check('--probe', sys.argv[1])['verdict']]",
        CUFILE_DOUBLE_PATH=path_taken,
        **variables,
    )
    assert (guessed["gds"], probed["gds"]) == ("impossible", gds)
    assert words in probed["reason"]
    assert (probed["first"] is None) == (gds == "possible")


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
    assert plain["routes"][-1] == route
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
    assert (report["routes"], users) == (["buffered", "cufile_compat"], 2)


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
