"""Describes arrays to the C library, and has it save them."""

# pathlib drops a final slash and spoils URLs, which changes what a path means.
# ruff: noqa: PTH112, PTH114, PTH115, PTH116, PTH118, PTH120, PTH123, PTH208

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import stat
from collections.abc import Mapping
from typing import Any

from headrace import _native
from headrace._errors import Declined
from headrace._file_list import Path
from headrace._log import follow_level
from headrace._memory import about_file
from headrace._remote import current_remote
from headrace._report import Report
from headrace._request import Request
from headrace._settings import current_override
from headrace._tensors.arrays import form_of, locate_values
from headrace._tensors.checkpoint import SAFETENSORS
from headrace._tensors.dtypes import format_form
from headrace._tensors.progress import Meter, Progress

# The flags of hr_contents.
NO_SYNC = 1
MAKE_FOLDERS = 2
NO_REPLACE = 4
NO_SNAPSHOT = 8
ONE_FILE = 16
LEAST_PADDING = 32
OWNER_ONLY = 64
COMPRESS = 128
UNDER_LEASE = 256

_MAX_LINKS = 40  # as in Linux


def stock_destination(path: Path) -> str:
    """The file that opening `path` would write to, for a save that stands in for such a write.

    Raises Declined where replacing that file is not the same as writing to it.
    """
    name = os.fsdecode(path)
    try:
        # Before the links are read, so that the kernel can refuse to follow them.
        _check_replaceable(name)
        name = _follow_links(name)
    except (OSError, ValueError) as error:
        raise Declined(
            f"the path cannot be followed: {getattr(error, 'strerror', error)}"
        ) from None
    if _native.is_url(name):
        raise Declined("the path looks like a URL")
    folder, file = os.path.split(name)
    if not file or not os.path.isdir(folder or "."):
        raise Declined("the path names no file in a folder that exists")
    if not os.access(folder or ".", os.R_OK | os.W_OK | os.X_OK, effective_ids=True):
        raise Declined("no file may be created in the folder, or it may not be listed")
    return name


def check_not_held(path: str) -> None:
    """Declines if a descriptor seems to await the save, as a NamedTemporaryFile's does.

    A save by name must show through that, which a replacement would not.
    """
    try:
        status = os.stat(path)
        descriptors = map(int, os.listdir("/proc/self/fd"))
    except (OSError, ValueError):
        return
    # Where a mount cannot tell, an empty file at least has nothing to lose.
    if stat.S_ISREG(status.st_mode) and status.st_size == 0 and not _has_no_writer(path):
        raise Declined("the file is empty, and some process may have it open for writing")
    for each in descriptors:
        with contextlib.suppress(OSError):  # it has been closed since
            is_same = os.path.samestat(status, os.fstat(each))
            if is_same and fcntl.fcntl(each, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                raise Declined("the program has the file open for writing")


def _has_no_writer(path: str) -> bool:
    """Linux grants a read lease only if no process has the file open for writing."""
    try:
        with open(path, "rb") as file:
            # The usual signal for a broken lease would end the process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return False
    return True


def _check_replaceable(name: str) -> None:
    try:
        status = os.stat(name)
    except FileNotFoundError:
        return
    if not stat.S_ISREG(status.st_mode):
        raise Declined("the path is not a regular file")
    if not os.access(name, os.W_OK, effective_ids=True):
        raise Declined("the file may not be written")
    if status.st_nlink > 1:
        raise Declined("the file has other hard links, which would keep the old contents")
    if os.geteuid() not in (0, status.st_uid):
        raise Declined("the file is another user's, and a new one would not be")


def _follow_links(name: str) -> str:
    """Only those of the last component. The kernel follows the folder's."""
    for _ in range(_MAX_LINKS + 1):
        folder = os.path.dirname(name)
        if (os.path.realpath(folder) + "/").startswith(("/proc/", "/sys/")):
            raise Declined("the path leads to an open descriptor, or another file of the kernel's")
        if not os.path.islink(name):
            return name
        name = os.path.join(folder, os.readlink(name))
    raise Declined("the path has too many symbolic links")


def _encode(text: object, what: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {text!r}")
    try:
        return text.encode().replace(b"\0", b"\xc0\x80")
    except UnicodeEncodeError:
        raise ValueError(f"{what} is not valid Unicode: {text!r}") from None


def describe(name: object, array: Any) -> _native._Tensor:
    encoded = _encode(name, "a tensor's name")
    try:
        return encoded, *format_form(*form_of(array)), 0, None, locate_values(array)
    except (TypeError, ValueError) as error:
        raise type(error)(f"tensor {name!r}: {error}" if name else error) from None


class Save:
    """What is to be saved, and where. It keeps the arrays alive."""

    def __init__(self, path: Path, file_format: int, flags: int, max_shard_size: int = 0) -> None:
        follow_level()
        self._target = os.fspath(path)
        self.path = _native.redact(self._target)
        self.tensors: tuple[_native._Tensor, ...] = ()
        self.permissions_like: Path | None = None
        self.metadata: tuple[tuple[bytes, bytes], ...] | None = None
        self._format = file_format
        self._flags = flags
        self._max_shard_size = max_shard_size

    @classmethod
    def of_safetensors(
        cls,
        tensors: Mapping[str, Any],
        path: Path,
        metadata: Mapping[str, str] | None,
        flags: int,
        max_shard_size: int = 0,
    ) -> Save:
        if not isinstance(tensors, Mapping):
            raise TypeError(f"the tensors must be a dict, not a {type(tensors).__name__}")
        save = cls(path, SAFETENSORS, flags, max_shard_size)
        try:
            save.tensors = tuple(describe(name, array) for name, array in tensors.items())
            if not isinstance(metadata, Mapping | None):
                raise TypeError(f"the metadata must be a dict, not a {type(metadata).__name__}")
            if metadata is not None:
                save.metadata = tuple(
                    (_encode(key, "a metadata key"), _encode(value, f"the metadata for {key!r}"))
                    for key, value in metadata.items()
                )
        except (TypeError, ValueError) as error:
            raise about_file(error, True, save.path) from None
        return save

    def run(self, progress: Progress = False) -> Report:
        with Meter(progress, sum(tensor[5][2] for tensor in self.tensors), self.path) as meter:
            return Report(*self._call(meter.callback, is_submit=False))

    def submit(self) -> Request:
        return Request(self._call(None, is_submit=True))

    def _call(self, progress: Any, is_submit: bool) -> Any:
        return _native.save(
            self._target,
            self._format,
            self.tensors,
            self.metadata,
            self._max_shard_size,
            self._flags,
            None if self.permissions_like is None else os.fsencode(self.permissions_like),
            current_override.get(),
            current_remote.get(),
            progress,
            is_submit,
        )
