"""Many objects in one call: a checkpoint's shards, and lists of files."""

import errno
import json
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from safetensors.numpy import save

import headrace
from driver import run_script
from headrace import safetensors
from headrace._tensors.checkpoint import Checkpoint
from headrace._threads import map_at_once, start_call
from servers.faults import Crowd, Gate, change, first, refuse, replace, silence, when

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


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_shard_that_has_given_a_tensor_is_not_opened_in_another_version(server, is_whole):
    url, tensors = publish(server, 70, size=100)
    early, sibling, other, *_ = tensors
    outline = Checkpoint(url, may_outline=True)
    outline.open_shards(outline.index_of(early))
    outline.open_shards(outline.index_of(sibling))
    server.objects.store("/m/000.safetensors", save({n: ~tensors[n] for n in (early, sibling)}))
    with pytest.raises(OSError, match=r"000\.safetensors") as raised:
        outline.open_shards(-1 if is_whole else outline.index_of(sibling))
    assert raised.value.errno == errno.ESTALE
    assert other in outline.open_shards(outline.index_of(other)).names


def test_safe_open_does_not_mix_versions_of_a_shard_while_it_opens_the_others(server):
    url, tensors = publish(server, 70, size=100)
    early, sibling, other, *_ = tensors
    server.fault = when(lambda request: "069" in request.path, gate := Gate())
    with safetensors.safe_open(url, "numpy") as file:
        file.get_tensor(early)
        file.get_tensor(other)
        server.objects.store("/m/000.safetensors", save({n: ~tensors[n] for n in (early, sibling)}))
        with pytest.raises(OSError, match=r"000\.safetensors") as raised:
            file.get_tensor(sibling)
        gate.opened.set()
    assert raised.value.errno == errno.ESTALE


def test_shards_are_opened_where_no_thread_can_start(server, monkeypatch):
    """As in a handler of atexit, from Python 3.12 on."""
    url, tensors = publish(server, 70, size=100)
    start = threading.Thread.start

    def refuse_ours(thread):
        if threading.current_thread() is threading.main_thread():
            raise RuntimeError("can't create new thread at interpreter shutdown")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse_ours)
    assert [name for name, _ in safetensors.iter_tensors(url, "cpu", "numpy")] == list(tensors)


def test_kept_connections_work_after_the_limit_on_descriptors_is_lowered(server):
    url, _ = publish(server, 48)
    crowd, late = Crowd(2, enough=48), change(delay=0.05)
    server.fault = lambda request, reply: (crowd if is_open(request) else late)(request, reply)
    script = """
        import resource, sys, headrace
        from headrace import safetensors
        headrace.configure(threads=1, remote_connections=48, remote_timeout=2, remote_retries=0)
        file = safetensors.safe_open(sys.argv[1], "numpy")
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        print(headrace.open(sys.argv[1]).size)
    """
    assert run_script(script, url).stdout == f"{len(server.objects[INDEX])}\n"
    assert crowd.peak == 48


def test_ctrl_c_outranks_the_failure_of_another_call():
    has_failed = threading.Event()
    has_begun = threading.Barrier(2)

    def call(_):
        has_begun.wait(5)
        if threading.current_thread() is not threading.main_thread():
            has_failed.set()
            raise OSError("refused")
        has_failed.wait(5)
        time.sleep(0.05)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        map_at_once(call, range(2))


def test_no_call_starts_after_a_ctrl_c_among_the_threads_starts(monkeypatch):
    start, helpers, calls, gate = threading.Thread.start, [], [], threading.Event()

    def start_and_interrupt(thread):
        start(thread)
        helpers.append(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        map_at_once(lambda item: gate.wait(5) and calls.append(item), range(10))
    gate.set()
    helpers[0].join()
    assert calls in ([], [0])


def test_a_waiting_thread_leaves_ctrl_c_to_the_main_thread():
    assert signal.SIGINT in start_call(signal.pthread_sigmask, signal.SIG_BLOCK, []).result()
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
