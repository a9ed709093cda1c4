"""Saves to S3 replace, delete and reclaim as they do on a disk."""

import contextlib
import itertools
import json
import signal
import time

import numpy as np
import pytest
import safetensors.numpy as stock

import headrace
from headrace import safetensors
from saves import INDEX, SINGLE, model, save, start_saver, step_at
from servers.faults import Gate, after, first, refuse, when

FOLDER, PATH = "s3://bucket/a &+%b", "/bucket/a &+%b"


@pytest.fixture
def bucket(server):
    server.store.page_size = 3
    server.objects.clear()
    return server


def is_shard_upload(request):
    return request.method == "PUT" and "-of-" in request.path


def save_as(form, step, folder):
    if form in ("single", "shards"):
        return save(step, folder, form == "shards")
    return safetensors.save_file(model(step, 9), folder + ("/" if form == "slash" else ""))


FORMS = "single", "shards", "slash", "no slash"


@pytest.mark.parametrize("page_size", [3, None])
def test_the_last_save_is_loaded_with_or_without_a_slash(bucket, page_size):
    bucket.store.page_size = page_size
    for forms in itertools.product(FORMS, repeat=2):
        bucket.objects.clear()
        for step, form in enumerate(forms):
            save_as(form, step, FOLDER)
        assert step_at(FOLDER) == step_at(f"{FOLDER}/") == 1, forms
        count = 1 if forms == ("no slash",) * 2 else {"single": 1, "shards": 4}.get(forms[1], 2)
        assert len(bucket.objects) == count, forms


def test_a_server_that_checks_signatures_agrees(s3):
    def names():
        found = s3.client.list_objects_v2(Bucket="bucket", Prefix="a &")["Contents"]
        return {entry["Key"].rpartition("/")[2] for entry in found}

    keys = {"access_key_id": s3.access_key_id, "secret_access_key": s3.secret_access_key}
    with headrace.remote(**keys):
        for step, form in enumerate(["no slash", "shards", "single", "no slash", "shards"]):
            assert "could not" not in str(save_as(form, step, FOLDER).reasons)
            assert step_at(FOLDER) == step
        assert len(names()) == 4
        # Within the second that is all S3 tells of time.
        s3.client.put_object(Bucket="bucket", Key=f"a &+%b/{SINGLE}", Body=stock.save(model(7, 9)))
        assert step_at(FOLDER) == 7


def test_a_file_that_another_index_names_stays(bucket):
    save(1, FOLDER, True)
    shard = json.loads(bucket.objects[f"{PATH}/{INDEX}"])["weight_map"]["w0"]
    bucket.objects[f"{PATH}/best.json"] = json.dumps({"weight_map": {"w0": shard}}).encode()
    save(2, FOLDER, True)
    assert len(bucket.objects) == 6
    assert safetensors.load_file(f"{FOLDER}/best.json", framework="numpy")["w0"][0] == 10


@pytest.mark.parametrize("was_sharded", [False, True])
@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.filterwarnings("ignore:.*its time is later")
def test_a_kill_at_any_request_leaves_a_whole_checkpoint(bucket, was_sharded, is_sharded):
    save(1, FOLDER, was_sharded)
    states = []
    bucket.fault = when(
        lambda request: request.method != "GET",
        lambda *_: states.append(dict(bucket.objects.versions)),
    )
    save(2, FOLDER, is_sharded)
    bucket.fault = None
    assert states
    for bucket.objects.versions in states:
        assert step_at(FOLDER) in (1, 2)
        save(3, FOLDER, is_sharded)
        assert step_at(FOLDER) == 3
        assert len(bucket.objects) == (4 if is_sharded else 1)


@pytest.mark.parametrize("name", ["", SINGLE])
def test_the_parts_of_a_killed_upload_go_and_another_programs_stay(bucket, data, name):
    tensors = {"w": np.frombuffer(data, "u1")}
    states = []
    bucket.fault = when(
        lambda request: request.query.get("partNumber") == "1",
        lambda *_: states.append((dict(bucket.objects.versions), dict(bucket.store.uploads))),
    )
    safetensors.save_file(tensors, f"{FOLDER}/{name}")
    bucket.objects.versions, uploads = states[0]
    (upload,) = uploads.values()
    bucket.store.uploads |= uploads | {"theirs": upload._replace(path=f"{PATH}/other")}
    safetensors.save_file(tensors, f"{FOLDER}/{name}")
    assert list(bucket.store.uploads) == ["theirs"]
    assert not any(".headrace" in path for path in bucket.objects)


@pytest.fixture
def held(bucket):
    """Step 1 is saved, and another process is held at the second shard of step 2."""
    save(1, FOLDER, True)
    before = set(bucket.objects)
    gate = Gate()
    bucket.fault = when(is_shard_upload, after(1, gate))
    with start_saver(2, FOLDER, True) as saver:
        try:
            assert gate.reached.wait(30)
            bucket.fault = None
            yield saver, gate, set(bucket.objects) - before
        finally:
            gate.opened.set()


def test_a_running_saves_files_stay_and_it_does_not_replace_a_later_one(bucket, held):
    saver, gate, its_files = held
    save(3, FOLDER, True)
    assert set(bucket.objects) > its_files
    gate.opened.set()
    assert "started later" in saver.communicate()[0]
    assert (step_at(FOLDER), len(bucket.objects)) == (3, 4)


def test_ctrl_c_ends_a_save_to_a_silent_server_in_about_a_second(bucket, held):
    saver, gate, _ = held
    bucket.fault = gate
    started = time.monotonic()
    saver.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in saver.communicate()[1]
    assert time.monotonic() - started < 4
    bucket.fault = None
    assert step_at(FOLDER) == 1
    save(3, FOLDER, True)
    assert len(bucket.objects) == 4


@pytest.mark.parametrize("was_sharded", [False, True])
def test_a_load_that_a_save_overlaps_starts_again(bucket, was_sharded):
    safetensors.save_file(model(2), f"{FOLDER}/", max_shard_size="1MB")
    later = dict(bucket.objects.versions)
    safetensors.save_file(model(1), f"{FOLDER}/{'' if was_sharded else SINGLE}")

    def replace(request, reply):
        bucket.objects.versions = later
        reply.refuse(404)

    bucket.fault = when(
        lambda request: request.range and request.range[1] > 1 << 14, first(1, replace)
    )
    assert step_at(FOLDER) == 2


def is_listing(request):
    return "prefix" in request.query


@pytest.mark.parametrize("was_sharded", [False, True])
def test_a_failing_server_makes_a_save_delete_nothing_unchecked(bucket, was_sharded):
    save(1, FOLDER, was_sharded)
    needed = next(path for path in bucket.objects if path.endswith(".safetensors"))
    index = {"weight_map": {"w0": needed.rpartition("/")[2]}}
    bucket.objects[f"{PATH}/best.json"] = json.dumps(index).encode()
    for fails in is_listing, lambda request: request.path.endswith("best.json"):
        bucket.fault = when(fails, refuse(503))
        with headrace.override(remote_retries=0), contextlib.suppress(OSError):
            save(2, FOLDER, True)
        assert needed in bucket.objects


def test_an_index_that_arrives_late_finds_its_shards(bucket):
    late = []

    def keep_for_later(request, reply):
        late.append(reply.effect)
        reply.effect, reply.hang_up = None, True

    bucket.fault = when(lambda r: r.method == "PUT" and r.path.endswith(INDEX), keep_for_later)
    with headrace.override(remote_retries=0), pytest.raises(OSError, match="may not have been"):
        save(1, FOLDER, True)
    bucket.fault = None
    save(2, FOLDER, True)
    late[0]()
    assert step_at(FOLDER) == 1


def test_a_long_upload_does_not_replace_a_save_from_a_signal_handler(bucket):
    gate = Gate()
    bucket.fault = when(lambda request: request.query.get("partNumber") == "1", gate)

    def save_once(done, total):
        if gate.reached.is_set() and not gate.opened.is_set():
            save(2, FOLDER, False)
            gate.opened.set()

    report = safetensors.save_file(model(1, 400_000), f"{FOLDER}/{SINGLE}", progress=save_once)
    assert "started later" in str(report.reasons)
    assert (step_at(FOLDER), len(bucket.objects), bucket.store.uploads) == (2, 1, {})


def test_a_load_finds_the_shards_that_replace_a_file_between_its_requests(bucket):
    save(2, FOLDER, True)
    later = dict(bucket.objects.versions)
    bucket.objects.clear()
    bucket.fault = first(1, lambda *_: bucket.objects.versions.update(later))
    assert step_at(f"{FOLDER}/") == 2


def test_two_saves_of_opposite_forms_that_commit_together_leave_one(bucket):
    gate = Gate()
    bucket.fault = when(
        lambda request: request.method == "PUT" and request.path.endswith(INDEX), gate
    )
    with start_saver(1, FOLDER, True) as saver:
        assert gate.reached.wait(30)
        save(2, FOLDER, False)
        gate.opened.set()
        assert saver.communicate()[1] == ""
    assert len(bucket.objects) == {1: 4, 2: 1}[step_at(FOLDER)]


def test_a_save_waits_out_a_slow_deletion_of_the_other_form(bucket):
    save(1, FOLDER, False)
    gate = Gate()
    bucket.fault = when(
        lambda request: request.method == "DELETE" and request.path.endswith(SINGLE), gate
    )
    with start_saver(2, FOLDER, True) as holder:
        assert gate.reached.wait(30)
        waiter = safetensors.submit_save(model(3, 9), f"{FOLDER}/{SINGLE}")
        with pytest.raises(TimeoutError):
            waiter.result(3.5)
        gate.opened.set()
        assert holder.communicate()[1] == ""
    waiter.result()
    assert step_at(FOLDER) in (2, 3)


@pytest.mark.parametrize("slash", ["", "/"])
def test_a_shard_that_the_index_above_names_stays(bucket, slash):
    save(1, FOLDER, True)
    shard = min(path for path in bucket.objects.versions if "-of-" in path)
    weight_map = {"w0": shard.removeprefix("/bucket/")}
    bucket.objects[f"/bucket/{INDEX}"] = json.dumps({"weight_map": weight_map}).encode()
    save(2, FOLDER + slash, True)
    assert len(bucket.objects) == 6
    assert (safetensors.load_file("s3://bucket/", framework="numpy")["w0"] == 10).all()
