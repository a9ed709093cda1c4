import csv
import gzip
import os

import dask
import pyarrow as pa
import pytest
from dask.distributed import Client, LocalCluster

import headrace
import headrace.dask
from columnar_formats import FORMATS
from tables import to_arrow

pytestmark = pytest.mark.filterwarnings("ignore:Quotes join")

# Each looks like rows to a reader that starts inside it.
TRAPS = ["plain", "1,a\n2,b\n3,c\n" * 4, '",\n"7","x"\r\n', 'é"\n', "\n" * 90]


def write(path, numbers, encoding="utf-8"):
    rows = [[number, TRAPS[number % len(TRAPS)]] for number in numbers]
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows([["n", "two\nlines"], *rows])
    return rows


def rows_of(table):
    return [list(row.values()) for row in to_arrow(table).to_pylist()]


def compute_here(partitions):
    return [row for part in dask.compute(*partitions, scheduler="sync") for row in part]


@pytest.mark.parametrize(("device", "sizes"), [("cpu", [1, 2, 7, 50, 10**6]), ("cuda", [40])])
def test_partitions_of_any_size_have_each_row_once(tmp_path, cuda, device, sizes):
    rows = write(tmp_path / "a.csv", range(6))
    for size in sizes:
        assert (
            compute_here(headrace.dask.map_csv(rows_of, tmp_path / "a.csv", device, size)) == rows
        )


def test_no_cut_parts_a_return_from_its_line_feed(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes(b"a\r\n1\r\n\r\n2\r\n")
    for size in (1, 2, 3):
        parts = headrace.dask.map_csv(rows_of, path, "cpu", size, keep_blank_lines=True)
        assert compute_here(parts) == [[1], [None], [2]]


def test_a_cluster_of_processes_reads_many_files(tmp_path):
    rows = write(tmp_path / "a.csv", range(300)) + write(tmp_path / "b.csv", [])
    rows += write(tmp_path / "c.csv", range(300, 350), "utf-16")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster):
        frame = headrace.dask.read_csv(str(tmp_path / "*.csv"), "cpu", blocksize=1000)
        assert frame.npartitions > 10
        assert frame.compute().to_numpy().tolist() == rows
        assert frame["n"].sum().compute() == sum(range(350))
        tasks = headrace.dask.map_csv(lambda _: os.getpid(), tmp_path / "a.csv", "cpu", 1000)
        assert os.getpid() not in dask.compute(*tasks)
        for kind in FORMATS:
            write_lake(kind, tmp_path / kind.name)
            read = getattr(headrace.dask, f"read_{kind}")
            frame = read(tmp_path / kind.name, "cpu", 1000, filters=[("n", "<", 320)])
            assert frame["n"].sum().compute() == sum(range(320))


@pytest.mark.parametrize("size", [5, 10**6])
def test_files_that_differ_give_what_read_csv_does(tmp_path, size):
    (tmp_path / "1.csv").write_text("a;b;day\nend\n")
    (tmp_path / "2.csv").write_text("day;b;a\n01/02/2024;1;1\n02/03/2024;2;1,234\nend\n")
    (tmp_path / "3.csv.gz").write_bytes(gzip.compress(b"a;c;day\n0,5;x;13/02/2024\nend\n"))
    (tmp_path / "4.csv").write_text("b|d\n007|true\n8|\nend\n")
    (tmp_path / "5.csv").touch()
    for options in ({}, {"columns": ["d", 0], "dtypes": {"a": "float32"}}):
        options["skip_footer"] = 1
        expected = to_arrow(headrace.read_csv(tmp_path, "cpu", **options))
        assert expected["a"].to_pylist() == [1, pytest.approx(1.234), 0.5, None, None]
        parts = headrace.dask.map_csv(to_arrow, tmp_path, "cpu", size, **options)
        assert pa.concat_tables(dask.compute(*parts, scheduler="sync")) == expected


def test_no_cut_follows_an_escaped_line_end(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text('a,b\n1,x\\\n2\\,y\n3,"\\"\n4,z"\n5,\\\\\n6,w\n')
    for size in range(1, 9):
        parts = headrace.dask.map_csv(rows_of, path, "cpu", size, escape="\\")
        assert compute_here(parts) == [[1, "x\n2,y"], [3, '"\n4,z'], [5, "\\"], [6, "w"]]


def test_a_late_value_that_does_not_fit_is_an_error(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2\n")
    (tmp_path / "2.csv").write_text("a,b\n" + "1,2\n" * 50 + "007,2\n")
    words = r"2\.csv': line 52, column 1 \('a'\): '007' does not fit int64"
    with pytest.raises(headrace.FormatError, match=words):
        compute_here(headrace.dask.map_csv(rows_of, tmp_path / "*.csv", "cpu", 60, sample_bytes=1))


def test_partitions_do_not_settle_the_order_of_dates_each_for_itself(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("a,b\n" + "2024-01-01,1\n" * 30 + "01/31/2024,2.5\n")
    options = {"sample_bytes": 1, "dtypes": {"b": float}}
    with pytest.raises(headrace.FormatError, match="day_first"):
        compute_here(headrace.dask.map_csv(rows_of, path, "cpu", 100, **options))
    parts = headrace.dask.map_csv(rows_of, path, "cpu", 100, day_first=False, **options)
    assert compute_here(parts)[-1][1] == 2.5


def test_a_header_that_another_file_shows_is_one_in_each_partition(tmp_path):
    (tmp_path / "1.csv").write_text("k,total\nA,1\n")
    (tmp_path / "2.csv").write_text("k,2020\nB,1990\nC,2010\n")
    parts = headrace.dask.map_csv(rows_of, tmp_path, "cpu", 8, columns=["total", "2020"])
    assert compute_here(parts) == [[1, None], [None, 1990], [None, 2010]]


def test_a_column_that_has_gone_since_the_plan_is_an_error(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("a,b\n1,2\n")
    parts = headrace.dask.map_csv(rows_of, path, "cpu")
    path.write_text("a,B\n1,2\n")
    with pytest.raises(ValueError, match="no column 'b'"):
        compute_here(parts)


@pytest.mark.parametrize("size", range(8, 14))
def test_a_blank_line_in_one_column_gets_a_warning_wherever_the_cut_is(tmp_path, size):
    path = tmp_path / "a.csv"
    path.write_text("a\n1\n1\n1\n1\n\n1\n1\n1\n1\n")
    with pytest.warns(UserWarning, match="keep_blank_lines"):
        assert len(compute_here(headrace.dask.map_csv(rows_of, path, "cpu", size))) == 8


def test_what_workers_cannot_read_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        headrace.dask.read_csv(tmp_path / "*.tsv")
    with pytest.raises(ValueError, match="a path or a URL"):
        headrace.dask.read_csv([b"a\n1\n"])
    with pytest.raises(ValueError, match="nrows"):
        headrace.dask.read_csv(tmp_path, nrows=1)


def write_lake(kind, root):
    kind.write(root / "k=1/a", {"n": pa.array(range(300), "int32"), "s": ["x"] * 300}, 100)
    kind.write(root / "k=1/b", {"n": pa.array([], "int32")})
    kind.write(root / "k=x/a", {"pair": [{"a": [1]}] * 50, "n": range(300, 350)})
    kind.write(root / "z", {"n": [350]})


@pytest.mark.parametrize("kind", FORMATS, ids=repr)
def test_runs_of_groups_have_the_types_of_the_whole_dataset(tmp_path, kind, device):
    write_lake(kind, tmp_path)
    map_tables = getattr(headrace.dask, f"map_{kind}")
    for size, count, options in [
        (1, 5, {}),
        (1700, 2, {"columns": ["n"]}),
        (10**6, 1, {"columns": ["k", "pair.a"], "filters": [("n", "in", [5, 250, 310])]}),
        (1, 2, {"filters": [("k", "=", "1"), ("n", ">", 150)]}),
    ]:
        parts = map_tables(to_arrow, tmp_path, device, size, **options)
        assert len(parts) == count
        tables = dask.compute(*parts, scheduler="sync")
        assert pa.concat_tables(tables) == kind.read(tmp_path, **options)


@pytest.mark.parametrize("kind", FORMATS, ids=repr)
def test_a_task_reads_only_its_own_files_and_notices_a_change(tmp_path, kind):
    write_lake(kind, tmp_path)
    parts = getattr(headrace.dask, f"map_{kind}")(rows_of, tmp_path, "cpu", 1, columns=["n", "k"])
    kind.write(tmp_path / "k=1/a", {"n": [1]})
    assert compute_here(parts[-1:]) == [[350, None]]
    with pytest.raises(OSError, match="has changed"):
        compute_here(parts[:1])


@pytest.mark.parametrize("kind", FORMATS, ids=repr)
def test_a_frame_reads_the_columns_that_its_query_uses(tmp_path, kind, monkeypatch):
    write_lake(kind, tmp_path)
    read = getattr(headrace.dask, f"read_{kind}")
    seen = set()
    to_frame = headrace.dask._to_frame
    with dask.config.set(scheduler="sync"):
        assert read(tmp_path, "cpu", filters=[("n", "<", 0)]).compute().shape == (0, 4)
        frame = read(tmp_path, "cpu", 1)
        assert len(frame) == 351
        monkeypatch.setattr(
            headrace.dask,
            "_to_frame",
            lambda table: seen.update(table.column_names) or to_frame(table),
        )
        assert frame.groupby("k")["n"].max().compute().to_dict() == {"1": 299, "x": 349}
    assert seen == {"k", "n"}
