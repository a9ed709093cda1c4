"""The options of read_csv and scan_csv, and their translation into hr_csv_options."""

import operator
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from headrace._sizes import LARGEST_SIZE, parse_size

_GUESS = -1
_PAD_SHORT_ROWS = 0x1
_FIXED_TYPES = 0x2
_LIMIT_ROWS = 0x4
_TRUST_QUOTES = 0x8
_ABSENT = sys.maxsize
_NO_THOUSANDS = -2
_MAX_FOOTER_LINES = 2**32 - 1
_PYTHON_TYPES: dict[object, str] = {int: "int64", float: "float64"}

# The name, position and type of an hr_csv_column.
_Pick = tuple[str | None, int, str | None]


class CsvOptions(TypedDict, total=False):
    """What is left out, or is None, is found from the start of the file."""

    columns: Sequence[str | int] | None
    """The columns to read, by name or position, in this order. Others are not converted."""
    dtypes: Mapping[str | int, object] | object
    """Arrow's names for types, or pyarrow's or NumPy's types: by column, or one for all."""
    names: Sequence[str] | None
    """Names for all of the file's columns, in place of the header's."""
    header: bool | None
    skip_rows: int | None
    """Lines above the header. With it, no line is taken for a title."""
    skip_footer: int | None
    """Lines at the end of each file, blank ones included."""
    nrows: int | None
    """The most rows to read, from all files together."""
    delimiter: str | None
    quote: str | None
    """The double quote by default. None or "" makes quotes plain text."""
    escape: str | None
    """Takes the special meaning from the next character, as a backslash may. None by default."""
    comment: str | None
    """Starts a line that is skipped; "" for none."""
    decimal: str | None
    thousands: str | None
    """By default a comma or a point, where a column shows that it can only be that; "" for none."""
    day_first: bool | None
    """For dates such as 01/02/2024."""
    null_values: Sequence[str] | None
    """In place of NA, NULL and so on. These count in string columns too, unless quoted."""
    trailing_separator: bool | None
    skip_spaces: bool | None
    """Whether spaces at the start of a field are dropped, so that a quote may follow them."""
    keep_blank_lines: bool | None
    """Whether they are nulls, in a file of one column. By default they get a warning."""
    pad_short_rows: bool
    """Fill a row that has too few fields with nulls. By default it is an error."""
    encoding: str | None
    """Of files that have no byte-order mark; UTF-8 by default."""
    sample_bytes: int | str | None
    """How much of the file the guesses look at; 256 KiB."""
    batch_bytes: int | str | None
    """How much text is parsed at a time, up to 1 GiB."""


@dataclass(frozen=True)
class Part:
    """Some of a file's rows, whose types must be those of other parts."""

    start: int
    end: int
    readings: Mapping[str, str]
    """All of the table's columns, each with its result from hr_csv_reading."""
    has_column: bytes
    """Whether the file has each of those."""


def _mark(name: str, value: object, default: int) -> int:
    if value is None:
        return default
    if not isinstance(value, str) or len(value) > 1:
        raise ValueError(f"{name} must be one character, not {value!r}")
    return ord(value) if value else 0


def _choice(name: str, value: object) -> int:
    # Not 0 or 1, since header=0 means the opposite in pandas.
    if value is not None and not isinstance(value, bool):
        raise TypeError(f"{name} must be True, False or None, not {value!r}")
    return _GUESS if value is None else int(value)


def _items(name: str, values: Iterable[Any] | None) -> tuple[Any, ...] | None:
    if isinstance(values, str | bytes):
        raise TypeError(f"{name} must be a list, not {values!r}")
    return None if values is None else tuple(values)


def _type_name(dtype: object) -> str:
    if isinstance(dtype, type):
        return _PYTHON_TYPES.get(dtype, dtype.__name__)
    return str(dtype)


def _pick(column: str | int, type_name: str | None = None) -> _Pick:
    if isinstance(column, str):
        return column, 0, type_name
    return None, parse_size(operator.index(column), "column's position"), type_name


def _types(dtypes: Any) -> tuple[tuple[_Pick, ...], str | None]:
    """Those by column, and that for all others."""
    if hasattr(dtypes, "names") and hasattr(dtypes, "types"):  # a pyarrow schema
        dtypes = dict(zip(dtypes.names, dtypes.types, strict=True))
    if dtypes is not None and not isinstance(dtypes, Mapping):
        return (), _type_name(dtypes)
    return tuple(_pick(column, _type_name(dtype)) for column, dtype in (dtypes or {}).items()), None


def _count(what: str, value: Any, default: int) -> int:
    return default if value is None else parse_size(operator.index(value), what)


def _flags(given: Mapping[str, Any], part: Part | None) -> int:
    return (
        (_PAD_SHORT_ROWS if given.get("pad_short_rows") else 0)
        | (_LIMIT_ROWS if given.get("nrows") is not None else 0)
        | (_TRUST_QUOTES if "quote" in given else 0)
        | (_FIXED_TYPES if part else 0)
    )


def to_native(options: CsvOptions, part: Part | None = None) -> tuple[object, ...]:
    if unknown := options.keys() - CsvOptions.__optional_keys__:
        known = ", ".join(CsvOptions.__annotations__)
        raise TypeError(f"there is no CSV option {min(unknown)!r}; there are {known}")
    given: Mapping[str, Any] = options
    columns = _items("columns", given.get("columns"))
    picks = None if columns is None else tuple(map(_pick, columns))
    if part:
        wanted = zip(part.readings.items(), part.has_column, strict=True)
        picks = tuple((name, 0 if has else _ABSENT, type_) for (name, type_), has in wanted)
    return (
        _mark("delimiter", given.get("delimiter"), _GUESS),
        _mark("quote", given.get("quote", '"'), 0),
        _mark("comment", given.get("comment"), _GUESS),
        _mark("decimal", given.get("decimal"), _GUESS),
        _NO_THOUSANDS
        if given.get("thousands") == ""
        else _mark("thousands", given.get("thousands"), 0),
        *(
            _choice(name, given.get(name))
            for name in (
                "header",
                "trailing_separator",
                "skip_spaces",
                "keep_blank_lines",
                "day_first",
            )
        ),
        _count("rows to skip", given.get("skip_rows"), _GUESS),
        given.get("encoding"),
        _flags(given, part),
        _items("names", given.get("names")),
        picks,
        *_types(None if part else given.get("dtypes")),
        _items("null_values", given.get("null_values")),
        *(
            0 if given.get(name) is None else parse_size(given[name], name, least=1)
            for name in ("sample_bytes", "batch_bytes")
        ),
        part.start if part else 0,
        part.end if part else LARGEST_SIZE,
        _count("rows to read", given.get("nrows"), 0),
        min(_count("footer's lines", given.get("skip_footer"), 0), _MAX_FOOTER_LINES),
        _mark("escape", given.get("escape"), 0),
    )
