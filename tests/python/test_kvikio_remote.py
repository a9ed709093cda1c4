"""KvikIO's RemoteFile and LocalHttpServer."""

import socket
from http.server import SimpleHTTPRequestHandler

import pytest

import headrace.compat.kvikio as kvikio
from driver import eventually
from headrace.compat.kvikio import RemoteEndpointType as Kind
from headrace.compat.kvikio import RemoteFile, _endpoints
from headrace.compat.kvikio.utils import LocalHttpServer
from kvikio_support import DUMMY_KEYS, DUMMY_VARIABLES, set_variables, untouched  # noqa: F401
from servers.faults import refuse, when

pytestmark = pytest.mark.usefixtures("isolated")

OPENERS = {
    "http": (Kind.HTTP, lambda url: RemoteFile.open_http(f"{url}/data.bin".replace("h", "H", 1))),
    "s3": (Kind.S3, lambda url: RemoteFile.open_s3("bucket", "data.bin", **DUMMY_KEYS)),
    "s3 url": (Kind.S3, lambda url: RemoteFile.open_s3_url("s3://bucket/data.bin", **DUMMY_KEYS)),
    "signed": (Kind.S3, lambda url: RemoteFile.open_s3_url(f"{url}/bucket/data.bin", **DUMMY_KEYS)),
    "public": (Kind.S3_PUBLIC, lambda url: RemoteFile.open_s3_public(f"{url}/bucket/data.bin")),
    "no keys": (Kind.S3_PUBLIC, lambda url: RemoteFile.open("s3://bucket/data.bin")),
    "presigned": (
        Kind.S3_PRESIGNED_URL,
        lambda url: RemoteFile.open_s3_presigned_url(f"{url}/data.bin?X-Amz-Signature=secret"),
    ),
    "webhdfs": (Kind.WEBHDFS, lambda url: RemoteFile.open(f"{url}/webhdfs/v1/data.bin")),
}


@pytest.mark.parametrize("opener", OPENERS)
def test_each_constructor_reads(server, blob, guarded, opener):
    kind, open_at = OPENERS[opener]
    whole, part = guarded(len(blob)), guarded(10)
    with open_at(server.url) as file:
        assert (file.remote_endpoint_type(), file.nbytes()) == (kind, len(blob))
        assert str(file).endswith('/data.bin">')
        assert file.read(whole.buffer) == len(blob)
    assert file.pread(part.buffer, 4, len(blob) - 4).get() == 4
    assert (whole.contents(), part.contents()) == (blob, blob[-4:] + part.FILL * 6)
    signature = "Credential=dummy-id/" if kind is Kind.S3 else ""
    for request in server.log:
        assert ("authorization" in request.headers) == bool(signature)
        assert signature in request.headers.get("authorization", "")


def test_a_given_size_is_trusted_until_a_read_shows_otherwise(server, url, blob):
    file = RemoteFile.open_http(url, len(blob) + 1)
    with pytest.raises(ValueError, match=r"cannot read \d+\+2 bytes"):
        file.pread(bytearray(2), file_offset=len(blob))
    assert (file.nbytes(), server.log) == (len(blob) + 1, [])
    with pytest.raises(RuntimeError, match="EOF"):
        file.read(bytearray(2), file_offset=len(blob) - 1)


def test_failures_are_runtime_errors_without_secrets(server, path):
    with pytest.raises(RuntimeError, match=r"absent.*404") as caught:
        RemoteFile.open_s3_presigned_url(f"http://me:secret@{server.address}/absent?sig=secret")
    assert "secret" not in str(caught.value)
    for url in (str(path), f"file://{path}", "http://"):
        with pytest.raises(RuntimeError, match="not an http"):
            RemoteFile.open_http(url)


def test_attempts_follow_the_setting(server, url, capfd):
    server.fault = refuse(503)
    with kvikio.defaults.set("http_max_attempts", 2), pytest.raises(RuntimeError, match="503"):
        RemoteFile.open_http(url)
    assert len(server.log) == 2
    assert capfd.readouterr().out == ""


def test_open_takes_keys_from_the_environment_and_falls_back_to_none(server, monkeypatch):
    set_variables(monkeypatch, DUMMY_VARIABLES | {"AWS_SESSION_TOKEN": "token"})
    assert RemoteFile.open("s3://bucket/data.bin").remote_endpoint_type() is Kind.S3
    assert "/eu-west-3/" in server.log[-1].headers["authorization"]
    assert server.log[-1].headers["x-amz-security-token"] == "token"
    RemoteFile.open_s3("bucket", "data.bin", **DUMMY_KEYS)
    assert "x-amz-security-token" not in server.log[-1].headers
    server.fault = when(lambda request: "authorization" in request.headers, refuse(403))
    assert RemoteFile.open("s3://bucket/data.bin").remote_endpoint_type() is Kind.S3_PUBLIC
    with pytest.raises(RuntimeError, match="403"):
        RemoteFile.open("s3://bucket/data.bin", allow_list=[Kind.S3])


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda url: RemoteFile.open_s3("bucket", "a"), ValueError, "AWS_DEFAULT_REGION"),
        (lambda url: RemoteFile.open_s3_url("ftp://a/b"), ValueError, "Unsupported protocol"),
        (lambda url: RemoteFile.open_s3_url(url, **DUMMY_KEYS), ValueError, "bucket and an object"),
        (lambda url: RemoteFile.open_s3_url(f"{url}/a?versionId=1"), ValueError, "query"),
        (lambda url: RemoteFile.open_webhdfs(url), RuntimeError, "/webhdfs/v1/"),
        (lambda url: RemoteFile.open(url, Kind.WEBHDFS), RuntimeError, "Invalid URL"),
        (lambda url: RemoteFile.open(url, Kind.HTTP, [Kind.S3]), RuntimeError, "allowlist"),
        (lambda url: RemoteFile.open(url, allow_list=[]), RuntimeError, "Unsupported endpoint"),
    ],
)
def test_a_bad_request_is_refused_before_it_is_sent(server, url, call, kind, words):
    with pytest.raises(kind, match=words):
        call(url)
    assert server.log == []


@pytest.mark.parametrize(
    ("url", "region"),
    [
        ("https://a.b.s3.us-west-2.amazonaws.com/c%20d/e", "us-west-2"),
        ("https://a.b.s3.amazonaws.com/c%20d/e", "eu-north-1"),
        ("https://s3.us-west-2.amazonaws.com/a.b/c%20d/e", "us-west-2"),
    ],
)
def test_an_aws_url_is_split_into_server_bucket_and_key(url, region):
    endpoint = _endpoints.signed_url(url, _endpoints.Keys(*DUMMY_KEYS.values()))
    assert endpoint.url == "s3://a.b/c d/e"
    assert endpoint.options["endpoint"] == f"https://s3.{region}.amazonaws.com"


@pytest.mark.parametrize(("query", "user"), [("", "a b"), ("?user.name=given", "given")])
def test_webhdfs_names_the_user(server, monkeypatch, query, user):
    monkeypatch.setenv("KVIKIO_WEBHDFS_USERNAME", "a b")
    RemoteFile.open_webhdfs(f"{server.url}/webhdfs/v1/data.bin{query}").read(bytearray(1))
    assert {request.query["user.name"] for request in server.log} == {user}


def is_listening(server):
    with socket.socket() as client:
        return client.connect_ex((server.ip, server.port)) == 0


@pytest.mark.parametrize("range_support", [True, False])
def test_the_local_server_serves_a_folder_quietly(tmp_path, blob, capfd, range_support):
    (tmp_path / "a").write_bytes(blob)
    (tmp_path / "empty").touch()
    buffer = bytearray(len(blob) - 100001)
    with LocalHttpServer(tmp_path, range_support) as server:
        assert RemoteFile.open(f"{server.url}/a").read(buffer, file_offset=100000) == len(buffer)
        assert RemoteFile.open(f"{server.url}/empty").nbytes() == 0
    assert buffer == blob[100000:-1]
    assert not is_listening(server)
    assert capfd.readouterr() == ("", "")


def test_the_local_server_takes_a_handler_and_a_lifetime(tmp_path):
    class Refusing(SimpleHTTPRequestHandler):
        def __init__(self, *arguments, status, directory):
            self.do_GET = lambda: self.send_error(status)
            super().__init__(*arguments, directory=directory)

    with (
        LocalHttpServer(tmp_path, handler=Refusing, handler_options={"status": 410}) as server,
        pytest.raises(RuntimeError, match="410"),
    ):
        RemoteFile.open_http(f"{server.url}/a")
    with LocalHttpServer(tmp_path, max_lifetime=0.02) as server:
        assert eventually(lambda: not is_listening(server))
