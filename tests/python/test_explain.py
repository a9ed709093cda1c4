import dataclasses
import json
import os

import pytest

import headrace
from command import run

MIB = 1 << 20
GIB = 1 << 30


@pytest.fixture
def gibibyte(tmp_path):
    path = tmp_path / "sparse.bin"
    path.touch()
    os.truncate(path, GIB)
    return path


@pytest.mark.parametrize(
    ("size", "task_size", "operations", "pieces", "piece_size"),
    [
        (GIB, "4MiB", 256, 1, 4 * MIB),
        (GIB, "1GiB", 4, 4, 256 * MIB),
        (16 * MIB, "1GiB", 2, 2, 8 * MIB),
        (9 * MIB, "1GiB", 1, 1, 9 * MIB),
        (18 * MIB, "1GiB", 3, 3, 6 * MIB),
    ],
)
def test_cufiles_split_is_as_published_and_measured(
    gibibyte, size, task_size, operations, pieces, piece_size
):
    with headrace.override(task_size=task_size):
        split = headrace.explain(gibibyte, "cpu", size=size).cufile
    assert (split.operations, split.pieces, split.piece_size) == (operations, pieces, piece_size)
    assert (split.registered, split.slice_size) == (False, 16 * MIB)


@pytest.mark.parametrize(
    ("execution", "pieces"),
    [
        ({"max_request_parallelism": 8, "max_io_threads": 8}, 8),
        ({"max_request_parallelism": 8}, 4),
        ({"min_io_threshold_size_kb": 512 * 1024}, 2),
        ({"parallel_io": False}, 1),
        ({"max_io_threads": 0, "min_io_threshold_size_kb": 0}, 1),
    ],
)
def test_the_split_follows_cufile_json(gibibyte, monkeypatch, execution, pieces):
    config = gibibyte.with_name("cufile.json")
    config.write_text(json.dumps({"execution": execution}))
    monkeypatch.setenv("CUFILE_ENV_PATH_JSON", str(config))
    plan = json.loads(run("explain", gibibyte, "--json", "--set=task_size=1GiB").stdout)
    assert plan["cufile"]["pieces"] == pieces


@pytest.mark.parametrize("cache", ["keep", "bypass"])
def test_it_moves_nothing_and_agrees_with_the_read(cold_path, data, cuda, cache):
    array = cuda.array(bytes(len(data)))
    before = headrace.stats()
    with headrace.override(cache=cache), headrace.open(cold_path) as file:
        plan = headrace.explain(file, buf=array, offset=5)
        assert plan == headrace.explain(cold_path, "cuda", offset=5)
        assert (array.tobytes(), headrace.stats()) == (bytes(len(data)), before)
        report = file.read_into(array, 5)
    assert (plan.device, plan.nbytes, plan.tasks) == ("cuda:0", len(data) - 5, 3)
    assert plan.routes == report.routes
    assert set(plan.reasons) <= set(report.reasons)
    assert any("nvidia-fs" in reason for reason in plan.reasons)


def test_a_refusal_is_explained_and_not_raised(path, data):
    with headrace.override(require_gds=True):
        plan = headrace.explain(path, "cpu")
    assert (plan.refused, plan.routes, plan.nbytes) == (True, {}, len(data))
    assert "not in GPU memory" in plan.reasons[0]


def test_bad_arguments_are_errors(path):
    with pytest.raises(FileNotFoundError):
        headrace.explain(path.with_name("absent"))
    for arguments in ({"offset": -1}, {"offset": 2**63}, {"size": -1}, {"device": "tpu"}):
        with pytest.raises(ValueError, match=r"offset|size|tpu"):
            headrace.explain(path, **arguments)
    assert headrace.explain(path, "cpu", offset=GIB).tasks == 0


def test_the_command_prints_the_same_plan(gibibyte):
    options = ["--set=task_size=1GiB", "--set=cache=keep", "--device=cpu"]
    with headrace.override(task_size="1GiB", cache="keep"):
        plan = dataclasses.asdict(headrace.explain(gibibyte, "cpu"))
    printed = json.loads(run("explain", gibibyte, "--json", *options).stdout)
    assert printed == plan | {"path": str(gibibyte)}
    text = run("explain", gibibyte, *options).stdout
    for words in ("buffered: 1 GiB", "because", "4 pieces of 256 MiB", "at most 16 MiB"):
        assert words in text
    assert "one file" in run("explain", status=2).stderr
