"""Reading tensors and slices one at a time."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from headrace._errors import FormatError
from headrace._file_list import Path
from headrace._report import Report
from headrace._tensors import indexing
from headrace._tensors.batches import BatchReader
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.dtypes import PACKED_BITS
from headrace._tensors.frameworks import Allocator, allocator_for, is_torch
from headrace._tensors.loops import LoopReader
from headrace._tensors.opening import Opening
from headrace._tensors.progress import Progress
from headrace._tensors.rows import rows_in, select_rows
from headrace.safetensors._load import indices_of


class TensorSlice:
    """A tensor of which indexing reads only a part. It outlasts its safe_open. Thread-safe."""

    __slots__ = ("_allocator", "_checkpoint", "_index", "report")

    def __init__(self, checkpoint: Checkpoint, allocator: Allocator, index: int) -> None:
        self._checkpoint = checkpoint
        self._allocator = allocator
        self._index = index
        self.report: Report | None = None
        """How the latest read went."""

    def get_shape(self) -> list[int]:
        return list(self._checkpoint.shapes[self._index])

    def get_dtype(self) -> str:
        """The format's name for it, such as "BF16"."""
        return self._checkpoint.dtypes[self._index]

    def __getitem__(self, key: object) -> Any:
        """Read into a new array. A list or a mask reads only its rows if it is the first index."""
        selection = self._select(key)
        array, self.report = self._checkpoint.read_new(self._allocator, self._index, selection)
        return array[key] if selection is None else array

    def _select(self, key: object) -> indexing.Selection | None:
        """None if only the framework can apply the key, to the whole tensor."""
        shape = self._checkpoint.shapes[self._index]
        if indexing.is_basic(key):
            return indexing.select(key, shape)
        first, rest = (key[0], key[1:]) if isinstance(key, tuple) else (key, ())
        can_select = shape and indexing.is_basic(rest) and self.get_dtype() not in PACKED_BITS
        rows = rows_in(first, shape[0]) if can_select else None
        name = self._checkpoint.names[self._index]
        return None if rows is None else select_rows(rows, rest, shape, repr(name))


class safe_open:
    """An open file, index or folder, with the stock class's methods. Thread-safe.

    `framework` and `device` are as for load_file or the stock class, whose default they keep:
    PyTorch's tensors are on the CPU. `backend` is accepted, and has no effect.
    """

    def __init__(
        self, filename: Path, framework: str, device: object = None, *, backend: str = "mmap"
    ) -> None:
        checkpoint = Checkpoint(filename, may_outline=True)
        is_on_host = device is None and is_torch(framework)
        self._start(checkpoint, allocator_for(framework, "cpu" if is_on_host else device))

    @classmethod
    def _of(cls, checkpoint: Checkpoint, allocator: Allocator) -> Self:
        file = cls.__new__(cls)
        file._start(checkpoint, allocator)
        return file

    def _start(self, checkpoint: Checkpoint, allocator: Allocator) -> None:
        self._allocator = allocator
        self._path = checkpoint.path
        self._open: Opening | None = Opening(checkpoint)
        self._loops: LoopReader | None = None
        self.report: Report | None = None
        """How the latest get_tensor, get_tensors or get_slices went."""

    @property
    def _opening(self) -> Opening:
        opening = self._open
        if opening is None:
            raise FormatError(f"{self._path!r} is closed")
        return opening

    @property
    def _checkpoint(self) -> Checkpoint:
        return self._opening.whole()

    def keys(self) -> list[str]:
        """The tensors' names, sorted."""
        return sorted(self._opening.outline.names)

    def offset_keys(self) -> list[str]:
        """The tensors' names, in the order of their bytes."""
        return list(self._checkpoint.names)

    def metadata(self) -> dict[str, str] | None:
        """That of the file, or of the first shard that has any."""
        metadata = self._checkpoint.metadata
        return None if metadata is None else dict(metadata)

    def get_tensor(self, name: str) -> Any:
        """On a GPU, a loop in the order of `keys` or `offset_keys` is read ahead."""
        if shard := self._opening.early_shard(name):
            array, self.report = shard.read_new(self._allocator, shard.index_of(name))
            return array
        # Two threads may each make one, of which one then reads only a single tensor.
        reader = self._loops = self._loops or LoopReader(self._checkpoint, self._allocator)
        array, self.report = reader.read(reader.checkpoint.index_of(name))
        return array

    def get_tensors(
        self, names: Iterable[str] | None = None, *, progress: Progress = False
    ) -> dict[str, Any]:
        """Those named, or all. It is faster than a call for each."""
        checkpoint = self._checkpoint
        indices = sorted(set(indices_of(checkpoint, names)))
        reader = BatchReader(checkpoint, indices, self._allocator, progress)
        tensors = dict(iter(reader))
        self.report = reader.report()
        return tensors

    def get_slice(self, name: str) -> TensorSlice:
        checkpoint = self._opening.early_shard(name) or self._checkpoint
        return TensorSlice(checkpoint, self._allocator, checkpoint.index_of(name))

    def get_slices(
        self, keys: Mapping[str, object], *, progress: Progress = False
    ) -> dict[str, Any]:
        """get_slice(name)[key] for each. It is much faster than a call for each."""
        checkpoint = self._checkpoint
        selections = {
            checkpoint.index_of(name): self.get_slice(name)._select(key)
            for name, key in keys.items()
        }
        reader = BatchReader(
            checkpoint, sorted(selections), self._allocator, progress, selections=selections
        )
        arrays = {
            name: array if selections[checkpoint.indices[name]] else array[keys[name]]
            for name, array in reader
        }
        self.report = reader.report()
        return {name: arrays[name] for name in keys}

    def close(self) -> None:
        """Let go of the files. Arrays and slices stay valid."""
        reader, self._loops, self._open = self._loops, None, None
        if reader is not None:
            reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
