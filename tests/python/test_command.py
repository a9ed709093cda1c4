import dataclasses
import json
import os
import pty
import resource

import pytest

import headrace
from command import run


@pytest.mark.parametrize("gpu", [False, True])
def test_read_prints_the_rate_and_route_and_verifies(path, gpu):
    done = run("read", path, "--verify", gpu=gpu)
    for words in ("cuda:0" if gpu else "cpu", "GB/s", "buffered: 9 MiB", "because", "verified"):
        assert words in done.stdout
    assert done.stderr == ""


def test_read_json_has_the_reports_fields_and_keeps_odd_names(cold_path, data):
    odd = cold_path.rename(
        cold_path.with_name(os.fsdecode(b'a"\\\n\xff\xed\xa0\x80' + "é€😀".encode()))
    )
    options = ["--cache=bypass", "--offset=1k", "--buffer-size=2MiB", "--set", "threads=3"]
    report = json.loads(run("read", odd, "--json", *options, gpu=True).stdout)
    assert {field.name for field in dataclasses.fields(headrace.Report)} <= report.keys()
    assert report["path"] == str(odd)
    assert report["routes"] == {"odirect": len(data) - 1024}
    assert len(report["reasons"]) == len(set(report["reasons"])) > 0
    assert json.loads(run("read", odd, "--json", "--verify", "--offset=1G").stdout)["nbytes"] == 0


def test_read_shows_progress_on_a_terminal(path):
    os.truncate(path, 2 << 30)
    ours, theirs = pty.openpty()
    run(
        "read",
        path,
        "--cache=bypass",
        "--set=task_size=4KiB",
        "--set=threads=1",
        "--size=512MiB",
        stderr=theirs,
    )
    os.close(theirs)
    assert b" of 512 MiB" in os.read(ours, 4096)
    os.close(ours)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["read", "missing.bin"], 1, "cannot open 'missing.bin': No such file"),
        (["read", "."], 1, "Is a directory"),
        (["read", "data.bin", "--device=cuda"], 1, "--device"),
        (["read", "data.bin", "--device=tpu"], 2, "'tpu'"),
        (["read", "data.bin", "--size=big"], 2, "--size: 'big'"),
        (["read", "data.bin", "--set=threads"], 2, "NAME=VALUE"),
        (["read", "data.bin", "--cache"], 2, "--cache needs a value"),
        (["read", "data.bin", "--fast"], 2, "--fast is not an option"),
        (["read"], 2, "one file"),
        (["bench", "--dir=missing", "--max-size=4k"], 1, "'missing'"),
        (["bench", "--repeats=0"], 2, "--repeats"),
        (["launch"], 2, "no command 'launch'"),
    ],
)
def test_mistakes_get_one_clear_line(path, arguments, status, message):
    done = run(*arguments, status=status, cwd=path.parent)
    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_help_and_version():
    for command in ([], ["read"], ["bench"]):
        assert run(*command, "--help").stdout.startswith("usage: headrace")
    assert run("--version").stdout == f"headrace {headrace.__version__}\n"


def test_bench_measures_ceilings_and_each_size_and_leaves_nothing(tmp_path):
    results = json.loads(
        run("bench", "--dir", tmp_path, "--max-size=100k", "--json", gpu=True).stdout
    )
    assert results["ceilings"]["link_to_gpu"] > 0
    for workload in ("warm", "cold", "cold_bypass"):
        rows = [row for row in results["results"] if row["workload"] == workload]
        assert [row["nbytes"] for row in rows] == [4096, 16384, 65536, 102400]
        assert all(row["gb_per_second"] > 0 and row["gb_per_cpu_second"] > 0 for row in rows)
    assert "write and sync" in run("bench", "--dir", tmp_path, "--max-size=4k").stdout
    assert list(tmp_path.iterdir()) == []


def test_bench_explains_a_lack_of_room(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert (
        "--max-size"
        in run("bench", "--dir", tmp_path, "--max-size=1M", status=1, preexec_fn=limit).stderr
    )
