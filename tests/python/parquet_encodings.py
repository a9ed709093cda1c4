"""Parquet's encodings but PLAIN, with the choices that stock writers never make."""

import itertools
import struct


def varint(number):
    data = bytearray()
    while number >= 128:
        data.append(128 | number & 127)
        number >>= 7
    return bytes([*data, number])


def zigzag(number):
    return varint(2 * number if number >= 0 else -2 * number - 1)


def _pack(values, width):
    """From the lowest bit on, in whole groups of eight."""
    return b"".join(
        sum(value << width * at for at, value in enumerate(values[first : first + 8])).to_bytes(
            width, "little"
        )
        for first in range(0, len(values), 8)
    )


def repeated_run(value, count, width):
    return varint(2 * count) + value.to_bytes(-(-width // 8), "little")


def packed_run(values, width):
    return varint(2 * -(-len(values) // 8) + 1) + _pack(values, width)


def hybrid(values, width, rng=None):
    """One run, or with a random.Random runs of both kinds and many lengths."""
    if rng is None:
        is_one_value = len(set(values)) == 1
        return (
            repeated_run(values[0], len(values), width)
            if is_one_value
            else packed_run(values, width)
        )
    runs, at = [], 0
    while at < len(values):
        part = values[at : at + 8 * rng.randint(1, 2 ** rng.randrange(11))]
        if rng.random() < 0.7:
            part = list(next(itertools.groupby(part))[1])
            runs.append(repeated_run(part[0], len(part), width))
        else:
            runs.append(packed_run(part, width))
        at += len(part)
    return b"".join(runs)


def bit_packed(values, width):
    """The old encoding of levels, from the highest bit on."""
    bits = "".join(f"{value:0{width}b}" for value in values)
    return bytes(int(bits[at : at + 8].ljust(8, "0"), 2) for at in range(0, len(bits), 8))


def rle_booleans(values, rng=None):
    runs = hybrid([int(value) for value in values], 1, rng)
    return struct.pack("<I", len(runs)) + runs


def indices(values, width=None, rng=None):
    width = max(values, default=0).bit_length() if width is None else width
    return bytes([width]) + hybrid(values, width, rng)


def byte_stream_split(plain, width):
    return b"".join(plain[byte::width] for byte in range(width))


def delta(values, bits=32, block=128, miniblocks=4, unused_width=0):
    """The differences wrap at that many bits."""
    half, size = 1 << bits - 1, block // miniblocks
    steps = [(b - a + half) % (2 * half) - half for a, b in itertools.pairwise(values)]
    data = varint(block) + varint(miniblocks) + varint(len(values))
    data += zigzag(values[0] if values else 0)
    for first in range(0, len(steps), block):
        own = steps[first : first + block]
        least = min(own)
        parts = [[step - least for step in own[at : at + size]] for at in range(0, len(own), size)]
        widths = [max(part).bit_length() for part in parts]
        data += zigzag(least) + bytes(widths + [unused_width] * (miniblocks - len(parts)))
        for part, width in zip(parts, widths, strict=True):
            data += _pack(part + [0] * (size - len(part)), width)
    return data


def delta_lengths(values, **options):
    return delta([len(value) for value in values], **options) + b"".join(values)


def _shared_length(a, b):
    pairs = zip(a, b, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def delta_strings(values, **options):
    prefixes = [_shared_length(*pair) for pair in itertools.pairwise([b"", *values])]
    suffixes = [value[prefix:] for value, prefix in zip(values, prefixes, strict=True)]
    return delta(prefixes, **options) + delta_lengths(suffixes, **options)
