"""What the tests of the ways to install share."""

import os
import subprocess
import sys
import sysconfig

LOADS_THE_FRONT_END = "import ctypes; assert ctypes.CDLL('libcufile.so.0').hr_load_real_cufile"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def cuobjdump(*arguments):
    return run(f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin/cuobjdump", *arguments)


def use(venv, path):
    """Does the main jobs with the Headrace in that environment."""
    variables = os.environ | {"PATH": f"{venv}/bin:{os.environ['PATH']}"}
    options = {"env": variables, "cwd": path.parent}
    for command in (["headrace"], ["python", "-m", "headrace"]):
        assert "verified" in run(*command, "read", path, "--verify", **options)
    script = f"import headrace; print(len(headrace.load({str(path)!r})))"
    assert int(run("python", "-c", script, **options)) == path.stat().st_size
    script = f"import kvikio; print(kvikio.CuFile({str(path)!r}).read(bytearray(9)))"
    command = ["python", "-c", f"{LOADS_THE_FRONT_END}; {script}"]
    assert run("headrace", "run", "--", *command, **options) == "9\n"
    assert subprocess.run(["python", "-c", script], **options).returncode == 1


def install_and_use(requirement, venv, path):
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = sys.executable, "-m", "pip", "--python", venv / "bin/python"
    run(*pip, "install", requirement)
    use(venv, path)
