"""Servers that go wrong. A read gives the right bytes or an error."""

import errno
import itertools
import time
from email.utils import formatdate

import pytest

import headrace
from servers.faults import (
    Crowd,
    Stopwatch,
    after,
    change,
    drop_headers,
    each,
    first,
    ignore_range,
    refuse,
    replace,
    silence,
    when,
)

pytestmark = pytest.mark.usefixtures("isolated")

MIB = 1 << 20
# A read of these takes one request.
START, SIZE = MIB + 100, 100_000


@pytest.fixture
def file(server, url):
    with headrace.open(url) as file:
        server.log.clear()
        yield file


def read_some(file, blob):
    buffer = bytearray(SIZE)
    report = file.read_into(buffer, START)
    assert buffer == blob[START : START + SIZE]
    return report


def errno_of(call, *arguments, match=r"data\.bin"):
    with pytest.raises(OSError, match=match) as raised:
        call(*arguments)
    return raised.value.errno


def answer_with(blob, start, end, total=None):
    def fault(request, reply):
        reply.body = blob[start:end]
        reply.headers["Content-Length"] = str(end - start)
        reply.headers["Content-Range"] = f"bytes {start}-{end - 1}/{total or len(blob)}"

    return fault


def set_header(name, value):
    return lambda request, reply: reply.headers.update({name: value})


@pytest.mark.parametrize(
    "framing",
    [change(), change(chunked=True), drop_headers("Content-Length")],
    ids=["length", "chunked", "neither"],
)
def test_a_cut_reply_is_resumed_at_the_first_missing_byte(server, file, blob, guarded, framing):
    server.fault = first(1, each(framing, change(cut_after=30_001)))
    memory = guarded(SIZE)
    report = file.read_into(memory.buffer, START)
    assert memory.contents() == blob[START : START + SIZE]
    assert [request.range[0] for request in server.log] == [START, START + 30_001]
    assert (report.requests, report.retries, report.routes) == (2, 1, {"remote": SIZE})


def test_retries_that_bring_bytes_are_not_limited(server, file, blob, guarded):
    server.fault = change(cut_after=300_001)
    offsets = range(5, len(blob) - 1000, 1500)
    memory = guarded(1000 * len(offsets))
    with headrace.override(remote_retries=1):
        assert file.read_ranges(memory.buffer, list(offsets), 1000).retries >= 9
    assert memory.contents() == b"".join(blob[at : at + 1000] for at in offsets)


@pytest.mark.parametrize("fault", [change(cut_after=0), change(hang_up=True)])
def test_replies_that_never_bring_a_byte_are_an_error(server, file, blob, fault):
    server.fault = fault
    with headrace.override(remote_retries=1):
        assert errno_of(read_some, file, blob, match="tried 2 times") == errno.EIO
    server.fault = None
    assert read_some(file, blob).retries == 0


@pytest.mark.parametrize("fault", [change(cut_after=100), change(hang_up=True), refuse(503)])
def test_an_open_is_retried(server, url, blob, fault):
    server.fault = first(1, fault)
    buffer = bytearray(1000)
    with headrace.open(url) as file:
        file.read_into(buffer)
        assert (file.size, buffer) == (len(blob), blob[:1000])


def test_a_refused_connection_is_an_error(dead_url):
    with headrace.override(remote_retries=1), pytest.raises(ConnectionRefusedError):
        headrace.open(f"{dead_url}/data.bin")


def test_a_stalled_reply_is_resumed_and_a_slow_one_is_left_alone(server, file, blob, cuda):
    server.fault = each(
        when(lambda request: request.range[0] == START, change(stall_after=30_001)),
        when(lambda request: request.range[0] == 2 * START, change(rate=SIZE / 1.3)),
    )
    buffer = cuda.array(bytes(2 * SIZE))
    with headrace.override(remote_timeout=1):
        file.read_ranges(buffer, [START, 2 * START], SIZE)
    assert buffer.tobytes() == blob[START:][:SIZE] + blob[2 * START :][:SIZE]
    starts = sorted(request.range[0] for request in server.log)
    assert starts == [START, START + 30_001, 2 * START]


def test_a_silent_server_is_asked_three_times_and_then_times_out(server, file, blob):
    server.fault = silence
    with headrace.override(remote_timeout=1, remote_retries=6):
        request = file.submit_read(bytearray(SIZE), START)
    with headrace.override(remote_timeout=1, remote_retries=0):
        assert errno_of(headrace.open, f"{server.url}/other", match="silent") == errno.ETIMEDOUT
    with pytest.raises(TimeoutError, match="remote_timeout"):
        request.result()
    assert sorted(request.path for request in server.log) == ["/data.bin"] * 3 + ["/other"]


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_a_passing_refusal_is_retried(server, file, blob, status):
    server.fault = first(1, refuse(status, b"no data"))
    report = read_some(file, blob)
    assert (report.requests, report.retries) == (2, 1)


def test_pauses_double_until_the_retries_are_spent(server, file, blob):
    server.fault = each(watch := Stopwatch(), refuse(500))
    with headrace.override(remote_retries=3):
        assert errno_of(read_some, file, blob, match="500.*tried 4 times") == errno.EIO
    # Jitter takes off up to half.
    assert all(
        pause >= least for pause, least in zip(watch.pauses(), [0.05, 0.1, 0.2], strict=True)
    )


def test_retry_after_is_heeded_as_seconds_or_a_date(server, file, blob):
    due = int(time.time()) + 2
    watches = {START: Stopwatch(), 2 * START: Stopwatch()}
    refusals = {
        START: first(1, refuse(429, Retry_After=1)),
        2 * START: first(1, refuse(503, Retry_After=formatdate(due, usegmt=True))),
    }
    server.fault = lambda request, reply: each(
        watches[request.range[0]], refusals[request.range[0]]
    )(request, reply)
    buffer = bytearray(SIZE)
    request = file.submit_read(buffer, START)
    file.read_into(bytearray(SIZE), 2 * START)
    # The clock that dates are compared with may lag by a tick.
    assert time.time() >= due - 0.02
    request.result()
    assert buffer == blob[START : START + SIZE]
    assert watches[START].pauses()[0] >= 1


def test_a_server_that_allows_few_requests_at_once_is_sent_fewer(server, file, blob, guarded):
    crowd = Crowd(0.005)
    server.fault = lambda *both: (refuse(503) if crowd.present >= 3 else crowd)(*both)
    memory = guarded(len(blob))
    with headrace.override(task_size="32KiB", remote_retries=6):
        report = file.read_into(memory.buffer)
    assert memory.contents() == blob
    assert report.retries == len(server.log) - 97
    assert report.retries < 2 * 97


def test_nginx_may_limit_the_connections(nginx, blob):
    with headrace.override(task_size="128KiB", remote_retries=6):
        assert bytes(headrace.load(f"{nginx.url}/few/data.bin", "cpu")) == blob


@pytest.mark.parametrize(
    ("status", "code"),
    [
        (404, errno.ENOENT),
        (410, errno.ENOENT),
        (401, errno.EACCES),
        (403, errno.EACCES),
        (400, errno.EIO),
        (501, errno.ENOSYS),
        (204, errno.EPROTO),
        (304, errno.EPROTO),
    ],
)
def test_a_lasting_refusal_is_not_retried(server, url, file, blob, status, code):
    server.fault = refuse(status)
    assert errno_of(headrace.open, url, match=rf"{status}.*data\.bin") == code
    assert errno_of(read_some, file, blob, match=rf"{status}.*data\.bin") == code
    assert len(server.log) == 2


@pytest.mark.usefixtures("small_requests")
def test_one_failed_request_ends_the_read_while_others_are_silent(server, file, blob):
    server.fault = lambda request, reply: (refuse(404) if request.range[0] == MIB else silence)(
        request, reply
    )
    with pytest.raises(FileNotFoundError):
        file.submit_read(bytearray(len(blob))).result(15)


def test_a_wrong_reply_is_refused_before_a_byte_of_it_is_used(server, file, blob, guarded):
    end = START + SIZE
    faults = [
        (answer_with(blob, START + 1, end), errno.EPROTO),
        (answer_with(blob, START - 1, end - 1), errno.EPROTO),
        (answer_with(blob, START, end + 1), errno.EPROTO),
        (answer_with(blob, START, end, total=len(blob) + 1), errno.ESTALE),
        (set_header("Content-Length", SIZE - 1), errno.EPROTO),
        (set_header("Content-Length", SIZE + 1), errno.EPROTO),
        (set_header("Content-Range", "bytes nonsense"), errno.EPROTO),
        (set_header("Content-Range", f"bytes {end}-{START}/{len(blob)}"), errno.EPROTO),
        (set_header("ETag", '"other"'), errno.ESTALE),
        (drop_headers("Content-Range"), errno.EPROTO),
        (drop_headers("ETag"), errno.EPROTO),
        (each(change(status=200), drop_headers("Content-Range")), errno.ESTALE),
        (refuse(200, b"<html>Please sign in</html>"), errno.EPROTO),
        (refuse(416), errno.ESTALE),
    ]
    memory = guarded(SIZE)
    for number, (fault, code) in enumerate(faults):
        server.fault = fault
        assert errno_of(file.read_into, memory.buffer, START) == code, number
        assert memory.contents() == memory.FILL * SIZE, number


def test_a_body_that_is_longer_than_its_range_stays_inside_the_buffer(server, file, blob, guarded):
    server.fault = change(chunked=True, body=blob[START : START + 2 * SIZE])
    memory = guarded(SIZE + 1000)
    assert errno_of(file.read_ranges, memory.buffer, [START], SIZE) == errno.EPROTO
    assert memory.contents()[SIZE:] == memory.FILL * 1000


def test_a_range_without_its_header_is_not_taken_for_the_start(server, file):
    # It has no length, so only its proper end shows that this is not the whole object.
    server.fault = first(1, each(change(status=200, chunked=True), drop_headers("Content-Range")))
    assert errno_of(file.read_into, bytearray(SIZE), 20_000) == errno.EPROTO


def test_a_server_may_send_less_than_was_asked_for(server, url, blob, guarded):
    def cap(request, reply):
        start, end = request.range
        answer_with(blob, start, min(end, start + (300_000 if start else 999)))(request, reply)

    server.fault = cap
    memory = guarded(len(blob))
    with headrace.open(url) as file:
        assert file.read_into(memory.buffer).retries == 0
    assert memory.contents() == blob


def test_an_open_refuses_a_reply_that_gives_no_size_or_another_range(server, url, blob):
    for fault in (
        answer_with(blob, 1, 16_384),
        answer_with(blob, 0, 16_384, total="*"),
        answer_with(blob, 0, 16_384, total=2**64 + 20_000),
        set_header("Content-Length", 100),
        drop_headers("Content-Range"),
        each(ignore_range(server), drop_headers("Content-Length")),
    ):
        server.fault = fault
        assert errno_of(headrace.open, url) == errno.EPROTO


@pytest.mark.parametrize("absent", [(), ("ETag",)])
@pytest.mark.usefixtures("small_requests")
def test_an_object_that_changes_between_two_chunks_is_an_error(server, url, blob, guarded, absent):
    server.fault = each(drop_headers(*absent), after(1, first(1, replace(server, blob[::-1]))))
    memory = guarded(len(blob))
    with headrace.override(remote_connections=1), headrace.open(url) as file:
        assert errno_of(file.read_into, memory.buffer, match="has changed") == errno.ESTALE
        assert errno_of(list, file.chunks(MIB, "cpu")) == errno.ESTALE
    assert memory.contents()[MIB:] == memory.FILL * (len(blob) - MIB)
    assert bytes(headrace.load(url, "cpu")) == blob[::-1]


def test_a_resumed_reply_must_be_of_the_same_version(server, file, blob):
    server.fault = first(1, each(change(cut_after=1000), replace(server, blob[::-1])))
    assert errno_of(read_some, file, blob) == errno.ESTALE


def test_without_a_validator_the_size_is_still_checked(server, url, blob):
    server.fault = drop_headers("ETag", "Last-Modified")
    with headrace.open(url) as file:
        read_some(file, blob)
        server.objects["/data.bin"] = blob + b"x"
        assert errno_of(read_some, file, blob) == errno.ESTALE


def test_long_etags_that_differ_only_at_the_end_are_told_apart(server, url, blob):
    server.objects.store("/data.bin", blob, f'"{"e" * 2000}1"')
    with headrace.open(url) as file:
        read_some(file, blob)
        server.objects.store("/data.bin", blob, f'"{"e" * 2000}2"')
        assert errno_of(read_some, file, blob) == errno.ESTALE


@pytest.mark.parametrize("chunked", [False, True])
def test_a_server_that_ignores_ranges_is_read_in_one_stream(server, url, blob, guarded, chunked):
    server.fault = each(ignore_range(server), change(chunked=chunked))
    whole, parts = guarded(len(blob)), guarded(30)
    offsets = [3 * MIB, 5, MIB]
    with headrace.open(url) as file:
        assert file.size == len(blob)
        reports = file.read_into(whole.buffer), file.read_ranges(parts.buffer, offsets, 10)
    assert whole.contents() == blob
    assert parts.contents() == b"".join(blob[at : at + 10] for at in offsets)
    for report in reports:
        assert report.requests == 1
        assert any("ignores ranges" in reason for reason in report.reasons)


def test_a_server_may_start_to_ignore_ranges_and_cut_that_stream(server, file, blob):
    server.fault = each(ignore_range(server), first(1, change(cut_after=START + 1000)))
    assert read_some(file, blob).retries == 1


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_later_requests_go_straight_to_a_redirects_target(server, other_server, url, blob, status):
    server.fault = refuse(status, b"moved", Location=f"{other_server.url}/data.bin")
    assert bytes(headrace.load(url, "cpu")) == blob
    assert len(server.log) == 1


@pytest.mark.parametrize("failure", [refuse(403), refuse(404), refuse(500), change(hang_up=True)])
def test_a_target_that_stops_working_is_asked_for_again(server, other_server, url, blob, failure):
    server.fault = refuse(302, Location=f"{other_server.url}/data.bin?ticket=1")
    with headrace.open(url) as file:
        server.fault = refuse(302, Location=f"{other_server.url}/data.bin?ticket=2")
        other_server.fault = when(lambda request: request.query["ticket"] == "1", failure)
        read_some(file, blob)
        assert read_some(file, blob).requests == 1


def test_a_read_never_mixes_two_targets_that_have_one_etag(server, url, blob):
    for path, content in (("/one", blob), ("/two", blob[::-1])):
        server.objects.store(path, content, '"same"')
    server.fault = when(lambda request: request.path == "/data.bin", refuse(302, Location="/one"))
    with headrace.open(url) as file:
        moved = when(lambda request: request.path == "/data.bin", refuse(302, Location="/two"))
        server.fault = each(moved, first(1, refuse(500)))
        read_some(file, blob)
        server.fault = each(moved, first(1, refuse(404)))
        assert errno_of(read_some, file, blob, match="leads elsewhere") == errno.ESTALE


def test_ten_redirects_are_followed_and_no_more(server, blob):
    def count_down(request, reply):
        left = int(request.path[1:])
        reply.refuse(302, Location=left - 1 or "data.bin")

    server.fault = when(lambda request: request.path != "/data.bin", count_down)
    assert bytes(headrace.load(f"{server.url}/10", "cpu")) == blob
    assert errno_of(headrace.open, f"{server.url}/11", match="too many") == errno.EPROTO


def test_an_empty_redirect_or_one_to_a_local_file_is_an_error(server, url, file, blob, path):
    for headers in ({}, {"Location": ""}, {"Location": path.as_uri()}):
        server.fault = refuse(302, **headers)
        assert errno_of(headrace.open, url, match="redirect") == errno.EPROTO
        assert errno_of(read_some, file, blob, match="redirect") == errno.EPROTO


@pytest.mark.parametrize("task_size", ["auto", 50_000])
def test_a_mix_of_faults_still_gives_the_right_bytes(server, file, blob, guarded, task_size):
    faults = [change(cut_after=12_345), change(), refuse(503), change(chunked=True), change()]
    faults += [change(hang_up=True), ignore_range(server), change(), refuse(500), change()]
    turns = itertools.cycle(faults)
    server.fault = first(40, lambda request, reply: next(turns)(request, reply))
    memory = guarded(len(blob) - 1)
    with headrace.override(task_size=task_size, remote_retries=20):
        report = file.read_into(memory.buffer, 1)
    assert memory.contents() == blob[1:]
    assert report.routes == {"remote": len(blob) - 1}
    assert report.retries > 0
