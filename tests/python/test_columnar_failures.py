"""Parquet and ORC when servers are slow, files change and many calls run at once."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import headrace
from columnar_formats import FORMATS, ORC, PARQUET
from driver import run_script
from servers.faults import Crowd, when
from tables import to_arrow

each_format = pytest.mark.parametrize("kind", FORMATS, ids=repr)


def noise(rows, columns=1):
    rng = np.random.default_rng(rows)
    return pa.table({f"c{i}": rng.integers(0, 1 << 62, rows) for i in range(columns)})


def start_of(request):
    return int(request.headers["range"].removeprefix("bytes=").partition("-")[0])


@each_format
def test_many_small_files_on_a_server_are_read_at_once(kind, tmp_path, server):
    table = noise(8000)
    server.objects["/a"] = kind.write(tmp_path / "a", table).read_bytes()
    crowd = Crowd(2, enough=40)
    server.fault = when(lambda request: 0 < start_of(request) < 100, crowd)
    with headrace.override(remote_connections=128):
        assert kind.read([f"{server.url}/a"] * 40)["c0"].equals(
            pa.chunked_array([table["c0"]] * 40)
        )
    assert crowd.peak == 40


@each_format
def test_some_columns_of_a_remote_file_move_little_more_than_their_bytes(kind, tmp_path, server):
    table, names = noise(80_000, 8), ["c0", "c2", "c4", "c6"]
    content = server.objects["/a"] = kind.write(tmp_path / "a", table, 10_000).read_bytes()
    assert kind.read(f"{server.url}/a", columns=names).equals(table.select(names))
    assert sum(request.range[1] - request.range[0] for request in server.log) < 0.55 * len(content)


def test_columns_with_a_narrow_one_between_them_share_a_request(tmp_path, server):
    table = noise(20_000, 2).add_column(1, "narrow", pa.array(np.arange(20_000) % 7))
    pq.write_table(table, tmp_path / "a", compression="none")
    server.objects["/a"] = (tmp_path / "a").read_bytes()
    assert PARQUET.read(f"{server.url}/a", columns=["c0", "c1"]).equals(table.drop("narrow"))
    assert len(server.log) == 3  # after the open and the footer


def test_a_remote_orc_files_stripes_take_one_round(tmp_path, server):
    table = noise(400_000)
    path = tmp_path / "a.orc"
    pyarrow.orc.write_table(table, path, batch_size=40_000, stripe_size=1, row_index_stride=200)
    server.objects["/a"] = path.read_bytes()
    crowd = Crowd(0.5, enough=9)
    server.fault = when(lambda request: len(server.log) > 2 and len(server.log) <= 11, crowd)
    assert ORC.read(f"{server.url}/a").equals(table)
    assert crowd.peak == 9


def test_the_pages_of_a_remote_chunk_without_an_index_are_found_in_few_rounds(tmp_path, server):
    table = noise(2_000_000)
    pq.write_table(table, tmp_path / "a", row_group_size=len(table), write_page_index=False)
    server.objects["/a"] = (tmp_path / "a").read_bytes()
    scan = PARQUET.scan(f"{server.url}/a", batch_bytes=100_000)
    crowd = Crowd(0.1, enough=7)
    server.fault = when(lambda request: start_of(request) > 4 << 20, crowd)
    assert to_arrow(batch := next(scan)).equals(table.slice(0, len(batch)))
    assert crowd.peak >= 7


def test_the_batches_of_a_large_file_use_all_the_connections(tmp_path, server):
    table = noise(50_000, 8)
    content = server.objects["/a"] = PARQUET.write(tmp_path / "a", table, 5000).read_bytes()
    crowd = Crowd(0.5, enough=18)
    server.fault = when(lambda request: 0 < start_of(request) < len(content) - 50_000, crowd)
    with headrace.override(remote_connections=24, task_size="64KiB", decode_memory="8MiB"):
        assert PARQUET.read(f"{server.url}/a").equals(table)
    assert crowd.peak >= 18


@each_format
def test_the_file_that_has_shrunk_is_named(kind, tmp_path):
    sound, short = (kind.write(tmp_path / name, noise(8000)) for name in ("sound", "short"))
    with headrace.open(sound) as twice:
        scan = kind.scan([twice, twice, short, twice])
        os.truncate(short, 100)
        with pytest.raises(OSError, match=r"shortened.*short\."):
            next(scan)


def test_calls_share_the_descriptors(tmp_path):
    content = PARQUET.write(tmp_path / "0", noise(100)).read_bytes()
    for i in range(100):
        (tmp_path / f"{i}.parquet").write_bytes(content)
    script = """
        import resource, sys, headrace
        from concurrent.futures import ThreadPoolExecutor
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        scans = [headrace.scan_parquet(sys.argv[1], "cpu") for _ in range(20)]
        with ThreadPoolExecutor(10) as pool:
            assert list(pool.map(lambda scan: sum(map(len, scan)), scans)) == [10_000] * 20
    """
    run_script(script, tmp_path)
