"""What Hive and the Java library have written over the years, and some damage that is known."""

import datetime as dt
import decimal
from random import Random

import pyarrow as pa
import pytest

import headrace
import orc_writer as w
from orc_tables import assert_equal, by_pyarrow, read
from orc_writer import DATA, DICTIONARY_DATA, LENGTH, PRESENT, SECONDARY, Column

DICTIONARY_COUNT, BLOOM_FILTER, BLOOM_FILTER_UTF8 = 4, 7, 8


def check(device, content, rows):
    table = read(content, device)
    assert len(table) == rows
    assert_equal(table, by_pyarrow(content))
    return table


def dictionary(words, indexes, integers=w.integers, encoding=w.DICTIONARY_V2, **arguments):
    streams = {
        DATA: integers(indexes, False),
        LENGTH: integers([len(word) for word in words], False),
        DICTIONARY_DATA: b"".join(words),
    }
    return Column(w.STRING, streams, encoding=encoding, dictionary_size=len(words), **arguments)


@pytest.mark.parametrize("codec", ["none", "zlib", "snappy", "lz4_raw"])
def test_nested_columns_may_cross_blocks_of_100_bytes(device, codec):
    random = Random(0)

    def pairs(count):
        numbers = Column(w.INT, {DATA: w.integers(random.sample(range(1 << 30), count))}, name="n")
        return w.table(numbers, dictionary([b"hi", b"", b"bye"], random.choices(range(3), k=count)))

    lengths = {LENGTH: w.integers([0, 3] * 100, False)}
    middle = w.table(Column(w.LIST, lengths, [pairs(300)]), name="middle")
    keyed = Column(w.MAP, lengths, [w.strings(map(str, range(300))), pairs(300)], name="map")
    check(device, w.write(w.table(middle, keyed), 200, codec, block_size=100), 200)


@pytest.mark.parametrize(
    ("integers", "direct", "version"),
    [(w.integers_v1, w.DIRECT, 11), (w.integers, w.DIRECT_V2, 12)],
    ids=["0.11", "0.12"],
)
def test_a_union_may_be_null_or_hold_a_null(device, integers, direct, version):
    numbers = {PRESENT: w.booleans([1, 0, 1]), DATA: integers([42, -7])}
    texts = dictionary([b"hello"], [0], integers, direct + 1)
    texts.streams |= {PRESENT: w.booleans([1, 0]), DICTIONARY_COUNT: integers([1], False)}
    streams = {PRESENT: w.booleans([1, 1, 0, 1, 1, 1]), DATA: w.byte_runs(b"\0\1\0\1\0")}
    children = [Column(w.INT, numbers, encoding=direct), texts]
    union = Column(w.UNION, streams, children, encoding=w.DIRECT)
    table = check(device, w.write(w.table(union), 6, postscript={4: (0, version)}), 6)
    assert table["x"].to_pylist() == [42, "hello", None, None, None, -7]


def test_hive_0_11_has_old_runs_for_times_and_decimals(device):
    nanoseconds = [999_000_000, 123_456_789, 190_000_000]
    times = {
        DATA: w.integers_v1([-3_600_000_000, -1, 5_000_000_000]),
        SECONDARY: w.integers_v1(map(w.fold, nanoseconds), False),
    }
    amounts = w.decimals([123_456_786_547_456, -5_643_234, 1], [], encoding=w.DIRECT)
    amounts.streams[SECONDARY] = w.integers_v1([7, 3, -10])
    root = w.table(Column(w.TIMESTAMP, times, name="time", encoding=w.DIRECT), amounts)
    table = read(w.write(root, 3, zone=None, postscript=dict.fromkeys([4, 5, 6])), device)
    assert table["time"].cast("int64").to_pylist() == [
        (w.START_OF_2015 + second) * 10**9 + fraction
        for second, fraction in zip([-3_600_000_001, -1, 5_000_000_000], nanoseconds, strict=True)
    ]
    assert table["x"].to_pylist() == [
        decimal.Decimal(text) for text in ["12345678.654745", "-5643.234", "1e10"]
    ]


@pytest.mark.parametrize("encoding", [w.DIRECT, w.DIRECT_V2])
def test_version_2_has_short_decimals_beside_long_ones(device, encoding):
    streams = {PRESENT: w.booleans([1, 0, 1]), DATA: w.integers([-99, 12])}
    short = Column(w.DECIMAL, streams, name="short", encoding=encoding, type={5: 2, 6: 2})
    long = w.decimals([10**19, -5, 0], [2, 1, 0], type={5: 20, 6: 2})
    check(device, w.write(w.table(short, long), 3, "zlib", postscript={4: (1, 9999)}), 3)


def test_a_wrong_bloom_filter_rules_nothing_out():
    empty = w.message({1: {1: 4, 3: bytes(64)}})
    streams = {BLOOM_FILTER: empty, BLOOM_FILTER_UTF8: empty, DATA: w.integers([1, 2, 3])}
    content = w.write(w.table(Column(w.LONG, streams)), 3, footer={9: 1, 12: "1.6.11"})
    assert read(content, filters=[("x", "==", 2)]).to_pydict() == {"x": [2]}


def test_a_later_version_without_columns_is_an_empty_table(device):
    content = w.write(w.table(), 0, "zlib", postscript={4: (19, 99)}, footer={3: None})
    assert check(device, content, 0).num_columns == 0


@pytest.mark.parametrize("calendar", [1, 2], ids=["hybrid", "proleptic"])
def test_days_are_as_stored_in_either_calendar(device, calendar):
    day = dt.date(1200, 1, 1)
    column = Column(w.DATE, {DATA: w.integers([(day - dt.date(1970, 1, 1)).days])})
    table = check(device, w.write(w.table(column), 1, footer={11: calendar}), 1)
    assert table.to_pydict() == {"x": [day]}


def test_the_streams_of_encrypted_columns_are_passed_over(device):
    masked = Column(w.LONG, {PRESENT: w.booleans([0, 0])}, name="secret")
    root = w.table(masked, w.strings(["a", "b"]), streams={9: bytes(33), 10: bytes(57)})
    content = w.write(root, 2, "zlib", footer={10: {3: {1: 1}}})
    assert read(content, device, columns=["x"]) == pa.table({"x": ["a", "b"]})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({LENGTH: None}, "LENGTH stream of 'x' in stripe 0 has too few"),
        ({DICTIONARY_DATA: None}, "DICTIONARY_DATA stream of 'x' in stripe 0 has too few"),
        ({LENGTH: w.integers([4, (1 << 64) - 1], False)}, "LENGTH stream .* out of range"),
        ({LENGTH: w.integers([1 << 31] * 2, False)}, "LENGTH stream .* add up to too much"),
    ],
    ids=["no lengths", "no words", "a negative length", "lengths that wrap round"],
)
@pytest.mark.parametrize("codec", ["none", "zlib"])
def test_a_damaged_dictionary_is_refused(device, changes, cause, codec):
    column = dictionary([b"a", b"bc"], [1, 0, 1])
    column.streams = {kind: data for kind, data in (column.streams | changes).items() if data}
    with pytest.raises(headrace.FormatError, match=cause):
        read(w.write(w.table(column), 3, codec), device)


def test_a_stripe_without_encodings_is_refused():
    with pytest.raises(headrace.FormatError, match="fewer encodings than columns"):
        read(w.write(w.table(w.strings(["a"])), 1, stripe_footer={2: None}))
