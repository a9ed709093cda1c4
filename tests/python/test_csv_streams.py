"""Scans as Arrow streams."""

import ctypes
import gc
import io

import numpy as np
import pyarrow as pa
import pytest

import headrace
from driver import run_script
from tables import DEVICES, ArrowDeviceArray, capsule_address

TEXT = b"n,s\n" + b"".join(b"%d,x%d\n" % (i, i) for i in range(500))


def scan(device="cpu", text=TEXT, **options):
    return headrace.scan_csv(io.BytesIO(text), device, batch_bytes=1000, **options)


@pytest.mark.parametrize("device", DEVICES)
def test_other_libraries_consume_a_scan(cuda, device):
    import duckdb
    import polars

    assert pa.table(scan(device))["s"].to_pylist() == [f"x{i}" for i in range(500)]
    assert polars.DataFrame(scan(device))["n"].to_list() == list(range(500))
    batches = scan(device)  # noqa: F841 (DuckDB finds it by its name)
    assert duckdb.sql("SELECT sum(n), max(s) FROM batches").fetchall() == [(124750, "x99")]


def test_a_stream_is_lazy_and_outlives_its_scan():
    source = scan()
    first = len(next(source))
    reader = pa.RecordBatchReader.from_stream(source)
    del source
    gc.collect()
    assert reader.read_next_batch()["n"][0].as_py() == first
    assert 0 < len(reader.read_all()) < 500 - first


def test_a_scan_that_has_been_read_is_not_taken_for_an_empty_one():
    for use in (pa.table, list, headrace.CsvScan.close):
        source = scan()
        use(source)
        with pytest.raises(pa.ArrowInvalid, match="start another"):
            pa.table(source)
    assert pa.table(scan(text=b"a,b\n")).to_pydict() == {"a": [], "b": []}


def test_faults_and_warnings_reach_a_streams_consumer():
    with pytest.raises(pa.ArrowInvalid, match=r"line 502, column 1 \('n'\): '0.5'"):
        pa.table(scan(text=TEXT + b"0.5,x\n", sample_bytes=1))
    with pytest.warns(UserWarning, match="set quote"):
        assert len(pa.table(scan(text=TEXT + b'1,"x\n2,y"\n', sample_bytes=1))) == 501


@pytest.mark.parametrize("ending", ["pass", "scan.close()"])
def test_a_consumer_that_is_still_reading_ahead_holds_nothing_up(ending):
    script = f"""
        import time, headrace, pyarrow, pyarrow.dataset
        class Slow:
            def read(self, size):
                time.sleep(0.01)
                return b"1,x\\n" * (min(size, 2**18) // 4)
        scan = headrace.scan_csv(Slow(), batch_bytes="4MiB")
        reader = pyarrow.RecordBatchReader.from_stream(scan)
        print(len(pyarrow.dataset.Scanner.from_batches(reader).head(1)))
        {ending}
    """
    assert run_script(script).stdout == "1\n"


def test_a_stream_that_waits_for_a_silent_file_object_holds_up_neither_close_nor_exit():
    script = """
        import atexit, threading, time, pyarrow
        atexit.register(lambda: print(len(pyarrow.table(headrace.scan_csv(b"a\\n1\\n")))))
        import headrace
        class Silent:
            left = 2**20
            def read(self, size):
                if self.left <= 0:
                    is_waiting.set()
                    time.sleep(1000)
                self.left -= size
                return b"1,x\\n" * (size // 4)
        is_waiting = threading.Event()
        scan = headrace.scan_csv(Silent())
        threading.Thread(target=pyarrow.table, args=[scan], daemon=True).start()
        is_waiting.wait()
        scan.close()
    """
    assert run_script(script).stdout == "1\n"


class DeviceStream(ctypes.Structure):
    _fields_ = [
        ("device_type", ctypes.c_int32),
        ("get_schema", ctypes.c_void_p),
        ("get_next", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)),
    ]


@pytest.mark.parametrize("make", [lambda: scan("cuda"), lambda: headrace.read_csv(TEXT, "cuda")])
def test_the_device_stream_leaves_batches_on_the_gpu(cuda, make):
    capsule = make().__arrow_c_device_stream__()
    address = capsule_address(capsule, b"arrow_device_array_stream")
    stream, numbers = DeviceStream.from_address(address), []
    assert stream.device_type == 2
    while True:
        batch = ArrowDeviceArray()
        assert stream.get_next(address, ctypes.byref(batch)) == 0
        if not batch.array.release:
            break
        assert (batch.device_type, batch.device_id) == (2, 0)
        values = batch.array.children[0].contents.buffers[1]
        numbers += np.frombuffer(cuda.download(values, 8 * batch.array.length), np.int64).tolist()
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(batch.array.release)(ctypes.byref(batch))
    assert numbers == list(range(500))
