"""safetensors checkpoints, whole or sharded, to and from any framework's arrays.

The submodules torch and numpy have the stock package's signatures. Nothing is ever unpickled.
"""

from headrace._errors import FormatError as SafetensorError
from headrace._errors import join_stock_error as _join_stock_error
from headrace.safetensors._into import LoadResult, load_into
from headrace.safetensors._load import iter_tensors, load_file
from headrace.safetensors._open import TensorSlice, safe_open
from headrace.safetensors._raw import TensorSpec, deserialize, serialize, serialize_file
from headrace.safetensors._save import release_snapshot, save_file, snapshot_in_use, submit_save

_join_stock_error()

# Programs test this for features, so it is the stock release whose interface this one has.
__version__ = "0.8.0"

__all__ = [
    "LoadResult",
    "SafetensorError",
    "TensorSlice",
    "TensorSpec",
    "deserialize",
    "iter_tensors",
    "load_file",
    "load_into",
    "release_snapshot",
    "safe_open",
    "save_file",
    "serialize",
    "serialize_file",
    "snapshot_in_use",
    "submit_save",
]
