"""Servers that do only a part of what their service does, and options that are for several."""

import base64
import json
import os
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

import headrace
from hub_models import MODEL, SHARDS, load, read, sharded

OLD, NEW = "1" * 40, "2" * 40
KEYS = {"access_key_id": "the-id", "secret_access_key": "the-secret"}


class Server(ThreadingHTTPServer):
    request_queue_size = 128


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        url = urlsplit(self.path)
        request = SimpleNamespace(
            method=self.command,
            path=unquote(url.path),
            query=dict(parse_qsl(url.query)),
            headers={name.lower(): ",".join(self.headers.get_all(name)) for name in self.headers},
        )
        self.server.log.append(request)
        status, headers, body = self.server.answer(request)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def content(request, body, **headers):
    if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", ""))):
        return 200, headers, body
    first, end = int(asked[1]), min(int(asked[2]) + 1, len(body))
    return 206, headers | {"Content-Range": f"bytes {first}-{end - 1}/{len(body)}"}, body[first:end]


def s3_error(status, code, message="", more="", **headers):
    text = f"<Error><Code>{code}</Code><Message>{message}</Message>{more}</Error>"
    return status, headers, text.encode()


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Starts a server whose function gives a status, headers and a body for each request."""
    for name in list(os.environ):
        if re.match(r"(?i)AWS_|HF_|HUGGING|GOOGLE_|AZURE_STORAGE_|\w+_proxy", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    started = []

    def serve(answer):
        server = Server(("127.0.0.1", 0), Handler)
        server.answer, server.log = answer, []
        server.url = f"http://localhost:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        started.append(server)
        return server

    yield serve
    for server in started:
        server.shutdown()
        server.server_close()


# The hub


@pytest.fixture
def bare_hub(serve, monkeypatch):
    """It has only /resolve/. The branch moves on once a reply has named its commit."""

    def start(commits, *, api=404, has_head=True, binds=(), uses=1000):
        tickets, branch = {}, [OLD]

        def bound(request):
            return [request.headers.get(name, getattr(request, name, None)) for name in binds]

        def answer_cdn(request):
            ticket = tickets[request.query["ticket"]]
            ticket.uses += 1
            if ticket.bound != bound(request) or ticket.uses > uses:
                return s3_error(403, "AccessDenied")
            return content(request, ticket.body, ETag='"cdn"')

        def answer(request):
            if request.method == "HEAD" and not has_head:
                return 501, {}, b""
            if not (found := re.fullmatch(r"/org/model/resolve/(\w+)/(.*)", request.path)):
                return api, {}, b"<html>"
            commit = branch[0] if found[1] == "main" else found[1]
            if (body := commits.get(commit, {}).get(found[2])) is None:
                return 404, {}, b""
            branch[0] = NEW
            name = uuid.uuid4().hex
            tickets[name] = SimpleNamespace(body=body, bound=bound(request), uses=0)
            return 302, {"X-Repo-Commit": commit, "Location": f"{cdn.url}/f?ticket={name}"}, b""

        cdn, hub = serve(answer_cdn), serve(answer)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", "hf_secret")
        return hub, cdn

    return start


@pytest.mark.parametrize(
    "quirks",
    [
        {},
        {"api": 200},
        {"api": 401},
        {"api": 501, "has_head": False},
        {"binds": ["range"]},
        {"binds": ["method"]},
        {"binds": ["method", "range"], "uses": 1},
    ],
    ids=str,
)
def test_a_hub_without_an_api_gives_a_model_from_one_commit(bare_hub, quirks):
    files, tensors = sharded(1)
    _, cdn = bare_hub({OLD: files, NEW: sharded(2)[0]}, **quirks)
    assert load(MODEL) == tensors
    assert not any("authorization" in request.headers for request in cdn.log)


@pytest.mark.parametrize("path", ["", "/unet", "/unet/", "/unet/model.safetensors.index.json"])
def test_any_form_of_checkpoint_is_found_there(bare_hub, path):
    files, tensors = sharded(1)
    nested = {f"unet/{name}": body for name, body in files.items()}
    bare_hub({OLD: nested | {"model.safetensors": files[SHARDS[0]]}})
    assert load(MODEL + path) == (tensors if path else {"t0": tensors["t0"]})


def test_a_table_is_found_there_and_a_missing_model_is_not(bare_hub):
    bare_hub({OLD: {"a.csv": b"n\n1\n"}})
    with pytest.raises(FileNotFoundError):
        load(MODEL)
    assert headrace.read_csv(f"{MODEL}/a.csv", "cpu").num_rows == 1


@pytest.mark.parametrize(
    "quirks", [{"uses": 1}, {"uses": 3}, {"binds": ["range"]}, {"binds": ["method"], "uses": 2}]
)
def test_signed_urls_run_out_among_many_ranges(bare_hub, data, quirks):
    bare_hub({OLD: {"data.bin": data}}, **quirks)
    headrace.configure(task_size="256KiB")
    assert read(f"{MODEL}/data.bin") == data


# S3


@pytest.mark.parametrize(
    "refuse",
    [
        lambda host: (301, {"Location": f"http://{host}/key"}, b""),
        lambda host: (307, {"Location": f"http://{host}/key"}, b""),
        lambda host: s3_error(301, "PermanentRedirect", more=f"<Endpoint>{host}</Endpoint>"),
        lambda host: s3_error(403, "Forbidden", more=f"<Endpoint>{host}</Endpoint>"),
        lambda _: s3_error(400, "InvalidRequest", "Use VirtualHostedStyle"),
        lambda _: s3_error(403, "PathStyleNotSupported"),
        lambda _: s3_error(501, "NotImplemented", "path_style access"),
        lambda _: (400, {}, b"the bucket must be in the host name"),
    ],
)
def test_a_refusal_that_points_to_the_host_name_is_heeded(serve, refuse):
    def answer(request):
        host = request.headers["host"]
        if not host.startswith(f"{bucket}."):
            return refuse(f"{bucket}.{host}")
        is_signed = "authorization" in request.headers
        return content(request, b"right") if is_signed else s3_error(403, "AccessDenied")

    bucket = uuid.uuid4().hex
    assert read(f"s3://{bucket}/key", endpoint=serve(answer).url, **KEYS) == b"right"


def test_a_refusal_that_s3_does_not_know_suggests_the_host_name(serve):
    server = serve(lambda _: s3_error(400, "Unsupported"))
    with pytest.raises(OSError, match=r"400 Bad Request: Unsupported.*addressing_style"):
        read("s3://bucket/key", endpoint=server.url, **KEYS)
    server.answer = lambda _: s3_error(403, "AccessDenied", "No.")
    with pytest.raises(PermissionError, match=r"AccessDenied: No\.: "):
        read("s3://bucket/key", endpoint=server.url, **KEYS)


@pytest.mark.parametrize("call", [read, headrace.list_files])
def test_a_refusal_says_that_no_keys_were_found(serve, call):
    server = serve(lambda _: s3_error(403, "AccessDenied"))
    with pytest.raises(PermissionError, match=r"AccessDenied.*no credentials were sent"):
        call("s3://bucket/key", endpoint=server.url)


@pytest.mark.parametrize(("status", "code"), [(403, "AccessDenied"), (400, "ExpiredToken")])
@pytest.mark.parametrize("call", [read, headrace.list_files])
def test_the_refusal_of_a_role_is_what_the_user_sees(serve, monkeypatch, call, status, code):
    def is_signed(request):
        return "authorization" in request.headers

    keys = {"AccessKeyId": "id", "SecretAccessKey": "secret", "Token": "token"}
    body = json.dumps(keys | {"Expiration": "2099-01-01T00:00:00Z"}).encode()
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", serve(lambda _: (200, {}, body)).url)
    server = serve(lambda request: s3_error(status, code, "Not you." * is_signed(request)))
    with pytest.raises(PermissionError, match=f"{code}: Not you"):
        call("s3://bucket/key", endpoint=server.url)
    assert all(map(is_signed, server.log)) == (code == "ExpiredToken")


def test_a_role_without_its_token_sends_nothing(serve, monkeypatch):
    server = serve(lambda request: content(request, b"public"))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/reader")
    with pytest.raises(PermissionError, match="AWS_ROLE_ARN"):
        read("s3://bucket/key", endpoint=server.url)
    assert not server.log


# Several services in one block

CUSTOMER_KEYS = {
    "s3": "x-amz-server-side-encryption-customer-key",
    "gs": "x-goog-encryption-key",
    "az": "x-ms-encryption-key",
}


def one_file(request):
    if request.query.get("op") == "GETFILESTATUS":
        return 200, {}, json.dumps({"FileStatus": {"type": "FILE", "length": 5}}).encode()
    return content(request, b"right", **{"X-Repo-Commit": OLD})


@pytest.mark.parametrize("scheme", ["s3", "gs", "az", "hf", "webhdfs"])
def test_a_service_gets_only_its_own_secrets(serve, monkeypatch, scheme):
    other = serve(one_file)
    server = serve(lambda request: (307, {"Location": f"{other.url}/f?{query(request)}"}, b""))
    monkeypatch.setenv("HF_ENDPOINT", server.url)

    def query(request):
        return "op=GETFILESTATUS" * (request.query.get("op") == "GETFILESTATUS")

    secrets = {name: base64.b64encode(name.encode() * 16).decode() for name in CUSTOMER_KEYS}
    headers = {CUSTOMER_KEYS[name]: secret for name, secret in secrets.items()}
    options = KEYS | {"endpoint": server.url, "gcs_endpoint": server.url, "token": "hf_secret"}
    options["connection_string"] = f"BlobEndpoint={server.url}/a;SharedAccessSignature=sig=azures"
    host = urlsplit(server.url).netloc if scheme == "webhdfs" else "org"
    with headrace.remote(**options, headers=headers, credentials=Google()):
        assert read(f"{scheme}://{host}/model/file") == b"right"
    marks = [*secrets.items(), ("s3", "the-id"), ("hf", "hf_secret"), ("az", "azures")]
    marks.append(("gs", Google.token))
    assert [mark for mark in marks if mark[1] in str(server.log)] == [
        mark for mark in marks if mark[0] == scheme
    ]
    assert not [mark for mark in marks if mark[1] in str(other.log)]


class Google:
    token, valid, expiry, before_request = "googles", True, None, None


@pytest.mark.parametrize("scheme", ["s3", "gs", "az", "hf"])
def test_a_services_own_option_keeps_an_authorization_header_away(serve, monkeypatch, scheme):
    server = serve(one_file)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    options = KEYS | {"endpoint": server.url, "gcs_endpoint": server.url, "token": "hf_secret"}
    options["connection_string"] = f"BlobEndpoint={server.url}/a;SharedAccessSignature=sig=azures"
    with headrace.remote(**options, headers={"Authorization": "webs"}, credentials=Google()):
        assert read(f"{scheme}://org/model/file") == b"right"
        assert "webs" not in str(server.log)
        assert read(f"{server.url}/file") == b"right"
    assert server.log[-1].headers["authorization"] == "webs"


def test_each_services_customer_key_is_kept_off_plain_http(serve, monkeypatch):
    proxy = serve(one_file)
    monkeypatch.setenv("http_proxy", proxy.url)
    headers = {CUSTOMER_KEYS["s3"]: "A" * 43 + "=", CUSTOMER_KEYS["gs"]: "B" * 43 + "="}
    with pytest.raises(ValueError, match="only over https"):
        read("gs://box/file", gcs_endpoint="http://storage.invalid", headers=headers)
    assert not proxy.log
