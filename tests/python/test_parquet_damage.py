"""Damaged pages give a FormatError, on the host and on a GPU."""

import functools
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
import parquet_encodings as encode
import parquet_writer as w
from driver import has_real_gpu
from parquet_pages import Reader, devices, random_table
from parquet_writer import Chunk, Page, dictionary_page, file, leaf
from test_parquet import ENCODINGS
from test_parquet_pages import (
    NUMBER,
    OPTIONAL_NUMBER,
    TEXT,
    VERSIONS,
    column,
    list_of,
    numbers,
    strings,
)

THREE = numbers([1, 2, 3])
DICTIONARY = dictionary_page(THREE, 3)
LIST = list_of(w.INT32)
BOOLEAN = leaf("a", w.BOOLEAN)
V2 = {"type": w.DATA_PAGE_V2}


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)


def indexed(data, count=3):
    return Page(data, count, w.RLE_DICTIONARY)


def delta(block=128, miniblocks=4, count=3, rest=b"\0\0\0\0\0\0"):
    header = b"".join(map(encode.varint, (block, miniblocks, count)))
    return Page(header + rest, 3, w.DELTA_BINARY_PACKED)


def lengths(values, text):
    return Page(encode.delta(values) + text, len(values), w.DELTA_LENGTH_BYTE_ARRAY)


def prefixes(values, suffixes):
    return Page(
        encode.delta(values) + encode.delta_lengths(suffixes), len(values), w.DELTA_BYTE_ARRAY
    )


DAMAGE = {
    "too few values": (NUMBER, Page(THREE[:-1], 3)),
    "too few values for the levels": (OPTIONAL_NUMBER, Page(THREE, definitions=[1, 0, 1, 1, 1])),
    "too few booleans": (BOOLEAN, Page(b"\1", 9)),
    "booleans past their page": (BOOLEAN, Page(b"\xff\0\0\0\6\1", 3, w.RLE)),
    "a negative count": (NUMBER, Page(THREE, 3, details={"num_values": -3})),
    "more values than the chunk has": (NUMBER, Page(THREE * 2, 3, details={"num_values": 6})),
    "fewer values than the chunk has": (NUMBER, Page(THREE, 3, details={"num_values": 2})),
    "a huge count": (NUMBER, Page(THREE, 3, details={"num_values": 2**31 - 1})),
    "a negative size": (NUMBER, Page(THREE, 3, header={"compressed_page_size": -12})),
    "a size past the chunk": (NUMBER, Page(THREE, 3, header={"compressed_page_size": 13})),
    "no size": (NUMBER, Page(THREE, 3, header={"compressed_page_size": None})),
    "no header for its type": (NUMBER, Page(THREE, 3, header={"data_page_header": None})),
    "a header that never ends": (NUMBER, Page(THREE, 3, header={"_9": w.Raw(12, b"\x1c" * 9999)})),
    "a huge list in a header": (
        NUMBER,
        Page(THREE, 3, header={"_9": w.Raw(9, b"\xf1\xff\xff\xff\xff\7")}),
    ),
    "an unknown encoding": (NUMBER, Page(THREE, 3, 77)),
    "an encoding for another type": (TEXT, Page(encode.delta([1, 2, 3]), 3, w.DELTA_BINARY_PACKED)),
    "too few levels": (OPTIONAL_NUMBER, Page(THREE, 3, definitions=encode.repeated_run(1, 2, 1))),
    "no levels": (OPTIONAL_NUMBER, Page(THREE, 3, definitions=b"")),
    "a level above the maximum": (
        leaf("a", w.INT32, w.OPTIONAL),
        Page(THREE, 3, definitions=b"\6\2"),
    ),
    "levels past their page": (
        OPTIONAL_NUMBER,
        Page(THREE, 3, **V2, details={"definition_levels_byte_length": 99}),
    ),
    "a negative size of levels": (
        OPTIONAL_NUMBER,
        Page(THREE, 3, **V2, details={"definition_levels_byte_length": -1}),
    ),
    "a chunk that starts within a row": (LIST, Page(THREE, 3, repetitions=[1, 0, 0])),
    "no dictionary": (NUMBER, indexed(encode.indices([0, 0, 0]))),
    "two dictionaries": (NUMBER, DICTIONARY, DICTIONARY, indexed(encode.indices([0, 1, 2]))),
    "a short dictionary": (NUMBER, dictionary_page(THREE, 4), indexed(encode.indices([0, 1, 3]))),
    "a huge dictionary": (TEXT, dictionary_page(strings([b"a"]), 2**31 - 1), indexed(b"\0\6")),
    "an index past the dictionary": (NUMBER, DICTIONARY, indexed(encode.indices([0, 3, 1]))),
    "a huge index": (NUMBER, DICTIONARY, indexed(encode.indices([2**32 - 1] * 3))),
    "an index past the strings": (
        TEXT,
        dictionary_page(strings([b"a"]), 1),
        indexed(encode.indices([0, 1, 0])),
    ),
    "an index into nothing": (TEXT, dictionary_page(b"", 0), indexed(b"\0\6")),
    "indices of 33 bits": (NUMBER, DICTIONARY, indexed(encode.indices([0, 1, 2], 33))),
    "too few indices": (NUMBER, DICTIONARY, indexed(encode.indices([1, 1]))),
    "runs of no length": (NUMBER, DICTIONARY, indexed(b"\2" + b"\1" * 5000)),
    "a run's header that never ends": (NUMBER, DICTIONARY, indexed(b"\2" + b"\xff" * 50)),
    "a string past its page": (TEXT, Page(strings([b"ab", b"cd"])[:-1], 2)),
    "a negative length": (TEXT, Page(numbers([0, -4, 0]), 3)),
    "too few strings": (TEXT, Page(strings([b"ab", b"cd"]), 3)),
    "a block of no values": (NUMBER, delta(block=0)),
    "no miniblocks": (NUMBER, delta(miniblocks=0)),
    "miniblocks of 16": (NUMBER, delta(miniblocks=8, rest=bytes(10))),
    "miniblocks of a fraction": (NUMBER, delta(miniblocks=3)),
    "too few deltas": (NUMBER, delta(count=2)),
    "a cut header of deltas": (NUMBER, delta(rest=b"")),
    "a cut miniblock": (NUMBER, delta(rest=b"\0\0\x20\0\0\0\1")),
    "deltas of 65 bits": (leaf("a", w.INT64), delta(rest=b"\0\0\x41\0\0\0" + bytes(260))),
    "a negative delta length": (TEXT, lengths([2, -1, 1], b"abc")),
    "delta lengths past their page": (TEXT, lengths([1, 1, 2], b"abc")),
    "delta lengths that wrap": (TEXT, lengths([2**31 - 1, 2**31 - 1, 3], b"abc")),
    "a prefix of the first string": (TEXT, prefixes([1, 0], [b"a", b"b"])),
    "a prefix longer than its string": (TEXT, prefixes([0, 2], [b"a", b"b"])),
    "a negative prefix": (TEXT, prefixes([0, -1], [b"a", b"bc"])),
    "fixed strings of another length": (
        leaf("a", w.FIXED_LEN_BYTE_ARRAY, type_length=2),
        prefixes([0, 0], [b"ab", b"c"]),
    ),
    "split streams that are cut": (NUMBER, Page(THREE[:-1], 3, w.BYTE_STREAM_SPLIT)),
    "a decimal that is too wide": (
        leaf("a", w.BYTE_ARRAY, converted_type=w.DECIMAL, precision=9, scale=0),
        Page(strings([b"\1" * 17]), 1),
    ),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_refused_with_its_column(read, name):
    assert "'a" in read.refusal(column(*DAMAGE[name]))


def test_columns_of_a_struct_must_agree_on_their_lists(read):
    node = w.group("a", w.REPEATED, leaf("b", w.INT32), leaf("c", w.INT32))
    chunks = [Chunk([Page(THREE, len(own), repetitions=own)]) for own in ([0, 1, 1], [0, 1])]
    assert read.refusal(file([node], chunks))


def test_what_is_not_supported_is_named(read):
    assert "ALP" in read.refusal(column(leaf("a", w.FLOAT), Page(THREE, 3, w.ALP)))
    assert "codec" in read.refusal(column(NUMBER, Page(THREE, 3), codec=99))


@pytest.mark.parametrize("codec", [w.SNAPPY, w.GZIP, w.BROTLI, w.LZ4, w.ZSTD, w.LZ4_RAW])
def test_a_page_must_decode_to_its_size(read, codec):
    for size in (11, 13, 2**31 - 1):
        page = Page(THREE, 2, header={"uncompressed_page_size": size})
        assert "'a" in read.refusal(column(NUMBER, page, codec=codec))
    cut = Page(THREE, 3, compress=lambda data: w.compress(codec, data)[:-1])
    assert "'a" in read.refusal(column(NUMBER, cut, codec=codec))


@VERSIONS
@pytest.mark.parametrize("codec", [w.UNCOMPRESSED, w.SNAPPY])
def test_checksums_are_verified(read, version, codec):
    def content(wrong):
        def own(at):
            return {"has_crc": True, "header": {"crc": 12345} if at == wrong else {}}

        pages = [
            dictionary_page(THREE, 3, **own(0)),
            Page(encode.indices([2, 0]), None, w.RLE_DICTIONARY, version, [1, 0, 1], **own(1)),
            Page(numbers(range(3000)), 3000, type=version, **own(2)),
        ]
        return column(OPTIONAL_NUMBER, *pages, codec=codec)

    assert read(content(None)) == [3, None, 1, *range(3000)]
    for wrong in range(3):
        assert "checksum" in read.refusal(content(wrong))


def as_binary(kind):
    """Damaged text need not be UTF-8."""
    return pa.binary() if kind == pa.string() else kind


@functools.cache
def sound_file(encoding, version):
    rng = np.random.default_rng(len(encoding))
    kinds = ENCODINGS.get(encoding, [pa.int64(), pa.binary(), pa.binary(5)])
    kinds = [as_binary(kind) for kind in kinds if not pa.types.is_decimal(kind)]
    kinds += [pa.list_(pa.struct({"b": pa.list_(kinds[0]), "c": kinds[-1]}))]
    options = (
        {"use_dictionary": False, "column_encoding": encoding} if encoding in ENCODINGS else {}
    )
    options |= {"data_page_size": 1, "write_batch_size": 90, "write_statistics": False}
    sink = pa.BufferOutputStream()
    table = random_table(rng, kinds, 150)
    pq.write_table(table, sink, compression="none", data_page_version=version, **options)
    return sink.getvalue().to_pybytes()


def mutate(rng, content):
    """Half of the changes are near the start of a chunk, where headers and levels are."""
    group = pq.read_metadata(pa.BufferReader(content)).row_group(0)
    chunk = group.column(rng.randrange(group.num_columns))
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    damaged = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = start + rng.randrange(min(chunk.total_compressed_size, rng.choice([60, 2**31])))
        damaged[at] = rng.choice([0, 0xFF, rng.randrange(256), damaged[at] ^ 1 << rng.randrange(8)])
    return damaged, chunk.path_in_schema.split(".")[0]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("encoding", [*ENCODINGS, "RLE_DICTIONARY"])
def test_mutated_pages_give_an_error_or_a_valid_table(tmp_path, encoding, version):
    rng, path = random.Random(encoding + version), tmp_path / "table.parquet"
    refusals = 0
    for round in range(300 if has_real_gpu() else 80):
        content, name = mutate(rng, sound_file(encoding, version))
        path.write_bytes(content)
        for device in devices(is_sampled=round % 20 == 0):
            try:
                table = headrace.read_parquet(path, device, columns=[name])
            except headrace.FormatError:
                refusals += 1
            else:
                pa.table(table.to_host()).validate(full=True)
    assert refusals > 5


DECIMAL = leaf("a", w.BYTE_ARRAY, converted_type=w.DECIMAL, precision=9, scale=0)


def test_decimals_are_not_looked_up_in_a_damaged_dictionary(read):
    # The first read leaves large numbers in the scratch memory, which must not be taken for bounds.
    filler = Page(encode.delta(range(2**30, 2**30 + 9000)), 9000, w.DELTA_BINARY_PACKED)
    assert len(read(column(NUMBER, filler))) == 9000
    pages = dictionary_page(b"\xff" * 400, 100), indexed(encode.indices(list(range(100))), 100)
    assert "too short" in read.refusal(column(DECIMAL, *pages))


def test_a_long_decimal_is_not_examined_for_each_row(read):
    picks = indexed(b"\0" + encode.repeated_run(0, 10_000, 0), 10_000)
    pages = dictionary_page(strings([bytes(2**22)]), 1), picks
    assert "too long" in read.refusal(column(DECIMAL, *pages, codec=w.ZSTD))


def test_an_item_must_follow_some_list(read):
    node = w.group("a", w.REPEATED, leaf("b", w.INT32, w.REPEATED))
    lists = Page(numbers([7]), definitions=[0, 2, 0], repetitions=[0, 2, 0])
    content = file([node, leaf("k", w.INT32)], [Chunk([lists]), Chunk([Page(THREE[:8], 2)])])
    assert "in no list" in read.refusal(content, filters=[("k", "=", 1)])
    assert "in no list" in read.refusal(content)


@pytest.mark.parametrize("seed", range(4))
def test_contradictory_levels_give_an_error_or_a_valid_table(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "table.parquet"
    inner = w.group("c", w.REPEATED, leaf("d", w.INT32, w.OPTIONAL), leaf("e", w.INT32))
    nodes = [w.group("a", w.REPEATED, w.group("b", w.OPTIONAL, inner)), leaf("k", w.INT32)]
    outcomes = set()
    for round in range(60):
        repetitions = [0, *rng.choices(range(3), k=rng.randrange(7))]
        chunks = []
        for most in 4, 3:
            if most == 4 or rng.random() < 0.3:
                levels = rng.choices(range(5), k=len(repetitions))
            definitions = [min(level, most) for level in levels]
            values = numbers(range(definitions.count(most)))
            chunks.append(Chunk([Page(values, definitions=definitions, repetitions=repetitions)]))
        rows = repetitions.count(0)
        path.write_bytes(file(nodes, [*chunks, Chunk([Page(numbers(range(rows)), rows)])]))
        for device in devices(is_sampled=round % 15 == 0):
            for filters in None, [("k", "!=", 1)]:
                try:
                    table = headrace.read_parquet(path, device, filters=filters)
                except headrace.FormatError:
                    outcomes.add("refused")
                else:
                    pa.table(table.to_host()).validate(full=True)
                    outcomes.add("read")
    assert outcomes == {"refused", "read"}


@pytest.mark.parametrize("codec", [w.SNAPPY, w.ZSTD, w.BROTLI])
def test_small_pages_cannot_claim_terabytes(read, codec):
    page = Page(THREE, 3, header={"uncompressed_page_size": 2**31 - 1})
    assert "claims" in read.refusal(column(NUMBER, *[page] * 900, codec=codec))


def test_pages_found_by_an_index_cannot_claim_more_values_than_their_chunk(read):
    huge = {"encoding": w.DELTA_BYTE_ARRAY, "details": {"num_values": 2**31 - 1}}
    texts = Chunk([Page(b"", 1, **huge)] * 300, offset_index=list)
    bounds = [numbers([0]), numbers([1])]
    index = w.column_index(null_pages=[False] * 2, min_values=bounds, max_values=bounds)
    keys = [Page(numbers([key] * 150), 150) for key in (0, 1)]
    chunks = [texts, Chunk(keys, offset_index=list, column_index=index)]
    content = file([list_of(w.BYTE_ARRAY), leaf("k", w.INT32)], chunks)
    assert "footer says 300" in read.refusal(content, filters=[("k", "=", 1)])
