"""Sound pages that stock writers rarely or never make, and that have tripped other readers."""

import decimal
import functools
import gzip
import random
import struct
import time

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import headrace
import parquet_encodings as encode
import parquet_writer as w
from driver import has_real_gpu
from parquet_pages import Reader, devices
from parquet_writer import Chunk, Page, dictionary_page, file, group, leaf, plain
from tables import DEVICES, to_arrow

VERSIONS = pytest.mark.parametrize("version", [w.DATA_PAGE, w.DATA_PAGE_V2], ids=["V1", "V2"])
NUMBER = leaf("a", w.INT32)
OPTIONAL_NUMBER = leaf("a", w.INT32, w.OPTIONAL)
TEXT = leaf("a", w.BYTE_ARRAY)
numbers = functools.partial(plain, w.INT32)
strings = functools.partial(plain, w.BYTE_ARRAY)


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)


def column(node, *pages, codec=w.UNCOMPRESSED, **fields):
    return file([node], [Chunk(pages, codec)], **fields)


def list_of(type):
    element = leaf("element", type, w.OPTIONAL)
    return group("a", w.OPTIONAL, group("list", w.REPEATED, element), converted_type=w.LIST)


@pytest.mark.parametrize("codec", [w.SNAPPY, w.ZSTD])
def test_each_v2_page_follows_its_own_flag_of_compression(read, codec):
    pages = [
        Page(
            numbers([at] * 2),
            definitions=[1, 0, 1],
            type=w.DATA_PAGE_V2,
            details={"is_compressed": flag},
        )
        for at, flag in enumerate([False, True, False, True])
    ]
    assert read(column(OPTIONAL_NUMBER, *pages, codec=codec)) == [
        value for at in range(4) for value in (at, None, at)
    ]


def test_old_arrow_marked_compressed_pages_as_plain(read):
    squeeze = functools.partial(w.compress, w.SNAPPY)
    page = Page(
        numbers([7] * 50),
        50,
        type=w.DATA_PAGE_V2,
        compress=squeeze,
        details={"is_compressed": False},
    )
    writer = "parquet-cpp version 1.5.1-SNAPSHOT"
    assert read(column(NUMBER, page, codec=w.SNAPPY, created_by=writer)) == [7] * 50


@pytest.mark.parametrize("codec", [w.SNAPPY, w.GZIP, w.ZSTD, w.BROTLI, w.LZ4, w.LZ4_RAW])
@pytest.mark.parametrize("compress", [bytes, None], ids=["no bytes", "an empty stream"])
def test_a_compressed_v2_page_with_levels_and_no_values(read, codec, compress):
    page = Page(b"", definitions=[0] * 3, type=w.DATA_PAGE_V2, compress=compress)
    assert read(column(OPTIONAL_NUMBER, page, codec=codec)) == [None] * 3


@VERSIONS
@pytest.mark.parametrize(
    "encoding",
    [w.RLE_DICTIONARY, w.DELTA_BINARY_PACKED, w.BYTE_STREAM_SPLIT],
)
def test_a_page_of_nulls_needs_no_bytes_of_values(read, version, encoding):
    pages = dictionary_page(numbers([5]), 1), Page(b"", None, encoding, version, [0] * 9)
    assert read(column(OPTIONAL_NUMBER, *pages)) == [None] * 9


@VERSIONS
def test_rle_booleans_have_a_length_before_them(read, version):
    rng = random.Random(1)
    values = [rng.random() < 0.9 for _ in range(999)]
    page = Page(encode.rle_booleans(values, rng), None, w.RLE, version, [1] * 999 + [0])
    assert read(column(leaf("a", w.BOOLEAN, w.OPTIONAL), page)) == [*values, None]


def test_level_bytes_are_skipped_where_the_maximum_is_0(read):
    levels = encode.repeated_run(0, 3, 0)
    page = Page(encode.rle_booleans([1, 0, 1]), 3, w.RLE, w.DATA_PAGE_V2, levels, levels)
    assert read(column(leaf("a", w.BOOLEAN), page, codec=w.GZIP)) == [True, False, True]


@pytest.mark.parametrize("type", [w.INT32, w.BYTE_ARRAY])
@pytest.mark.parametrize("codec", [w.UNCOMPRESSED, w.SNAPPY])
def test_a_dictionary_of_zero_bytes(read, type, codec):
    pages = (
        dictionary_page(b"", 0, compress=bytes),
        Page(b"\0", None, w.RLE_DICTIONARY, definitions=[0, 0]),
    )
    assert read(column(leaf("a", type, w.OPTIONAL), *pages, codec=codec)) == [None, None]


@pytest.mark.parametrize("width", [1, 3, 16, 17, 300])
def test_a_dictionary_of_fixed_length_byte_arrays(read, width):
    rng = random.Random(width)
    values = [rng.randbytes(width) for _ in range(5)]
    picks = [rng.randrange(5) for _ in range(70)] + [4]
    pages = (
        dictionary_page(b"".join(values), 5, encoding=w.PLAIN_DICTIONARY),
        Page(encode.indices(picks), 71, w.PLAIN_DICTIONARY),
    )
    node = leaf("a", w.FIXED_LEN_BYTE_ARRAY, type_length=width)
    assert read(column(node, *pages)) == [values[pick] for pick in picks]


@pytest.mark.parametrize("width", [0, 1, 7, 8, 9, 17, 25, 31, 32])
def test_indices_of_any_width_in_runs_of_any_length(read, width):
    rng = random.Random(width)
    count = min(2**width, 200)
    picks = [pick for _ in range(150) for pick in [rng.randrange(count)] * rng.choice([1, 1, 40])]
    pages = (
        dictionary_page(numbers(range(0, 3 * count, 3)), count),
        Page(encode.indices(picks, width, rng), len(picks), w.RLE_DICTIONARY),
    )
    assert read(column(NUMBER, *pages)) == [3 * pick for pick in picks]


def test_the_last_run_may_be_longer_than_its_page_or_lack_its_padding(read):
    dictionary = dictionary_page(numbers([10, 11, 12]), 3)
    long_run = Page(b"\2" + encode.repeated_run(2, 2**20, 2), 3, w.RLE_DICTIONARY)
    padded = Page(b"\2" + encode.packed_run([1, 0] + [3] * 62, 2), 2, w.RLE_DICTIONARY)
    cut = Page(b"\x08" + encode.packed_run([2, 1], 8)[:3], 2, w.RLE_DICTIONARY)
    assert read(column(NUMBER, dictionary, long_run, padded, cut)) == [12, 12, 12, 11, 10, 12, 11]


def test_dictionary_and_other_pages_may_alternate(read):
    coded = Page(encode.indices([1, 0]), 2, w.RLE_DICTIONARY)
    pages = [
        dictionary_page(strings([b"x", b"yy"]), 2),
        coded,
        Page(strings([b"plain"]), 1),
        Page(b"", 0),
        Page(b"skipped", 0, type=w.INDEX_PAGE),
        coded,
        Page(encode.delta_strings([b"ab", b"ac"]), 2, w.DELTA_BYTE_ARRAY),
    ]
    assert read(column(TEXT, *pages)) == [b"yy", b"x", b"plain", b"yy", b"x", b"ab", b"ac"]


@pytest.mark.parametrize(
    ("block", "miniblocks"), [(128, 4), (128, 1), (384, 4), (2048, 8), (4096, 1), (4096, 128)]
)
@pytest.mark.parametrize("bits", [32, 64])
def test_delta_miniblocks_of_any_multiple_of_32(read, bits, block, miniblocks):
    rng = random.Random(block)
    half = 2 ** (bits - 1)
    values = [rng.randrange(-half, half) >> at // 64 % bits for at in range(block + 170)]
    data = encode.delta([half - 1, -half, *values], bits, block, miniblocks, unused_width=0xFF)
    page = Page(data, len(values) + 2, w.DELTA_BINARY_PACKED)
    node = leaf("a", w.INT32 if bits == 32 else w.INT64)
    assert read(column(node, page)) == [half - 1, -half, *values]


@pytest.mark.parametrize("count", [1, 2, 33, 129, 130, 700])
def test_delta_strings_of_any_count(read, count):
    values = [b"prefix" * (at % 40) + b"%d" % (at // 3) for at in range(count)]
    pages = (
        Page(encode.delta_lengths(values, unused_width=77), count, w.DELTA_LENGTH_BYTE_ARRAY),
        Page(encode.delta_strings(values, unused_width=77), count, w.DELTA_BYTE_ARRAY),
    )
    assert read(column(TEXT, *pages)) == values * 2


def test_a_prefix_may_come_from_far_back(read):
    values = [b"a" * 500, *(b"a" * (500 - at // 9) for at in range(3000)), b"b"]
    page = Page(encode.delta_strings(values), len(values), w.DELTA_BYTE_ARRAY)
    assert read(column(TEXT, page)) == values


def test_the_old_levels_are_packed_from_the_high_bit(read):
    levels = {"definitions": [3, 2, 3, 0, 1, 3], "repetitions": [0, 1, 1, 0, 0, 0]}
    page = Page(numbers([1, 2, 3]), level_encoding=w.BIT_PACKED, **levels)
    assert read(column(list_of(w.INT32), page)) == [[1, None, 2], None, [], [3]]


@pytest.mark.parametrize("type", [w.INT32, w.BYTE_ARRAY])
def test_a_row_may_cover_several_pages(read, type):
    values = [at if type == w.INT32 else b"x" * (at % 9) for at in range(200)]
    repetitions = [0, 0] + [1] * 195 + [0, 1, 0]
    pages = [
        Page(plain(type, values[at : at + 40]), 40, repetitions=repetitions[at : at + 40])
        for at in range(0, 200, 40)
    ]
    rows = [values[:1], values[1:197], values[197:199], values[199:]]
    assert read(column(list_of(type), *pages, codec=w.SNAPPY)) == rows
    for device in devices():
        batches = headrace.scan_parquet(read.path, device, batch_bytes=1)
        assert [row for batch in batches for row in to_arrow(batch)[0].to_pylist()] == rows


def test_a_bare_repeated_group_of_one_field_is_a_list_of_structs(read):
    page = Page(numbers([1, 2, 3]), definitions=[1, 1, 0, 1], repetitions=[0, 1, 0, 0])
    node = group("a", w.REPEATED, leaf("b", w.INT32))
    assert read(column(node, page)) == [[{"b": 1}, {"b": 2}], [], [{"b": 3}]]


def test_a_repeated_list_in_a_list_of_two_levels_is_a_list_of_lists(read):
    inner = group("array", w.REPEATED, leaf("array", w.INT32, w.REPEATED), converted_type=w.LIST)
    page = Page(numbers([1, 2, 3]), definitions=[2, 2, 1, 2, 0], repetitions=[0, 2, 1, 1, 0])
    node = group("a", w.REQUIRED, inner, converted_type=w.LIST)
    assert read(column(node, page)) == [[[1, 2], [], [3]], []]


@pytest.mark.parametrize("has_index", [False, True])
def test_rows_may_end_inside_a_page_of_strings(read, has_index):
    values = [b"x" * (at % 13) for at in range(600)]
    keys = [Page(numbers(range(at, at + 100)), 100) for at in range(0, 600, 100)]
    bounds = [[numbers([at + end]) for at in range(0, 600, 100)] for end in (0, 99)]
    index = w.column_index(
        null_pages=[False] * 6, min_values=bounds[0], max_values=bounds[1], boundary_order=1
    )
    texts = [
        Page(strings(values[at : at + 250]), len(values[at : at + 250])) for at in (0, 250, 500)
    ]
    locations = list if has_index else None
    chunks = [
        Chunk(texts, offset_index=locations),
        Chunk(keys, offset_index=locations, column_index=index if has_index else None),
    ]
    filters = [("key", ">=", 130), ("key", "<", 371)]
    assert read(file([TEXT, leaf("key", w.INT32)], chunks), filters=filters) == values[130:371]
    for device in devices():
        scan = headrace.scan_parquet(read.path, device, filters=filters, batch_bytes=1000)
        batches = [to_arrow(batch)[0].chunk(0) for batch in scan]
        assert pa.concat_arrays(batches).to_pylist() == values[130:371]
        for batch in batches:
            offsets = memoryview(batch.buffers()[1]).cast("i")
            assert offsets[len(batch)] - offsets[0] == sum(map(len, batch.to_pylist()))


def test_a_filter_sees_the_pages_after_a_dictionary_ends(read):
    pages = (
        dictionary_page(numbers([1, 2]), 2),
        Page(encode.indices([0, 1, 1]), 3, w.RLE_DICTIONARY),
        Page(numbers([3, 1]), 2),
    )
    assert read(column(NUMBER, *pages), filters=[("a", "==", 3)]) == [3]
    assert read(column(NUMBER, *pages), filters=[("a", "!=", 1)]) == [2, 2, 3]


def test_decimals_in_byte_arrays_of_any_length(read):
    values = [0, -1, 127, 128, -129, 10**20, -(10**37)]
    coded = [value.to_bytes(value.bit_length() // 8 + 1, signed=True) for value in values]
    pages = (
        dictionary_page(strings(coded), 7),
        Page(encode.indices(list(range(7))), 7, w.RLE_DICTIONARY),
        Page(strings(coded), 7),
        Page(encode.delta_lengths(coded), 7, w.DELTA_LENGTH_BYTE_ARRAY),
        Page(encode.delta_strings(coded), 7, w.DELTA_BYTE_ARRAY),
    )
    node = leaf("a", w.BYTE_ARRAY, converted_type=w.DECIMAL, precision=38, scale=0)
    assert read(column(node, *pages)) == [decimal.Decimal(value) for value in values] * 4


def test_int96_beyond_the_range_of_nanoseconds(read):
    data = struct.pack("<qiqi", 1000, 2440588, 86_399_999_999_000, 5373484)
    with pytest.warns(UserWarning, match="microseconds"):
        first, last = read(column(leaf("a", w.INT96), Page(data, 2)))
    assert (str(first), str(last)) == ("1970-01-01 00:00:00.000001", "9999-12-31 23:59:59.999999")


@pytest.mark.parametrize(
    ("codec", "compress"),
    [
        (w.GZIP, lambda data: gzip.compress(data[:33]) + gzip.compress(data[33:])),
        (w.LZ4, w.hadoop_frames),
        (w.LZ4, lambda data: w.hadoop_frames(data, 70)),
        (w.LZ4, lambda data: w.compress(w.LZ4_RAW, data)),
        (w.ZSTD, lambda data: b"".join(w.compress(w.ZSTD, bytes([byte])) for byte in data)),
    ],
    ids=["gzip members", "a frame", "frames", "a bare block", "frames that a GPU declines"],
)
def test_each_form_of_a_codec(read, codec, compress):
    page = Page(numbers(range(50)), 50, compress=compress)
    assert read(column(NUMBER, page, page, codec=codec)) == [*range(50)] * 2


@pytest.mark.parametrize("offset", [0, None])
def test_a_dictionary_is_found_by_its_header(read, offset):
    pages = dictionary_page(numbers([8]), 1), Page(encode.indices([0, 0]), 2, w.RLE_DICTIONARY)
    meta = {"dictionary_page_offset": offset, "data_page_offset": 4}
    assert read(file([NUMBER], [Chunk(pages, meta=meta)])) == [8, 8]


def test_a_header_may_be_long_and_have_unknown_fields(read):
    bounds = w.statistics(min_value=b"a" * 70_000, max_value=b"z")
    unknown = {"_99": {1: [True, False], 2: [{3: 1.5}], 40: w.i8(1)}}
    page = Page(strings([b"b"]), 1, header=unknown, details={"statistics": bounds} | unknown)
    assert read(column(TEXT, page, page)) == [b"b", b"b"]


@pytest.mark.parametrize("length", range(1, 9))
def test_a_value_may_end_a_buffer_at_any_alignment(read, length):
    chunks = [Chunk([Page(strings([b"x" * length]), 1)]), Chunk([Page(plain(w.INT64, [-2]), 1)])]
    content = file([TEXT, leaf("b", w.INT64)], chunks)
    assert (read(content), read(content, columns=["b"])) == ([b"x" * length], [-2])


def test_strings_that_look_like_pages_of_strings(read):
    inner = strings([b"abc"] * 900)
    values = [inner, b"", inner[1:], *[b""] * 2000, bytes(9001), inner[:-2], b"end"]
    assert read(column(TEXT, Page(strings(values), len(values)))) == values


def read_timed(path, device):
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        table = headrace.read_parquet(path, device)
        seconds.append(time.perf_counter() - start)
    return to_arrow(table)[0], min(seconds)


def test_the_time_for_strings_follows_their_bytes(read):
    even = [b"x" * 80] * 100_000
    uneven = [b"y" * 4_000_000, *[b""] * 99_997, b"z" * 3_999_999, b"w"]
    for device in devices(is_sampled=False):
        seconds = []
        for values in even, uneven:
            read.path.write_bytes(column(TEXT, Page(strings(values), len(values)), codec=w.SNAPPY))
            found, time = read_timed(read.path, device)
            assert found.equals(pa.chunked_array([values]))
            seconds.append(time)
        assert seconds[1] < 20 * seconds[0] + 0.2


def test_a_chunk_of_more_than_32767_pages(read):
    read.path.write_bytes(column(NUMBER, *[Page(numbers([at]), 1) for at in range(3)] * 11_000))
    for device in devices(is_sampled=False):
        table = to_arrow(headrace.read_parquet(read.path, device))
        assert table[0].to_pylist() == [0, 1, 2] * 11_000


@pytest.mark.parametrize("device", DEVICES)
def test_more_than_2_gib_of_strings(read, cuda, device):
    if device == "cuda" and not has_real_gpu():
        pytest.skip("the double would take minutes")
    long, rows = bytes(range(32, 96)) * 1024, 2**15 + 5
    runs = b"\1" + encode.repeated_run(0, rows, 1) + encode.repeated_run(1, 1, 1)
    pages = dictionary_page(strings([long, b"end"]), 2), Page(runs, rows + 1, w.RLE_DICTIONARY)
    read.path.write_bytes(column(TEXT, *pages))
    found = pa.table(headrace.read_parquet(read.path, device).to_host())[0]
    assert found.type == pa.large_binary()
    assert pc.sum(pc.equal(found, pa.scalar(long, found.type))).as_py() == rows
    assert found[rows].as_py() == b"end"
