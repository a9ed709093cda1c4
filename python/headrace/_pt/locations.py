"""Finds the device that each storage was saved from, without running any of the pickle.

A storage's persistent id is the tuple ("storage", type, key, location, count). So its key and
location are among the last four things pushed before the opcode that loads it.
"""

import pickle
import pickletools
from collections import deque
from collections.abc import Iterator

_ARGUMENTS = {ord(opcode.code): opcode.arg for opcode in pickletools.opcodes}
# How many bytes give the length of an argument that starts with its length.
_PREFIXES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_TEXTS = pickle.SHORT_BINUNICODE + pickle.BINUNICODE + pickle.BINUNICODE8
_INTEGERS = set(pickle.BININT1 + pickle.BININT2 + pickle.BININT + pickle.LONG1)
_PUTS = pickle.BINPUT + pickle.LONG_BINPUT
_GETS = pickle.BINGET + pickle.LONG_BINGET
# The forms of protocol 0, which torch cannot save with.
_UNKNOWN = pickle.PUT + pickle.PERSID


def _opcodes(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Like pickletools.genops, but several times as fast, since it decodes no argument."""
    end = 0
    while end < len(data):
        opcode = data[end]
        if opcode not in _ARGUMENTS or opcode in pickle.STOP:
            return
        argument = _ARGUMENTS[opcode]
        start = end = end + 1
        if argument is None:
            pass
        elif argument.n >= 0:
            end += argument.n
        elif argument.n in _PREFIXES:
            start += _PREFIXES[argument.n]
            end = start + int.from_bytes(data[end:start], "little")
        else:
            for _ in range(2 if argument.name == "stringnl_noescape_pair" else 1):
                end = data.find(b"\n", end) + 1 or len(data)
        yield opcode, data[start:end]


def find_locations(data: bytes, keys: set[str], most_opcodes: int) -> dict[str, str] | None:
    """Where each key is first said to be. None unless all are found within that many opcodes."""
    found: dict[str, str] = {}
    # Both hold a text, or else the opcode that made the value.
    memo: dict[int, bytes | int] = {}
    last: deque[bytes | int] = deque([0] * 4, maxlen=4)
    for _, (opcode, argument) in zip(range(most_opcodes), _opcodes(data), strict=False):
        if opcode in _PUTS:
            memo[int.from_bytes(argument, "little")] = last[-1]
        elif opcode in _GETS:
            value = memo.get(int.from_bytes(argument, "little"))
            last.append(value if isinstance(value, bytes) else opcode)
        elif opcode in _TEXTS:
            last.append(argument)
        elif opcode in pickle.MEMOIZE:
            memo[len(memo)] = last[-1]
        elif opcode in pickle.BINPERSID:
            key, location, count, whole = last
            if not isinstance(key, bytes) or not isinstance(location, bytes):
                return None
            if count not in _INTEGERS or whole != pickle.TUPLE[0]:
                return None
            last.append(opcode)
            if (name := key.decode(errors="surrogateescape")) in keys:
                found.setdefault(name, location.decode(errors="surrogateescape"))
            if len(found) == len(keys):
                break
        elif opcode in _UNKNOWN:
            return None
        elif opcode not in pickle.FRAME:
            last.append(opcode)
    return found if len(found) == len(keys) else None
