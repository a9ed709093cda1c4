"""WebHDFS: a name node that redirects each read to a data node."""

import errno
from contextlib import ExitStack

import pytest

import headrace
from servers import HOST, Faulty
from servers.faults import change, first, refuse, when

pytestmark = pytest.mark.usefixtures("isolated")

MIB = 1 << 20


@pytest.fixture
def url(server):
    return f"webhdfs://{server.address}/data.bin"


def is_for_data(request):
    return request.path.startswith("/datanode/")


@pytest.mark.parametrize("form", ["webhdfs://{}/data.bin", "http://{}/webhdfs/v1/data.bin?op=OPEN"])
def test_a_file_and_its_ranges_are_read(server, blob, guarded, form):
    whole, parts = guarded(len(blob)), guarded(30)
    offsets = [len(blob) - 10, 0, MIB - 5]
    with headrace.open(form.format(server.address)) as file:
        assert file.size == len(blob)
        assert file.read_into(whole.buffer).routes == {"remote": len(blob)}
        file.read_ranges(parts.buffer, offsets, 10)
    assert whole.contents() == blob
    assert parts.contents() == b"".join(blob[at : at + 10] for at in offsets)


@pytest.mark.parametrize(("scheme", "port"), [("webhdfs", 9870), ("swebhdfs", 9871)])
def test_each_scheme_has_a_default_port(scheme, port, certificates, blob):
    with ExitStack() as stack:
        try:
            server = stack.enter_context(Faulty(port, certificates if port == 9871 else None))
        except OSError:
            pytest.skip(f"port {port} is in use")
        server.objects["/a b/é"] = blob
        with headrace.remote(ca_file=certificates / "ca.pem"):
            assert bytes(headrace.load(f"{scheme}://{HOST}/a b/é", "cpu")) == blob


@pytest.mark.parametrize(
    ("query", "sent"),
    [
        ("", {"user.name": "a b&c"}),
        ("?user.name=given", {"user.name": "given"}),
        ("?delegation=a%2Bb&offset=5&LENGTH=1", {"delegation": "a+b"}),
    ],
)
def test_each_request_names_the_user(server, url, blob, monkeypatch, query, sent):
    monkeypatch.setenv("HADOOP_USER_NAME", "a b&c")
    assert bytes(headrace.load(url + query, "cpu")) == blob
    for request in server.log:
        names = request.query.keys() - {"op", "offset", "length"}
        assert {name: request.query[name] for name in names} == sent


def test_an_empty_file_a_missing_one_and_a_folder_are_told_apart(server):
    server.objects["/folder/empty"] = b""
    root = f"webhdfs://{server.address}"
    assert len(headrace.load(f"{root}/folder/empty", "cpu")) == 0
    with pytest.raises(FileNotFoundError, match="FileNotFoundException"):
        headrace.open(f"{root}/missing")
    with pytest.raises(IsADirectoryError):
        headrace.open(f"{root}/folder")


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b'{"FileStatus": {"type": "FILE"}}'])
def test_a_status_that_is_none_is_an_error(server, url, body):
    server.fault = refuse(200, body)
    with pytest.raises(OSError, match="FileStatus"):
        headrace.open(url)


@pytest.mark.parametrize(
    "fault", [change(cut_after=1000), change(cut_after=1000, chunked=True), refuse(503)]
)
def test_a_failed_data_node_is_retried_through_the_name_node(server, url, blob, fault):
    server.fault = when(is_for_data, first(1, fault))
    buffer = bytearray(MIB)
    with headrace.open(url) as file:
        assert file.read_into(buffer, MIB).retries == 1
    assert buffer == blob[MIB : 2 * MIB]
    assert [is_for_data(request) for request in server.log[1:5]] == [False, True] * 2


@pytest.mark.parametrize("cut", [0, 1000])
@pytest.mark.usefixtures("small_requests")
def test_a_file_that_changes_during_a_read_is_an_error(server, url, blob, cut):
    server.fault = when(is_for_data, lambda *_: server.objects.store("/data.bin", blob[cut:][::-1]))
    with headrace.override(remote_connections=1), pytest.raises(OSError, match="changed") as raised:
        headrace.load(url, "cpu")
    assert raised.value.errno == errno.ESTALE


@pytest.mark.parametrize("chunked", [False, True])
def test_a_data_node_that_ignores_the_range_is_an_error(server, url, blob, chunked):
    def send_all(request, reply):
        reply.refuse(200, blob)
        reply.chunked = chunked

    server.fault = when(is_for_data, send_all)
    with headrace.open(url) as file, pytest.raises(OSError, match="longer") as raised:
        file.read_into(bytearray(1000), MIB)
    assert raised.value.errno == errno.EPROTO
