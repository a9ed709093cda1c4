"""Installs the project in each supported way, outside the checkout, and uses it."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from driver import BUILD, ROOT, environment

LOADS_THE_FRONT_END = "import ctypes; assert ctypes.CDLL('libcufile.so.0').hr_load_real_cufile"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    ignored = shutil.ignore_patterns(".*", "build", "dist", "__pycache__")
    shutil.copytree(ROOT, copy, ignore=ignored, dirs_exist_ok=True)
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


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", prefix)
    return prefix


def install_and_use(requirement, folder, path, **variables):
    run(sys.executable, "-m", "venv", folder / "venv")
    variables |= os.environ | {"PATH": f"{folder}/venv/bin:{os.environ['PATH']}"}
    run("pip", "install", requirement, env=variables)
    assert "verified" in run("headrace", "read", path, "--verify", env=variables, cwd=folder)
    script = f"import headrace; print(len(headrace.load({str(path)!r})))"
    assert int(run("python", "-c", script, env=variables, cwd=folder)) == path.stat().st_size
    script = f"import kvikio; print(kvikio.CuFile({str(path)!r}).read(bytearray(9)))"
    command = ["python", "-c", f"{LOADS_THE_FRONT_END}; {script}"]
    assert run("headrace", "run", "--", *command, env=variables, cwd=folder) == "9\n"
    assert subprocess.run(["python", "-c", script], env=variables, cwd=folder).returncode == 1


def test_a_wheel_built_from_the_sdist_is_self_contained(repository, tmp_path, path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, repository)
    (wheel,) = tmp_path.glob("*-cp311-abi3-*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"headrace/py.typed", "headrace/_native.pyi"} <= set(names)
    assert not [name for name in names if "libcuda" in name or "tests" in name]
    install_and_use(wheel, tmp_path, path)
    for binary in (tmp_path / "venv/bin/headrace", *tmp_path.glob("venv/lib/**/headrace/*.so")):
        assert not re.search("uring|json|cufile|not found", run("ldd", binary))


def test_a_git_url_installs(repository, tmp_path, path):
    # Unoptimised, to save time: the wheel's test has the usual build.
    install_and_use(f"git+{repository.as_uri()}", tmp_path, path, SKBUILD_CMAKE_BUILD_TYPE="Debug")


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
