"""What buckets and providers demand: host names, headers in their places, and sessions."""

import base64
import errno
import hashlib
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from urllib.parse import urlsplit

import numpy as np
import pytest

import headrace
import servers
from driver import eventually, run_script
from headrace import safetensors
from servers.faults import each, refuse, silence, when

botocore = pytest.importorskip("botocore.session")
amazon_mock = pytest.importorskip("servers.amazon")
KEYS = amazon_mock.KEYS

MIB = 1 << 20
SSE = "x-amz-server-side-encryption"
CUSTOMER_KEY = bytes(range(32))
WITH_KEY = {f"{SSE}-customer-key": base64.b64encode(CUSTOMER_KEY).decode()}
LOCKED = {
    "x-amz-object-lock-mode": "COMPLIANCE",
    "x-amz-object-lock-retain-until-date": time.strftime(
        "%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 86400)
    ),
}
numbers = itertools.count()


@pytest.fixture
def bucket():
    """A new name, since the process remembers what it learns about a bucket."""
    return f"bucket-{next(numbers)}"


@pytest.fixture
def express(bucket):
    return f"{bucket}--usw2-az1--x-s3"


@pytest.fixture
def local_names(isolated, monkeypatch):
    """libcurl resolves names under .localhost by itself."""
    monkeypatch.setenv("no_proxy", f"{servers.HOST},.localhost")


@pytest.fixture
def amazon(server, local_names):
    amazon = amazon_mock.Amazon(server)
    with headrace.remote(endpoint=amazon.endpoint, **KEYS):
        yield amazon


@pytest.fixture(scope="module")
def _minio(tmp_path_factory, certificates):
    if not servers.find_minio():
        pytest.skip("MinIO is not installed; `make test` installs it")
    with servers.S3(tmp_path_factory.mktemp("s3"), certificates) as minio:
        yield minio


@pytest.fixture
def minio(_minio, local_names):
    """Over TLS, with the bucket in the host name."""
    with headrace.remote(
        endpoint=f"https://{_minio.domain}:{_minio.port}",
        addressing_style="virtual",
        ca_file=_minio.ca_file,
        access_key_id=_minio.access_key_id,
        secret_access_key=_minio.secret_access_key,
    ):
        yield _minio


def read(url, **options):
    with headrace.open(url, **options) as file:
        buffer = bytearray(file.size)
        file.read_into(buffer)
    return buffer


def write(url, content, **options):
    with headrace.open(url, "w", **options) as file:
        file.write(content, 0)


def save_and_load(folder, data, steps=2):
    """One shard goes up in parts, and each later save deletes the one before."""
    for step in range(steps):
        size = 9 * MIB if step == 0 else 70_000
        tensors = {"a": np.frombuffer(data, "u1", size, step), "b": np.full(70_000, step, "u1")}
        report = safetensors.save_file(tensors, folder, max_shard_size=100_000)
        assert "could not" not in str(report.reasons)
        loaded = safetensors.load_file(folder, "cpu", "numpy")
        assert all(np.array_equal(loaded[name], tensors[name]) for name in tensors)
    assert len(headrace.list_files(folder)) == 3


def refusal(status, code, message="", **headers):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return refuse(status, body.encode(), **headers)


# Addressing


@pytest.fixture(scope="module")
def botocores_url():
    session = botocore.Session()

    def stop(request, **_):
        raise StopIteration(urlsplit(request.url))

    def botocores_url(buckets, endpoint, style, **settings):
        config = botocore.botocore.config.Config(s3={"addressing_style": style}, **settings)
        keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret"}
        client = session.create_client("s3", endpoint_url=endpoint, config=config, **keys)
        client.meta.events.register_first("before-sign", stop)
        for bucket in buckets:
            with pytest.raises(StopIteration) as stopped:
                client.get_object(Bucket=bucket, Key="a/b")
            yield bucket, stopped.value.value

    return botocores_url


@pytest.fixture
def asked_for(server, monkeypatch):
    """What an open asks of the server, which stands in as the proxy and forwards nothing."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, server.url)
    headrace.configure(remote_retries=0)
    server.fault = refuse(502)

    def asked_for(bucket, **options):
        with pytest.raises(OSError, match="502"):
            headrace.open(f"s3://{bucket}/a/b", **KEYS | options)
        return server.log.pop().target.removesuffix(":443")

    return asked_for


@pytest.mark.parametrize("style", ["auto", "path", "virtual"])
@pytest.mark.parametrize(
    "endpoint", [None, "https://s3.invalid", "http://s3.invalid:81/under/", "http://127.0.0.2:1"]
)
def test_the_bucket_goes_where_botocore_puts_it(asked_for, botocores_url, endpoint, style):
    buckets = ["abc", "ab", "Abc", "a_b", "-ab", "ab-", "1.2.3.4", "a" * 63, "a" * 64]
    # botocore would put a name with dots before an IP address.
    buckets += ["a.b.c", "a..b", "a-.b"] if "127." not in str(endpoint) else []
    options = {"endpoint": endpoint, "addressing_style": style, "region": "us-west-2"}
    for bucket, url in botocores_url(buckets, endpoint, style, region_name="us-west-2"):
        assert asked_for(bucket, **options) == (
            url.geturl() if url.scheme == "http" else url.netloc
        )
    if "http:" in str(endpoint):
        ((bucket, url),) = botocores_url(["b--az1--x-s3"], endpoint, style, region_name="us-west-2")
        assert asked_for(bucket, anonymous=True, **options) == url.geturl()


@pytest.mark.parametrize(
    ("region", "variant"),
    [("us-west-2", ""), ("us-west-2", "fips"), ("us-west-2", "fips dualstack"), ("cn-north-1", "")],
)
def test_a_directory_bucket_has_botocores_host(
    asked_for, botocores_url, monkeypatch, region, variant
):
    for name in variant.split():
        monkeypatch.setenv(f"AWS_USE_{name.upper()}_ENDPOINT", "true")
    buckets = ["b--usw2-az1--x-s3", "a--b--usw2-lax1-az1--x-s3", "point--usw2-az1--xa-s3"]
    settings = {f"use_{name}_endpoint": True for name in variant.split()}
    for bucket, url in botocores_url(buckets, None, "auto", region_name=region, **settings):
        assert asked_for(bucket, region=region) == url.netloc
    for bucket in ("no-zone--x-s3", "a.b--usw2-az1--x-s3", "a----x-s3"):
        with pytest.raises(ValueError, match="NAME--ZONE--x-s3"):
            headrace.open(f"s3://{bucket}/key", **KEYS)


@pytest.mark.parametrize(
    "answer",
    [
        refusal(403, "SecondLevelDomainForbidden"),
        refusal(403, "PathStyleDomainForbidden"),
        refusal(403, "InvalidPathAccess"),
        refusal(403, "VirtualHostDomainRequired"),
        refusal(400, "PathStyleRequestNotAllowed"),
        refusal(400, "InvalidRequest", "Use Virtual-hosted requests."),
    ],
)
def test_a_provider_that_refuses_the_path_gets_the_host_name(server, amazon, bucket, answer):
    server.fault = when(lambda request: not request.is_in_host, answer)
    write(f"s3://{bucket}/a", b"new")
    assert read(f"s3://{bucket}/a") == b"new"
    assert [request.is_in_host for request in server.log] == [False, True, True]
    for options in ({"addressing_style": "path"}, {"endpoint": server.url}):
        with pytest.raises(OSError, match="the server answered 40"):
            read(f"s3://{bucket}/a", **options)


def test_another_refusal_leaves_the_bucket_in_the_path(server, amazon, bucket):
    server.fault = refusal(403, "AccessDenied", "No access to path-style.txt")
    with pytest.raises(PermissionError):
        read(f"s3://{bucket}/path-style.txt")
    assert not any(request.is_in_host for request in server.log)


def test_style_region_and_clock_are_each_learnt_once(server, amazon, bucket, data):
    def is_skewed(request):
        return request.headers["x-amz-date"] < time.strftime("%Y%m%dT%H", time.gmtime(now - 3600))

    now = time.time() + 86400
    server.fault = each(
        when(is_skewed, refusal(403, "RequestTimeTooSkewed", Date=formatdate(now, usegmt=True))),
        when(
            lambda request: request.scope["region"] != "eu-north-1",
            refusal(301, "PermanentRedirect", x_amz_bucket_region="eu-north-1"),
        ),
        when(lambda request: not request.is_in_host, refusal(403, "InvalidPathAccess")),
    )
    save_and_load(f"s3://{bucket}/run/", data)
    assert sum(map(is_skewed, server.log)) == 3
    # Another partition may have another bucket of that name.
    server.log.clear()
    with pytest.raises(FileNotFoundError):
        read(f"s3://{bucket}/absent", region="cn-north-1")
    assert server.log[0].scope["region"] == "cn-north-1"


def test_a_host_that_a_redirect_led_to_teaches_nothing(server, other_server, amazon, bucket):
    server.fault = refuse(307, Location=f"{other_server.url}/x")
    other_server.fault = refusal(400, "InvalidPathAccess", x_amz_bucket_region="eu-north-1")
    for _ in range(2):
        with pytest.raises(OSError, match="InvalidPathAccess"):
            read(f"s3://{bucket}/a")
    assert {(r.is_in_host, r.scope["region"]) for r in server.log} == {(False, "us-east-1")}


def test_both_styles_share_a_cached_copy(server, amazon, blob, tmp_path):
    for style in ("path", "virtual"):
        server.log.clear()
        assert read("s3://bucket/data.bin", addressing_style=style, cache_dir=tmp_path) == blob
    assert [request.is_in_host for request in server.log] == [True]


# Headers


def test_each_header_goes_just_where_the_model_has_it(server, amazon, bucket, data):
    names = [SSE, *(f"{SSE}-{n}" for n in ("aws-kms-key-id", "context", "bucket-key-enabled"))]
    names += [f"x-amz-{n}" for n in ("acl", "grant-read", "storage-class", "tagging", "meta-a")]
    names += [f"x-amz-{n}" for n in ("expected-bucket-owner", "object-lock-legal-hold", "mfa")]
    names += [f"x-amz-{n}" for n in ("bypass-governance-retention", "website-redirect-location")]
    names += [f"content-{n}" for n in ("type", "encoding", "language", "disposition")]
    names += ["cache-control", "expires", "x-amz-checksum-mode", "x-custom"]
    headers = dict.fromkeys(names, "some  value") | LOCKED | WITH_KEY
    with headrace.remote(headers=headers, requester_pays=True):
        save_and_load(f"s3://{bucket}/run/", data)
        server.fault = when(lambda request: "partNumber" in request.query, refuse(400))
        with pytest.raises(OSError, match="400"):
            write(f"s3://{bucket}/aborted", data)
    headers |= {
        "x-amz-request-payer": "requester",
        f"{SSE}-customer-algorithm": "AES256",
        f"{SSE}-customer-key-md5": base64.b64encode(hashlib.md5(CUSTOMER_KEY).digest()).decode(),
    }
    assert len({request.operation for request in server.log} - {"ListMultipartUploads"}) == 8
    for request, (name, value) in itertools.product(server.log, headers.items()):
        is_taken = amazon_mock.takes(request.operation, name) or name == "x-custom"
        assert request.headers.get(name) == (value if is_taken else None), request.operation
    # Object Lock demands it, even of an empty lease.
    uploads = amazon.requests("PutObject") + amazon.requests("UploadPart")
    assert any(request.body == b"" for request in uploads)
    assert all({"content-md5", "x-amz-checksum-crc32"} & r.headers.keys() for r in uploads)


def test_a_save_succeeds_where_deletes_are_refused(server, amazon, bucket):
    server.fault = when(lambda request: request.method == "DELETE", refusal(403, "AccessDenied"))
    for step in range(2):
        tensors = {name: np.full(100, step, "u1") for name in "ab"}
        safetensors.save_file(tensors, f"s3://{bucket}/run/", max_shard_size=100)
        assert safetensors.load_file(f"s3://{bucket}/run/", "cpu", "numpy")["b"][0] == step


@pytest.mark.parametrize("kind", ["AES256", "aws:kms"])
def test_a_real_server_encrypts_a_save(minio, data, kind):
    headers = {SSE: kind, "Content-Type": "a/b", "x-amz-meta-step": "7", "x-amz-tagging": "a=b"}
    headers |= {"x-amz-storage-class": "REDUCED_REDUNDANCY"}
    headers |= {f"{SSE}-aws-kms-key-id": minio.kms_key} if kind == "aws:kms" else {}
    with headrace.remote(headers=headers):
        save_and_load(f"s3://bucket/{kind}/", data, steps=1)
    for entry in minio.client.list_objects_v2(Bucket="bucket", Prefix=f"{kind}/")["Contents"]:
        found = minio.client.head_object(Bucket="bucket", Key=entry["Key"])
        assert (found["ServerSideEncryption"], found["ContentType"]) == (kind, "a/b")
        assert (found["Metadata"], found["StorageClass"]) == ({"step": "7"}, "REDUCED_REDUNDANCY")
        tags = minio.client.get_object_tagging(Bucket="bucket", Key=entry["Key"])["TagSet"]
        assert tags == [{"Key": "a", "Value": "b"}]


def test_a_real_server_takes_a_customer_key(minio, data, blob, tmp_path):
    with headrace.remote(headers=WITH_KEY, cache_dir=tmp_path / "cache"):
        save_and_load("s3://bucket/own/", data)
        write("s3://bucket/own.bin", blob)
        with headrace.open("s3://bucket/own.bin") as file:
            assert "customer key" in str(file.read_into(bytearray(MIB)).reasons)
    assert not (tmp_path / "cache").exists()
    keys = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": CUSTOMER_KEY}
    assert minio.client.get_object(Bucket="bucket", Key="own.bin", **keys)["Body"].read() == blob
    with pytest.raises(OSError, match=r"InvalidRequest: .*Server Side Encryption"):
        read("s3://bucket/own.bin")
    with pytest.raises(PermissionError):
        read("s3://bucket/own.bin", headers=dict.fromkeys(WITH_KEY, "A" * 43 + "="))


def test_a_real_server_locks_a_save(minio, data):
    minio.client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    with headrace.remote(headers=LOCKED):
        save_and_load("s3://locked/run/", data)
        write("s3://locked/empty", b"")
    for entry in minio.client.list_objects_v2(Bucket="locked")["Contents"]:
        found = minio.client.head_object(Bucket="locked", Key=entry["Key"])
        assert found["ObjectLockMode"] == "COMPLIANCE"


def test_a_condition_is_for_the_index_of_a_save(minio, data):
    folder, index = "s3://bucket/once/", "once/model.safetensors.index.json"
    tensors = {name: np.full(100, 7, "u1") for name in "ab"}
    with headrace.remote(headers={"If-None-Match": "*"}):
        save_and_load(folder, data, steps=1)
        with pytest.raises(FileExistsError):
            safetensors.save_file(tensors, folder, max_shard_size=100)
        write("s3://bucket/once.bin", data)
        with pytest.raises(FileExistsError):
            write("s3://bucket/once.bin", data)
    etag = minio.client.head_object(Bucket="bucket", Key=index)["ETag"]
    with headrace.remote(headers={"If-Match": etag}):
        safetensors.save_file(tensors, folder, max_shard_size=100)
        with pytest.raises(OSError, match="PreconditionFailed"):
            safetensors.save_file({"a": np.ones(99), "b": np.ones(99)}, folder, max_shard_size=100)
    assert safetensors.load_file(folder, "cpu", "numpy")["a"][0] == 7
    assert len(headrace.list_files(folder)) == 3


def test_a_customer_key_does_not_travel_in_the_clear(server, asked_for):
    for host in ("s3.invalid", "localhost.invalid", "127.0.0.1.invalid"):
        for url in ("s3://bucket/a", f"http://{host}/a"):
            with pytest.raises(ValueError, match="only over https"):
                read(url, endpoint=f"http://{host}", headers=WITH_KEY, **KEYS)
    for key in ("short", "!" * 44, "A" * 44):
        with pytest.raises(ValueError, match="32 bytes in base64"):
            read("s3://bucket/a", headers=dict.fromkeys(WITH_KEY, key), **KEYS)
    assert server.log == []


# S3 Express


def test_one_session_serves_a_directory_bucket(server, amazon, express, data):
    with headrace.remote(headers={SSE: "AES256"}):
        save_and_load(f"s3://{express}/run/", data)
    (request,) = amazon.requests("CreateSession")
    assert (request.target, request.headers["x-amz-security-token"]) == ("/?session=", "role")
    assert all(request.is_in_host for request in server.log)


def test_a_session_is_shared_by_threads_but_not_by_keys_or_buckets(server, amazon, express):
    server.objects[f"/{express}/a"] = server.objects[f"/other-{express}/a"] = b"x"
    options = KEYS | {"endpoint": server.url}
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: read(f"s3://{express}/a", **options) == b"x", range(8)))
    assert [request.path for request in amazon.requests("CreateSession")] == [f"/{express}"]
    with pytest.raises(PermissionError, match=r"CreateSession.*InvalidAccessKeyId"):
        read(f"s3://{express}/a", **options | {"access_key_id": "stranger"})
    assert read(f"s3://other-{express}/a", **options) == b"x"
    assert len(amazon.sessions) == 2


def test_a_session_is_renewed_before_it_ends_and_when_it_is_refused(server, amazon, express):
    server.objects[f"/{express}/a"] = b"x"
    statuses = []
    server.fault = lambda request, reply: statuses.append(reply.status)
    amazon.session_seconds = 3
    assert read(f"s3://{express}/a") == b"x"
    amazon.session_seconds = 300
    assert eventually(
        lambda: read(f"s3://{express}/a") and server.log[-1].scope["id"] == "session-1"
    )
    assert set(statuses) == {200, 206}
    amazon.sessions["session-1"] = 0
    assert read(f"s3://{express}/a") == b"x"
    assert len(amazon.sessions) == 3


def test_keys_that_get_no_session_are_replaced(server, amazon, express):
    server.objects[f"/{express}/a"] = b"x"
    answers = iter([KEYS | {"access_key_id": "old"}, KEYS])
    assert read(f"s3://{express}/a", credentials=lambda: next(answers)) == b"x"


@pytest.mark.parametrize(
    ("fault", "number"),
    [
        (refusal(404, "NoSuchBucket"), errno.ENOENT),
        (refuse(200, b"<html>"), errno.EPROTO),
        (refuse(200, b"<AccessKeyId>%b</AccessKeyId>" % (b"a" * 300)), errno.EPROTO),
    ],
)
def test_a_failed_session_gives_its_own_error(server, amazon, express, fault, number):
    server.fault = fault
    with pytest.raises(OSError, match="CreateSession failed") as raised:
        read(f"s3://{express}/a")
    assert raised.value.errno == number
    assert {request.operation for request in server.log} == {"CreateSession"}
    server.fault, server.objects[f"/{express}/a"] = None, b"x"
    assert read(f"s3://{express}/a") == b"x"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_the_session(server, amazon, express):
    write(f"s3://{express}/a", b"x")
    if (child := os.fork()) == 0:
        try:
            os._exit(read(f"s3://{express}/a") != b"x")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert len(amazon.sessions) == 1


def test_a_stalled_session_holds_up_neither_a_call_nor_the_exit(server, amazon, express):
    server.fault = silence
    script = f"""
        import headrace
        headrace.configure(remote_timeout=1)
        try:
            headrace.open("s3://{express}/a", **{KEYS})
        except TimeoutError:
            print("gave up")
    """
    assert run_script(script).stdout == "gave up\n"
