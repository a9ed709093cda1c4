"""A Zarr 3 store for a folder or a URL, whose arrays are read and decoded in host or GPU memory.

Importing it makes Pipeline the default in Zarr's configuration.
"""

import asyncio
import contextlib
import copy
import dataclasses
import errno
import inspect
import logging
import shutil
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

try:
    from zarr import config
    from zarr.abc.store import ByteRequest
    from zarr.abc.store import Store as BaseStore
    from zarr.core.array import create_codec_pipeline
    from zarr.core.buffer import Buffer, BufferPrototype, NDBuffer, default_buffer_prototype
    from zarr.core.codec_pipeline import BatchedCodecPipeline
    from zarr.registry import register_pipeline
    from zarr.storage import LocalStore
except ImportError as error:
    raise ImportError("Headrace's Zarr store needs the package zarr, 3.0.8 or later") from error

from headrace._errors import Declined
from headrace._folders import Folder, RemoteFolder, folder_at, local_folder
from headrace._tensors.saving import NO_REPLACE, NO_SYNC
from headrace._zarr import remote, values
from headrace._zarr.layout import find_layout
from headrace._zarr.reading import Reading

__all__ = ["Pipeline", "Store"]

_logger = logging.getLogger("headrace.zarr")
# Older versions of Zarr make an array's pipeline without saying which store it is for.
_ZARR_NAMES_THE_STORE = "store" in inspect.signature(create_codec_pipeline).parameters

# For one batch. Each takes a descriptor, or two with O_DIRECT.
_MAX_OPEN_FILES = 64

# In the class, `list` is the method.
_Found = list[Buffer] | None
_Values = list[Buffer | None]
_NumberedValues = list[tuple[int, Buffer | None]]


class Store(LocalStore):
    """Zarr's LocalStore, with its arguments and its files, on Headrace.

    A transfer on GPU memory starts after the work on the calling thread's current CuPy stream, and
    every stream sees its data afterwards. Writes are atomic. Without `durable` they are not synced,
    so a power cut is no longer covered.
    A key that is absolute or has a ".." in its path raises ValueError.

    `root` may be a URL, with the options of the `remote` block in which the store is made. Any but
    an s3 URL is read-only. A pickle has its keys and other secrets only with `pickle_secrets`.
    """

    # Older versions of Zarr offer these, in place, where a reader could see half of one.
    supports_partial_writes = False
    # None for a local folder.
    _remote: RemoteFolder | None = None

    def __init__(
        self,
        root: Path | str,
        *,
        read_only: bool = False,
        durable: bool = True,
        pickle_secrets: bool = False,
    ) -> None:
        # LocalStore names any other type in its own error.
        folder = folder_at(root) if isinstance(root, str | Path) else Folder(root)
        super().__init__(folder.path, read_only=read_only or not folder.is_writable)
        self._flags = 0 if durable else NO_SYNC
        if isinstance(folder, RemoteFolder):
            self._remote = folder.with_secrets() if pickle_secrets else folder
            # As a Path it would name a local folder.
            self.root = folder.path
            self.supports_writes = self.supports_deletes = folder.is_writable
            self.supports_listing = folder.can_list

    def with_read_only(self, read_only: bool = False) -> Self:
        twin = copy.copy(self)
        twin._read_only, twin._is_open = read_only or not self.supports_writes, False
        return twin

    def __eq__(self, other: object) -> bool:
        if self._remote is None:
            return super().__eq__(other)
        return isinstance(other, type(self)) and self._remote.is_same(other._folder)

    def __str__(self) -> str:
        return str(self._remote or super().__str__())

    def __repr__(self) -> str:
        return f"headrace.zarr.Store('{self}')"

    async def get(
        self,
        key: str,
        prototype: BufferPrototype | None = None,
        byte_range: ByteRequest | None = None,
    ) -> Buffer | None:
        """Return the value, or as much of the range as it has. A missing key gives None."""
        await self._ensure_open()
        prototype = prototype or default_buffer_prototype()
        found = await self._read(key, prototype, [byte_range])
        return None if found is None else found[0]

    def get_sync(
        self,
        key: str,
        *,
        prototype: BufferPrototype | None = None,
        byte_range: ByteRequest | None = None,
    ) -> Buffer | None:
        """As `get`, on the calling thread."""
        self._ensure_open_sync()
        prototype = prototype or default_buffer_prototype()
        found = self._read_blocking(key, prototype, [byte_range])
        return None if found is None else found[0]

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> _Values:
        """Return what `get` would for each pair, with one transfer for each distinct key.

        The buffers of one key share an allocation.
        """
        await self._ensure_open()
        ranges_by_key: dict[str, dict[int, ByteRequest | None]] = {}
        for index, (key, byte_range) in enumerate(key_ranges):
            ranges_by_key.setdefault(key, {})[index] = byte_range
        results: _Values = [None] * sum(map(len, ranges_by_key.values()))
        unread = iter(ranges_by_key.items())
        reader_count = min(len(ranges_by_key), _MAX_OPEN_FILES)

        async def read_files() -> None:
            for key, ranges in unread:
                found = await self._read(key, prototype, [*ranges.values()], reader_count == 1)
                for index, buffer in zip(ranges, found or (), strict=False):
                    results[index] = buffer

        try:
            async with asyncio.TaskGroup() as readers:
                for _ in range(reader_count):
                    readers.create_task(read_files())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return results

    async def get_ranges(
        self,
        key: str,
        byte_ranges: Sequence[ByteRequest | None],
        *,
        prototype: BufferPrototype,
        **coalescing: int,
    ) -> AsyncIterator[_NumberedValues]:
        """Yield one batch of all the ranges, numbered. Newer versions of Zarr read shards so.

        Headrace joins neighbours itself, so Zarr's options for that are ignored. Errors come in an
        ExceptionGroup, and a missing key is a FileNotFoundError.
        """
        await self._ensure_open()
        if byte_ranges:
            try:
                batch = _numbered(key, await self._read(key, prototype, byte_ranges))
            except Exception as error:
                raise ExceptionGroup(f"cannot read ranges of {key!r}", [error]) from None
            yield batch

    def get_ranges_sync(
        self,
        key: str,
        byte_ranges: Sequence[ByteRequest | None],
        *,
        prototype: BufferPrototype,
        **coalescing: int,
    ) -> _NumberedValues:
        """Return the batch of `get_ranges`, on the calling thread."""
        self._ensure_open_sync()
        if not byte_ranges:
            return []
        try:
            return _numbered(key, self._read_blocking(key, prototype, byte_ranges))
        except Exception as error:
            raise ExceptionGroup(f"cannot read ranges of {key!r}", [error]) from None

    async def set(self, key: str, value: Buffer) -> None:
        """Store the value. Readers see the old one or the new one, whole."""
        await self._ensure_open()
        with self._settings(is_write=True):
            await values.write(self._folder, self._key_to_write(key, value), value, self._flags)

    def set_sync(self, key: str, value: Buffer) -> None:
        """As `set`, on the calling thread."""
        self._ensure_open_sync()
        with self._settings(is_write=True):
            values.write_blocking(self._folder, self._key_to_write(key, value), value, self._flags)

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        """Store the value unless the key has one. Of several writers, exactly one wins."""
        await self._ensure_open()
        key = self._key_to_write(key, value)
        with self._settings(is_write=True), contextlib.suppress(FileExistsError):
            if self._remote is not None:
                await remote.write_if_missing(self._remote, key, value)
            elif not self._folder.has(key):
                await values.write(self._folder, key, value, self._flags | NO_REPLACE)

    async def set_partial_values(self, key_start_values: object) -> None:
        raise NotImplementedError(
            "a write to part of a value cannot be atomic; set the whole value"
        )

    async def exists(self, key: str) -> bool:
        if self._remote is None:
            return self._path(key).is_file()
        return await remote.in_thread(remote.size_of, self._remote, _plain(key)) is not None

    async def getsize(self, key: str) -> int:
        if self._remote is None:
            return self._path(key).stat().st_size
        if (size := await remote.in_thread(remote.size_of, self._remote, _plain(key))) is None:
            raise FileNotFoundError(errno.ENOENT, f"the store has no key {key!r}", str(self))
        return size

    async def getsize_prefix(self, prefix: str) -> int:
        if self._remote is None:
            return await super().getsize_prefix(prefix)
        sizes = await remote.in_thread(remote.sizes_below, self._remote, _folder_key(prefix))
        return sum(size for key, size in sizes.items() if not values.is_temporary(key))

    async def is_empty(self, prefix: str) -> bool:
        if self._remote is None:
            return await super().is_empty(prefix)
        # A server has no empty folders, so those below need not be listed.
        return not [name async for name in self.list_dir(prefix)]

    async def delete(self, key: str) -> None:
        if self._remote is None:
            await super().delete(_checked(key))
        else:
            await remote.in_thread(self.delete_sync, key)

    def delete_sync(self, key: str) -> None:
        self._ensure_open_sync()
        self._check_writable()
        if self._remote is not None:
            self._remote.remove(filter(None, [_plain(key)]))
        elif (path := self._path(key)).is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    async def delete_dir(self, prefix: str) -> None:
        if self._remote is None:
            await super().delete_dir(_checked(prefix))
        else:
            self._check_writable()
            await remote.in_thread(remote.remove_below, self._remote, _plain(prefix))

    async def clear(self) -> None:
        await (super().clear() if self._remote is None else self.delete_dir(""))

    async def move(self, dest_root: Path | str) -> None:
        if self._remote is not None:
            raise NotImplementedError("a store at a URL cannot be moved")
        await super().move(local_folder(dest_root))

    def list(self) -> AsyncIterator[str]:
        return (
            _without_temporaries(super().list()) if self._remote is None else self.list_prefix("")
        )

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        prefix = _folder_key(prefix)
        if self._remote is None:
            return _without_temporaries(super().list_prefix(prefix))
        return _without_temporaries(remote.keys_below(self._remote, prefix))

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        prefix = _folder_key(prefix)
        if self._remote is None:
            return _without_temporaries(super().list_dir(prefix))
        return _without_temporaries(remote.names_in(self._remote, prefix))

    @property
    def _folder(self) -> Folder:
        return self._remote or Folder(self.root)

    async def _open(self, **options: Any) -> None:
        # A bucket has no folders to make or to miss.
        await (super()._open(**options) if self._remote is None else BaseStore._open(self))

    async def _ensure_open(self) -> None:
        # Newer versions of Zarr go straight to the local folder here.
        self._is_open |= self._remote is not None
        await super()._ensure_open()

    def _ensure_open_sync(self) -> None:
        # Older versions of Zarr lack it.
        if not self._is_open and self._remote is None:
            if not self.read_only:
                self.root.mkdir(parents=True, exist_ok=True)
            self.root.stat()
        self._is_open = True

    def _settings(self, *, is_write: bool) -> contextlib.AbstractContextManager[None]:
        """Surrounds each transfer, so that a subclass can override Headrace's settings."""
        return contextlib.nullcontext()

    async def _read(
        self,
        key: str,
        prototype: BufferPrototype,
        ranges: Sequence[ByteRequest | None],
        may_block: bool = True,
    ) -> _Found:
        with self._settings(is_write=False):
            if self._remote is not None:
                return await remote.read(self._remote, _plain(key), prototype, ranges)
            file = values.open_value(self._folder, _plain(key))
            return await values.await_file(file, prototype, ranges, may_block=may_block)

    def _read_blocking(
        self, key: str, prototype: BufferPrototype, ranges: Sequence[ByteRequest | None]
    ) -> _Found:
        with self._settings(is_write=False):
            if self._remote is not None:
                return remote.read_blocking(self._remote, _plain(key), prototype, ranges)
            return values.read_file(values.open_value(self._folder, _plain(key)), prototype, ranges)

    def _path(self, key: str) -> Path:
        return self.root / _checked(key)

    def _key_to_write(self, key: str, value: object) -> str:
        self._check_writable()
        plain = _plain(key)
        if not isinstance(value, Buffer):
            raise TypeError(f"the value for {key!r} is a {type(value).__name__}, not a Zarr Buffer")
        if not plain:
            raise ValueError(f"the key {key!r} names the store's own folder")
        if values.is_temporary(plain):
            raise ValueError(f"the key {key!r} is a name kept for temporary files")
        return plain


class Pipeline(BatchedCodecPipeline):
    """Zarr's codec pipeline, except that it reads an array on a Store many chunks at a time.

    It leaves writes, other stores and other codecs to Zarr. The logger "headrace.zarr" tells at the
    level DEBUG who decodes each read of an array on a Store.
    """

    @classmethod
    def from_codecs(cls, codecs: Iterable[Any], **options: Any) -> Any:
        # Arrays on other stores then hold nothing of ours, and unpickle without Headrace.
        if _ZARR_NAMES_THE_STORE:
            return BatchedCodecPipeline.from_codecs(codecs, **options)
        return super().from_codecs(codecs, **options)

    @classmethod
    def from_array_metadata_and_store(cls, array_metadata: Any, store: Any) -> Self:
        if not isinstance(store, Store):
            raise NotImplementedError  # Zarr then calls from_codecs.
        stock: Any = create_codec_pipeline(array_metadata)
        return cls(**{f.name: getattr(stock, f.name) for f in dataclasses.fields(stock)})

    async def read(
        self, batch_info: Iterable[Any], out: NDBuffer, drop_axes: tuple[int, ...] = ()
    ) -> Any:
        batch = list(batch_info)
        if batch and isinstance(store := getattr(batch[0][0], "store", None), Store):
            try:
                return await self._read_in_groups(store, batch, out.as_ndarray_like(), drop_axes)
            except Declined as reason:
                _logger.debug(
                    "Zarr decodes the read that starts at %s: %s", batch[0][0], str(reason)
                )
        return await super().read(batch, out, drop_axes)

    async def _read_in_groups(
        self, store: Store, batch: list[Any], out: Any, drop_axes: tuple[int, ...]
    ) -> tuple[dict[str, str], ...]:
        for name in ("get", "get_partial_values", "get_ranges"):
            if getattr(getattr(store, name), "__func__", None) is not getattr(Store, name):
                raise Declined(f"the store has its own {name}")
        paths, specs, wanted, places, _ = zip(*batch, strict=True)
        if any(spec.shape != specs[0].shape for spec in specs):
            raise Declined("its chunks differ in shape")
        layout = find_layout(list(self), specs[0])
        await store._ensure_open()
        keys, picks = [_plain(path.path) for path in paths], list(zip(wanted, places, strict=True))
        # A shard may span groups, so after its replacement on a server the whole read starts again.
        for attempt in remote.attempts(store._folder):
            reading = Reading(store._folder, keys, layout, out)
            with attempt, store._settings(is_write=False):
                missing = await reading.run(picks, drop_axes)
                break
        how = f"{layout.codec or 'uncompressed'}, on {reading.memory.name}"
        _logger.debug("Headrace decoded the read that starts at %s: %s", paths[0], how)
        # Newer versions of Zarr can be told to refuse missing chunks.
        return tuple(
            {"status": "missing" if n in missing else "present"} for n in range(len(batch))
        )


register_pipeline(Pipeline)
# As a default, it gives way to a pipeline that the user has chosen, and survives a reset.
config.update_defaults({"codec_pipeline": {"path": f"{__name__}.{Pipeline.__name__}"}})


def _checked(key: str) -> str:
    if not isinstance(key, str):
        raise TypeError(f"a key must be a str, not {type(key).__name__}")
    if key.startswith("/") or ".." in key.split("/"):
        raise ValueError(
            f"the key {key!r} could lead outside the store: it is absolute or has '..'"
        )
    return key


def _plain(key: str) -> str:
    """Without the empty steps and dots that a file system would pass over, and a server not."""
    return "/".join(step for step in _checked(key).split("/") if step not in ("", "."))


def _folder_key(prefix: str) -> str:
    return _plain(prefix.rstrip("/"))


def _numbered(key: str, found: _Found) -> _NumberedValues:
    if found is None:
        raise FileNotFoundError(f"the store has no key {key!r}")
    return list(enumerate(found))


async def _without_temporaries(keys: AsyncIterator[str]) -> AsyncIterator[str]:
    async for key in keys:
        if not values.is_temporary(key):
            yield key
