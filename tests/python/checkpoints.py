"""Makes safetensors and .npy files byte by byte, so that tests can have odd and broken ones."""

import json
import math
import random
import struct

BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
BITS |= dict.fromkeys(["BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0"], 8)
BITS |= dict.fromkeys(["F8_E4M3FNUZ", "F8_E5M2FNUZ"], 8)
BITS |= dict.fromkeys(["I16", "U16", "F16", "BF16"], 16)
BITS |= dict.fromkeys(["I32", "U32", "F32"], 32)
BITS |= dict.fromkeys(["C64", "F64", "I64", "U64"], 64)

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 548105171\n"
HTML_PAGE = b"\n<!DOCTYPE html>\n<html><body>Access to this model is restricted</body></html>"


def frame(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def write_safetensors(path, forms, seed=0, padding=0):
    """`forms` maps names to (dtype, shape). Returns each one's random bytes."""
    generator = random.Random(seed)
    contents, entries, at = {}, [], 0
    for name, (dtype, shape) in forms.items():
        data = generator.randbytes(math.prod(shape) * BITS[dtype] // 8)
        contents[name] = bytes(byte & 1 for byte in data) if dtype == "BOOL" else data
        entries.append((name, entry(dtype, shape, at, at + len(data))))
        at += len(data)
    generator.shuffle(entries)
    header = json.dumps(dict(entries)).encode() + b" " * padding
    path.write_bytes(frame(header, b"".join(contents.values())))
    return contents


def npy_frame(text, data=b"", version=1):
    length = struct.pack("<H" if version == 1 else "<I", len(text))
    return b"\x93NUMPY" + bytes([version, 0]) + length + text + data


def bytes_of(array):
    """Its values in C order, for any framework's array."""
    import numpy as np

    if hasattr(array, "untyped_storage"):
        import torch

        flat = array.detach().cpu().contiguous().reshape(-1)
        return (
            flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes()
            if flat.numel()
            else b""
        )
    return np.asarray(array.get() if hasattr(array, "get") else array).tobytes()


def mutate(data, generator, span, tokens):
    """Damages the first `span` bytes in a few places."""
    data = bytearray(data)
    for _ in range(generator.randint(1, 3)):
        at = generator.randrange(min(span, len(data)) or 1)
        token = generator.choice(tokens)
        way = generator.randrange(5)
        if way == 0:
            data[at : at + 1] = generator.randbytes(1)
        elif way == 1:
            del data[at : at + generator.randint(1, 4)]
        elif way == 2:
            data[at:at] = token
        elif way == 3:
            data[at : at + len(token)] = token
        else:
            data[at:at] = data[generator.randrange(span) :][: generator.randint(1, 30)]
    return bytes(data)
