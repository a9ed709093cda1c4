"""A role's keys over time and across processes: renewal, the command, fork, exit and Ctrl-C."""

import os
import subprocess
import sys
import time

import pytest

import command
import headrace
from driver import environment, run_script
from roles import URL, keys_text, machine, process_text  # noqa: F401
from servers.faults import after, refuse, when

# ruff: noqa: F811

MIB = 1 << 20


def demand_fresh_keys(machine):
    """Returns the list of the requests that came with expired ones."""
    late = []

    def fault(request, reply):
        if machine.identity.issued[request.headers["x-amz-security-token"]] <= time.time():
            late.append(request)
            reply.refuse(400, b"<Error><Code>ExpiredToken</Code></Error>")

    machine.server.fault = fault
    return late


def test_keys_are_renewed_ahead_of_their_expiry_during_a_long_read(machine, blob):
    machine.be_a_pod()
    machine.identity.lifetime = 2
    late = demand_fresh_keys(machine)
    machine.server.objects["/bucket/data.bin"] = data = blob[:MIB] * 24
    machine.server.total_rate = len(data) / 2.5
    headrace.configure(task_size=MIB, remote_connections=2)
    assert bytes(headrace.load(URL, "cpu")) == data
    assert late == []
    assert 2 <= len(machine.identity.issued) <= 5


def test_a_slow_and_failing_renewal_neither_stalls_nor_fails_requests(machine):
    machine.be_a_pod()
    machine.identity.lifetime = 3

    def fail_late(request, reply):
        reply.refuse(403, b"<E><Error><Code>AccessDenied</Code></Error></E>")
        reply.delay = 0.5

    machine.identity.fault = after(1, fail_late)
    late, fetches_by_read = demand_fresh_keys(machine), []

    def keep_reading(file):
        for _ in range(200):
            file.read_into(bytearray(9), MIB)
            fetches_by_read.append(len(machine.identity.log))
            time.sleep(0.05)

    with headrace.open(URL) as file, pytest.raises(PermissionError, match=r"role.*AccessDenied"):
        keep_reading(file)
    assert time.time() > machine.identity.issued["token-0"] - 1
    assert (late, machine.signers()) == ([], {"pod+signed"})
    assert sum(fetches > 1 for fetches in fetches_by_read) >= 3


def test_keys_that_are_revoked_early_are_replaced(machine):
    machine.be_a_container()
    with headrace.open(URL) as file:
        machine.server.fault = when(
            lambda request: request.headers["x-amz-security-token"] == "token-0", refuse(403)
        )
        assert file.read_into(bytearray(9), MIB).nbytes == 9


def test_keys_renewed_under_other_variables_are_not_shared(machine):
    machine.be_a_container()
    machine.export(CONTAINER_AUTHORIZATION_TOKEN="one")
    with headrace.open(URL) as file:
        machine.export(CONTAINER_AUTHORIZATION_TOKEN="two")
        machine.server.fault = when(
            lambda request: request.headers["x-amz-security-token"] == "token-0", refuse(403)
        )
        file.read_into(bytearray(9), MIB)
    machine.export(CONTAINER_AUTHORIZATION_TOKEN="one")
    assert machine.scope()[0] == "container+one"


def test_static_keys_and_none_need_no_botocore_but_a_role_does(machine):
    machine.configure(f"[profile p]\n{keys_text('static')}[profile role]\n{process_text('id')}")
    script = f"""
        import os, sys, threading, headrace
        headrace.open("{URL}", profile="p").close()
        headrace.open("{URL}").close()
        assert "botocore" not in sys.modules
        sys.modules["botocore"] = None
        os.environ["AWS_EC2_METADATA_DISABLED"] = "false"
        headrace.open("{URL}").close()
        try:
            headrace.open("{URL}", profile="role")
        except PermissionError as error:
            print(error)
    """
    assert "install botocore" in run_script(script).stdout
    assert (machine.signers(), len(machine.server.log)) == ({"static", None}, 3)


def test_a_fork_during_the_first_fetch_leaves_a_child_that_works(machine):
    machine.be_a_pod()
    script = f"""
        import os, signal, sys, threading, time, headrace
        threading.Thread(target=headrace.open, args=["{URL}"]).start()
        while "botocore" not in sys.modules:
            time.sleep(0.001)
        if os.fork() == 0:
            signal.alarm(30)
            headrace.open("{URL}")
            headrace.open("{URL}", region="eu-west-1")
            os._exit(0)
        assert os.wait()[1] == 0
    """
    run_script(script)
    assert (machine.signers(), len(machine.server.log)) == ({"pod+signed"}, 3)


def test_ctrl_c_and_the_exit_do_not_wait_for_a_fetch(machine):
    # It ends with its parent, and fails if it was started with any signal blocked.
    stall = (
        "grep -q '^SigBlk:.0*$' /proc/self/status || exit 1; kill -INT $PPID; "
        "while kill -0 $PPID; do sleep 0.1; done"
    )
    machine.configure(f"[default]\n{process_text('id', stall)}")
    script = f"""
        import signal, headrace
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            headrace.open("{URL}")
        except KeyboardInterrupt:
            print("interrupted")
    """
    done = run_script(script)
    assert (done.stdout, done.stderr) == ("interrupted\n", "")


def test_a_handler_at_exit_can_be_the_first_to_need_keys(machine):
    machine.be_a_pod()
    script = f"import atexit, headrace; atexit.register(headrace.open, '{URL}')"
    assert (run_script(script).stderr, machine.signers()) == ("", {"pod+signed"})


@pytest.fixture
def explain(machine):
    """Runs the command on the URL, in a folder whose modules must not be imported."""
    for name in ("headrace/__init__.py", "botocore.py"):
        machine.write(f"here/{name}", "raise SystemExit(1)")
    # Otherwise a wheel's command finds its Python by itself.
    if "site-packages" not in headrace.__file__:
        machine.patch.setenv("HEADRACE_KEYS_PYTHON", sys.executable)
    return lambda **options: command.run("explain", URL, cwd=machine.home / "here", **options)


def test_the_command_uses_a_role_and_says_why_it_cannot(machine, explain):
    machine.be_an_instance()
    explain()
    assert machine.signers() == {"instance"}
    assert "/eu-north-1/s3/" in machine.server.log[0].headers["authorization"]
    machine.be_a_pod("forbidden")
    assert "the trust policy says no" in explain(status=1).stderr
    assert machine.signers() == {"instance"}


def test_the_command_looks_once_for_a_role_that_is_not_there(machine, explain):
    machine.be_an_instance()
    machine.identity.instance_role = None
    machine.server.fault = refuse(403)
    assert "403" in explain(status=1).stderr
    assert [request.method for request in machine.identity.log] == ["PUT", "GET"]


@pytest.mark.parametrize("python", ["/nonexistent", "false"])
def test_without_python_the_command_reads_only_what_needs_no_role(machine, explain, python):
    machine.patch.setenv("HEADRACE_KEYS_PYTHON", python)
    machine.be_an_instance()
    explain()
    machine.be_a_container()
    assert "set HEADRACE_KEYS_PYTHON" in explain(status=1).stderr
    assert len(machine.server.log) == 1


def test_the_command_as_a_module_uses_that_python(machine):
    machine.be_a_container()
    arguments = [sys.executable, "-m", "headrace", "explain", URL]
    subprocess.run(arguments, env=environment(False) | {"PATH": os.devnull}, check=True)
    assert machine.signers() == {"container+"}
