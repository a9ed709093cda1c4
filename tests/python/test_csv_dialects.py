"""Files as people save them: each gives the clean file's table, or says what is wrong."""

import codecs
import csv
import io
import math
from datetime import date, datetime

import pyarrow as pa
import pytest

import headrace
from tables import DEVICES, assert_same, scan_all

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [
    ["id", "name", "price", "day", "code"],
    ["1", "Zoë", "1234.5", "2024-03-04", "00123"],
    ["2", 'b, "c";\td|', "-0.25", "2024-12-25", "7"],
    ["3", "€ 5", "17", "2023-01-31", "010"],
]
CLEAN = pa.table(
    {
        "id": [1, 2, 3],
        "name": [row[1] for row in ROWS[1:]],
        "price": [1234.5, -0.25, 17.0],
        "day": [date(2024, 3, 4), date(2024, 12, 25), date(2023, 1, 31)],
        "code": ["00123", "7", "010"],
    }
)


def saved(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def changed(position, change):
    body = [[*row[:position], change(row[position]), *row[position + 1 :]] for row in ROWS[1:]]
    return [ROWS[0], *body]


def with_dates(spelling):
    return saved(changed(3, lambda text: date.fromisoformat(text).strftime(spelling)))


def between_rows(line):
    first, second, rest = saved().split("\n", 2)
    return f"{first}\n{second}\n{line}\n{rest}"


DECIMAL_COMMAS = changed(2, lambda text: text.replace(".", ","))
VARIANTS = {
    "crlf": saved(lineterminator="\r\n"),
    "cr": saved(lineterminator="\r"),
    "no last line end": saved().rstrip("\n"),
    "byte-order mark": codecs.BOM_UTF8 + saved(quoting=csv.QUOTE_ALL).encode(),
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "sep line": "sep=:\n" + saved(delimiter=":"),
    "decimal commas": saved(DECIMAL_COMMAS, delimiter=";"),
    "decimal commas and tabs": saved(DECIMAL_COMMAS, delimiter="\t"),
    "blank lines": "\n\n" + between_rows("") + "\r\n\n",
    "line of spaces": between_rows("  \t"),
    "comments": '# made by "x\n#\n' + between_rows('# a,"b') + "# end",
    "title": "Sales 2026\n\n" + saved(),
    "titles from a spreadsheet": "Sales,,,,\n2026,,,,\n,,,,\n" + saved(),
    "title with another delimiter": "Sales, 2026\n" + saved(delimiter=";"),
    "trailing separator": saved([[*row, ""] for row in ROWS]),
    "two trailing separators": saved([[*row, "", ""] for row in ROWS]),
    "trailing separator below the header": saved([ROWS[0], *([*row, ""] for row in ROWS[1:])]),
    "trailing separator in the header": saved([[*ROWS[0], ""], *ROWS[1:]]),
    "spaces around numbers": saved(changed(2, lambda text: f"  {text}\t")),
    "spaces around names": saved([[f"{name} " for name in ROWS[0]], *ROWS[1:]]),
    "space after each comma": saved(delimiter="\1").replace(',"', "\2").replace("\1", ", "),
    "exponents": saved(changed(2, lambda text: f"{float(text):E}")),
    "excel's utf-16": codecs.BOM_UTF16_LE + saved(delimiter="\t").encode("utf-16-le"),
    "big-endian utf-16": codecs.BOM_UTF16_BE + saved().encode("utf-16-be"),
    "end-of-file mark": saved(lineterminator="\r\n") + "\x1a",
    "end-of-file mark in the last row": saved().rstrip("\n") + "\x1a",
    "thousands": saved(changed(2, lambda text: f"{float(text):,}")),
    "points between thousands": saved(
        changed(2, lambda text: f"{float(text):_}".replace(".", ",").replace("_", ".")),
        delimiter=";",
    ),
    "utf-32": saved().encode("utf-32"),
} | {
    spelling: with_dates(spelling)
    for spelling in ("%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%-d-%b-%Y", "%B %d, %Y")
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_gives_the_clean_table(read, variant):
    assert_same(read(VARIANTS[variant]), CLEAN)
    assert_same(scan_all(read.path, "cpu", batch_bytes=1), CLEAN)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('a,b\n1,5" nail\n2,bolt\n', {"a": [1, 2], "b": ['5" nail', "bolt"]}),
        ('a\n"p""q"\n""""\nr\n', {"a": ['p"q', '"', "r"]}),
        ('a,b\n"7","2.5"\n', {"a": [7], "b": [2.5]}),
        ('a,b\n" ",1\n', {"a": [" "], "b": [1]}),
        ('a,b\n"x" , y \n"",\nNA,z\n', {"a": ["x", "", "NA"], "b": [" y ", None, "z"]}),
        ("a\n10\n20\n30", {"a": [10, 20, 30]}),
        ("a\nx\n \ny\n\n", {"a": ["x", " ", "y"]}),
        (",0\n0,1.5\n1,2.5\n", {"f0": [0, 1], "0": [1.5, 2.5]}),
        ("t,n\na,1\n# heading,2\nb,3\n", {"t": ["a", "# heading", "b"], "n": [1, 2, 3]}),
        ('id\tt\n1\t"Big" sale\n2\tok\n', {"id": [1, 2], "t": ['"Big" sale', "ok"]}),
        ('"5" n,b\n"a, b" c,1\n', {'"5" n': ['"a, b" c'], "b": [1]}),
        ('"x"\t"y"\n"r1"\t1\t2\n', {"f0": ["r1"], "x": [1], "y": [2]}),
        ('"x" "y"\n"1" 5 "a b"\n"2" 6 NA\n', {"f0": [1, 2], "x": [5, 6], "y": ["a b", "NA"]}),
        ('"x"\n"r1"\t1\n"r2"\t2\n', {"f0": ["r1", "r2"], "x": [1, 2]}),
        (",0,1\n0,5,6\n1,7,8\n", {"f0": [0, 1], "0": [5, 7], "1": [6, 8]}),
        ("id,pie\n1,None\n2,\n3,None\n", {"id": [1, 2, 3], "pie": ["None", None, "None"]}),
        ('city,pop\na,"1,234,567"\nb,950\n', {"city": ["a", "b"], "pop": [1234567, 950]}),
        ("a;b\n1.234.567;x\n1.200;y\n", {"a": [1234567, 1200], "b": ["x", "y"]}),
        ("a\tb\n1.234\tx\n", {"a": [1.234], "b": ["x"]}),
        ("a\n+7\n-3\n", {"a": [7, -3]}),
        ("a\n12E3\n5.0\nnan\n1e2\n", {"a": [12000, 5, pytest.approx(math.nan, nan_ok=True), 100]}),
        ("a,b\n13/01/2024,01/13/2024\n", {"a": [date(2024, 1, 13)], "b": [date(2024, 1, 13)]}),
        ("a,b\n13/01/2024,01/02/2024\n", {"a": [date(2024, 1, 13)], "b": [date(2024, 2, 1)]}),
        ("a\n01/01/2024\n", {"a": [date(2024, 1, 1)]}),
        ("a,b\n1,2\n#N/A,4\n", {"a": [1, None], "b": [2, 4]}),
        ('"x"\n"1" 2\n"2" 4\n', {"f0": [1, 2], "x": [2, 4]}),
        ('"x"\na b\nc d\n', {"x": ["a b", "c d"]}),
        ("+1,.5\n-1,11.5\n", {"f0": [1, -1], "f1": [0.5, 11.5]}),
        ("17,3\n25,8\n", {"f0": [17, 25], "f1": [3, 8]}),
        ("t,n\na,1\n# h,2\n,3\n", {"t": ["a", "# h", None], "n": [1, 2, 3]}),
        ("Name;Preis, EUR\nx;1,5\ny;2,5\n", {"Name": ["x", "y"], "Preis, EUR": [1.5, 2.5]}),
        ("a\n2021-03-04 05:06:07.089\n", {"a": [datetime(2021, 3, 4, 5, 6, 7, 89000)]}),
        ("a;b\n1,5;2\n", {"a": [1.5], "b": [2]}),
        ("1,5;2,5\n3,5;4,5\n", {"f0": [1.5, 3.5], "f1": [2.5, 4.5]}),
        ("1,x\n2,y\n", {"f0": [1, 2], "f1": ["x", "y"]}),
        ("1|x|\n2|y|\n", {"f0": [1, 2], "f1": ["x", "y"]}),
        ("1,2\n", {"f0": [1], "f1": [2]}),
        ("a,b\n", {"a": [], "b": []}),
        ("id,2025\n1,2\n", {"id": [1], "2025": [2]}),
        (",a\n0,x\n", {"f0": [0], "a": ["x"]}),
        ("a,\n1,2\n", {"a": [1], "f1": [2]}),
        ("a,a,a_1,a\n1,2,3,4\n", {"a": [1], "a_2": [2], "a_1": [3], "a_3": [4]}),
        ('"a\nb","c""d"\n1,2\n', {"a\nb": [1], 'c"d': [2]}),
        ("#id,v\n1,2\n", {"#id": [1], "v": [2]}),
        ("# note\nc,v\n#f00,1\n#0f0,2\n", {"c": ["#f00", "#0f0"], "v": [1, 2]}),
        ("#f00,1,x\n#0f0,2,y\n", {"f0": ["#f00", "#0f0"], "f1": [1, 2], "f2": ["x", "y"]}),
        ("a,b\n1,2\n,\n", {"a": [1, None], "b": [2, None]}),
        ("a,b\nx\0y,1\n", {"a": ["x\0y"], "b": [1]}),
        ("<id>,{v}\n1,2\n", {"<id>": [1], "{v}": [2]}),
        ("text\nfoo; bar\nbaz\nqux\n", {"text": ["foo; bar", "baz", "qux"]}),
        ("name,tags\nx,a|b\ny,c|d\n", {"name": ["x", "y"], "tags": ["a|b", "c|d"]}),
    ],
)
def test_small_files(read, content, expected):
    assert read(content).to_pydict() == expected


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_may_end_at_any_byte(read, device):
    path = read.write('a,b\r\n1,"x\n2,y"\r\n# c\n\n3,é""\n')
    for size in range(1, path.stat().st_size + 1):
        table = scan_all(path, device, batch_bytes=size, quote='"')
        assert table.to_pydict() == {"a": [1, 3], "b": ["x\n2,y", 'é""']}


@pytest.mark.parametrize(
    ("content", "words", "options", "expected"),
    [
        ('a,b\n1,"open\n', "line 2 has a quote that is never", {"quote": None}, [[1], ['"open']]),
        ('a,b\n"x\\",y",1\n', "set escape", {"escape": "\\"}, [['x",y'], [1]]),
        ("a,b\n1,2\n3 rows\n", "skip_footer", {"skip_footer": 1}, [[1], [2]]),
        ("a,b\n1,2\n3\n", "line 3 has 1 field", {"pad_short_rows": True}, [[1, 3], [2, None]]),
        ("a,b\n1,2\n3,4,\n", "trailing_separator", {"trailing_separator": True}, [[1, 3], [2, 4]]),
        ("a,b\n#1,2\n#x\n", "set comment", {"comment": "#"}, [[], []]),
        ("By,me\na,b,c\n1,2,3\n", "skip_rows", {"skip_rows": 1}, [[1], [2], [3]]),
        ("a\nŁódź\n".encode("cp1250"), "line 2, column 1", {"encoding": "cp1250"}, [["Łódź"]]),
        ("a|b\nポ|1\n".encode("shift_jis"), "set encoding", {"encoding": "sjis"}, [["ポ"], [1]]),
        ("a\n1,5\n2,5\n", "set decimal", {"decimal": ","}, [[1.5, 2.5]]),
        (("a\n" + "жизнь").encode("cp1251"), "set encoding", {"encoding": "cp1251"}, [["жизнь"]]),
        ("a\n東京\n".encode("shift_jis"), "set encoding", {"encoding": "shift_jis"}, [["東京"]]),
        (b"a\n\xc3\xa9\n\xe9x\n", r"line 3, column 1 ('a'): '\xE9x'", {"columns": []}, []),
    ],
)
def test_a_message_names_the_option_that_settles_it(read, content, words, options, expected):
    assert words in read.refusal(content)
    assert list(read(content, **options).to_pydict().values()) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a,b\n1,2,3\n", "line 2 has 3 fields where the table has 2"),
        ('a,b\r\n"x\r\ny\rz",1\r\n\r\n2,3,4\r\n', "line 6 has 3 fields"),
        ('"a,b\n1,2\n', "line 1 has a quote that is never closed"),
        ("a,b\n1,\x1b[2J,3\n", r"'1,\x1B[2J,3'"),
        ("", "it is empty"),
        ("\n \n", "no header and no rows"),
        ("a\0\0b,c\n1,2\n", "zero byte"),
        ("a\nb\n".encode("utf-16") + b"\x00\xd8x\x00", "line 3 is not valid UTF-16LE"),
        ("a,b\n1,2\n".encode("utf-16-le"), "encoding to be set"),
        (b"\xfd7zXZ\0 and so on", "compressed with xz"),
        ('a,b\n1,"x\n2,y" z\n', "line 2, column 2 ('b'): '\"x\\x0A2,y\" z' has several lines"),
        (b"PK\3\4 and so on", "ZIP archive"),
        (b"PAR1\x15\x04 and so on", "Parquet"),
        ("<!DOCTYPE html>\n<html>a,b</html>\n", "HTML page"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_faults_are_named(read, content, words):
    assert words in read.refusal(content)


def test_a_late_value_in_a_column_taken_for_a_trailing_separator_is_not_lost(read):
    content = "1,x,\n" * 40 + "2,y,z\n"
    assert "line 41" in read.refusal(content, sample_bytes=1)
    assert read(content, sample_bytes=1, trailing_separator=False)["f2"][40].as_py() == "z"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_blank_lines_in_a_single_column_may_be_nulls(read, end):
    content = end.join(["a", "", "1", "", "", "3", "", ""])
    with pytest.warns(UserWarning, match="keep_blank_lines"):
        assert read(content)["a"].to_pylist() == [1, 3]
    assert read(content, keep_blank_lines=False)["a"].to_pylist() == [1, 3]
    for size in (1, 2, 3, None):
        table = read(content, keep_blank_lines=True, batch_bytes=size)
        assert table["a"].to_pylist() == [None, 1, None, None, 3, None]


def test_a_guess_that_drops_lines_without_proof_gets_a_warning(read):
    with pytest.warns(UserWarning, match="skipped as a title; set skip_rows"):
        assert read("Staff\nname,town\nJo,Ely\n").column_names == ["name", "town"]
    rows = "x,1\n" * 100
    with pytest.warns(UserWarning, match="set comment"):
        assert len(read(f"t,n\n# note\n{rows}", sample_bytes=1)) == 100
    assert len(read(f"# note\nt,n\n{rows}#1 seller,2\n", sample_bytes=1)) == 101


def test_the_sample_grows_until_the_dates_show_their_order(read):
    path = read.write("a\n" + "01/02/2024\n" * 30000 + "01/13/2024\n")
    assert scan_all(path, "cpu")["a"][0].as_py() == date(2024, 1, 2)


def test_messages_name_the_value_that_is_to_blame(read):
    assert """'  "5"' does not""" in read.refusal('a,b\n1,1\n\n  "5",2\n', dtypes=int, header=True)
    with pytest.warns(UserWarning, match="because of the value '2024-01-01'"):
        read("a\n" + "1\n" * 100 + "2024-01-01\n", sample_bytes=1)


def test_text_that_is_not_utf_8_needs_its_encoding(read):
    assert "line 2, column 2 ('name'): 'Zo\\xEB' is not UTF-8" in read.refusal(
        saved().encode("cp1252")
    )
    assert_same(read(saved().encode("cp1252"), encoding="windows-1252"), CLEAN)
    assert read("a\né\n".encode("latin-1"), encoding="latin-1")["a"].to_pylist() == ["é"]
    assert_same(read(saved().encode("utf-8-sig"), encoding="windows-1252"), CLEAN)
    late = b"a\n" + b"1\n" * 400 + b"caf\xe9\n"
    for options in ({}, {"dtypes": int}):
        message = read.refusal(late, sample_bytes=1, **options)
        assert "line 402" in message
        assert "set encoding" in message


@pytest.mark.parametrize("odd", ['"1,23.5"', "(0.25)", "#DIV/0!", "Total"])
def test_numbers_that_stay_text_get_a_warning(read, odd):
    with pytest.warns(UserWarning, match="Column 'a' is read as text because of the value"):
        assert read(f"a,b\n1,1\n2,1\n{odd},1\n")["a"].to_pylist() == ["1", "2", odd.strip('"')]


def test_the_notes_say_what_was_assumed(read):
    notes = headrace.read_csv(read.write("Title\n\na;a\n1,5;31/01/2024\n"), "cpu").notes
    for note, words in zip(notes, ["';'", "title", "'a_1'", "decimal commas", "day"], strict=True):
        assert words in note


def test_names_replace_a_header_or_stand_in_for_one(read):
    expected = {"x": [1], "y": ["b"]}
    for content in ("p,q\n1,b\n", "1,b\n", "x,y\n1,b\n"):
        assert read(content, names=["x", "y"]).to_pydict() == expected
    assert read("a,b\n", names=["x", "y"]).to_pydict() == {"x": ["a"], "y": ["b"]}
    assert read("", names=["x"]).to_pydict() == {"x": []}
    assert "has 2 columns, and names has 1" in read.refusal("1,2\n", ValueError, names=["x"])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"delimiter": "ab"}, ValueError, "one character"),
        ({"delimiter": "§"}, ValueError, "ASCII"),
        ({"delimiter": '"'}, ValueError, "must differ"),
        ({"escape": ",", "delimiter": ","}, ValueError, "ASCII mark"),
        ({"escape": ";", "delimiter": ";"}, ValueError, "must differ"),
        ({"nrows": -1}, ValueError, "rows to read"),
        ({"decimal": ",", "thousands": ","}, ValueError, "must differ"),
        ({"header": 0}, TypeError, "True, False or None"),
        ({"sep": ";"}, TypeError, "no CSV option 'sep'"),
        ({"columns": "a"}, TypeError, "must be a list"),
        ({"columns": ["c"]}, ValueError, "no column 'c'; it has 'a', 'b'"),
        ({"columns": [2]}, ValueError, "none at position 2"),
        ({"columns": ["a", 0]}, ValueError, "twice"),
        ({"columns": ["a\0"]}, ValueError, "null character"),
        ({"dtypes": {"A": "int8"}}, ValueError, "no column 'A'"),
        ({"dtypes": {"a": "int128"}}, ValueError, "no column type 'int128'"),
        ({"dtypes": "decimal128(39, 0)"}, ValueError, "no column type"),
        ({"encoding": "klingon"}, ValueError, "no encoding 'klingon'"),
        ({"encoding": "latin1//IGNORE"}, ValueError, "no encoding"),
        ({"null_values": ["x" * 256]}, ValueError, "255 bytes"),
        ({"batch_bytes": "2GiB"}, ValueError, "at most 1 GiB"),
        ({"skip_rows": -1}, ValueError, "rows to skip"),
        ({"device": "tpu"}, ValueError, "cuda, cuda:N or cpu"),
    ],
)
def test_bad_options_are_refused(read, options, error, words):
    with pytest.raises(error, match=words):
        headrace.read_csv(read.write("a,b\n1,2\n"), **{"device": "cpu"} | options)
