"""Sizes as users give them: a number of bytes, or text with a unit."""

import operator

from headrace import _native

LARGEST_SIZE = 2**63 - 1


def parse_size(value: int | str, name: str, least: int = 0) -> int:
    size = _native.parse_size(value) if isinstance(value, str) else operator.index(value)
    if not least <= size <= LARGEST_SIZE:
        raise ValueError(f"the {name} must be from {least} to 2^63-1, not {size}")
    return size
