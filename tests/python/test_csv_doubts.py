"""Files that have two readings: each keeps all its text, and names the option that settles it."""

import re
import warnings
from datetime import date

import pytest

import headrace
from tables import DEVICES, scan_all, to_arrow

pytestmark = pytest.mark.filterwarnings("error")


def columns(table):
    return list(table.to_pydict().values())


@pytest.mark.parametrize(
    ("delimiter", "texts", "options", "settled"),
    [
        (",", ["12E345", "7E410"], {"dtypes": str}, None),
        (",", ["12E3", "7E4"], {"dtypes": {"a": float}}, [12e3, 7e4]),
        (",", ["12E3", "1234"], {"dtypes": str}, None),
        (",", ["+15555550100", "+442079460000"], {"dtypes": str}, None),
        (",", ["Nan", "inf"], {"dtypes": str}, None),
        (";", ["192.168.100.200", "172.200.100.101"], {"dtypes": str}, None),
        (",", ["1", "9" * 39], {"dtypes": str}, None),
        ("\t", ["1,234", "12,000"], {"thousands": ","}, [1234, 12000]),
        ("\t", ["1,234", "12,000"], {"decimal": ","}, [1.234, 12.0]),
        (",", ["1,234", "950"], {"decimal": "."}, [1234, 950]),
        (",", ["1,2", "3,10"], {"decimal": ","}, [1.2, 3.1]),
        (";", ["1.200", "7"], {"decimal": "."}, [1.2, 7]),
        (";", ["1.200", "7"], {"thousands": "."}, [1200, 7]),
        (";", ["1.5", "2,5"], {"dtypes": str}, None),
        (
            ",",
            ["01/02/2024", "01/03/2024"],
            {"day_first": True},
            [date(2024, m, 1) for m in (2, 3)],
        ),
        (",", ["13/02/2024", "02/14/2024"], {"dtypes": str}, None),
    ],
)
def test_a_column_stays_text(read, delimiter, texts, options, settled):
    content = f"a{delimiter}n\n" + "".join(f'"{text}"{delimiter}1\n' for text in texts)
    (option,) = options
    words = (
        f"Column 'a' is read as text, since .*{'(dtypes|day_first)' if settled is None else option}"
    )
    with pytest.warns(UserWarning, match=words):
        assert columns(read(content)) == [texts, [1, 1]]
    with pytest.warns(UserWarning, match=words):
        assert columns(scan_all(read.path, "cpu")) == [texts, [1, 1]]
    assert read(content, **options)["a"].to_pylist() == (settled or texts)


@pytest.mark.parametrize(
    ("content", "name", "texts"),
    [
        ("k\tids\tpop\nx\t1,2\t1,234\ny\t3,10\t12,000\n", "pop", ["1,234", "12,000"]),
        (
            "i\tprice\tqty\na\t21,5\t1.200\nb\t3,25\t15.000\nc\t1,5\t7\n",
            "qty",
            ["1.200", "15.000", "7"],
        ),
        ('price,qty\n"21,5",1.200\n', "qty", ["1.200"]),
        ("x\tids\n1.5\t1,2\n", "ids", ["1,2"]),
    ],
)
def test_other_columns_raise_doubts_about_marks_but_settle_none(read, content, name, texts):
    with warnings.catch_warnings(record=True, action="always"):
        table = headrace.read_csv(read.write(content), "cuda")
    assert to_arrow(table)[name].to_pylist() == texts
    assert any(re.search(f"'{name}' is read as text, .* set decimal", w) for w in table.warnings)


@pytest.mark.parametrize(
    ("files", "texts"),
    [
        ([b"a;b\n1,5;x\n", b'a,b\n"1,234",y\n'], ["1,5", "1,234"]),
        ([b"a,b\n2.5,x\n", b"a;b\n1.234;y\n"], ["2.5", "1.234"]),
    ],
)
def test_a_file_settles_no_marks_in_one_of_another_dialect(files, texts):
    with pytest.warns(UserWarning, match="set decimal"):
        assert to_arrow(headrace.read_csv(files, "cpu"))["a"].to_pylist() == texts


def test_a_name_that_is_known_shows_a_header():
    first, second = b"k,v\nA,5\n", b"k,2023\nB,2020\nC,2021\n"
    assert headrace.read_csv([first, second], "cpu").column_names == ["k", "v", "2023"]
    assert len(headrace.read_csv(second, "cpu", columns=["k"])) == 2


def test_a_databases_null_stays_null_where_backslashes_escape(read):
    assert read("a\tb\n\\N\t1\n\\\\N\t\\N\nNA\t2\n", escape="\\").to_pydict() == {
        "a": [None, "\\N", "NA"],
        "b": [1, None, 2],
    }


@pytest.mark.parametrize(
    ("content", "usual", "options", "other"),
    [
        (
            "tags\nred;blue\ngreen;1\n",
            [["red;blue", "green;1"]],
            {"skip_rows": 1},
            [["green"], [1]],
        ),
        ("t\na|b\nc|d\n", [["a|b", "c|d"]], {"skip_rows": 1}, [["c"], ["d"]]),
        ("t\nred,blue\ngreen,1\n", [["green"], [1]], {"skip_rows": 1}, [["green"], [1]]),
        ("s,202401,202402\nA,10,20\n", [["A"], [10], [20]], {"header": True}, None),
        ("c,2023,2024\nA,1.5,2.5\n", [["A"], [1.5], [2.5]], {"header": True}, None),
        ("c,1960,1961\nA,,\nB,,7\n", [["A", "B"], [None, None], [None, 7]], {"header": True}, None),
        (",1.5,2\nA,3,4\n", [["A"], [3], [4]], {"header": True}, None),
        ("400.5,401.5\n0.1,0.2\n", [[0.1], [0.2]], {"header": True}, None),
        ("2023,2024\n1500,1600\n", [[1500], [1600]], {"header": True}, None),
        ("sku,202401\nA,5\nB,7\n", [["A", "B"], [5, 7]], {"header": True}, None),
        ("n,true\nA,true\n", [["n", "A"], [True, True]], {"header": True}, [["A"], [True]]),
        ("# n,c\na,r\nb,o\n", [["b"], ["o"]], {"comment": ""}, [["a", "b"], ["r", "o"]]),
        ("# x, y\n# of,b\n1,7\n3,4\n", [[1, 3], [7, 4]], {"comment": "#"}, None),
        ("n\na\n\nb, c\nd, e\n", [["d"], ["e"]], {"skip_rows": 3}, None),
        ("n,,\na,k,l\nb,3,4\nc,5,6\n", [["b", "c"], [3, 5], [4, 6]], {"skip_rows": 1}, None),
        ("n\tids\nx\t1,2\n", [["x"], [1.2]], {"dtypes": str}, [["x"], ["1,2"]]),
        (
            'i\t"t\nw\tx\ny\t12"\nz\ty\n',
            [["z"], ["y"]],
            {"quote": None},
            [["w", "y", "z"], ["x", '12"', "y"]],
        ),
        ('i\tt\n1\t"a\n2\tb\t\n3\tc"\n', [[1], ["a\n2\tb\t\n3\tc"]], {"quote": '"'}, None),
        ("c,2019,2020,r\nA,15,25,x\n", [["A"], [15], [25], ["x"]], {"header": True}, None),
        (",0,1,r\n0,5,6,x\n", [[0], [5], [6], ["x"]], {"header": True}, None),
        ("c,2023\nA,1707\nB,1914\n", [["A", "B"], [1707, 1914]], {"header": True}, None),
        ("c1,0\nc1,100\n", [["c1", "c1"], [0, 100]], {"header": False}, None),
        ("d,0.5\nA,1.5\n", [["d", "A"], [0.5, 1.5]], {"header": True}, [["A"], [1.5]]),
        ("n,10\nA,7\n", [["n", "A"], [10, 7]], {"header": True}, [["A"], [7]]),
        ("x,\ny,2\n", [["y"], [2]], {"header": False}, [["x", "y"], [None, 2]]),
        ("0\n1.5\n2.5\n", [[1.5, 2.5]], {"header": False}, [[0, 1.5, 2.5]]),
        ("0,1\n0.5,7\n", [[0.5], [7]], {"header": False}, [[0, 0.5], [1, 7]]),
        ("?,2.5\n2,3.5\n", [[2], [3.5]], {"header": True}, None),
        ("red,a\nred,b\n", [["red"], ["b"]], {"header": False}, [["red", "red"], ["a", "b"]]),
        ("10:30,a\n11:30,b\n", [["11:30"], ["b"]], {"header": True}, None),
        ("1 2,5\n3 4,6\n", [["1 2", "3 4"], [5, 6]], {"header": False}, None),
        ("a,b;c\nd,e;f\n", [["d"], ["e;f"]], {"delimiter": ";"}, [["d,e"], ["f"]]),
        (
            "a,b\nm,x\n1,x\n3,x\n",
            [["m", "1", "3"], ["x"] * 3],
            {"null_values": ["m"]},
            [[None, 1, 3], ["x"] * 3],
        ),
        ("id,n\n1,x\n# 1,ann\n2,y\n", [[1, 2], ["x", "y"]], {"comment": "#"}, None),
        ("a\n1\n# note\n3\n", [[1, 3]], {"comment": "#"}, None),
        ('a\n"x "y" z"\n', [['"x "y" z"']], {"quote": None}, None),
        ('a\n"x \\"y\\""\n', [['"x \\"y\\""']], {"escape": "\\"}, [['x "y"']]),
        (
            'id\tt\tn\n1\t"Big\t5\n2\tsmall\t6\n3\t12"\t7\n',
            [[1], ["Big\t5\n2\tsmall\t6\n3\t12"], [7]],
            {"quote": None},
            [[1, 2, 3], ['"Big', "small", '12"'], [5, 6, 7]],
        ),
    ],
)
def test_the_structure_is_read_in_the_usual_way(read, content, usual, options, other):
    (option,) = options
    with pytest.warns(UserWarning, match=option):
        assert columns(read(content)) == usual
    assert columns(read(content, **options)) == (other or usual)


def test_a_header_that_is_one_name_short_may_leave_out_the_names_of_rows(read):
    with pytest.warns(UserWarning, match="one name short"):
        assert read("x\ty\nr1\t1\t2\n").to_pydict() == {"f0": ["r1"], "x": [1], "y": [2]}
    with pytest.warns(UserWarning, match="one name short"):
        assert read('"x","y"\n"r1",1,2\n').column_names == ["f0", "x", "y"]
    assert "line 2 has 3 fields" in read.refusal("name,age\nSmith, Jo,30\n")


def warnings_of(reader, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        rows = len(reader(*arguments, sample_bytes=1, **options))
    return rows, [str(warning.message) for warning in caught]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("device", "sizes"), [("cpu", [None, *range(60, 70)]), ("cuda", [None, 100])]
)
def test_a_late_blank_line_in_one_column_gets_a_warning(read, device, sizes, end):
    lines = ["a", *["12"] * 100]
    for size in sizes:
        for reader in (headrace.read_csv, scan_all):
            path = read.write(end.join([*lines, "", "3", ""]))
            rows, (warning,) = warnings_of(reader, path, device, batch_bytes=size)
            assert (rows, "keep_blank_lines" in warning) == (101, True)
            path = read.write(end.join([*lines, "", "", ""]))
            assert warnings_of(reader, path, device, batch_bytes=size) == (100, [])


@pytest.mark.parametrize("device", DEVICES)
def test_late_quotes_that_swallow_rows_get_a_warning_in_any_column(read, device):
    start = "id\tt\n" + '1\t"a\nb"\n' * 100
    for reader in (headrace.read_csv, scan_all):
        assert warnings_of(reader, read.write(start), device) == (100, [])
        path = read.write(start + '2\t"Big\n3\t12"\n')
        rows, (warning,) = warnings_of(reader, path, device, columns=["id"], batch_bytes=300)
        assert (rows, "'2\\x09\"Big" in warning, "set quote" in warning) == (101, True, True)


def test_a_doubt_is_settled_by_a_value_however_late(read):
    start = "a;b\n" + "01/02/2024;1.234\n" * 100
    table = read(start + "01/13/2024;1,5\n", sample_bytes=1, batch_bytes=300)
    assert table.to_pylist()[0] == {"a": date(2024, 1, 2), "b": 1234.0}


def test_warnings_about_many_columns_do_not_crowd_out_one_about_rows(read):
    names = ",".join(f"c{i}" for i in range(200))
    row = ",".join(["01/02/2024"] * 199)
    _, found = warnings_of(headrace.read_csv, read.write(f'{names}\n{row},"x\n{row},y"\n'), "cpu")
    assert len(found) < 60
    assert any("set quote" in warning for warning in found)
