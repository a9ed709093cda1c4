"""Streams that are written by hand, for the faults that readers of ORC have had."""

import decimal
from random import Random

import pyarrow as pa
import pytest

import headrace
import orc_writer as w
from orc_tables import assert_equal, by_pyarrow, read, values_of, written
from orc_writer import DATA, LENGTH, PRESENT, Column

SECOND = 10**9


def check(device, column, expected, **options):
    content = w.write(w.table(column), len(expected), **options)
    assert values_of(content, device) == expected
    assert_equal(read(content, device), by_pyarrow(content))


@pytest.mark.parametrize(
    ("base", "width", "outlier", "gap_width"),
    [
        pytest.param(0, 3, 1 << 28, 8, id="entries of 34 bits"),
        pytest.param(7, 4, 1 << 24, 4, id="entries of 25 bits"),
        pytest.param(1 << 40, 40, 1 << 61, 8, id="values above 32 bits"),
        pytest.param(-5, 2, 1 << 33, 8, id="a negative base"),
        pytest.param(-(1 << 62), 8, 1 << 62, 8, id="a base of 8 bytes"),
    ],
)
def test_patched_runs_are_exact(device, base, width, outlier, gap_width):
    values = [base + i % 4 for i in range(400)]
    for index in [3, 9, 399] if gap_width == 8 else [3, 9]:
        values[index] += outlier + index
    run = w.patched_base(values, width, gap_width)
    check(device, Column(w.LONG, {DATA: run + run}), values + values)


def delta_run(count, first, step, steps=()):
    head = (3 << 14 | (7 << 9 if steps else 0) | count - 1).to_bytes(2, "big")
    return head + w.varint(w.zigzag(first)) + w.varint(w.zigzag(step)) + bytes(steps)


@pytest.mark.parametrize(
    ("run", "encoding"),
    [
        (w.integers([0] * 9 + [1 << 15] + [0] * 23), w.DIRECT_V2),
        (w.integers([0] * 32 + [-(1 << 15) - 1]), w.DIRECT_V2),
        (w.integers_v1([0] * 9 + [1 << 15] + [0] * 23), w.DIRECT),
        (delta_run(33, 0, 1024), w.DIRECT_V2),
        (delta_run(33, 0, 1 << 59), w.DIRECT_V2),
        (delta_run(33, 32_000, 1, [30] * 31), w.DIRECT_V2),
    ],
    ids=["packed", "packed last", "varint", "line", "line that wraps round", "steps"],
)
def test_a_value_beyond_its_type_is_refused_in_any_run(device, run, encoding):
    with pytest.raises(headrace.FormatError, match="out of range"):
        read(w.write(w.table(Column(w.SHORT, {DATA: run}, encoding=encoding)), 33), device)


def test_seconds_and_nanoseconds_stay_aligned_across_their_runs(device):
    seconds, nanoseconds = range(1, 2101), [1000 * i + i % 2 for i in range(2100)]
    expected = [
        (w.START_OF_2015 + s) * SECOND + n for s, n in zip(seconds, nanoseconds, strict=True)
    ]
    check(device, w.timestamps(seconds, nanoseconds, runs=(511, 97)), expected)


def test_folded_nanoseconds_may_exceed_32_bits(device):
    nanoseconds = [999_999_999, 536_870_913, 100_000_000, 100, 10, 0]
    assert w.fold(nanoseconds[1]) >> 32
    expected = [w.START_OF_2015 * SECOND + n for n in nanoseconds]
    check(device, w.timestamps([0] * 6, nanoseconds), expected)


@pytest.mark.parametrize(("zone", "hours"), [("GMT+08:00", 8), ("GMT-05:00", -5), ("UTC", 0)])
def test_a_fraction_near_1970_has_the_java_readers_second(device, zone, hours):
    """Java cuts the instant's milliseconds towards zero, whatever its clock shows."""
    offset = 3600 * hours
    times = [s * SECOND + n for s in (-7200, -2, 0, 7200) for n in (0, 999_999, 10**6, SECOND // 2)]
    seconds = [int(time // 10**6 / 1000) - (w.START_OF_2015 - offset) for time in times]
    column = w.timestamps(seconds, [time % SECOND for time in times])
    content = w.write(w.table(column), len(times), zone=zone)
    assert values_of(content, device) == [time + offset * SECOND for time in times]


def test_long_boolean_runs_leave_later_bits_intact(device):
    random = Random(0)
    values = []
    for length in (1040, 1039, 3, 4100, 1041, 2500):
        values += [length % 2 == 0] * length + [random.random() < 0.5 for _ in range(19)]
    check(device, Column(w.BOOLEAN, {DATA: w.booleans(values)}, encoding=w.DIRECT), values)


def test_the_children_of_a_null_struct_are_not_shifted(device):
    full = Column(w.INT, {DATA: w.integers([1, 2, 3])}, name="full")
    gaps = Column(w.INT, {PRESENT: w.booleans([1, 0, 1]), DATA: w.integers([4, 6])}, name="gaps")
    parent = w.table(full, gaps, streams={PRESENT: w.booleans([0, 1, 1, 0, 1])})
    rows = [{"full": 1, "gaps": 4}, {"full": 2, "gaps": None}, None, {"full": 3, "gaps": 6}]
    check(device, parent, [None, *rows])


@pytest.mark.parametrize("streams", [{}, {PRESENT: b""}], ids=["no stream", "an empty stream"])
def test_the_child_of_a_struct_that_is_always_null_stores_nothing(device, streams):
    child = Column(w.INT, streams | {DATA: b""})
    check(device, w.table(child, streams={PRESENT: w.booleans([0] * 9)}), [None] * 9)


def test_nulls_in_the_root_reach_every_column(device):
    root = w.table(Column(w.INT, {DATA: w.integers([7])}), streams={PRESENT: w.booleans([0, 1])})
    assert values_of(w.write(root, 2), device) == [None, 7]


@pytest.mark.parametrize("rows", [201, 299])
def test_a_short_last_stride_of_decimals_is_intact(device, rows):
    values = [decimal.Decimal(i**7).scaleb(-3) for i in range(rows)]
    table = pa.table({"x": pa.array(values, pa.decimal128(25, 3))})
    assert values_of(written(table, row_index_stride=100), device) == values


def test_decimals_of_hive_0_11_get_one_scale(device):
    column = w.decimals([15, -15, 123_456_789, 10**30], [0, 1, 8, 2])
    check(device, column, list(map(decimal.Decimal, ["15", "-1.5", "1.234567", "1e28"])))


def test_short_decimals_of_version_2_are_plain_integers(device):
    column = Column(w.DECIMAL, {DATA: w.integers([-125, 10**17])}, type={5: 18, 6: 2})
    expected = [decimal.Decimal("-1.25"), decimal.Decimal(10**15)]
    check(device, column, expected, postscript={4: (1, 9999)})


@pytest.mark.parametrize("codec", w.CODECS[1:])
def test_blocks_may_be_tiny_raw_or_empty(device, codec):
    values = list(range(0, 3000, 80))
    data, empty = w.integers(values), w.block(b"", codec)
    blocks = [empty, w.block(data[:1], codec), empty, w.block(data[1:30]), w.block(b"")]
    numbers = Column(w.INT, {DATA: w.Stored(b"".join(blocks) + w.block(data[30:], codec))})
    nothing = {DATA: w.Stored(empty), LENGTH: w.Stored(empty)}
    nulls = Column(w.STRING, {PRESENT: w.booleans([0] * len(values))} | nothing, name="nulls")
    blanks = w.strings([""] * len(values), name="blanks")
    blanks.streams[DATA] = w.Stored(empty)
    texts = w.strings(map(str, values), name="texts")
    content = w.write(w.table(numbers, nulls, blanks, texts), len(values), codec, block_size=50)
    assert read(content, device).to_pylist() == [
        {"x": value, "nulls": None, "blanks": "", "texts": str(value)} for value in values
    ]


@pytest.mark.parametrize("encoding", [w.DIRECT_V2, w.DICTIONARY_V2])
def test_a_string_column_of_nulls_may_come_before_another(device, encoding):
    nulls = Column(w.STRING, {PRESENT: w.booleans([0, 0])}, name="nulls", encoding=encoding)
    content = w.write(w.table(nulls, w.strings(["a", "bc"])), 2, "zlib")
    assert read(content, device).to_pydict() == {"nulls": [None, None], "x": ["a", "bc"]}


@pytest.mark.parametrize("codec", ["none", "snappy"])
def test_an_unaligned_value_may_end_the_data(device, codec):
    first = Column(w.BYTE, {DATA: w.byte_runs(b"\7\7\7")}, name="first", encoding=w.DIRECT)
    last = Column(w.LONG, {DATA: w.integers([1 << 54, -1, -(1 << 55)])})
    content = w.write(w.table(first, last), 3, codec)
    assert read(content, device).to_pydict() == {"first": [7] * 3, "x": [1 << 54, -1, -(1 << 55)]}


@pytest.mark.parametrize(
    "column",
    [
        Column(w.INT, {DATA: w.integers([1, 2])}),
        Column(w.INT, {DATA: w.integers([1, 2, 3])[:-1]}),
        Column(w.INT),
        Column(w.DOUBLE, {DATA: bytes(23)}),
        Column(w.STRING, {DATA: b"abc", LENGTH: w.integers([1, 1, 2], signed=False)}),
        Column(w.STRING, {DATA: w.integers([0, 0, 1], False)}, encoding=w.DICTIONARY_V2),
        Column(w.LIST, {LENGTH: w.integers([1 << 50] * 3, False)}, [Column(w.INT)]),
        Column(w.UNION, {DATA: w.byte_runs(b"\1\1\1")}, [Column(w.INT)]),
    ],
)
def test_a_damaged_stream_is_refused_by_its_columns_name(device, column):
    with pytest.raises(headrace.FormatError, match="'x"):
        read(w.write(w.table(column), 3), device)
