"""Seeded comparisons with Python's csv module and pyarrow."""

import csv
import io
import random
import re
import warnings
from datetime import UTC

import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace
from tables import assert_same, scan_all, to_arrow

AS_TEXT = {"header": False, "dtypes": str, "comment": "", "trailing_separator": False}
AS_TEXT |= {"skip_spaces": False, "encoding": "utf-8", "quote": '"'}

texts = st.text(st.sampled_from('ab ,;|\t"\r\n#\0é€😀'), max_size=12)
batch_sizes = st.sampled_from([None, 13, 64, 200])


def rows_of(table):
    return [[value or "" for value in row.values()] for row in table.to_pylist()]


@settings(max_examples=120)
@given(
    rows=st.integers(1, 4).flatmap(
        lambda n: st.lists(st.lists(texts, min_size=n, max_size=n), min_size=1, max_size=12)
    ),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    size=batch_sizes,
)
def test_what_the_csv_module_writes_comes_back(read, rows, delimiter, quoting, size):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["x"] * len(rows[0]), *rows])
    table = read(text.getvalue(), delimiter=delimiter, batch_bytes=size, **AS_TEXT)
    assert rows_of(table)[1:] == rows


@settings(max_examples=150)
@given(
    rows=st.lists(st.tuples(*[st.text('a,"\\\r\né', max_size=40)] * 2), min_size=1, max_size=8),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE]),
    doubles=st.booleans(),
    size=batch_sizes,
)
def test_what_the_csv_module_escapes_comes_back(read, rows, quoting, doubles, size):
    text = io.StringIO()
    csv.writer(text, escapechar="\\", quoting=quoting, doublequote=doubles).writerows(rows)
    table = read(text.getvalue(), delimiter=",", escape="\\", batch_bytes=size, **AS_TEXT)
    assert rows_of(table) == list(map(list, rows))


FIELD = re.compile(r"""((?:"(?:[^"]|"")*+")?[^,\r\n]*)(,|\r\n|\r|\n|$)""")


@pytest.mark.filterwarnings("ignore:Column")
@settings(max_examples=600)
@given(
    text=st.text('a,"\r\n', max_size=14),
    size=st.integers(1, 16) | st.none(),
    shift=st.integers(15, 35),
)
def test_any_text_is_split_as_the_csv_module_splits_it(read, text, size, shift):
    # The rest lets the text fall anywhere in the host's blocks of 64 bytes.
    text += "\n" + "a" * 64
    path = read.write("x" * shift + ",x" * 15 + "\n" + text)
    options = {"delimiter": ",", "pad_short_rows": True, "batch_bytes": size, **AS_TEXT}
    rows = [row for row in csv.reader(io.StringIO(text, newline="")) if row]
    # The module drops the quotes of a field that goes on after them, and Headrace keeps them.
    written = [field for field, _ in FIELD.findall(text) if field.startswith('"')]
    odd = [field for field in written if not re.fullmatch('"([^"]|"")*"', field)]
    if rows[-1] != ["a" * 64] or any(re.search("[\r\n]", field) for field in odd):
        with pytest.raises(headrace.FormatError, match="quote"):
            scan_all(path, "cpu", **options)
        return
    found = rows_of(scan_all(path, "cpu", **options))[1:]
    for row, expected in zip(found, rows, strict=True):
        for value, plain in zip(row, [*expected, *[""] * 16], strict=False):
            assert value == plain or (value in odd and next(csv.reader([value])) == [plain])


SPELLINGS = [
    ["1", "-2", "+3", "950", str(2**53 + 1), str(2**63), "0.5", "1.234", "nan", "12E3", "1e-30"],
    ["7", "1,5", "1,234", "1.234", "1.234.567", "1,234,567", "2.5", "10.100.100.100", "9" * 36],
    ["01/02/2024", "13/02/2024", "02/13/2024", "2024-01-31", "1500-01-01", "02.03.2024"],
    ["2024-01-31 10:00", "2024-01-31 10:00:00.123456789", "2300-01-01", "2024-01-31 10:00Z"],
    ["true", "x", "007", "1"],
]
columns = st.sampled_from(SPELLINGS).flatmap(
    lambda texts: st.lists(st.sampled_from([*texts, "", "NA"]), min_size=4, max_size=4)
)


@settings(max_examples=250)
@given(columns=st.lists(columns, min_size=2, max_size=3), delimiter=st.sampled_from(",;\t"))
def test_guesses_do_not_depend_on_where_a_value_lies(read, columns, delimiter):
    """A file that the sample holds whole is the measure for one whose values come late."""
    rows = [row for row in zip(*columns, strict=True) for _ in range(17)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(["abc"[: len(columns)], *rows])
    path = read.write(text.getvalue())
    options = {"delimiter": delimiter, "header": True}
    with warnings.catch_warnings(action="ignore"):
        whole = to_arrow(headrace.read_csv(path, "cpu", **options))
        late = headrace.read_csv(path, "cpu", sample_bytes=1, batch_bytes=150, **options)
    assert_same(to_arrow(late), whole)
    assert late.report.nbytes <= 2 * path.stat().st_size
    for column, texts in zip(whole.columns, zip(*rows, strict=True), strict=True):
        assert column.type != "string" or column.to_pylist() == [text or None for text in texts]


VALUES = {
    pa.bool_(): st.booleans(),
    pa.int32(): st.integers(-(2**31), 2**31 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(allow_nan=False),
    pa.decimal128(25, 4): st.decimals(-(10**20), 10**20, places=4),
    pa.date32(): st.dates(),
    pa.timestamp("us"): st.datetimes(),
    pa.timestamp("us", "UTC"): st.datetimes(timezones=st.just(UTC)),
    pa.string(): st.text(),
    pa.large_string(): texts,
}


@st.composite
def tables(draw):
    count = draw(st.integers(0, 40))
    types = draw(st.lists(st.sampled_from(list(VALUES)), min_size=2, max_size=4))
    columns = [
        pa.array(draw(st.lists(st.none() | VALUES[t], min_size=count, max_size=count)), t)
        for t in types
    ]
    return pa.table(columns, [f"c{i}" for i in range(len(types))])


@settings(max_examples=50)
@given(table=tables(), size=st.sampled_from([None, 150]))
def test_what_pyarrow_writes_comes_back(read, table, size):
    text = io.BytesIO()
    pyarrow.csv.write_csv(table, text)
    assert_same(read(text.getvalue(), dtypes=table.schema, header=True, batch_bytes=size), table)


def long_field(rng):
    size = rng.choice([0, 3, 30, 30, 300, 300, 40000 * (rng.random() < 0.05)])
    return "".join(rng.choices(rng.choice(["xy", 'x,"\n', "xé\n"]), k=size))


@pytest.mark.parametrize("size", [None, 100_003])
def test_a_file_of_many_tiles_and_slices_is_read_as_pyarrow_reads_it(read, size):
    rng, text = random.Random(size), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["id", "price", "text", "flag"])
    for i in range(3000):
        # Longer rows at first, so that the first estimate of the table's size is too low.
        text_field = long_field(rng) if i < 1500 else "z"
        writer.writerow(
            [i, rng.choice(["", rng.random()]), text_field, rng.choice(["", True, False])]
        )
    table = read(text.getvalue(), batch_bytes=size)
    expected = pyarrow.csv.read_csv(
        read.path,
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(strings_can_be_null=True, null_values=[""]),
    )
    assert_same(table, expected)
    assert_same(scan_all(read.path, "cuda", batch_bytes=size), expected)


def test_a_batch_with_more_stretches_than_a_block_has_threads(read):
    rows = [f"{i},{'x' * (i % 7)}\n{'y' * 9000}" for i in range(500)]
    path = read.write("a\n" + "".join(f'"{row}"\n' for row in rows))
    assert to_arrow(headrace.read_csv(path, "cuda"))["a"].to_pylist() == rows
