"""Random columns for the tests of Parquet's pages, and the comparing of what is read."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import driver
import headrace
from tables import DEVICES, to_arrow

INTEGERS = [pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMMON_TYPES = [
    *INTEGERS,
    pa.bool_(),
    pa.float32(),
    pa.float64(),
    pa.string(),
    pa.binary(),
    pa.date32(),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
    *(pa.decimal128(digits, 2) for digits in (4, 9, 15, 18, 25, 38)),
]
ALL_TYPES = [
    *COMMON_TYPES,
    pa.null(),
    pa.float16(),
    pa.large_string(),
    *(pa.binary(width) for width in (1, 3, 16, 70)),
    pa.decimal128(2, 0),
    pa.decimal256(50, 7),
    pa.time32("ms"),
    pa.time64("ns"),
    pa.timestamp("ms", "Asia/Tokyo"),
    pa.timestamp("ns"),
    pa.duration("us"),
]


def devices(is_sampled=True):
    """The double is slow, so it gets only a sample of the work."""
    driver.start()
    return DEVICES if is_sampled or driver.has_real_gpu() else DEVICES[:1]


def _integers(rng, count, low, high):
    """From the whole range, from a small part of it, or rising."""
    style = rng.integers(3)
    if style > 0:
        low, high = low >> rng.integers(40).item(), high >> rng.integers(40).item()
    values = rng.integers(low, high, count, "u8" if high >= 2**63 else "i8", endpoint=True)
    return np.sort(values) if style == 2 else values


def _strings(rng, count, kind):
    longest = rng.choice([1, 8, 30, 300])
    lengths = rng.integers(0, longest, count, endpoint=True)
    lengths[rng.random(count) < 0.001] = 9000
    offsets = np.concatenate([[0], lengths.cumsum()])
    # Zeros and small bytes look like lengths to a decoder that guesses where values start.
    alphabet = [b"ab", b"\0\0\0\0\0\1\4", bytes(range(128))][rng.integers(3)]
    text = rng.choice(np.frombuffer(alphabet, "u1"), offsets[-1])
    strings = pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(text))
    return (strings.sort() if rng.random() < 0.3 else strings).cast(kind)


def _decimals(rng, count, kind):
    most = 10**kind.precision - 1 >> rng.choice([0, 0, 20]).item()
    pool = [int.from_bytes(rng.bytes(32)) % (2 * most + 1) - most for _ in range(min(count, 300))]
    words = [value.to_bytes(kind.byte_width, "little", signed=True) for value in pool]
    return pa.array(words, pa.binary(kind.byte_width)).view(kind).take(np.arange(count) % 300)


def _values(rng, kind, count):
    if kind in (pa.string(), pa.large_string(), pa.binary()):
        return _strings(rng, count, kind)
    if pa.types.is_decimal(kind):
        return _decimals(rng, count, kind)
    if kind == pa.bool_():
        return pa.array(rng.random(count) < rng.random())
    if kind in INTEGERS:
        limits = np.iinfo(kind.to_pandas_dtype())
        return pa.array(_integers(rng, count, limits.min, limits.max), kind)
    if pa.types.is_temporal(kind):
        most = 10**6 if kind.bit_width == 32 else 10**13
        values = _integers(rng, count, 0 if pa.types.is_time(kind) else -most, most)
        return pa.array(values, f"int{kind.bit_width}").view(kind)
    return pa.Array.from_buffers(
        kind, count, [None, pa.py_buffer(rng.bytes(count * kind.byte_width))]
    )


def _in_runs(rng, values):
    """As many again, but often in runs of one value."""
    lengths = rng.geometric(rng.choice([1, 1, 0.2, 0.003]), len(values))
    return values[np.searchsorted(lengths.cumsum(), np.arange(len(values)), "right")]


def random_array(rng, kind, count, is_nullable=True):
    share = rng.choice([0, 0, 0.01, 0.3, 0.9, 1], p=[0.2, 0.2, 0.2, 0.25, 0.1, 0.05])
    nulls = _in_runs(rng, rng.random(count) < share * is_nullable)
    if pa.types.is_struct(kind):
        children = [random_array(rng, field.type, count, field.nullable) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=pa.array(nulls))
    if pa.types.is_nested(kind):
        return _random_lists(rng, kind, nulls)
    if kind == pa.null():
        return pa.nulls(count)
    distinct = max(1, min(count, rng.choice([1, 3, 300, count, count])))
    picks = np.arange(count) if distinct == count else rng.integers(0, distinct, count)
    return _values(rng, kind, distinct).take(pa.array(_in_runs(rng, picks), mask=nulls))


def _random_lists(rng, kind, nulls):
    lengths = _in_runs(rng, rng.integers(0, 4, len(nulls)))
    lengths[rng.random(len(nulls)) < 0.001] = 700
    lengths[nulls] = 0
    offsets = pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int32())
    count, options = lengths.sum(), {"type": kind, "mask": pa.array(nulls)}
    if pa.types.is_map(kind):
        keys = pa.array(np.arange(count)).cast(kind.key_type)
        items = random_array(rng, kind.item_type, count)
        return pa.MapArray.from_arrays(offsets, keys, items, **options)
    items = random_array(rng, kind.value_type, count, kind.value_field.nullable)
    return pa.ListArray.from_arrays(offsets, items, **options)


def random_type(rng, leaves, depth, has_required=True):
    """Lists, structs and maps around some of `leaves`."""

    def field(name, depth):
        kind = random_type(rng, leaves, depth, has_required)
        return pa.field(name, kind, not has_required or kind == pa.null() or rng.random() < 0.7)

    if depth <= 0:
        return leaves[rng.integers(len(leaves))]
    style = rng.integers(5)
    if style == 0:
        return pa.map_(pa.string(), field("value", depth - 1).type)
    if style < 3:
        return pa.list_(field("element", depth - 1))
    return pa.struct([field(f"f{at}", depth - 1 - at) for at in range(rng.integers(1, 4))])


def random_table(rng, kinds, rows, has_required=True):
    fields = [
        pa.field(f"c{at}", kind, not has_required or kind == pa.null() or rng.random() < 0.8)
        for at, kind in enumerate(kinds)
    ]
    columns = [random_array(rng, field.type, rows, field.nullable) for field in fields]
    return pa.table(columns, pa.schema(fields))


def _flat_parts(array):
    """Arrays that are equal if types and values are, whatever the layout and the NaNs."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _flat_parts(array.storage)
    if pa.types.is_dictionary(kind):
        return _flat_parts(array.dictionary_decode())
    if pa.types.is_struct(kind):
        return [
            array.is_valid(),
            *(part for child in array.flatten() for part in _flat_parts(child)),
        ]
    if pa.types.is_map(kind):
        return _flat_parts(array.view(pa.list_(kind.field(0))))
    if pa.types.is_nested(kind):
        return [pc.list_value_length(array).cast("int64"), *_flat_parts(array.flatten())]
    if pa.types.is_floating(kind):
        return [array.slice(0, 0), array.view(f"uint{kind.bit_width}")]
    if kind in (pa.string(), pa.string_view()):
        return [array.cast(pa.large_string())]
    return [array.cast(pa.large_binary()) if kind in (pa.binary(), pa.binary_view()) else array]


def assert_equal(table, expected):
    assert (table.column_names, len(table)) == (expected.column_names, len(expected))
    for name, ours, theirs in zip(table.column_names, table, expected, strict=True):
        parts = _flat_parts(ours.combine_chunks()), _flat_parts(theirs.combine_chunks())
        for part, other in zip(*parts, strict=True):
            assert part.type == other.type, f"{name}: {theirs.type}"
            assert part.equals(other), f"{name}: {theirs.type}\n{other.diff(part)[:500]}"


def check_file(path, is_sampled=True, batch_bytes=None, expected=None):
    """It expects what pyarrow reads, unless told. With `batch_bytes` the file is scanned too."""
    expected = pq.read_table(path) if expected is None else expected
    for device in devices(is_sampled):
        assert_equal(to_arrow(headrace.read_parquet(path, device)), expected)
        if batch_bytes is not None:
            with headrace.scan_parquet(path, device, batch_bytes=batch_bytes) as scan:
                batches = [to_arrow(scan.schema), *map(to_arrow, scan)]
            assert_equal(pa.concat_tables(batches), expected)


class Reader:
    """Reads the bytes of a file on both devices, and insists that they agree."""

    def __init__(self, folder):
        self.path = folder / "table.parquet"

    def __call__(self, content, **options):
        """The first column's values."""
        self.path.write_bytes(content)
        host, gpu = (to_arrow(headrace.read_parquet(self.path, d, **options)) for d in devices())
        assert_equal(gpu, host)
        return host[0].to_pylist()

    def refusal(self, content, **options):
        """The host's message. A GPU's may name another of the faults."""
        self.path.write_bytes(content)
        messages = []
        for device in devices():
            with pytest.raises(headrace.FormatError, match=str(self.path)) as caught:
                headrace.read_parquet(self.path, device, **options)
            messages.append(str(caught.value).replace(str(self.path), ""))
        return messages[0]
