"""The counters as other processes see them, NVTX and logging."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import headrace
from command import COMMAND, run
from driver import BUILD, environment, run_script

WORKER = """
import sys, headrace
file = headrace.open(sys.argv[1])
for line in sys.stdin:
    file.read_into(bytearray(int(line)))
    print(flush=True)
"""


class Worker(subprocess.Popen):
    def read(self, size):
        print(size, file=self.stdin, flush=True)
        assert self.stdout.readline()


@pytest.fixture
def worker(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with Worker([sys.executable, "-c", WORKER, path], env=environment(False), **pipes) as worker:
        for size in (4096, 4096, 5000):
            worker.read(size)
        yield worker


def test_python_and_the_command_see_the_same_counters(worker):
    stats = headrace.stats(worker.pid)
    assert json.loads(run("stats", str(worker.pid), "--json").stdout) == stats
    (row,) = stats["rows"]
    assert (row["device"], row["direction"], row["route"]) == ("cpu", "read", "buffered")
    assert (stats["operations"], stats["nbytes"], stats["errors"]) == (3, 13192, 0)
    assert row["size_histogram"] == [[4096, 2], [8192, 1]]
    assert sum(count for _, count in row["latency_histogram"]) == 3
    text = run("stats", str(worker.pid)).stdout
    for words in ("buffered", "12.88 KiB", "GB/s", "8 KiB", "latency"):
        assert words in text


def test_a_process_sees_its_own_as_others_do(path):
    headrace.load(path, "cpu")
    assert headrace.stats() == headrace.stats(os.getpid())


def test_prometheus_parses_the_text(worker):
    text = run("stats", str(worker.pid), "--prometheus").stdout
    values = {
        (sample.name, sample.labels.get("le")): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert values["headrace_bytes_total", None] == 13192
    buckets = [values["headrace_transfer_size_bytes_bucket", le] for le in ("2048", "4096", "+Inf")]
    assert buckets == [0, 2, 3]
    assert values["headrace_transfer_duration_seconds_count", None] == 3


def test_watch_follows_a_process_until_it_is_killed_and_nothing_is_left(worker):
    shared_files = set(Path("/dev/shm").glob("*headrace*"))
    command = [COMMAND, "stats", str(worker.pid), "--watch", "--json", "--interval=0.02"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:
        samples = map(json.loads, watcher.stdout)
        assert next(samples)["operations"] == 3
        worker.read(1 << 20)
        risen = next(sample for sample in samples if sample["nbytes"] > 1 << 20)
        assert risen["rows"][0]["bytes_per_second_now"] > 0
        worker.kill()
        watcher.communicate(timeout=10)
    assert watcher.returncode == 0
    worker.wait()
    assert "No such process" in run("stats", str(worker.pid), status=1).stderr
    assert set(Path("/dev/shm").glob("*headrace*")) == shared_files


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_refused(worker):
    script = """
        import os, sys, headrace
        os.setuid(65534)
        try:
            headrace.stats(int(sys.argv[1]))
        except PermissionError as error:
            print(error.errno)
    """
    assert run_script(script, worker.pid).stdout == "13\n"


def test_bad_processes_and_options_get_a_message():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as idle:
        assert "moved no data" in run("stats", str(idle.pid), status=1).stderr
    for arguments in (["abc"], ["0"], [], ["1", "--interval=nan"]):
        assert "takes" in run("stats", *arguments, status=2).stderr
    with pytest.raises(ValueError, match="process"):
        headrace.stats(-1)


def test_a_file_size_limit_leaves_the_counters_private_and_the_process_alive(path):
    script = """
        import resource, signal, sys, headrace
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        headrace.load(sys.argv[1], "cpu")
        print(headrace.stats()["operations"])
    """
    assert run_script(script, path).stdout == "1\n"


def test_a_profiler_gets_a_range_for_the_transfer_and_for_its_io(path, data):
    script = "import sys, headrace; headrace.load(sys.argv[1], 'cpu')"
    profiler = str(BUILD / "tests/double/libprofiler.so")
    events = run_script(script, path, NVTX_INJECTION64_PATH=profiler).stderr.splitlines()
    assert events[:2] == ["domain headrace", f"start 1 {len(data)} read {path}"]
    assert events[-1] == "end 1"
    pushes = [event.split() for event in events if event.startswith("push")]
    assert sum(int(nbytes) for _, nbytes, route in pushes if route == "buffered") == len(data)
    assert events.count("pop") == len(pushes)


def test_logging_gets_each_transfer_at_debug_only(path, caplog):
    odd = path.rename(path.with_name("100%s.bin"))
    headrace.load(odd, "cpu")
    assert not caplog.records
    with caplog.at_level(logging.DEBUG, "headrace"), headrace.open(odd) as file:
        file.submit_read(bytearray(10)).result()
    assert [message.split(" in ")[0] for message in caplog.messages] == [
        f"read '{odd}': 10 bytes by buffered"
    ]
