"""Parquet and ORC from Python: arguments, the values of filters, and handing tables over."""

import datetime as dt
import gc
import io
import tarfile
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import driver
import headrace
from tables import DEVICES, ArrowDeviceArray, capsule_address, to_arrow

NANOS = 1_700_000_000_123_456_789
MOMENT = dt.datetime(2023, 11, 14, 22, 13, 20, 123456)
PARIS = dt.timezone(dt.timedelta(hours=1))


@pytest.fixture(scope="module", autouse=True)
def _gpu():
    driver.start()


def parquet_of(table, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(table), sink, **options)
    return sink.getvalue()


def orc_of(table):
    sink = io.BytesIO()
    pyarrow.orc.write_table(pa.table(table), sink)
    return sink.getvalue()


def list_of(type_):
    return pa.list_(pa.field("element", type_))


POINT = pa.struct([pa.field("x", pa.int8(), nullable=False), ("tags", list_of(pa.string()))])
TYPES = {
    "null": (pa.null(), None),
    "float16": (pa.float16(), np.float16(1.5)),
    "decimal256(50, 2)": (pa.decimal256(50, 2), Decimal("-1e47")),
    "binary": (pa.binary(), b"\0\xff"),
    "large_binary": (pa.large_binary(), b""),
    "fixed_size_binary[3]": (pa.binary(3), b"abc"),
    "time32[ms]": (pa.time32("ms"), 1),
    "time64[ns]": (pa.time64("ns"), 1),
    "duration[us]": (pa.duration("us"), -1),
    "timestamp[ms, tz=Europe/Paris]": (pa.timestamp("ms", "Europe/Paris"), 1),
    "list<element: float64>": (list_of(pa.float64()), [0.5, None]),
    "large_list<element: bool>": (pa.large_list(pa.field("element", pa.bool_())), [True]),
    "map<string, date32>": (pa.map_(pa.string(), pa.date32()), [("a", 1), ("b", None)]),
    "struct<x: int8 not null, tags: list<element: string>>": (POINT, {"x": 1, "tags": ["é"]}),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rows", [0, 3])
def test_every_type_has_its_name_and_reaches_arrow(device, rows):
    columns = {name: pa.array([value, None, value], t)[:rows] for name, (t, value) in TYPES.items()}
    content = parquet_of(columns)
    table = headrace.read_parquet(content, device)
    assert table.dtypes == {name: name for name in TYPES}
    assert to_arrow(table).equals(pq.read_table(io.BytesIO(content)))
    for column in table.to_host().columns:
        assert pa.array(column).equals(columns[column.name])


def test_metadata_nullability_and_extension_types_reach_arrow():
    fields = [pa.field("n", pa.int8(), False, {"unit": "m"}), pa.field("id", pa.uuid())]
    schema = pa.schema(fields, {"by": "me", b"\xff": b"\0"})
    written = pa.table([[1], pa.array([bytes(16)], pa.uuid())], schema=schema)
    table = headrace.read_parquet(parquet_of(written), "cuda")
    for found in (pa.schema(table), to_arrow(table).schema):
        assert (found, found.metadata) == (schema, schema.metadata)
        assert found.field("n").metadata == {b"unit": b"m"}


@pytest.mark.parametrize("setting", [{}, {"staging_size": "1MiB", "threads": 3}])
def test_a_table_of_many_staging_slots_is_copied_to_the_host(setting):
    count = 150_001
    table = headrace.read_csv(
        b"n,s\n" + b"".join(b"%d,x%d\n" % (n, n) for n in range(count)), "cuda"
    )
    headrace.configure(**setting)
    host = to_arrow(table)
    assert np.array_equal(host["n"], np.arange(count))
    assert host["s"].to_pylist() == [f"x{n}" for n in range(count)]


def test_a_lists_values_and_offsets_are_plain_arrays_that_outlive_the_table():
    halves = pa.array([[1, 2], None, [], [3]], pa.list_(pa.int8())).cast(pa.list_(pa.float16()))
    content = parquet_of(
        {"v": halves, "m": pa.array([[(7, "a")]] * 4, pa.map_(pa.int8(), pa.utf8()))}
    )
    table = headrace.read_parquet(content, "cpu")
    (flat,) = table["v"].children
    assert (len(table["v"]), len(flat), flat.children, flat.offsets) == (4, 3, [], None)
    values, offsets = np.from_dlpack(flat), np.from_dlpack(table["v"].offsets)
    keys, texts = table["m"].children[0].children
    texts = pa.array(texts)
    assert np.from_dlpack(keys).tolist() == [7] * 4
    with pytest.raises(BufferError, match="its children"):
        np.from_dlpack(table["v"])
    del table, flat, keys
    gc.collect()
    assert (values.dtype, values.tolist(), offsets.tolist()) == ("f2", [1, 2, 3], [0, 2, 2, 2, 3])
    assert texts.to_pylist() == ["a"] * 4

    column = headrace.read_parquet(content, "cuda")["v"]
    interface = column.children[0].__cuda_array_interface__
    assert (interface["typestr"], interface["shape"]) == ("<f2", (3,))
    assert column.offsets.__cuda_array_interface__["shape"] == (5,)
    assert not hasattr(column, "__cuda_array_interface__")
    _, capsule = column.children[0].__arrow_c_device_array__()
    lent = ArrowDeviceArray.from_address(capsule_address(capsule, b"arrow_device_array"))
    assert (lent.device_type, lent.array.length) == (2, 3)
    assert lent.array.buffers[1] == interface["data"][0]


@pytest.mark.parametrize("device", DEVICES)
def test_no_number_of_a_missing_struct_passes_for_a_value(device):
    fields = [pa.field("n", pa.int8(), nullable=False), pa.field("x", pa.float32())]
    content = parquet_of({"s": pa.array([{"n": 1, "x": 2}, None], pa.struct(fields))})
    n, x = headrace.read_parquet(content, device).to_host()["s"].children
    with pytest.raises(BufferError, match="nulls"):
        np.from_dlpack(n)
    assert np.array_equal(np.from_dlpack(x), [2, np.nan], equal_nan=True)


def test_pandas_gets_back_what_it_wrote():
    frame = pd.DataFrame(
        {"n": pd.array([1, None], "Int16"), "t": pd.to_datetime([0, NANOS], utc=True)},
        index=pd.Index(["b", "a"], name="key"),
    )
    table = headrace.read_parquet(frame.to_parquet(), "cuda")
    pd.testing.assert_frame_equal(table.to_pandas(), frame)
    assert list(table.to_pandas(ignore_metadata=True)) == ["n", "t", "key"]

    long = pd.DataFrame({5: pd.array([2**60 + 1, None], object)}, index=pd.Index([9, 0], name="i"))
    found = headrace.read_parquet(long.to_parquet()).to_pandas()
    assert (found[5].dtype, found[5].to_dict()) == ("Int64", {9: 2**60 + 1, 0: None})


def test_pandas_gets_back_its_categories_and_is_told_of_a_lost_order():
    frame = pd.DataFrame(
        {"c": pd.Categorical(["b", None, "a", "b"])}, index=pd.CategoricalIndex(list("zyzx"))
    )
    table = headrace.read_parquet(frame.to_parquet())
    pd.testing.assert_frame_equal(table.to_pandas(), frame)
    assert table.to_pandas(ignore_metadata=True)["c"].dtype != "category"
    assert headrace.read_parquet(frame.to_parquet(), columns=[]).to_pandas().shape[1] == 0

    ordered = pd.DataFrame({"size": pd.Categorical(["S", "L"], ["S", "L"], ordered=True)})
    with pytest.warns(UserWarning, match="order of the categories of 'size' is lost"):
        size = headrace.read_parquet(ordered.to_parquet()).to_pandas()["size"]
    assert (size.tolist(), size.cat.ordered) == (["S", "L"], False)


@pytest.mark.parametrize(
    ("write", "read"), [(parquet_of, headrace.read_parquet), (orc_of, headrace.read_orc)]
)
def test_a_file_object_is_read_from_its_start(write, read, tmp_path):
    with (tmp_path / "t").open("w+b") as file:
        sinks = [file, io.BytesIO()]
        for sink in sinks:
            sink.write(write({"k": [1, 2]}))
        assert [len(read(source)) for source in (*sinks, sinks)] == [2, 2, 4]
    with (tmp_path / "t").open() as text, pytest.raises(TypeError, match="'rb'"):
        read(text)
    with tarfile.open(tmp_path / "tar", "w") as archive:
        archive.add(tmp_path / "t", "t")
    with tarfile.open(tmp_path / "tar", "r|") as stream:
        assert len(read(stream.extractfile(stream.next()))) == 2


@pytest.mark.parametrize("url", ["oss://bucket/t.parquet", "ftp://host/a/*.parquet"])
def test_a_foreign_url_is_named_as_one(url):
    with pytest.raises(FileNotFoundError, match=r"start with \w+:// cannot be read"):
        headrace.read_parquet(url)


def test_a_scan_that_has_failed_does_not_seem_to_have_ended():
    sound = parquet_of({"k": [1, 2]})
    scan = headrace.scan_parquet(sound[:4] + bytes(8) + sound[12:])
    with pytest.raises(headrace.FormatError):
        next(scan)
    with pytest.raises(ValueError, match="start another"):
        list(scan)


@pytest.mark.parametrize(
    ("write", "read", "scan"),
    [
        (parquet_of, headrace.read_parquet, headrace.scan_parquet),
        (orc_of, headrace.read_orc, headrace.scan_orc),
    ],
)
def test_both_formats_take_the_same_arguments(write, read, scan, tmp_path):
    import duckdb

    (tmp_path / "year=2024").mkdir()
    (tmp_path / "year=2024/0").write_bytes(write({"k": [1, 2, 3], "v": [[1], [], [2, 3]]}))
    table = read(tmp_path, "cuda", iter(["year", "v"]), [[("k", "<", 2)], [["k", "in", {3}]]])
    assert to_arrow(table).to_pydict() == {"year": [2024] * 2, "v": [[1], [2, 3]]}
    assert read(tmp_path, partitioning=None).column_names == ["k", "v"]
    nothing = read(tmp_path, "cuda", [])
    assert (len(nothing), to_arrow(nothing).shape) == (3, (3, 0))
    with scan(tmp_path, "cuda", filters=[("k", "!=", 2)], batch_bytes="1MiB") as rows:
        assert isinstance(rows, headrace.Scan)
        assert (len(rows.schema), rows.schema.column_names) == (0, ["k", "v", "year"])
        assert duckdb.sql("SELECT sum(list_sum(v)) FROM rows").fetchall() == [(6,)]


# The first row of each column is what its values name, and the second is its nearest neighbour.
LITERALS = {
    "bool": (pa.array([True, False]), [True, np.True_, pa.scalar(True)]),
    "int": (
        pa.array([2**62, 2**62 + 1]),
        [2**62, 2.0**62, np.uint64(2**62), np.array(2**62), Decimal(2**62)],
    ),
    "single": (pa.array([0.1, 0.2], pa.float32()), [np.float32(0.1), pa.scalar(0.1, pa.float32())]),
    "double": (pa.array([-np.inf, 0]), [-np.inf, np.float64("-inf"), Decimal("-Infinity")]),
    "decimal": (pa.array([Decimal(1000), Decimal("1000.01")]), [Decimal("1E+3"), 1000]),
    "text": (pa.array(["é\0x", "é"]), ["é\0x", np.str_("é\0x"), pa.scalar("é\0x")]),
    "empty": (pa.array([b"", b"\0"]), [b"", bytearray()]),
    "id": (pa.array([bytes(16), b"1" * 16], pa.binary(16)), [uuid.UUID(int=0)]),
    "date": (
        pa.array([dt.date(2024, 2, 1), dt.date(2024, 2, 2)]),
        [dt.date(2024, 2, 1), np.datetime64("2024-02"), pa.scalar(dt.date(2024, 2, 1))],
    ),
    "hour": (pa.array([3600_000, 3600_001], pa.timestamp("ms")), [np.datetime64(1, "h")]),
    "naive": (
        pa.array([NANOS, NANOS + 1], pa.timestamp("ns")),
        [pd.Timestamp(NANOS), np.datetime64(NANOS, "ns"), pa.scalar(NANOS, pa.timestamp("ns"))],
    ),
    "aware": (
        pa.array([NANOS - 789, NANOS], pa.timestamp("ns", "UTC")),
        [
            MOMENT.replace(tzinfo=dt.UTC).astimezone(PARIS),
            MOMENT.replace(tzinfo=dt.UTC).astimezone(dt.timezone(dt.timedelta(seconds=-61))),
            pd.Timestamp(NANOS - 789, tz="Asia/Kolkata"),
            pa.scalar(NANOS - 789, pa.timestamp("ns", "Europe/Paris")),
        ],
    ),
    "time": (
        pa.array([1000, 1001], pa.time64("ns")),
        [dt.time(microsecond=1), pa.scalar(1000, pa.time64("ns"))],
    ),
    "nanoseconds": (
        pa.array([-1, 0], pa.duration("ns")),
        [pd.Timedelta(-1), np.timedelta64(-1, "ns"), pa.scalar(-1, pa.duration("ns"))],
    ),
    "day": (pa.array([86400, 86401], pa.duration("s")), [dt.timedelta(1), np.timedelta64(1, "D")]),
}


@pytest.mark.parametrize("name", LITERALS)
def test_a_filters_value_loses_no_digit(name):
    column, values = LITERALS[name]
    content = parquet_of({"row": [0, 1], "k": column})
    for value in values:
        for condition, row in (("==", value), 0), (("not in", [value]), 1):
            table = headrace.read_parquet(content, "cpu", ["row"], [("k", *condition)])
            assert to_arrow(table)["row"].to_pylist() == [row], value


def test_in_takes_any_collection_and_any_spelling_of_null():
    content = parquet_of({"k": [1, None, 3]})

    def kept(values):
        table = headrace.read_parquet(content, "cpu", filters=[("k", "in", values)])
        return to_arrow(table)["k"].to_pylist()

    for make in (set, tuple, iter, np.array, pd.Series, pa.array):
        assert kept(make([3, 4])) == [3]
    for null in (None, pd.NA, pd.NaT, np.datetime64("NaT", "s"), pa.scalar(None, pa.int64())):
        assert kept([null, 1]) == [1, None]
    assert kept([]) == []


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"columns": "k"}, TypeError, "list of names"),
        ({"columns": [0]}, TypeError, "list of names"),
        ({"filters": []}, ValueError, "must not be empty"),
        ({"filters": [[("k", "=", 1)], []]}, ValueError, "must not be empty"),
        ({"filters": "k > 1"}, TypeError, "not a str"),
        ({"filters": pa.compute.field("k") > 1}, TypeError, "not a Expression"),
        ({"filters": ("k", "=", 1)}, TypeError, "list of conditions"),
        ({"filters": [("k", "=")]}, TypeError, "comparison, value"),
        ({"filters": [5]}, TypeError, "comparison, value"),
        ({"filters": [("k", "like", 1)]}, ValueError, "no comparison 'like'"),
        ({"filters": [("k", "in", "abc")]}, TypeError, "takes a list"),
        ({"filters": [("k", "in", 1)]}, TypeError, "takes a list"),
        ({"filters": [("k", "=", [1])]}, TypeError, "with a list"),
        ({"filters": [("k", "=", np.array([1]))]}, TypeError, "with a ndarray"),
        ({"filters": [("k", "=", np.timedelta64(1, "M"))]}, TypeError, "no length in seconds"),
        ({"timestamp_unit": "h"}, ValueError, "timestamp_unit"),
        ({"partitioning": ["year"]}, ValueError, "partitioning"),
        ({"batch_bytes": 0}, ValueError, "batch_bytes"),
    ],
)
def test_a_bad_argument_is_named_before_any_file_is_opened(options, error, words):
    with pytest.raises(error, match=words):
        headrace.scan_parquet("absent", **options)


def test_csv_refuses_the_types_that_only_the_other_formats_have():
    for name in ("float16", "binary", "time32[s]", "duration[s]", "list", "decimal256(40, 2)"):
        with pytest.raises(ValueError, match="no column type"):
            headrace.read_csv(b"a\n1\n", dtypes=name)


def test_a_signal_ends_a_long_read(tmp_path):
    path = tmp_path / "k.parquet"
    path.write_bytes(parquet_of({"k": np.arange(1 << 20) * 2}, compression="zstd"))
    script = """
        import signal, sys, time, headrace
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        start = time.monotonic()
        try:
            headrace.read_parquet([sys.argv[1]] * 5000, filters=[("k", "==", 1)])
        except KeyboardInterrupt:
            print(time.monotonic() - start)
    """
    assert float(driver.run_script(script, path).stdout) < 3
