"""What pyarrow, DuckDB and Polars write, from seeded random tables, beside pyarrow's reading."""

import contextlib

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driver import has_real_gpu
from parquet_pages import (
    ALL_TYPES,
    COMMON_TYPES,
    check_file,
    random_table,
    random_type,
)

CODECS = ["none", "snappy", "gzip", "zstd", "lz4", "brotli"]
FIXED = [pa.binary(5), pa.decimal128(25, 2), pa.float16()]
WHOLE = [pa.int8(), pa.int32(), pa.uint32(), pa.int64(), pa.uint64(), pa.timestamp("us")]
ENCODINGS = {
    "PLAIN": [pa.bool_(), pa.int16(), pa.float64(), pa.string(), *FIXED],
    "RLE": [pa.bool_()] * 4,
    "DELTA_BINARY_PACKED": WHOLE,
    "DELTA_LENGTH_BYTE_ARRAY": [pa.string(), pa.binary()] * 2,
    "DELTA_BYTE_ARRAY": [pa.string(), pa.binary(), pa.string(), *FIXED],
    "BYTE_STREAM_SPLIT": [pa.float32(), pa.float64(), *WHOLE, *FIXED],
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "table.parquet"


def seeds(count):
    """A real GPU has time for more."""
    return pytest.mark.parametrize("seed", range(count * (4 if has_real_gpu() else 1)))


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def pyarrow_options(rng, rows):
    page_rows = max(pick(rng, 1, 7, 100, 1024, 20_000), rows // 60)
    return {
        "compression": pick(rng, *CODECS),
        "data_page_version": pick(rng, "1.0", "2.0"),
        # pyarrow itself misreads a single row that it has written with the first.
        "data_page_size": pick(rng, 1, 2000, 1 << 20) if rows > 1 else None,
        "write_batch_size": page_rows,
        "dictionary_pagesize_limit": pick(rng, 100, 3000, 1 << 20),
        "row_group_size": 1 + rows // pick(rng, 1, 1, 3),
        "write_page_checksum": pick(rng, False, True),
        "write_page_index": pick(rng, False, True),
        "store_decimal_as_integer": pick(rng, False, True),
    }


def check(file, rng, seed, expected=None):
    check_file(file, seed % 8 == 0, pick(rng, None, 20_000, 300_000), expected)


@seeds(16)
def test_every_type(file, seed):
    rng = np.random.default_rng([1, seed])
    rows = 70 if seed == 0 else pick(rng, 0, 1, 33, 1000, 3000, 9000)
    options = pyarrow_options(rng, rows) | {"use_dictionary": seed % 3 < 2}
    pq.write_table(random_table(rng, ALL_TYPES[seed % 2 :: 2], rows), file, **options)
    check(file, rng, seed)


@seeds(6)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding(file, encoding, seed):
    rng = np.random.default_rng([2, seed, len(encoding)])
    rows = 300 if seed == 0 else pick(rng, 1, 129, 2000, 20_000)
    kinds = [*ENCODINGS[encoding], pa.list_(pick(rng, *ENCODINGS[encoding]))]
    options = pyarrow_options(rng, rows) | {"store_decimal_as_integer": False}
    table = random_table(rng, kinds, rows)
    pq.write_table(table, file, use_dictionary=False, column_encoding=encoding, **options)
    assert encoding in pq.read_metadata(file).row_group(0).column(0).encodings
    check(file, rng, seed)


@seeds(40)
def test_nesting(file, seed):
    rng = np.random.default_rng([3, seed])
    rows = 40 if seed % 8 == 0 else pick(rng, 1, 50, 500, 3000)
    kinds = [random_type(rng, ALL_TYPES, depth) for depth in (1, 2, pick(rng, 3, 4, 6))]
    pq.write_table(random_table(rng, kinds, rows), file, **pyarrow_options(rng, rows))
    check(file, rng, seed)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", CODECS)
def test_a_dictionary_that_ends_in_mid_chunk(file, codec, version):
    numbers = pa.array(np.arange(900) // 2 * 1001, mask=np.arange(900) % 7 == 0)
    table = pa.table({"number": numbers, "text": numbers.cast("string")})
    options = {"dictionary_pagesize_limit": 1000, "data_page_size": 1, "write_batch_size": 150}
    pq.write_table(table, file, compression=codec, data_page_version=version, **options)
    check_file(file, version == "2.0")


@seeds(4)
def test_int96(file, seed):
    rng = np.random.default_rng([4, seed])
    table = random_table(rng, [pa.timestamp("ns"), pa.list_(pa.timestamp("ns"))], 500)
    options = pyarrow_options(rng, 500) | {"use_dictionary": seed % 2 == 0}
    pq.write_table(table, file, use_deprecated_int96_timestamps=True, **options)
    assert pq.read_metadata(file).schema.column(0).physical_type == "INT96"
    check(file, rng, seed)


def test_pages_of_the_default_sizes(file):
    rng = np.random.default_rng(5)
    kinds = [pa.int64(), pa.float32(), pa.bool_(), pa.string(), pa.list_(pa.int32())]
    pq.write_table(random_table(rng, kinds, 2_000_000 if has_real_gpu() else 150_000), file)
    check_file(file, False, 1 << 20)


def common_table(rng, seed):
    rows = 60 if seed % 8 == 0 else pick(rng, 1, 700, 5000, 15_000)
    kinds = [random_type(rng, COMMON_TYPES, depth, False) for depth in (1, 2, 3)]
    return random_table(rng, COMMON_TYPES[seed % 3 :: 3] + kinds, rows, False)


@seeds(6)
@pytest.mark.parametrize("version", ["V1", "V2"])
def test_what_duckdb_writes(file, version, seed):
    rng = np.random.default_rng([6, seed, int(version[1])])
    codec = pick(rng, "uncompressed", *CODECS[1:])
    options = f"PARQUET_VERSION {version}, COMPRESSION {codec}"
    options += pick(rng, "", ", ROW_GROUP_SIZE 4096")
    table = common_table(rng, seed)
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("source", table)
        connection.execute(f"COPY source TO '{file}' (FORMAT parquet, {options})")
    with contextlib.suppress(OSError):  # pyarrow refuses its pages of deltas that have only nulls
        table = pq.read_table(file)
    check(file, rng, seed, table)


@seeds(9)
def test_what_polars_writes(file, seed):
    rng = np.random.default_rng([7, seed])
    try:
        polars.DataFrame(common_table(rng, seed)).write_parquet(
            file,
            compression=pick(rng, "uncompressed", *CODECS[1:]),
            data_page_size=pick(rng, None, 5000),
            row_group_size=pick(rng, None, 4000),
        )
    except polars.exceptions.ComputeError as error:
        pytest.skip(f"Polars cannot write this table: {error}")
    check(file, rng, seed)
