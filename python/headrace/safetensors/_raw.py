"""The stock package's calls for tensors that are bare memory, with its signatures."""

import ctypes
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from headrace._errors import FormatError
from headrace._file_list import Path
from headrace._memory import locate_memory
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.dtypes import format_form
from headrace.safetensors import _in_memory
from headrace.safetensors._save import save_file


class TensorSpec:
    """A contiguous tensor at an address, which the caller keeps valid while it is being saved.

    `dtype` is PyTorch's name for it, such as "float32". The attributes `dtype` and `shape` are the
    file's. Raises SafetensorError for a type that the format lacks.
    """

    def __init__(self, *, dtype: str, shape: Sequence[int], data_ptr: int, data_len: int) -> None:
        self._form = dtype, tuple(map(operator.index, shape))
        try:
            self.dtype, stored_shape = format_form(*self._form)
        except ValueError as error:
            raise FormatError(str(error)) from None
        self.shape = list(stored_shape)
        self.data_ptr = data_ptr
        self.data_len = data_len

    def _as_array(self) -> Any:
        """A buffer with a dtype and a shape, which is all that a save asks of an array."""
        array: Any = (ctypes.c_char * self.data_len).from_address(self.data_ptr)
        array.dtype, array.shape = self._form
        return array


def _as_arrays(tensor_dict: Mapping[str, TensorSpec]) -> dict[str, Any]:
    return {name: spec._as_array() for name, spec in tensor_dict.items()}


def serialize(tensor_dict: dict[str, TensorSpec], metadata: dict[str, str] | None = None) -> bytes:
    """Return the bytes of a file."""
    return _in_memory.to_bytes(_as_arrays(tensor_dict), metadata)


def serialize_file(
    tensor_dict: dict[str, TensorSpec], filename: Path, metadata: dict[str, str] | None = None
) -> None:
    """Replace the file, atomically and durably."""
    save_file(_as_arrays(tensor_dict), filename, metadata)


def deserialize(bytes: bytes) -> list[tuple[str, dict[str, Any]]]:
    """For each tensor in the bytes of a file, its name and its "dtype", "shape" and "data"."""
    with _in_memory.as_file(bytes) as path:
        checkpoint = Checkpoint(path)
        buffers = [bytearray(size) for size in checkpoint.sizes]
        checkpoint.read([(i, *locate_memory(each)[1:], None) for i, each in enumerate(buffers)])
    columns = zip(checkpoint.names, checkpoint.dtypes, checkpoint.shapes, buffers, strict=True)
    return [
        (name, {"dtype": dtype, "shape": list(shape), "data": data})
        for name, dtype, shape, data in columns
    ]
