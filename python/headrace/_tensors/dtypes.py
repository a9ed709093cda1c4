"""The formats' names for types, and the frameworks'."""

import math

Shape = tuple[int, ...]

# PyTorch, NumPy and ml_dtypes agree on these.
FRAMEWORK_NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "I16": "int16",
    "U16": "uint16",
    "F16": "float16",
    "BF16": "bfloat16",
    "I32": "int32",
    "U32": "uint32",
    "F32": "float32",
    "C64": "complex64",
    "F64": "float64",
    "I64": "int64",
    "U64": "uint64",
    "C128": "complex128",
}
FORMAT_NAMES = {name: dtype for dtype, name in FRAMEWORK_NAMES.items()}

# Types whose elements share bytes.
PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
# PyTorch's type for F4, of which one element is two of the format's.
F4_PAIRS = "float4_e2m1fn_x2"


def framework_form(dtype: str, shape: Shape, has_f4_pairs: bool) -> tuple[str, Shape]:
    """The type and shape of an array for such a tensor. Packed types come as their bytes."""
    bits = PACKED_BITS.get(dtype)
    if bits is None:
        return FRAMEWORK_NAMES.get(dtype, dtype), shape
    if not shape or shape[-1] * bits % 8:
        return "uint8", (math.prod(shape) * bits // 8,)
    name = F4_PAIRS if dtype == "F4" and has_f4_pairs else "uint8"
    return name, (*shape[:-1], shape[-1] * bits // 8)


def format_form(name: str, shape: Shape) -> tuple[str, Shape]:
    """The dtype and shape that a file gives such an array."""
    if name == F4_PAIRS and shape:
        return "F4", (*shape[:-1], 2 * shape[-1])
    if name not in FORMAT_NAMES:
        raise ValueError(f"the format has no dtype for {name}")
    return FORMAT_NAMES[name], shape
