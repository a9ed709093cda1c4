"""Writes ORC by hand, for the files that pyarrow would not write. Streams are given as bytes."""

import itertools
import struct
import zlib
from dataclasses import dataclass, field

import pyarrow as pa

BOOLEAN, BYTE, SHORT, INT, LONG, FLOAT, DOUBLE, STRING, BINARY, TIMESTAMP = range(10)
LIST, MAP, STRUCT, UNION, DECIMAL, DATE, VARCHAR, CHAR, INSTANT = range(10, 19)
PRESENT, DATA, LENGTH, DICTIONARY_DATA, _, SECONDARY, ROW_INDEX = range(7)
DIRECT, DICTIONARY, DIRECT_V2, DICTIONARY_V2 = range(4)
CODECS = ["none", "zlib", "snappy", "lzo", "lz4_raw", "zstd", "brotli"]
WIDTHS = [*range(1, 25), 26, 28, 30, 32, 40, 48, 56, 64]
START_OF_2015 = 1420070400


def varint(number):
    result = bytearray()
    while number >= 0x80:
        result.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*result, number])


def zigzag(number):
    return 2 * number if number >= 0 else -2 * number - 1


def message(fields):
    """From numbers to values. A list is a repeated field, a tuple a packed one, None is absent."""
    result = b""
    for number, given in fields.items():
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, float):
                result += varint(number << 3 | 1) + struct.pack("<d", value)
            elif isinstance(value, int):
                result += varint(number << 3) + varint(value)
            elif value is not None:
                content = _content(value)
                result += varint(number << 3 | 2) + varint(len(content)) + content
    return result


def _content(value):
    if isinstance(value, dict):
        return message(value)
    if isinstance(value, tuple):
        return b"".join(map(varint, value))
    return value.encode() if isinstance(value, str) else value


def _parts(items, size):
    return [items[i : i + size] for i in range(0, len(items), size)]


def pack(values, width):
    bits = "".join(f"{value:0{width}b}" for value in values)
    return bytes(int(byte.ljust(8, "0"), 2) for byte in _parts(bits, 8))


def byte_runs(content):
    """Repeats where it can, and otherwise literals of one byte."""
    result = b""
    for byte, group in itertools.groupby(content):
        for run in _parts(list(group), 130):
            result += bytes([len(run) - 3, byte] if len(run) >= 3 else [255, byte] * len(run))
    return result


def booleans(values):
    return byte_runs(pack(map(int, values), 1))


def listed_width(width):
    return next(listed for listed in WIDTHS if listed >= width)


def _header(form, width, count):
    return (form << 14 | WIDTHS.index(width) << 9 | count - 1).to_bytes(2, "big")


def integers(values, signed=True, run=512):
    """Direct runs of RLE version 2."""
    result = b""
    for part in _parts([zigzag(value) if signed else value for value in values], run):
        width = listed_width(max(part).bit_length())
        result += _header(1, width, len(part)) + pack(part, width)
    return result


def integers_v1(values, signed=True):
    parts = _parts([zigzag(value) if signed else value for value in values], 128)
    return b"".join(bytes([256 - len(part)]) + _content(tuple(part)) for part in parts)


def patched_base(values, width, gap_width=8):
    """One run, whose values have `width` bits above the least of them, and a patch for the rest."""
    base = min(values)
    offsets = [value - base for value in values]
    patch_width = listed_width((max(offsets) >> width).bit_length())
    patches, last = [], 0
    for index, offset in enumerate(offsets):
        if offset >> width:
            patches += [255 << patch_width] * ((index - last) // 256)
            gap = index - last - 255 * ((index - last) // 256)
            patches.append(gap << patch_width | offset >> width)
            last = index
    base_size = abs(base).bit_length() // 8 + 1
    return (
        _header(2, width, len(values))
        + bytes([base_size - 1 << 5 | WIDTHS.index(patch_width), gap_width - 1 << 5 | len(patches)])
        + (abs(base) | (base < 0) << 8 * base_size - 1).to_bytes(base_size, "big")
        + pack([offset % (1 << width) for offset in offsets], width)
        + pack(patches, listed_width(gap_width + patch_width))
    )


def fold(nanoseconds):
    zeros = len(str(nanoseconds)) - len(str(nanoseconds).rstrip("0"))
    return nanoseconds // 10**zeros << 3 | zeros - 1 if zeros > 1 else nanoseconds << 3


def _compress(content, codec):
    if codec == "zlib":
        return zlib.compress(content)[2:-4]
    if codec == "lzo":  # literals, and the mark of the end
        zeros, rest = divmod(len(content) - 19, 255)
        start = [len(content) + 17] if len(content) < 239 else [0] * (zeros + 1) + [rest + 1]
        return bytes(start if content else []) + content + b"\x11\0\0"
    return pa.compress(content, codec, asbytes=True)


def block(content, codec=None):
    stored = _compress(content, codec) if codec else content
    return (len(stored) << 1 | (not codec)).to_bytes(3, "little") + stored


class Stored(bytes):
    """A stream that is in its blocks already."""


@dataclass
class Column:
    kind: int
    streams: dict = field(default_factory=dict)
    children: list = field(default_factory=list)
    name: str = "x"
    encoding: int = DIRECT_V2
    dictionary_size: int | None = None
    statistics: dict = field(default_factory=dict)
    type: dict = field(default_factory=dict)

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()


def table(*columns, **arguments):
    return Column(STRUCT, children=list(columns), encoding=DIRECT, **arguments)


def strings(values, kind=STRING, **arguments):
    texts = [_content(value) for value in values]
    streams = {DATA: b"".join(texts), LENGTH: integers(map(len, texts), signed=False)}
    return Column(kind, streams, **arguments)


def decimals(values, scales, **arguments):
    streams = {DATA: _content(tuple(map(zigzag, values))), SECONDARY: integers(scales)}
    return Column(DECIMAL, streams, **arguments)


def timestamps(seconds, nanoseconds=None, runs=(512, 512), kind=TIMESTAMP, **arguments):
    """The seconds count from the start of 2015 in the writer's zone."""
    folded = map(fold, nanoseconds or [0] * len(seconds))
    streams = {DATA: integers(seconds, True, runs[0]), SECONDARY: integers(folded, False, runs[1])}
    return Column(kind, streams, **arguments)


def _type_of(column, columns):
    numbers = [id(other) for other in columns]
    return {
        1: column.kind,
        2: tuple(numbers.index(id(child)) for child in column.children) or None,
        3: [child.name for child in column.children if column.kind == STRUCT],
    } | column.type


def write(root, rows, codec="none", block_size=1000, zone="UTC", **changes):
    """A file of one stripe. `stripe`, `stripe_footer`, `footer` and `postscript` change fields."""

    def store(content):
        if codec == "none" or isinstance(content, Stored):
            return content
        return b"".join(block(part, codec) for part in _parts(content, block_size))

    def section(name, fields):
        return fields | changes.get(name, {})

    columns = list(root.walk())
    streams = [
        (kind, number, store(content))
        for number, column in enumerate(columns)
        for kind, content in column.streams.items()
    ]
    streams.sort(key=lambda stream: stream[0] != ROW_INDEX)
    body = b"".join(content for _, _, content in streams)
    index_size = sum(len(content) for kind, _, content in streams if kind == ROW_INDEX)
    directory = {
        1: [{1: kind, 2: number, 3: len(content)} for kind, number, content in streams],
        2: [{1: column.encoding, 2: column.dictionary_size} for column in columns],
        3: zone,
    }
    stripe_footer = store(message(section("stripe_footer", directory)))
    counts = [{1: rows} | root.statistics, *(column.statistics for column in columns[1:])]
    statistics = store(message({1: {1: counts}}))
    stripe = {1: 3, 2: index_size, 3: len(body) - index_size, 4: len(stripe_footer), 5: rows}
    contents = {
        3: section("stripe", stripe),
        4: [_type_of(column, columns) for column in columns],
        6: rows,
    }
    footer = store(message(section("footer", contents)))
    places = {1: len(footer), 2: CODECS.index(codec), 3: block_size, 4: (0, 12), 5: len(statistics)}
    postscript = message(section("postscript", places | {6: 9, 8000: "ORC"}))
    tail = statistics + footer + postscript + bytes([len(postscript)])
    return b"ORC" + body + stripe_footer + tail
