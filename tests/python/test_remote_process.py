"""Memory, Ctrl-C, fork and exit while files are remote."""

import signal
import threading
import time

import numpy as np
import pytest

import headrace
from driver import run_script
from headrace import npy, safetensors
from servers import Faulty
from servers.faults import Stopwatch, after, change, each, first, refuse, silence, when

pytestmark = pytest.mark.usefixtures("isolated")

MIB = 1 << 20


@pytest.fixture
def ctrl_c():
    """A fault that interrupts this thread once, and leaves it waiting."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread, started = threading.get_ident(), time.monotonic()
    yield each(first(1, lambda *_: signal.pthread_kill(thread, signal.SIGINT)), silence)
    signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - started < headrace.settings()["remote_timeout"] / 2


class Repeated:
    """An object of any size that takes no memory."""

    def __init__(self, block, count):
        self.twice, self.size = block * 2, len(block) * count

    def __len__(self):
        return self.size

    def __getitem__(self, bounds):
        start = bounds.start % (len(self.twice) // 2)
        return memoryview(self.twice)[start : start + bounds.stop - bounds.start]


def test_a_tiny_staging_size_is_kept_to(server, url, blob, cuda):
    headrace.configure(staging_size="64KiB", task_size="256KiB")
    source, peaks = cuda.array(bytes(len(blob))), []
    with headrace.open(url) as file, headrace.open("s3://bucket/copy", "w") as copy:
        # The cap applies from the next staged transfer.
        file.read_into(cuda.array(bytes(1)))
        server.fault = lambda *_: peaks.append(headrace.staging_in_use())
        for request in [file.submit_read(source) for _ in range(3)]:
            request.result()
        copy.write(source, 0)
    assert server.objects["/bucket/copy"] == blob
    assert 0 < max(peaks) <= 64 << 10


def test_memory_does_not_grow_with_the_object(server, blob):
    script = """
        import sys, driver, headrace
        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
        headrace.configure(staging_size="4MiB", threads=2)
        buffer = driver.start().array(bytes(2 << 20))
        with headrace.open(sys.argv[1]) as file:
            file.read_ranges(buffer, list(range(0, 4 << 20, 1 << 16)), 1024)
            before = peak()
            # The gaps are small, so all of the object is fetched.
            file.read_ranges(buffer, list(range(0, file.size, 1 << 16)), 1024)
            print(peak() - before, buffer.tobytes()[-1024:].hex())
    """
    server.objects["/large"] = Repeated(blob[: 2 * MIB], 64)
    growth, last = run_script(script, f"{server.url}/large", gpu=True).stdout.split()
    assert bytes.fromhex(last) == blob[2 * MIB - 65536 :][:1024]
    assert int(growth) < 16 * MIB


@pytest.mark.parametrize(
    "call",
    [
        headrace.open,
        lambda url: headrace.open([url, url]),
        lambda url: headrace.read_files([url] * 3, bytearray(1)),
        lambda url: safetensors.load_file(url, "cpu", "numpy"),
        lambda url: npy.load(url, "cpu", "numpy"),
    ],
    ids=["open", "replicas", "read_files", "safetensors", "npy"],
)
def test_ctrl_c_ends_an_open(server, url, ctrl_c, call):
    server.fault = ctrl_c
    with pytest.raises(KeyboardInterrupt):
        call(url)


@pytest.mark.parametrize(
    "call",
    [
        lambda file: file.read_into(bytearray(100), MIB),
        lambda file: file.read_into(bytearray(file.size)),
        lambda file: file.read_ranges(bytearray(2), [MIB, 2 * MIB], 1),
        lambda file: list(file.chunks(MIB, "cpu")),
        lambda file: headrace.read_csv(file, "cpu"),
        lambda file: list(headrace.scan_csv(file, "cpu")),
    ],
    ids=["small", "large", "ranges", "chunks", "read_csv", "scan_csv"],
)
def test_ctrl_c_ends_a_read_and_the_file_stays_usable(server, url, blob, ctrl_c, call):
    buffer = bytearray(len(blob))
    with headrace.open(url) as file:
        server.fault = ctrl_c
        with pytest.raises(KeyboardInterrupt):
            call(file)
        server.fault = None
        file.read_into(buffer)
    assert buffer == blob


def test_ctrl_c_ends_a_read_into_the_gpu_with_a_stream(server, url, blob, ctrl_c, cuda):
    with headrace.open(url) as file:
        server.fault = ctrl_c
        with pytest.raises(KeyboardInterrupt):
            file.submit_read(cuda.array(blob), stream=cuda.stream())


def test_ctrl_c_ends_the_read_of_a_checkpoint(server, ctrl_c):
    safetensors.save_file({"a": np.zeros(MIB, "u1")}, "s3://bucket/a.safetensors")
    server.fault = after(1, ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        safetensors.load_file("s3://bucket/a.safetensors", "cpu", "numpy")


def test_ctrl_c_ends_the_check_that_follows_a_webhdfs_read(server, ctrl_c):
    with headrace.open(f"webhdfs://{server.address}/data.bin") as file:
        server.fault = when(lambda request: request.query["op"] == "GETFILESTATUS", ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            file.read_into(bytearray(100))


def test_ctrl_c_ends_the_pause_before_a_retry(server, url, ctrl_c):
    server.fault = each(refuse(503, Retry_After=60), ctrl_c, change(delay=0))
    with pytest.raises(KeyboardInterrupt):
        headrace.open(url)


@pytest.mark.parametrize("way", ["write", "save"])
def test_ctrl_c_aborts_an_upload(server, blob, data, ctrl_c, way):
    server.fault = when(lambda request: "partNumber" in request.query, ctrl_c)
    url = "s3://bucket/data.bin"
    calls = {
        "write": lambda: headrace.open(url, "w").write(data, 0),
        "save": lambda: npy.save(url, np.frombuffer(data, "u1")),
    }
    with pytest.raises(KeyboardInterrupt):
        calls[way]()
    assert (server.objects["/bucket/data.bin"], server.uploads) == (blob, {})


@pytest.mark.parametrize(
    ("size", "answered"),
    [(100, 0), (9 * MIB, 1), (9 * MIB, 3)],
    ids=["only step", "parts", "last step"],
)
def test_ctrl_c_soon_ends_an_upload_to_a_stalled_server(server, data, ctrl_c, size, answered):
    server.fault = after(answered, each(arrivals := Stopwatch(), ctrl_c))
    with pytest.raises(KeyboardInterrupt):
        headrace.open("s3://bucket/data.bin", "w").write(data[:size], 0)
    assert time.monotonic() - arrivals.times[0] < 3


def test_ctrl_c_soon_ends_a_sharded_save_to_a_stalled_server(server, data, ctrl_c):
    stall = each(arrivals := Stopwatch(), ctrl_c)
    server.fault = when(lambda request: arrivals.times or "partNumber" in request.query, stall)
    tensors = {"a": np.zeros(100, "u1"), "b": np.frombuffer(data, "u1")}
    with pytest.raises(KeyboardInterrupt):
        safetensors.save_file(tensors, "s3://bucket/run/", max_shard_size=1000)
    assert time.monotonic() - arrivals.times[0] < 3


def test_ctrl_c_soon_ends_the_abort_of_a_failed_upload(server, data, ctrl_c):
    stall = each(arrivals := Stopwatch(), ctrl_c)
    server.fault = each(
        when(lambda request: request.method == "PUT", refuse(400)),
        when(lambda request: request.method == "DELETE", stall),
    )
    with pytest.raises(KeyboardInterrupt):
        headrace.open("s3://bucket/data.bin", "w").write(data, 0)
    assert time.monotonic() - arrivals.times[0] < 3


def test_libcurl_is_loaded_only_for_a_url(url, path):
    script = """
        import sys, headrace
        for source in sys.argv[1:]:
            headrace.load(source, "cpu")
            print("libcurl" in open("/proc/self/maps").read())
    """
    assert run_script(script, path, url).stdout == "False\nTrue\n"


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_forked_child_reads_over_connections_of_its_own(server, blob, tmp_path, is_cached):
    script = """
        import os, sys, headrace
        expected = open(sys.argv[1], "rb").read()
        def check(file):
            buffer = bytearray(len(expected))
            file.read_into(buffer)
            assert buffer == expected
        with headrace.remote(credentials=lambda: ("id", "secret"), cache_dir=sys.argv[2]):
            file = headrace.open("s3://bucket/data.bin", headers={"Who": "both"})
            headrace.load("s3://bucket/data.bin", "cpu")
            stuck = headrace.open("s3://bucket/stuck").submit_read(bytearray(1), 1 << 20)
            child = os.fork()
            check(file)
            check(headrace.open("s3://bucket/data.bin", headers={"Who": str(child > 0)}))
        if child == 0:
            check(headrace.open("s3://bucket/data.bin", credentials=lambda: ("new", "secret")))
        else:
            assert os.wait()[1] == 0
            check(file)
    """
    (tmp_path / "expected").write_bytes(blob)
    server.objects["/bucket/stuck"] = blob
    server.fault = when(lambda request: request.path == "/bucket/stuck", after(1, silence))
    run_script(script, tmp_path / "expected", tmp_path / "cache" if is_cached else "")
    parents, childs = (
        {request.connection for request in server.log if request.headers.get("who") == who}
        for who in ("True", "False")
    )
    assert parents
    assert childs
    assert not parents & childs


@pytest.mark.parametrize("gpu", [False, True])
def test_exit_abandons_reads_opens_and_callbacks_that_hang(server, url, gpu):
    script = """
        import sys, threading, time, headrace
        file = headrace.open(sys.argv[1])
        kept = file.submit_read(headrace.load([bytes(file.size)]))
        chunks = file.chunks(1 << 20)
        called = threading.Event()
        def hang():
            called.set()
            time.sleep(600)
        for call in (
            lambda: next(chunks),
            lambda: file.read_into(bytearray(file.size)),
            lambda: headrace.open(sys.argv[1]),
            lambda: headrace.open("s3://bucket/data.bin", credentials=hang),
        ):
            threading.Thread(target=call, daemon=True).start()
        called.wait()
    """
    server.fault = after(1, silence)
    started = time.monotonic()
    assert run_script(script, url, gpu=gpu).stderr == ""
    assert time.monotonic() - started < 25


def test_exit_finishes_a_submitted_save_and_write_whose_keys_come_from_a_callback(server):
    script = """
        import time, driver, headrace
        def fetch():
            time.sleep(0.1)
            return "id", "secret"
        tensors = {name: driver.start().array(name.encode() * 1000) for name in "ab"}
        with headrace.remote(credentials=fetch):
            headrace.safetensors.submit_save(tensors, "s3://bucket/run/", max_shard_size=1000)
            headrace.open("s3://bucket/object", "w").submit_write(b"x" * 9_000_000, 0)
    """
    assert run_script(script, gpu=True).stderr == ""
    tensors = safetensors.load_file("s3://bucket/run/", "cpu", "numpy")
    assert {name: bytes(tensors[name]) for name in tensors} == {"a": b"a" * 1000, "b": b"b" * 1000}
    assert server.objects["/bucket/object"] == b"x" * 9_000_000


def test_exit_reports_a_failed_upload_that_nobody_checked(server):
    server.fault = refuse(403)
    script = "import headrace; kept = headrace.open('s3://bucket/a', 'w').submit_write(b'x', 0)"
    assert run_script(script).stderr.count("403") == 1


@pytest.fixture
def tls_server(isolated, certificates, monkeypatch):
    with Faulty(certificates=certificates) as server:
        server.store.page_size = 1000
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificates / "ca.pem"))
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        yield server


def exit_during(call, server, folder, condition, fault, before=""):
    """Exits while a daemon thread is in the call, once a request has met the condition."""
    script = f"""
        import os, sys, threading, time, headrace
        {before}
        threading.Thread(target=lambda: {call}, daemon=True).start()
        while not os.path.exists(sys.argv[1]):
            time.sleep(0.01)
    """
    server.fault = each(
        when(condition, each(lambda *_: (folder / "go").touch(), fault)),
        when(lambda request: request.method == "DELETE", change(delay=0.02)),
    )
    assert run_script(script, folder / "go").stderr == ""


def test_exit_stops_the_first_open_before_tls_is_torn_down(tls_server, tmp_path):
    # A handler that runs between OpenSSL's and the one from a local read.
    before = (
        "headrace.open(sys.executable).read_into(bytearray(1)); import ctypes; "
        "libc = ctypes.CDLL(None); libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(300_000), None)"
    )
    call = "headrace.open('s3://bucket/a')"
    exit_during(call, tls_server, tmp_path, bool, refuse(500, Connection="close"), before)


def test_exit_lets_a_save_take_its_shards_back(tls_server, tmp_path):
    def is_last_shard(request):
        return request.method == "PUT" and "00002-of" in request.path

    before = "import numpy; tensors = {name: numpy.zeros(1000, 'u1') for name in 'ab'}"
    call = "headrace.safetensors.save_file(tensors, 's3://bucket/run/', max_shard_size=1000)"
    exit_during(call, tls_server, tmp_path, is_last_shard, silence, before)
    assert list(tls_server.objects) == []


def test_ctrl_c_at_the_index_above_spares_the_shards_that_it_may_name(server, ctrl_c):
    server.store.page_size = 1000
    tensors = {name: np.zeros(1000, np.uint8) for name in "ab"}
    safetensors.save_file(tensors, "s3://bucket/run/", max_shard_size=1000)
    old = set(server.objects)
    server.fault = when(lambda request: request.query.get("prefix", "").startswith("model"), ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        safetensors.save_file(tensors, "s3://bucket/run/", max_shard_size=1000)
    assert old < set(server.objects)


def test_a_child_that_is_forked_in_a_save_does_not_go_on_with_it(server):
    script = """
        import errno, os, numpy, headrace
        parent, children = os.getpid(), []
        def fork(*_):
            if not children:
                children.append(os.fork())
        try:
            tensors = {name: numpy.zeros(1000, "u1") for name in "ab"}
            folder = "s3://bucket/run/"
            headrace.safetensors.save_file(tensors, folder, max_shard_size=1000, progress=fork)
        except OSError as error:
            os._exit(error.errno != errno.ECHILD or os.getpid() == parent)
        assert os.wait()[1] == 0
    """
    server.store.page_size = 1000
    server.fault = first(1, change(delay=0.4))
    run_script(script)
    written = [request.path for request in server.log if request.method == "PUT"]
    assert len(written) == len(set(written)) == 4
