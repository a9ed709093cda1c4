"""Replies that never end, and processes at their limits."""

import errno
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace
from driver import run_script
from servers.faults import after, change, endless, when

pytestmark = pytest.mark.usefixtures("isolated")

MIB = 1 << 20
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\n"
CHUNK = b"400\r\n" + b" " * 1024 + b"\r\n"
ENDLESS = {
    "body": (OK + CHUNKED, CHUNK),
    "error": (b"HTTP/1.1 500 Error\r\n" + CHUNKED, CHUNK),
    "redirect": (b"HTTP/1.1 302 Found\r\n" + CHUNKED, CHUNK),
    "headers": (OK, b"Name: value\r\n"),
    "one header": (OK + b"Name: ", b"value"),
    "trailers": (OK + CHUNKED + b"0\r\n", b"Name: value\r\n"),
    "chunk extension": (OK + CHUNKED + b"1;", b"name"),
    "interim replies": (b"", b"HTTP/1.1 102 Processing\r\n\r\n"),
}


def error_of(call, *arguments):
    with (
        headrace.override(remote_timeout=1, remote_retries=0),
        pytest.raises(OSError, match="cannot") as raised,
    ):
        call(*arguments)
    return raised.value


def test_no_endless_reply_holds_up_a_request(server, blob):
    """They run at once, since each may take a timeout."""
    calls, faults = [], {}
    for kind, pause in itertools.product(ENDLESS, (0, 0.05)):
        key = f"bucket/{kind}-{pause}"
        server.objects[f"/{key}"] = blob
        file = headrace.open(f"s3://{key}")
        faults[f"/{key}"] = faults[f"/webhdfs/v1/{key}"] = endless(*ENDLESS[kind], pause)
        calls += [
            (headrace.open, f"{server.url}/{key}"),
            (headrace.open, f"webhdfs://{server.address}/{key}"),
            (file.read_into, bytearray(100), MIB),
            (headrace.open(f"s3://{key}", "w").write, b"new", 0),
        ]
    server.fault = lambda request, reply: faults[request.path](request, reply)
    started = time.monotonic()
    with ThreadPoolExecutor(len(calls)) as pool:
        errors = list(pool.map(lambda call: error_of(*call), calls))
    assert {error.errno for error in errors} <= {errno.ETIMEDOUT, errno.EPROTO, errno.EIO}
    assert time.monotonic() - started < 30


def test_a_proxys_endless_reply_holds_up_no_open(server, monkeypatch):
    monkeypatch.setenv("https_proxy", server.url)
    server.fault = endless(b"HTTP/1.1 407 Who\r\n" + CHUNKED, CHUNK, 0)
    error_of(headrace.open, "https://server.invalid/data.bin")
    assert [request.method for request in server.log] == ["CONNECT"]


def test_a_range_that_trickles_is_an_error(server, url, blob):
    with headrace.open(url) as file:
        server.fault = change(rate=500)
        assert error_of(file.read_into, bytearray(MIB), MIB).errno == errno.ETIMEDOUT

        def one_byte(request, reply):
            reply.refuse(206, b"x", ETag=reply.headers["ETag"])
            reply.headers["Content-Range"] = "bytes {0}-{0}/{1}".format(request.range[0], len(blob))

        for fault in (change(cut_after=1), one_byte):
            server.log.clear()
            server.fault = fault
            with pytest.raises(OSError, match="tried 3 times"):
                file.read_into(bytearray(MIB), MIB)
            assert len(server.log) < 20


def test_an_uploads_last_step_may_outlast_the_timeout_while_it_sends_spaces(server, data):
    def take_long(request, reply):
        reply.body, reply.rate, reply.chunked = b" " * 1300 + reply.body, 1000, True

    server.fault = when(lambda request: request.method == "POST", after(1, take_long))
    with headrace.override(remote_timeout=1), headrace.open("s3://bucket/new", "w") as file:
        assert file.write(data, 0).retries == 0


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_lack_of_descriptors_is_named_and_passes(server, url, is_loaded):
    script = """
        import os, resource, sys, headrace
        headrace.configure(remote_retries=0)
        url, is_loaded = sys.argv[1:]
        if is_loaded == "True":
            headrace.open("s3://bucket/unsent", "w")
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        held = []
        try:
            while True:
                held.append(os.dup(0))
        except OSError:
            pass
        while True:
            try:
                headrace.open(url)
                break
            except OSError as error:
                print(error.errno)
            os.close(held.pop())
    """
    server.fault = lambda request, reply: reply.headers.update(Connection="close")
    assert set(run_script(script, url, is_loaded).stdout.split()) == {str(errno.EMFILE)}


def test_a_low_limit_on_address_space_is_named_and_passes(url):
    script = """
        import resource, sys, headrace
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        limits = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + (2 << 20), limits[1]))
        try:
            headrace.open(sys.argv[1])
        except OSError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        headrace.open(sys.argv[1])
    """
    message = run_script(script, url).stdout
    assert f"[Errno {errno.ENOMEM}]" in message
    assert "ulimit -v" in message
    assert "not found" not in message


def test_a_broken_libcurl_is_not_called_missing(url, tmp_path):
    for name in ("libcurl.so.4", "libcurl-gnutls.so.4"):
        (tmp_path / name).write_bytes(b"no library" * 100)
    script = """
        import sys, headrace
        try:
            headrace.open(sys.argv[1])
        except OSError as error:
            print(error)
    """
    assert "invalid ELF header" in run_script(script, url, LD_LIBRARY_PATH=str(tmp_path)).stdout
