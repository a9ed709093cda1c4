"""Filters give the rows that pyarrow's do, with and without statistics to prune by."""

import datetime as dt
import functools
import math
import operator
import random
from decimal import Decimal
from fractions import Fraction

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import headrace
from tables import to_arrow

COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
NAN, INF = math.nan, math.inf
TEXTS = ["", "\0", "a", "a\0", "ab", "abcdefgh", "abcdefghi", "abcdefgi", "é", "\U0010ffff" * 20]
TEXTS += ["x" * 70 + end for end in ("", "a", "b")]
REALS = [-INF, -3e38, -1.5, -1e-40, -0.0, 0.0, 1e-40, 0.1, 1.0, 2.5, 3e38, INF, NAN]


def integers(low, high):
    near = [low, low + 1, -300, -1, 0, 1, 2, 3, 127, 128, 256, high // 2, high // 2 + 1, high]
    return sorted({n for n in near if low <= n <= high})


def decimals(precision, scale):
    return [Decimal(f"{n}e-{scale}") for n in integers(1 - 10**precision, 10**precision - 1)]


# Each type's values, in their order.
DOMAINS = {
    "bool": pa.array([False, True]),
    **{
        name: pa.array(integers(int(np.iinfo(name).min), int(np.iinfo(name).max)), name)
        for name in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
    },
    "float32": pa.array(REALS, pa.float32()),
    "float64": pa.array(REALS, pa.float64()),
    "cents": pa.array(decimals(7, 2), pa.decimal128(7, 2)),
    "decimal128": pa.array(decimals(38, 10), pa.decimal128(38, 10)),
    "decimal256": pa.array(decimals(76, 3), pa.decimal256(76, 3)),
    "date": pa.array(integers(-700_000, 2_000_000), pa.date32()),
    "time_ms": pa.array(integers(0, 86_399_999), pa.time32("ms")),
    "time_ns": pa.array(integers(0, 86_400 * 10**9 - 1), pa.time64("ns")),
    "duration": pa.array(integers(-(10**12), 10**12), pa.duration("ms")),
    "local": pa.array(integers(-(10**16), 10**17), pa.timestamp("us")),
    "instant": pa.array(integers(-(2**62), 2**62), pa.timestamp("ns", "UTC")),
    "string": pa.array(sorted(TEXTS)),
    "large_string": pa.array(sorted(TEXTS), pa.large_string()),
    "binary": pa.array([b"", b"\0", b"\x7f", b"\x80", b"\xff" * 9, b"\xff" * 80]),
    "fixed": pa.array([b"\0\0\0", b"a\0\0", b"abc", b"\x80ab", b"\xff\xff\xff"], pa.binary(3)),
}


def make_column(rng, domain, rows):
    """In runs, so that statistics rule some pages out and others in."""
    picks = []
    while len(picks) < rows:
        first = rng.randrange(len(domain))
        near = [*range(first, min(first + rng.choice([1, 2, 20]), len(domain)))]
        near = rng.choice([near, near, [*near, None], [None]])
        picks += rng.choices(near, k=rng.randint(1, rows // 4))
    return domain.take(pa.array(picks[:rows], pa.int32()))


def make_value(rng, kind):
    if rng.random() < 0.15:
        return None
    size = rng.choice([0, 0, 1, 2, 5])
    if pa.types.is_map(kind):
        return [(str(key), make_value(rng, kind.item_type)) for key in range(size)]
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return [make_value(rng, kind.value_type) for _ in range(size)]
    if pa.types.is_struct(kind):
        return {field.name: make_value(rng, field.type) for field in kind}
    return {"string": "word" * size, "bool": size > 0, "null": None}.get(str(kind), size)


@functools.cache
def make_table(rows):
    rng = random.Random(rows)
    columns = {name: make_column(rng, domain, rows) for name, domain in DOMAINS.items()}
    member = pa.struct([("flags", pa.list_(pa.bool_())), ("text", pa.string())])
    nested = {
        "lists": pa.list_(pa.list_(pa.int16())),
        "records": pa.large_list(member),
        "map": pa.map_(pa.string(), pa.list_(pa.string())),
        "struct": pa.struct([("inner", member), ("n", pa.int64())]),
        "nothing": pa.null(),
    }
    for name, kind in nested.items():
        columns[name] = pa.array([make_value(rng, kind) for _ in range(rows)], kind)
    return pa.table({"row": np.arange(rows), **columns})


def make_condition(rng, names):
    name = rng.choice(names)
    domain = pa.concat_arrays([DOMAINS[name], pa.nulls(1, DOMAINS[name].type)])
    comparison = rng.choice([*COMPARISONS, "in", "not in"])
    if comparison in COMPARISONS:
        return name, comparison, rng.choice(domain)
    picks = rng.choices(range(len(domain)), k=rng.choice([0, 1, 2, 9]))
    return name, comparison, domain.take(pa.array(picks, pa.int32()))


def make_filters(rng, names):
    return [
        [make_condition(rng, names) for _ in range(rng.choice([1, 1, 2, 3]))]
        for _ in range(rng.choice([1, 1, 2, 3]))
    ]


def matching(table, filters):
    """Without statistics, by which pyarrow would lose NaN."""
    return table.filter(pq.filters_to_expression(filters))


def comparable(table):
    """With floats as their bits."""
    columns = [column.combine_chunks() for column in table.columns]
    return [
        c.view(f"int{c.type.bit_width}") if pa.types.is_floating(c.type) else c for c in columns
    ]


def rows_of(path, filters, device="cpu", read=headrace.read_parquet):
    return to_arrow(read(path, device, ["row"], filters))["row"].to_pylist()


def write_paged(table, path, group=400, page=50, **options):
    pq.write_table(table, path, group, write_page_index=True, max_rows_per_page=page, **options)
    return path


@pytest.fixture(scope="module")
def paged(tmp_path_factory):
    return write_paged(make_table(1000), tmp_path_factory.mktemp("filters") / "paged.parquet")


@pytest.fixture
def column(tmp_path):
    """Writes values as the column x, and gives a function from a condition to its rows.

    One file has no statistics, and the other has them for each row. They must agree.
    """

    def write(values, kind=None):
        table = pa.table({"x": pa.array(values, kind), "row": np.arange(len(values))})
        plain, pruned = tmp_path / "plain.parquet", tmp_path / "pruned.parquet"
        pq.write_table(table, plain, write_statistics=False)
        pq.write_table(table, pruned, row_group_size=1)

        def select(comparison, value, name="x"):
            rows = rows_of(plain, [(name, comparison, value)])
            assert rows_of(pruned, [(name, comparison, value)]) == rows
            return rows

        return select

    return write


@pytest.mark.parametrize("name", DOMAINS)
def test_each_type_matches_as_in_pyarrow(paged, name):
    rng = random.Random(name)
    for _ in range(30):
        filters = [make_condition(rng, [name])]
        assert rows_of(paged, filters) == matching(make_table(1000), filters)["row"].to_pylist()


@pytest.mark.parametrize("seed", range(20))
def test_alternatives_keep_whole_rows(paged, seed):
    filters = make_filters(random.Random(seed), list(DOMAINS))
    table = to_arrow(headrace.read_parquet(paged, "cpu", filters=filters))
    assert comparable(table) == comparable(matching(pq.read_table(paged), filters))


def test_the_kernels_agree_with_pyarrow(tmp_path, cuda):
    rng = random.Random(1)
    path = tmp_path / "small.parquet"
    pq.write_table(make_table(100), path, write_statistics=False, compression="none")
    table = pq.read_table(path)
    for name in DOMAINS:
        filters = [[(name, ">", DOMAINS[name][1])], [(name, "in", DOMAINS[name][::2])]]
        filters[1].append(make_condition(rng, [name]))
        assert rows_of(path, filters, "cuda") == matching(table, filters)["row"].to_pylist()
    filters = [("row", "in", rng.sample(range(100), 40))]
    result = to_arrow(headrace.read_parquet(path, "cuda", filters=filters))
    assert comparable(result) == comparable(matching(table, filters))


@pytest.mark.parametrize("writer", ["duckdb", "polars", "orc"])
def test_other_writers_statistics_lose_no_row(tmp_path, writer):
    names = ["bool", "int8", "int64", "float32", "float64", "cents", "decimal128", "date", "string"]
    names += ["binary", "instant"] if writer == "orc" else ["uint32", "uint64", "local", "binary"]
    table = make_table(5000).select(["row", *names])
    path = tmp_path / "other"
    read = headrace.read_parquet
    if writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(path), row_group_size=2048)
    elif writer == "polars":
        pl.from_arrow(table).write_parquet(path, row_group_size=1000, data_page_size=512)
    else:
        pyarrow.orc.write_table(table, path, batch_size=300, stripe_size=1, row_index_stride=100)
        read = headrace.read_orc
        table = pyarrow.orc.read_table(path)
    rng = random.Random(writer)
    for _ in range(120):
        filters = make_filters(rng, names)
        assert rows_of(path, filters, read=read) == matching(table, filters)["row"].to_pylist()


@pytest.mark.parametrize("name", ["int8", "uint8", "int64", "uint64", "cents", "decimal256"])
def test_any_number_is_compared_exactly(column, name):
    values = DOMAINS[name].to_pylist()
    select = column(values, DOMAINS[name].type)
    numbers = [2.5, -0.5, -0.0, 1e30, -1e300, 1e-300, -1, 2**63, 2**64, -(2**63) - 1, 10**90]
    numbers += [Decimal("1.280"), Decimal("0.0105"), Decimal("-0.0105"), Decimal("1e2")]
    for comparison, holds in COMPARISONS.items():
        for number in [*numbers, INF, -INF, NAN]:
            rows = [i for i, value in enumerate(values) if holds(Fraction(value), number)]
            assert select(comparison, number) == rows, (comparison, number)
    assert select("in", [*numbers, NAN]) == [i for i, n in enumerate(values) if n in numbers]


@pytest.mark.parametrize("kind", ["float16", "float32"])
def test_narrow_floats_are_compared_as_doubles_but_sets_are_rounded(column, kind):
    limits = np.finfo(kind)
    tiny = float(limits.smallest_subnormal)
    numbers = [0.1, 2049, 2051, 2**24 + 1, 2**24 + 3, 1e300, 1e-300, 65519, 65520, 0.0, INF]
    numbers += [tiny / 2, tiny, tiny * 1.5, float(limits.tiny) - tiny / 4, float(limits.max)]
    numbers += [-float(number) for number in numbers]
    with np.errstate(over="ignore"):
        values = np.array([*numbers, NAN]).astype(kind)
    select = column(values)
    for i, number in enumerate(numbers):
        for comparison in ("=", "<", ">"):
            holds = COMPARISONS[comparison](values.astype(float), number)
            assert select(comparison, number) == holds.nonzero()[0].tolist(), (comparison, number)
        same = [k for k, value in enumerate(values) if value.tobytes() == values[i].tobytes()]
        assert select("in", [number]) == same, number


def test_a_float_means_its_digits_to_a_decimal(column):
    select = column([Decimal("0.35"), Decimal("0.36")])
    assert select("=", 0.35) == select("<=", 0.35) == [0]


def test_nulls_and_nan_match_only_in_sets(column):
    select = column([1.0, NAN, None, -NAN])
    assert select("=", None) == select("!=", None) == select("=", NAN) == select("in", []) == []
    assert select("!=", 1) == select("in", [NAN]) == [1, 3]
    assert select("not in", [1]) == [1, 2, 3]
    assert select("not in", [None, NAN]) == select(">", 0) == [0]
    select = column([None, None], pa.null())
    assert select("=", 1) == select("in", ["a"]) == select("not in", [None]) == []
    assert select("in", [None]) == select("not in", [1]) == [0, 1]


def test_times_are_compared_across_units_and_kinds(column):
    noon = dt.datetime(1969, 12, 31, 12)
    step = dt.timedelta(microseconds=1)
    select = column([noon - dt.timedelta(hours=12), noon], pa.timestamp("ms"))
    assert select("=", noon.date()) == select("<=", noon - step) == select("<", noon) == [0]
    assert select("=", "1969-12-31 12:00") == select(">", noon - step) == [1]
    assert select("=", noon + step) == select("in", [noon + step]) == []
    select = column([noon], pa.timestamp("ns", "UTC"))
    assert select("=", "1969-12-31T13:00+01:00") == select("=", "1969-12-31T12:00") == [0]
    assert select("<", dt.date.max) == select(">", dt.date.min) == [0]
    select = column([noon.date(), dt.date(1970, 1, 1)])
    assert select("<", noon) == select("=", "1969-12-31") == select("in", [noon]) == [0]
    assert select("=", noon) == []
    select = column([dt.time(12), dt.time(12, 0, 1)], pa.time32("ms"))
    assert select("<", dt.time(12, 0, 0, 1)) == select("=", "12:00") == [0]
    select = column([-2, -1], pa.duration("s"))
    assert select("<", dt.timedelta(seconds=-1.5)) == [0]


@pytest.mark.parametrize(
    "kind", [pa.timestamp("ms"), pa.timestamp("us", "Asia/Tokyo"), pa.date32(), pa.duration("s")]
)
def test_times_beyond_pythons_are_compared_exactly(tmp_path, kind):
    most = 2 ** (kind.bit_width - 1) - 1
    ticks = [-most, -most // 7, -719_529, -1, 0, 2_932_897, most // 7, most - 1, most]
    values = pa.array(ticks, f"int{kind.bit_width}").view(kind)
    pq.write_table(pa.table({"t": values, "at": range(len(ticks))}), tmp_path / "a")
    scalars = list(enumerate(values))
    if not getattr(kind, "tz", None):
        scalars += list(enumerate(values.to_numpy(zero_copy_only=False)))[1:]
    for at, value in scalars:
        for comparison, expected in ("=", [at]), ("<", [*range(at)]):
            filters = [("t", comparison, value)]
            found = headrace.read_parquet(tmp_path / "a", "cpu", filters=filters)
            assert to_arrow(found)["at"].to_pylist() == expected


def test_a_number_for_a_key_with_leading_zeros_gets_advice(tmp_path):
    (tmp_path / "month=01").mkdir()
    pq.write_table(pa.table({"a": [1]}), tmp_path / "month=01" / "a.parquet")
    with pytest.raises(ValueError, match="give a string, such as '01'"):
        headrace.read_parquet(tmp_path, "cpu", filters=[("month", "=", 1)])
    assert len(headrace.read_parquet(tmp_path, "cpu", filters=[("month", "=", "01")])) == 1


def test_strings_and_bytes_are_alike(column):
    assert column(["a", "é"])(">", b"\x80") == [1]
    select = column([b"ab", b"cd"], pa.binary(2))
    assert select("<", "abc") == select("in", ["ab", "c"]) == [0]
    assert column(["", ""])("<", "a") == [0, 1]


def test_a_member_of_a_null_struct_is_null(column):
    kind = pa.struct([pa.field("n", pa.int32(), nullable=False)])
    select = column([{"n": 0}, None, {"n": 1}], kind)
    assert select("=", 0, "x.n") == select("!=", 1, "x.n") == [0]
    assert select("in", [None], "x.n") == [1]


@pytest.mark.parametrize(
    ("values", "kind", "value", "words"),
    [
        ([1], "int32", "abc", "int32, cannot be compared with the string 'abc'"),
        ([1], "int32", b"1\0\xff", "the string '1...'"),
        ([1], "float64", "0x10", "the string '0x10'"),
        (["1"], "string", 1, "string, cannot be compared with the number '1'"),
        ([1], "date32", 1, "the number '1'"),
        ([1], "date32", "2023-02-29", "the string '2023-02-29'"),
        ([1], "duration[s]", 1, "the number '1'"),
        ([1], "timestamp[us]", dt.datetime(2024, 1, 1, tzinfo=dt.UTC), "which has a time zone"),
        ([1], pa.timestamp("us", "UTC"), dt.datetime(2024, 1, 1), "which has no time zone"),
        ([1], pa.timestamp("us", "Asia/Tokyo"), "2024-01-01 09:00", "which has no time zone"),
        ([[1]], None, 1, "since it is nested"),
    ],
)
def test_a_value_that_does_not_suit_is_refused(column, values, kind, value, words):
    with pytest.raises(ValueError, match="the column 'x', of type") as caught:
        column(values, kind)("=", value)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("narrow", "wide", "number"),
    [
        ("uint8", "int64", 1),
        ("float32", "float64", 1.0),
        (pa.timestamp("ms"), pa.timestamp("ns"), dt.datetime(1970, 1, 1, microsecond=1000)),
        ("duration[ms]", "duration[us]", dt.timedelta(milliseconds=1)),
    ],
)
def test_bounds_of_a_narrower_type_are_widened(tmp_path, narrow, wide, number):
    table = pa.table({"x": pa.array([0, 1, 2], narrow), "row": range(3)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=1)
    pq.write_table(pa.table({"x": pa.nulls(1, wide), "row": [3]}), tmp_path / "b.parquet")
    found = [rows_of(tmp_path, [("x", comparison, number)]) for comparison in ("<", "=", ">")]
    assert found == [[0], [1], [2]]


def test_bounds_say_nothing_of_nan_and_nulls(tmp_path):
    table = pa.table({"x": [1, NAN, 1, 1, None, 1], "row": range(6)})
    path = write_paged(table, tmp_path / "nan.parquet", group=3)
    assert rows_of(path, [("x", "!=", 1)]) == [1]
    assert rows_of(path, [("x", "not in", [1])]) == [1, 4]
    assert rows_of(path, [("x", "<=", 1)]) == [0, 2, 3, 5]


@pytest.mark.parametrize("is_text", [False, True])
def test_a_large_set_on_a_chunk_that_abandons_its_dictionary(tmp_path, is_text):
    keys = np.random.default_rng(0).permutation(70_000)
    keys = pa.array(keys).cast("string" if is_text else "int64")
    table = pa.table({"x": keys, "odd": np.arange(70_000) % 2 == 1, "row": np.arange(70_000)})
    path = tmp_path / "keys.parquet"
    pq.write_table(table, path, dictionary_pagesize_limit=1000)
    for comparison in ("in", "not in"):
        filters = [("x", comparison, keys[::7].to_pylist() * 2)]
        result = to_arrow(headrace.read_parquet(path, "cpu", filters=filters))
        assert result == matching(table, filters)


def test_lists_of_any_length_follow_their_rows(tmp_path, device):
    lengths = [70_000, 0, 1, *[0] * 5000, 3, 4097, 0, 2]
    offsets = np.cumsum([0, *lengths], dtype="i4")
    items = np.arange(offsets[-1], dtype="i4")
    lists = pa.ListArray.from_arrays(offsets, pa.array(items, mask=items % 5 == 0))
    table = pa.table({"row": np.arange(len(lengths), dtype="i4"), "lists": lists})
    path = tmp_path / "lists.parquet"
    pq.write_table(table, path, compression="none", use_dictionary=False)
    for comparison in ("in", "not in"):
        filters = [("row", comparison, [0, 7, 5003, 5006])]
        result = to_arrow(headrace.read_parquet(path, device, filters=filters))
        assert result.to_pydict() == matching(table, filters).to_pydict()


def test_orcs_structs_and_unions_follow_their_rows(tmp_path, device):
    members = [pa.array([1, None, 3, 4]), pa.array([["a"], [], None, ["b", "c"]])]
    union = pa.UnionArray.from_sparse(pa.array([0, 0, 1, 1], "int8"), members)
    table = pa.table({"row": range(4), "s": [{"n": 0}, None, {"n": 0}, None], "union": union})
    path = tmp_path / "nested.orc"
    pyarrow.orc.write_table(table, path)
    for comparison, value, rows in [("=", 0, [0, 2]), ("not in", [0], [1, 3])]:
        result = to_arrow(headrace.read_orc(path, device, filters=[("s.n", comparison, value)]))
        assert result.to_pylist() == [table.to_pylist()[row] for row in rows]


def test_statistics_and_page_indexes_spare_reads(tmp_path):
    rows = 200_000
    table = pa.table({"row": np.arange(rows), "noise": np.random.default_rng(0).random(rows)})
    options = {"use_dictionary": False, "compression": "none"}
    grouped = tmp_path / "grouped.parquet"
    pq.write_table(table, grouped, rows // 10, **options)
    paged = write_paged(table, tmp_path / "paged.parquet", rows, 2000, **options)
    filters = [[("row", ">", 70_000), ("row", "<", 70_010)], [("row", "in", [-1, 150_000, rows])]]
    for path in (grouped, paged):
        result = headrace.read_parquet(path, "cpu", filters=filters)
        assert to_arrow(result) == matching(table, filters)
        assert result.report.nbytes < path.stat().st_size / 4
