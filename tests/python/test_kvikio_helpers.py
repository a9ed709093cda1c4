"""KvikIO's smaller parts: NumPy helpers, page cache, registration, statistics and utilities."""

import json
import mmap
import os
import pickle
import weakref

import numpy as np
import pytest

import headrace.compat.kvikio as kvikio
from headrace.compat.kvikio import _page_cache, _tally, utils
from headrace.compat.kvikio.numpy import LikeWrapper, fromfile, tofile
from kvikio_support import untouched  # noqa: F401


def test_arrays_go_to_a_file_in_c_order_and_come_back(tmp_path):
    path, array = tmp_path / "a", np.arange(24, dtype="i2").reshape(4, 6).T
    tofile(array, path)
    assert path.read_bytes() == array.tobytes()
    with path.open("rb") as file:
        assert fromfile(file, "i2", 99, offset=6).tolist() == array.ravel()[3:].tolist()
    routed = np.fromfile(path, dtype="i2", count=2, like=LikeWrapper(array))
    assert routed.tolist() == [0, 6]


def test_a_refused_array_leaves_the_file_as_it_was(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"data")
    with pytest.raises(ValueError, match="Python objects"):
        tofile(np.empty(1, object), path)
    with pytest.raises(ValueError, match="offset 5"):
        fromfile(path, offset=5)
    with pytest.raises(NotImplementedError, match="sep"):
        fromfile(path, sep=",")
    with pytest.raises(FileNotFoundError):
        fromfile(tmp_path / "absent")
    assert path.read_bytes() == b"data"


def test_pages_are_counted_and_dropped(cold_path, data):
    page = mmap.PAGESIZE
    pages = -(-len(data) // page)
    cold_path.read_bytes()
    assert kvikio.get_page_cache_info(cold_path) == (pages, pages)
    assert kvikio.get_page_cache_info(str(cold_path), page - 1, 2) == (2, 2)
    assert kvikio.get_page_cache_info(cold_path, len(data)) == (0, 0)
    with cold_path.open("rb") as file:
        kvikio.drop_file_page_cache(file)
        assert kvikio.get_page_cache_info(file.fileno()) == (0, pages)


@pytest.mark.parametrize("call", [kvikio.get_page_cache_info, kvikio.drop_file_page_cache])
def test_the_page_cache_calls_want_a_file(call, tmp_path):
    with pytest.raises(ValueError, match="not float"):
        call(1.5)
    with pytest.raises(RuntimeError, match="No such file"):
        call(tmp_path / "absent")


def test_the_system_cache_is_dropped_through_its_control_file(monkeypatch, tmp_path):
    syncs, control = [], tmp_path / "vm" / "drop_caches"
    monkeypatch.setattr(_page_cache, "_DROP_CACHES", control)
    monkeypatch.setattr(os, "sync", lambda: syncs.append(True))
    assert kvikio.drop_system_page_cache() is False
    control.parent.mkdir()
    assert kvikio.drop_system_page_cache() is True
    assert control.read_text() == "3"
    with pytest.warns(FutureWarning, match="drop_system_page_cache"):
        assert kvikio.clear_page_cache(False, clear_dirty_pages=False) is True
    assert (control.read_text(), syncs) == ("1", [True])


def test_registered_memory_is_kept_until_any_part_is_deregistered(cuda):
    array = cuda.array(bytes(4096))
    part = cuda.array(b"x", data=(array.address + 100, False))
    alive = weakref.ref(array)
    kvikio.memory_register(array)
    del array
    assert alive() is not None
    kvikio.memory_deregister(part)
    assert alive() is None
    with pytest.raises(RuntimeError, match="only GPU memory"):
        kvikio.memory_register(bytearray(8))
    assert kvikio.bounce_buffer_free() == 0


def test_a_monitor_counts_each_call_once(tmp_path):
    file = kvikio.CuFile(tmp_path / "a", "w+")
    file.write(bytes(7))
    with kvikio.SummaryMonitor() as monitor:
        file.pwrite(bytes(1000)).get()
        first = monitor.get()
        file.read(bytearray(100), 60)
        kvikio.Mmap(tmp_path / "a").read(bytearray(5), 5)
        with pytest.raises(RuntimeError, match="EOF"):
            file.read(bytearray(2000))
    file.write(bytes(7))
    summary = monitor.get()
    assert summary == monitor.get()
    assert (summary.num_ops, summary.num_writes, summary.num_errors) == (4, 1, 1)
    assert (summary.bytes_requested, summary.bytes_read, summary.bytes_written) == (3065, 65, 1000)
    assert 0 < summary.busy_ns <= min(summary.total_duration_ns, summary.wall_ns)
    later = monitor.since(first)
    assert (later.start_unix_ns, later.num_ops, later.bytes_written) == (first.end_unix_ns, 3, 0)
    assert later.by_backend["MMAP"]["bytes_transferred"] == 5
    assert "4 (3 read, 1 write)" in str(summary)
    assert json.loads(summary.to_json())["bytes_transferred"] == 1065
    assert kvikio.Summary.deserialize(summary.serialize()) == summary
    assert pickle.loads(pickle.dumps(summary)) == summary
    with pytest.raises(ValueError, match="not a serialized"):
        kvikio.Summary.deserialize(b"[]")


def test_a_pending_transfer_is_busy_but_not_yet_counted(tmp_path, cuda):
    stream, monitor = cuda.stream(), kvikio.SummaryMonitor()
    array, file = cuda.array(b"data", stream=stream), kvikio.CuFile(tmp_path / "a", "w")
    cuda.hold(stream)
    future = file.raw_write_async(array, stream)
    file.write(b"more!", file_offset=4)
    during = monitor.get()
    assert (during.num_ops, during.bytes_written) == (1, 5)
    assert during.busy_ns > during.total_duration_ns
    cuda.release()
    future.check_bytes_done()
    assert monitor.since(during).bytes_written == 4
    monitor.reset()
    assert monitor.get().num_ops == 0
    with pytest.raises(ValueError, match="earlier reading"):
        monitor.since(during)
    counting = len(_tally.tallies)
    del monitor
    assert len(_tally.tallies) == counting - 1


def test_the_decorators():
    calls = []
    once = utils.call_once(lambda value: calls.append(value) or value)
    assert (once(1), once(2), calls) == (1, 1, [1])
    old = kvikio.kvikio_deprecation_notice("Use new.", since="1.0")(abs)
    with pytest.warns(FutureWarning, match="Use new"):
        assert old(-1) == 1
    assert old.__doc__.startswith(".. deprecated:: 1.0 Use new.")
    with pytest.warns(FutureWarning, match=r"since 1\.0"):
        utils.kvikio_deprecate_module(since="1.0")


def test_a_codec_must_encode_and_decode():
    pytest.importorskip("numcodecs")
    from headrace.compat.kvikio.numcodecs import CudaCodec

    assert CudaCodec.__abstractmethods__ == {"encode", "decode"}
