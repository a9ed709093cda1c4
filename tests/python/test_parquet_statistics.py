"""Parquet's statistics and page indexes: which are trusted, and what they spare."""

import datetime
import io
import math
import random
import struct
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
import parquet_writer as w
from parquet_writer import BYTE_ARRAY, DOUBLE, INT32, OPTIONAL, Chunk, Page, leaf
from tables import to_arrow

OF_TYPE, IEEE_754, OF_INT96, UNKNOWN = ([{number: {}}] for number in (1, 2, 3, 9))
JULIAN_1970 = 2440588


def matches(data, *condition):
    return len(headrace.read_parquet(data, "cpu", filters=[("a", *condition)]))


def one_value(node, value, statistics, **fields):
    chunk = Chunk([Page(w.plain(node.fields["type"], [value]), 1)])
    chunk.meta = {"statistics": w.statistics(**statistics)}
    return w.file([node], [chunk], **fields)


def int32(number):
    return struct.pack("<i", number)


def double(number):
    return struct.pack("<d", number)


def int96(day):
    return struct.pack("<qi", 0, JULIAN_1970 + day)


def fixed(length, **fields):
    return leaf("a", w.FIXED_LEN_BYTE_ARRAY, type_length=length, **fields)


DECIMAL = {"converted_type": w.DECIMAL, "precision": 9, "scale": 0}
# A column, its value as stored and as compared, and a bound that would rule that out.
KINDS = {
    "int": (leaf("a", INT32), 5, 5, int32(1)),
    "uint": (leaf("a", INT32, converted_type=13), 5, 5, int32(1)),
    "double": (leaf("a", DOUBLE), 5, 5, double(1)),
    "half": (fixed(2, logicalType={15: {}}), struct.pack("<e", 5), 5, struct.pack("<e", 1)),
    "string": (leaf("a", BYTE_ARRAY, converted_type=w.UTF8), b"x", "x", b"a"),
    "decimal": (fixed(4, **DECIMAL), b"\0\0\0\5", 5, b"\0\0\0\1"),
    "int96": (leaf("a", w.INT96), int96(1), datetime.datetime(1970, 1, 2), int96(0)),
    "interval": (fixed(12, converted_type=21), b"x" * 12, b"x" * 12, b"a" * 12),
    "unknown": (leaf("a", INT32, logicalType={99: {}}), 5, 5, int32(1)),
}
NEW, OLD = ("min_value", "max_value"), ("min", "max")
ORDERED = "int uint double half string decimal"


@pytest.mark.parametrize(
    ("names", "orders", "writer", "trusted"),
    [
        (NEW, OF_TYPE, "parquet-mr version 1.10.0 (build a)", ORDERED),
        (NEW, OF_TYPE, "parquet-cpp-arrow version 4.0.0", ORDERED),
        (NEW, OF_TYPE, "parquet-cpp version 1.5.1-SNAPSHOT", "int uint double half string"),
        (NEW, OF_TYPE, "parquet-cpp version 1.2.0", "int double"),
        (NEW, OF_TYPE, "parquet-mr version 1.7.0", "int double"),
        (NEW, None, None, "int double"),
        (NEW, IEEE_754, None, "double half"),
        (NEW, OF_INT96, None, "int96"),
        (NEW, UNKNOWN, None, ""),
        (OLD, None, None, "int double"),
        (OLD, OF_TYPE, None, "int double"),
        (OLD, UNKNOWN, None, ""),
    ],
)
def test_bounds_count_only_in_a_known_order(names, orders, writer, trusted):
    """The bounds are false, so the row goes missing just where they are believed."""
    believed = []
    for name, (node, stored, value, bound) in KINDS.items():
        bounds = dict.fromkeys(names, bound)
        data = one_value(node, stored, bounds, column_orders=orders, created_by=writer)
        believed += [name] * (matches(data, "==", value) == 0)
    assert believed == trusted.split()


@pytest.mark.parametrize(
    ("node", "stored", "low", "high", "condition"),
    [
        (leaf("a", DOUBLE), 5, double(1), double(math.nan), ("==", 5)),
        (leaf("a", DOUBLE), 5, double(math.nan), double(1), ("==", 5)),
        (leaf("a", DOUBLE), math.nan, double(1), double(1), ("!=", 1)),
        (leaf("a", DOUBLE), -0.0, double(0.0), double(0.0), ("in", [-0.0])),
        (leaf("a", DOUBLE), 0.0, double(-0.0), double(-0.0), ("in", [0.0])),
        (fixed(4, **DECIMAL), b"\xff\xff\xff\xfe", b"\xfd", b"\xff", ("==", -2)),
        (leaf("a", BYTE_ARRAY, **DECIMAL), b"\5", b"", b"", ("==", 5)),
        (leaf("a", BYTE_ARRAY, **DECIMAL), b"\5", b"\x80" + bytes(20), b"\1" + bytes(20), (">", 4)),
        (leaf("a", INT32, converted_type=13), -2, int32(1), int32(-1), (">", 2**31)),
        (leaf("a", INT32), 5, int32(9), int32(1), ("==", 5)),
        (leaf("a", INT32), 5, b"\1", b"\1", ("==", 5)),
        (leaf("a", INT32), 5, int32(1), None, ("==", 5)),
        (leaf("a", BYTE_ARRAY), b"apple", b"ap", b"aq", ("==", b"apple")),
    ],
)
def test_odd_bounds_lose_no_row(node, stored, low, high, condition):
    data = one_value(node, stored, {"min_value": low, "max_value": high})
    assert matches(data, *condition) == 1


def test_a_missing_count_of_nulls_is_not_zero():
    chunk = Chunk([Page(int32(1), definitions=[1, 0])])
    chunk.meta = {"statistics": w.statistics(min_value=int32(1), max_value=int32(1))}
    assert matches(w.file([leaf("a", INT32, OPTIONAL)], [chunk]), "==", 1) == 1


@pytest.mark.parametrize(
    ("changes", "is_spared"),
    [
        ({}, True),
        ({"null_pages": w.Raw(9, b"\x31\0\1\0")}, True),
        ({"null_pages": w.Raw(9, b"\x32\2\1\2")}, True),
        ({"null_pages": [True] * 3, "null_counts": [-1] * 3}, False),
        ({"min_values": [int32(9)]}, False),
        ({"max_values": None}, False),
    ],
)
def test_pages_are_spared_only_by_a_sound_column_index(changes, is_spared):
    count = 5000
    pages = [
        Page(int32(1) * count, count),
        Page(b"", definitions=[0] * count),
        Page(int32(9) * 2, 2),
    ]
    bounds = [int32(1), b"", int32(9)]
    index = {"null_pages": [False, True, False], "min_values": bounds, "max_values": bounds}
    index |= {"boundary_order": 0, "null_counts": [0, count, 0]} | changes
    chunk = Chunk(pages, column_index=w.column_index(**index), offset_index=list)
    data = w.file([leaf("a", INT32, OPTIONAL)], [chunk])
    table = headrace.read_parquet(data, "cpu", filters=[("a", "==", 9)])
    assert len(table) == 2
    assert (table.report.nbytes < 4 * count) == is_spared


def test_a_page_index_spares_bytes_and_takes_few_requests(server, tmp_path):
    rows = range(100_000)
    columns = {f"c{i}": rows for i in range(8)} | {"lists": [[row] * (row % 3) for row in rows]}
    table, path = pa.table(columns), tmp_path / "indexed.parquet"
    options = {"use_dictionary": False, "compression": "none", "max_rows_per_page": 1000}
    pq.write_table(table, path, write_page_index=True, **options)
    server.objects["/indexed.parquet"] = path.read_bytes()
    filters = [("c5", ">=", 50_500), ("c2", "<", 51_500)]
    for source in (path, f"{server.url}/indexed.parquet"):
        found = headrace.read_parquet(source, "cpu", filters=filters)
        assert to_arrow(found).to_pylist() == table[50_500:51_500].to_pylist()
        assert found.report.nbytes < path.stat().st_size / 15
    assert len(server.log) <= 5 + len(columns)


VALUES = {
    pa.int8(): lambda n: n,
    pa.uint32(): lambda n: 2**31 + n,
    pa.uint64(): lambda n: 2**63 + n,
    pa.float32(): lambda n: math.nan if n % 7 == 3 else n / 2,
    pa.string(): lambda n: chr(120 + n) * 70,
    pa.decimal128(5, 1): lambda n: Decimal(n * 10),
    pa.decimal128(30, 1): lambda n: Decimal(n * 10**20),
    pa.date32(): lambda n: datetime.date(1970, 1, 1) + datetime.timedelta(n),
    pa.bool_(): lambda n: n > 0,
}


@pytest.mark.parametrize("kind", VALUES, ids=str)
@pytest.mark.parametrize("writer", ["pyarrow", "duckdb", "polars"])
def test_real_statistics_lose_no_row(tmp_path, writer, kind):
    rng, path = random.Random(0), tmp_path / "table.parquet"
    values = [None if -9 < n < 0 else VALUES[kind](n) for n in range(-30, 30) for _ in range(2)]
    table = pa.table({"a": pa.array(values, kind), "row": range(len(values))})
    if writer == "pyarrow":
        pq.write_table(table, path, row_group_size=50, max_rows_per_page=7, write_page_index=True)
    elif writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(path))
    else:
        pl.from_arrow(table).write_parquet(path, row_group_size=50, data_page_size=32)
    whole = pq.read_table(io.BytesIO(path.read_bytes()))
    for comparison in ["==", "!=", "<", "<=", ">", ">="] * 2:
        value = VALUES[kind](rng.randrange(-35, 35))
        condition = pq.filters_to_expression([("a", comparison, pa.scalar(value, kind))])
        found = headrace.read_parquet(path, "cpu", filters=[("a", comparison, value)])
        assert to_arrow(found)["row"] == whole.filter(condition)["row"]
