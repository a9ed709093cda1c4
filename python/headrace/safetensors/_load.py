"""Loading into new arrays."""

import errno
from collections.abc import Generator, Iterable, Sequence
from itertools import takewhile
from typing import Any

from headrace._file_list import Path
from headrace._sizes import parse_size
from headrace._tensors.batches import BatchReader
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.frameworks import Allocator, allocator_for, device_name, is_torch
from headrace._tensors.opening import Opening
from headrace._tensors.packing import PackingAllocator, has_many_small
from headrace._tensors.progress import Progress

_MAX_RESTARTS = 3


def indices_of(checkpoint: Checkpoint, names: Iterable[str] | None) -> Sequence[int]:
    if isinstance(names, str):
        raise TypeError("names takes many names, not one")
    if names is None:
        return range(len(checkpoint.names))
    return [checkpoint.index_of(name) for name in names]


def load_file(
    path: Path,
    device: object = None,
    framework: str = "torch",
    *,
    names: Iterable[str] | None = None,
    progress: Progress = False,
    pack_small: bool | None = None,
) -> dict[str, Any]:
    """Read a file, an index or a folder into new arrays.

    `device` is "cuda", "cuda:N", N or "cpu". Left out, it is the current GPU, or the host where
    there is none. `framework` is "torch", "cupy", "jax" or "numpy". `names` picks tensors.
    `progress` is True for a bar on stderr, or a function of the bytes done and the total.
    On four cores or fewer, a large load waits for all work on its GPU, unless pin_limit is 1MiB.
    Thread-safe.

    With `pack_small`, PyTorch's GPU tensors of up to 1 MiB share blocks of 8 MiB, each freed with
    its last tensor. They cannot be resized or sent to another process. By default that is done if
    there are 256 MiB of them. Any other array owns its memory.

    Raises FormatError, a ValueError, for a malformed file, and what File.read_into does.
    """
    names = names if isinstance(names, str | None) else list(names)

    def load(checkpoint: Checkpoint) -> dict[str, Any]:
        allocator = allocator_for(framework, device)
        indices = sorted(set(indices_of(checkpoint, names)))
        sizes = map(checkpoint.sizes.__getitem__, indices)
        if is_torch(framework) and (has_many_small(sizes) if pack_small is None else pack_small):
            allocator = PackingAllocator(device_name(device))
        return dict(iter(BatchReader(checkpoint, indices, allocator, progress)))

    for _ in range(_MAX_RESTARTS):
        checkpoint = Checkpoint(path)
        try:
            return load(checkpoint)
        except OSError as error:
            # A bucket or an NFS server does not keep open files that a save has replaced.
            if error.errno not in (errno.ESTALE, errno.ENOENT) or checkpoint.missing_files:
                raise
    return load(Checkpoint(path))


def iter_tensors(
    path: Path,
    device: object = None,
    framework: str = "torch",
    *,
    names: Iterable[str] | None = None,
    read_ahead: int | str = "512MiB",
    progress: Progress = False,
) -> Generator[tuple[str, Any], None, None]:
    """Give (name, array) in the order of `names`, or else of the files, as load_file reads them.

    The arrays that have not been given yet take at most `read_ahead` bytes, or one tensor's if that
    is more. Those given are the caller's to keep or drop. One thread at a time.
    """
    cap = parse_size(read_ahead, "read-ahead")
    # A progress bar needs every size first.
    checkpoint = Checkpoint(path, may_outline=not progress)
    allocator = allocator_for(framework, device)
    indices = indices_of(checkpoint, names)
    if not checkpoint.is_outline:
        return iter(BatchReader(checkpoint, indices, allocator, progress, cap))
    wanted = None if names is None else [checkpoint.names[index] for index in indices]
    return _iter_while_opening(Opening(checkpoint), wanted, allocator, cap)


def _iter_while_opening(
    opening: Opening, names: list[str] | None, allocator: Allocator, cap: int
) -> Generator[tuple[str, Any], None, None]:
    given: list[str] = []
    if shard := opening.early_shard((names or opening.outline.names)[0]):
        given = list(takewhile(shard.indices.__contains__, shard.names if names is None else names))
        yield from BatchReader(shard, indices_of(shard, given), allocator, False, cap)
    whole = opening.whole()
    rest = (whole.names if names is None else names)[len(given) :]
    yield from BatchReader(whole, indices_of(whole, rest), allocator, False, cap)
