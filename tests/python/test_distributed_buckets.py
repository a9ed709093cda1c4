"""Distributed checkpoints on S3 keep the guarantees that they have on a disk."""

import concurrent.futures
import json
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

import headrace
import headrace.torch
from driver import environment
from headrace._dcp import manifest, order, remote_fill, upkeep
from headrace.dcp import StorageReader, StorageWriter
from servers.faults import Crowd, change, refuse, when
from servers.store import Upload
from test_distributed import load, once_before, save, state_of, step_at

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:TypedStorage")

URL, PATH = "s3://bucket/a &+%b", "/bucket/a &+%b"
KEYS = {"access_key_id": "dummy-id", "secret_access_key": "dummy-secret"}


def upload(folder, server, path=PATH):
    for file in folder.iterdir():
        server.objects[f"{path}/{file.name}"] = file.read_bytes()


def is_write(request):
    return request.method != "GET"


def is_commit(request):
    return request.method == "PUT" and request.path.endswith(manifest.NAME)


def test_two_ranks_save_one_is_killed_in_the_next_save_and_three_resume(s3):
    def left():
        objects = s3.client.list_objects_v2(Bucket="bucket", Prefix="job/")["Contents"]
        uploads = s3.client.list_multipart_uploads(Bucket="bucket").get("Uploads", [])
        return len(objects), sum(upload["Key"].startswith("job/") for upload in uploads)

    options = {"access_key_id": s3.access_key_id, "secret_access_key": s3.secret_access_key}
    command = [sys.executable, Path(__file__).with_name("bucket_job.py"), "s3://bucket/job"]
    variables = environment(False) | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    pipes = {"input": json.dumps(options), "capture_output": True, "text": True}
    done = subprocess.run(command, env=variables, timeout=170, **pipes)
    assert done.returncode == 0, done.stderr
    # The checkpoint's three, and the dead save's lease, file and upload.
    assert left() == (5, 1)
    with headrace.remote(**options):
        save(state_of(6), "s3://bucket/job/")
        assert step_at("s3://bucket/job") == 6
    assert left() == (2, 0)


def test_a_kill_at_any_request_leaves_a_whole_checkpoint_and_the_next_save_nothing_else(bucket):
    def note(*_):
        states.append((dict(bucket.objects.versions), dict(bucket.uploads)))

    save(state_of(1), URL)
    states = []
    bucket.fault = when(is_write, note)
    save(state_of(2) | {"large": torch.zeros(9 << 20, dtype=torch.uint8)}, URL)
    bucket.fault = None
    assert any(uploads for _, uploads in states)
    for bucket.objects.versions, uploads in states:
        bucket.uploads.update(uploads)
        assert step_at(URL) in (1, 2)
        save(state_of(3), URL)
        assert (step_at(URL), len(bucket.objects), bucket.uploads) == (3, 2, {})


@pytest.mark.parametrize("name", ["rank", manifest.NAME])
def test_a_refused_save_leaves_the_old_checkpoint_and_nothing_else(bucket, name):
    save(state_of(1), URL)
    bucket.fault = when(lambda r: r.method == "PUT" and name in r.path, refuse(403))
    with pytest.raises(dcp.CheckpointException, match="403"):
        save(state_of(2), URL)
    assert (step_at(URL), len(bucket.objects)) == (1, 2)


def test_a_commit_that_arrives_after_its_save_has_failed_finds_its_files(bucket):
    def hold_back(request, reply):
        late.append(reply.effect)
        reply.effect, reply.hang_up = None, True

    save(state_of(1), URL)
    late = []
    bucket.fault = when(is_commit, hold_back)
    with pytest.raises(dcp.CheckpointException, match="may or may not"):
        save(state_of(2), URL)
    bucket.fault = None
    save(state_of(3), URL)
    late[0]()
    assert step_at(URL) == 2
    # Once the failed save's lease has lingered, the next save deletes all else.
    timers = [thread for thread in threading.enumerate() if isinstance(thread, threading.Timer)]
    for timer in (timer for timer in timers if timer.interval == upkeep._LINGERING):
        timer.cancel()
        timer.join()
        timer.args.clear()
    save(state_of(4), URL)
    assert len(bucket.objects) == 2


def test_a_running_saves_files_and_uploads_stay_as_do_those_of_a_copy(bucket):
    save(state_of(1), URL)
    bucket.objects[f"{PATH}/manifest.1"] = bucket.objects[f"{PATH}/{manifest.NAME}"]
    kept = set(bucket.objects)
    bucket.objects[f"{PATH}/{manifest.new_file_name(7)}"] = b""
    later = []

    def save_meanwhile(*_):
        bucket.fault = None
        later.append(save(state_of(3), URL))

    bucket.fault = when(lambda r: r.method == "POST" and "uploadId" in r.query, save_meanwhile)
    writer = StorageWriter(URL)
    dcp.save(state_of(2) | {"y": torch.zeros(9 << 20, dtype=torch.uint8)}, storage_writer=writer)
    assert later
    assert "started later" in str(writer.report.reasons)
    assert step_at(URL) == 3
    assert set(bucket.objects) > kept
    assert len(bucket.objects) == len(kept) + 1


def test_another_programs_upload_stays(bucket):
    bucket.uploads["theirs"] = Upload(f"{PATH}/ranking", {})
    save(state_of(1), URL)
    assert list(bucket.uploads) == ["theirs"]


def test_saves_at_once_leave_one_whole_checkpoint(bucket):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda step: save(state_of(step), URL), range(8)))
    assert step_at(URL) in range(8)
    save(state_of(9), URL)
    assert len(bucket.objects) == 2


def test_a_save_whose_lease_is_gone_does_not_commit(bucket, monkeypatch):
    def delete_leases():
        for path in [path for path in bucket.objects if path.endswith(".lease")]:
            del bucket.objects[path]

    save(state_of(1), URL)
    writer = StorageWriter(URL)
    once_before(monkeypatch, writer, "finish", delete_leases)
    with pytest.raises(dcp.CheckpointException, match="lease is gone"):
        dcp.save(state_of(2), storage_writer=writer)
    assert (step_at(URL), len(bucket.objects)) == (1, 2)


@pytest.mark.parametrize("method", ["set_up_storage_reader", "prepare_global_plan", "read_data"])
def test_a_loads_files_outlast_a_save(bucket, monkeypatch, method):
    save(state_of(1), URL)
    reader = StorageReader(URL)
    once_before(monkeypatch, reader, method, lambda: save({"y": torch.ones(1)}, URL))
    assert step_at(URL, reader) == 1
    save(state_of(3), URL)
    assert len(bucket.objects) == 2


def test_keys_that_may_only_get_load_and_start_again_after_a_save(bucket, monkeypatch):
    def only_get(request, reply):
        if "reader" in request.headers.get("authorization", "") and reply.status != 206:
            reply.refuse(403)

    save(state_of(1), URL)
    bucket.fault = only_get
    with headrace.remote(access_key_id="reader", secret_access_key="dummy"):
        reader = StorageReader(URL)
    assert step_at(URL, reader) == 1
    once_before(monkeypatch, reader, "read_data", lambda: save(state_of(2), URL))
    assert step_at(URL, reader) == 2
    assert len(bucket.objects) == 2


def test_a_failure_to_list_deletes_nothing_and_is_reported(bucket):
    save(state_of(1), URL)
    bucket.store.page_size = None
    writer = StorageWriter(URL)
    dcp.save(state_of(2), storage_writer=writer)
    assert "could not be deleted" in str(writer.report.reasons)
    assert (step_at(URL), len(bucket.objects)) == (2, 3)


@pytest.mark.parametrize("name", [manifest.NAME, "manifest.1"])
def test_a_manifest_that_may_not_be_read_keeps_its_files(bucket, name):
    """As when the keys may encrypt but not decrypt."""
    save(state_of(1), URL)
    bucket.objects[f"{PATH}/{name}"] = bucket.objects[f"{PATH}/{manifest.NAME}"]
    before = set(bucket.objects)
    bucket.fault = when(lambda r: r.method == "GET" and r.path.endswith(name), refuse(403))
    writer = StorageWriter(URL)
    dcp.save(state_of(2), storage_writer=writer)
    bucket.fault = None
    assert "403" in str(writer.report.reasons)
    assert set(bucket.objects) > before
    assert step_at(URL) == 2


def test_a_checkpoint_that_is_copied_either_way_opens(bucket, tmp_path):
    save(state_of(1), tmp_path / "up")
    upload(tmp_path / "up", bucket)
    assert step_at(URL) == 1
    save(state_of(2), URL)
    (tmp_path / "down").mkdir()
    for path, content in bucket.objects.items():
        (tmp_path / "down" / Path(path).name).write_bytes(content)
    assert (step_at(tmp_path / "down"), len(bucket.objects)) == (2, 2)


@pytest.mark.parametrize("writer", [StorageWriter, dcp.FileSystemWriter])
def test_a_web_server_serves_many_odd_tensors_in_few_requests(server, tmp_path, writer):
    saved = {f"w{i}": torch.rand(40, 30) for i in range(90)} | {f"s{i}": i for i in range(60)}
    dcp.save(saved, storage_writer=writer(tmp_path / "a"))
    upload(tmp_path / "a", server, "/a b")
    forms = [torch.zeros(40, 30), torch.zeros(30, 40).T, torch.zeros(40, 30, dtype=torch.double)]
    state = {name: forms[i % 3].clone() if i < 90 else 0 for i, name in enumerate(saved)}
    reader = StorageReader(f"{server.url}/a b?token=hidden")
    dcp.load(state, storage_reader=reader)
    torch.testing.assert_close(state, saved, rtol=0, atol=0, check_dtype=False)
    assert len(server.log) < 20
    assert all(request.query == {"token": "hidden"} for request in server.log)
    assert "hidden" not in f"{reader.path}{reader.read_metadata().storage_meta}"


def test_a_small_checkpoint_takes_few_requests(bucket):
    save(state_of(1), URL)
    bucket.log.clear()
    assert step_at(URL) == 1
    # PyTorch's two names, the lease, the manifest, the rank's file, and the lease's end.
    assert " ".join(request.method for request in bucket.log) == "GET GET PUT GET GET DELETE"


def test_the_files_of_many_ranks_are_read_at_once(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(remote_fill, "_MOST_STAGED_BYTES", 100_000)
    saved = {f"w{i}": torch.rand(100, 100) for i in range(8)}
    dcp.save(saved, storage_writer=dcp.FileSystemWriter(tmp_path, single_file_per_rank=False))
    upload(tmp_path, bucket)
    crowd = Crowd(2, enough=8)
    bucket.fault = when(lambda request: "distcp" in request.path, crowd)
    state = load({name: torch.zeros(100, 100).T for name in saved}, URL)
    torch.testing.assert_close(state, saved, rtol=0, atol=0)
    assert crowd.peak == 8
    with pytest.raises(dcp.CheckpointException, match="use another folder"):
        save(saved, URL)


def test_a_load_that_the_server_fails_leaves_no_lease(bucket):
    save({"x": torch.ones(1 << 16)}, URL)
    bucket.fault = when(lambda request: request.range and request.range[0] > 0, change(cut_after=0))
    with pytest.raises(dcp.CheckpointException, match="cannot read"):
        load({"x": torch.zeros(1 << 16)}, URL)
    assert len(bucket.objects) == 2


def test_only_an_async_save_pickles_a_writers_keys(bucket, monkeypatch):
    with headrace.remote(credentials=lambda: KEYS):
        writer = StorageWriter(URL)
    assert b"dummy" not in pickle.dumps(writer)
    with monkeypatch.context() as patch:
        patch.setattr(order, "runs_async_save", lambda: True)
        sent = pickle.dumps(writer)
    del writer
    dcp.save(state_of(1), storage_writer=pickle.loads(sent))
    assert all("dummy-id" in request.headers["authorization"] for request in bucket.log)


def test_which_checkpoint_ids_are_valid():
    ids = "a", "s3://b/a", "https://host/a", "ftp://host/a", Path("s3://b/a")
    assert list(map(StorageWriter.validate_checkpoint_id, ids)) == [True] * 2 + [False] * 3
    assert list(map(StorageReader.validate_checkpoint_id, ids)) == [True] * 3 + [False] * 2


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_pt_file_loads_from_a_url(bucket, tmp_path, is_zip):
    saved = {f"w{i}": torch.rand(2000) for i in range(300)}
    torch.save(saved, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
    upload(tmp_path, bucket)
    loaded = headrace.torch.load(f"{URL}/a.pt", weights_only=is_zip)
    torch.testing.assert_close(loaded, saved, rtol=0, atol=0)
    assert len(bucket.log) < 20
    with pytest.raises(FileNotFoundError, match="404"):
        headrace.torch.load(f"{URL}/absent.pt")
