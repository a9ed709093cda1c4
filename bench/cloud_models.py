"""A sharded model of random bytes, and the contestants that load it from a server."""

import json
import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from cloud_trials import Space
from models import Shapes, Tensors
from rig import MIB

Load = Callable[[], Tensors]


def _size(shape: tuple[int, ...]) -> int:
    return 2 * math.prod(shape)


@dataclass(frozen=True)
class ShardedModel:
    shapes: Shapes
    shard_count: int
    device: str

    @property
    def nbytes(self) -> int:
        return sum(map(_size, self.shapes.values()))

    @property
    def shard_names(self) -> list[str]:
        count = self.shard_count
        return [f"model-{i:05}-of-{count:05}.safetensors" for i in range(1, count + 1)]

    def _values(self, name: str) -> torch.Tensor:
        """Seeded by the name, so that any process can make them again."""
        generator = torch.Generator(self.device).manual_seed(zlib.crc32(name.encode()))
        values = torch.empty(self.shapes[name], dtype=torch.int16, device=self.device)
        return values.random_(-(2**15), 2**15, generator=generator)

    def _split(self) -> Iterator[list[str]]:
        """In order, and about evenly."""
        names = list(self.shapes)
        for shards_left in range(self.shard_count, 0, -1):
            room = sum(_size(self.shapes[name]) for name in names) / shards_left
            shard = []
            while room > 0 and len(names) >= shards_left:
                shard.append(names.pop(0))
                room -= _size(self.shapes[shard[-1]])
            yield shard

    def _write_shard(self, path: Path, names: list[str]) -> None:
        entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
        end = 0
        for name in names:
            start, end = end, end + _size(shape := self.shapes[name])
            entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
        header = json.dumps(entries, separators=(",", ":")).encode()
        header += b" " * (-len(header) % 8)
        with path.open("wb") as file:
            file.write(struct.pack("<Q", len(header)) + header)
            for name in names:
                file.write(self._values(name).cpu().numpy().data)
            file.flush()
            os.fsync(file.fileno())  # or the disk would be busy during the timings

    def write(self, folder: Path) -> None:
        folder.mkdir()
        shards = dict(zip(self.shard_names, self._split(), strict=True))
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self._write_shard, (folder / name for name in shards), shards.values()))
        index = {
            "metadata": {"total_size": self.nbytes},
            "weight_map": {name: shard for shard, names in shards.items() for name in names},
        }
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))

    def check_some(self, loaded: Tensors) -> None:
        """Spoils them too, which keeps the next load from finding them in reused memory."""
        for name, tensor in loaded.items():
            is_right = tensor.dtype == torch.bfloat16 and tensor.device.type == self.device
            if not is_right or not torch.equal(tensor.view(torch.int16), self._values(name)):
                raise SystemExit(f"{name} is wrong")
            tensor.zero_()

    def check(self, loaded: Tensors) -> None:
        if loaded.keys() != self.shapes.keys():
            raise SystemExit("the tensors' names are wrong")
        self.check_some(loaded)


def headrace_load(folder_url: str, device: str) -> Load:
    from headrace import safetensors

    return lambda: safetensors.load_file(folder_url, device)


def headrace_iter_tensors(folder_url: str, device: str) -> Load:
    from headrace import safetensors

    still_open = []  # closing is no part of the wait for the first tensor

    def load() -> Tensors:
        still_open.append(safetensors.iter_tensors(folder_url, device))
        return dict([next(still_open[-1])])

    return load


def headrace_get_tensor(folder_url: str, device: str, name: str) -> Load:
    from headrace import safetensors

    still_open = []

    def load() -> Tensors:
        still_open.append(safetensors.safe_open(folder_url, "pt", device))
        return {name: still_open[-1].get_tensor(name)}

    return load


def _view_tensors(shard: torch.Tensor) -> Tensors:
    start = 8 + int(shard[:8].view(torch.int64).item())
    entries = json.loads(shard[8:start].cpu().numpy().tobytes())
    del entries["__metadata__"]
    return {
        name: shard[start:][slice(*entry["data_offsets"])].view(torch.bfloat16).view(entry["shape"])
        for name, entry in entries.items()
    }


def kvikio_load(urls: list[str], device: str) -> Load:
    """Opens all shards at once, and reads each whole into a buffer that its tensors share."""
    import kvikio

    pool = ThreadPoolExecutor(len(urls))

    def begin(url: str) -> tuple[torch.Tensor, Any, Any]:
        file = kvikio.RemoteFile.open_http(url)
        shard = torch.empty(file.nbytes(), dtype=torch.uint8, device=device)
        return shard, file, file.pread(shard if shard.is_cuda else shard.numpy())

    def load() -> Tensors:
        tensors: Tensors = {}
        for shard, file, future in list(pool.map(begin, urls)):
            future.get()
            file.close()
            tensors |= _view_tensors(shard)
        return tensors

    return load


def runai_load(urls: list[str], device: str) -> Load:
    """One streamer serves all loads. It reads straight into the device, and gives owned tensors."""
    from runai_model_streamer import SafetensorsStreamer

    streamer = SafetensorsStreamer().__enter__()

    def load() -> Tensors:
        streamer.stream_files(urls, device="cuda:0" if device == "cuda" else device)
        return dict(streamer.get_tensors())

    return load


def _mib(*sizes: int) -> list[int]:
    return [size * MIB for size in sizes]


def _kvikio_threads(threads: int, task_mib: int, bounce_mib: int) -> dict[str, object]:
    return {
        "KVIKIO_NTHREADS": threads,
        "KVIKIO_TASK_SIZE": task_mib * MIB,
        "KVIKIO_BOUNCE_BUFFER_SIZE": bounce_mib * MIB,
    }


def _kvikio_reactors(reactors: int, requests: int, task_mib: int) -> dict[str, object]:
    """Into GPU memory, this back end refuses a task that is larger than a bounce buffer."""
    return {
        "KVIKIO_REMOTE_IO_BACKEND": "MULTI_POLL",
        "KVIKIO_REMOTE_IO_NUM_REACTORS": reactors,
        "KVIKIO_REMOTE_IO_MAX_CONCURRENT_REQUESTS": requests,
        "KVIKIO_TASK_SIZE+KVIKIO_BOUNCE_BUFFER_SIZE": task_mib * MIB,
    }


_CONNECTIONS = (16, 32, 64, 96, 128, 192, 256, 384, 512)
KVIKIO_SPACE = Space(
    starts=[
        {},
        _kvikio_threads(64, 32, 1),
        _kvikio_threads(192, 16, 1),
        _kvikio_reactors(16, 256, 4),
        _kvikio_reactors(8, 128, 8),
    ],
    steps={
        "KVIKIO_NTHREADS": _CONNECTIONS,
        "KVIKIO_REMOTE_IO_MAX_CONCURRENT_REQUESTS": _CONNECTIONS,
        "KVIKIO_TASK_SIZE": _mib(4, 8, 16, 32, 64),
        "KVIKIO_TASK_SIZE+KVIKIO_BOUNCE_BUFFER_SIZE": _mib(1, 2, 4, 8, 16, 32),
        "KVIKIO_REMOTE_IO_NUM_REACTORS": (2, 4, 8, 12, 16, 32),
        "KVIKIO_BOUNCE_BUFFER_SIZE": _mib(1, 4, 16),
    },
)


def _runai(clients: int, gbps: int, chunk_mib: int) -> dict[str, object]:
    """Its S3 clients each open 25 connections for every 10 Gbit/s that they aim at."""
    return {
        "RUNAI_STREAMER_OBJ_CONCURRENCY": clients,
        "RUNAI_STREAMER_S3_TARGET_GBPS": gbps,
        "RUNAI_STREAMER_CHUNK_BYTESIZE+RUNAI_STREAMER_S3_CLIENT_PART_SIZE": chunk_mib * MIB,
        "RUNAI_STREAMER_S3_MAX_INFLIGHT_MIB": max(256, 2048 // clients),
        "RUNAI_STREAMER_DEVICE_RING_SLOTS": 4,
        "RUNAI_STREAMER_ORDERED_YIELD": 0,
        "RUNAI_STREAMER_PINNED_MEMORY_MODE": "allocate",
    }


RUNAI_SPACE = Space(
    starts=[
        {},
        _runai(8, 10, 8),
        _runai(4, 10, 16),
        _runai(2, 40, 8),
        # With no room on the device, it reads into host memory and copies each tensor.
        _runai(8, 10, 8) | {"RUNAI_STREAMER_DEVICE_MEMORY_LIMIT": 1},
    ],
    steps={
        "RUNAI_STREAMER_OBJ_CONCURRENCY": (1, 2, 4, 8, 16, 32),
        "RUNAI_STREAMER_CHUNK_BYTESIZE+RUNAI_STREAMER_S3_CLIENT_PART_SIZE": _mib(5, 8, 16, 32, 64),
        "RUNAI_STREAMER_S3_TARGET_GBPS": (2, 5, 10, 20, 40, 80),
        "RUNAI_STREAMER_S3_MAX_INFLIGHT_MIB": (64, 128, 256, 512, 1024, 2048),
        "RUNAI_STREAMER_DEVICE_RING_SLOTS": (2, 4, 8),
        "RUNAI_STREAMER_PINNED_MEMORY_MODE": ("allocate", "register"),
    },
)
