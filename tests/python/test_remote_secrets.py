"""Certificates, proxies, and where secrets may go."""

import errno
import logging
import traceback
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from command import run
from driver import eventually, run_on_own_mount
from headrace import _native, npy, safetensors
from headrace.compat import kvikio
from headrace.compat.kvikio import numpy as kvikio_numpy
from servers import Faulty
from servers.faults import change, first, refuse, when

pytestmark = pytest.mark.usefixtures("isolated")

SYSTEM_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
SECRET = "hunter2"
KEYS = {"access_key_id": "id", "secret_access_key": SECRET, "session_token": SECRET}
HEADERS = {"Authorization": f"Bearer {SECRET}", "X-Key": SECRET, "Cookie": f"a={SECRET}"}


@pytest.fixture
def tls_server(certificates, blob):
    with Faulty(certificates=certificates) as server:
        server.objects["/data.bin"] = server.objects["/bucket/data.bin"] = blob
        yield server


@pytest.fixture
def secret_url(server):
    return f"http://me:{SECRET}@{server.address}/data.bin?token={SECRET}#{SECRET}"


def is_rejected(url, **options):
    try:
        headrace.open(url, **options).close()
    except OSError as error:
        if error.errno == errno.EKEYREJECTED:
            return True
        raise
    return False


def failure_of(call, *arguments, **options):
    """All that the error shows, with its causes."""
    with pytest.raises((OSError, ValueError, TypeError, KeyError, RuntimeError)) as raised:
        call(*arguments, **options)
    return "".join(traceback.format_exception(raised.value, limit=0)) + repr(raised.value)


def test_an_untrusted_certificate_is_rejected_even_after_a_trusted_read(nginx, blob, certificates):
    url = f"{nginx.tls_url}/data.bin"
    with headrace.remote(ca_file=nginx.ca_file):
        assert bytes(headrace.load(url, "cpu")) == blob
    nginx.requests()
    assert is_rejected(url)
    assert is_rejected(url, ca_file=certificates / "ca.pem")
    assert is_rejected(url, ca_file=certificates / "missing.pem")
    assert nginx.requests() == []


@pytest.mark.parametrize("name", ["CURL_CA_BUNDLE", "SSL_CERT_FILE", "AWS_CA_BUNDLE"])
def test_the_environment_names_certificates(tls_server, certificates, monkeypatch, name):
    monkeypatch.setenv(name, str(certificates / "ca.pem"))
    assert not is_rejected("s3://bucket/data.bin", endpoint=tls_server.url)
    assert is_rejected(f"{tls_server.url}/data.bin") == (name == "AWS_CA_BUNDLE")


def test_the_systems_certificates_are_trusted(tls_server, certificates, tmp_path):
    if not Path(SYSTEM_BUNDLE).exists():
        pytest.skip(f"this system's certificates are not in {SYSTEM_BUNDLE}")
    script = f"""
        import headrace
        bind = 0x1000
        assert libc.mount(b"{certificates}/ca.pem", b"{SYSTEM_BUNDLE}", None, bind, None) == 0
        print(headrace.open("{tls_server.url}/data.bin").size > 0)
    """
    assert run_on_own_mount(script, tmp_path, "tmpfs", "size=1m") == "True\n"


def test_tls_carries_cut_reads_and_uploads(tls_server, certificates, blob, cuda):
    tls_server.fault = first(3, change(cut_after=5000))
    buffer = cuda.array(bytes(len(blob)))
    with headrace.remote(endpoint=tls_server.url, ca_file=certificates / "ca.pem"):
        with headrace.override(remote_retries=6), headrace.open("s3://bucket/data.bin") as file:
            file.read_into(buffer)
        with headrace.open("s3://bucket/copy", "w") as file:
            file.write(buffer, 0)
    assert tls_server.objects["/bucket/copy"] == blob


def test_a_redirect_from_https_to_http_is_refused(nginx):
    with pytest.raises(OSError, match="from https to http"):
        headrace.open(f"{nginx.tls_url}/downgrade/data.bin", ca_file=nginx.ca_file)
    assert [record.status for record in nginx.requests()] == [302]


def test_https_proxy_and_no_proxy_are_heeded(server, tls_server, certificates, monkeypatch):
    url, ca_file = f"{tls_server.url}/data.bin", certificates / "ca.pem"
    monkeypatch.setenv("https_proxy", f"http://me:{SECRET}@{server.address}")
    headrace.open(url, ca_file=ca_file).close()
    assert server.log == []
    monkeypatch.delenv("no_proxy")
    with headrace.override(remote_retries=0):
        assert SECRET not in failure_of(headrace.open, url, ca_file=ca_file, headers=HEADERS)
    (request,) = server.log
    assert (request.method, request.target) == ("CONNECT", tls_server.address)
    assert "x-key" not in request.headers


@pytest.mark.parametrize("scheme", ["http:", ""])
@pytest.mark.parametrize("way", ["headers", "password", "keys"])
def test_no_secret_follows_a_redirect_elsewhere(
    server, other_server, secret_url, blob, way, scheme
):
    server.fault = refuse(307, Location=f"{scheme}//{other_server.address}/hop")
    other_server.fault = when(
        lambda request: request.path == "/hop", refuse(302, Location="/data.bin")
    )
    url, options = {
        "headers": (f"{server.url}/data.bin", {"headers": HEADERS}),
        "password": (secret_url, {}),
        "keys": ("s3://bucket/data.bin", KEYS),
    }[way]
    with headrace.remote(**options):
        assert bytes(headrace.load(url, "cpu")) == blob
    assert "authorization" in server.log[0].headers
    for request in other_server.log:
        assert request.headers.keys() <= {
            "host",
            "user-agent",
            "accept",
            "accept-encoding",
            "range",
        }
        assert SECRET not in request.target


@pytest.mark.parametrize("is_absolute", [False, True])
@pytest.mark.parametrize("way", ["headers", "password"])
def test_secrets_follow_a_redirect_within_the_server(server, blob, way, is_absolute):
    target = f"{server.url * is_absolute}/data.bin"
    server.fault = when(lambda request: request.path == "/old", refuse(301, Location=target))
    user, headers = ("", HEADERS) if way == "headers" else (f"me:{SECRET}@", {})
    with headrace.remote(headers=headers):
        assert bytes(headrace.load(f"http://{user}{server.address}/old", "cpu")) == blob
    assert all("authorization" in request.headers for request in server.log)


def test_a_write_follows_no_redirect(server, other_server):
    server.fault = refuse(307, Location=f"{other_server.url}/bucket/new")
    with headrace.open("s3://bucket/new", "w", **KEYS) as file:
        assert "redirect" in failure_of(file.write, b"private", 0)
    assert other_server.log == []


def test_names_and_reports_have_no_secret(url, secret_url, dead_url):
    absent = f"{dead_url}/data.bin?{SECRET}"
    with headrace.override(remote_retries=0):
        for source in (secret_url, secret_url.encode(), [secret_url, absent]):
            with headrace.open(source, headers=HEADERS) as file:
                assert file.name in (url, url.encode())
                shown = file, file.read_into(bytearray(99_999)), headrace.explain(file, "cpu")
            assert SECRET not in repr(shown) + failure_of(file.read_into, bytearray(1))


def test_errors_and_logs_have_no_secret(server, secret_url, dead_url, caplog, capfd):
    caplog.set_level(logging.DEBUG, "headrace")
    echo = f"<Error><Code>{SECRET}</Code><Message>{SECRET}</Message></Error>".encode()
    calls = [
        lambda url: headrace.load(url, "cpu"),
        lambda url: headrace.load([url], "cpu"),
        lambda url: headrace.read_files([url], bytearray(1)),
        lambda url: headrace.explain(url, "cpu"),
        lambda url: headrace.read_csv(url, "cpu"),
        lambda url: safetensors.load_file(url, "cpu", "numpy"),
        lambda url: npy.load(url, "cpu", "numpy"),
        lambda url: npy.save(url, np.zeros(3)),
        lambda url: safetensors.submit_save({"a": np.zeros(3)}, url).result(),
    ]
    texts = []
    with headrace.override(remote_retries=0), headrace.remote(headers={"X-Key": SECRET}, **KEYS):
        file = headrace.open(secret_url)
        for fault in (
            refuse(403, echo),
            refuse(500, echo),
            refuse(302, Location=f"{dead_url}/?signature={SECRET}"),
            refuse(302, Location=f"http://me:{SECRET}@[bad/?signature={SECRET}"),
        ):
            server.fault = fault
            for url in (secret_url, "s3://bucket/data.bin"):
                texts += [failure_of(call, url) for call in calls]
            texts.append(failure_of(file.submit_read(bytearray(99_999)).result))
    server.fault = first(1, refuse(503, echo))
    file.read_into(bytearray(99_999))
    assert eventually(lambda: "retried" in caplog.text)
    assert all("data.bin" in text for text in texts)
    assert [text for text in (*texts, caplog.text, *capfd.readouterr()) if SECRET in text] == []


def test_refusals_of_contents_and_arguments_have_no_secret(server, secret_url, blob, tmp_path):
    safetensors.save_file({"a": np.zeros(3)}, tmp_path / "good")
    server.objects["/good"] = (tmp_path / "good").read_bytes()
    server.objects["/bad.csv"] = b'a,b\n1,"open\n'
    server.objects["/x.json"] = b'{"weight_map": {"a": "missing.safetensors"}}'
    good, table, index = (secret_url.replace("data.bin", n) for n in ("good", "bad.csv", "x.json"))
    with safetensors.safe_open(good, "numpy") as checkpoint, headrace.open(secret_url) as file:
        texts = [
            failure_of(checkpoint.get_tensor, "absent"),
            failure_of(safetensors.load_into, {"b": np.zeros(3)}, good),
            failure_of(safetensors.load_file, secret_url, "cpu", "numpy"),
            failure_of(safetensors.load_file, index, "cpu", "numpy"),
            failure_of(safetensors.save_file, {"a": "no array"}, secret_url),
            failure_of(npy.load, secret_url, "cpu", "numpy"),
            failure_of(headrace.read_csv, table, "cpu"),
            failure_of(headrace.read_files, [secret_url], bytearray(1)),
            failure_of(headrace.read_files, [f"{secret_url}\0"], bytearray(1)),
            failure_of(headrace.load, secret_url, "no device"),
            failure_of(headrace.open, secret_url, "r+"),
            failure_of(headrace.open, f"{secret_url}\0"),
            failure_of(headrace.open, [secret_url], "w"),
            failure_of(headrace.open, [secret_url, blob[1:]]),
            failure_of(headrace.open, [secret_url, blob[::-1]]),
            failure_of(headrace.open, f"s3://id:a/{SECRET}@bucket/key"),
            failure_of(headrace.open, f"http://me:{SECRET}#x@{server.address}/data.bin"),
            failure_of(headrace.open, f"http://me:{SECRET}@{server.address}99999/?{SECRET}"),
            failure_of(headrace.open, "s3://b/k", endpoint=f"http://me:{SECRET}@{server.address}"),
            failure_of(headrace.open, "s3://b/k", credentials=lambda: SECRET),
            failure_of(headrace.open, "s3://b/k", secret_access_key=f"{SECRET}\n"),
            failure_of(headrace.open, "s3://b/k", secret_access_key=f"{SECRET}\0"),
            failure_of(headrace.open, secret_url, headers={"A": f"{SECRET}\n"}),
            failure_of(headrace.open, secret_url, headers={f"Authorization: {SECRET}": ""}),
            failure_of(file.read_into, "no buffer"),
            failure_of(file.read_ranges, bytearray(1), [-1], 1),
        ]
    assert [text for text in texts if SECRET in text] == []


def stray_forms(url):
    """What pathlib and a slip of the hand make of a URL. Each is taken for a local path."""
    return Path(url), Path(url).absolute(), url.replace("http", "oss"), f" {url}"


def test_a_url_that_is_taken_for_a_path_has_no_secret(secret_url, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "headrace")
    monkeypatch.chdir(tmp_path)
    tensors = {"a": np.zeros(3)}
    calls = [
        headrace.open,
        lambda path: headrace.open(path, "w"),
        lambda path: headrace.open([path, path]),
        lambda path: headrace.load(path, "cpu"),
        lambda path: headrace.read_files([path], bytearray(1)),
        lambda path: headrace.explain(path, "cpu"),
        lambda path: headrace.read_csv(path, "cpu"),
        lambda path: headrace.scan_csv(path, "cpu"),
        lambda path: safetensors.load_file(path, "cpu", "numpy"),
        lambda path: safetensors.safe_open(path, "numpy"),
        lambda path: safetensors.load_into(tensors, path),
        lambda path: safetensors.save_file(tensors, path),
        lambda path: safetensors.submit_save(tensors, path).result(),
        lambda path: npy.load(path, "cpu", "numpy"),
        lambda path: npy.save(path, np.zeros(3)),
        kvikio.CuFile,
        lambda path: kvikio.CuFile(path, "x"),
        kvikio.Mmap,
        lambda path: kvikio.Mmap(path, "w"),
        kvikio.get_page_cache_info,
        kvikio.drop_file_page_cache,
        lambda path: kvikio_numpy.fromfile(path, like=np.zeros(0)),
        lambda path: kvikio_numpy.tofile(np.zeros(3), path),
    ]
    texts = [failure_of(call, path) for call in calls for path in stray_forms(secret_url)]
    Path(secret_url).parent.mkdir(parents=True)
    npy.save(Path(secret_url), np.zeros(3))
    texts.append(failure_of(safetensors.load_file, Path(secret_url), "cpu", "numpy"))
    assert eventually(lambda: "bytes by" in caplog.text)
    assert [text for text in (*texts, caplog.text) if SECRET in text] == []


def test_skipped_paths_have_no_secret(server, url, secret_url, tmp_path):
    server.fault = refuse(404)
    paths = [tmp_path / "a?b", secret_url, *stray_forms(secret_url)]
    report = headrace.read_files(paths, bytearray(1), skip_missing=True)
    assert report.skipped[:2] == [tmp_path / "a?b", url]
    assert len(report.skipped) == len(paths)
    assert SECRET not in repr(report)


@given(
    password=st.text("a1:/?#%+=", min_size=1).map("x{}".format),
    query=st.text("a1:/?#@&="),
    scheme=st.sampled_from(["https", "webhdfs", "abfss", "gs", "oss"]),
    folder=st.sampled_from(["", "/work/"]),
)
def test_any_password_and_query_are_left_out(password, query, scheme, folder):
    for slashes in ("//", "/"):
        start = f"{folder}{scheme}:{slashes}"
        assert _native.redact(f"{start}me:{password}@host:1/a?{query}") == f"{start}host:1/a"


def test_the_kvikio_front_end_shows_no_secret(server, secret_url):
    assert SECRET not in repr(kvikio.RemoteFile.open_http(secret_url))
    server.fault = refuse(403)
    calls = (
        kvikio.RemoteFile.open,
        kvikio.RemoteFile.open_http,
        kvikio.RemoteFile.open_webhdfs,
        kvikio.RemoteFile.open_s3_url,
        kvikio.RemoteFile.open_s3_public,
        kvikio.CuFile,
    )
    urls = secret_url, secret_url.replace("http", "oss"), f"http://me:{SECRET}/x@{server.address}/a"
    texts = [failure_of(call, url) for call in calls for url in urls]
    assert [text for text in texts if SECRET in text] == []


def test_dask_shows_no_secret(server, secret_url):
    dask = pytest.importorskip("headrace.dask")
    server.objects["/data.bin"] = b"a,b\n1,2\n"
    texts = [repr(dask.map_csv(len, secret_url, "cpu", blocksize=4))]
    for path in stray_forms(secret_url):
        texts += [failure_of(dask.map_csv, len, paths, "cpu") for paths in (path, [path])]
    assert [text for text in texts if SECRET in text] == []


@pytest.mark.parametrize("name", ["read", "explain", "csv"])
def test_the_command_prints_no_secret(server, secret_url, name):
    server.objects["/data.bin"] = b"a,b\n1,2\n"
    runs = [run(name, secret_url), run(name, secret_url, "--json")]
    runs.append(run(name, secret_url, secret_url, status=0 if name == "csv" else 2))
    runs += [run(name, Path(secret_url), status=1), run(secret_url, status=2)]
    runs.append(run("bench", secret_url, status=2))
    server.fault = refuse(404)
    runs.append(run(name, secret_url, status=1))
    assert f"{server.url}/data.bin" in runs[-1].stderr
    assert [done for done in runs if SECRET in done.stdout + done.stderr] == []
