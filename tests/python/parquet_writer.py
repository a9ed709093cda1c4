"""Writes Parquet by hand, to make the files that no stock writer does. It checks nothing.

    column = leaf("a", INT32, OPTIONAL)
    page = Page(plain(INT32, [5, 7]), definitions=[1, 0, 1])
    path.write_bytes(file([column], [Chunk([page], SNAPPY)]))

Fields have their names in parquet.thrift. One that is given replaces the one that would have been
worked out, and None leaves it out. parquet_encodings.py has the encodings of values.
"""

import itertools
import struct
import zlib
from dataclasses import dataclass, field

import pyarrow as pa

from parquet_encodings import bit_packed, hybrid, varint, zigzag

BOOLEAN, INT32, INT64, INT96, FLOAT, DOUBLE, BYTE_ARRAY, FIXED_LEN_BYTE_ARRAY = range(8)
REQUIRED, OPTIONAL, REPEATED = range(3)
UNCOMPRESSED, SNAPPY, GZIP, LZO, BROTLI, LZ4, ZSTD, LZ4_RAW = range(8)
DATA_PAGE, INDEX_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = range(4)
PLAIN, _, PLAIN_DICTIONARY, RLE, BIT_PACKED, DELTA_BINARY_PACKED = range(6)
DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY, RLE_DICTIONARY, BYTE_STREAM_SPLIT, ALP = range(6, 11)
# The first of the converted types.
UTF8, MAP, MAP_KEY_VALUE, LIST, ENUM, DECIMAL, DATE = range(7)


@dataclass
class Raw:
    """A Thrift value by its type's number in the compact protocol, and its bytes."""

    kind: int
    data: bytes


def i8(number):
    return Raw(3, struct.pack("b", number))


def i16(number):
    return Raw(4, zigzag(number))


def i64(number):
    return Raw(6, zigzag(number))


def thrift(value):
    """An int is an i32, and a struct is a dict by the fields' numbers."""
    if isinstance(value, Raw):
        return value
    if isinstance(value, bool):
        return Raw(1, b"\1") if value else Raw(2, b"\2")
    if isinstance(value, int):
        return Raw(5, zigzag(value))
    if isinstance(value, float):
        return Raw(7, struct.pack("<d", value))
    if isinstance(value, str | bytes):
        data = value.encode() if isinstance(value, str) else value
        return Raw(8, varint(len(data)) + data)
    return _thrift_list(value) if isinstance(value, list) else _thrift_struct(value)


def _thrift_list(values):
    items = [thrift(value) for value in values]
    head = bytes([min(len(items), 15) << 4 | (items[0].kind if items else 12)])
    head += varint(len(items)) if len(items) >= 15 else b""
    return Raw(9, head + b"".join(item.data for item in items))


def _thrift_struct(fields):
    data, last = bytearray(), 0
    for number, value in sorted(fields.items()):
        if value is not None:
            item = thrift(value)
            is_near = 0 < number - last < 16
            data.append((number - last) << 4 | item.kind if is_near else item.kind)
            data += (b"" if is_near else zigzag(number)) + (item.data if item.kind > 2 else b"")
            last = number
    return Raw(12, bytes(data) + b"\0")


def _layout(names):
    """Makes a struct from named fields, or from such as _99. A star marks those of 64 bits."""
    numbers = {name.rstrip("*"): number for number, name in enumerate(names.split(), 1)}
    wide = {name.rstrip("*") for name in names.split() if name.endswith("*")}

    def widen(value):
        if isinstance(value, list):
            return [widen(item) for item in value]
        return i64(value) if isinstance(value, int) else value

    return lambda **fields: {
        numbers.get(name) or int(name[1:]): widen(value) if name in wide else value
        for name, value in fields.items()
    }


schema_element = _layout(
    "type type_length repetition_type name num_children converted_type scale precision field_id "
    "logicalType"
)
statistics = _layout(
    "max min null_count* distinct_count* max_value min_value is_max_value_exact "
    "is_min_value_exact nan_count*"
)
column_index = _layout(
    "null_pages min_values max_values boundary_order null_counts* repetition_level_histograms* "
    "definition_level_histograms* nan_counts*"
)
page_location = _layout("offset* compressed_page_size first_row_index*")
page_encoding_stats = _layout("page_type encoding count")
_page_header = _layout(
    "type uncompressed_page_size compressed_page_size crc data_page_header index_page_header "
    "dictionary_page_header data_page_header_v2"
)
_data_page_header = _layout(
    "num_values encoding definition_level_encoding repetition_level_encoding statistics"
)
_dictionary_page_header = _layout("num_values encoding is_sorted")
_data_page_header_v2 = _layout(
    "num_values num_nulls num_rows encoding definition_levels_byte_length "
    "repetition_levels_byte_length is_compressed statistics"
)
_column_meta_data = _layout(
    "type encodings path_in_schema codec num_values* total_uncompressed_size* "
    "total_compressed_size* key_value_metadata data_page_offset* index_page_offset* "
    "dictionary_page_offset* statistics encoding_stats bloom_filter_offset* bloom_filter_length "
    "size_statistics"
)
_column_chunk = _layout(
    "file_path file_offset* meta_data offset_index_offset* offset_index_length "
    "column_index_offset* column_index_length crypto_metadata encrypted_column_metadata"
)
_row_group = _layout("columns total_byte_size* num_rows* sorting_columns file_offset*")
_file_meta_data = _layout(
    "version schema num_rows* row_groups key_value_metadata created_by column_orders "
    "encryption_algorithm footer_signing_key_metadata"
)


@dataclass
class Node:
    fields: dict
    children: tuple = ()


def leaf(name, type, repetition=REQUIRED, **fields):
    return Node({"name": name, "type": type, "repetition_type": repetition} | fields)


def group(name, repetition, *children, **fields):
    own = {"name": name, "repetition_type": repetition, "num_children": len(children)}
    return Node(own | fields, children)


def _elements(node):
    yield schema_element(**node.fields)
    for child in node.children:
        yield from _elements(child)


@dataclass
class _Column:
    path: list
    type: int
    max_repetition: int
    max_definition: int


def _columns(nodes, path=(), max_repetition=0, max_definition=0):
    for node in nodes:
        repetition = node.fields["repetition_type"]
        own = [*path, node.fields["name"]]
        levels = max_repetition + (repetition == REPEATED), max_definition + bool(repetition)
        if "type" in node.fields:
            yield _Column(own, node.fields["type"], *levels)
        yield from _columns(node.children, own, *levels)


def plain(type, values):
    """INT96 and FIXED_LEN_BYTE_ARRAY take bytes."""
    if type == BOOLEAN:
        return sum(bit << at for at, bit in enumerate(values)).to_bytes(
            -(-len(values) // 8), "little"
        )
    if type == BYTE_ARRAY:
        return b"".join(struct.pack("<I", len(value)) + value for value in values)
    code = {INT32: "i", INT64: "q", FLOAT: "f", DOUBLE: "d"}.get(type)
    return struct.pack(f"<{len(values)}{code}", *values) if code else b"".join(values)


def hadoop_frames(data, size=1 << 18):
    parts = [data[at : at + size] for at in range(0, len(data), size)]
    blocks = [compress(LZ4_RAW, part) for part in parts]
    return b"".join(
        struct.pack(">II", len(part), len(block)) + block
        for part, block in zip(parts, blocks, strict=True)
    )


def compress(codec, data):
    """A codec that pyarrow lacks leaves the bytes as they are."""
    if codec == LZ4:
        return hadoop_frames(data)
    names = {SNAPPY: "snappy", GZIP: "gzip", BROTLI: "brotli", ZSTD: "zstd", LZ4_RAW: "lz4_raw"}
    return pa.compress(data, names[codec], asbytes=True) if codec in names else data


@dataclass
class Page:
    values: bytes
    count: int | None = None
    """With nulls. It is needed unless the definition levels are a list."""
    encoding: int = PLAIN
    type: int = DATA_PAGE
    definitions: list | bytes | None = None
    """Bytes are encoded already, and lack the length before them. None is all at their maximum."""
    repetitions: list | bytes | None = None
    level_encoding: int = RLE
    compress: object = None
    """A function in place of the chunk's codec."""
    has_crc: bool = False
    header: dict = field(default_factory=dict)
    details: dict = field(default_factory=dict)
    """Fields of the header for its type."""

    def __post_init__(self):
        self.count = len(self.definitions) if self.count is None else self.count

    @property
    def rows(self):
        return self.repetitions.count(0) if isinstance(self.repetitions, list) else self.count


def dictionary_page(values, count, **fields):
    return Page(values, count, type=DICTIONARY_PAGE, **fields)


def _levels(page, levels, maximum, default):
    if not isinstance(levels, bytes):
        if maximum == 0 or page.type not in (DATA_PAGE, DATA_PAGE_V2):
            return b""
        encode = hybrid if page.level_encoding == RLE else bit_packed
        levels = encode([default] * page.count if levels is None else levels, maximum.bit_length())
    has_length = page.type == DATA_PAGE and page.level_encoding == RLE
    return (struct.pack("<I", len(levels)) if has_length else b"") + levels


def _details(page, column, repetitions, definitions):
    fields = {"num_values": page.count, "encoding": page.encoding}
    if page.type == DICTIONARY_PAGE:
        return {"dictionary_page_header": _dictionary_page_header(**fields | page.details)}
    if page.type == DATA_PAGE:
        fields["definition_level_encoding"] = page.level_encoding
        fields["repetition_level_encoding"] = page.level_encoding
        return {"data_page_header": _data_page_header(**fields | page.details)}
    if page.type != DATA_PAGE_V2:
        return {"index_page_header": {}}
    listed = page.definitions if isinstance(page.definitions, list) else []
    fields["num_nulls"] = sum(level < column.max_definition for level in listed)
    fields["num_rows"] = page.rows
    fields["definition_levels_byte_length"] = len(definitions)
    fields["repetition_levels_byte_length"] = len(repetitions)
    return {"data_page_header_v2": _data_page_header_v2(**fields | page.details)}


def _page(page, column, codec):
    """Its bytes, and their size without compression."""
    repetitions = _levels(page, page.repetitions, column.max_repetition, 0)
    definitions = _levels(page, page.definitions, column.max_definition, column.max_definition)
    whole = repetitions + definitions + page.values
    kept = len(repetitions + definitions) if page.type == DATA_PAGE_V2 else 0
    codec = codec if page.details.get("is_compressed", True) else UNCOMPRESSED
    rest = page.compress(whole[kept:]) if page.compress else compress(codec, whole[kept:])
    body = whole[:kept] + rest
    fields = {
        "type": page.type,
        "uncompressed_page_size": len(whole),
        "compressed_page_size": len(body),
        "crc": (zlib.crc32(body) ^ 2**31) - 2**31 if page.has_crc else None,
    }
    fields |= _details(page, column, repetitions, definitions) | page.header
    header = thrift(_page_header(**fields)).data
    return header + body, len(header) + len(whole)


@dataclass
class Chunk:
    pages: list
    codec: int = UNCOMPRESSED
    meta: dict = field(default_factory=dict)
    """Fields of ColumnMetaData, such as statistics. A function gets the one worked out."""
    fields: dict = field(default_factory=dict)
    """Those of ColumnChunk, likewise."""
    column_index: dict | None = None
    offset_index: object = None
    """A function that gets the pages' locations and gives those to write, such as `list`."""
    bloom_filter: bytes | None = None
    """With its header."""

    @property
    def data_pages(self):
        return [page for page in self.pages if page.type in (DATA_PAGE, DATA_PAGE_V2)]


def _replace(fields, given):
    return fields | {
        name: value(fields[name]) if callable(value) else value for name, value in given.items()
    }


def _append(out, name, data):
    out += data
    return {f"{name}_offset": len(out) - len(data), f"{name}_length": len(data)}


def _write_pages(out, chunk, column):
    """Gives the fields of its ColumnMetaData, and the pages' locations."""
    start, rows, locations = len(out), 0, []
    meta = {
        "type": column.type,
        "encodings": sorted({RLE, *(page.encoding for page in chunk.pages)}),
        "path_in_schema": column.path,
        "codec": chunk.codec,
        "num_values": sum(page.count for page in chunk.data_pages),
        "total_uncompressed_size": 0,
    }
    for page in chunk.pages:
        data, size = _page(page, column, chunk.codec)
        is_dictionary = page.type == DICTIONARY_PAGE
        meta.setdefault("dictionary_page_offset" if is_dictionary else "data_page_offset", len(out))
        meta["total_uncompressed_size"] += size
        if page.type in (DATA_PAGE, DATA_PAGE_V2):
            place = {"offset": len(out), "compressed_page_size": len(data), "first_row_index": rows}
            locations.append(page_location(**place))
            rows += page.rows
        out += data
    meta.setdefault("data_page_offset", len(out))
    return meta | {"total_compressed_size": len(out) - start}, locations


def _write_indexes(out, chunk, meta, locations):
    """Gives its ColumnChunk."""
    fields = {"file_offset": 0}
    if chunk.bloom_filter is not None:
        meta |= _append(out, "bloom_filter", chunk.bloom_filter)
    if chunk.column_index is not None:
        fields |= _append(out, "column_index", thrift(chunk.column_index).data)
    if chunk.offset_index is not None:
        fields |= _append(out, "offset_index", thrift({1: chunk.offset_index(locations)}).data)
    fields["meta_data"] = _column_meta_data(**_replace(meta, chunk.meta))
    return _column_chunk(**_replace(fields, chunk.fields))


def _count_rows(chunks):
    return sum(page.rows for chunk in chunks[:1] for page in chunk.data_pages)


def file(nodes, *row_groups, group_fields=(), magic=b"PAR1", **fields):
    """`nodes` are the root's children. Each row group lists a Chunk for each leaf."""
    columns = list(_columns(nodes))
    out = bytearray(magic)
    written = [
        [
            (chunk, *_write_pages(out, chunk, column))
            for chunk, column in zip(chunks, itertools.cycle(columns))
        ]
        for chunks in row_groups
    ]
    groups = []
    for chunks, parts in zip(row_groups, written, strict=True):
        own = {
            "columns": [_write_indexes(out, *part) for part in parts],
            "total_byte_size": sum(meta["total_uncompressed_size"] for _, meta, _ in parts),
            "num_rows": _count_rows(chunks),
        }
        groups.append(_row_group(**_replace(own, dict(group_fields))))
    own = {
        "version": 1,
        "schema": list(_elements(group("schema", None, *nodes))),
        "num_rows": sum(map(_count_rows, row_groups)),
        "row_groups": groups,
        "created_by": "parquet_writer version 1.0.0",
        "column_orders": [{1: {}} for _ in columns],
    }
    footer = thrift(_file_meta_data(**_replace(own, fields))).data
    return bytes(out) + footer + struct.pack("<I", len(footer)) + magic
