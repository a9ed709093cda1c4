"""Against an S3 server that checks signatures."""

import errno
import mmap

import numpy as np
import pytest

import headrace
from headrace import safetensors

MIB = 1 << 20
URL = "s3://bucket/data.bin"
KEY_NAMES = "access_key_id", "secret_access_key", "session_token"


@pytest.fixture
def keys(s3):
    return {"access_key_id": s3.access_key_id, "secret_access_key": s3.secret_access_key}


@pytest.fixture
def signed(keys):
    with headrace.remote(**keys):
        yield


def read_some(url=URL, **options):
    buffer = bytearray(1000)
    with headrace.open(url, **options) as file:
        file.read_into(buffer, MIB)
    return buffer


@pytest.fixture
def some(blob):
    return blob[MIB : MIB + 1000]


def fetch(s3, key):
    return s3.client.get_object(Bucket="bucket", Key=key)["Body"].read()


def listing(s3, prefix):
    found = s3.client.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
    return {entry["Key"].removeprefix(prefix) for entry in found}


def test_a_signed_read_gives_the_bytes(signed, blob, guarded):
    memory = guarded(len(blob))
    with headrace.open(URL) as file:
        assert file.read_into(memory.buffer).routes == {"remote": len(blob)}
    assert memory.contents() == blob


def test_a_wrong_secret_or_none_is_refused(keys):
    with pytest.raises(PermissionError, match="SignatureDoesNotMatch"):
        headrace.open(URL, **keys | {"secret_access_key": "wrong"})
    with pytest.raises(PermissionError, match="403"):
        headrace.open(URL)


def test_a_missing_key_is_not_found(signed):
    with pytest.raises(FileNotFoundError, match="NoSuchKey") as raised:
        headrace.open("s3://bucket/missing")
    assert raised.value.filename == "s3://bucket/missing"


@pytest.mark.parametrize("key", ["y=2026/a+b c.bin", "100%25 %/é€😀", "a?b#c&d", "~*'(),;:@$!"])
def test_odd_keys_are_read_and_written(s3, signed, blob, key):
    s3.client.put_object(Bucket="bucket", Key=key, Body=blob[:20_000])
    assert bytes(headrace.load(f"s3://bucket/{key}", "cpu")) == blob[:20_000]
    with headrace.open(f"s3://bucket/{key}", "w") as file:
        file.write(b"new", 0)
    assert fetch(s3, key) == b"new"


@pytest.mark.parametrize("content", [b"", b"x"])
def test_empty_and_tiny_objects_make_the_round_trip(s3, signed, content):
    with headrace.open("s3://bucket/tiny", "w") as file:
        file.write(content, 0)
    assert fetch(s3, "tiny") == bytes(headrace.load("s3://bucket/tiny", "cpu")) == content


def test_temporary_keys_sign_from_each_source(s3, some, tmp_path, monkeypatch):
    keys = dict(zip(KEY_NAMES, s3.temporary_keys(), strict=True))
    assert read_some(**keys) == some
    assert read_some(credentials=lambda: keys) == some
    (tmp_path / ".aws").mkdir()
    lines = "".join(f"aws_{name} = {value}\n" for name, value in keys.items())
    (tmp_path / ".aws/credentials").write_text(f"[work]\n{lines}")
    assert read_some(profile="work") == some
    for name, value in keys.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    assert read_some() == some


def test_a_boto3_session_gives_the_keys(s3, some):
    import boto3

    assert read_some(credentials=boto3.Session(*s3.temporary_keys(), s3.region)) == some


def test_refused_keys_are_replaced_by_the_callbacks_next(s3, keys, some):
    answers = iter([keys | {"secret_access_key": "old"}, keys])
    assert read_some(credentials=lambda: next(answers)) == some


def test_headers_are_signed_too(keys, some):
    headers = {"X-Amz-Request-Payer": "requester", "X-Amz-Meta-A": " b   c ", "Other": "d"}
    assert read_some(headers=headers, **keys) == some


def test_a_presigned_url_needs_no_keys(s3, blob):
    s3.client.put_object(Bucket="bucket", Key="a b+é=%", Body=blob[:50_000])
    url = s3.client.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "a b+é=%"})
    assert bytes(headrace.load(url, "cpu")) == blob[:50_000]
    with pytest.raises(PermissionError):
        headrace.open(url.replace("X-Amz-Expires=3600", "X-Amz-Expires=3601"))


def test_a_public_bucket_needs_no_keys_and_survives_stale_ones(s3, some, monkeypatch):
    assert read_some("s3://public/data.bin") == some
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.access_key_id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "stale")
    assert read_some("s3://public/data.bin", anonymous=True) == some
    assert read_some("s3://public/data.bin") == some
    with pytest.raises(PermissionError, match="SignatureDoesNotMatch"):
        headrace.open(URL)


def test_a_replaced_object_is_an_error(s3, signed, blob):
    s3.client.put_object(Bucket="bucket", Key="changing", Body=blob[:50_000])
    with headrace.open("s3://bucket/changing") as file:
        s3.client.put_object(Bucket="bucket", Key="changing", Body=blob[1:50_001])
        with pytest.raises(OSError, match="has changed"):
            file.read_into(bytearray(50_000))


def test_a_large_write_from_the_gpu_goes_up_in_parts(s3, signed, data, cuda):
    with headrace.open("s3://bucket/large a+b", "w") as file:
        assert file.write(cuda.array(data), 0).requests == 4
    assert fetch(s3, "large a+b") == data
    assert "Uploads" not in s3.client.list_multipart_uploads(Bucket="bucket")


def test_a_failed_upload_leaves_the_old_object_and_no_parts(s3, signed, path):
    s3.client.put_object(Bucket="bucket", Key="kept", Body=b"old")
    with path.open("r+b") as source:
        memory = mmap.mmap(source.fileno(), 0)
        # The second part's memory then cannot be read.
        source.truncate(8 * MIB)
    with (
        headrace.override(remote_connections=1),
        headrace.open("s3://bucket/kept", "w") as file,
        pytest.raises(OSError, match="kept") as raised,
    ):
        file.write(memory, 0)
    assert raised.value.errno == errno.EFAULT
    assert fetch(s3, "kept") == b"old"
    assert "Uploads" not in s3.client.list_multipart_uploads(Bucket="bucket")


def test_a_sharded_checkpoint_replaces_the_one_before(s3, signed, blob):
    shards = []
    for start in (0, 1):
        tensors = {name: np.frombuffer(blob, "u1", 30_000, start + ord(name)) for name in "ab"}
        safetensors.save_file(tensors, "s3://bucket/run 1/", max_shard_size=40_000)
        loaded = safetensors.load_file("s3://bucket/run 1", "cpu", "numpy")
        np.testing.assert_equal(loaded, tensors)
        shards.append(listing(s3, "run 1/") - {"model.safetensors.index.json"})
    assert list(map(len, shards)) == [2, 2]
    assert not shards[0] & shards[1]
