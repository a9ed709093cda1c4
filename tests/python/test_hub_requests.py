"""hf:// URLs: redirects to signed URLs, and rate limits."""

import errno
import gzip
import signal
import threading
import time

import pytest

import headrace
from hub_models import FILE, MODEL, load, read, read_with_report, sharded
from servers import Faulty
from servers.faults import after, change, each, first, refuse, when

pytestmark = pytest.mark.usefixtures("hub")

MIB = 1 << 20


@pytest.fixture
def large(hub, blob):
    """The content of FILE, which takes 13 requests."""
    hub.commit("org/model", {"data.bin": blob * 4})
    return blob * 4


def is_head(request):
    return request.method == "HEAD"


def finish(file):
    content = bytearray(file.size)
    file.read_into(content)
    return content


def test_the_hub_is_asked_once_for_a_file(hub, large):
    assert read(FILE) == large
    assert [(each.method, each.range) for each in hub.front.log] == [("HEAD", None)]
    assert len(hub.network.log) > 12
    assert hub.refused == []


def test_an_expired_target_is_replaced_by_one_request(hub, large):
    headrace.configure(threads=4, remote_retries=0)
    with headrace.open(FILE) as file:
        hub.front.fault = change(delay=0.05)
        for count in (2, 3, 4):
            hub.tickets.clear()
            assert finish(file) == large
            assert len(hub.front.log) == count


@pytest.mark.parametrize("offset", range(3))
def test_a_target_whose_policy_names_a_range_is_not_reused(hub, offset):
    """Without HEAD, each target is made for a range."""
    hub.commit("org/model", {"data.bin": b"ab" * MIB})
    hub.serials = iter(range(100 + offset, 1000, 3))
    hub.front.fault = when(is_head, refuse(405))
    assert read(FILE) == b"ab" * MIB
    assert hub.refused == []


@pytest.mark.parametrize("binds", ["ranges", "first use"])
def test_a_target_that_proves_bound_is_soon_given_up(hub, large, binds):
    hub.binds, hub.shows_policy = binds, False
    hub.front.fault = when(is_head, refuse(405)) if binds == "ranges" else None
    headrace.configure(remote_connections=2, remote_retries=0)
    with headrace.open(FILE) as file:
        assert finish(file) == large
        refusals = len(hub.refused)
        assert finish(file) == large
    assert 0 < len(hub.refused) == refusals <= 6


def test_a_target_that_is_signed_for_head_is_done_without(hub, blob):
    hub.front.fault = when(is_head, lambda *_: hub.tickets.clear())
    assert read(FILE) == blob
    assert len(hub.refused) == 2


@pytest.mark.parametrize(("status", "code"), [(403, errno.EACCES), (404, errno.EIO)])
def test_targets_that_always_refuse_end_in_an_error(hub, status, code):
    hub.network.fault = refuse(status)
    with pytest.raises(OSError, match=f"hub redirects has refused.*{status}") as caught:
        read(FILE)
    assert caught.value.errno == code
    assert "sly" not in str(caught.value)
    assert len(hub.front.log) == 3


def test_cut_and_failed_replies_are_retried(hub, blob):
    hub.front.fault = first(1, refuse(502))
    hub.network.fault = each(change(cut_after=700_000), after(2, first(2, refuse(500))))
    assert read(FILE) == blob


@pytest.mark.parametrize("header", ["X-Linked-ETag", "ETag", "Content-Range"])
def test_other_bytes_are_never_taken(hub, header):
    def alter(request, reply):
        if header in reply.headers:
            value = reply.headers[header]
            reply.headers[header] = value + "0" if "/" in value else f'"{"0" * 64}"'

    with headrace.open(FILE) as file:
        hub.front.fault = hub.network.fault = alter
        if header == "X-Linked-ETag":
            hub.tickets.clear()
        with pytest.raises(OSError, match="has changed") as caught:
            finish(file)
    assert caught.value.errno == errno.ESTALE


def test_a_target_of_another_size_is_refused(hub):
    hub.network.fault = lambda request, reply: reply.refuse(200, b"<html>Log in</html>")
    with pytest.raises(OSError, match="size is not the one"):
        read(FILE)


@pytest.mark.parametrize("serves_all", [False, True])
@pytest.mark.parametrize("habit", ["whole", "gzip", "gzip of a range"])
def test_small_files_may_come_whole_or_compressed(hub, habit, serves_all):
    text = b"".join(b"%d\n" % number for number in range(30_000))
    hub.commit("org/model", {"a.txt": text})
    hub.serves_all = serves_all

    def answer(request, reply):
        if reply.status not in (200, 206):
            return
        if habit != "gzip of a range":
            reply.status, reply.body = 200, text
            reply.headers.pop("Content-Range", None)
        if habit != "whole":
            reply.body = gzip.compress(reply.body, 1)
            reply.headers |= {"Content-Encoding": "gzip", "ETag": "W/" + reply.headers["ETag"]}
        reply.headers["Content-Length"] = str(len(reply.body))

    hub.front.fault = answer
    assert read(f"{MODEL}/a.txt") == text


def test_the_cache_folder_knows_a_file_by_its_content(hub, blob, tmp_path):
    assert read(FILE, cache_dir=tmp_path / "own") == blob
    hub.commit("org/model", {"data.bin": blob[::-1], "moved.bin": blob})
    content, report = read_with_report(f"{MODEL}/moved.bin", cache_dir=tmp_path / "own")
    assert (content, report.requests) == (blob, 0)
    assert read(FILE, cache_dir=tmp_path / "own") == blob[::-1]


def limited(seconds):
    return refuse(429, RateLimit=f'"pages";r=9;t=800, "resolvers";r=0;t={seconds}')


def test_all_requests_wait_out_one_limit(hub, caplog):
    files, tensors = sharded(1)
    hub.commit("org/model", files)
    times = []
    limit = each(first(1, limited(0)), lambda *_: times.append(time.monotonic()))
    hub.front.fault = when(lambda request: "/resolve/" in request.path, limit)
    waiter = threading.Thread(target=read, args=[f"{MODEL}/config.json"])
    waiter.start()
    while "rate limit" not in caplog.text:
        time.sleep(0.01)
    assert load(MODEL) == tensors
    waiter.join()
    assert 1 <= min(times[1:]) - times[0] < 3


@pytest.mark.parametrize("fault", [limited(250), refuse(429, Retry_After=250)])
def test_a_long_wait_outlasts_the_timeout_and_can_be_interrupted(hub, fault):
    headrace.configure(remote_timeout=1)
    hub.front.fault = fault
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(1.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        read(FILE, token=f"{id(fault)}")
    signal.signal(signal.SIGINT, previous)
    assert len(hub.front.log) == 1
    headrace.configure(remote_retries=0)
    with pytest.raises(OSError, match=r"rate limit.* 2[45]\d s more"):
        read(FILE, token=f"{id(fault)}")


@pytest.mark.parametrize(("seconds", "requests"), [(10**30, 1), (0, 2)])
def test_a_limit_without_end_is_an_error(hub, seconds, requests):
    headrace.configure(remote_retries=1)
    hub.front.fault = limited(seconds)
    with pytest.raises(OSError, match="rate limit"):
        read(FILE, token="spent")
    assert len(hub.front.log) == requests


def test_a_compressed_file_does_not_stall_over_tls(hub, certificates, monkeypatch):
    """Its last records hold far more of the file than of the wire."""
    text = b"".join(b"%90d\n" % number for number in range(20_000))
    hub.commit("org/model", {"a.txt": text})
    packed = gzip.compress(text, 1)

    def answer(request, reply):
        if reply.status in (200, 206):
            reply.status, reply.body = 200, packed
            reply.headers.pop("Content-Range", None)
            reply.headers |= {"Content-Encoding": "gzip", "Content-Length": str(len(packed))}

    headrace.configure(remote_timeout=2, remote_retries=0)
    with Faulty(certificates=certificates) as front:
        front.store.answer, front.fault = hub.answer, answer
        monkeypatch.setenv("HF_ENDPOINT", front.url)
        assert read(f"{MODEL}/a.txt", ca_file=certificates / "ca.pem") == text
