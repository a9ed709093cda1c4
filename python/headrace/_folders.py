"""A folder on a disk or at a URL, for the stores that keep many files in one."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import urllib.parse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self, TypeVar

from headrace import _native, _objects
from headrace._access import Access
from headrace._file import File
from headrace._threads import map_at_once

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# pathlib turns the two slashes into one.
_SCHEME = re.compile(r"([^/]{2,}:)/")
_WEB_URL = re.compile(r"https?:|s?webhdfs:", re.IGNORECASE)
# Any but those of Azure and WebHDFS.
_PLAIN_WEB_URL = re.compile(r"(?i:https?)://(?![^/]*(\.blob\.|/devstoreaccount1/|/webhdfs/v1/))")
# An ENOENT with these words does not say that a file is missing: its bucket, repository or revision
# is, or that is private, or the hub may not be asked.
_OTHER_ABSENCE = re.compile(
    r"NoSuchBucket|ContainerNotFound|ResourceNotFound|bucket does not exist"
    r"|has no revision|or is private|stay offline"
)


def is_local(path: str | os.PathLike[str]) -> bool:
    text = os.fspath(path)
    scheme = _SCHEME.match(text)
    return "://" not in text and (scheme is None or Path(scheme[1]).is_dir())


def local_folder(path: str | os.PathLike[str]) -> Path:
    """For a call that must not make a folder that is named like a URL."""
    if not is_local(path):
        raise ValueError(
            f"{_native.redact(os.fspath(path))!r} is a URL that cannot be used here: its scheme is "
            "unknown or unsuited, or pathlib has spoilt it"
        )
    return Path(path)


def folder_at(path: str | os.PathLike[str]) -> Folder:
    """A URL's keeps the options of the `remote` block that the caller is in."""
    text = os.fspath(path)
    return RemoteFolder(Access(text)) if _native.is_url(text) else Folder(local_folder(path))


def is_missing(error: BaseException) -> bool:
    """Whether it says that there is no such file, as opposed to no bucket or no permission."""
    is_absent = isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError)
    return is_absent and not _OTHER_ABSENCE.search(str(getattr(error, "strerror", "")))


def is_outdated(error: BaseException) -> bool:
    """Whether it may say that an object was replaced or deleted since it was opened."""
    return is_missing(error) or getattr(error, "errno", None) == errno.ESTALE


class Folder:
    """One on a disk. Thread-safe."""

    is_remote = False
    is_writable = True

    def __init__(self, path: Path) -> None:
        self.path: Any = path
        """A Path, or a URL without its secrets."""

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> str:
        """The path or URL of a file, to be used inside `access`."""
        return f"{self.path}/{name}"

    def absolute(self) -> Folder:
        return Folder(self.path.absolute())

    def with_secrets(self) -> Self:
        """One whose pickle holds all that another process needs to reach it."""
        return self

    def is_same(self, other: Folder) -> bool:
        return not other.is_remote and bool(self.path.samefile(other.path))

    def access(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds each call that is given one of its files."""
        return contextlib.nullcontext()

    def map(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item]
    ) -> Iterable[_Result]:
        """For a function that waits for storage: in turn on a disk, and all at once on a server."""
        return map(function, items)

    def open(self, name: str) -> File:
        with self.access():
            return File(self / name)

    def has(self, name: str) -> bool:
        return bool((self.path / name).exists())

    def names(self) -> list[str]:
        """A missing folder has none."""
        try:
            return [path.name for path in self.path.iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def remove(self, names: Iterable[str]) -> None:
        """A missing file is no failure."""
        with self.access():
            list(self.map(lambda name: _objects.remove(self / name), names))


class RemoteFolder(Folder):
    """One on a server. An open file there does not outlast its replacement or deletion."""

    is_remote = True

    def __init__(self, access: Access) -> None:
        self._access = access
        url = access.url
        self.is_writable = url.lower().startswith("s3:")
        # A query may hold a token for the whole folder. A bucket's keys are literal, ? included.
        self._is_literal = not _WEB_URL.match(url)
        if not self._is_literal:
            base = re.split("[?#]", url)[0]
        else:
            has_query = "?" in url and not _native.redact(url).endswith(url[url.rfind("?") :])
            base = url.rpartition("?")[0] if has_query else url
        self._base, self._query = base.rstrip("/"), url[len(base) :]
        self.path = _native.redact(self._base)

    def __truediv__(self, name: str) -> str:
        return f"{self._base}/{name if self._is_literal else urllib.parse.quote(name)}{self._query}"

    def absolute(self) -> Folder:
        return self

    def with_secrets(self) -> Self:
        return type(self)(self._access.with_secrets())

    @property
    def can_list(self) -> bool:
        return not _PLAIN_WEB_URL.match(f"{self.path}/")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._access,)

    def is_same(self, other: Folder) -> bool:
        return (
            isinstance(other, RemoteFolder)
            and self / "" == other / ""
            and self._access.server() == other._access.server()
        )

    def access(self) -> contextlib.AbstractContextManager[None]:
        return self._access.use()

    def map(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item]
    ) -> Iterable[_Result]:
        return map_at_once(function, list(items))

    def has(self, name: str) -> bool:
        """To keys that may not list, S3 says of a missing object that it is forbidden."""
        try:
            self.open(name).close()
        except (FileNotFoundError, PermissionError):
            return False
        return True

    def entries(self, below: str = "", *, deep: bool = False) -> list[_objects.Entry]:
        """Those of a folder below it. A missing one has none."""
        try:
            with self.access():
                return _objects.list_files(self / (f"{below}/" if below else ""), deep=deep)
        except OSError as error:
            if is_missing(error):
                return []
            raise

    def names(self) -> list[str]:
        return [entry.name for entry in self.entries() if not entry.is_folder]
