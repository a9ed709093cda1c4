"""Reads from servers that behave."""

import array
import asyncio
import base64
import concurrent.futures
import errno
import io
import random

import pytest

import headrace
from driver import eventually, run_script
from servers.faults import Crowd, Gate, change, replace, silence, when

pytestmark = pytest.mark.usefixtures("isolated")

KIB, MIB = 1 << 10, 1 << 20


def spans(server):
    """The ranges that were asked for since the last call."""
    found = sorted(request.range for request in server.log)
    server.log.clear()
    return found


def pick(blob, offsets, sizes):
    return b"".join(blob[at : at + size] for at, size in zip(offsets, sizes, strict=True))


def test_a_read_gives_the_bytes_and_reports_its_route(server, url, blob, guarded, device):
    memory = guarded(len(blob) + 10)
    with headrace.open(url) as file:
        assert (file.size, file.name) == (len(blob), url)
        report = file.read_into(memory.buffer)
        assert file.read_into(memory.buffer, 2**40).nbytes == 0
    assert memory.contents() == blob + memory.FILL * 10
    assert (report.nbytes, report.routes) == (len(blob), {"remote": len(blob)})
    assert (report.requests, report.retries, report.replicas) == (len(server.log) - 1, 0, ())
    assert report.staged_bytes == (len(blob) if device == "cuda" else 0)
    assert any("range requests" in reason for reason in report.reasons)


def test_reads_start_and_end_at_any_byte(url, blob, guarded):
    edges = [0, 1, 16 * KIB - 1, 16 * KIB, 16 * KIB + 1, MIB - 1, MIB, MIB + 1]
    with headrace.open(url) as file:
        for start in edges:
            for end in (edge for edge in edges if edge > start):
                memory = guarded(end - start)
                assert file.read_into(memory.buffer, start).nbytes == end - start
                assert memory.contents() == blob[start:end]
        memory = guarded(5)
        assert file.read_into(memory.buffer, len(blob) - 1).nbytes == 1
        assert memory.contents() == blob[-1:] + memory.FILL * 4


def test_an_open_is_one_get_which_brings_the_first_16_kib(server, url, blob):
    buffer = bytearray(16 * KIB)
    with headrace.open(url) as file:
        assert file.read_into(buffer).requests == 0
    assert buffer == blob[: 16 * KIB]
    assert [(request.method, request.range) for request in server.log] == [("GET", (0, 16 * KIB))]


@pytest.mark.parametrize("size", [0, 1, 16 * KIB - 1, 16 * KIB, 16 * KIB + 1])
@pytest.mark.parametrize("kind", ["server", "nginx"])
def test_empty_and_tiny_objects_are_read(request, kind, size, blob, guarded):
    server = request.getfixturevalue(kind)
    if kind == "nginx":
        (server.root / f"{size}.bin").write_bytes(blob[:size])
    else:
        server.objects[f"/{size}.bin"] = blob[:size]
    memory = guarded(size + 1)
    with headrace.open(f"{server.url}/{size}.bin") as file:
        assert file.size == file.read_into(memory.buffer).nbytes == size
        assert sum(chunk.nbytes for chunk in file.chunks(5000, "cpu")) == size
    assert memory.contents() == blob[:size] + memory.FILL


def test_an_object_past_4_gib_is_read_across_that_line(nginx, blob, guarded):
    with (nginx.root / "sparse.bin").open("wb") as sparse:
        for offset in (2**32 - 500, 5 << 30):
            sparse.seek(offset)
            sparse.write(blob[:1000])
    memory = guarded(2000)
    with headrace.open(f"{nginx.url}/sparse.bin") as file:
        assert file.size == (5 << 30) + 1000
        file.read_ranges(memory.buffer, [5 << 30, 2**32 - 500], 1000)
    assert memory.contents() == blob[:1000] * 2


def test_ranges_within_128_kib_share_a_request(server, url, blob):
    start, buffer = 100_000, bytearray(20)
    with headrace.open(url) as file:
        for gap, count in ((128 * KIB, 1), (128 * KIB + 1, 2)):
            offsets = [start + 10 + gap, start]
            server.log.clear()
            assert file.read_ranges(buffer, offsets, 10).requests == count
            assert buffer == pick(blob, offsets, [10, 10])
        assert spans(server) == [(offset, offset + 10) for offset in sorted(offsets)]
        assert file.read_ranges(buffer, [MIB - 50, MIB + 50], 10).requests == 1
        assert buffer == pick(blob, [MIB - 50, MIB + 50], [10, 10])


@pytest.mark.parametrize("task_size", ["auto", 70_000])
def test_ranges_may_overlap_repeat_be_unsorted_and_pass_the_end(url, blob, guarded, task_size):
    generator = random.Random(1)
    sizes = [generator.choice([0, 1, 777, 40_000]) for _ in range(60)] + [MIB + 5, 9, 9, 100]
    offsets = [generator.randrange(len(blob) - size) for size in sizes[:-3]]
    offsets += [5, 5, len(blob) - 30]
    memory = guarded(sum(sizes))
    with headrace.override(task_size=task_size), headrace.open(url) as file:
        report = file.read_ranges(memory.buffer, offsets, sizes)
    assert memory.contents() == pick(blob, offsets, sizes) + memory.FILL * 70
    assert list(report.sizes) == [*sizes[:-1], 30]
    assert report.routes == {"remote": sum(sizes) - 70}


def test_ranges_go_to_their_places_and_spare_the_bytes_between(url, blob, guarded):
    offsets, places = [2 * MIB, 7, MIB - 20, MIB - 10], [300, 0, 100, 200]
    memory = guarded(400)
    with headrace.open(url) as file:
        file.submit_ranges(memory.buffer, offsets, 50, buf_offsets=places).result()
    expected = bytearray(memory.FILL * 400)
    for offset, place in zip(offsets, places, strict=True):
        expected[place : place + 50] = blob[offset : offset + 50]
    assert memory.contents() == expected


def test_many_tiny_ranges_take_few_requests(url, blob, guarded):
    offsets = random.Random(2).choices(range(len(blob) - 7), k=20_000)
    memory = guarded(7 * len(offsets))
    with headrace.open(url) as file:
        assert file.read_ranges(memory.buffer, offsets, 7).requests <= 4
    assert memory.contents() == pick(blob, offsets, [7] * len(offsets))


def test_offsets_and_sizes_may_be_on_the_gpu(url, blob, cuda):
    def on_gpu(numbers):
        return cuda.array(array.array("q", numbers).tobytes(), shape=(len(numbers),), typestr="<i8")

    offsets, sizes = [2 * MIB + 1, 3, MIB - 100], [5000, 17, 200]
    buffer = cuda.array(bytes(sum(sizes) + 1))
    with headrace.open(url) as file:
        assert file.read_ranges(buffer, on_gpu(offsets), on_gpu(sizes)).sizes is None
        assert buffer.tobytes() == pick(blob, offsets, sizes) + b"\0"
        with pytest.raises((ValueError, OSError), match=r"data\.bin"):
            file.read_ranges(buffer, on_gpu([len(blob) - 1]), 2)


def test_task_size_is_the_size_of_a_request(server, url, blob):
    buffer = bytearray(len(blob))
    with headrace.open(url) as file:
        for task_size in (256 * KIB, 2 * MIB):
            server.log.clear()
            with headrace.override(task_size=task_size):
                file.read_into(buffer)
            starts = range(0, len(blob), task_size)
            assert spans(server) == [(at, min(at + task_size, len(blob))) for at in starts]
    assert buffer == blob


def test_chunks_come_in_order(url, blob, device, cuda):
    def contents(chunk):
        if device == "cpu":
            return bytes(chunk)
        return cuda.download(chunk.__cuda_array_interface__["data"][0], chunk.nbytes)

    with headrace.open(url) as file:
        chunks = file.chunks(400_001, device, offset=9, length=3 * MIB)
        found = [(chunk.offset, contents(chunk), chunk.report.routes) for chunk in chunks]
    assert [offset for offset, _, _ in found] == list(range(9, 9 + 3 * MIB, 400_001))
    assert b"".join(content for _, content, _ in found) == blob[9 : 9 + 3 * MIB]
    assert all(routes == {"remote": len(content)} for _, content, routes in found)


def test_load_takes_a_url_as_text_or_bytes(url, blob, cuda):
    assert bytes(headrace.load(url.encode(), "cpu")) == blob
    buffer = headrace.load(url.replace("http", "HTTP"), "cuda")
    assert cuda.download(buffer.__cuda_array_interface__["data"][0], len(buffer)) == blob
    assert buffer.report.routes == {"remote": len(blob)}


def test_a_submitted_read_outlives_its_file(server, url, blob, guarded):
    memory = guarded(len(blob))
    with headrace.open(url) as file:
        server.fault = gate = Gate()
        request = file.submit_read(memory.buffer)
    assert gate.reached.wait(30)
    with pytest.raises(TimeoutError):
        request.result(0.01)
    gate.opened.set()
    assert request.result().nbytes == request.progress() == len(blob)
    assert memory.contents() == blob


@pytest.mark.usefixtures("small_requests")
def test_a_cancel_does_not_wait_for_a_silent_server(server, url, blob, guarded):
    memory = guarded(len(blob))
    with headrace.open(url) as file:
        server.fault = when(lambda request: request.range[0] >= MIB, silence)
        request = file.submit_read(memory.buffer)
        assert eventually(lambda: request.progress() >= MIB)
        assert request.cancel()
        with pytest.raises(headrace.CancelledError):
            request.result(15)
        assert memory.contents() == blob[:MIB] + memory.FILL * (len(blob) - MIB)
        server.fault = None
        file.read_into(memory.buffer)
    assert memory.contents() == blob


def test_a_silent_server_holds_up_no_other_read(server, url, blob, path):
    with headrace.open(url) as remote, headrace.open(path) as local:
        server.fault = when(lambda request: request.range[0] >= MIB, silence)
        stuck = [remote.submit_read(bytearray(2 * MIB), MIB) for _ in range(6)]
        for file in (local, remote):
            buffer = bytearray(MIB)
            file.submit_read(buffer).result(15)
            assert buffer == blob[:MIB]
        assert all(request.cancel() for request in stuck)


def test_a_submit_with_a_stream_blocks_and_follows_the_streams_work(url, blob, cuda):
    stream, buffer = cuda.stream(), cuda.array(bytes(len(blob)))
    earlier = cuda.array(b"x" * len(blob))
    cuda.hold(stream)
    cuda.copy(buffer.address, earlier.address, len(blob), stream)
    with headrace.open(url) as file, concurrent.futures.ThreadPoolExecutor(1) as pool:
        submit = pool.submit(file.submit_read, buffer, stream=stream)
        was_blocked = not concurrent.futures.wait([submit], 0.1).done
        cuda.release()
        request = submit.result()
        assert buffer.tobytes() == blob
    assert was_blocked
    assert any("blocking" in reason for reason in request.result().reasons)


def test_a_pin_is_refused_and_require_gds_is_an_error(url, blob, cuda):
    buffer = cuda.array(bytes(len(blob)))
    with headrace.open(url) as file:
        assert file.pin().nbytes == 0
        assert file.read_into(buffer).routes == {"remote": len(blob)}
        with headrace.override(require_gds=True):
            assert headrace.explain(file, "cuda").refused
            with pytest.raises(headrace.Error, match="require_gds"):
                file.read_into(buffer)
    assert buffer.tobytes() == blob


def test_explain_plans_a_remote_read_and_moves_nothing(server, url, blob, device):
    plan = headrace.explain(url, device, offset=100)
    assert (plan.nbytes, plan.routes) == (len(blob) - 100, {"remote": len(blob) - 100})
    assert any("on a server" in reason for reason in plan.reasons)
    assert len(server.log) == 1


def test_the_counters_have_a_row_for_the_remote_route(url, blob):
    def counted():
        return sum(row["nbytes"] for row in headrace.stats()["rows"] if row["route"] == "remote")

    before = counted()
    headrace.load(url, "cpu")
    assert counted() - before == len(blob)


def test_read_files_mixes_urls_and_paths(server, url, blob, tmp_path, guarded):
    contents = [blob[i : i + i * 700] for i in range(70)]
    for i, content in enumerate(contents):
        server.objects[f"/{i}"] = content
    (tmp_path / "local").write_bytes(b"local")
    missing = f"{server.url}/missing"
    paths = [*(f"{server.url}/{i}" for i in range(70)), tmp_path / "local", missing, url]
    contents += [b"local", b"", blob]
    memory = guarded(sum(map(len, contents)))
    with pytest.raises(FileNotFoundError) as raised:
        headrace.read_files(paths[-3:], memory.buffer)
    assert raised.value.filename == missing
    assert set(memory.contents()) == set(memory.FILL)
    report = headrace.read_files(paths, memory.buffer, skip_missing=True)
    assert memory.contents() == b"".join(contents)
    assert (report.sizes, report.skipped) == (list(map(len, contents)), [missing])
    assert report.routes == {"remote": report.nbytes - 5, "buffered": 5}


def test_read_files_opens_many_urls_at_once(server):
    for i in range(32):
        server.objects[f"/{i}"] = bytes([i])
    server.fault = crowd = Crowd(1, enough=16)
    buffer = bytearray(32)
    headrace.read_files([f"{server.url}/{i}" for i in range(32)], buffer)
    assert buffer == bytes(range(32))
    assert crowd.peak >= 16


def test_read_files_notices_an_object_that_grows_after_it_was_measured(server, blob):
    server.objects["/a"], server.objects["/b"] = blob[:100_000], b"b"
    server.fault = when(lambda request: request.path == "/a", replace(server, blob[:200_000]))
    with pytest.raises(OSError, match="/a"):
        headrace.read_files([f"{server.url}/a", f"{server.url}/b"], bytearray(300_000))


def test_a_slow_server_gets_more_requests_at_once_than_there_are_threads(server, url, blob):
    with headrace.override(task_size="64KiB", remote_connections=64), headrace.open(url) as file:
        server.fault = crowd = Crowd(2, enough=32)
        buffer = bytearray(len(blob))
        file.read_into(buffer)
    assert buffer == blob
    assert crowd.peak >= 32


def test_small_ranges_behind_a_large_one_take_one_round_trip(server, data):
    server.objects["/large"] = data
    offsets = [MIB, *range(3 * MIB, 9 * MIB, 160 * KIB)]
    sizes = [MIB] + [4 * KIB] * (len(offsets) - 1)
    buffer = bytearray(sum(sizes))
    with headrace.override(remote_connections=128), headrace.open(f"{server.url}/large") as file:
        server.fault = crowd = Crowd(2, enough=len(offsets))
        file.read_ranges(buffer, offsets, sizes)
    assert buffer == pick(data, offsets, sizes)
    assert crowd.peak == len(offsets)


def test_remote_connections_caps_the_requests_in_flight(server, url, blob):
    server.fault = crowd = Crowd(0.02)
    with headrace.override(task_size="128KiB", remote_connections=4):
        assert bytes(headrace.load(url, "cpu")) == blob
    assert crowd.peak <= 4


def test_few_descriptors_mean_few_connections(server, url):
    script = """
        import resource, sys, headrace
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        headrace.configure(threads=2, task_size="64KiB")
        print(headrace.load(sys.argv[1], "cpu").report.retries)
    """
    server.fault = crowd = Crowd(0.02)
    assert run_script(script, url).stdout == "0\n"
    assert crowd.peak <= 8


@pytest.mark.parametrize("scheme", ["url", "tls_url"])
def test_connections_are_kept_for_later_reads_and_opens(nginx, blob, scheme, guarded):
    memory = guarded(len(blob))
    with headrace.override(remote_connections=2), headrace.remote(ca_file=nginx.ca_file):
        for _ in range(8):
            with headrace.open(f"{getattr(nginx, scheme)}/data.bin") as file:
                file.read_into(memory.buffer)
    assert memory.contents() == blob
    records = nginx.requests()
    assert {record.status for record in records} == {206}
    assert len({record.connection for record in records}) <= len(records) / 4


def test_a_server_may_close_each_connection_or_send_chunked_bodies(server, url, blob):
    for fault in (lambda _, reply: reply.headers.update(Connection="close"), change(chunked=True)):
        server.fault = fault
        buffer = headrace.load(url, "cpu")
        assert (bytes(buffer), buffer.report.retries) == (blob, 0)


def test_many_threads_share_a_remote_file(url, blob):
    def read(offset):
        buffer = bytearray(200_001)
        count = file.read_into(buffer, offset).nbytes
        return buffer[:count] == blob[offset : offset + len(buffer)]

    with headrace.open(url) as file, concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(read, range(0, len(blob), 55_555)))


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/a b/é.bin", "/a%20b/%C3%A9.bin"),
        ("/a%20b%2Bc", "/a%20b%2Bc"),
        ("/k=v+w?x=a+b%2F&y=é#part", "/k=v+w?x=a+b%2F&y=%C3%A9"),
    ],
)
def test_a_url_is_encoded_only_where_it_must_be(server, given, sent):
    for path in ("/a b/é.bin", "/a b+c", "/k=v+w"):
        server.objects[path] = b"found"
    assert bytes(headrace.load(server.url + given, "cpu")) == b"found"
    assert [request.target for request in server.log] == [sent]


def test_a_user_and_password_are_sent_as_basic_authentication(server, blob):
    assert bytes(headrace.load(f"http://me:p%40ss@{server.address}/data.bin", "cpu")) == blob
    expected = "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert {request.headers["authorization"] for request in server.log} == {expected}


def test_a_header_carries_a_bearer_token(nginx, blob):
    url = f"{nginx.url}/private/data.bin"
    with pytest.raises(PermissionError, match="401"):
        headrace.open(url)
    with headrace.remote(headers={"Authorization": "Bearer sesame"}):
        assert bytes(headrace.load(url, "cpu")) == blob


def test_blocks_of_options_nest_and_an_open_file_keeps_them(server, url):
    def sent():
        return {name: value for name, value in server.log[-1].headers.items() if len(name) == 1}

    with headrace.remote(headers={"A": "1", "B": "1", "C": "1"}):
        with headrace.remote(headers={"b": "2", "C": None}):
            file = headrace.open(url, headers={"D": ""})
        headrace.open(url).close()
        assert sent() == {"a": "1", "b": "1", "c": "1"}
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(headrace.open, url).result().close()
        assert sent() == {}
    with file:
        file.read_into(bytearray(1), MIB)
    assert sent() == {"a": "1", "b": "2", "d": ""}


def test_each_asyncio_task_has_its_own_options(server, url, blob):
    async def read(name):
        buffer = bytearray(100)
        with headrace.remote(headers={"Task": name}):
            await asyncio.sleep(0)
            with headrace.open(f"{url}?task={name}") as file:
                await file.submit_read(buffer, MIB)
        return buffer

    async def read_both():
        return await asyncio.gather(read("a"), read("b"))

    assert asyncio.run(read_both()) == [blob[MIB : MIB + 100]] * 2
    pairs = {(request.query["task"], request.headers["task"]) for request in server.log}
    assert pairs == {("a", "a"), ("b", "b")}


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"verify": False}, TypeError),
        ({"region": 5}, TypeError),
        ({"credentials": "keys"}, TypeError),
        ({"headers": {"A": 1}}, TypeError),
        ({"headers": {"Range": "bytes=0-1"}}, ValueError),
        ({"headers": {"A": "1\r\nB: 2"}}, ValueError),
        ({"headers": {"A": "1\0"}}, ValueError),
        ({"headers": {"A: 1": "2"}}, ValueError),
        ({"session_token": "a\nb"}, ValueError),
        ({"region": "a/b"}, ValueError),
        ({"endpoint": "nowhere"}, ValueError),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_sent(server, options, error):
    with pytest.raises(error):
        headrace.open("s3://bucket/data.bin", **options)
    assert server.log == []


def test_a_bad_url_or_mode_is_refused_before_anything_is_sent(server, url):
    for bad in ("http://", "s3://bucket", "s3://bucket/", "s3:///key", "s3://a b/key", f"{url}\0"):
        with pytest.raises(ValueError, match=r"URL|bucket|null"):
            headrace.open(bad)
    for mode in ("r+", "w+", "x"):
        with pytest.raises(ValueError, match="mode"):
            headrace.open("s3://bucket/data.bin", mode)
    with pytest.raises(OSError, match="only s3") as raised:
        headrace.open(url, "w")
    assert raised.value.errno == errno.EROFS
    assert server.log == []
    with headrace.open(url) as file, pytest.raises(io.UnsupportedOperation):
        file.write(b"x", 0)
