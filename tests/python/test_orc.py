"""ORC files from pyarrow, read as pyarrow reads them."""

import contextlib
import io
import operator
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import headrace
from orc_tables import (
    LEAVES,
    assert_equal,
    by_pyarrow,
    random_options,
    random_table,
    random_type,
    read,
    values_of,
    written,
)
from tables import to_arrow

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def random_file(seed, rows):
    """With some seeds, pyarrow cannot read back a null struct's members. None here is such."""
    random = Random(seed)
    kinds = [LEAVES[seed % len(LEAVES)], *(random_type(random) for _ in range(3))]
    content = written(random_table(random, random.choice(rows), kinds), **random_options(random))
    return content, by_pyarrow(content)


def scanned(content, device="cpu", **options):
    with headrace.scan_orc(io.BytesIO(content), device, **options) as scan:
        return [to_arrow(batch) for batch in scan]


@pytest.mark.parametrize("seed", range(48))
def test_any_table_is_read_and_scanned_as_by_pyarrow(seed):
    content, expected = random_file(seed, [1, 100, 1500, 2500])
    assert_equal(read(content), expected)
    batches = scanned(content, batch_bytes=expected.nbytes // 5 + 1)
    assert_equal(pa.concat_tables(batches), expected)
    assert_equal(read(content, columns=["c3", "c1"]), expected.select(["c3", "c1"]))


@pytest.mark.parametrize("seed", range(16))
def test_any_table_is_read_on_the_gpu(cuda, seed):
    content, expected = random_file(seed, [20, 300])
    assert_equal(read(content, "cuda"), expected)


@pytest.mark.parametrize("seed", range(32))
def test_a_filter_gives_exactly_the_matching_rows(seed):
    random = Random(seed)
    table = random_table(random, 1200, [LEAVES[seed % len(LEAVES)], random_type(random)])
    content = written(table.sort_by("c0") if seed % 3 else table, **random_options(random))
    whole = by_pyarrow(content)
    values = whole["c0"].drop_null()
    for name, compare in COMPARISONS.items() if len(values) else ():
        value = values[random.choice([0, -1, random.randrange(len(values))])]
        expected = whole.filter(compare(pc.field("c0"), value))
        assert_equal(read(content, filters=[("c0", name, value.as_py())]), expected)
    nulls = read(content, filters=[("c0", "in", [None])])
    assert_equal(nulls, whole.filter(pc.field("c0").is_null()))


def test_surplus_values_under_a_null_struct_shift_every_read_alike(device):
    """pyarrow stores the member of an inner struct also where that struct is null."""
    stride = 100
    keys = np.arange(4 * stride)
    inner = pa.StructArray.from_arrays([pa.array(keys)], ["v"], mask=pa.array(keys < 5))
    table = pa.table({"key": keys, "x": pa.StructArray.from_arrays([inner], ["s"])})
    content = written(table, row_index_stride=stride)
    expected = by_pyarrow(content)
    assert_equal(read(content, device), expected)
    batches = scanned(content, device, batch_bytes=table.nbytes // 5)
    assert_equal(pa.concat_tables(batches), expected)
    for first in (stride - 1, 2 * stride - 1):
        filters = [("key", ">", first), ("key", "<=", first + 9)]
        assert_equal(read(content, device, filters=filters), expected.slice(first + 1, 9))
    found = read(content, device, columns=["key", "x.s.v"], filters=[("x.s.v", "==", stride - 1)])
    assert found["key"].to_pylist() == [
        row["key"] for row in expected.to_pylist() if row["x"]["s"] == {"v": stride - 1}
    ]


@pytest.mark.parametrize("version", ["0.11", "0.12"])
@pytest.mark.parametrize("kind", ["int8", "int16", "int32", "int64"])
def test_integers_of_every_length_keep_their_places_among_nulls(kind, version):
    random = np.random.default_rng(0)
    parts = [random.integers(-(1 << bits), 1 << bits, 600) for bits in range(np.iinfo(kind).bits)]
    values = np.concatenate([*parts, *map(np.sort, parts), np.arange(-99, 99)]).astype(kind)
    nulls = random.random(len(values)) < np.arange(len(values)) // 700 % 3 / 2
    columns = {"full": values, "gaps": pa.array(values, mask=nulls)}
    table = pa.table(columns | {"odd": pa.array(values % 2 == 1, mask=nulls)})
    assert_equal(read(written(table, file_version=version, row_index_stride=9001)), table)


@pytest.fixture(scope="module")
def large():
    random = np.random.default_rng(0)
    rows = 150_000
    return pa.table(
        {
            "key": np.arange(rows),
            "noise": random.integers(0, 1 << 40, rows),
            "real": pa.array(random.integers(0, 99, rows) / 4, mask=random.random(rows) < 0.1),
            "text": pa.array(random.integers(0, 9999, rows)).cast("string"),
        }
    )


@pytest.mark.parametrize("codec", ["uncompressed", "zlib", "snappy", "lz4", "zstd"])
def test_strides_and_runs_cross_compressed_blocks(large, codec):
    content = written(large, compression=codec, row_index_stride=3001)
    assert_equal(read(content), large)
    assert_equal(read(content, filters=[("key", ">", 99_999)]), large.slice(100_000))


def test_many_stripes_are_taken_in_any_order(large, tmp_path):
    path = tmp_path / "many.orc"
    table = large.slice(0, 60_000)
    options = {"stripe_size": 1, "batch_size": 400, "row_index_stride": 100}
    path.write_bytes(written(table, **options))
    assert pa.orc.ORCFile(path).nstripes == 150
    assert_equal(to_arrow(headrace.read_orc(path, "cpu")), table)
    keys = [5, 401, 850, 30_000, 30_450, 59_999]
    found = headrace.read_orc(path, "cpu", filters=[("key", "in", keys)])
    assert_equal(to_arrow(found), table.take(keys))


@pytest.mark.parametrize("stripe_size", [1 << 16, 1 << 26], ids=["stripes", "strides"])
def test_only_the_bytes_needed_are_read(large, tmp_path, stripe_size):
    path = tmp_path / "large.orc"
    size = path.write_bytes(written(large, stripe_size=stripe_size, row_index_stride=2000))
    few = headrace.read_orc(path, "cpu", filters=[("key", ">=", 70_000), ("key", "<", 70_010)])
    assert_equal(to_arrow(few), large.slice(70_000, 10))
    assert few.report.nbytes < size / 15
    assert headrace.read_orc(path, "cpu", ["key"]).report.nbytes < size / 15


def test_a_scan_cuts_one_large_stripe(large):
    batches = scanned(written(large, compression="zstd"), batch_bytes=large.nbytes // 10)
    assert max(map(len, batches)) < len(large) / 5
    assert_equal(pa.concat_tables(batches), large)


def test_a_footer_may_be_longer_than_the_first_read():
    table = pa.table({f"{i:0200}": [i, None] for i in range(200)})
    assert_equal(read(written(table)), table)


def test_unions_are_sparse(device):
    tags = pa.array([i % 3 % 2 for i in range(50)], pa.int8())
    children = [pa.array([*range(49), None]), pa.array([None, *map(str, range(1, 50))])]
    content = written(
        pa.table({"x": pa.UnionArray.from_sparse(tags, children)}), row_index_stride=9
    )
    assert_equal(read(content, device), by_pyarrow(content))


def test_a_file_without_rows_has_its_columns(device):
    content = written(random_table(Random(0), 0, [pa.list_(pa.string()), pa.int8()]))
    assert_equal(read(content, device), by_pyarrow(content))
    assert scanned(content, device) == []


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_timestamps_take_the_callers_unit(unit):
    times = np.array([-1_500_000_001, 0, 1_700_000_000_123_456_789], "M8[ns]")
    content = written(pa.table({"x": times}))
    assert read(content, timestamp_unit=unit).schema.types == [pa.timestamp(unit)]
    assert (
        values_of(content, timestamp_unit=unit) == times.astype(f"M8[{unit}]").view("i8").tolist()
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_changed_file_is_read_or_refused(cuda, seed):
    content, _ = random_file(seed, [60])
    random = Random(seed)
    refusals = 0
    for turn in range(120):
        changed = bytearray(content)
        for _ in range(random.choice([1, 1, 4])):
            changed[random.randrange(len(changed))] = random.choice([0, 255, random.randrange(256)])
        refusals += 1
        with contextlib.suppress(headrace.FormatError):
            table = headrace.read_orc(io.BytesIO(changed), "cpu" if turn % 15 else "cuda")
            pa.table(table.to_host()).validate()
            refusals -= 1
    assert 0 < refusals < 120
