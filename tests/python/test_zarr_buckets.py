"""The Zarr store at a URL: against a real S3 server, and against one that goes wrong."""

import asyncio
import itertools
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import zarr
from zarr.core.buffer import cpu
from zarr.storage import LocalStore
from zarr.testing.store import StoreTests

import headrace
from driver import environment
from headrace.zarr import Store
from servers.faults import Crowd, Gate, first, refuse, when
from servers.store import s3_error
from test_zarr import RANGES, buffer_of, contents
from test_zarr_arrays import FORMS, group_size, host, make  # noqa: F401

URL, PATH = "s3://bucket/a &+%b", "/bucket/a &+%b"
SECRET = "dummy-secret"
PROTOTYPE = cpu.buffer_prototype

_numbers = itertools.count()


@pytest.fixture
def real_url(s3, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.access_key_id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.secret_access_key)
    return f"s3://bucket/zarr &+%{next(_numbers)}"


def upload(folder, server, path=PATH):
    for file in folder.rglob("*"):
        if file.is_file():
            server.objects[f"{path}/{file.relative_to(folder)}"] = file.read_bytes()


def is_chunk(request):
    return "/c/" in request.path


class TestBucket(StoreTests):
    store_cls = Store
    buffer_cls = cpu.Buffer

    def place(self, store, key):
        return {"Bucket": "bucket", "Key": f"{store.root.removeprefix('s3://bucket/')}/{key}"}

    async def get(self, store, key):
        found = self.client.get_object(**self.place(store, key))
        return self.buffer_cls.from_bytes(found["Body"].read())

    async def set(self, store, key, value):
        self.client.put_object(**self.place(store, key), Body=value.to_bytes())

    @pytest.fixture
    def store_kwargs(self, s3, real_url):
        self.client = s3.client
        return {"root": real_url}

    def test_store_repr(self, store, real_url):
        assert repr(store) == f"headrace.zarr.Store('{real_url}')"

    def test_store_supports_writes(self, store):
        assert store.supports_writes

    def test_store_supports_listing(self, store):
        assert store.supports_listing


@pytest.mark.parametrize("options", [{}, {"shards": (20, 20)}])
def test_a_group_is_written_read_and_replaced(real_url, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).random((40, 30))
    group = zarr.open_group(Store(real_url), mode="w")
    group.create_array("a/b", shape=(50, 30), chunks=(10, 10), dtype="f8", **options)[:40] = values
    group = zarr.open_group(Store(real_url), mode="r")
    assert [name for name, _ in group.members(max_depth=None)] == ["a", "a/b"]
    np.testing.assert_array_equal(group["a/b"][:], np.vstack([values, np.zeros((10, 30))]))
    assert not zarr.open_group(Store(real_url), mode="w").members()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("size", [100, (8 << 20) + 1])
async def test_of_several_conditional_writes_one_wins(real_url, data, size, monkeypatch):
    store = Store(real_url)
    await store.set_if_not_exists("a", buffer_of(data[:size]))
    # As for a writer that has looked before the first one wrote.
    monkeypatch.setattr("headrace._folders.RemoteFolder.has", lambda *_: False)
    await store.set_if_not_exists("a", buffer_of(bytes(size)))
    is_first = (await store.get("a")).to_bytes() == data[:size]
    assert is_first
    assert [entry.name for entry in headrace.list_files(real_url)] == ["a"]
    assert await store.getsize_prefix("") == size


async def test_a_server_without_conditional_writes_still_keeps_a_value(bucket, caplog):
    bucket.fault = when(lambda request: "if-none-match" in request.headers, refuse(501))
    for content in b"first", b"second":
        await Store(URL).set_if_not_exists("a", buffer_of(content))
    assert bucket.objects == {f"{PATH}/a": b"first"}
    assert "no conditional writes" in caplog.text


@pytest.mark.parametrize("size", [0, 1000, 70_000])
async def test_ranges_are_clamped_as_by_zarrs_own_store(bucket, tmp_path, data, size):
    stock, store = LocalStore(tmp_path), Store(URL)
    for each in stock, store:
        await each.set("a/./b", buffer_of(data[:size]))
    pairs = [(key, part) for part in RANGES for key in ("a//b", "absent", "a", "")]
    expected = contents([await stock.get(key, PROTOTYPE, part) for key, part in pairs])
    assert contents(await store.get_partial_values(PROTOTYPE, pairs)) == expected
    assert contents(store.get_sync(key, byte_range=part) for key, part in pairs) == expected


async def test_listings_and_deletions_go_through_pages_and_keep_to_their_folder(bucket):
    bucket.store.page_size = 2
    keys = [f"a/{number}" for number in range(7)] + ["ab/0"]
    bucket.objects.update({f"{PATH}/{key}": b"xy" for key in keys} | {f"{PATH}2/a": b""})
    bucket.objects[f"{PATH}/a/.headrace-0123456789abcdef.lease"] = b""
    store = Store(f"{URL}/")
    assert [key async for key in store.list()] == keys
    await store.delete_dir("a")
    assert list(bucket.objects) == [f"{PATH}/ab/0", f"{PATH}2/a"]
    await store.clear()
    assert list(bucket.objects) == [f"{PATH}2/a"]


@pytest.mark.parametrize("form", ["zstd", "plain", "shards", "index first", "format 2 zlib"])
def test_a_web_server_is_read_only_and_headrace_decodes(server, tmp_path, host, group_size, form):  # noqa: F811
    group_size(5)
    make(tmp_path / "a", **FORMS[form])
    stock = zarr.open_array(LocalStore(tmp_path / "a"))
    stock[:8, :9] = stock.fill_value or 0
    expected = stock[...]
    upload(tmp_path / "a", server, "/a b")
    url = f"{server.url}/a b?token={SECRET}"
    np.testing.assert_array_equal(host.read(url), expected)
    assert all(request.query == {"token": SECRET} for request in server.log)
    store = Store(url).with_read_only(False)
    assert (store.read_only, store.supports_writes, store.supports_listing) == (True, False, False)
    assert SECRET not in f"{store!r}{store.root}{pickle.dumps(store)}"


@pytest.mark.parametrize("form", ["zstd", "shards"])
@pytest.mark.parametrize(
    ("status", "code"), [(403, "AccessDenied"), (500, "InternalError"), (404, "NoSuchBucket")]
)
async def test_a_refusal_or_a_failure_is_no_missing_chunk(bucket, tmp_path, form, status, code):
    make(tmp_path, **FORMS[form])
    upload(tmp_path, bucket)
    store = Store(URL)
    array = await zarr.api.asynchronous.open_array(store=store)
    bucket.fault = refuse(status, s3_error(status, code).body)
    for call in array.getitem(...), store.get("c/0/0"), store.exists("a"), anext(store.list()):
        with pytest.raises(OSError, match=code):
            await call


@pytest.mark.parametrize(("shards", "requests"), [(None, 2), ((2, 8192), 3)])
def test_a_read_has_many_requests_in_flight(bucket, tmp_path, host, shards, requests):  # noqa: F811
    values = np.random.default_rng(0).random((48, 8192), "f4")
    make(tmp_path, values, chunks=(2 if shards is None else 1, 8192), shards=shards)
    upload(tmp_path, bucket)
    crowds = [Crowd(2, enough=24) for _ in range(requests)]
    turns = {}
    bucket.fault = when(
        is_chunk, lambda r, reply: next(turns.setdefault(r.path, iter(crowds)))(r, reply)
    )
    np.testing.assert_array_equal(host.read(URL), values)
    assert {crowd.peak for crowd in crowds} - {0} == {24}


@pytest.mark.parametrize("turn", [0, 1, 2])
def test_a_shard_that_is_replaced_is_read_from_one_version(bucket, tmp_path, group_size, turn):  # noqa: F811
    group_size(1)
    versions = np.random.default_rng(0).random((2, 3, 8192), "f4")
    versions[1, 0, :999] = 0  # which moves the chunks after it
    for number, values in enumerate(versions):
        make(tmp_path / str(number), values, chunks=(1, 8192), shards=(3, 8192))
    upload(tmp_path / "0", bucket)
    turns = itertools.count()
    bucket.fault = when(
        lambda request: is_chunk(request) and next(turns) == turn,
        lambda *_: upload(tmp_path / "1", bucket),
    )
    np.testing.assert_array_equal(zarr.open_array(Store(URL))[...], versions[1])


async def test_a_value_that_is_replaced_or_deleted_during_a_get_is_read_again(bucket, data):
    store = Store(URL)
    await store.set("a", buffer_of(data[:50_000]))
    bucket.fault = first(1, lambda *_: bucket.objects.store(f"{PATH}/a", data[1:60_000]))
    assert (await store.get("a")).to_bytes() == data[1:60_000]
    bucket.fault = first(1, lambda *_: bucket.objects.clear())
    assert await store.get("a") is None


async def test_no_call_holds_up_the_loop_or_another_call(bucket):
    store, value = Store(URL, durable=False), buffer_of(b"x")
    calls = []
    for key in "abcd":
        calls += [store.get(key), store.exists(key), store.is_empty(key), store.delete(key)]
        calls += [store.set(key, value), store.set_if_not_exists(key, value), store.delete_dir(key)]
    bucket.fault = crowd = Crowd(2, enough=len(calls))
    await asyncio.gather(*calls)
    assert crowd.peak >= len(calls)


def test_stores_are_equal_if_their_urls_and_servers_are(tmp_path):
    with headrace.remote(endpoint="http://127.0.0.1:1"):
        elsewhere = Store(URL)
    assert Store(URL) == Store(f"{URL}/", read_only=True)
    assert Store(URL) not in (elsewhere, Store(f"{URL}2"), Store(tmp_path))
    assert Store(tmp_path) != Store(URL)


def test_a_pickle_has_secrets_only_if_asked(bucket, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    encryption = {"x-amz-server-side-encryption": "AES256"}
    with headrace.remote(endpoint=bucket.url, headers=encryption):
        with headrace.remote(access_key_id="given", secret_access_key=SECRET):
            stores = [Store(URL), Store(URL, pickle_secrets=True).with_read_only(False)]
        with headrace.remote(headers={"Cookie": SECRET}):
            stores.append(Store(URL))
    pickles = list(map(pickle.dumps, stores))
    assert [SECRET.encode() in each for each in pickles] == [False, True, False]
    assert pickle.loads(pickles[0]) == stores[0]
    pickle.loads(pickles[0]).set_sync("here", buffer_of(b""))
    worker = """if True:
        import pickle, sys, zarr.core.buffer.cpu as cpu
        for each in pickle.load(sys.stdin.buffer):
            pickle.loads(each).set_sync("there", cpu.Buffer.from_bytes(b""))"""
    variables = environment(False) | {"AWS_ACCESS_KEY_ID": "own", "AWS_SECRET_ACCESS_KEY": "dummy"}
    command = [sys.executable, "-c", worker]
    done = subprocess.run(command, input=pickle.dumps(pickles), env=variables, capture_output=True)
    assert b"pickle_secrets=True" in done.stderr
    signers = [r.headers["authorization"].split("=")[1].split("/")[0] for r in bucket.log]
    assert signers == ["given", "own", "given"]
    assert all(request.headers.items() >= encryption.items() for request in bucket.log)


@pytest.mark.parametrize("stalled", ["zarr.json", "/c/"])
def test_ctrl_c_ends_a_program_that_waits_for_a_silent_server(bucket, stalled):
    zarr.create_array(Store(URL), data=np.arange(100), chunks=(10,))
    bucket.fault = when(lambda request: stalled in request.path, gate := Gate())
    script = f"import zarr, headrace.zarr as h; zarr.open_array(h.Store({URL!r}), mode='r')[:]"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as program:
        assert gate.reached.wait(60)
        # Python misses a signal that comes just before its main thread falls asleep.
        time.sleep(0.5)
        program.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in program.communicate(timeout=10)[1]
    gate.opened.set()
    assert program.returncode == -signal.SIGINT
