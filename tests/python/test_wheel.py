"""The wheel of `make wheel`, which was built from the source distribution."""

import ast
import gzip
import importlib.metadata
import platform
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
from driver import ROOT, run_script
from installing import cuobjdump, install_and_use, run

MACHINE = platform.machine()
TOOLCHAIN = ROOT / "build/toolchain"
WHEEL = ROOT / f"dist/headrace-{headrace.__version__}-cp311-abi3-manylinux_2_28_{MACHINE}.whl"


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """The wheel's files, in a folder whose name means something else to a shell or a pattern."""
    target = tmp_path_factory.mktemp("wheel") / "a [b] {c,d}*"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-compile",
        "--no-deps",
        "--target",
        target,
        WHEEL,
    )
    return target


def binaries(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file for file in files if file.read_bytes().startswith(b"\x7fELF")]


def test_it_installs_and_does_the_main_jobs(tmp_path, path):
    install_and_use(WHEEL, tmp_path / "venv", path)


def test_auditwheel_accepts_its_tag():
    verdict = " ".join(run(TOOLCHAIN / "bin/auditwheel", "show", WHEEL).split())
    assert int(re.search(r'platform tag: "manylinux_2_(\d+)_', verdict)[1]) <= 28


def test_it_has_its_types_and_notices_and_no_test():
    wheel = zipfile.ZipFile(WHEEL)
    names = wheel.namelist()
    assert {"headrace/py.typed", "headrace/_native.pyi"} <= set(names)
    assert not [name for name in names if "libcuda" in name or "tests" in name]
    (notices,) = (wheel.read(name).decode() for name in names if name.endswith("NOTICES"))
    carried = [name for name in names if re.match("headrace/_libs/.", name)]
    assert len(carried) == 5
    for name in (*carried, "json-c", "DLPack", "NVTX"):
        assert name in notices


def test_the_source_distribution_has_only_what_is_named_for_it():
    with tarfile.open(ROOT / f"dist/headrace-{headrace.__version__}.tar.gz") as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"docs/install.md", "tests/CMakeLists.txt", "THIRD-PARTY-NOTICES"} < names
    # The checkout has some of each, and git ignores no hidden one.
    assert not [name for name in names if re.search(r"(^|/)\.|^build/|__pycache__", name)]


def test_it_needs_only_the_c_library_and_looks_nowhere_on_the_builders_machine(target):
    for binary in binaries(target):
        assert not re.search(
            "uring|json|cufile|not found", run("ldd", binary).replace(str(target), "")
        )
        for folders in re.findall(r"Library r\w*path: \[(.*)\]", run("readelf", "-d", binary)):
            assert all(folder.startswith("$ORIGIN") for folder in folders.split(":"))


def test_it_runs_on_glibc_2_28_with_the_libraries_that_it_carries(target, tmp_path):
    (loader,) = TOOLCHAIN.glob("*/sysroot/lib64/ld-2.28.so")
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(b"a,b\n1,x\n2,y\n"))
    pq.write_table(
        pa.table({"a": ["x" * 999, "y"]}), tmp_path / "brotli.parquet", compression="brotli"
    )
    script = """if True:
        import os, headrace
        assert len(headrace.read_parquet("brotli.parquet", device="cpu")) == 2
        table = headrace.read_csv("table.csv.gz", device="cpu")
        headrace.decompress(b"\\1\\0a", bytearray(1), [0], 3, codec="snappy", decoded_sizes=1)
        print(os.confstr("CS_GNU_LIBC_VERSION"), len(table))
        print(open("/proc/self/maps").read())
    """
    old = loader, "--inhibit-cache", "--library-path", loader.parent
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(target)}}
    output = run(*old, TOOLCHAIN / "bin/python", "-c", script, **options)
    assert output.startswith("glibc 2.28 2\n")
    for name in ("brotlicommon", "brotlidec", "isal", "snappy", "uring"):
        assert f"{target}/headrace/_libs/libheadrace-{name}.so" in output
    command = target / "headrace/_bin/headrace"
    assert "verified" in run(*old, command, "read", "table.csv.gz", "--verify", **options)


def test_what_it_carries_is_not_given_to_a_program_that_asks_for_its_own(tmp_path):
    for name in ("libisal.so.2", "liburing.so.2"):
        command = "cc", "-shared", f"-Wl,-soname,{name}", "-o", tmp_path / name, "-x", "c", "-"
        run(*command, input="int own;")
    script = """
        import ctypes, gzip, headrace
        headrace.read_csv(bytearray(gzip.compress(b"a,b\\n1,x\\n")), device="cpu")
        print([hasattr(ctypes.CDLL(name), "own") for name in ("libisal.so.2", "liburing.so.2")])
    """
    assert run_script(script, LD_LIBRARY_PATH=str(tmp_path)).stdout == "[True, True]\n"


def test_without_liburing_o_direct_runs_on_threads_and_the_report_says_so(target, cold_path):
    ignored = shutil.ignore_patterns("*uring*")
    package = shutil.copytree(target / "headrace", cold_path.with_name("headrace"), ignore=ignored)
    output = run(package / "_bin/headrace", "read", cold_path, "--cache=bypass", "--verify")
    for words in ("odirect", "no liburing", "verified"):
        assert words in output


def test_the_kernels_suit_driver_525_and_turing_to_blackwell(target):
    (library,) = target.glob("headrace/libheadrace-*.so")
    listing = cuobjdump(library)
    entries = re.findall(r"Fatbin (\w+) code:\n=+\narch = sm_(\d+)", listing)
    machine_code = [("elf", number) for number in ("75", "80", "90", "100", "120")]
    modules = len(list((ROOT / "src").rglob("*.cu")))
    assert entries == modules * [*machine_code, ("ptx", "75")]
    assert "compressed" not in listing
    # Code from CUDA 13 would need driver 580.
    assert re.findall(r"toolkit=(\d\d)", cuobjdump("--dump-elf", library)) == 5 * modules * ["12"]


def test_the_command_is_found_through_a_link_and_says_so_if_it_is_copied_away(target, tmp_path):
    (tmp_path / "link").symlink_to(target / "bin/headrace")
    assert run(tmp_path / "link", "run", "--", "echo", "a b") == "a b\n"
    copy = shutil.copy(target / "bin/headrace", tmp_path)
    done = subprocess.run([copy, "--version"], capture_output=True, text=True)
    assert done.returncode == 127
    assert "python -m headrace" in done.stderr


def test_the_command_runs_from_an_unpacked_wheel_as_in_the_cache_of_uv(tmp_path):
    zipfile.ZipFile(WHEEL).extractall(tmp_path)
    for binary in binaries(tmp_path):
        binary.chmod(0o755)
    (command,) = tmp_path.glob("*.data/scripts/headrace")
    assert run(command, "--version") == f"headrace {headrace.__version__}\n"


def test_among_several_pythons_the_command_finds_its_own_release(target, tmp_path):
    shutil.copytree(target / "bin", tmp_path / "bin")
    other = tmp_path / "lib/python3.11/site-packages/headrace/_bin"
    other.mkdir(parents=True)
    (other / "headrace").symlink_to(shutil.which("false"))
    (tmp_path / "lib64/python3.12").mkdir(parents=True)
    (tmp_path / "lib64/python3.12/site-packages").symlink_to(target)
    assert run(tmp_path / "bin/headrace", "--version") == f"headrace {headrace.__version__}\n"


def test_python_m_passes_on_the_exit_status_and_ignores_no_signal():
    module = sys.executable, "-m", "headrace"
    assert subprocess.run([*module, "no-such-command"], capture_output=True).returncode == 2
    status = run(*module, "run", "--", "cat", "/proc/self/status")
    ignored = int(re.search(r"SigIgn:\s*(\w+)", status)[1], 16)
    assert not [number for number in (signal.SIGPIPE, signal.SIGXFSZ) if ignored >> number - 1 & 1]


def test_an_extra_brings_each_package_that_a_module_imports(target):
    imported = set()
    for source in target.glob("headrace/**/*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                imported.add(node.module.partition(".")[0])
    (installed,) = importlib.metadata.distributions(path=[str(target)])
    required = [each for each in installed.requires if "extra ==" not in each]
    assert required == ["botocore>=1.34", "tqdm>=4.60"]
    offered = {re.match(r"[\w-]+", requirement)[0] for requirement in installed.requires}
    offered |= {name.partition("-")[0] for name in offered & {"azure-identity", "google-auth"}}
    for_run = {source.stem for source in target.glob("headrace/_run/*.py")}
    # Zarr brings numcodecs.
    assert imported - sys.stdlib_module_names - offered - for_run == {"headrace", "numcodecs"}
    page = (ROOT / "docs/install.md").read_text()
    for extra in installed.metadata.get_all("Provides-Extra"):
        assert f"| `{extra}` |" in page
