"""Listing and deleting files, on a disk or on a server."""

import os
from dataclasses import dataclass, field
from typing import Unpack

from headrace import _native
from headrace._log import follow_level
from headrace._remote import RemoteOptions, with_options
from headrace._settings import current_override

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


@dataclass(frozen=True, slots=True)
class Entry:
    """A file or a folder in a listing."""

    name: str
    """From the listed folder on, unescaped, and with no final slash."""
    path: str = field(repr=False)
    """The path or URL that opens it, with any user and query of the folder's URL."""
    size: int
    """0 for a folder."""
    modified: float | None
    """In seconds since 1970, or None if the server does not tell."""
    is_folder: bool


def _to_entries(found: list[tuple[str, str, int, int, bool]]) -> list[Entry]:
    return [
        Entry(name, path, size, modified / 1e9 if modified else None, is_folder)
        for name, path, size, modified, is_folder in found
    ]


def list_files(
    folder: Path, *, deep: bool = False, prefix: str = "", **options: Unpack[RemoteOptions]
) -> list[Entry]:
    """What a local or remote folder holds, in the order of the names' bytes.

    With `deep`, the files of the folders below take the place of those folders. Only names that
    start with `prefix` count, which has no slash. In a bucket, a folder that no key lies in is
    empty. Thread-safe. Raises OSError, with ENOTSUP for a plain web server.
    """
    follow_level()
    context = current_override.get(), with_options(options)
    return _to_entries(_native.list_folder(os.fspath(folder), prefix, deep, *context))


def find_files(path: Path, **options: Unpack[RemoteOptions]) -> list[Entry]:
    """The files that a local or remote pattern, folder or file stands for in read_files.

    A folder stands for its files at any depth, but for names that start with . or _. Thread-safe.
    Raises FileNotFoundError if there is none, and what list_files does.
    """
    follow_level()
    context = current_override.get(), with_options(options)
    return _to_entries(_native.find_files(os.fspath(path), *context))


def remove(path: Path, **options: Unpack[RemoteOptions]) -> None:
    """Delete a local file or an object in S3. A missing one is no failure."""
    follow_level()
    _native.remove_file(os.fspath(path), current_override.get(), with_options(options))
