"""Filters in pyarrow's list form, and their translation into hr_condition."""

import datetime as dt
import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from enum import IntEnum
from typing import Any, TypeAlias
from uuid import UUID

Filters: TypeAlias = Sequence[tuple[str, str, Any]] | Sequence[Sequence[tuple[str, str, Any]]]

_Literal: TypeAlias = tuple[int, bytes]
# The column, the comparison, the alternative and the values.
_Condition: TypeAlias = tuple[str, int, int, tuple[_Literal, ...]]

_COMPARISONS = {"=": 0, "==": 0, "!=": 1, "<": 2, "<=": 3, ">": 4, ">=": 5, "in": 6, "not in": 7}
_EPOCH = dt.date(1970, 1, 1)
_BILLION = 10**9
_SECONDS_A_DAY = 86_400
_FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9, "ps": 12, "fs": 15, "as": 18}


class _Kind(IntEnum):
    NULL = 1
    BOOL = 2
    NUMBER = 3
    STRING = 4
    MOMENT = 5
    TIME = 6
    DURATION = 7


_NULL = (_Kind.NULL, b"")


def _float(value: float) -> _Literal:
    # The shortest text would name another integer than the one that such a float is.
    text = str(int(value)) if 2**53 <= abs(value) <= 2**64 else repr(value)
    return _Kind.NUMBER, text.encode()


def _duration(ticks: int, unit: str) -> _Literal:
    digits = _FRACTION_DIGITS[unit]
    seconds, fraction = divmod(abs(ticks), 10**digits)
    return _Kind.DURATION, f"{'-' * (ticks < 0)}{seconds}.{fraction:0{digits}}".encode()


def _temporal(value: dt.date | dt.time | dt.timedelta) -> _Literal:
    """pandas' types are subclasses, which add nanoseconds."""
    if isinstance(value, dt.timedelta):
        microseconds = (value.days * _SECONDS_A_DAY + value.seconds) * 10**6 + value.microseconds
        return _duration(microseconds * 1000 + getattr(value, "nanoseconds", 0), "ns")
    if isinstance(value, dt.time):
        return _Kind.TIME, value.replace(tzinfo=None).isoformat().encode()
    if isinstance(value, dt.datetime) and (value.utcoffset() or dt.timedelta()).seconds % 60:
        value = value.astimezone(dt.UTC)
    return _Kind.MOMENT, value.isoformat().encode()


def _numpy_scalar(value: Any) -> _Literal:
    import numpy

    if value.dtype.kind not in "mM":
        return _float(float(value)) if value.dtype.kind == "f" else _python_value(value.item())
    if numpy.isnat(value):
        return _NULL
    unit = numpy.datetime_data(value.dtype)[0]
    if value.dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
        return _Kind.MOMENT, str(value.astype("M8[D]")).encode()
    if unit in ("Y", "M", "generic"):
        raise TypeError(f"a filter cannot compare with {value!r}, which has no length in seconds")
    unit = unit if unit in _FRACTION_DIGITS else "s"
    if value.dtype.kind == "M":
        return _Kind.MOMENT, str(value.astype(f"M8[{unit}]")).encode()
    return _duration(int(value.astype(f"m8[{unit}]").astype("i8")), unit)


def _date_text(days: int) -> str:
    """For any day since 1970 or before it. The calendar repeats itself every 400 years."""
    cycles, days = divmod(days, 146_097)
    date = _EPOCH + dt.timedelta(days)
    return f"{date.year + 400 * cycles:04}-{date:%m-%d}"


def _arrow_scalar(value: Any) -> _Literal:
    """Its times may be finer than Python's, and lie beyond them."""
    import pyarrow

    kind = value.type
    if not value.is_valid or not (hasattr(kind, "unit") or pyarrow.types.is_date(kind)):
        return _literal(value.as_py())
    if pyarrow.types.is_duration(kind):
        return _duration(value.value, kind.unit)
    if pyarrow.types.is_date(kind):
        days = value.value if kind == pyarrow.date32() else value.value // (_SECONDS_A_DAY * 1000)
        return _Kind.MOMENT, _date_text(days).encode()
    ticks = value.value * 10 ** (9 - _FRACTION_DIGITS[kind.unit])
    seconds, fraction = divmod(ticks, _BILLION)
    days, seconds = divmod(seconds, _SECONDS_A_DAY)
    time = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}"
    if pyarrow.types.is_time(kind):
        return _Kind.TIME, time.encode()
    return _Kind.MOMENT, f"{_date_text(days)}T{time}{'+00:00' if kind.tz else ''}".encode()


def _python_value(value: object) -> _Literal:
    match value:
        case None:
            return _NULL
        case bool():
            return _Kind.BOOL, b"true" if value else b"false"
        case int():
            return _Kind.NUMBER, b"%d" % value
        case float():
            return _float(float(value))
        case str():
            return _Kind.STRING, value.encode()
        case bytes() | bytearray() | memoryview():
            return _Kind.STRING, bytes(value)
        case UUID():
            return _Kind.STRING, value.bytes
        case Decimal() if value.is_finite():
            return _Kind.NUMBER, str(value).lower().encode()
        case Decimal():
            return _float(math.nan if value.is_nan() else float(value))
        case dt.date() | dt.time() | dt.timedelta():
            return _temporal(value)
    raise TypeError(f"a filter cannot compare with a {type(value).__name__}")


def _literal(value: Any) -> _Literal:
    library = type(value).__module__.partition(".")[0]
    if library == "numpy" and getattr(value, "shape", None) == ():
        return _numpy_scalar(value[()] if type(value).__name__ == "ndarray" else value)
    if library == "pyarrow" and hasattr(value, "as_py"):
        return _arrow_scalar(value)
    if library == "pandas" and type(value).__name__ in ("NAType", "NaTType"):
        return _NULL
    return _python_value(value)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _condition(condition: Any, alternative: int) -> _Condition:
    if not _is_list(condition) or len(condition) != 3 or not isinstance(condition[0], str):
        raise TypeError(f"a filter must be (column's name, comparison, value), not {condition!r}")
    column, comparison, value = condition
    if not isinstance(comparison, str) or comparison not in _COMPARISONS:
        raise ValueError(
            f"there is no comparison {comparison!r}; there are {', '.join(_COMPARISONS)}"
        )
    if not comparison.endswith("in"):
        value = [value]
    elif isinstance(value, str | bytes | bytearray | Mapping) or not isinstance(value, Iterable):
        raise TypeError(f"{comparison!r} takes a list, a set or an array, not {value!r}")
    return column, _COMPARISONS[comparison], alternative, tuple(map(_literal, value))


def to_conditions(filters: Any) -> tuple[_Condition, ...]:
    if filters is None:
        return ()
    if not _is_list(filters):
        raise TypeError(
            "filters must be a list such as [('k', '>', 5)], or a list of such lists, not a "
            + type(filters).__name__
        )
    if not filters or any(_is_list(item) and not item for item in filters):
        raise ValueError("a list of filters must not be empty; use None for all rows")
    if isinstance(filters[0], str):
        raise TypeError(f"filters must be a list of conditions, such as [{filters!r}]")
    is_one_list = not _is_list(filters[0]) or not _is_list(filters[0][0])
    return tuple(
        _condition(condition, number)
        for number, conditions in enumerate([filters] if is_one_list else filters)
        for condition in (conditions if _is_list(conditions) else [conditions])
    )
