"""Builds the project from source in each supported way, outside the checkout, and uses it."""

import re
import shutil
import sys

import pytest

import headrace
from driver import BUILD, ROOT, environment
from installing import LOADS_THE_FRONT_END, cuobjdump, install_and_use, run, use
from manual import NO_DOUBLE, only_block, shell

# To save time. The wheel has the usual build.
QUICK_PIP = {"SKBUILD_CMAKE_BUILD_TYPE": "None", "CMAKE_ARGS": "-DHEADRACE_GPU_ARCHITECTURES="}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    ignored = shutil.ignore_patterns(".*", "build", "dist", "__pycache__")
    shutil.copytree(ROOT, copy, ignore=ignored, dirs_exist_ok=True)
    shutil.copy(ROOT / ".gitignore", copy)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "-m.",
        cwd=copy,
    )
    return copy


@pytest.fixture
def clone(repository, tmp_path):
    run("git", "clone", repository, tmp_path / "a clone")
    return tmp_path / "a clone"


def install_as_the_manual_says(checkout, build, prefix):
    script = only_block("docs/install.md", "sh").replace("build/c", build)
    shell(script.replace("/usr/local", str(prefix)), checkout, PIP_NO_INDEX="1")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The C library, from the tests' build to save another."""
    prefix = tmp_path_factory.mktemp("prefix")
    install_as_the_manual_says(ROOT, str(BUILD), prefix)
    return prefix


def test_a_clean_clone_finds_nvidias_packages_in_the_active_python(clone):
    shell("cmake -S . -B build/c", clone)
    cache = (clone / "build/c/CMakeCache.txt").read_text()
    for name in ("CUDA_INCLUDE_DIR", "CUFILE_INCLUDE_DIR", "NVTX_INCLUDE_DIR", "NVRTC_DIR"):
        assert f"HEADRACE_{name}:PATH={sys.prefix}/" in cache


def test_the_demo_runs_in_a_clean_clone_and_a_git_url_installs(repository, clone, path):
    # One build serves both, since pip clones the URL and then does what it does with a checkout.
    command = f"make demo PACKAGE=git+{repository.as_uri()}"
    assert "verified" in shell(command, clone, **NO_DOUBLE, **QUICK_PIP)
    use(clone / ".venv", path)
    installed = run(clone / ".venv/bin/pip", "list", "--format=freeze")
    for_keys = {"botocore", "jmespath", "python-dateutil", "six", "tzdata", "urllib3"}
    others = set(re.findall(r"(.+)==", installed)) - for_keys
    assert others <= {"headrace", "pip", "setuptools", "tqdm"}
    shell("make clean", clone)
    assert run("git", "status", "--porcelain", "--ignored", cwd=clone) == ""


def test_on_a_bare_system_the_demo_asks_for_no_package_that_only_tests_need(tmp_path):
    for name, body in {"apt-get": 'echo "$@"', "id": "echo 0"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    for name in ("env", "sh"):
        (tmp_path / name).symlink_to(shutil.which(name))
    steps = re.findall(r".*install-system-packages.*", shell("make -nB demo", ROOT))
    asked = set(shell(f"PATH={tmp_path}\n" + "\n".join(steps), ROOT).split())
    assert {"gcc", "libjson-c-dev", "python3-venv"} < asked
    assert not [name for name in asked if re.search(r"nginx|cmocka|fuse|cmake|g\+\+", name)]


@pytest.mark.outside
@pytest.mark.timeout(900)
def test_the_source_distribution_installs_with_the_systems_compiler(tmp_path, path):
    (archive,) = ROOT.glob(f"dist/headrace-{headrace.__version__}.tar.gz")
    install_and_use(archive, tmp_path / "venv", path)


@pytest.mark.outside
@pytest.mark.timeout(900)
def test_the_c_library_installs_from_a_clean_clone(clone, tmp_path, path):
    install_as_the_manual_says(clone, "build/c", tmp_path / "prefix")
    assert "verified" in run(tmp_path / "prefix/bin/headrace", "read", path, "--verify")


@pytest.mark.outside
@pytest.mark.timeout(900)
def test_a_toolkits_nvcc_builds_the_kernels_where_there_is_no_nvrtc(clone):
    toolkit = ROOT / "build/toolkit/nvidia/cu13"
    options = f"-DHEADRACE_NVRTC_DIR= -DHEADRACE_NVCC={toolkit}/bin/nvcc -DCMAKE_BUILD_TYPE=None"
    shell(f"cmake -S . -B build {options} && cmake --build build -j 2", clone)
    assert "arch = sm_120" in cuobjdump(clone / "build/src/libheadrace.so")
    assert "nvcc" in (clone / "build/src/CMakeFiles/headrace_objects.dir/build.make").read_text()


@pytest.mark.outside
@pytest.mark.timeout(900)
def test_the_fuzzers_run_in_a_clean_clone(clone):
    fuzzers = list((clone / "tests/fuzz").glob("*.dict"))
    assert shell("make fuzz FUZZ_SECONDS=5 2>&1", clone).count("\nDone ") == len(fuzzers) > 0


def test_make_bench_counters_gives_a_time():
    # Here, since it must not run ninja in that build while `prefix` does.
    assert re.search(r"\| 1 \| \d", shell("make bench-counters", ROOT))


def assert_example_works(program, path, prefix):
    variables = environment(gpu=True)
    (library,) = prefix.glob("lib*/**/libheadrace.so")
    variables["LD_LIBRARY_PATH"] = f"{library.parent}:{variables.get('LD_LIBRARY_PATH', '')}"
    assert f"buffered: {path.stat().st_size} bytes" in run(program, path, env=variables)


def test_the_cmake_package_links_shared_and_static(prefix, tmp_path, path):
    run("cmake", "-S", ROOT / "examples", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    for program in ("load_file", "load_file_static"):
        assert_example_works(tmp_path / program, path, prefix)


def test_the_manuals_cmake_lines_link_a_program(prefix, tmp_path, path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(user C)\n"
        f'add_executable(program "{ROOT}/examples/load_file.c")\n'
        + only_block("docs/c.md", "cmake")
    )
    shell(f"cmake . -DCMAKE_PREFIX_PATH={prefix} && cmake --build .", tmp_path)
    assert_example_works(tmp_path / "program", path, prefix)


@pytest.mark.parametrize("language", ["c", "c++"])
def test_pkg_config_builds_c_and_cpp(prefix, tmp_path, path, language):
    (description,) = prefix.glob("**/headrace.pc")
    flags = run("pkg-config", "--cflags", "--libs", description).split()
    source = ["-x", language, ROOT / "examples/load_file.c"]
    run(
        "cc",
        "-Wall",
        "-Wextra",
        "-Wpedantic",
        "-Werror",
        *source,
        *flags,
        "-o",
        tmp_path / "example",
    )
    assert_example_works(tmp_path / "example", path, prefix)


def test_the_installed_command_finds_its_front_end_where_the_loader_does_not_look(prefix):
    run(prefix / "bin/headrace", "run", "--", sys.executable, "-c", LOADS_THE_FRONT_END)
    assert [file.parent.name for file in prefix.glob("**/libcufile*")] == ["headrace"]


def test_the_library_exports_what_the_headers_declare_and_no_double_is_installed(prefix):
    headers = "".join(header.read_text() for header in prefix.glob("include/headrace/*.h"))
    declared = set(re.findall(r"^HR_API [^(]*\b(hr_\w+)\(", headers, re.MULTILINE))
    (library,) = prefix.glob("lib*/**/libheadrace.so")
    assert set(re.findall(r" T (\w+)", run("nm", "-D", library))) == declared
    assert {file.name for file in prefix.glob("**/*.so")} == {"libheadrace.so"}
