"""Files with the habits of Spark, Impala, Dremio and others give what pyarrow reads."""

import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
import parquet_encodings as encode
import parquet_writer as w
from parquet_pages import Reader, check_file, devices
from parquet_writer import OPTIONAL, REPEATED, REQUIRED, Chunk, Page, file, group, leaf
from test_parquet_pages import NUMBER, column, numbers, strings

UTF8 = {"converted_type": w.UTF8}


def indexed(picks, width=None, **fields):
    return Page(encode.indices(picks, width), len(picks), w.PLAIN_DICTIONARY, **fields)


def dictionary(values, count):
    return w.dictionary_page(values, count, encoding=w.PLAIN_DICTIONARY)


def short_chunks():
    """The first parquet-mr left the dictionary's header out of a chunk's size."""
    pages = [dictionary(strings([b"ALGERIA", b"PERU"]), 2), indexed([0, 1, 1] * 9)]
    meta = {"dictionary_page_offset": None, "data_page_offset": lambda offset: offset - 32}
    chunk = Chunk(pages, meta=meta | {"total_compressed_size": lambda size: size - 13})
    nodes = [leaf(name, w.BYTE_ARRAY, OPTIONAL) for name in "ab"]
    return file(nodes, [chunk, chunk], created_by="parquet-mr", column_orders=None)


def dremio():
    """Its own field has the number that the format later gave to a Bloom filter's length."""
    meta = {"dictionary_page_offset": 0, "bloom_filter_length": [{1: 2}]}
    return file([NUMBER], [Chunk([Page(numbers([1552] * 39), 39)], w.SNAPPY, meta)])


def no_count_of_rows():
    phone = group("phone", REPEATED, leaf("number", w.INT32), leaf("kind", w.INT32, OPTIONAL))
    repetitions = [0, 0, 0, 1, 0]
    chunks = [
        Chunk([Page(numbers([5, 6, 7]), definitions=[0, 1, 2, 2, 2], repetitions=repetitions)]),
        Chunk([Page(numbers([8]), definitions=[0, 1, 2, 3, 2], repetitions=repetitions)]),
    ]
    return file([group("a", OPTIONAL, phone)], chunks, num_rows=0)


def required_map_in_a_list():
    pair = leaf("key", w.BYTE_ARRAY, **UTF8), leaf("value", w.INT32)
    entries = group("map", REPEATED, *pair, converted_type=w.MAP_KEY_VALUE)
    bag = group("bag", REPEATED, group("array", REQUIRED, entries, converted_type=w.MAP))
    levels = {"definitions": [1, 2, 2, 1, 0], "repetitions": [0, 1, 2, 1, 0]}
    chunks = [
        Chunk([Page(values, **levels)]) for values in (strings([b"k", b"l"]), numbers([1, 2]))
    ]
    return file([group("a", REQUIRED, bag, converted_type=w.LIST)], chunks)


def int96_in_a_dictionary():
    times = struct.pack("<qiqi", 1, 2440588, 86_399_999_999_999, 2454892)
    page = Page(encode.indices([1, 0, 1]), None, w.PLAIN_DICTIONARY, definitions=[1, 0, 1, 1])
    return column(leaf("a", w.INT96, OPTIONAL), dictionary(times, 2), page, codec=w.SNAPPY)


def indexes_of_no_bits():
    runs = b"\0" + encode.packed_run([0] * 16, 0) + encode.repeated_run(0, 5000, 0)
    return column(NUMBER, dictionary(numbers([3]), 1), Page(runs, 5016, w.RLE_DICTIONARY))


def padded_pages():
    """fastparquet ends a page with eight zeros, and its indexes have whole bytes."""
    runs = Page(b"\x20" + encode.packed_run([1, 0, 1], 32)[:13] + bytes(8), 3, w.RLE_DICTIONARY)
    pages = dictionary(strings([b"x", b""]), 2), runs, Page(strings([b"y"]) + bytes(8), 1)
    return column(leaf("a", w.BYTE_ARRAY, **UTF8), *pages)


def geometry():
    node = leaf("a", w.BYTE_ARRAY, logicalType={18: {1: "srid:5070", 2: 0}})
    bounds = {1: {1: 0.0, 2: 1.0, 3: 0.0, 4: 1.0}, 2: [1]}
    point = struct.pack("<BIdd", 1, 1, 0, 1)
    return file([node], [Chunk([Page(strings([point]), 1)], meta={"_17": bounds})])


def shredded_variant():
    parts = [leaf("metadata", w.BYTE_ARRAY), leaf("value", w.BYTE_ARRAY, OPTIONAL)]
    parts.append(leaf("typed_value", w.INT32, OPTIONAL))
    pages = [
        Page(strings([b"\1\0\0"] * 2), definitions=[1, 0, 1]),
        Page(strings([b"\0"]), definitions=[2, 0, 1]),
        Page(numbers([34]), definitions=[1, 0, 2]),
    ]
    node = group("a", OPTIONAL, *parts, logicalType={16: {1: w.i8(1)}})
    return file([node], [Chunk([page]) for page in pages])


@pytest.mark.parametrize(
    "make",
    [
        short_chunks,
        dremio,
        no_count_of_rows,
        required_map_in_a_list,
        int96_in_a_dictionary,
        indexes_of_no_bits,
        padded_pages,
        geometry,
        shredded_variant,
    ],
)
def test_a_writers_habit(tmp_path, make):
    (tmp_path / "a").write_bytes(make())
    expected = pq.ParquetFile(tmp_path / "a").read()
    assert len(expected) > 0
    check_file(tmp_path / "a", batch_bytes=200, expected=expected)


def test_a_signed_footer_spares_the_plain_columns(tmp_path):
    chunks = [
        Chunk([Page(numbers([4]), 1)], fields=own) for own in ({"crypto_metadata": {1: {}}}, {})
    ]
    content = file([leaf("secret", w.INT32), NUMBER], chunks, encryption_algorithm={1: {}})
    size = int.from_bytes(content[-8:-4], "little") + 28
    content = content[:-8] + bytes(range(28)) + struct.pack("<I", size) + b"PAR1"
    read = Reader(tmp_path)
    assert read(content, columns=["a"]) == [4]
    assert "encrypted" in read.refusal(content)


def test_lists_as_deep_as_they_may_be(tmp_path):
    node = leaf("element", w.INT32, OPTIONAL)
    for _ in range(63):
        node = group("a", OPTIONAL, group("list", REPEATED, node), converted_type=w.LIST)
    page = Page(numbers([7]), definitions=[127, 126, 2, 0, 1], repetitions=[0, 63, 1, 0, 0])
    (tmp_path / "a").write_bytes(column(node, page))
    for device in devices():
        found = headrace.read_parquet(tmp_path / "a", device).to_host()["a"]
        offsets = []
        while found.children:
            offsets.append(np.from_dlpack(found.offsets).tolist())
            found = found.children[0]
        assert offsets == [[0, 2, 2, 2], [0, 1, 1], *[[0, 1]] * 60, [0, 2]]
        assert pa.array(found).to_pylist() == [7, None]
