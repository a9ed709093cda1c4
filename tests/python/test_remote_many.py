"""Many objects in one call: a checkpoint's shards, and lists of files."""

import errno
import json
import re
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import save

import headrace
from headrace import safetensors
from servers.faults import Crowd, Gate, first, refuse, replace, silence, when

pytestmark = pytest.mark.usefixtures("isolated")

INDEX = "/m/model.safetensors.index.json"


def publish(server, shard_count, tensors_each=2, size=20_000):
    """Returns the index's URL, and the tensors."""
    random = np.random.default_rng(shard_count)
    tensors, places = {}, {}
    for shard in range(shard_count):
        names = [f"layers.{shard}.experts.{i}.weight" for i in range(tensors_each)]
        own = {name: random.integers(0, 255, size + shard, np.uint8) for name in names}
        server.objects[f"/m/{shard:03}.safetensors"] = save(own)
        places |= dict.fromkeys(names, f"{shard:03}.safetensors")
        tensors |= own
    server.objects[INDEX] = json.dumps({"weight_map": places}).encode()
    return server.url + INDEX, tensors


def assert_loads(url, tensors):
    loaded = safetensors.load_file(url, "cpu", "numpy")
    assert loaded.keys() == tensors.keys()
    assert all(np.array_equal(loaded[name], tensors[name]) for name in tensors)


def is_open(request):
    return request.range[0] == 0 and request.path != INDEX


def test_shards_are_opened_at_once_and_read_at_once_on_the_same_connections(server):
    url, tensors = publish(server, 48)
    opens, reads = Crowd(2, enough=48), Crowd(2, enough=24)
    server.fault = lambda request, reply: (
        request.path == INDEX or (opens if is_open(request) else reads)(request, reply)
    )
    with headrace.override(remote_connections=48):
        assert_loads(url, tensors)
    assert (opens.peak, len(server.log)) == (48, 1 + 2 * 48)
    assert reads.peak >= 24
    assert len({request.connection for request in server.log}) <= 50


def test_long_headers_and_a_long_index_take_one_request_each(server):
    url, tensors = publish(server, 3, tensors_each=500, size=100)
    with safetensors.safe_open(url, "numpy") as file:
        assert sorted(file.keys()) == sorted(tensors)
    assert len(server.log) == 4


def test_opens_keep_to_the_limit_on_connections(server):
    url, tensors = publish(server, 20)
    server.fault = crowd = Crowd(0.02)
    with headrace.override(remote_connections=4):
        assert_loads(url, tensors)
    assert crowd.peak <= 4 + 1


@pytest.mark.parametrize("stage", [is_open, lambda request: not is_open(request)])
def test_an_error_names_its_shard(server, stage):
    url, _ = publish(server, 12)
    server.fault = when(lambda request: "007" in request.path and stage(request), refuse(400))
    with pytest.raises(OSError, match=r"007\.safetensors.*400"):
        safetensors.load_file(url, "cpu", "numpy")


def test_a_shard_that_changes_is_never_mixed_in(server):
    url, _ = publish(server, 6)
    with safetensors.safe_open(url, "numpy") as file:
        server.objects.store("/m/004.safetensors", server.objects["/m/004.safetensors"][::-1])
        with pytest.raises(OSError, match=r"004\.safetensors") as raised:
            file.get_tensors()
    assert raised.value.errno == errno.ESTALE


def test_a_silent_server_is_not_asked_for_every_shard(server):
    url, _ = publish(server, 40)
    server.fault = when(is_open, silence)
    started = time.monotonic()
    with (
        headrace.override(remote_connections=4, remote_timeout=1, remote_retries=0),
        pytest.raises(TimeoutError, match=r"000\.safetensors"),
    ):
        safetensors.load_file(url, "cpu", "numpy")
    assert time.monotonic() - started < 5
    assert len(server.log) < 12


@pytest.mark.parametrize("cap", ["auto", "6MiB"])
def test_shards_fill_the_cache_together_and_are_then_read_from_it(server, tmp_path, cap):
    url, tensors = publish(server, 40, size=150_000)
    with headrace.remote(cache_dir=tmp_path / "cache"), headrace.override(remote_cache_size=cap):
        assert_loads(url, tensors)
        server.log.clear()
        assert_loads(url, tensors)
    reads = [request for request in server.log if request.path != INDEX][40:]
    assert len(reads) == 0 if cap == "auto" else 0 < len(reads) <= 40


def test_read_files_asks_for_a_small_object_once(server, guarded):
    contents = [bytes([i]) * (i * 100) for i in range(100)]
    server.objects.update({f"/{i}": content for i, content in enumerate(contents)})
    memory = guarded(sum(map(len, contents)))
    headrace.read_files([f"{server.url}/{i}" for i in range(100)], memory.buffer)
    assert memory.contents() == b"".join(contents)
    assert len(server.log) == 100


def test_read_files_takes_a_list_of_several_batches(server, tmp_path):
    server.objects["/a"], server.objects["/b"] = b"a" * 20_000, b"bb"
    (tmp_path / "local").write_bytes(b"l")
    paths = [f"{server.url}/a", *[tmp_path / "local"] * 4200, f"{server.url}/b"]
    buffer = bytearray(24_202)
    headrace.read_files(paths, buffer)
    assert buffer == b"a" * 20_000 + b"l" * 4200 + b"bb"
    server.fault = when(lambda request: request.path == "/a", replace(server, b"a"))
    with pytest.raises(OSError, match="size changed") as raised:
        headrace.read_files(paths, buffer)
    assert raised.value.filename == paths[0]


@pytest.fixture
def outlined(server):
    """A folder of 70 shards. All but the first wait for the gate."""
    url, tensors = publish(server, 70, size=100)
    gate = Gate()
    server.fault = when(lambda request: re.search(r"/(?!000)\d+\.", request.path), gate)
    yield url.rpartition("/")[0] + "/", tensors, gate
    gate.opened.set()


@pytest.mark.parametrize("is_named", [False, True])
def test_iteration_starts_before_the_other_shards_have_answered(outlined, is_named):
    url, tensors, gate = outlined
    names = [*list(tensors)[1::-1], *list(tensors)[:0:-1]] if is_named else list(tensors)
    stream = safetensors.iter_tensors(url, "cpu", "numpy", names=names if is_named else None)
    given = [next(stream), next(stream)]
    gate.opened.set()
    given += stream
    assert [name for name, _ in given] == names
    assert all(np.array_equal(array, tensors[name]) for name, array in given)


def test_safe_open_serves_a_shard_before_the_others_have_answered(outlined):
    url, tensors, gate = outlined
    early, *_, last = tensors
    with safetensors.safe_open(url, "numpy") as file:
        assert file.keys() == sorted(tensors)
        assert np.array_equal(file.get_tensor(early), tensors[early])
        part = file.get_slice(early)
        with pytest.raises(KeyError, match="nothing"):
            file.get_tensor("nothing")
        gate.opened.set()
        assert file.offset_keys() == list(tensors)
        assert np.array_equal(file.get_tensor(last), tensors[last])
    assert np.array_equal(part[3:9], tensors[early][3:9])
    with pytest.raises(ValueError, match="closed"):
        file.get_tensor(early)


@pytest.mark.parametrize(("content", "error"), [(None, FileNotFoundError), (b"<html>", ValueError)])
def test_a_late_shard_that_is_missing_or_damaged_ends_the_iteration(server, content, error):
    url, _ = publish(server, 70, size=100)
    server.objects["/m/069.safetensors"] = content or b""
    if content is None:
        del server.objects["/m/069.safetensors"]
    with pytest.raises(error, match=r"069\.safetensors"):
        list(safetensors.iter_tensors(url, "cpu", "numpy"))


def test_an_index_with_a_rival_is_opened_whole_to_choose(server):
    url, _ = publish(server, 70, size=100)
    for path in [path for path in server.objects if path != INDEX and path.startswith("/m/")]:
        del server.objects[path]
    server.objects["/m/model.safetensors"] = save({"only": np.arange(3)})
    assert safetensors.safe_open(url.rpartition("/")[0], "numpy").keys() == ["only"]
    assert safetensors.safe_open(url.rpartition("/")[0] + "/", "numpy").keys() == ["only"]


def test_a_fork_or_an_exit_does_not_wait_for_shards_that_are_being_opened(server):
    url, tensors = publish(server, 70, size=100)
    server.fault = when(lambda request: "069" in request.path, first(1, silence))
    script = f"""if True:
        import os, time
        from headrace import safetensors
        file = safetensors.safe_open({url!r}, "numpy")
        time.sleep(0.5)
        if os.fork() == 0:
            print(len(file.offset_keys()), flush=True)
            os._exit(0)
        os.wait()
    """
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=20
    )
    assert (done.returncode, done.stdout) == (0, f"{len(tensors)}\n"), done.stderr
