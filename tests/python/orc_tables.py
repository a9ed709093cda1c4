"""Seeded tables and options for pyarrow's ORC writer, and the comparison of results."""

import decimal
import io

import pyarrow as pa
from pyarrow import orc

import headrace
from tables import to_arrow

LEAVES = [
    *(pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64()),
    *(pa.string(), pa.string(), pa.binary(), pa.date32(), pa.timestamp("ns")),
    *(pa.timestamp("ns", "UTC"), pa.decimal128(9, 2), pa.decimal128(18, 0), pa.decimal128(38, 10)),
]


def random_type(random, depth=0):
    choice = random.randrange(6 + 4 * depth)
    if choice == 0:
        return pa.list_(random_type(random, depth + 1))
    if choice == 1:
        count = random.randint(1, 3)
        return pa.struct([(f"f{i}", random_type(random, depth + 1)) for i in range(count)])
    if choice == 2:
        return pa.map_(random.choice([pa.string(), pa.int32()]), random_type(random, depth + 1))
    return random.choice(LEAVES)


def random_integers(random, count, limit):
    """Stretches that suit each kind of run."""
    values = []
    while len(values) < count:
        size = random.choice([1, 4, 40, 600])
        spread = 1 << random.randrange(limit.bit_length())
        start = random.randint(-spread, spread) // 2
        step = random.choice([0, 1, -3, spread // 1000])
        noise = random.choice([0, 0, 3, spread])
        outliers = random.choice([0, 0.03])
        for i in range(size):
            far = random.random() < outliers
            value = random.randrange(limit) if far else start + i * step + random.randint(0, noise)
            values.append(max(-limit, min(limit, value)))
    return values[:count]


def random_leaves(random, kind, count):
    if pa.types.is_decimal(kind):
        numbers = random_integers(random, count, 10**kind.precision - 1)
        return [decimal.Decimal(f"{number}e-{kind.scale}") for number in numbers]
    bits = 21 if kind == pa.date32() else 20
    if pa.types.is_integer(kind) or pa.types.is_timestamp(kind):
        bits = min(kind.bit_width - 1, 62)
    numbers = random_integers(random, count, (1 << bits) - 1)
    if kind in (pa.string(), pa.binary()):
        variety = random.choice([3, 300, 1 << 30])
        texts = [f"é{number % variety}" * (number % variety % 5) for number in numbers]
        return texts if kind == pa.string() else [text.encode("utf-16") for text in texts]
    if pa.types.is_floating(kind):
        return [number / 8 for number in numbers]
    return [number % 3 == 0 for number in numbers] if kind == pa.bool_() else numbers


def random_values(random, kind, count, nullable=True):
    if pa.types.is_struct(kind):
        values = list(zip(*(random_values(random, f.type, count) for f in kind), strict=True))
    elif pa.types.is_nested(kind):
        lengths = [random.choice([0, 1, 1, 3]) for _ in range(count)]
        if pa.types.is_map(kind):
            keys = random_values(random, kind.key_type, sum(lengths), nullable=False)
            items = zip(keys, random_values(random, kind.item_type, sum(lengths)), strict=True)
        else:
            items = iter(random_values(random, kind.value_type, sum(lengths)))
        values = [[next(items) for _ in range(length)] for length in lengths]
    else:
        values = random_leaves(random, kind, count)
    share = random.choice([0, 0, 0, 0.01, 0.3, 0.3, 0.99, 1]) if nullable else 0
    return [None if share and random.random() < share else value for value in values]


def random_table(random, rows, kinds):
    arrays = [pa.array(random_values(random, kind, rows), kind) for kind in kinds]
    return pa.table(arrays, [f"c{i}" for i in range(len(kinds))])


def random_options(random):
    return {
        "compression": random.choice(["uncompressed", "zlib", "snappy", "lz4", "zstd"]),
        "compression_block_size": random.choice([1, 1, 4]) << 16,
        "dictionary_key_size_threshold": random.choice([0.0, 0.8, 1.0]),
        "file_version": random.choice(["0.11", "0.12", "0.12"]),
        "row_index_stride": random.choice([7, 100, 1000, 10000]),
        "stripe_size": random.choice([1, 1 << 26]),
        "batch_size": random.choice([333, 1024]),
    }


def written(table, **options):
    sink = io.BytesIO()
    orc.write_table(table, sink, **options)
    return sink.getvalue()


def by_pyarrow(content):
    return orc.ORCFile(pa.BufferReader(content)).read()


def read(content, device="cpu", **options):
    return to_arrow(headrace.read_orc(io.BytesIO(content), device, **options))


def values_of(content, device="cpu", **options):
    """Those of the only column, with times as numbers."""
    (column,) = read(content, device, **options).columns
    return (column.cast("int64") if pa.types.is_timestamp(column.type) else column).to_pylist()


def assert_equal(table, expected):
    assert table.schema.equals(expected.schema, check_metadata=True)
    for name in expected.column_names:
        assert table[name].equals(expected[name]), name
