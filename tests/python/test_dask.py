import csv
import os

import dask
import pytest
from dask.distributed import Client, LocalCluster

import headrace
import headrace.dask
from tables import to_arrow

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


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ("a,b\n1,2\n007,2\n", r"2\.csv': line 3, column 1 \('a'\): '007' does not fit int64"),
        ("a,b,c\n1,2,3\n", r"2\.csv': its columns are"),
    ],
)
def test_a_file_that_differs_from_the_first_is_an_error(tmp_path, second, words):
    (tmp_path / "1.csv").write_text("a,b\n1,2\n")
    (tmp_path / "2.csv").write_text(second)
    with pytest.raises(headrace.FormatError, match=words):
        compute_here(headrace.dask.map_csv(rows_of, tmp_path / "*.csv", "cpu", 6))
    with pytest.raises(FileNotFoundError):
        headrace.dask.read_csv(tmp_path / "*.tsv")
