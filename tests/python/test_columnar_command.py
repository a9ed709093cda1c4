"""headrace parquet and headrace orc."""

import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import command

# Each column's first value, and how it is shown.
CELLS = {
    "half": (pa.array(np.array([-0.25, 0], "f2")), -0.25),
    "tiny": (pa.array(np.array([2**-24, 0], "f2")), 5.9604645e-08),
    "infinite": (pa.array(np.array([np.inf, 0], "f2")), "inf"),
    "wide": (pa.array([Decimal("-1e70"), None], pa.decimal256(76, 2)), f"-1{'0' * 70}.00"),
    "bytes": (pa.array([b"\0\xfe\x10", None]), "00fe10"),
    "fixed": (pa.array([b"ab", None], pa.binary(2)), "6162"),
    "time": (pa.array([3_723_004, None], pa.time32("ms")), "01:02:03.004"),
    "span": (pa.array([-1500, None], pa.duration("ms")), "-1.500"),
    "zoned": (pa.array([0, None], pa.timestamp("ms", "Asia/Tokyo")), "1970-01-01T00:00:00Z"),
    "lists": (pa.array([[[1, None], [], None], None]), [[1, None], [], None]),
    "map": (pa.array([[(1, "a")], []], pa.map_(pa.int8(), pa.utf8())), [{"key": 1, "value": "a"}]),
    "struct": (pa.array([{"\x1b": [True], "b": None}, None]), {"\x1b": [True], "b": None}),
}


def rows_of(*arguments, **options):
    return json.loads(command.run(*arguments, "--json", **options).stdout)["rows"]


@pytest.mark.parametrize("gpu", [False, True])
def test_cells_of_every_type_are_shown(tmp_path, gpu):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({name: column for name, (column, _) in CELLS.items()}), path)
    first, second = rows_of("parquet", path, gpu=gpu)
    assert first == [shown for _, shown in CELLS.values()]
    assert second[3:] == [None] * 7 + [[], None]
    text = command.run("parquet", path, "--rows=1", gpu=gpu).stdout
    assert '"map": map<int8, string>\n' in text
    assert (text.count("\nrow "), text.count("\x1b")) == (1, 0)


def test_long_cells_are_cut_unless_a_program_reads_them(tmp_path):
    row = {"text": "x" + "é" * 500, "bytes": bytes(1001), "list": list(range(21)), "s": "y" * 1000}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "t.parquet")
    text = command.run("parquet", tmp_path / "t.parquet").stdout
    assert json.loads(text.partition("\nrow")[2].splitlines()[0]) == [
        "x" + "é" * 499 + "... (1001 bytes)",
        "00" * 1000 + "... (1001 bytes)",
        [*range(20), "... (21 items)"],
        row["s"],
    ]
    assert rows_of("parquet", tmp_path / "t.parquet") == [
        [*(row | {"bytes": "00" * 1001}).values()]
    ]


def test_a_union_shows_the_child_that_counts(tmp_path):
    children = [pa.array([1, None]), pa.array([None, "a"])]
    union = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), children)
    pyarrow.orc.write_table(pa.table({"u": union}), tmp_path / "t.orc")
    assert rows_of("orc", tmp_path / "t.orc") == [[1], ["a"]]


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people") / "year=2024"
    folder.mkdir()
    names = ["Ann", "Smith, Jo", "", "null", None]
    table = pa.table({"k": range(5), "a<b": names, "day": pa.array(range(5), pa.date32())})
    pq.write_table(table, folder / "t.parquet")
    return folder.parent


@pytest.mark.parametrize(
    ("arguments", "kept"),
    [
        (["--filter", "k>=3"], [3, 4]),
        (["--filter", " k > 0 ", "--filter", "day <= 1970-01-03"], [1, 2]),
        (["--filter", "k = 0", "--or", "--filter", "k != 1", "--filter", "k < 3"], [0, 2]),
        (["--filter", "k in 1,3"], [1, 3]),
        (["--filter", "k NOT IN [1, 3]"], [0, 2, 4]),
        (["--filter", "k in ()"], []),
        (["--filter", '"a<b" == Smith, Jo'], [1]),
        (["--filter", "'a<b' in (\"Smith, Jo\", '', null)"], [1, 2, 4]),
        (["--filter", "'a<b' = 'null'"], [3]),
        (["--filter", "'a<b' >= Smith and Jo"], [1, 3]),
        (["--filter", "'a<b' > 'Smith or k = 1'"], [1, 3]),
        (["--filter", "year < 2024"], []),
    ],
)
def test_filters_keep_their_rows(people, arguments, kept):
    assert rows_of("parquet", people, "--column", "k", *arguments) == [[k] for k in kept]


def test_columns_come_in_the_order_given(people):
    assert rows_of("parquet", people, "--columns=year,k", "--column=a<b")[0] == [2024, 0, "Ann"]
    assert rows_of("parquet", people, "--partitioning=none")[0] == [0, "Ann", "1970-01-01"]


def test_mistakes_are_named(people):
    for text in ("", "k", "= 1", "k =", "k <> 1", "'k = 1", "k = 'a", "k in (1,,2)", "k in 'a'b"):
        assert "--filter takes" in command.run("parquet", people, "--filter", text, status=2).stderr
    for text in ("'a<b' = Ann and k < 9", "'a<b' = Ann OR k in (1)", "'a<b'=Ann&&k=0"):
        assert "several" in command.run("parquet", people, "--filter", text, status=2).stderr
    assert "in (null)" in command.run("parquet", people, "--filter=k != null", status=2).stderr
    assert "'z'" in command.run("parquet", people, "--filter=z=1", status=2).stderr
    assert "'k'" in command.run("parquet", people, "--filter=k=one", status=2).stderr
    assert "hive or none" in command.run("orc", people, "--partitioning=x", status=2).stderr
    assert "orc takes a file" in command.run("orc", status=2).stderr
    assert "ORC" in command.run("orc", people / "year=2024/t.parquet", status=1).stderr
