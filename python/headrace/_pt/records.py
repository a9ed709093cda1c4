"""Stands in for torch's reader of an archive, and reads the storages ahead of the unpickler."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Self

import torch
from torch.utils import dlpack

from headrace._errors import FormatError
from headrace._report import Report, combine
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.frameworks import allocator_for
from headrace._tensors.read_ahead import ReadAhead, Wanted

STORAGE_PREFIX = "data/"
PICKLE = "data.pkl"
_ID = ".data/serialization_id"
_SMALL_RECORDS = (PICKLE, _ID, "version", "byteorder", ".format_version", ".storage_alignment")
# Or one batch could hold nearly all, and would then be unpickled with nothing being read.
_MOST_AHEAD = 2 << 30


def _fix_size(storage: torch.Tensor) -> torch.Tensor:
    """The storages that torch loads to the host cannot be resized, and nor can borrowed memory."""
    if not storage.is_cpu:
        return storage
    return dlpack.from_dlpack(dlpack.to_dlpack(storage))  # type: ignore[attr-defined]


class Records:
    """A storage is given out only once it is filled, so no code can see it sooner.

    The methods from has_record on are those of torch's PyTorchFileReader.
    """

    def __init__(self, file: Checkpoint) -> None:
        self._started = time.perf_counter()
        self._file = file
        names = [name for name in _SMALL_RECORDS if name in file.indices]
        contents, report = file.read_bytes([file.indices[name] for name in names])
        self._contents = dict(zip(names, contents, strict=True))
        self._reports = [report]
        self._readers: list[ReadAhead] = []
        self._planned: dict[str, tuple[ReadAhead, Wanted]] = {}

    def storage_sizes(self) -> dict[str, int]:
        """Of those that have any bytes."""
        sizes = zip(self._file.names, self._file.sizes, strict=True)
        return {name: size for name, size in sizes if size and name.startswith(STORAGE_PREFIX)}

    def plan(self, devices: Mapping[str, str], cap: float) -> None:
        """Says where each storage goes. At most `cap` bytes are read ahead for each device."""
        by_device = defaultdict(list)
        # The keys are numbers, in the order in which the pickle needs them.
        for name in sorted(devices, key=lambda name: (len(name), name)):
            by_device[devices[name]].append(name)
        for device, names in by_device.items():
            indices = [self._file.indices[name] for name in names]
            allocator = allocator_for("torch", device)
            self._readers.append(reader := ReadAhead(min(cap, _MOST_AHEAD)))
            for name, index in zip(names, indices, strict=True):
                self._planned[name] = reader, reader.add(Wanted(self._file, index, allocator))

    def report(self) -> Report:
        reports = self._reports + [report for reader in self._readers for report in reader.reports]
        return combine(reports, time.perf_counter() - self._started)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Stops the reads, and frees what a traceback would otherwise keep."""
        for reader in self._readers:
            reader.close()

    def _index_of(self, name: str) -> int:
        if name not in self._file.indices:
            raise FormatError(f"cannot load {self._file.path!r}: it lacks record {name!r}")
        return self._file.indices[name]

    def has_record(self, name: str) -> bool:
        return name in self._file.indices

    def get_all_records(self) -> list[str]:
        return list(self._file.names)

    def get_record(self, name: str) -> bytes:
        if name not in self._contents:
            (self._contents[name],), report = self._file.read_bytes([self._index_of(name)])
            self._reports.append(report)
        return self._contents[name]

    def serialization_id(self) -> str:
        return self._contents.get(_ID, b"").decode(errors="replace")

    def get_storage_from_record(self, name: str, nbytes: int, kind: object) -> torch.Tensor:
        index = self._index_of(name)
        if nbytes != self._file.sizes[index]:
            raise FormatError(
                f"cannot load {self._file.path!r}: it is damaged: record {name!r} has "
                f"{self._file.sizes[index]} bytes, and its pickle says {nbytes}"
            )
        if name in self._planned:
            reader, wanted = self._planned.pop(name)
            return _fix_size(reader.take(wanted))
        # It is empty, or is wanted a second time. torch moves it from the host if it must.
        storage, report = self._file.read_new(allocator_for("torch", "cpu"), index)
        self._reports.append(report)
        return _fix_size(storage)
