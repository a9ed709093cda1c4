"""Reads CSV on both engines, and insists that they agree."""

import ctypes

import pyarrow as pa
import pytest

import driver
import headrace

DEVICES = ["cpu", "cuda"]


class ArrowArray(ctypes.Structure):
    pass


ArrowArray._fields_ = [
    *((name, ctypes.c_int64) for name in ("length", "nulls", "offset", "n_buffers", "n_children")),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(ArrowArray))),
    *((name, ctypes.c_void_p) for name in ("dictionary", "release", "private_data")),
]


class ArrowDeviceArray(ctypes.Structure):
    _fields_ = [
        ("array", ArrowArray),
        ("device_id", ctypes.c_int64),
        ("device_type", ctypes.c_int32),
        ("sync_event", ctypes.c_void_p),
        ("reserved", ctypes.c_int64 * 3),
    ]


def capsule_address(capsule, name):
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def to_arrow(table):
    result = pa.table(table.to_host())
    result.validate(full=True)
    return result


def cells(table):
    """Floats as their text, so that NaN equals NaN and 0.0 differs from -0.0."""
    return [
        [repr(value) if isinstance(value, float) else value for value in column.to_pylist()]
        if not pa.types.is_temporal(column.type)
        else column.cast(f"int{column.type.bit_width}").to_pylist()
        for column in table.columns
    ]


def assert_same(table, other):
    assert table.schema == other.schema
    assert cells(table) == cells(other)


def scan_all(path, device, **options):
    with headrace.scan_csv(path, device, **options) as scan:
        batches = [to_arrow(batch) for batch in scan]
        assert all(len(batch) > 0 for batch in batches)
        return pa.concat_tables([to_arrow(scan.schema), *batches])


class Reader:
    def __init__(self, folder):
        driver.start()
        self.path = folder / "table.csv"

    def write(self, content):
        self.path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.path

    def __call__(self, content, **options):
        host, gpu = (
            to_arrow(headrace.read_csv(self.write(content), device, **options))
            for device in DEVICES
        )
        assert_same(host, gpu)
        return host

    def column(self, texts, dtype=None, **options):
        """Reads them as the first of two columns, so that an empty one is no blank line."""
        content = "a;b\n" + "".join(f"{text};x\n" for text in texts)
        options = {"header": True, "delimiter": ";", "decimal": ".", "columns": ["a"]} | options
        return self(content, dtypes=dtype, **options)["a"]

    def refusal(self, content, error=headrace.FormatError, **options):
        messages = set()
        for device in DEVICES:
            with pytest.raises(error) as caught:
                headrace.read_csv(self.write(content), device, **options)
            messages.add(str(caught.value))
        (message,) = messages
        assert message.startswith(f"cannot read '{self.path}': ")
        return message
