import asyncio
import contextlib
import errno
import fcntl
import os
import resource
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import cpu, default_buffer_prototype, gpu
from zarr.storage import LocalStore
from zarr.testing.store import StoreTests

import driver
import headrace
from headrace.compat.kvikio import defaults
from headrace.compat.kvikio.zarr import GDSStore
from headrace.zarr import Store

# Zarr's own codecs warn so of a shard's index.
pytestmark = pytest.mark.filterwarnings("ignore:Creating a zarr.buffer.gpu")

SMALL, LARGE = 1000, (5 << 20) + 3
EXT4_IOC_SHUTDOWN, EXT4_GOING_FLAGS_NOLOGFLUSH = 0x8004587D, 2
RANGES = [
    None,
    *(RangeByteRequest(*ends) for ends in [(3, 10), (7, 7), (990, 1 << 23), (1 << 23, 1 << 24)]),
    *(OffsetByteRequest(offset) for offset in (0, 5, 1 << 23)),
    *(SuffixByteRequest(suffix) for suffix in (0, 9, 1 << 23)),
]


@pytest.fixture
def cupy():
    """Also makes Zarr use GPU buffers."""
    if not driver.has_real_gpu():
        pytest.skip("CuPy does not run on the double")
    cupy = pytest.importorskip("cupy")
    with zarr.config.enable_gpu():
        yield cupy


@pytest.fixture(params=["cpu", "cuda:0"])
def place(request):
    """Where Zarr's buffers are, as the counters name it."""
    if request.param != "cpu":
        request.getfixturevalue("cupy")
    return request.param


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def buffer_of(content):
    return default_buffer_prototype().buffer.from_bytes(content)


def contents(buffers):
    return [None if buffer is None else buffer.to_bytes() for buffer in buffers]


def counted(device, direction, field="operations"):
    rows = headrace.stats()["rows"]
    return sum(r[field] for r in rows if (r["device"], r["direction"]) == (device, direction))


@contextlib.contextmanager
def limited(kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


class TestHostBuffers(StoreTests):
    store_cls = Store
    buffer_cls = cpu.Buffer

    async def get(self, store, key):
        return self.buffer_cls.from_bytes((store.root / key).read_bytes())

    async def set(self, store, key, value):
        (store.root / key).parent.mkdir(parents=True, exist_ok=True)
        (store.root / key).write_bytes(value.to_bytes())

    @pytest.fixture
    def store_kwargs(self, tmp_path):
        return {"root": str(tmp_path)}

    def test_store_repr(self, store):
        assert repr(store) == f"headrace.zarr.Store('file://{store.root}')"

    def test_store_supports_writes(self, store):
        assert store.supports_writes

    def test_store_supports_listing(self, store):
        assert store.supports_listing

    async def test_store_supports_partial_writes(self, store):
        assert not store.supports_partial_writes
        with pytest.raises(NotImplementedError, match="atomic"):
            await store.set_partial_values([("key", 0, b"x")])


@pytest.mark.usefixtures("cupy")
class TestGpuBuffers(TestHostBuffers):
    buffer_cls = gpu.Buffer


@pytest.mark.parametrize("size", [0, SMALL, LARGE])
async def test_ranges_are_clamped_as_by_zarrs_own_store(store, place, data, size):
    await store.set("a/b", buffer_of(data[:size]))
    stock, prototype = LocalStore(store.root), default_buffer_prototype()
    pairs = [(key, part) for part in RANGES for key in ("a/b", "absent", "a", "a/b/c")]
    expected = contents([await stock.get(key, cpu.buffer_prototype, part) for key, part in pairs])
    assert expected[0] == data[:size]
    assert contents([await store.get(key, prototype, part) for key, part in pairs]) == expected
    assert contents(await store.get_partial_values(prototype, pairs)) == expected
    [batch] = [batch async for batch in store.get_ranges("a/b", RANGES, prototype=prototype)]
    for numbered in (batch, store.get_ranges_sync("a/b", RANGES, prototype=prototype)):
        assert contents(dict(numbered)[i] for i in range(len(RANGES))) == expected[::4]


async def test_bad_ranges_and_values_are_refused(store):
    prototype = cpu.buffer_prototype
    await store.set("a", buffer_of(b"abc"))
    for part in (RangeByteRequest(2, 1), OffsetByteRequest(-1), SuffixByteRequest(-1)):
        with pytest.raises(ValueError, match="negative or ends before"):
            await store.get_partial_values(prototype, [("absent", None), ("a", part)])
    with pytest.raises(TypeError, match="'a' is a bytes"):
        await store.set("a", b"abc")
    with pytest.raises(ExceptionGroup) as caught:
        await anext(store.get_ranges("absent", [None], prototype=prototype))
    assert caught.group_contains(FileNotFoundError, match="absent")


async def test_a_batch_is_one_transfer_a_file_in_few_descriptors(store, place, data):
    files = 200
    for number in range(files):
        (store.root / str(number)).write_bytes(data[number : number + 30_000])
    wanted = [(number, start) for start in (20_001, 3, 9000) for number in range(files)]
    pairs = [(str(number), RangeByteRequest(start, start + 7)) for number, start in wanted]
    # CUDA opens its own descriptors on first use.
    await store.get("0")
    before = counted(place, "read")
    with limited(resource.RLIMIT_NOFILE, max(map(int, os.listdir("/proc/self/fd"))) + 150):  # noqa: PTH208
        found = await store.get_partial_values(default_buffer_prototype(), pairs)
    assert counted(place, "read") - before == files
    assert contents(found) == [data[sum(at) : sum(at) + 7] for at in wanted]
    arrays = [buffer.as_array_like() for buffer in found]
    assert all((a.ctypes.data if place == "cpu" else a.data.ptr) % 16 == 0 for a in arrays)


@pytest.mark.parametrize("size", [SMALL, LARGE])
async def test_only_large_values_leave_the_loops_thread(store, data, size, monkeypatch):
    for name in ("submit_read", "submit_write") if size == SMALL else ("read_into", "write"):
        monkeypatch.delattr(headrace.File, name)
    await store.set("a", buffer_of(data[:size]))
    assert (await store.get("a")).to_bytes() == data[:size]


@pytest.mark.parametrize("key", ["../outside", "a/../../outside", "{folder}/outside"])
async def test_keys_cannot_leave_the_root(tmp_path, key):
    key, store, value = key.format(folder=tmp_path), Store(tmp_path / "root"), buffer_of(b"new")
    (tmp_path / "outside").write_bytes(b"old")
    for call in (
        *(store.get, store.exists, store.getsize, store.delete, store.delete_dir),
        *(store.get_sync, store.delete_sync, store.list_dir, store.list_prefix),
        lambda key: store.get_partial_values(cpu.buffer_prototype, [(key, None)]),
        lambda key: store.set(key, value),
        lambda key: store.set_sync(key, value),
        lambda key: store.set_if_not_exists(key, value),
    ):
        with pytest.raises(ValueError, match="outside the store"):
            await call(key)
    with pytest.raises(ValueError, match="own folder"):
        await store.set(".", value)
    assert (tmp_path / "outside").read_bytes() == b"old"


async def test_a_write_is_unseen_until_it_commits_and_can_be_cancelled(store, cuda, data):
    await store.set("a", buffer_of(b"old"))
    value, on_gpu = buffer_of(data[:SMALL]), cuda.array(data[:SMALL])
    value.as_array_like = lambda: on_gpu
    cuda.hold()
    writing = asyncio.create_task(store.set("a", value))
    await asyncio.sleep(0)
    temporary = store.root / ".headrace-0badc0de-0badc0de-1-2-3fa9c1d07b52.tmp"
    temporary.touch()
    assert (await store.get("a")).to_bytes() == b"old"
    for keys in (store.list(), store.list_dir(""), store.list_prefix("")):
        assert [key async for key in keys] == ["a"]
    with pytest.raises(ValueError, match="temporary"):
        await store.set(temporary.name, buffer_of(b"x"))
    temporary.unlink()
    writing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await writing
    # It waits for its turn, which shows that the cancelled write is over.
    await store.set("a", await store.get("a"))
    assert [path.read_bytes() for path in store.root.iterdir()] == [b"old"]


@pytest.mark.parametrize("size", [SMALL, LARGE])
async def test_a_failed_write_leaves_the_old_value_and_nothing_else(store, data, size):
    await store.set("a", buffer_of(b"old"))
    too_large = os.strerror(errno.EFBIG)
    with limited(resource.RLIMIT_FSIZE, 100), pytest.raises(OSError, match=too_large):
        await store.set("a", buffer_of(data[:size]))
    assert [path.read_bytes() for path in store.root.iterdir()] == [b"old"]


def test_a_value_is_whole_after_a_power_cut(tmp_path, data):
    image, root = tmp_path / "image", tmp_path / "mounted"
    root.mkdir()
    image.touch()
    os.truncate(image, 32 << 20)
    mount = ["mount", "-oloop", image, root]
    try:
        for command in ["mkfs.ext4", "-q", "-b4096", image], mount:
            subprocess.run(command, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("an ext4 image cannot be made and mounted here")
    try:
        for value in data[1:4_400_001], data[:4_400_000]:
            Store(root).set_sync("a", buffer_of(value))
        with (root / "other").open("wb") as other:
            # The journal is committed, as it is every few seconds, and then the writes end.
            os.fsync(other.fileno())
            fcntl.ioctl(other, EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH))
        for command in ["umount", root], mount:
            subprocess.run(command, check=True)
        assert (root / "a").read_bytes() == data[:4_400_000]
    finally:
        subprocess.run(["umount", root], check=True)


async def test_a_url_that_cannot_be_read_is_refused_and_makes_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for url in "ftp://host/a", "zip::s3://bucket/a", Path("s3://bucket/a"):
        with pytest.raises(ValueError, match="is a URL"):
            Store(url)
    with pytest.raises(ValueError, match="is a URL"):
        await Store(tmp_path).move("s3://bucket/a")
    assert list(tmp_path.iterdir()) == []


async def test_a_kill_in_a_write_leaves_the_old_value_and_the_next_write_nothing_else(mount):
    store = Store(mount().path)
    await store.set("a", buffer_of(b"old"))
    script = """if True:
        import resource, signal, sys, zarr.core.buffer.cpu as cpu, headrace.zarr
        store = headrace.zarr.Store(sys.argv[1])
        store.get_sync("a")
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        store.set_sync("a", cpu.Buffer.from_bytes(bytes(1000)))
    """
    command = [sys.executable, "-c", script, store.root]
    assert subprocess.run(command, env=driver.environment(False)).returncode == -signal.SIGXFSZ
    assert sorted(path.stat().st_size for path in store.root.iterdir()) in ([0, 3], [3, 100])
    assert [key async for key in store.list()] == ["a"]
    await store.set("b", buffer_of(b"new"))
    assert sorted(path.name for path in store.root.iterdir()) == ["a", "b"]


async def test_one_of_many_exclusive_writers_wins_whole(store, place, data):
    offers = [data[number : number + (1 << 20)] for number in range(6)]
    await store.get("a")
    await asyncio.gather(*(store.set_if_not_exists("a", buffer_of(offer)) for offer in offers))
    [path] = store.root.iterdir()
    assert path.read_bytes() in offers


async def test_a_new_file_has_the_umasks_mode(store):
    before = os.umask(0o027)
    try:
        await store.set("a", buffer_of(b"x"))
    finally:
        os.umask(before)
    assert (store.root / "a").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("shards", [None, (256, 1024)])
def test_arrays_make_the_round_trip(store, place, shards):
    expected = np.arange(1, 1 + (1 << 19), dtype="float32").reshape(512, 1024)
    to_place, to_host = np.asarray, np.asarray
    if place != "cpu":
        to_place, to_host = sys.modules["cupy"].asarray, sys.modules["cupy"].asnumpy
    layout = {"chunks": (128, 256), "shards": shards, "compressors": None}
    # Zarr's search for empty chunks would have CuPy compile kernels for seconds.
    config = {"write_empty_chunks": True}
    array = zarr.create_array(store, shape=expected.shape, dtype="f4", config=config, **layout)
    written, read = counted(place, "write", "nbytes"), counted(place, "read", "nbytes")
    array[:] = to_place(expected)
    array = zarr.open_array(Store(store.root, read_only=True), mode="r")
    assert (to_host(array[:]) == expected).all()
    assert counted(place, "write", "nbytes") - written >= expected.nbytes
    assert counted(place, "read", "nbytes") - read >= expected.nbytes
    assert (to_host(array[100:300, 250:520]) == expected[100:300, 250:520]).all()
    assert (to_host(zarr.open_array(store.root, mode="r")[:]) == expected).all()


async def test_transfers_follow_the_current_stream_and_leave_the_loop_free(store, cupy, cuda):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        # Each step runs once first, since allocating or loading a kernel may wait for the stream.
        array = cupy.zeros(SMALL, "B")
        await store.set("a", gpu.Buffer(array))
        await store.get("a")
        cuda.hold(stream.ptr)
        array.data.memset_async(7, SMALL, stream)
        both = asyncio.gather(store.set("b", gpu.Buffer(array)), store.get("a"))
        await asyncio.sleep(0.05)
        was_early = both.done() or (store.root / "b").exists()
        cuda.release()
        _, found = await both
    assert not was_early
    assert (store.root / "b").read_bytes() == b"\x07" * SMALL
    assert found.to_bytes() == bytes(SMALL)


async def test_kvikios_name_is_the_same_store(tmp_path):
    store, before = await GDSStore.open(tmp_path), counted("cpu", "write")
    await store.set("a", buffer_of(b"abc"))
    assert counted("cpu", "write") == before + 1
    assert (await store.get("a", byte_range=SuffixByteRequest(2))).to_bytes() == b"bc"
    assert repr(store) == f"GDSStore('file://{tmp_path}')"


@pytest.mark.parametrize("is_direct", [False, True])
async def test_kvikios_store_follows_its_settings(cold_path, is_direct):
    def direct_bytes():
        return sum(row["nbytes"] for row in headrace.stats()["rows"] if row["route"] == "odirect")

    before = direct_bytes()
    with defaults.set("auto_direct_io_read", is_direct):
        await GDSStore(cold_path.parent).get(cold_path.name)
    assert (direct_bytes() > before) == is_direct
