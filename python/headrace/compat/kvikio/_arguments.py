"""Checks of arguments, which raise the exception types that KvikIO does."""

from typing import Any

from headrace._native import redact


def to_integer(value: Any, name: str) -> int:
    if type(value) is int:
        return value
    # Not operator.index, since KvikIO takes a float such as 1e6 too.
    if not hasattr(value, "__int__") and not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    return int(value)


def to_unsigned(value: object, name: str, bits: int = 64) -> int:
    number = value if type(value) is int else to_integer(value, name)
    if number >> bits:
        raise OverflowError(f"{name} must be from 0 to 2^{bits}-1, not {number}")
    return number


def to_changes(arguments: tuple[Any, ...]) -> dict[str, Any]:
    """The two forms of `set` as one."""
    match arguments:
        case (dict() as changes,):
            return changes
        case (str() as key, value):
            return {key: value}
    raise ValueError("set takes a dict of settings, or a setting's name and its value")


def failure(error: OSError, name: Any) -> RuntimeError:
    """KvikIO raises no OSError. The caller keeps this one as the cause, for its errno."""
    if error.filename is not None:
        error.filename = redact(error.filename)
    return RuntimeError(f"{redact(name)!r}: {error.strerror or error}")
