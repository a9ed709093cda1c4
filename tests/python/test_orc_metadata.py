"""ORC's footers, statistics and time zones, in files that are written by hand."""

import datetime as dt
import decimal
import io
import math
import shutil
import struct
import zoneinfo
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tzdata

import headrace
import orc_writer as w
from orc_tables import assert_equal, by_pyarrow, read, values_of
from orc_writer import DATA, Column

SLIM_ZONES = Path(tzdata.__file__).parent / "zoneinfo"
FAT_ZONES = Path("/usr/share/zoneinfo")


def numbers(values=(1, 2, 3), **arguments):
    return Column(w.LONG, {DATA: w.integers(values)}, **arguments)


def simple(**changes):
    return w.write(w.table(numbers()), 3, **changes)


@pytest.mark.parametrize("kind", [w.CHAR, w.VARCHAR])
def test_types_and_metadata_are_pyarrows(kind):
    column = w.strings(["ab ", "cde"], kind, type={4: 3, 7: [{1: "id", 2: "7"}]})
    content = w.write(w.table(column), 2, footer={5: [{1: "key", 2: b"\xff\0"}, {1: "empty"}]})
    assert_equal(read(content), by_pyarrow(content))
    assert read(content).schema.metadata == {b"key": b"\xff\0", b"empty": b""}


def test_the_oldest_files_are_read():
    column = Column(w.INT, {DATA: w.integers_v1([5, -6])}, encoding=w.DIRECT)
    lacking = dict.fromkeys([3, 4, 5, 6, 8000])
    content = w.write(w.table(column), 2, "zlib", zone=None, postscript=lacking, footer={6: None})
    assert values_of(content) == [5, -6]


def test_a_root_that_is_no_struct_is_the_only_column():
    root = Column(w.LIST, {w.LENGTH: w.integers([2, 1], signed=False)}, [numbers()])
    assert read(w.write(root, 2)).to_pydict() == {"_col0": [[1, 2], [3]]}


def test_a_later_version_is_refused_once_it_has_rows():
    with pytest.raises(headrace.FormatError, match=r"version 19\.99"):
        read(simple(postscript={4: (19, 99)}))
    assert len(read(simple(postscript={4: (19, 99)}, footer={3: None, 6: 0}))) == 0


def test_only_an_encrypted_column_is_refused():
    masked = w.table(numbers(statistics={1: 0, 10: 1}), name="secret")
    content = w.write(w.table(masked, numbers(name="open")), 3, footer={10: {3: {1: 1}}})
    assert values_of(content, columns=["open"]) == [1, 2, 3]
    with pytest.raises(headrace.FormatError, match="'secret' is encrypted"):
        read(content)


def test_the_masked_statistics_of_an_encrypted_column_rule_nothing_out():
    content = w.write(w.table(numbers(statistics={1: 0, 10: 1})), 3, footer={10: {3: {1: 1}}})
    with pytest.raises(headrace.FormatError, match="'x' is encrypted"):
        read(content, filters=[("x", "==", 2)])


def parquet():
    sink = io.BytesIO()
    pq.write_table(pa.table({"x": [1]}), sink)
    return sink.getvalue()


def typed(*types):
    return simple(footer={4: list(types)})


def root(*children, names="xy"):
    return {1: w.STRUCT, 2: children, 3: list(names[: len(children)])}


LONG = {1: w.LONG}
STRIPE = {1: 3, 3: 4, 4: 4, 5: 1}
REFUSALS = [
    (b"", "empty"),
    (parquet(), "it is a Parquet file"),
    (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    (b"a,b\n1,2\n", "not an ORC file"),
    (b"ORC", "truncated"),
    (simple()[:-9], "truncated"),
    (simple(postscript={1: 1 << 63}), "postscript"),
    (simple(postscript={5: (1 << 64) - 1}), "postscript"),
    (simple(postscript={2: 7}), "unknown kind of compression"),
    (simple(postscript={2: 5}), "its footer is damaged"),
    (simple(codec="zstd", postscript={3: 4}), "damaged Zstd block"),
    (simple(footer={6: 4}), "counts 4 rows"),
    (simple(footer={3: [STRIPE, STRIPE]}), "stripe 1 overlaps"),
    (simple(footer={10: {3: {1: 2}}}), "encrypts a column that it lacks"),
    (simple(stripe={3: (1 << 64) - 1}), "passes the end"),
    (simple(stripe={5: 1 << 40}, footer={6: None}), "cannot hold"),
    (typed(), "type 0 is missing"),
    (typed(root(1)), "type 1 is missing"),
    (typed(root(0)), "its own ancestor"),
    (typed(root(2, 1), LONG, LONG), "out of order"),
    (typed(root(1, 1), LONG), "out of order"),
    (typed(root(1), LONG, LONG), "type 2 belongs to no column"),
    (typed(root(1, 2, names="x"), LONG, LONG), "too many children"),
    (typed(root(1), {1: w.INT, 2: (2,)}, LONG), "too many children"),
    (typed(root(1), {1: w.MAP, 2: (2,)}, LONG), "too few children"),
    (typed(root(1), {1: w.UNION}), "too few children"),
    (typed(root(1), {1: 99}), "unknown type, number 99"),
    (typed(root(1), {1: w.DECIMAL, 5: 39}), "more than 38 digits"),
    (typed(root(1, names=[b"\xff"]), LONG), "not valid text"),
    (typed(root(1), *({1: w.LIST, 2: (i,)} for i in range(2, 9999))), "nested more than"),
    (simple(stripe_footer={2: [{1: 0}]}), "fewer encodings than columns"),
    (simple(stripe_footer={2: [{1: 0}, {1: 4}]}), "encoding that is unknown"),
    (simple(stripe_footer={2: [{1: 0}, {1: w.DICTIONARY}]}), "encoding that is unknown"),
    (simple(stripe_footer={1: {1: DATA, 2: 1, 3: 5}}), "longer than the stripe"),
    (simple(stripe_footer={1: {1: DATA, 2: 2, 3: 4}}), "belongs to no column"),
    (simple(stripe_footer={1: [{1: DATA, 2: 1, 3: 2}] * 2}), "a stream twice"),
    (simple(codec="zstd", block_size=1 << 20, stripe_footer={9: bytes(1 << 22)}), "limit"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(headrace.FormatError, match=cause):
        read(content)


@pytest.mark.parametrize(
    "entries",
    [
        [(0, 0), (0, 2)],
        [(0, 0, 0, 0, 0), (0, 0, 2, 0, 2)],
        [(0, 0)],
        [(0, 0), (0, 2), (0, 3)],
        [(0, 0), (0,)],
        [(0, 1), (0, 2)],
        [(0, 0), (0, 1)],
        [(0, 0), (99, 0)],
    ],
    ids=str,
)
def test_a_row_index_that_does_not_fit_is_passed_over(entries):
    column = numbers()
    column.streams[w.ROW_INDEX] = w.message({1: [{1: entry} for entry in entries]})
    assert values_of(w.write(w.table(column), 3, footer={8: 2})) == [1, 2, 3]


@pytest.mark.parametrize("first", [(0,), None], ids=["whole", "without its first position"])
def test_a_row_index_spares_the_strides_that_are_ruled_out(tmp_path, first):
    column = Column(w.DOUBLE, {DATA: b"".join(struct.pack("<d", i) * 10_000 for i in range(10))})
    entries = [
        {1: (80_000 * i,) if i else first, 2: {1: 10_000, 3: dict.fromkeys([1, 2, 3], float(i))}}
        for i in range(10)
    ]
    column.streams[w.ROW_INDEX] = w.message({1: entries})
    (tmp_path / "x.orc").write_bytes(w.write(w.table(column), 100_000, footer={8: 10_000}))
    table = headrace.read_orc(tmp_path / "x.orc", "cpu", filters=[("x", "==", 4)])
    assert pa.table(table).to_pydict() == {"x": [4.0] * 10_000}
    assert table.report.nbytes < 200_000


def matches(column, comparison, value, version=9, writer=0, zone="UTC"):
    """Whether a filter finds the column's one row."""
    column.statistics = {1: 1} | column.statistics
    content = w.write(w.table(column), 1, zone=zone, postscript={6: version}, footer={9: writer})
    return len(read(content, filters=[("x", comparison, value)])) == 1


def double(value, bounds):
    return Column(w.DOUBLE, {DATA: struct.pack("<d", value)}, statistics={3: bounds})


START = dt.datetime(2015, 1, 1)
ONE = decimal.Decimal(1)


@pytest.mark.parametrize(
    ("column", "value", "version"),
    [
        (numbers([1], statistics={2: {1: 0, 2: 0}}), 1, 1),
        (w.strings(["b"], statistics={4: {1: "a", 2: "a"}}), "b", 1),
        (w.strings(["b"], statistics={4: {4: "a", 5: "ab"}}), "b", 1),
        (double(1.0, {1: 0.0, 2: 0.5, 3: 0.5}), 1.0, 1),
        (w.timestamps([0], statistics={9: {3: 0, 4: 0}}), START, 6),
        (w.decimals([10], [1], type={5: 18, 6: 1}, statistics={6: {1: "0", 2: "0.9"}}), ONE, 7),
        (w.decimals([10], [1], type={5: 19, 6: 1}, statistics={6: {1: "0", 2: "0.9"}}), ONE, 1),
    ],
)
def test_bounds_count_from_the_version_that_mended_them(column, value, version):
    """They are false, so the row is lost just when they are believed."""
    assert matches(column, "==", value, version - 1)
    assert not matches(column, "==", value, version)


def test_long_statistics_are_read_only_for_a_filter(tmp_path):
    column = numbers(statistics={1: 3, 2: {1: 0, 2: 0}, 99: bytes(2 << 20)})
    (tmp_path / "x.orc").write_bytes(w.write(w.table(column), 3))
    whole = headrace.read_orc(tmp_path / "x.orc", "cpu")
    assert whole.num_rows == 3
    assert whole.report.nbytes < 100_000
    assert headrace.read_orc(tmp_path / "x.orc", "cpu", filters=[("x", ">", 0)]).num_rows == 0


def test_statistics_that_may_mislead_rule_nothing_out():
    assert matches(double(1.0, {1: 0.0, 2: 0.5, 3: math.nan}), "==", 1.0)
    assert matches(double(1.0, {1: 0.0, 2: 0.5}), "==", 1.0)
    assert matches(double(1.0, {1: math.nan, 2: math.nan, 3: 0.0}), "==", 1.0)
    assert matches(double(math.nan, {1: 2.0, 2: 2.0, 3: math.nan}), "!=", 2.0)
    assert matches(w.strings(["a\0a"], statistics={4: {1: "a\0b", 2: "a\0b"}}), "==", "a\0a")
    assert matches(w.strings(["a\0c"], statistics={4: {1: "a\0b", 2: "a\0b"}}), "==", "a\0c")
    assert matches(w.strings(["b"], statistics={4: {1: "a", 2: "a"}}), "==", "b", writer=99)
    assert matches(numbers([1], statistics={1: 0}), "==", 1)
    assert matches(numbers([1], statistics={1: 0, 10: 0}), "==", 1)
    null = Column(w.LONG, {w.PRESENT: w.booleans([0])}, statistics={1: None})
    assert matches(null, "in", [None])


def test_the_bounds_of_timestamps_allow_for_milliseconds_and_zones():
    bounds = dict.fromkeys([3, 4], w.zigzag(w.START_OF_2015 * 1000))
    assert matches(w.timestamps([0], [999_000], statistics={9: bounds}), ">", START)
    later = w.timestamps([3600], statistics={9: bounds})
    assert matches(later, "==", START.replace(hour=1), zone="GMT+03:00")
    assert not matches(later, "==", START.replace(hour=1))


def clock_file(zone, seconds):
    return w.write(w.table(w.timestamps(seconds)), len(seconds), zone=zone)


def on_clock(zone, seconds):
    """What the zone's clocks showed, so many seconds after they showed the start of 2015."""
    start = START.replace(tzinfo=zone).astimezone(dt.UTC)
    moments = [(start + dt.timedelta(seconds=count)).astimezone(zone) for count in seconds]
    return [int(moment.replace(tzinfo=dt.UTC).timestamp()) for moment in moments]


@pytest.mark.parametrize("folder", [SLIM_ZONES, FAT_ZONES], ids=["slim", "fat"])
@pytest.mark.parametrize(
    "name",
    ["America/Los_Angeles", "Australia/Lord_Howe", "Europe/Dublin", "America/Nuuk", "Asia/Tokyo"],
)
def test_zones_follow_their_transitions_and_then_their_rule(monkeypatch, folder, name):
    if not (folder / name).exists():
        pytest.skip("the system has no tzdata")
    monkeypatch.setenv("TZDIR", str(folder))
    with (folder / name).open("rb") as file:
        zone = zoneinfo.ZoneInfo.from_file(file)
    year = 31_556_952
    seconds = [*range(-90 * year, 60 * year, year // 7), *range(0, 7000 * year, 99_999_999)]
    seconds += range(2000 * year + 60 * 86400, 2000 * year + 100 * 86400, 1800)
    assert values_of(clock_file(name, seconds), timestamp_unit="s") == on_clock(zone, seconds)


@pytest.mark.parametrize("name", ["America/Los_Angeles", "Europe/Amsterdam", "Asia/Kolkata"])
def test_times_before_a_zones_first_rule_are_pyarrows(device, name):
    if not (FAT_ZONES / name).exists():
        pytest.skip("the system has no tzdata")
    content = clock_file(name, range(-9 * 10**9, 7 * 10**9, 10**8))
    assert_equal(read(content, device), by_pyarrow(content))


@pytest.mark.parametrize("name", [None, "GMT", "Etc/UTC", "GMT+08:00", "GMT-0330", "+5"])
def test_fixed_zones_need_no_file(monkeypatch, name):
    monkeypatch.setenv("TZDIR", "/nonexistent")
    assert values_of(clock_file(name, [5]), timestamp_unit="s") == [w.START_OF_2015 + 5]


@pytest.mark.parametrize("name", ["PST", "US/Pacific"])
def test_old_names_of_zones_need_no_file_of_their_own(monkeypatch, tmp_path, name):
    (tmp_path / "America").mkdir()
    shutil.copy(SLIM_ZONES / "America/Los_Angeles", tmp_path / "America")
    (tmp_path / "tzdata.zi").write_text("L Etc/UTC UCT\nL America/Los_Angeles US/Pacific\n")
    monkeypatch.setenv("TZDIR", str(tmp_path))
    summer = 180 * 86400
    (shown,) = values_of(clock_file(name, [summer]), timestamp_unit="s")
    assert shown == w.START_OF_2015 + summer + 3600


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Mars/Olympus", "'Mars/Olympus' is not in .* tzdata"),
        ("../zones/Cut", "invalid"),
        ("/Cut", "invalid"),
        ("Cut\0", "invalid"),
        ("Cut", "not in the TZif format"),
    ],
)
def test_a_zone_that_cannot_be_had_matters_only_to_timestamps(monkeypatch, tmp_path, name, cause):
    (tmp_path / "zones").mkdir()
    (tmp_path / "zones/Cut").write_bytes((SLIM_ZONES / "Europe/Paris").read_bytes()[:-5])
    monkeypatch.setenv("TZDIR", str(tmp_path / "zones"))
    with pytest.raises(headrace.FormatError, match=cause):
        read(clock_file(name, [0]))
    if "\0" not in name:
        instant = w.write(w.table(w.timestamps([0], kind=w.INSTANT)), 1, zone=name)
        assert values_of(instant, timestamp_unit="s") == [w.START_OF_2015]


def test_times_beyond_nanoseconds_turn_to_microseconds():
    with pytest.warns(UserWarning, match="microseconds"):
        assert values_of(clock_file("UTC", [10**11])) == [(w.START_OF_2015 + 10**11) * 10**6]
