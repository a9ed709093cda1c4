"""Handing tables over, scans, limits and the command."""

import gc
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import command
import headrace
from driver import has_real_gpu, run_script
from tables import DEVICES, ArrowDeviceArray, capsule_address, to_arrow

TEXT = "n,x,s,gap\n1,0.5,a,\n2,,bc,7\n"
VALUES = {"n": [1, 2], "x": [0.5, None], "s": ["a", "bc"], "gap": [None, 7]}
MIB = 1 << 20


def test_other_libraries_take_a_host_table(read):
    import duckdb
    import polars

    table = headrace.read_csv(read.write(TEXT), "cuda").to_host()
    assert (table.device, table.num_rows, table.column_names) == ("cpu", 2, list(VALUES))
    assert pa.table(table).to_pydict() == pa.record_batch(table).to_pydict() == VALUES
    assert polars.DataFrame(table).to_dict(as_series=False) == VALUES
    assert polars.Series(table["s"]).to_list() == pa.array(table["s"]).to_pylist() == ["a", "bc"]
    assert table.to_pandas()["n"].tolist() == [1, 2]
    assert duckdb.from_arrow(table).sum("n").fetchall() == [(3,)]
    assert pa.schema(table).names == list(VALUES)


def test_pandas_gets_long_integers_beside_nulls_exactly(read):
    content = f"a,b,c\n{2**53 + 1},{2**64 - 1},1\n,,\n"
    frame = headrace.read_csv(read.write(content), "cuda").to_pandas()
    assert list(map(str, frame.dtypes)) == ["Int64", "UInt64", "float64"]
    assert (frame["a"][0], frame["b"][0]) == (2**53 + 1, 2**64 - 1)
    assert frame.isna().sum().tolist() == [1, 1, 1]


def test_the_device_array_points_into_the_gpu_and_outlives_its_table(read, cuda):
    table = headrace.read_csv(read.write(TEXT), "cuda")
    with pytest.raises(ValueError, match="to_host"):
        table.__arrow_c_stream__()
    with pytest.raises(NotImplementedError):
        table.__arrow_c_device_array__(stream=1)
    _, capsule = table.__arrow_c_device_array__()
    del table
    gc.collect()
    exported = ArrowDeviceArray.from_address(capsule_address(capsule, b"arrow_device_array"))
    assert (exported.device_type, exported.device_id, exported.sync_event) == (2, 0, None)
    numbers, _, strings, gaps = (child.contents for child in exported.array.children[:4])
    assert numbers.buffers[0] is None
    assert cuda.download(numbers.buffers[1], 16) == np.int64([1, 2]).tobytes()
    assert cuda.download(strings.buffers[1], 12) == np.int32([0, 1, 3]).tobytes()
    assert cuda.download(strings.buffers[2], 3) == b"abc"
    assert (gaps.nulls, cuda.download(gaps.buffers[0], 1)) == (1, b"\2")


def test_numbers_are_shared_as_plain_arrays(read, cuda):
    table = headrace.read_csv(read.write(TEXT), "cpu", dtypes={"n": "uint16"})
    numbers, floats = np.from_dlpack(table["n"]), np.from_dlpack(table["x"])
    for name, words in (("s", "only Arrow"), ("gap", "has nulls")):
        with pytest.raises(BufferError, match=words):
            np.from_dlpack(table[name])
    del table
    assert (numbers.dtype, numbers.tolist()) == (np.uint16, [1, 2])
    assert np.array_equal(floats, [0.5, np.nan], equal_nan=True)
    column = headrace.read_csv(read.path, "cuda")["n"]
    interface = column.__cuda_array_interface__
    assert (column.__dlpack_device__(), interface["typestr"]) == ((2, 0), "<i8")
    assert cuda.download(interface["data"][0], 16) == np.int64([1, 2]).tobytes()


def test_frameworks_take_columns_on_the_gpu(read):
    if not has_real_gpu():
        pytest.skip("frameworks do not run on the double")
    import cupy
    import torch

    column = headrace.read_csv(read.write(TEXT), "cuda")["n"]
    assert torch.from_dlpack(column).tolist() == cupy.asarray(column).tolist() == [1, 2]


@pytest.mark.parametrize("device", DEVICES)
def test_batches_stay_valid_and_report_their_bytes(read, device):
    path = read.write("a,b\n" + "".join(f"{i},x{i}\n" for i in range(500)))
    with headrace.open(path) as file:
        scan = headrace.scan_csv(file, device, batch_bytes=1000)
    batches = list(scan)
    scan.close()
    assert sum(batch.report.routes["buffered"] for batch in batches) == path.stat().st_size
    assert pa.concat_tables(map(to_arrow, batches))["b"].to_pylist() == [
        f"x{i}" for i in range(500)
    ]


def test_a_scan_takes_the_same_memory_for_a_larger_file(tmp_path):
    path = tmp_path / "large.csv"
    with path.open("wb") as file:
        file.writelines([b"1,%s\n" % (b"x" * 1021) * 1024] * 200)
    script = """
        import re, sys, headrace
        def peak(): return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
        before = peak()
        rows = sum(map(len, headrace.scan_csv(sys.argv[1], batch_bytes="2MiB")))
        print(rows, (peak() - before) // 1024)
    """
    rows, mib = map(int, run_script(script, path).stdout.split())
    assert (rows, mib < 40) == (200 * 1024, True)


def test_threads_read_at_once(read):
    path = read.write("a,b\n" + "".join(f'{i},"x\n{i}"\n' for i in range(2000)))
    with ThreadPoolExecutor(4) as pool:
        tables = pool.map(
            lambda d: to_arrow(headrace.read_csv(path, d, batch_bytes=9000)), DEVICES * 3
        )
    assert all(table["b"].to_pylist() == [f"x\n{i}" for i in range(2000)] for table in tables)


def test_long_rows_and_many_columns_are_read(read):
    assert read("a,b\n1,%s\n" % ("é" * MIB), batch_bytes=MIB)["b"][0].as_py() == "é" * MIB
    row = ",".join(map(str, range(5, 50005)))
    table = headrace.read_csv(read.write(f"{',' * 49999}x\n{row}\n"), "cpu", header=True)
    assert [np.from_dlpack(table[name]).tolist() for name in ("f123", "x")] == [[128], [50004]]


@pytest.mark.parametrize(
    ("start", "filler", "count", "words"),
    [
        (b"a,b\n1,2\n" * 40 + b'3,"', b"x\n", 40 * MIB, "line 81 is longer .* never closed"),
        (b"", b"x", 80 * MIB, "line 1 is longer than the limit of 64 MiB"),
        (b"", b"a,", MIB, "1048576 fields, and the limit is 1000000"),
    ],
    ids=["open quote", "one line", "columns"],
)
def test_the_limits_are_refused_quickly(tmp_path, start, filler, count, words):
    path = tmp_path / "huge.csv"
    path.write_bytes(start + filler * count)
    for batch_bytes in ("4MiB", "128MiB"):
        began = time.process_time()
        with pytest.raises(headrace.FormatError, match=words):
            headrace.read_csv(path, "cpu", batch_bytes=batch_bytes)
        assert time.process_time() - began < 10
    path.unlink()


def test_padding_that_cannot_fit_is_refused_quickly(read):
    header = ",".join(f"c{i}" for i in range(5000))
    path = read.write(f"{header}\n" + "1\n" * 2_000_000)
    began = time.process_time()
    for reader in (
        headrace.read_csv,
        lambda *source, **options: next(headrace.scan_csv(*source, **options)),
    ):
        with pytest.raises(headrace.FormatError, match="too large for memory; pick some"):
            reader(path, "cpu", pad_short_rows=True)
    assert time.process_time() - began < 20
    assert len(headrace.read_csv(path, "cpu", pad_short_rows=True, columns=[0, 9])) == 2_000_000


def test_a_read_can_be_interrupted(tmp_path):
    path = tmp_path / "slow.csv"
    path.write_bytes(b"1\n" * 10**6)
    script = """
        import signal, sys, headrace
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            headrace.read_csv(sys.argv[1], batch_bytes=1)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_script(script, path).stdout == "interrupted\n"


@pytest.mark.parametrize("gpu", [False, True])
def test_the_command_prints_the_schema_the_rows_and_the_rate(read, gpu):
    path = read.write(
        'Title\n"n\x1b";x;d;t;s;b\n'
        '-1;0,1;-0,05;1969-12-31 23:59:59.5;"a\0""\n";true\n2;;1;;é;\n3;;;;;\n'
    )
    options = ["--dtypes", "d=decimal(4,2)", "--dtypes=n\x1b=int8", "--rows=2"]
    result = json.loads(command.run("csv", path, *options, "--json", gpu=gpu).stdout)
    assert (result["num_rows"], result["device"]) == (3, "cuda:0" if gpu else "cpu")
    assert result["columns"][0] == {"name": "n\x1b", "type": "int8", "null_count": 0}
    assert result["rows"] == [
        [-1, 0.1, "-0.05", "1969-12-31T23:59:59.500000", 'a\0"\n', True],
        [2, None, "1.00", None, "é", None],
    ]
    assert result["routes"] == {"buffered": path.stat().st_size}
    text = command.run("csv", path, *options, gpu=gpu).stdout
    for words in ("3 rows of 6 columns", '"x": float64, 2 null', "[2, null,", "title", "GB/s"):
        assert words in text
    assert "\x1b" not in text


def test_the_command_takes_the_options_that_messages_name(read):
    path = read.write("01/02/2024\t-\n")
    assert "day_first" in command.run("csv", path).stdout
    options = "--day-first yes --delimiter tab --header no --names a --names b --null-values -"
    result = json.loads(command.run("csv", path, *options.split(), "--json").stdout)
    assert result["rows"] == [["2024-02-01", None]]
    assert "yes or no" in command.run("csv", path, "--header=1", status=2).stderr
    assert "no column 'z'" in command.run("csv", path, "--column=z", status=2).stderr
    assert "No such file" in command.run("csv", path.with_name("missing"), status=1).stderr
