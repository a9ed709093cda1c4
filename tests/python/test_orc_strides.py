"""Streams that are decoded in pieces, at the strides of a row index that may be wrong."""

import decimal
import struct
from random import Random

import pyarrow as pa
import pytest

import headrace
import orc_writer as w
from driver import run_script
from orc_tables import assert_equal, read, values_of, written
from orc_writer import DATA, LENGTH, PRESENT, Column

STRIDE = 32_800  # long enough to be a piece by itself
ROWS = 3 * STRIDE


def indexed(column, positions):
    """Beside a column `stride`, whose statistics let a filter choose one."""
    runs = [w.byte_runs(bytes([number]) * STRIDE) for number in range(3)]
    chooser = Column(w.BYTE, {DATA: b"".join(runs)}, name="stride", encoding=w.DIRECT)
    bounds = [{1: STRIDE, 2: dict.fromkeys([1, 2], w.zigzag(number))} for number in range(3)]
    entries = [{1: (number * len(runs[0]), 0), 2: bounds[number]} for number in range(3)]
    chooser.streams[w.ROW_INDEX] = w.message({1: entries})
    column.streams[w.ROW_INDEX] = w.message({1: [{1: position} for position in positions]})
    return w.write(w.table(chooser, column), ROWS, footer={8: STRIDE})


def numbers():
    """Runs of 512 values and 1026 bytes."""
    values = [(1 << 14) + i % 9973 for i in range(ROWS)]
    starts = [(row // 512 * 1026, row % 512) for row in range(0, ROWS, STRIDE)]
    return Column(w.INT, {DATA: w.integers(values)}), values, starts


def doubles():
    starts = [(8 * row,) for row in range(0, ROWS, STRIDE)]
    return Column(w.DOUBLE, {DATA: struct.pack(f"<{ROWS}d", *range(ROWS))}), [*range(ROWS)], starts


@pytest.mark.parametrize("make", [numbers, doubles])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_wrong_position_gives_no_wrong_value(device, make, stride):
    column, values, starts = make()
    options = {"columns": ["x"], "filters": [("stride", "==", stride)]}
    expected = values[stride * STRIDE :][:STRIDE]
    assert values_of(indexed(column, starts), device, **options) == expected

    starts[stride] = (*starts[stride][:-1], starts[stride][-1] - 8)
    content = indexed(column, starts)
    assert values_of(content, device, columns=["x"]) == values
    with pytest.raises(headrace.FormatError, match=r"'x' .* disagrees with its row index"):
        read(content, device, **options)


@pytest.mark.parametrize("version", ["0.11", "0.12"])
def test_short_runs_may_alternate_with_long_ones(device, version):
    random, values = Random(1), []
    while len(values) < 20_000:
        values += [key for key in random.sample(range(1 << 30), 900) for _ in range(key % 7)]
        values += random.sample(range(1 << 40), 1500)
    table = pa.table({"x": values})
    assert_equal(read(written(table, file_version=version), device), table)


def test_an_invalid_run_is_found_among_short_ones(device):
    repeat, delta_of_one_value = b"\0\2", b"\xc2\0\2\2"
    column = Column(w.INT, {DATA: repeat * 2000 + delta_of_one_value + repeat * 100})
    with pytest.raises(headrace.FormatError, match="invalid run"):
        read(w.write(w.table(column), 6301), device)


def test_a_stream_may_have_very_many_blocks(device):
    content = bytes(range(250)) * 4
    blocks = b"".join(w.block(content[i : i + 1]) for i in range(len(content)))
    streams = {DATA: w.Stored(blocks), LENGTH: w.integers([len(content)], signed=False)}
    assert values_of(w.write(w.table(Column(w.BINARY, streams)), 1, "zstd"), device) == [content]


@pytest.mark.parametrize("child", [Column(w.INT), Column(w.INT, {PRESENT: w.booleans([0] * 8)})])
def test_a_list_cannot_claim_more_items_than_their_streams_hold(device, child):
    column = Column(w.LIST, {LENGTH: w.integers([1 << 30], signed=False)}, [child])
    with pytest.raises(headrace.FormatError, match="too few values"):
        read(w.write(w.table(column), 1), device)


@pytest.mark.parametrize("precision", [18, 38])
def test_decimals_are_brought_to_their_types_scale(device, precision):
    def content(values, scales):
        column = w.decimals(values, scales, type={5: precision, 6: 2})
        return w.write(w.table(column), len(values))

    nines = 10**precision - 1
    stored = content([7, -12_999, nines, -nines, 5], [-1, 4, 2, 2, 40])
    expected = ["70", "-1.29", f"{nines}e-2", f"-{nines}e-2", "0"]
    assert values_of(stored, device) == [decimal.Decimal(text) for text in expected]
    for value, scale in [(nines, 0), (1 << 130, 2)]:
        with pytest.raises(headrace.FormatError, match="out of range"):
            read(content([value], [scale]), device)


@pytest.mark.parametrize(
    ("codec", "start"), [("snappy", w.varint(1 << 23)), ("zstd", b"\x28\xb5\x2f\xfd\0\0")]
)
def test_a_short_block_cannot_claim_much_memory(device, codec, start):
    """If they were believed, these would need 5 GB, and be refused as too long."""
    blocks = ((2 * len(start)).to_bytes(3, "little") + start) * 600
    column = Column(w.INT, {DATA: w.Stored(blocks)})
    with pytest.raises(headrace.FormatError, match="damaged block"):
        read(w.write(w.table(column), 3, codec, block_size=1 << 23), device)


def test_many_wrong_indexes_cost_one_more_pass(tmp_path):
    def ones(kind, role, position, *children, **arguments):
        index = w.message({1: [{1: (0, 0)}, {1: (position, 0)}]})
        streams = {role: b"\xc1\xf3\x01\x00" * 132, w.ROW_INDEX: index}
        return Column(kind, streams, list(children), **arguments)

    lists = [ones(w.LIST, LENGTH, 264, ones(w.INT, DATA, 0), name=str(i)) for i in range(60)]
    (tmp_path / "x.orc").write_bytes(w.write(w.table(*lists), 66_000, footer={8: 33_000}))
    script = r"""
        import re, sys, headrace
        def peak(): return int(re.search(r"VmHWM:\s+(\d+)", open("/proc/self/status").read())[1])
        before = peak()
        print(headrace.read_orc(sys.argv[1], "cpu").num_rows, (peak() - before) // 1024)
    """
    rows, mebibytes = map(int, run_script(script, tmp_path / "x.orc").stdout.split())
    assert rows == 66_000
    assert mebibytes < 500
