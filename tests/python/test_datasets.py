"""Many Parquet or ORC files as one table: inputs, partitions, types, filters and scans."""

import datetime as dt
import errno
import io
import os
import random
import signal
import threading
import time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import headrace
from columnar_formats import FORMATS, PARQUET
from driver import run_script
from tables import to_arrow


@pytest.fixture(params=FORMATS, ids=repr)
def kind(request):
    return request.param


def numbers(first, count):
    n = np.arange(first, first + count)
    return pa.table(
        {"n": n, "noise": np.random.default_rng(first).random(count), "s": n.astype(str)}
    )


def batches(scan):
    tables = [to_arrow(batch) for batch in scan]
    assert all(len(table) > 0 and table.schema == pa.schema(scan) for table in tables)
    return tables


def scanned(scan):
    return pa.concat_tables([to_arrow(scan.schema), *batches(scan)])


# Inputs


def test_every_kind_of_input_gives_its_rows_in_order(kind, tmp_path, cuda, device):
    paths = [kind.write(tmp_path / str(i), numbers(5 * i, 5)) for i in range(8)]
    os.mkfifo(tmp_path / "fifo")
    writer = threading.Thread(target=(tmp_path / "fifo").write_bytes, args=[paths[7].read_bytes()])
    writer.start()
    with paths[1].open("rb") as raw, headrace.open(paths[2]) as file:
        sources = [
            paths[0],
            raw.fileno(),
            file,
            paths[3].read_bytes(),
            cuda.array(paths[4].read_bytes()),
            io.BytesIO(paths[5].read_bytes()),
            str(tmp_path / "6.*"),
            tmp_path / "fifo",
        ]
        table = kind.table(sources, device)
    writer.join()
    assert to_arrow(table)["n"].to_pylist() == list(range(40))
    assert sum(table.report.routes.values()) == table.report.nbytes


def test_markers_are_no_data(kind, tmp_path):
    path = kind.write(tmp_path / "a/part-0", {"n": [1]})
    kind.write(tmp_path / "_key=5/part-0", {"n": [2]})
    kind.write(tmp_path / "_temporary/0/part-0", {"n": [3]})
    for name in ("_SUCCESS", "_metadata", "a/_SUCCESS", f"a/.{path.name}.crc"):
        (tmp_path / name).write_text("no table")
    for source in ("", "*", "*/*", "**", f"**/*.{kind}"):
        assert kind.read(f"{tmp_path}/{source}").to_pydict() == {"n": [2, 1], "_key": [5, None]}
    assert kind.read(f"{tmp_path}/_t*/0/*").to_pydict() == {"n": [3]}
    (tmp_path / "notes.txt").touch()
    with pytest.warns(UserWarning, match=r"notes\.txt': A folder's files are left out"):
        assert len(kind.read(tmp_path)) == 2


def test_an_error_names_the_first_file_at_fault(kind, tmp_path):
    paths = [kind.write(tmp_path / f"{i:02}", numbers(i, 1)) for i in range(20)]
    with pytest.raises(FileNotFoundError, match="absent"):
        kind.read([*paths, tmp_path / "absent"])
    for path in paths[7:]:
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(headrace.FormatError, match=rf"07\.{kind}"):
        kind.read(tmp_path)


def test_files_may_outnumber_the_descriptors(kind, tmp_path):
    content = kind.write(tmp_path / "one", numbers(0, 3)).read_bytes()
    for i in range(600):
        (tmp_path / f"all/k={i % 7}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"all/k={i % 7}/{i}").write_bytes(content)
    script = f"""
        import headrace, os, pyarrow as pa, resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        before = len(os.listdir("/proc/self/fd"))
        os.chdir(sys.argv[1])
        table = pa.table(headrace.read_{kind}("all", "cpu", filters=[("n", ">", 0)]))
        scan = headrace.scan_{kind}("all", "cpu", filters=[("n", ">", 0)])
        os.chdir("/")
        assert pa.table(scan) == table
        assert table["k"].to_pylist() == sorted(2 * [i % 7 for i in range(600)])
        assert len(os.listdir("/proc/self/fd")) <= before + 1  # the statistics take one
    """
    run_script(script, tmp_path)


def test_a_file_that_changes_before_a_scan_reaches_it_is_an_error(kind, tmp_path):
    content = kind.write(tmp_path / "one", numbers(0, 1)).read_bytes()
    paths = [tmp_path / f"{i}.{kind}" for i in range(260)]
    for path in paths:
        path.write_bytes(content)
    scan = kind.scan(paths)
    kind.write(tmp_path / "258", numbers(0, 9))
    with pytest.raises(OSError, match=rf"has changed.*258\.{kind}") as caught:
        list(scan)
    assert caught.value.errno == errno.ESTALE


def test_footers_on_a_server_are_read_at_once(kind, tmp_path, server):
    for i in range(4):
        content = kind.write(tmp_path / "a", numbers(i, 1)).read_bytes()
        server.objects[f"/k={i} x/a"] = server.objects[f"/k={i}%20x/a"] = content
    all_have_come = threading.Barrier(4, timeout=10)
    server.fault = lambda request, reply: len(server.log) <= 4 and all_have_come.wait()
    urls = [f"{server.url}/k={i}%20x/a?secret=a=b/c" for i in range(4)]
    assert kind.read(urls, columns=["n", "k"]).to_pydict() == {
        "n": [0, 1, 2, 3],
        "k": ["0 x", "1 x", "2 x", "3 x"],
    }
    server.objects["/k=2 x/a"] = server.objects["/k=2%20x/a"] = b"no table"
    with pytest.raises(headrace.FormatError, match="k=2") as caught:
        kind.read(urls)
    assert "secret" not in str(caught.value)


def test_a_signal_ends_the_wait_for_footers(server):
    release = threading.Event()
    server.fault = lambda request, reply: release.wait(10)
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGUSR1]).start()
    start = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            PARQUET.read([f"{server.url}/data.bin"] * 3)
    finally:
        release.set()
        signal.signal(signal.SIGUSR1, previous)
    assert time.monotonic() - start < 5


def test_folders_and_patterns_in_a_bucket_are_listed(kind, tmp_path, server):
    server.store.page_size = 2
    for i, key in enumerate(["t/k=1/a", "t/k=1/b", "t/k=2/a", "t/_temporary/a", "t2/a", "[x]"]):
        content = kind.write(tmp_path / "a", {"n": [i]}).read_bytes()
        server.objects[f"/lake/{key}.{kind}"] = content
    server.objects["/lake/t/_SUCCESS"] = server.objects["/lake/t/k=1/"] = b""
    with headrace.remote(anonymous=True):
        for name in ("t", "t/", "t/*", "t/k=?/", "t/*/*", f"t/**/*.{kind}"):
            assert kind.read(f"s3://lake/{name}").to_pydict() == {"n": [0, 1, 2], "k": [1, 1, 2]}
        assert kind.read("s3://lake/t/k=1/b*").to_pydict() == {"n": [1]}
        assert kind.read(f"s3://lake/[x].{kind}").to_pydict() == {"n": [5]}
        assert len(kind.read("s3://lake")) == 5
        server.log.clear()
        assert kind.read("s3://lake/t/", filters=[("k", "=", 2)])["n"].to_pylist() == [2]
        assert not any("/lake/t/k%3D1" in request.target for request in server.log)
        for name in ("u", "u/", "t/*.csv"):
            with pytest.raises(FileNotFoundError):
                kind.read(f"s3://lake/{name}")


# Partitions


def test_the_folders_that_count_are_those_of_pyarrow(kind, tmp_path):
    root = tmp_path / "outer=1/table"
    path = kind.write(root / "year=2024/plain/place=a%2Fb+c/x=1", {"n": [0]})
    inner = {"n": [0], "year": [2024], "place": ["a/b+c"]}
    assert kind.read(root).to_pydict() == kind.read(f"{root}/y*/**").to_pydict() == inner
    assert kind.read([path]).to_pydict() == {"outer": [1]} | inner
    assert kind.read(path).column_names == kind.read(root, partitioning=None).column_names == ["n"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["-2147483648", "7"], pa.array([-(2**31), 7], pa.int32())),
        (["1", "2147483648"], pa.array([1, 2**31])),
        (["1", "9223372036854775808"], pa.array(["1", str(2**63)])),
        (["007", "8"], pa.array(["007", "8"])),
        (["+1", "-0", "", "%zz", "%C3%A9"], pa.array(["+1", "-0", "", "%zz", "é"])),
        (["%ff", "1"], pa.array([b"\xff", b"1"])),
        (["1", "__HIVE_DEFAULT_PARTITION__", None], pa.array([1, None, None], pa.int32())),
        (["__HIVE_DEFAULT_PARTITION__"] * 2, pa.nulls(2)),
    ],
)
def test_a_key_has_the_narrowest_type_that_keeps_its_text(tmp_path, device, texts, expected):
    for i, text in enumerate(texts):
        PARQUET.write(tmp_path / str(i) / ("" if text is None else f"k={text}") / "a", {"n": [i]})
    assert PARQUET.read(tmp_path, device)["k"] == pa.chunked_array([expected])


def test_files_that_partitions_rule_out_are_not_read(kind, tmp_path):
    kind.write(tmp_path / "k=2/a", {"n": [1, 2]})
    for key in (1, 3):
        kind.write(tmp_path / f"k={key}/a", {"n": [0]}).write_text("no table")
    filters = [[("k", "=", 2), ("n", ">", 1)], [("k", ">", 3)]]
    assert kind.read(tmp_path, filters=filters).to_pydict() == {"n": [2], "k": [2]}
    kind.write(tmp_path / "k=1/a", {"n": [0]})
    assert kind.read(tmp_path, filters=[("k", "=", 9)]).to_pydict() == {"n": [], "k": []}
    kind.write(tmp_path / "k=3/a", {"late": [0]})
    table = kind.read(tmp_path, columns=["late"], filters=[("k", "=", 2)])
    assert table.to_pydict() == {"late": [None, None]}


def test_a_stored_column_overrules_the_folder_of_its_name(kind, tmp_path):
    kind.write(tmp_path / "k=1/a", {"k": [5], "n": [0]})
    kind.write(tmp_path / "k=2/a", {"n": [1]})
    assert kind.read(tmp_path) == pa.table({"k": [5, 2], "n": [0, 1]})
    assert kind.read(tmp_path, filters=[("k", "=", 5)])["n"].to_pylist() == [0]
    kind.write(tmp_path / "k=1/a", {"k": [dt.date(2024, 1, 1)]})
    with pytest.raises(
        headrace.FormatError, match="'k' is int32 in the folders' names, but date32"
    ):
        kind.read(tmp_path)


# Columns and their types

MOMENT = dt.datetime(2024, 1, 31, 12, 30, 0, 5000)


@pytest.mark.parametrize(
    ("value", "one", "other", "both"),
    [
        (-3, pa.int8(), pa.int32(), pa.int32()),
        (200, pa.uint8(), pa.uint64(), pa.uint64()),
        (100, pa.uint32(), pa.int8(), pa.int64()),
        (0.5, pa.float16(), pa.float32(), pa.float32()),
        (0.5, pa.float32(), pa.float64(), pa.float64()),
        (Decimal("-1.5"), pa.decimal128(4, 1), pa.decimal256(50, 1), pa.decimal256(50, 1)),
        (MOMENT, pa.timestamp("ms"), pa.timestamp("ns"), pa.timestamp("ns")),
        (
            MOMENT,
            pa.timestamp("ms", "+01:00"),
            pa.timestamp("us", "UTC"),
            pa.timestamp("us", "UTC"),
        ),
        (MOMENT.time(), pa.time32("ms"), pa.time64("us"), pa.time64("us")),
        ("é", pa.string(), pa.large_string(), pa.large_string()),
        ([1, None], pa.list_(pa.int8()), pa.large_list(pa.int64()), pa.large_list(pa.int64())),
        ([None], pa.list_(pa.null()), pa.list_(pa.string()), pa.list_(pa.string())),
        ([None], pa.list_(pa.null()), pa.list_(pa.float64()), pa.list_(pa.float64())),
        (None, pa.null(), pa.list_(pa.int8()), pa.list_(pa.int8())),
    ],
    ids=str,
)
def test_types_widen_in_either_order(tmp_path, device, value, one, other, both):
    paths = [
        PARQUET.write(tmp_path / str(i), {"c": pa.array([value, None], type)})
        for i, type in enumerate([one, other])
    ]
    for source in (paths, paths[::-1]):
        assert PARQUET.read(source, device) == pa.table({"c": pa.array([value, None] * 2, both)})
    if not pa.types.is_nested(both):
        filters = [("c", "=", pa.scalar(value, both).as_py())]
        assert PARQUET.table(paths, device, filters=filters).num_rows == 2


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1, "1"),
        (1, 1.0),
        ("a", b"a"),
        (Decimal("1.5"), Decimal("1.55")),
        ([1], 1),
        ([1], [[1]]),
        ({"a": 1}, {"b": 1}),
        ({"a": 1}, {"a": 1, "b": 1}),
        ({"a": 1, "b": 1}, {"a": 1}),
    ],
    ids=repr,
)
def test_types_that_disagree_are_an_error_unless_the_column_is_left_out(kind, tmp_path, one, other):
    kind.write(tmp_path / "one", {"n": [1], "c": [one]})
    kind.write(tmp_path / "two", {"n": [2], "c": [other]})
    with pytest.raises(headrace.FormatError, match=r"two\..*column 'c' is .* here, but .*one\."):
        kind.read(tmp_path)
    assert kind.read(tmp_path, columns=["n"])["n"].to_pylist() == [1, 2]


def test_a_column_is_nullable_if_any_file_has_it_so_or_lacks_it(tmp_path):
    a, b, c = (pa.field(name, pa.int64(), nullable=False) for name in "abc")
    PARQUET.write(tmp_path / "1", pa.table([[1], [2], [3]], schema=pa.schema([a, b, c])))
    PARQUET.write(
        tmp_path / "2", pa.table([[4], [5]], schema=pa.schema([b.with_nullable(True), a]))
    )
    table = PARQUET.read(tmp_path)
    assert table.to_pydict() == {"a": [1, 5], "b": [2, 4], "c": [3, None]}
    assert [field.nullable for field in table.schema] == [False, True, True]


def test_columns_and_members_come_as_they_are_asked_for(kind, tmp_path, device):
    rows = [{"a": 1, "t": {"u": [1]}}, None, {"a": 3, "t": None}]
    path = kind.write(tmp_path / "a", {"n": [0, 1, 2], "s": rows, "s.t": ["x", "y", "z"]})
    table = kind.read(path, device, columns=["s.t.u", "s", "s.t", "s.a"])
    assert list(table.to_pydict().items()) == [
        ("s.t.u", [[1], None, None]),
        ("s", rows),
        ("s.t", ["x", "y", "z"]),
        ("s.a", [1, None, 3]),
    ]
    assert kind.read(path, device, filters=[("s.a", ">", 1)])["s"].to_pylist() == rows[2:]
    assert kind.read(path, device, filters=[("s.a", ">", 0)])["n"].to_pylist() == [0, 2]
    assert kind.table(path, device, columns=[]).num_rows == 3
    assert kind.table(path, device, columns=[], filters=[("n", "!=", 1)]).num_rows == 2
    for options in ({"columns": ["s.b"]}, {"filters": [("s.b", "=", 1)]}):
        with pytest.raises(ValueError, match=r"no column 's\.b'; there are 'n', 's', 's\.t'"):
            kind.read(path, **options)
    with pytest.raises(ValueError, match="'n' is asked for twice"):
        kind.read(path, columns=["n", "s", "n"])


def test_names_that_a_file_repeats_get_suffixes(tmp_path):
    path = PARQUET.write(tmp_path / "a", pa.table([[1], [2], [3], [4]], ["a", "a", "a_1", "a"]))
    with pytest.warns(UserWarning, match="suffix"):
        assert PARQUET.read(path).to_pydict() == {"a": [1], "a_2": [2], "a_1": [3], "a_3": [4]}


def test_a_read_turns_to_microseconds_for_a_distant_year(tmp_path):
    table = pa.table({"t": [MOMENT, dt.datetime(9999, 12, 31)]})
    pq.write_table(table, tmp_path / "a", use_deprecated_int96_timestamps=True, store_schema=False)
    with pytest.warns(UserWarning, match="microseconds"):
        assert PARQUET.read(io.BytesIO((tmp_path / "a").read_bytes())) == table
    with pytest.raises(ValueError, match="timestamp_unit"):
        PARQUET.read(tmp_path, timestamp_unit="ns")
    with pytest.raises(ValueError, match="timestamp_unit"):
        list(PARQUET.scan(tmp_path))


# Filters and scans


def random_dataset(kind, root, rng):
    makers = {
        "few": lambda _: rng.randrange(4),
        "text": lambda n: f"{n:04}" * rng.randrange(3),
        "items": lambda n: [n] * rng.randrange(3),
        "pair": lambda n: {"x": n % 5, "y": [str(n)]},
    }
    example = {"n": 1, "few": 1, "text": "", "items": [1], "pair": makers["pair"](1)}
    schema = pa.Table.from_pylist([example]).schema
    first = 0
    for i in range(rng.randint(2, 6)):
        span = range(first, first := first + rng.choice([0, 1, 70, 300]))
        names = rng.sample(list(makers), 4 if i == 0 else rng.randint(0, 4))
        columns = {"n": pa.array(span, pa.int64())} | {
            name: pa.array(
                [makers[name](n) if rng.random() < 0.9 else None for n in span],
                schema.field(name).type,
            )
            for name in names
        }
        kind.write(root / f"{i}/k={rng.randrange(3)}/c={rng.choice('ab')}/a", columns, 64)
    return pa.schema([*schema, ("k", pa.int32()), ("c", pa.string())])


def random_condition(rng):
    name, value = rng.choice(
        [
            ("n", rng.randrange(500)),
            ("few", rng.randrange(4)),
            ("text", f"{rng.randrange(500):04}"),
            ("k", rng.randrange(3)),
            ("c", rng.choice("ab")),
        ]
    )
    comparison = rng.choice(["=", "!=", "<", "<=", ">", ">=", "in", "not in"])
    return name, comparison, [value] if "in" in comparison else value


@pytest.mark.parametrize("seed", range(6))
def test_reads_and_scans_give_the_rows_that_pyarrow_does(kind, tmp_path, device, seed):
    rng = random.Random(seed)
    schema = random_dataset(kind, tmp_path, rng)
    whole = ds.dataset(tmp_path, schema, kind.name, partitioning="hive").to_table()
    for _ in range(12 if device == "cpu" else 2):
        filters = [
            [random_condition(rng) for _ in range(rng.randint(1, 2))]
            for _ in range(rng.randint(0, 2))
        ]
        options = {
            "columns": rng.sample(schema.names, rng.randint(1, 7)),
            "filters": filters or None,
        }
        expected = whole.filter(pq.filters_to_expression(filters)) if filters else whole
        expected = expected.select(options["columns"])
        assert kind.read(tmp_path, device, **options) == expected, options
        size = rng.choice([700, 5000, None] if device == "cpu" else [5000, None])
        assert scanned(kind.scan(tmp_path, device, batch_bytes=size, **options)) == expected, (
            options
        )


def test_a_filter_takes_many_windows_in_little_memory(kind, tmp_path, device):
    table = numbers(0, 50_000)
    path = kind.write(tmp_path / "a", table, 20_000)
    filters = [[("noise", "<", 0.1)], [("n", ">=", 20_000), ("n", "<", 40_000)]]
    with headrace.override(decode_memory="64KiB"):
        assert kind.read(path, device, filters=filters) == table.filter(
            pq.filters_to_expression(filters)
        )


def test_only_the_bytes_that_are_needed_are_read(kind, tmp_path):
    path = kind.write(tmp_path / "a", numbers(0, 200_000), 10_000)

    def size(**options):
        return kind.table(path, **options).report.nbytes

    assert size() > path.stat().st_size * 0.95
    assert size(columns=["noise"]) < size() * 0.7
    assert 0 < size(columns=[]) < size(filters=[("n", "=", 77_777)]) < size() * 0.15
    assert size(columns=["s"], filters=[("noise", "<", 0.5)]) > size(columns=["s"])
    assert size(columns=["noise"], filters=[("n", ">=", 0)]) == size(columns=["noise"])


def test_pages_that_cannot_match_are_not_read(tmp_path):
    table = numbers(0, 300_000)
    path = tmp_path / "a"
    pq.write_table(table, path, use_dictionary=False, write_page_index=True, max_rows_per_page=2000)
    filters = [("n", "in", [5, 4321, 150_000, 299_999])]
    found = PARQUET.table(path, filters=filters)
    assert to_arrow(found) == table.filter(pq.filters_to_expression(filters))
    assert found.report.nbytes < path.stat().st_size / 10


def test_batches_span_small_groups_and_keep_large_ones_whole(kind, tmp_path):
    for i in range(4):
        kind.write(tmp_path / str(i), {"n": np.arange(3000)}, 1000)
    assert list(map(len, batches(kind.scan(tmp_path, batch_bytes=42_000)))) == [5000, 5000, 2000]
    assert list(map(len, batches(kind.scan(tmp_path, batch_bytes=6000)))) == [1000] * 12


def test_a_scan_of_one_huge_group_takes_little_memory(tmp_path):
    rows = 30_000_000
    column = pa.chunked_array([np.arange(1000)] * (rows // 1000))
    PARQUET.write(tmp_path / "a", {"n": column}, rows)
    script = """
        import headrace, numpy, re, sys
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        before = peak()
        sums = [numpy.from_dlpack(batch["n"]).sum() for batch in
                headrace.scan_parquet(sys.argv[1], "cpu", batch_bytes="16MiB")]
        print(len(sums), sum(sums), peak() - before)
    """
    count, total, growth = map(int, run_script(script, tmp_path).stdout.split())
    assert (count, total) == (15, rows * 999 // 2)
    assert growth < rows * 8 / 2


@pytest.mark.parametrize("filters", [None, [("s", "!=", "y")]])
def test_batches_shrink_where_the_strings_are_long(tmp_path, filters):
    indexes = np.repeat([0, 1, 0], [20_000, 500, 9]).astype("i4")
    column = pa.DictionaryArray.from_arrays(indexes, ["", "x" * 100_000])
    pq.write_table(pa.table({"s": column}), tmp_path / "a", store_schema=False)
    tables = batches(PARQUET.scan(tmp_path, batch_bytes="1MiB", filters=filters))
    assert pa.concat_tables(tables)["s"] == pa.chunked_array([column.cast(pa.string())])
    assert max(table.nbytes for table in tables) < 5 << 20
