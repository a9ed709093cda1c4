"""The file that says what a distributed checkpoint holds. docs/checkpoints.md gives its format."""

import ctypes
import errno
import io
import json
import re
import uuid
from typing import Any

import torch
from torch.distributed.checkpoint import metadata as dcp

from headrace._errors import FormatError
from headrace._folders import Folder
from headrace._tensors.arrays import form_of
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.dtypes import FORMAT_NAMES
from headrace._tensors.saving import COMPRESS, Save

NAME = "manifest.headrace"
_FORMAT = "headrace.dcp"
_PLAIN_VERSION = "1"
# It differs only in that the ranks' files may be packed, which release 0.1.0 would call damage.
_PACKED_VERSION = "2"
_MAX_ATTEMPTS = 8
_FILE_NAME = re.compile(r"rank\d+-[0-9a-f]{32}\.safetensors")
FILE_PATTERN = f"rank[0-9]*-{'[0-9a-f]' * 32}.safetensors"
# A save without collectives writes a metadata file for each rank.
_STOCK_NAMES = ".metadata", "__0.metadata"


def new_file_name(rank: int) -> str:
    return f"rank{rank:05}-{uuid.uuid4().hex}.safetensors"


def is_file_name(name: str) -> bool:
    return _FILE_NAME.fullmatch(name) is not None


def is_stored_as_bytes(tensor: torch.Tensor) -> bool:
    """A type that safetensors lacks gets a last dimension that holds each element's bytes."""
    return FORMAT_NAMES.get(form_of(tensor)[0], "C128") == "C128"


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.unsqueeze(-1).view(torch.uint8)


def tensor_of_bytes(data: bytes | memoryview) -> torch.Tensor:
    if not data:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def bytes_of_tensor(tensor: torch.Tensor) -> bytes:
    """Without NumPy, which PyTorch does not require."""
    view = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    return bytes(view) if tensor.nbytes else b""


def _describe(name: str, item: Any, places: dict[Any, tuple[str, str]]) -> dict[str, Any]:
    if isinstance(item, dcp.BytesStorageMetadata):
        return {"place": places.get(dcp.MetadataIndex(name))}
    return {
        "dtype": str(item.properties.dtype).removeprefix("torch."),
        "requires_grad": item.properties.requires_grad,
        "shape": item.size,
        "chunks": [
            [chunk.offsets, chunk.sizes, places.get(dcp.MetadataIndex(name, chunk.offsets))]
            for chunk in item.chunks
        ],
    }


def prepare(folder: Folder, metadata: dcp.Metadata, started: str, flags: int) -> Save:
    """`flags` are those with which the ranks' files were saved."""
    contents = {
        "save_id": metadata.storage_meta and metadata.storage_meta.save_id,
        "items": {
            name: _describe(name, item, metadata.storage_data)
            for name, item in metadata.state_dict_metadata.items()
        },
    }
    planner_data = io.BytesIO()
    torch.save(metadata.planner_data, planner_data)
    # Better refused now than found unreadable when the old checkpoint is gone.
    _load_planner_data(planner_data.getvalue())
    tensors = {
        "contents": tensor_of_bytes(json.dumps(contents).encode()),
        "planner_data": tensor_of_bytes(planner_data.getbuffer()),
    }
    version = _PACKED_VERSION if flags & COMPRESS else _PLAIN_VERSION
    header = {"format": _FORMAT, "version": version, "started": started}
    return Save.of_safetensors(tensors, folder / NAME, header, flags & ~COMPRESS)


def _load_planner_data(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), weights_only=True)


def has_stock_checkpoint(folder: Folder) -> bool:
    return any(folder.map(folder.has, _STOCK_NAMES))


def refuse_stock_checkpoint(folder: Folder) -> None:
    """With both kinds in a folder, PyTorch's reader would resume from its own, however old."""
    if has_stock_checkpoint(folder):
        raise FormatError(
            f"'{folder}' has a .metadata from PyTorch's own writer; to save with Headrace, use "
            "another folder"
        )


def open_file(folder: Folder, name: str) -> Checkpoint:
    with folder.access():
        return Checkpoint(folder / name)


def _open(folder: Folder, name: str) -> Checkpoint:
    file = open_file(folder, name)
    header = file.metadata or {}
    versions = _PLAIN_VERSION, _PACKED_VERSION
    if header.get("format") != _FORMAT or header.get("version") not in versions:
        raise FormatError(
            f"cannot open {file.path!r}: it is not a manifest of version {' or '.join(versions)}"
        )
    return file


def _fetch_once(folder: Folder, name: str) -> tuple[Checkpoint, list[bytes]]:
    file = _open(folder, name)
    return file, file.read_bytes(range(len(file.names)))[0]


def _fetch(folder: Folder, name: str) -> tuple[Checkpoint, list[bytes]]:
    """A manifest and its tensors' bytes. On a server it may be replaced between the two."""
    for _ in range(_MAX_ATTEMPTS - 1):
        try:
            return _fetch_once(folder, name)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return _fetch_once(folder, name)


def _stamp(file: Checkpoint) -> str | None:
    return (file.metadata or {}).get("started")


def _checked(place: Any) -> tuple[str, str]:
    file_name, tensor_name = place
    if not is_file_name(file_name):
        raise ValueError(f"{file_name!r} is not the name of a rank's file")
    return file_name, tensor_name


def _parse_item(name: str, item: Any, places: dict[Any, tuple[str, str]]) -> Any:
    if "place" in item:
        if item["place"]:
            places[dcp.MetadataIndex(name)] = _checked(item["place"])
        return dcp.BytesStorageMetadata()
    dtype = getattr(torch, item["dtype"])
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{item['dtype']!r} is not a dtype")
    chunks = []
    for offsets, sizes, place in item["chunks"]:
        chunks.append(dcp.ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes)))
        if place:
            places[dcp.MetadataIndex(name, offsets)] = _checked(place)
    properties = dcp.TensorProperties(dtype=dtype, requires_grad=item["requires_grad"])
    return dcp.TensorStorageMetadata(properties, torch.Size(item["shape"]), chunks)


def _parse(file: Checkpoint, parts: list[bytes], folder: Folder) -> dcp.Metadata:
    text = parts[file.index_of("contents")]
    places: dict[Any, tuple[str, str]] = {}
    try:
        contents = json.loads(text)
        items = {name: _parse_item(name, item, places) for name, item in contents["items"].items()}
        about = dcp.StorageMeta(folder.path, contents["save_id"], str(uuid.uuid4()))
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise FormatError(f"cannot open {file.path!r}: it is malformed: {error!r}") from None
    return dcp.Metadata(items, storage_data=places, storage_meta=about)


def is_stock(folder: Folder) -> bool:
    """Whether its checkpoint is one of PyTorch's own writer. Raises FormatError if it has two."""
    if not has_stock_checkpoint(folder):
        return False
    if folder.has(NAME):
        raise FormatError(
            f"'{folder}' has two checkpoints, Headrace's {NAME} and PyTorch's .metadata, and "
            "nothing tells which was saved last; move the one that is out of date elsewhere"
        )
    return True


def read(folder: Folder) -> tuple[dcp.Metadata, str | None]:
    """The metadata, and what stamp_of would give."""
    file, parts = _fetch(folder, NAME)
    metadata = _parse(file, parts, folder)
    metadata.planner_data = _load_planner_data(parts[file.index_of("planner_data")])
    return metadata, _stamp(file)


def files_of(metadata: dcp.Metadata) -> set[str]:
    return {place[0] for place in metadata.storage_data.values()}


def summary(folder: Folder, name: str = NAME) -> tuple[set[str], str]:
    """The files that a manifest names, and the stamp of its save's start."""
    file, parts = _fetch(folder, name)
    return files_of(_parse(file, parts, folder)), _stamp(file) or ""


def stamp_of(folder: Folder) -> str | None:
    """Tells one save's manifest from the next, and is quick. Release 0.1.0 wrote none."""
    return _stamp(_open(folder, NAME))
