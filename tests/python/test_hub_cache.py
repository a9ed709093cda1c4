"""hf:// URLs and the cache of the hub's own client, with a mock and with real models."""

import subprocess
import sys
import time

import huggingface_hub
import pytest
import safetensors.numpy

import headrace
from hub_models import FILE, INDEX, MODEL, SHARDS, load, read, read_with_report, sharded
from servers.faults import refuse, silence


@pytest.fixture
def hub_cache(tmp_path):
    """Where the hub's client has its cache, since `isolated` makes this the home."""
    return tmp_path / ".cache/huggingface/hub"


@pytest.fixture
def tensors(hub):
    files, tensors = sharded(1)
    hub.commit("org/model", files)
    return tensors


def state_of(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def test_what_the_hubs_client_has_downloaded_is_read_from_disk(
    hub, tensors, hub_cache, monkeypatch
):
    download = "import huggingface_hub; huggingface_hub.snapshot_download('org/model')"
    subprocess.run([sys.executable, "-c", download], check=True)
    before = state_of(hub_cache)
    hub.network.log.clear()
    assert load(MODEL) == tensors
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert load(MODEL) == tensors
    assert hub.network.log == []
    assert state_of(hub_cache) == before


@pytest.mark.parametrize("tree", [False, True])
def test_only_the_missing_shards_are_fetched(hub, tensors, hub_cache, tree, cuda):
    hub.fill_cache(hub_cache, "org/model", [INDEX, SHARDS[0], SHARDS[2]], tree=tree)
    model = {
        name: cuda.array(bytes(len(content)), shape=(len(content) // 4,), typestr="<i4")
        for name, content in tensors.items()
    }
    report = headrace.safetensors.load_into(model, MODEL).report
    assert {name: view.tobytes() for name, view in model.items()} == tensors
    assert report.routes["remote"] == len(tensors["t1"])
    assert sum(report.routes.values()) == sum(map(len, tensors.values()))
    assert len({request.path for request in hub.network.log}) == 1
    assert len(hub.asked("resolve")) == (1 if tree else 5)


def test_a_cached_file_of_a_named_commit_needs_no_request(hub, hub_cache, blob):
    hub.fill_cache(hub_cache, "org/model")
    content, report = read_with_report(f"{MODEL}@{hub.first_commit}/data.bin")
    assert content == blob
    assert "remote" not in report.routes
    assert hub.front.log == []


def test_a_newer_commit_takes_only_equal_blobs_from_the_cache(hub, hub_cache, blob):
    hub.fill_cache(hub_cache, "org/model")
    hub.commit("org/model", {"data.bin": blob[::-1], "moved.bin": blob})
    assert read(f"{MODEL}/moved.bin") == blob
    assert hub.network.log == []
    assert read(FILE) == blob[::-1]
    both = bytearray(2 * len(blob))
    headrace.read_files([FILE, f"{MODEL}/moved.bin"], both)
    assert both == blob[::-1] + blob
    assert len({request.path.split("/")[2] for request in hub.network.log}) == 1


@pytest.mark.parametrize("tree", [False, True])
@pytest.mark.parametrize("damage", ["short", "long", "incomplete"])
def test_a_damaged_copy_is_not_used(hub, tensors, hub_cache, damage, tree):
    copy = (hub.fill_cache(hub_cache, "org/model", tree=tree) / SHARDS[1]).resolve()
    content = copy.read_bytes()
    copy.write_bytes(content + b"?" if damage == "long" else content[:-1])
    if damage == "incomplete":
        copy.rename(f"{copy}.incomplete")
    assert read(f"{MODEL}/{SHARDS[1]}") == content
    assert load(MODEL) == tensors


def test_the_cache_is_where_the_hubs_client_has_it(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("TRANSFORMERS_OFFLINE", "true")
    for variable, below in [
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HOME", "hub"),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HUB_CACHE", ""),
    ]:
        monkeypatch.setenv(variable, f"~/{variable}")
        hub.commit("org/rows", {"d/f": variable.encode()}, kind="datasets")
        hub.fill_cache(tmp_path / variable / below, "org/rows", kind="datasets")
        assert read("hf://datasets/org/rows/d/f") == variable.encode()
    assert hub.front.log == []


@pytest.mark.parametrize("tree", [False, True])
def test_offline_the_cache_is_all_there_is(hub, hub_cache, monkeypatch, tree):
    files, tensors = sharded(1)
    hub.commit("org/model", {f"a/b/{path}": files[path] for path in files} | {"top": b"xy"})
    snapshot = hub.fill_cache(hub_cache, "org/model", tree=tree)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert load(f"{MODEL}/a/b") == tensors
    listed = [(entry.name, entry.size, entry.is_folder) for entry in headrace.list_files(MODEL)]
    assert listed == [("a", 0, True), ("top", 2, False)]
    deep = [entry.name for entry in headrace.list_files(f"{MODEL}/a", deep=True)]
    assert deep == sorted(f"b/{path}" for path in files)
    (snapshot / "a/b" / SHARDS[0]).unlink()
    for url in (f"{MODEL}/a/b/{SHARDS[0]}", f"{MODEL}@v2/top", "hf://org/other"):
        with pytest.raises(FileNotFoundError, match="HF_HUB_OFFLINE"):
            load(url)
    with pytest.raises(FileNotFoundError, match=SHARDS[0]):
        load(f"{MODEL}/a/b")
    assert hub.front.log == []


def test_a_file_that_is_noted_as_absent_is_not_asked_for(hub, hub_cache):
    marks = hub.fill_cache(hub_cache, "org/model").parents[1] / ".no_exist" / hub.first_commit
    marks.mkdir(parents=True)
    (marks / "none.json").touch()
    with pytest.raises(FileNotFoundError, match="no such file"):
        read(f"{MODEL}@{hub.first_commit}/none.json")
    assert hub.front.log == []


@pytest.mark.parametrize("trouble", ["down", refuse(503), refuse(429, Retry_After=200)])
def test_the_cache_stands_in_for_a_failing_hub_at_once(
    hub, tensors, hub_cache, trouble, dead_url, monkeypatch, caplog
):
    shard = (hub.fill_cache(hub_cache, "org/model") / SHARDS[0]).read_bytes()
    headrace.configure(remote_retries=1000)
    hub.front.fault = trouble
    monkeypatch.setenv("HF_ENDPOINT", dead_url if trouble == "down" else hub.url)
    monkeypatch.setenv("HF_TOKEN", "one-with-a-limit-of-its-own")
    assert load(MODEL) == tensors
    assert read(f"{MODEL}/{SHARDS[0]}") == shard
    assert "may be out of date" in caplog.text


@pytest.mark.parametrize("name", ["model.safetensors", "adapter_model.safetensors"])
def test_a_lone_cached_file_is_found_without_the_hub(hub, hub_cache, name):
    files, tensors = sharded(1)
    commit = hub.commit("org/model", {name: files[SHARDS[0]]})
    hub.fill_cache(hub_cache, "org/model")
    hub.front.fault = refuse(503)
    headrace.configure(remote_retries=1000)
    assert load(MODEL) == load(f"{MODEL}@{commit}") == {"t0": tensors["t0"]}


def test_other_cached_shards_are_found_without_the_hub(hub, hub_cache):
    files, tensors = sharded(1)
    files["other.safetensors.index.json"] = files.pop(INDEX)
    hub.commit("org/model", files)
    hub.fill_cache(hub_cache, "org/model")
    hub.front.fault = refuse(503)
    assert load(MODEL) == tensors


def test_a_silent_hub_is_given_its_clients_timeout(hub, hub_cache, blob, monkeypatch):
    hub.fill_cache(hub_cache, "org/model")
    hub.front.fault = silence
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
    started = time.monotonic()
    assert read(FILE) == blob
    assert time.monotonic() - started < 8


def test_part_of_a_table_does_not_stand_in_for_all_of_it(hub, hub_cache):
    hub.commit("org/rows", {"0.csv": b"n\n0\n", "1.csv": b"n\n1\n"}, kind="datasets")
    snapshot = hub.fill_cache(hub_cache, "org/rows", ["0.csv"], kind="datasets")
    hub.front.fault = refuse(503)
    headrace.configure(remote_retries=0)
    for revision in ("main", snapshot.name):
        with pytest.raises(OSError, match="503"):
            headrace.read_csv(f"hf://datasets/org/rows@{revision}/*.csv", device="cpu")


def test_a_revision_that_is_gone_is_not_taken_from_the_cache(hub, tensors, hub_cache):
    hub.fill_cache(hub_cache, "org/model")
    hub.repositories["models", "org/model"].refs.clear()
    for url in (MODEL, f"{MODEL}/{SHARDS[0]}"):
        with pytest.raises(FileNotFoundError, match="no revision 'main'"):
            load(url)


def test_a_real_model_equals_safetensors_own_result(tmp_path, monkeypatch):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    path = huggingface_hub.hf_hub_download(name, "model.safetensors")
    expected = {key: value.tobytes() for key, value in safetensors.numpy.load_file(path).items()}
    assert load(f"hf://{name}") == expected
    assert "remote" not in read_with_report(f"hf://{name}/model.safetensors")[1].routes
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert load(f"hf://{name}") == expected
    assert not any(tmp_path.iterdir())
