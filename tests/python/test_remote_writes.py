"""Uploads to S3. A failed or cancelled one leaves the old object."""

import base64
import errno
import json
import logging
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest

import headrace
from driver import eventually
from headrace import npy, safetensors
from servers.faults import (
    Crowd,
    Gate,
    Stopwatch,
    after,
    change,
    drop_headers,
    each,
    first,
    flip_a_bit,
    refuse,
    silence,
    when,
)

pytestmark = pytest.mark.usefixtures("isolated")

MIB = 1 << 20
URL, PATH = "s3://bucket/object", "/bucket/object"
FOLDER, INDEX = "s3://bucket/run/", "/bucket/run/model.safetensors.index.json"
CRC32 = {"x-amz-checksum-algorithm": "CRC32"}
HIDDEN_ERROR = b"<Error><Code>%b</Code></Error>"


@pytest.fixture
def file(server):
    server.objects[PATH] = b"old"
    with headrace.open(URL, "w") as file:
        yield file


@pytest.fixture(autouse=True)
def _release_snapshot():
    yield
    safetensors.release_snapshot()


def step_of(request):
    if "partNumber" in request.query:
        return f"part {request.query['partNumber']}"
    if "uploadId" in request.query:
        return "complete" if request.method == "POST" else "abort"
    return "create" if "uploads" in request.query else request.method


def is_part(request):
    return "partNumber" in request.query


def at(step, fault):
    return when(lambda request: step_of(request) == step, fault)


def tensors_of(blob, version):
    return {name: np.frombuffer(blob, "u1", 30_000, version + ord(name)) for name in "abc"}


def save_sharded(tensors, save=safetensors.save_file):
    return save(tensors, FOLDER, max_shard_size=40_000)


def assert_holds(url, tensors):
    np.testing.assert_equal(safetensors.load_file(url, "cpu", "numpy"), tensors)


def in_folder(server):
    return {path for path in server.objects if path.startswith("/bucket/run/")}


def named_by_index(server):
    shards = json.loads(server.objects[INDEX])["weight_map"].values()
    return {f"/bucket/run/{shard}" for shard in shards}


def test_an_open_changes_nothing_and_each_write_replaces_the_object(server, file):
    assert server.log == []
    for content in (b"longer than before", b"x", b""):
        assert file.write(content, 0).nbytes == len(content)
        file.sync()
        assert (server.objects[PATH], file.size) == (content, len(content))


def test_only_whole_objects_are_written(server, file):
    with pytest.raises(ValueError, match="offset 0"):
        file.write(b"x", 1)
    with pytest.raises(ValueError, match="offset 0"):
        file.write_ranges(b"x", [0], 1)
    with pytest.raises(OSError, match="not open for reading"):
        file.read_into(bytearray(1))
    with headrace.override(require_gds=True), pytest.raises(headrace.Error, match="require_gds"):
        file.write(b"x", 0)
    assert server.log == []


@pytest.mark.parametrize(
    ("size", "steps"),
    [(8 * MIB, ["PUT"]), (8 * MIB + 1, ["complete", "create", "part 1", "part 2"])],
)
def test_more_than_8_mib_goes_up_in_parts(server, file, data, device, cuda, size, steps):
    content = data[:size]
    report = file.write(cuda.array(content) if device == "cuda" else content, 0)
    assert server.objects[PATH] == content
    assert sorted(map(step_of, server.log)) == steps
    assert (report.routes, report.requests) == ({"remote": size}, len(steps))
    assert report.staged_bytes == (size if device == "cuda" else 0)


@pytest.mark.parametrize("threads", [1, 4])
def test_parts_go_up_at_the_same_time(server, file, data, threads):
    server.fault = when(is_part, crowd := Crowd(10, enough=6))
    content = (data * 4)[: 28 * MIB]
    with headrace.override(threads=threads):
        file.submit_write(content, 0).result()
    assert server.objects[PATH] == content
    assert crowd.peak == 6


def test_parts_fill_whole_rounds_of_the_connections(server, file, data):
    server.fault = when(is_part, crowd := Crowd(0.05))
    with headrace.override(threads=4, remote_connections=2):
        file.write((data * 4)[: 24 * MIB], 0)
    assert [len(request.body) for request in server.log if is_part(request)] == [6 * MIB] * 4
    assert crowd.peak <= 2


@pytest.mark.parametrize("status", [429, 503])
def test_a_throttled_upload_sends_fewer_parts_at_once(server, file, data, status):
    content, crowd = (data * 4)[: 28 * MIB], Crowd(0.05)
    refuse_five = first(5, each(Crowd(10, enough=5), refuse(status)))
    hold_the_sixth = when(lambda request: step_of(request) == "part 6", change(delay=0.3))
    count_the_rest = after(5, crowd)
    server.fault = each(
        hold_the_sixth,
        when(lambda r: is_part(r) and step_of(r) != "part 6", each(refuse_five, count_the_rest)),
    )
    with headrace.override(threads=4):
        assert file.write(content, 0).retries == 5
    assert server.objects[PATH] == content
    assert crowd.peak <= 3


def test_a_part_that_times_out_while_others_move_waits_for_them(server, file, data):
    content, stopwatch = (data * 3)[: 21 * MIB], Stopwatch()
    server.fault = each(
        when(is_part, each(Crowd(10, enough=2), stopwatch)),
        at("part 1", first(1, silence)),
        at("part 2", change(delay=1.2)),
        at("part 3", change(delay=1.2)),
    )
    with headrace.override(remote_connections=2, remote_timeout=2):
        file.write(content, 0)
    assert server.objects[PATH] == content
    # Part 1 times out after 2 s, in the middle of part 3.
    assert stopwatch.pauses()[2] >= 1.2


def test_progress_counts_each_byte_once(server, file, data):
    gate = Gate()
    server.fault = each(at("part 1", first(1, refuse(503))), at("complete", gate))
    request = file.submit_write(data, 0)
    assert gate.reached.wait(30)
    assert request.progress() == len(data)
    gate.opened.set()
    assert request.result().nbytes == len(data)


def test_a_buffer_that_changes_is_an_error(server, file, data):
    content = bytearray(data)

    def change_the_buffer(request, reply):
        content[0] = data[0] ^ 1

    server.fault = at("part 1", first(1, each(change_the_buffer, refuse(503))))
    with headrace.override(remote_retries=1), pytest.raises(OSError, match="changed during"):
        file.write(content, 0)
    assert (server.objects[PATH], server.uploads) == (b"old", {})


def test_a_write_with_a_stream_is_over_before_the_streams_later_work(server, file, blob, cuda):
    stream, source, zeros = cuda.stream(), cuda.array(blob), cuda.array(bytes(len(blob)))
    request = file.submit_write(source, 0, stream=stream)
    cuda.copy(source.address, zeros.address, len(blob), stream)
    assert any("blocking" in reason for reason in request.result().reasons)
    assert server.objects[PATH] == blob


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        ("create", refuse(503)),
        ("part 1", refuse(500)),
        ("part 2", change(hang_up=True, effect=None)),
        ("part 2", refuse(400, HIDDEN_ERROR % b"RequestTimeout")),
        ("complete", refuse(200, HIDDEN_ERROR % b"InternalError")),
    ],
)
def test_each_step_is_retried(server, file, data, cuda, step, fault):
    server.fault = at(step, first(1, fault))
    file.write(cuda.array(data), 0)
    assert (server.objects[PATH], server.uploads) == (data, {})
    assert list(map(step_of, server.log)).count(step) == 2


@pytest.mark.parametrize(
    ("step", "fault", "code"),
    [
        ("create", refuse(403), errno.EACCES),
        ("create", refuse(200, b"<html>"), errno.EPROTO),
        ("part 2", refuse(403), errno.EACCES),
        ("part 2", refuse(500), errno.EIO),
        ("part 1", drop_headers("ETag"), errno.EPROTO),
        ("complete", refuse(400), errno.EIO),
        ("complete", refuse(200, HIDDEN_ERROR % b"InvalidPart"), errno.EIO),
    ],
)
def test_a_failed_upload_is_aborted(server, file, data, step, fault, code):
    server.fault = at(step, fault)
    with headrace.override(remote_retries=0), pytest.raises(OSError, match=URL) as raised:
        file.write(data, 0)
    assert raised.value.errno == code
    assert "replaced" not in str(raised.value)
    assert (server.objects[PATH], server.uploads) == (b"old", {})


@pytest.mark.parametrize(("step", "size"), [("PUT", 100), ("part 2", 9 * MIB)])
def test_a_flipped_bit_is_retried_or_refused(server, file, data, step, size):
    server.fault = at(step, flip_a_bit(server))
    with headrace.override(remote_retries=0), pytest.raises(OSError, match="damaged on the way"):
        file.write(data[:size], 0)
    assert (server.objects[PATH], server.uploads) == (b"old", {})
    server.fault = at(step, first(1, flip_a_bit(server)))
    assert file.write(data[:size], 0).retries == 1
    assert server.objects[PATH] == data[:size]


def test_every_body_carries_its_checksum(server, file, data):
    server.fault = at("complete", change(effect=None))
    # Around the ends of MD5's blocks and our slices, and with more parts than are hashed at once.
    for size in (0, 55, 56, 63, 64, 119, 120, 131_063, 131_064, 131_072, 17 * 8 * MIB + 56):
        file.write((data * (size // len(data) + 1))[:size], 0)
    assert all(
        "content-md5" in request.headers for request in server.log if request.method == "PUT"
    )


def test_a_callers_own_checksum_is_sent_in_place_of_ours(server):
    with headrace.open(URL, "w", headers={"Content-MD5": "kAFQmDzST7DWlj99KOF/cg=="}) as file:
        file.write(b"abc", 0)
        with headrace.override(remote_retries=0), pytest.raises(OSError, match="BadDigest"):
            file.write(b"abd", 0)


def crc32_of(body):
    return base64.b64encode(zlib.crc32(body).to_bytes(4, "big")).decode()


def test_crc32_is_announced_sent_and_listed(server, data):
    with headrace.open(URL, "w", headers=CRC32) as file:
        for content in (b"", b"abc", data):
            file.write(content, 0)
    steps = {step_of(request): request for request in server.log}
    assert steps["create"].headers["x-amz-checksum-algorithm"] == "CRC32"
    for request in server.log:
        if request.method == "PUT":
            assert request.headers["x-amz-checksum-crc32"] == crc32_of(request.body)
            assert "content-md5" not in request.headers
    listed = ElementTree.fromstring(steps["complete"].body).iter("ChecksumCRC32")
    assert [crc.text for crc in listed] == [crc32_of(steps[f"part {n}"].body) for n in (1, 2)]


def test_a_callers_crc32_of_the_object_leaves_the_parts_their_own(server, data):
    for content in (b"abc", data):
        own = {"x-amz-checksum-crc32": crc32_of(content)}
        with headrace.open(URL, "w", headers=CRC32 | own) as file:
            file.write(content, 0)
    puts = [request for request in server.log if request.method == "PUT"]
    assert len(puts) == 3
    assert all(put.headers["x-amz-checksum-crc32"] == crc32_of(put.body) for put in puts)


def test_a_conflict_with_another_conditional_write_is_retried(server):
    conflict = refuse(409, HIDDEN_ERROR % b"ConditionalRequestConflict")
    server.fault = each(refuse(412), first(1, conflict))
    file = headrace.open(URL, "w", headers={"If-None-Match": "*"})
    with file, pytest.raises(FileExistsError, match="exists already"):
        file.write(b"new", 0)
    assert len(server.log) == 2


@pytest.mark.parametrize("headers", [{}, CRC32], ids=["md5", "crc32"])
@pytest.mark.parametrize("size", [0, 100, 11 * MIB])
def test_a_real_server_takes_either_checksum_and_a_condition(s3, data, cuda, headers, size):
    content, key = (data * 2)[:size], f"conditional/{len(headers)}-{size}"
    options = {
        "endpoint": s3.endpoint,
        "access_key_id": s3.access_key_id,
        "secret_access_key": s3.secret_access_key,
        "headers": headers | {"If-None-Match": "*"},
    }
    with headrace.open(f"s3://{s3.bucket}/{key}", "w", **options) as file:
        file.write(cuda.array(content) if size else b"", 0)
        with pytest.raises(FileExistsError, match="exists already"):
            file.write(bytes(size), 0)
    stored = s3.client.get_object(Bucket=s3.bucket, Key=key, ChecksumMode="ENABLED")
    assert stored["Body"].read() == content
    assert ("ChecksumCRC32" in stored) == bool(headers)
    assert "Uploads" not in s3.client.list_multipart_uploads(Bucket=s3.bucket, Prefix=key)


def test_a_put_that_is_answered_by_a_page_is_an_error(server, file):
    server.fault = refuse(200, b"<html>Please sign in</html>")
    with pytest.raises(OSError, match=URL) as raised:
        file.write(b"new", 0)
    assert raised.value.errno == errno.EPROTO


def test_a_cancelled_upload_is_aborted(server, file, data):
    gate = Gate()
    server.fault = at("part 2", gate)
    request = file.submit_write(data, 0)
    assert gate.reached.wait(30)
    assert request.cancel()
    with pytest.raises(headrace.CancelledError):
        request.result(15)
    gate.opened.set()
    assert (server.objects[PATH], server.uploads) == (b"old", {})


@pytest.mark.parametrize(("step", "size"), [("PUT", 100), ("complete", 9 * MIB)])
def test_a_cancel_during_the_last_step_comes_too_late(server, file, data, step, size):
    gate = Gate()
    server.fault = at(step, gate)
    request = file.submit_write(data[:size], 0)
    assert gate.reached.wait(30)
    assert not request.cancel()
    gate.opened.set()
    assert request.result().nbytes == size
    assert server.objects[PATH] == data[:size]


@pytest.mark.parametrize(("step", "size"), [("PUT", 100), ("complete", 9 * MIB)])
def test_a_lost_last_answer_says_that_it_may_have_been_replaced(server, file, data, step, size):
    server.fault = at(step, change(hang_up=True))
    with headrace.override(remote_retries=1), pytest.raises(OSError, match=r"may.* been replaced"):
        file.write(data[:size], 0)
    assert server.objects[PATH] == data[:size]


def test_a_failed_abort_is_logged_and_hides_no_error(server, file, data, caplog):
    caplog.set_level(logging.WARNING, "headrace")
    server.fault = each(at("part 1", refuse(403)), at("abort", refuse(400)))
    with pytest.raises(PermissionError):
        file.write(data, 0)
    assert eventually(lambda: "could not be aborted" in caplog.text)


def test_keys_may_rotate_during_an_upload(server, data):
    ids = iter(["first", "second"])
    is_old = when(lambda request: "=first/" in request.headers["authorization"], refuse(403))
    server.fault = after(1, is_old)
    with headrace.open(URL, "w", credentials=lambda: (next(ids, "second"), "secret")) as file:
        file.write(data, 0)
    assert server.objects[PATH] == data


def test_a_saved_object_has_the_bytes_of_a_saved_file(server, data, blob, cuda, tmp_path):
    tensors = {
        "gpu": cuda.array(data[: 8 * MIB - 3]),
        "empty": np.zeros((0, 3)),
        "host": np.frombuffer(blob, "<i4", 1000).reshape(10, 100).T,
        "later": cuda.array(blob[:8000], shape=(1000,), typestr="<f8"),
    }
    for target in (tmp_path / "a.safetensors", "s3://bucket/a.safetensors"):
        report = safetensors.save_file(tensors, target, {"step": "7"})
    assert server.objects["/bucket/a.safetensors"] == (tmp_path / "a.safetensors").read_bytes()
    assert report.routes == {"remote": report.nbytes}
    for array in (tensors["host"], tensors["empty"], tensors["later"]):
        for target in (tmp_path / "a.npy", "s3://bucket/a.npy"):
            npy.save(target, array)
        assert server.objects["/bucket/a.npy"] == (tmp_path / "a.npy").read_bytes()


def test_only_s3_takes_a_save(server):
    for url in (f"{server.url}/a.safetensors", f"webhdfs://{server.address}/a.safetensors"):
        for save in (safetensors.save_file, safetensors.submit_save):
            with pytest.raises(OSError, match="only s3"):
                save({"a": np.zeros(1)}, url)
    assert server.log == []


@pytest.mark.parametrize("folder", ["s3://bucket", "s3://bucket/", "s3://bucket/a%20+?#b"])
def test_shards_may_go_to_a_buckets_root_or_an_odd_folder(server, blob, folder):
    safetensors.save_file(tensors_of(blob, 0), folder, max_shard_size=40_000)
    assert f"{folder[4:].rstrip('/')}/model.safetensors.index.json" in server.objects
    assert_holds(folder, tensors_of(blob, 0))


def test_new_shards_go_first_then_the_index_and_the_old_shards_last(server, blob):
    server.objects["/bucket/run/config.json"] = b"{}"
    save_sharded(tensors_of(blob, 0))
    old = named_by_index(server)
    server.log.clear()
    save_sharded(tensors_of(blob, 1))
    new = named_by_index(server)
    steps = [(request.method, request.path) for request in server.log if request.method != "GET"]
    assert set(steps[:3]) == {("PUT", path) for path in new - old}
    assert steps[3] == ("PUT", INDEX)
    assert set(steps[4:]) == {("DELETE", path) for path in old}
    assert in_folder(server) == new | {INDEX, "/bucket/run/config.json"}
    assert_holds(FOLDER, tensors_of(blob, 1))


def save_large_shards(data):
    tensors = {name: np.frombuffer(data, "u1", 8 * MIB + 1, ord(name)) for name in "abc"}
    safetensors.save_file(tensors, FOLDER, max_shard_size=9 * MIB)
    return tensors


def test_the_parts_of_all_shards_go_up_at_the_same_time(server, data):
    server.fault = when(is_part, crowd := Crowd(10, enough=6))
    assert_holds(FOLDER, save_large_shards(data))
    assert crowd.peak == 6


def test_one_shards_failure_leaves_no_upload_of_another(server, data):
    late = when(lambda request: "00003" in request.path, at("create", change(delay=0.3)))
    server.fault = each(late, at("part 2", refuse(400)))
    with pytest.raises(OSError, match="400"):
        save_large_shards(data)
    assert list(map(step_of, server.log)).count("abort") == 3
    assert (in_folder(server), server.uploads) == (set(), {})


@pytest.mark.parametrize("shard", ["config.json", "../base.safetensors", None])
def test_a_foreign_or_broken_index_makes_a_save_delete_nothing(server, blob, shard):
    server.objects[INDEX] = json.dumps({"weight_map": {"a": shard}}).encode()
    save_sharded(tensors_of(blob, 0))
    assert "DELETE" not in {request.method for request in server.log}
    assert_holds(FOLDER, tensors_of(blob, 0))


@pytest.mark.parametrize("successes", [0, 2, 3])
def test_a_failed_sharded_save_deletes_its_own_shards(server, blob, successes):
    save_sharded(tensors_of(blob, 0))
    before = dict(server.objects)
    server.fault = at("PUT", after(successes, refuse(403)))
    with pytest.raises(PermissionError, match="s3://bucket/run"):
        save_sharded(tensors_of(blob, 1))
    assert dict(server.objects) == before


def test_a_cancelled_sharded_save_deletes_its_own_shards(server, blob):
    save_sharded(tensors_of(blob, 0))
    before = dict(server.objects)
    gate = Gate()
    server.fault = at("PUT", after(1, each(gate, refuse(400))))
    request = save_sharded(tensors_of(blob, 1), safetensors.submit_save)
    assert gate.reached.wait(30)
    assert request.cancel()
    with pytest.raises(headrace.CancelledError):
        request.result(15)
    gate.opened.set()
    assert dict(server.objects) == before


def test_an_index_that_may_have_arrived_keeps_its_shards(server, blob):
    save_sharded(tensors_of(blob, 0))
    server.fault = at("PUT", after(3, change(hang_up=True)))
    with headrace.override(remote_retries=0), pytest.raises(OSError, match=r"may.* been replaced"):
        save_sharded(tensors_of(blob, 1))
    assert_holds(FOLDER, tensors_of(blob, 1))


def test_old_shards_that_cannot_be_deleted_do_not_fail_the_save(server, blob, caplog):
    save_sharded(tensors_of(blob, 0))
    server.fault = at("DELETE", refuse(403))
    save_sharded(tensors_of(blob, 1))
    assert_holds(FOLDER, tensors_of(blob, 1))
    assert eventually(lambda: "could not be deleted" in caplog.text)


def test_an_old_index_that_cannot_be_read_is_logged(server, blob, caplog):
    save_sharded(tensors_of(blob, 0))
    server.fault = at("GET", refuse(500))
    with headrace.override(remote_retries=0):
        save_sharded(tensors_of(blob, 1))
    assert eventually(lambda: "500" in caplog.text, 2)


def test_a_submitted_save_keeps_its_snapshot_and_options(server, other_server, blob, cuda):
    expected = tensors_of(blob, 0)
    host, gpu = expected["a"].copy(), cuda.array(expected["b"].tobytes())
    other_server.fault = gate = Gate()
    with headrace.remote(endpoint=other_server.url, credentials=lambda: ("id", "secret")):
        request = save_sharded(expected | {"a": host, "b": gpu}, safetensors.submit_save)
    host[:] = 0
    cuda.copy(gpu.address, host.ctypes.data, host.size, cuda.copy_stream)
    assert gpu.tobytes() == bytes(host.size)
    gate.opened.set()
    assert request.result().routes == {"remote": 90_000}
    assert server.log == []
    with headrace.remote(endpoint=other_server.url):
        assert_holds(FOLDER, expected)
