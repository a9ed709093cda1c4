import math
import random
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

import headrace
from tables import DEVICES, scan_all

pytestmark = pytest.mark.filterwarnings("ignore:Column")

FAMOUS = """0.3 0.7 1e23 4.9e-324 2.4703282292062327e-324 2.4703282292062328e-324 -0.0 1e-400 1e400
9007199254740993 9007199254740993.0000000001 2.2250738585072011e-308 1.7976931348623159e308
1.7976931348623158e308 1e99999999999999 1e-99999999999999 0e999999 .5 5. +1E+2 inf -Infinity
00000000000000000000000000001.5 0.000000000000000000000000000000000000015 1.4e-45 7e-46 7.1e-46
3.4028235677973366e38 3.4028235677973367e38 16777217 1.00000005960464477539062501"""


def hard_numbers(code, exponent_bits, count):
    """Random floats at every exponent, and the points halfway to their neighbours."""
    rng, size = random.Random(5), struct.calcsize(code)
    fraction_bits = 8 * size - 1 - exponent_bits
    for i in range(count):
        fraction = rng.choice([0, (1 << fraction_bits) - 2, rng.getrandbits(fraction_bits - 1)])
        bits = (i % ((1 << exponent_bits) - 1)) << fraction_bits | fraction
        low, high = (struct.unpack(code, n.to_bytes(size, "little"))[0] for n in (bits, bits + 1))
        with localcontext(prec=1200):
            half = (Decimal(low) + Decimal(high)) / 2
            near = [half.next_minus(), half, half.next_plus()]
        yield from (repr(low), f"{half:.{rng.randrange(5, 30)}e}", str(rng.choice(near)))
        yield f"{rng.randrange(10 ** rng.randrange(1, 9)) / 10 ** rng.randrange(7):f}".rstrip("0")


def nearest_float32(text):
    """Rounding a double would round twice, so its neighbours are compared exactly."""
    if not 1e-50 < abs(float(text)) < 1e39:
        return math.copysign(0 if abs(float(text)) < 1 else math.inf, float(text))
    size = abs(Fraction(Decimal(text)))
    unit = Fraction(2) ** max(
        math.frexp(size)[1] - 24 - (size < 2 ** (math.frexp(size)[1] - 1)), -149
    )
    rounded = float(round(size / unit) * unit)
    return math.copysign(rounded if rounded < 2.0**128 else math.inf, float(text))


@pytest.mark.parametrize(
    ("dtype", "texts", "convert"),
    [
        ("float64", lambda: hard_numbers("d", 11, 4094), float),
        ("float32", lambda: hard_numbers("f", 8, 2040), nearest_float32),
    ],
)
def test_floats_are_correctly_rounded(read, dtype, texts, convert):
    texts = [*FAMOUS.split(), *texts()]
    for text, value in zip(texts, read.column(texts, dtype).to_pylist(), strict=True):
        assert repr(value) == repr(convert(text)), text


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_integers_reach_their_limits_and_no_further(read, dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    column = read.column([low, high, f"+{'0' * 30}7", "-0"], dtype)
    assert (str(column.type), column.to_pylist()) == (dtype, [low, high, 7, 0])
    for bad in (low - 1, high + 1, 2**64 + 5, 10**40, "1.0", "1e2", "-", "1 2"):
        message = read.refusal(f"a\n1\n{bad}\n", dtypes=dtype)
        assert f"line 3, column 1 ('a'): '{bad}' does not fit {dtype}" in message


def test_decimals_are_exact_or_refused(read):
    texts = ["1.5", "-12.34", "999.990", "1e2", "1234e-2", "0", "-.01", "0e9"]
    assert read.column(texts, "decimal128(5, 2)").to_pylist() == list(map(Decimal, texts))
    widest = f"-{'9' * 30}.{'9' * 8}"
    assert read.column([widest], "decimal(38,8)").to_pylist() == [Decimal(widest)]
    for bad in ("1.005", "1000", "1e3", "1e-3", "nan"):
        assert "does not fit" in read.refusal(f"a\n{bad}\n", dtypes="decimal128(5, 2)", header=True)


def test_dates_follow_the_calendar(read):
    days = [date.min + timedelta(n) for n in range(0, date.max.toordinal(), 997)]
    days += [date(1999, 12, 1) + timedelta(n) for n in range(500)]
    assert read.column(days).to_pylist() == days
    for bad in ("1900-02-29", "2023-02-29", "2024-04-31", "2024-13-01", "2024-00-10", "31/01/24"):
        assert read.column([bad]).to_pylist() == [bad]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-04T05:06", datetime(2024, 3, 4, 5, 6)),
        ("1969-12-31 23:59:59.999999000", datetime(1969, 12, 31, 23, 59, 59, 999999)),
        ("1/31/2024 12:05:06 AM", datetime(2024, 1, 31, 0, 5, 6)),
        ("Sept. 3, 2024, 5:06 pm", datetime(2024, 9, 3, 17, 6)),
        ("31.01.2024 17:06:07,5", datetime(2024, 1, 31, 17, 6, 7, 500000)),
        ("2024-03-04T05:06:07Z", datetime(2024, 3, 4, 5, 6, 7, tzinfo=UTC)),
        ("2024-03-04 00:06:07+05:30", datetime(2024, 3, 3, 18, 36, 7, tzinfo=UTC)),
        ("2024-03-04 05:06:07 -0800", datetime(2024, 3, 4, 13, 6, 7, tzinfo=UTC)),
        ("2024-03-04 24:00:00", None),
        ("2024-03-04 13:00 PM", None),
        ("2024-03-04 05:06:07 CET", None),
        ("2024-03-04 05:06:07.1234567891", None),
        ("2300-03-04 05:06:07.123456789", None),
    ],
)
def test_timestamps(read, text, expected):
    assert read.column([text]).to_pylist() == [expected or text]


def test_a_given_unit_never_cuts_a_timestamp(read):
    assert read.column(["1970-01-01 00:00:01.5"], "timestamp[ms]")[0].value == 1500
    for dtype in ("timestamp[s]", "date32", "timestamp[ms, tz=UTC]"):
        assert "does not fit" in read.refusal("a\n1970-01-01 00:00:01.5\n", dtypes=dtype)


LADDER = [
    (["", " "], "null", [None, None]),
    (["", "NA"], "string", [None, "NA"]),
    (["None", "1"], "int64", [None, 1]),
    (["+1", "2"], "string", None),
    (["+1", "-2"], "int64", [1, -2]),
    (["+1", "nan"], "string", None),
    (["12E3", "1e999"], "string", None),
    (["1.5", "1e-999"], "string", None),
    (["01/02/2024", "13/02/2024"], "date32[day]", [date(2024, 2, 1), date(2024, 2, 13)]),
    (["01/13/2024", "13/02/2024"], "string", None),
    (["1500-01-01", "2024-01-01 00:00:00.000000001"], "string", None),
    (["", "TRUE"], "bool", [None, True]),
    (["false", "1"], "string", None),
    (["1", "NULL"], "int64", [1, None]),
    (["1", str(2**63)], "uint64", [1, 2**63]),
    (["1", "0.5"], "double", [1.0, 0.5]),
    (["-1", str(2**63)], "decimal128(38, 0)", [-1, 2**63]),
    ([str(2**53 + 1), "0.25"], "decimal128(38, 2)", [2**53 + 1, 0.25]),
    ([str(2**53 + 1), "1e-300"], "string", None),
    (["1", "9" * 39], "string", None),
    (["1.50", "00123"], "string", None),
    ([" 1 ", "x"], "string", None),
    (["NA", "US"], "string", None),
    (["1", "2024-01-31"], "string", None),
    (["", "31/01/2024"], "date32[day]", [None, date(2024, 1, 31)]),
    (["2024-01-31", "2024-01-31 00:00"], "timestamp[us]", [datetime(2024, 1, 31)] * 2),
    (["2024-01-31 00:00", "2024-01-31 00:00Z"], "string", None),
]


@pytest.mark.parametrize(("texts", "dtype", "values"), LADDER)
def test_a_late_value_gives_the_type_that_an_early_one_would(read, texts, dtype, values):
    for order in (1, -1):
        (usual, late), (usual_value, late_value) = texts[::order], (values or texts)[::order]
        for options in ({}, {"sample_bytes": 1}, {"sample_bytes": 1, "batch_bytes": 400}):
            column = read.column([usual] * 150 + [late], **options)
            assert str(column.type) == dtype
            assert column.to_pylist() == [usual_value] * 150 + [late_value]


def test_a_million_integers_and_then_a_half(read):
    path = read.write("a\n" + "7\n" * 10**6 + "0.5\n")
    table = headrace.read_csv(path, "cpu", batch_bytes="1MiB")
    assert np.array_equal(np.from_dlpack(table["a"]), [7] * 10**6 + [0.5])
    assert table.report.nbytes == 2 * path.stat().st_size


def test_many_late_columns_do_not_cost_a_reading_each(read):
    rows = [["0.5" if row == 100 + 50 * i else "1" for i in range(8)] for row in range(600)]
    path = read.write("".join(",".join(row) + "\n" for row in rows))
    table = headrace.read_csv(path, "cpu", sample_bytes=1, batch_bytes=500, header=False)
    assert set(table.dtypes.values()) == {"float64"}
    assert table.report.nbytes == 2 * path.stat().st_size


def test_a_decimal_comma_may_show_only_late(read):
    start = "a;b\n" + "1;2\n" * 100
    assert read(start + "1,5;2\n", sample_bytes=1)["a"][100].as_py() == 1.5
    assert read(start + "1,5;2\n", sample_bytes=1, dtypes=float)["a"][100].as_py() == 1.5
    assert scan_all(read.path, "cpu", sample_bytes=1, dtypes=float)["a"][100].as_py() == 1.5
    assert read(start + "1,500;2\n", sample_bytes=1)["a"][100].as_py() == "1,500"
    assert "decimal or thousands" in read.refusal(start + "1,500;2\n", sample_bytes=1, dtypes=float)


@pytest.mark.parametrize("device", DEVICES)
def test_a_scan_names_the_line_and_column_of_a_late_value(read, device):
    path = read.write('a,b,c\n"x\ny",1,\n' + "x,1,\n" * 100 + "x,0.5,7\n")
    scan = headrace.scan_csv(path, device, sample_bytes=1, batch_bytes=300)
    assert scan.schema.dtypes == {"a": "string", "b": "int64", "c": "string"}
    assert len(next(scan)) > 0
    with pytest.raises(headrace.FormatError, match=r"line 104, column 2 \('b'\): '0.5' .* dtypes"):
        list(scan)
    assert scan_all(path, device, sample_bytes=1, dtypes={"b": float})["b"][101].as_py() == 0.5


def test_the_earliest_fault_is_the_one_reported(read):
    content = "a,b\n" + "1,1\n" * 700 + "1,x\n" + "1,1\n" * 700 + "y,1\n1\n"
    for size in (None, 1000):
        assert "line 702, column 2" in read.refusal(content, dtypes=int, batch_bytes=size)


def test_types_may_be_given_in_many_ways(read):
    dtypes = {"a": np.int16, "b": pa.float32(), 2: str, "d": pa.large_string(), "e": np.dtype("?")}
    table = read("a,b,c,d,e\n007,1,2,3,yes\n", dtypes=dtypes)
    assert table.to_pylist() == [{"a": 7, "b": 1.0, "c": "2", "d": "3", "e": True}]
    assert table.schema.types == [pa.int16(), pa.float32(), "string", "large_string", "bool"]
    assert read(read.path.read_text(), dtypes=table.schema) == table


def test_columns_that_are_not_asked_for_are_not_converted(read):
    table = read(
        b'a,b,c\n1,"x"y\xff\xc3\xa9,01/02/2024\n2,,\n', columns=["a"], dtypes={"b": "int8"}
    )
    assert table.to_pydict() == {"a": [1, 2]}
    assert read("a,b,c\n1,2,3\n", columns=["c", 0]).to_pydict() == {"c": [3], "a": [1]}


def test_given_nulls_replace_the_usual_ones(read):
    table = read('a,b\n-999,-\n1,"-"\n,NA\n', null_values=["-999", "-", ""])
    assert table.to_pydict() == {"a": [None, 1, None], "b": [None, "-", "NA"]}


def test_thousands_must_be_in_groups(read):
    options = {"decimal": ",", "thousands": "."}
    assert read.column(["1.234.567,5", "12.34.567", "1,5"], **options).to_pylist() == [
        1234567.5,
        1234567,
        1.5,
    ]
    for bad in ("1.5", "1.2345", "1234.567", "0.123", "1.234."):
        assert read.column([bad], **options).to_pylist() == [bad]


def test_a_space_between_thousands_may_be_one_that_does_not_break(read):
    texts = ["1 234,5", "1\u00a0234\u202f567", "7"]
    assert read.column(texts, thousands=" ", decimal=None).to_pylist() == [1234.5, 1234567, 7]
    assert read.column(["1,234,567"], thousands="").to_pylist() == ["1,234,567"]
