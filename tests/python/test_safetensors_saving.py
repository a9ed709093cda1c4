import asyncio
import errno
import json
import mmap
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy as stock

import headrace
from driver import environment, run_script
from headrace import npy, safetensors
from saves import files_in, model, step_at

SHARDED = pytest.mark.parametrize("shard_size", [None, "1MB"])


@pytest.fixture(autouse=True)
def _release_snapshot():
    yield
    safetensors.release_snapshot()


def test_shards_are_the_stock_layout_and_only_the_old_indexs_are_deleted(tmp_path):
    folder = tmp_path / "runs" / "last"
    safetensors.save_file(model(1), folder, {"format": "np"}, max_shard_size="1.7MB")
    old = files_in(folder)
    index = folder / "model.safetensors.index.json"
    listed = json.loads(index.read_text())
    assert listed["metadata"] == {"total_size": sum(a.nbytes for a in model(1).values())}
    assert len(set(listed["weight_map"].values())) == 3
    for name, file in listed["weight_map"].items():
        assert (stock.load_file(folder / file)[name] == model(1)[name]).all()

    others = ["config.json", "model-00001-of-00003.safetensors", "sub/x.safetensors"]
    (folder / "sub").mkdir()
    for name in others:
        (folder / name).touch()
    listed["weight_map"] |= {"x": others[0], "y": others[2]}
    index.write_text(json.dumps(listed))
    safetensors.save_file(model(2), index)
    assert step_at(folder) == 2
    assert set(files_in(folder)) & set(old) == {index.name}
    assert set(files_in(folder)) > set(others)
    assert len(files_in(folder)) == len(others) + 2


@SHARDED
def test_what_is_open_keeps_the_old_checkpoint(tmp_path, shard_size):
    safetensors.save_file(model(1), tmp_path / "c", max_shard_size=shard_size)
    with safetensors.safe_open(tmp_path / "c", "np") as file:
        changed = {name: array + 10 for name, array in file.get_tensors().items()}
        safetensors.save_file(changed, tmp_path / "c", max_shard_size=shard_size)
        assert (file.get_tensor("w5") == 15).all()
    assert step_at(tmp_path / "c") == 2


def test_readers_beside_two_savers_always_get_one_whole_checkpoint(tmp_path):
    def save(step):
        safetensors.save_file(model(step, 10), tmp_path, max_shard_size=50, durable=False)

    save(0)
    savers = [
        threading.Thread(target=lambda: [(save(step), time.sleep(0.002)) for step in range(100)])
        for _ in range(2)
    ]
    for saver in savers:
        saver.start()
    steps = set()
    while any(saver.is_alive() for saver in savers):
        steps.add(step_at(tmp_path))
    assert len(steps) > 1
    assert len(files_in(tmp_path)) == 7


SAVER = """
import sys, numpy as np
from headrace import safetensors
path, shard_size, function = sys.argv[1:]
for step in range(1, 10**6):
    tensors = {f"w{i}": np.full(200_000 + i, step * 10 + i, "i4") for i in range(6)}
    getattr(safetensors, function)(tensors, path, max_shard_size=shard_size or None)
    print(flush=True)
"""


@SHARDED
@pytest.mark.parametrize("function", ["save_file", "submit_save"])
def test_a_kill_at_any_moment_leaves_a_whole_checkpoint(tmp_path, shard_size, function):
    generator = random.Random(7)
    safetensors.save_file(model(0), tmp_path / "c", max_shard_size=shard_size)
    command = [sys.executable, "-c", SAVER, tmp_path / "c", shard_size or "", function]
    for _ in range(6):
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment(False)) as saver:
            assert saver.stdout.readline()
            time.sleep(generator.uniform(0, 0.06))
            saver.kill()
        assert saver.returncode == -signal.SIGKILL
        step_at(tmp_path / "c")
    safetensors.save_file(model(0), tmp_path / "c", max_shard_size=shard_size)
    assert len(files_in(tmp_path)) == (7 if shard_size else 1)


@SHARDED
def test_a_save_that_runs_out_of_room_leaves_the_old_one_and_nothing_else(tmp_path, shard_size):
    safetensors.save_file(model(1), tmp_path / "c", max_shard_size=shard_size)
    before = files_in(tmp_path)
    script = """
        import resource, sys, numpy as np
        from headrace import safetensors
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20))
        tensors = {"small": np.ones(100_000), "large": np.ones(1 << 20)}
        arguments = dict(tensors=tensors, path=sys.argv[1], max_shard_size=sys.argv[2] or None)
        for save in (safetensors.save_file, lambda **a: safetensors.submit_save(**a).result()):
            try:
                save(**arguments)
            except OSError as error:
                print(error.errno, error.filename)
    """
    printed = run_script(script, tmp_path / "c", shard_size or "").stdout
    assert printed == f"{errno.EFBIG} {tmp_path / 'c'}\n" * 2
    assert files_in(tmp_path) == before
    assert step_at(tmp_path / "c") == 1


@pytest.mark.parametrize("suffix", [".safetensors", ".json"])
def test_a_link_is_replaced_and_its_target_left_alone(tmp_path, suffix):
    first, latest = tmp_path / f"first{suffix}", tmp_path / f"latest{suffix}"
    safetensors.save_file(model(1, 9), first)
    latest.symlink_to(first.name)
    safetensors.save_file(model(2, 9), latest)
    assert (step_at(first), step_at(latest)) == (1, 2)


def test_paths_that_cannot_hold_a_checkpoint_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for url in "oss://b/run/", Path("s3://b/run"), Path("HTTP://h/a"), " s3://b/", "x::s3://b/":
        with pytest.raises(ValueError, match="looks like a URL"):
            safetensors.save_file(model(1, 9), url, max_shard_size=99)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="a pipe"):
        safetensors.save_file({}, tmp_path / "pipe")
    with pytest.raises(FileNotFoundError):
        safetensors.submit_save({}, tmp_path / "absent" / "f")
    with pytest.raises(IsADirectoryError):
        npy.save(tmp_path, np.ones(1))
    with pytest.raises(ValueError, match="a folder or of an index"):
        safetensors.save_file(model(1, 9), tmp_path / "f.safetensors", max_shard_size=99)
    with pytest.raises(ValueError, match="at least one tensor"):
        safetensors.save_file({}, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["pipe"]
    longest = tmp_path / ("x" * 255)
    safetensors.save_file({}, longest)
    assert safetensors.load_file(longest, "cpu") == {}


def test_two_hundred_saves_and_loads_leak_no_descriptor(tmp_path):
    def cycle(step):
        path = tmp_path / str(step % 2)
        safetensors.save_file(
            model(step, 9), path, max_shard_size=step % 2 * 99 or None, durable=False
        )
        assert step_at(path) == step

    cycle(0)
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    for step in range(200):
        cycle(step)
    assert len(os.listdir("/proc/self/fd")) == before  # noqa: PTH208


@SHARDED
def test_a_submitted_save_has_the_values_of_its_moment(tmp_path, shard_size):
    tensors = model(1)
    first = safetensors.submit_save(tensors, tmp_path / "a", max_shard_size=shard_size)
    size = safetensors.snapshot_in_use()
    for array in tensors.values():
        array += 10
    second = safetensors.submit_save(tensors, tmp_path / "b", max_shard_size=shard_size)
    for array in tensors.values():
        array.fill(-1)

    async def outcome():
        return await second

    nbytes = sum(array.nbytes for array in tensors.values())
    assert asyncio.run(outcome()).nbytes == first.result().nbytes == first.progress() == nbytes
    assert (step_at(tmp_path / "a"), step_at(tmp_path / "b")) == (1, 2)
    assert nbytes <= safetensors.snapshot_in_use() == size < nbytes + 24 * mmap.PAGESIZE
    safetensors.release_snapshot()
    assert safetensors.snapshot_in_use() == 0


def test_a_blocking_save_is_not_overtaken_by_an_earlier_submitted_one(tmp_path):
    request = safetensors.submit_save(model(1, 2_000_000), tmp_path / "c")
    safetensors.save_file(model(2, 9), tmp_path / "c")
    assert request.done()
    assert step_at(tmp_path / "c") == 2


def test_a_cancel_says_truly_which_checkpoint_is_there(tmp_path):
    safetensors.save_file(model(0), tmp_path / "c")
    last = 0
    for step in range(1, 9):
        request = safetensors.submit_save(model(step), tmp_path / "c")
        time.sleep(0.0002 * (2**step - 2))
        if request.cancel():
            with pytest.raises(headrace.CancelledError):
                request.result()
        else:
            last = step
            request.result()
        assert step_at(tmp_path / "c") == last
        assert files_in(tmp_path) == ["c"]


def test_the_interpreter_waits_for_a_dropped_save_wherever_it_has_moved(tmp_path):
    script = """
        import os, sys, numpy as np, headrace
        os.chdir(sys.argv[1])
        tensors = {f"w{i}": np.full(2_000_000, 30 + i, "i4") for i in range(6)}
        headrace.safetensors.submit_save(tensors, "c")
        os.chdir("/")
    """
    run_script(script, tmp_path)
    assert step_at(tmp_path / "c") == 3


def test_host_memory_does_not_grow_with_the_model(tmp_path):
    script = """
        import resource, sys, numpy as np, headrace
        from headrace import safetensors
        headrace.configure(staging_size="16MiB")
        tensors = {str(i): np.ones(1_000_003, "u1") for i in range(200)}
        before = resource.getrusage(0).ru_maxrss
        safetensors.save_file(tensors, sys.argv[1], durable=False)
        safetensors.load_into(tensors, sys.argv[1])
        print(resource.getrusage(0).ru_maxrss - before)
    """
    assert int(run_script(script, tmp_path / "c").stdout) < 32 << 10
