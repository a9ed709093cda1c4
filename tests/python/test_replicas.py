"""One file from several places."""

import os
import random
import weakref

import numpy as np
import pytest

import headrace
from driver import eventually
from servers.faults import Gate, after, change, ignore_range, refuse, silence
from tables import to_arrow

pytestmark = pytest.mark.usefixtures("isolated")

KIB, MIB = 1 << 10, 1 << 20


@pytest.fixture
def urls(server, other_server, data):
    server.objects["/large"] = other_server.objects["/large"] = data
    return [f"{server.url}/large", f"{other_server.url}/large"]


def read_all(file, content):
    buffer = bytearray(len(content))
    report = file.read_into(buffer)
    assert buffer == content
    assert sum(report.replicas) == sum(report.routes.values()) == len(content)
    return report


def why_dropped(report):
    return "".join(reason for reason in report.reasons if "dropped" in reason)


def test_the_report_gives_the_bytes_from_each(urls, path, data, guarded):
    memory = guarded(len(data) + 3)
    with headrace.open([path, urls[0], data, urls[1]]) as file:
        assert (file.size, file.name) == (len(data), str(path))
        report = file.read_into(memory.buffer, 2)
    assert memory.contents() == data[2:] + memory.FILL * 5
    disk, one, in_memory, other = report.replicas
    routes = {"buffered": disk, "remote": one + other, "memory": in_memory}
    assert report.routes == {route: count for route, count in routes.items() if count}
    assert report.nbytes == sum(report.replicas) == len(data) - 2
    assert not why_dropped(report)


@pytest.mark.parametrize("kinds", ["memory", "disk", "url", "memory disk url"])
def test_ranges_come_from_each_kind(urls, path, data, guarded, kinds):
    places = {"memory": data, "disk": path, "url": urls[0]}
    generator = random.Random(3)
    sizes = [generator.choice([0, 3, 5000]) for _ in range(300)] + [2 * MIB, 9, 9]
    offsets = [generator.randrange(len(data) - size) for size in sizes[:-2]] + [77, 77]
    memory = guarded(sum(sizes))
    with headrace.open([places[kind] for kind in kinds.split()]) as file:
        report = file.submit_ranges(memory.buffer, offsets, sizes).result()
    expected = b"".join(data[at : at + size] for at, size in zip(offsets, sizes, strict=True))
    assert memory.contents() == expected
    assert sum(report.replicas) == sum(report.routes.values()) == sum(sizes)


def test_a_read_of_one_chunk_prefers_memory_and_then_a_disk(urls, path, data):
    for places, route in (([urls[0], path, data], "memory"), ([urls[0], path], "buffered")):
        with headrace.open(places) as file:
            assert headrace.explain(file, "cpu", size=100).routes == {route: 100}
            for offset in range(0, 8 * MIB, MIB):
                buffer = bytearray(MIB)
                assert file.read_into(buffer, offset).routes == {route: MIB}
                assert buffer == data[offset : offset + MIB]


def test_load_chunks_and_csv_take_replicas(server, urls, path, data, device, tmp_path):
    assert bytes(headrace.load((path, *urls), "cpu")) == data
    with headrace.open([*urls, path]) as file:
        assert b"".join(map(bytes, file.chunks(2_500_001, "cpu"))) == data
    text = server.objects["/a.csv"] = b"n\n" + b"".join(b"%d\n" % n for n in range(9000))
    (tmp_path / "a.csv").write_bytes(text)
    places = [tmp_path / "a.csv", f"{server.url}/a.csv"]
    assert len(headrace.read_csv(places, device)) == 18000
    with headrace.open(places) as file:
        table = headrace.read_csv(file, device)
    assert to_arrow(table)["n"].to_pylist() == list(range(9000))
    assert len(table.report.replicas) == 2


@pytest.mark.parametrize("size", [0, 1])
def test_replicas_may_be_empty_or_tiny(server, url, path, size):
    content = server.objects["/data.bin"] = b"x" * size
    path.write_bytes(content)
    assert bytes(headrace.load([content, path, url], "cpu")) == content


def test_the_faster_server_takes_the_larger_share(server, other_server, urls, data):
    content = server.objects["/large"] = other_server.objects["/large"] = data * 4
    with headrace.open(urls) as file:
        server.total_rate, other_server.total_rate = 12e6, 60e6
        slow, fast = read_all(file, content).replicas
    assert fast > 1.5 * slow > 0


def test_a_crawling_server_does_not_hold_up_the_others(server, urls, data):
    buffer = bytearray(len(data))
    with headrace.open(urls) as file:
        server.total_rate = 50e3
        request = file.submit_read(buffer)
        eventually(request.done)
        request.cancel()
        request.result()
    assert buffer == data


def test_small_reads_avoid_a_server_that_is_known_to_be_slow(server, urls, data):
    with headrace.open(urls) as file:
        server.total_rate = 1.5e6
        shares = [read_all(file, data[:MIB]).replicas for _ in range(4)]
    assert shares[2:] == [(0, MIB)] * 2


def test_small_reads_take_replicas_of_one_kind_in_turn(urls, data):
    with headrace.open(urls) as file:
        shares = {read_all(file, data[:50_000]).replicas for _ in range(2)}
    assert shares == {(50_000, 0), (0, 50_000)}


def test_all_servers_are_asked_at_the_same_time(server, other_server, urls, data):
    buffer = bytearray(len(data))
    with headrace.open(urls) as file:
        gates = server.fault, other_server.fault = Gate(), Gate()
        request = file.submit_read(buffer)
        assert all(gate.reached.wait(10) for gate in gates)
        for gate in gates:
            gate.opened.set()
        request.result()
    assert buffer == data


def test_replicas_of_another_size_are_refused(urls, path, data):
    for places in ([path, data[:-1]], [data + b"x", urls[0]], [data, path, b""]):
        with pytest.raises(ValueError, match="differ in size"):
            headrace.open(places)


@pytest.mark.parametrize("at", [0, 64 * KIB - 1, -64 * KIB, -1])
def test_replicas_that_differ_in_a_sample_are_refused(urls, path, data, at):
    other = bytearray(data)
    other[at] ^= 1
    for place in (urls[0], path):
        with pytest.raises(ValueError, match=rf"differ at byte {at % len(data)}\b"):
            headrace.open([place, data, other])


def test_samples_cover_the_middle_and_the_caller_vouches_for_the_rest(data):
    other = bytearray(data)
    other[100 * KIB] ^= 1
    headrace.open([data, other]).close()
    other[4 * MIB : 6 * MIB] = bytes(2 * MIB)
    with pytest.raises(ValueError, match="differ at byte"):
        headrace.open([data, other])


def test_bad_lists_are_refused(path, data, cuda):
    assert len(headrace.load([path] * 16, "cpu").report.replicas) == 16
    for places, words in (([], "1 to 16"), ([path] * 17, "1 to 16"), ([cuda.array(b"x")], "GPU")):
        with pytest.raises(ValueError, match=words):
            headrace.open(places)
    for place in (None, 3, [path]):
        with pytest.raises(TypeError):
            headrace.open([path, place])
    with pytest.raises(ValueError, match="mode"):
        headrace.open([path], "r+")
    with headrace.open([path]) as file, pytest.raises(OSError, match="not open for writing"):
        file.write(b"x", 0)
    with pytest.raises(TypeError):
        headrace.safetensors.load_file([path], "cpu", "numpy")
    assert path.read_bytes() == data


def test_one_that_cannot_be_opened_stays_out(server, urls, dead_url, tmp_path, data):
    absent = [tmp_path / "missing", f"{server.url}/missing", dead_url, tmp_path]
    with headrace.override(remote_retries=0):
        with pytest.raises(OSError, match="replica"):
            headrace.open(absent)
        file = headrace.open([*absent[:2], urls[1], *absent[2:]])
    server.objects["/missing"] = data
    with file:
        report = read_all(file, data)
    assert report.replicas == (0, 0, len(data), 0, 0)
    assert why_dropped(report)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (refuse(404), "404"),
        (change(cut_after=70_001), "bytes"),
        (lambda request, reply: reply.headers.update(ETag='"new"'), "has changed"),
    ],
)
def test_a_failing_server_is_dropped(server, other_server, urls, data, guarded, fault, words):
    memory = guarded(len(data))
    with headrace.override(remote_retries=0), headrace.open(urls) as file:
        server.fault, other_server.fault = fault, change(delay=0.02)
        report = file.read_into(memory.buffer)
        assert memory.contents() == data
        assert sum(report.replicas) == len(data)
        assert report.routes == {"remote": len(data)}
        assert urls[0] in why_dropped(report)
        assert words in why_dropped(report)
        server.fault = None
        report = read_all(file, data)
    assert report.replicas == (0, len(data))
    assert "earlier read" in why_dropped(report)


def test_a_dropped_one_is_tried_again_when_no_other_is_left(server, other_server, urls, data):
    with headrace.open(urls) as file:
        server.fault = refuse(404)
        assert read_all(file, data).replicas == (0, len(data))
        server.fault, other_server.fault = None, refuse(404)
        assert read_all(file, data).replicas == (len(data), 0)
        server.fault = refuse(404)
        with pytest.raises(FileNotFoundError, match="replica"):
            file.read_into(bytearray(len(data)))
        server.fault = other_server.fault = None
        read_all(file, data)


def test_a_stalled_or_throttling_server_loses_its_chunks(server, other_server, urls, data, cuda):
    buffers = [cuda.array(bytes(len(data))) for _ in range(2)]
    server.objects["/throttled"] = data
    faults = {
        "/large": change(stall_after=70_001),
        "/throttled": refuse(503, Retry_After=60),
    }
    files = [headrace.open([server.url + path, urls[1]]) for path in faults]
    server.fault = lambda request, reply: faults[request.path](request, reply)
    other_server.fault = change(delay=0.02)
    requests = [file.submit_read(buffer) for file, buffer in zip(files, buffers, strict=True)]
    for request, buffer in zip(requests, buffers, strict=True):
        assert "it is silent or too slow" in why_dropped(request.result(15))
        assert buffer.tobytes() == data


def test_the_last_server_may_take_longer_than_a_second(server, other_server, urls, data):
    with headrace.open(urls) as file:
        server.fault = refuse(404)
        read_all(file, data)
        other_server.fault = change(delay=1.1)
        buffer = bytearray(100)
        file.submit_read(buffer, MIB).result(15)
    assert buffer == data[MIB : MIB + 100]


def test_a_shortened_local_copy_is_dropped(urls, path, data, guarded):
    memory = guarded(len(data))
    with headrace.open([path, urls[0]]) as file:
        os.truncate(path, 100)
        report = file.read_into(memory.buffer)
    assert memory.contents() == data
    assert (report.routes, report.replicas) == ({"remote": len(data)}, (0, len(data)))
    assert str(path) in why_dropped(report)


def test_a_server_that_ignores_ranges_is_the_last_resort(server, other_server, urls, data):
    server.fault = ignore_range(server)
    with headrace.open(urls) as file:
        assert read_all(file, data).replicas == (0, len(data))
        other_server.fault = refuse(404)
        assert read_all(file, data).replicas == (len(data), 0)


@pytest.mark.usefixtures("small_requests")
def test_a_webhdfs_replica_that_goes_down_midway_is_dropped(server, other_server, urls, data):
    places = [f"webhdfs://{server.address}/large", urls[1]]
    with headrace.override(remote_retries=0, remote_connections=1), headrace.open(places) as file:
        server.fault, other_server.fault = after(2, refuse(500)), change(delay=0.01)
        assert why_dropped(read_all(file, data))


def test_a_webhdfs_replica_that_has_changed_is_dropped(server, other_server, urls, data):
    with headrace.open([f"webhdfs://{server.address}/large", urls[1]]) as file:
        server.objects["/large"] = data[::-1]
        other_server.fault = change(delay=0.01)
        assert "has changed" in why_dropped(read_all(file, data))


def test_a_read_from_silent_replicas_can_be_cancelled(server, other_server, urls, data):
    with headrace.open(urls) as file:
        server.fault = other_server.fault = silence
        request = file.submit_read(bytearray(len(data)))
        assert request.cancel()
        with pytest.raises(headrace.CancelledError):
            request.result(15)


def test_memory_is_kept_until_the_file_and_its_reads_are_done(data, cuda):
    replica = np.frombuffer(data, "u1").copy()
    alive, buffer = weakref.ref(replica), cuda.array(bytes(len(data)))
    with headrace.open([replica]) as file:
        del replica
        cuda.hold()
        request = file.submit_read(buffer)
    assert alive() is not None
    cuda.release()
    assert request.result().routes == {"memory": len(data)}
    assert buffer.tobytes() == data
    del request
    assert eventually(lambda: alive() is None)


def test_memory_cannot_be_resized_until_a_close_or_a_failed_open():
    replica = bytearray(b"abc")
    with headrace.open([replica]), pytest.raises(BufferError):
        replica.clear()
    replica += b"d"
    with pytest.raises(ValueError, match="differ"):
        headrace.open([replica, b"abce"])
    replica.clear()
