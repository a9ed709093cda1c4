"""Parquet's footers: schemas, damage, and where chunks and their pages lie."""

import base64
import io
import random
import struct

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
import parquet_writer as w
from parquet_encodings import hybrid, varint
from parquet_writer import INT32, OPTIONAL, REPEATED, REQUIRED, Chunk, Page, group, leaf
from tables import to_arrow

COLUMN = leaf("a", INT32)
STORED = [
    (pa.bool_(), lambda n: n % 2 == 0),
    *((pa.type_for_alias(f"int{bits}"), lambda n: n - 50) for bits in (8, 16, 32, 64)),
    *((pa.type_for_alias(f"uint{bits}"), lambda n: 2 * n) for bits in (8, 16, 32, 64)),
    (pa.float32(), lambda n: n / 4),
    (pa.float64(), lambda n: n / 7),
    (pa.string(), lambda n: "é" * (n % 9)),
    (pa.binary(), lambda n: bytes([n]) * (n % 5)),
    (pa.decimal128(9, 2), lambda n: n - 50),
    (pa.decimal128(30, 2), lambda n: (n - 50) * 10**20),
    (pa.date32(), int),
    (pa.time64("us"), int),
    (pa.timestamp("us"), int),
    (pa.timestamp("us", "UTC"), int),
]
ARROW_ONLY = [
    (pa.null(), lambda _: None),
    (pa.float16(), lambda n: n / 4),
    (pa.large_string(), str),
    (pa.large_binary(), lambda n: bytes([n])),
    (pa.binary(3), lambda n: bytes([n]) * 3),
    (pa.decimal256(50, 5), lambda n: (n - 50) * 10**40),
    (pa.decimal256(5, 1), int),
    (pa.time32("ms"), int),
    (pa.timestamp("s", "+05:30"), int),
    (pa.duration("s"), int),
    (pa.duration("us"), int),
]


def read(data, **options):
    return to_arrow(headrace.read_parquet(data, "cpu", **options))


def scan(data, batch_bytes, **options):
    with headrace.scan_parquet(data, "cpu", batch_bytes=batch_bytes, **options) as batches:
        return pa.concat_tables([to_arrow(batches.schema), *map(to_arrow, batches)])


def refusal(data, **options):
    with pytest.raises(headrace.FormatError) as caught:
        read(data, **options)
    return str(caught.value)


def written(table, **options):
    pq.write_table(table, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def numbers(*values, **fields):
    return Page(w.plain(INT32, values), len(values), **fields)


def with_small_lists(field):
    kind = field.type
    if pa.types.is_large_list(kind):
        kind = pa.list_(with_small_lists(kind.value_field))
    elif pa.types.is_map(kind):
        kind = pa.map_(kind.key_field, with_small_lists(kind.item_field))
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(with_small_lists, kind))
    return field.with_type(kind)


def assert_as_pyarrow(data, adjust=lambda field: field):
    table, expected = read(data), pq.read_table(io.BytesIO(data))
    assert table.schema == pa.schema(map(adjust, expected.schema))
    assert table.to_pylist() == expected.to_pylist()
    return table


def random_field(rng, name, leaves, depth):
    """A field, and a function that makes a value of it."""
    shape = rng.choice(["leaf", "list", "large_list", "struct", "map"]) if depth else "leaf"
    if shape == "leaf":
        kind, convert = rng.choice(leaves)
        make = lambda: convert(rng.randrange(100))  # noqa: E731
    elif shape == "struct":
        names = "xyz"[: rng.randint(1, 3)]
        parts = [random_field(rng, name, leaves, depth - 1) for name in names]
        kind = pa.struct([field for field, _ in parts])
        make = lambda: {field.name: part() for field, part in parts}  # noqa: E731
    elif shape == "map":
        field, part = random_field(rng, "value", leaves, depth - 1)
        kind = pa.map_(pa.string(), field)
        make = lambda: [(str(key), part()) for key in range(rng.randrange(3))]  # noqa: E731
    else:
        field, part = random_field(rng, "item", leaves, depth - 1)
        kind = pa.list_(field) if shape == "list" else pa.large_list(field)
        make = lambda: [part() for _ in range(rng.randrange(4))]  # noqa: E731
    is_nullable = kind == pa.null() or rng.random() < 0.7
    field = pa.field(name, kind, is_nullable)
    return field, lambda: None if is_nullable and rng.random() < 0.2 else make()


def random_table(rng, leaves, rows=60):
    parts = [random_field(rng, f"c{i}", leaves, rng.randrange(4)) for i in range(4)]
    columns = [pa.array([make() for _ in range(rows)], field.type) for field, make in parts]
    return pa.table(columns, pa.schema([field for field, _ in parts]))


@pytest.mark.parametrize("seed", range(30))
def test_random_schemas_from_pyarrow(seed):
    rng = random.Random(seed)
    data = written(
        random_table(rng, STORED + ARROW_ONLY),
        store_schema=rng.random() < 0.7,
        use_compliant_nested_type=rng.random() < 0.7,
        store_decimal_as_integer=rng.random() < 0.5,
        data_page_version=rng.choice(["1.0", "2.0"]),
        write_page_index=rng.random() < 0.5,
        compression=rng.choice(["none", "snappy", "zstd"]),
        row_group_size=rng.choice([25, 100]),
        data_page_size=1,
        write_batch_size=rng.choice([3, 11]),
    )
    assert scan(data, rng.choice([100, 1000])).to_pylist() == assert_as_pyarrow(data).to_pylist()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("writer", ["duckdb", "polars"])
def test_random_schemas_from_other_writers(tmp_path, writer, seed):
    table, path = random_table(random.Random(seed), STORED), tmp_path / "table.parquet"
    if writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(path))
    else:
        pl.from_arrow(table).write_parquet(path, data_page_size=64)
    data = path.read_bytes()
    assert scan(data, 500).to_pylist() == assert_as_pyarrow(data, with_small_lists).to_pylist()


def annotated(number, **members):
    return {"logicalType": {number: {int(key[1:]): value for key, value in members.items()}}}


def empty(*nodes, **fields):
    return w.file(nodes, **fields)


@pytest.mark.parametrize(
    "node",
    [
        *(leaf("a", w.BYTE_ARRAY, converted_type=number) for number in (0, 4, 19, 20)),
        *(leaf("a", INT32, converted_type=number) for number in (6, 7, 11, 12, 13, 15, 16, 17)),
        *(leaf("a", w.INT64, converted_type=number) for number in (8, 9, 10, 14, 18)),
        leaf("a", w.FIXED_LEN_BYTE_ARRAY, type_length=12, converted_type=21),
        leaf("a", w.BYTE_ARRAY, converted_type=w.DECIMAL, precision=39, scale=3),
        leaf("a", w.BYTE_ARRAY, **annotated(5, _1=2, _2=4)),
        leaf("a", w.FIXED_LEN_BYTE_ARRAY, type_length=16, **annotated(14)),
        leaf("a", w.BYTE_ARRAY, **annotated(17)),
        leaf("a", w.BYTE_ARRAY, **annotated(2555)),
        leaf("a", w.INT64, **annotated(8, _1=False, _2={3: {}})),
        leaf("a", w.INT96, OPTIONAL, field_id=7),
        leaf("a", INT32, num_children=0),
    ],
    ids=lambda node: "-".join(map(str, node.fields.values())),
)
def test_annotations_give_pyarrows_types(node):
    table = assert_as_pyarrow(empty(node))
    identity = (table.field(0).metadata or {}).get(b"PARQUET:field_id")
    assert identity == (b"7" if "field_id" in node.fields else None)


@pytest.mark.parametrize(
    "fields",
    [annotated(14), annotated(1), annotated(10, _1=w.i8(64), _2=True), {"converted_type": 10}],
)
def test_an_annotation_that_does_not_suit_its_type_is_passed_over(fields):
    table = read(w.file([leaf("a", INT32, **fields)], [Chunk([numbers(-1)])]))
    assert (table["a"].type, table["a"].to_pylist()) == (pa.int32(), [-1])


def listed(*children, repetition=OPTIONAL, name="a"):
    return group(name, repetition, *children, converted_type=w.LIST)


def mapped(*children, outer=w.MAP, inner=None):
    entries = group("map", REPEATED, *children, converted_type=inner)
    return group("a", OPTIONAL, entries, converted_type=outer)


X, Y = leaf("x", INT32), leaf("y", INT32, OPTIONAL)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (listed(group("bag", REPEATED, Y)), "list<y: int32>"),
        (listed(leaf("x", INT32, REPEATED)), "list<x: int32 not null>"),
        (
            listed(group("e", REPEATED, X, Y)),
            "list<e: struct<x: int32 not null, y: int32> not null>",
        ),
        (listed(group("array", REPEATED, Y)), "list<array: struct<y: int32> not null>"),
        (listed(group("a_tuple", REPEATED, Y)), "list<a_tuple: struct<y: int32> not null>"),
        (listed(group("b_tuple", REPEATED, Y)), "list<y: int32>"),
        (
            listed(listed(leaf("array", INT32, REPEATED), repetition=REPEATED, name="array")),
            "list<array: list<array: int32 not null> not null>",
        ),
        (
            listed(group("e", REPEATED, leaf("x", INT32, REPEATED))),
            "list<e: struct<x: list<x: int32 not null> not null> not null>",
        ),
        (leaf("a", INT32, REPEATED), "list<a: int32 not null>"),
        (group("a", REPEATED, Y), "list<a: struct<y: int32> not null>"),
        (mapped(X, Y), "map<int32, int32>"),
        (mapped(X, Y, inner=w.MAP_KEY_VALUE), "map<int32, int32>"),
        (mapped(X, Y, outer=w.MAP_KEY_VALUE), "map<int32, int32>"),
        (mapped(leaf("x", INT32, OPTIONAL), Y), "map<int32, int32>"),
        (mapped(X), "list<x: int32 not null>"),
        (listed(X, Y), "struct<x: int32 not null, y: int32>"),
        (group("a", OPTIONAL, group("none", OPTIONAL), Y), "struct<y: int32>"),
    ],
)
def test_lists_and_maps_in_every_form(node, expected):
    assert headrace.read_parquet(empty(node), "cpu")["a"].type == expected


def test_a_list_of_lists_in_two_levels():
    node = listed(listed(leaf("array", INT32, REPEATED), repetition=REPEATED, name="array"))
    page = Page(w.plain(INT32, [1, 2, 3]), definitions=[3, 3, 2, 0, 1, 3])
    page.repetitions = [0, 2, 1, 0, 0, 0]
    assert read(w.file([node], [Chunk([page])]))["a"].to_pylist() == [[[1, 2], []], None, [], [[3]]]


def test_a_map_with_a_null_key_is_refused():
    keys = Page(b"", definitions=[2], repetitions=[0])
    data = w.file([mapped(leaf("x", INT32, OPTIONAL), Y)], [Chunk([keys]), Chunk([keys])])
    assert "'x' has nulls" in refusal(data)


def test_metadata_and_extension_types_come_through():
    fields = [
        pa.field("id", pa.uuid()),
        pa.field("text", pa.json_(pa.large_string())),
        pa.field("flag", pa.bool8(), metadata={"unit": "m"}),
        pa.field("inner", pa.list_(pa.field("element", pa.int8(), metadata={"a": "b"}))),
    ]
    schema = pa.schema(fields, {"pandas": "{}", "raw": b"\0\xff"})
    table = read(written(schema.empty_table()))
    assert table.schema == schema
    assert table.schema.metadata == schema.metadata
    assert table.field("flag").metadata == {b"unit": b"m"}
    assert table.field("inner").type.value_field.metadata == {b"a": b"b"}


@pytest.mark.parametrize(
    ("kind", "plain"),
    [
        (pa.dictionary(pa.int8(), pa.string()), pa.string()),
        (pa.string_view(), pa.string()),
        (pa.list_(pa.timestamp("ms", "CET"), 2), pa.list_(pa.timestamp("ms", "CET"))),
        (pa.fixed_shape_tensor(pa.int8(), [2]), pa.list_(pa.int8())),
        (pa.decimal32(5, 2), pa.decimal128(5, 2)),
    ],
    ids=str,
)
def test_types_that_tables_lack_come_as_plain_ones(kind, plain):
    assert read(written(pa.schema({"a": kind}).empty_table()))["a"].type == plain


def with_arrow_schema(message):
    pair = {1: "ARROW:schema", 2: base64.b64encode(message)}
    return w.file([leaf("a", w.INT64)], key_value_metadata=[pair])


def test_metadata_that_only_the_arrow_schema_has():
    message = pa.schema({"a": pa.int64()}, {"origin": "rust"}).serialize().to_pybytes()
    assert read(with_arrow_schema(message)).schema.metadata == {b"origin": b"rust"}


def test_an_arrow_schema_that_is_damaged_or_does_not_fit_is_passed_over():
    def message(**types):
        return pa.schema(types).serialize().to_pybytes()

    sound = message(a=pa.duration("ms"))
    assert read(with_arrow_schema(sound))["a"].type == pa.duration("ms")
    for other in [
        message(b=pa.duration("s")),
        message(a=pa.duration("s"), b=pa.int8()),
        sound[:40],
    ]:
        assert read(with_arrow_schema(other))["a"].type == pa.int64()
    rng = random.Random(0)
    for _ in range(300):
        damaged = bytearray(sound)
        damaged[rng.randrange(len(sound))] = rng.randrange(256)
        kind = read(with_arrow_schema(damaged))["a"].type
        assert kind == pa.int64() or pa.types.is_duration(kind)


def nested(depth):
    return COLUMN if depth == 0 else group("a", REQUIRED, nested(depth - 1))


def one(meta=(), chunk=(), **fields):
    return w.file([COLUMN], [Chunk([numbers(1, 2)], meta=dict(meta), fields=dict(chunk))], **fields)


REFUSALS = {
    "it is empty": b"",
    "it is an ORC file": b"ORC" + bytes(range(40)),
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "neither starts nor ends with PAR1": b"name,age\nAda,36\n",
    "it is truncated": one()[:-1],
    "it claims 4294967295 of the file's": one()[:-8] + b"\xff\xff\xff\xffPAR1",
    "it is encrypted": one(magic=b"PARE"),
    "column 'a' of row group 0: it is encrypted": one(chunk={"crypto_metadata": {1: {}}}),
    "it lies in another file": one(chunk={"file_path": "part-0.parquet"}),
    "compressed with LZO": one({"codec": w.LZO}),
    "the unknown codec 99": one({"codec": 99}),
    "is not that of the schema": one({"type": w.INT64}),
    "it has 3 values for 2 rows": one({"num_values": 3}),
    "bytes at offset -1,": one({"data_page_offset": -1}),
    f"gives it {2**63 - 1} bytes": one({"total_compressed_size": 2**63 - 1}),
    f"claims {2**40} rows": one(group_fields={"num_rows": 2**40}),
    "claims 0 rows": one(group_fields={"num_rows": 0}),
    "the schema has 2 columns, and the row groups 1": w.file([X, Y], [Chunk([numbers(1)])]),
    "its footer is damaged": one(row_groups=w.Raw(9, b"\xfc\xff\xff\xff\xff\x07")),
    "footer is damaged": one(_99=w.Raw(12, b"\x1c" * 100_000 + bytes(100_001))),
    "it ends within a group": empty(group("a", OPTIONAL, X, num_children=2**31 - 1)),
    "nested more than 64 deep": empty(nested(64)),
    "more than 64 deep": empty(nested(300)),
    "column 'a': it has the unknown physical type 8": empty(leaf("a", 8)),
    "a length of -1": empty(leaf("a", w.FIXED_LEN_BYTE_ARRAY, type_length=-1)),
    "a decimal of 77 digits": empty(leaf("a", w.BYTE_ARRAY, **annotated(5, _1=0, _2=77))),
    "field 1 of its schema is not UTF-8": empty(leaf(b"caf\xe9", INT32)),
    "or has a NUL": empty(leaf("a\0b", INT32)),
    "two fields of a struct are named 'y'": empty(group("a", OPTIONAL, Y, Y)),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause(tmp_path, cause):
    (tmp_path / "a.parquet").write_bytes(REFUSALS[cause])
    assert cause in refusal(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    "spoilt",
    [
        {"fields": {"crypto_metadata": {2: {}}, "meta_data": None}},
        {"fields": {"file_path": "other.parquet"}},
        {"meta": {"codec": w.LZO}},
    ],
)
def test_a_column_that_cannot_be_read_spares_the_others(spoilt):
    data = w.file([Y, X], [Chunk([numbers(1)], **spoilt), Chunk([numbers(2)])])
    assert read(data, columns=["x"])["x"].to_pylist() == [2]
    assert "column 'y'" in refusal(data)


def test_unknown_fields_of_every_type_are_skipped():
    pairs = w.Raw(11, b"\x02\x81\x01a\x01\x01b\x00")
    unknown = {1: True, 2: w.i8(1), 3: 0.5, 4: [True, False], 5: pairs, 6: w.Raw(13, bytes(16))}
    data = one({"_77": unknown, "statistics": [1, 2]}, _32767=[unknown], num_rows=0)
    assert read(data)["a"].to_pylist() == [1, 2]


def test_groups_with_no_rows_and_files_with_no_columns():
    nothing = Chunk([], meta={"data_page_offset": 0})
    assert read(w.file([COLUMN], [nothing], [Chunk([numbers(5)])], [nothing]))["a"].to_pylist() == [
        5
    ]
    assert read(written(pa.table({}))).shape == (0, 0)


def dictionary_chunk(**meta):
    pages = [Page(b"\1" + hybrid([0, 1, 1], 1), 3, w.RLE_DICTIONARY) for _ in range(4)]
    return Chunk([w.dictionary_page(w.plain(INT32, [7, 9]), 2), *pages, numbers(1, 2)], meta=meta)


@pytest.mark.parametrize(
    ("meta", "writer"),
    [
        ({"dictionary_page_offset": None, "data_page_offset": 4}, None),
        ({"dictionary_page_offset": 0, "data_page_offset": 4}, None),
        ({"dictionary_page_offset": 30, "data_page_offset": 4}, None),
        ({"total_compressed_size": lambda size: size - 13}, "parquet-mr"),
        ({"total_compressed_size": lambda size: size - 13}, "parquet-mr version 1.2.8 (build a)"),
    ],
)
def test_chunks_that_old_writers_misplaced(meta, writer):
    data = w.file([COLUMN], [dictionary_chunk(**meta)], created_by=writer)
    assert read(data)["a"].to_pylist() == scan(data, 8)["a"].to_pylist() == [7, 9, 9] * 4 + [1, 2]


def test_pages_that_old_arrow_wrongly_marked_as_plain():
    page = numbers(*[3] * 50, type=w.DATA_PAGE_V2, details={"is_compressed": False})
    page.compress = lambda data: w.compress(w.SNAPPY, data)
    writer = "parquet-cpp version 1.5.1-SNAPSHOT"
    data = w.file([COLUMN], [Chunk([page], w.SNAPPY)], created_by=writer)
    assert read(data)["a"].to_pylist() == [3] * 50


@pytest.mark.parametrize("seed", range(12))
def test_slices_of_lists_whose_rows_cross_pages(seed):
    rng = random.Random(seed)
    rows = [[rng.randrange(99) for _ in range(rng.choice([0, 1, 2, 15]))] for _ in range(25)]
    levels = [(min(i, 1), value) for row in rows for i, value in enumerate(row or [None])]
    pages = []
    while levels:
        size = rng.randrange(7)
        part, levels = levels[:size], levels[size:]
        page = Page(
            w.plain(INT32, [value for _, value in part if value is not None]),
            type=rng.choice([w.DATA_PAGE, w.DATA_PAGE_V2]),
            definitions=[int(value is not None) for _, value in part],
            repetitions=[repetition for repetition, _ in part],
        )
        pages.append(page)
    data = w.file([leaf("a", INT32, REPEATED)], [Chunk(pages, rng.choice([0, w.SNAPPY]))])
    for batch_bytes in (1, 70, 300):
        assert scan(data, batch_bytes)["a"].to_pylist() == rows


@pytest.mark.parametrize(
    "spoil",
    [
        list,
        lambda pages: pages[1:],
        lambda pages: pages[:-1],
        lambda pages: pages[:2] + pages[3:],
        lambda pages: pages[::-1],
        lambda pages: [page | {1: w.i64(2**62)} for page in pages],
        lambda pages: [page | {3: w.i64(0)} for page in pages],
        lambda _: [],
    ],
)
def test_a_damaged_offset_index_is_passed_over(spoil):
    chunk = dictionary_chunk()
    chunk.offset_index = spoil
    assert scan(w.file([COLUMN], [chunk]), 8)["a"].to_pylist() == [7, 9, 9] * 4 + [1, 2]


def test_a_remote_scan_finds_pages_with_no_index(server):
    table = random_table(random.Random(1), STORED)
    server.objects["/a.parquet"] = written(table, data_page_size=1, write_batch_size=5)
    assert scan(f"{server.url}/a.parquet", table.nbytes // 4).to_pylist() == table.to_pylist()


def test_a_slice_finds_pages_behind_long_headers():
    long = {"statistics": w.statistics(max_value=bytes(20_000))}
    data = w.file([COLUMN], [Chunk([numbers(i, i, i, details=long) for i in range(3)])])
    assert scan(data, 8)["a"].to_pylist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("repetition", [REQUIRED, REPEATED])
def test_a_chunk_too_large_for_one_unit_is_cut_by_its_index(repetition):
    """It only claims to be so large, and each page gets its share of that."""
    levels = {"repetitions": [0, 1]} if repetition == REPEATED else {}
    chunk = Chunk([numbers(i, -i, **levels) for i in range(9)], offset_index=list)
    chunk.meta = {"total_uncompressed_size": 250 << 20}
    rows = [[i, -i] for i in range(9)]
    expected = rows if levels else [value for row in rows for value in row]
    assert read(w.file([leaf("a", INT32, repetition)], [chunk]))["a"].to_pylist() == expected


def test_a_chunk_too_large_for_one_unit_is_cut_within_rows():
    def run(level, count):
        return varint(2 * count) + bytes([level])

    count = 4_000_000
    nulls = {"values": b"", "count": count, "definitions": run(2, count)}
    start = Page(**nulls, repetitions=run(0, 1) + run(1, count - 1))
    rest = Page(**nulls, repetitions=run(1, count))
    node = listed(group("list", REPEATED, leaf("x", w.BOOLEAN, OPTIONAL)))
    data = w.file([node], [Chunk([start, rest, rest] * 3)], group_fields={"num_rows": 3})
    lists = read(data)["a"].chunk(0)
    assert lists.value_lengths().to_pylist() == [3 * count] * 3
    assert lists.values.null_count == 9 * count


def test_a_footer_longer_than_the_first_read(server):
    table = pa.table({f"column {i}": [i] for i in range(400)})
    data = server.objects["/wide.parquet"] = written(table)
    assert struct.unpack("<I", data[-8:-4])[0] > 64 << 10
    assert read(data) == read(f"{server.url}/wide.parquet") == table


@pytest.mark.parametrize("seed", range(6))
def test_mutated_footers_and_indexes_are_read_or_refused(seed):
    rng = random.Random(seed)
    table = random_table(rng, STORED, 20).add_column(0, "key", pa.array(range(20)))
    options = {"write_page_index": True, "data_page_size": 1, "write_batch_size": 7}
    sound = written(table, store_schema=False, **options)
    metadata = pq.read_metadata(io.BytesIO(sound)).row_group(0)
    start = 4 + sum(metadata.column(i).total_compressed_size for i in range(metadata.num_columns))
    outcomes = set()
    for _ in range(150):
        data = bytearray(sound)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(start, len(data) - 4)] = rng.choice([0, 255, rng.randrange(256)])
        try:
            with headrace.scan_parquet(data, "cpu", filters=[("key", ">", 9)]) as batches:
                outcomes.add(sum(map(len, batches)))
        except ValueError as error:  # the filter's column may have gone
            assert isinstance(error, headrace.FormatError) or "key" in str(error)  # noqa: PT017
            outcomes.add(None)
    assert {None, 10} <= outcomes
