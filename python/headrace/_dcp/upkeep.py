"""Who is using a checkpoint's folder, and which of its files nobody needs any more."""

from __future__ import annotations

import contextlib
import errno
import json
import logging
import os
import random
import threading
import time
from pathlib import Path

from headrace import _native
from headrace._dcp import manifest
from headrace._folders import Folder
from headrace._remote import current_remote
from headrace._settings import current_override
from headrace._stream import stream_of

# What the leases are taken on. No file has these names.
_SAVING = "saving"
_COMMITTING = "committing"
_LOADING = "loading"

# The flags of hr_lease_take.
_FOR_READING = 1
_IF_SHARED = 2
_EXCLUSIVE = 4

# Each rank looks at this many, so that a job of thousands does not stat millions.
_SAMPLED_FILES = 64
# In seconds: a lease's term, which no request outlasts.
_LINGERING = 20 * 60


def _take(folder: Folder, name: str, flags: int) -> _native.LeaseHandle:
    with folder.access():
        return _native.take_lease(
            folder / name, flags, current_override.get(), current_remote.get()
        )


def _is_leased(folder: Folder, name: str) -> bool:
    with folder.access():
        return _native.count_leases(folder / name, current_override.get(), current_remote.get()) > 0


def lease_for_saving(folder: Folder) -> _native.LeaseHandle:
    """While it lives, no file that the save may have written is deleted."""
    return _take(folder, _SAVING, 0)


def linger(lease: _native.LeaseHandle | None) -> None:
    """Keep it for as long as a request that was not answered may still take effect."""
    timer = threading.Timer(_LINGERING, id, [lease])
    timer.daemon = True
    with contextlib.suppress(RuntimeError):  # Python is exiting
        timer.start()


def lease_for_loading(folder: Folder, is_alone: bool) -> _native.LeaseHandle | None:
    """While it lives, no file is deleted. None if the folder cannot be written.

    A load of a single rank needs one only where its open files would not outlast their deletion.
    """
    try:
        return _take(folder, _LOADING, _FOR_READING | (_IF_SHARED if is_alone else 0))
    except OSError:
        return None


def lock_for_committing(folder: Folder) -> _native.LeaseHandle:
    """While it lives, no other save replaces the manifest."""
    while True:
        started = time.monotonic()
        try:
            return _take(folder, _COMMITTING, _EXCLUSIVE)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
        # Two tries that overlap both fail, so the pause must outlast one.
        longest = max(0.05, 4 * (time.monotonic() - started))
        time.sleep(random.SystemRandom().uniform(0, longest))


def narrowest_rank_file(folder: Folder) -> Path | None:
    """The one whose permissions a new rank's file takes."""
    modes: dict[Path, int] = {}
    for path in () if folder.is_remote else folder.path.glob("rank*"):
        with contextlib.suppress(FileNotFoundError):
            if manifest.is_file_name(path.name):
                modes[path] = path.stat().st_mode & 0o077
            if len(modes) == _SAMPLED_FILES:
                break
    return min(modes, key=lambda path: modes[path].bit_count(), default=None)


def _named_by_copy(folder: Folder, name: str) -> set[str] | None:
    """None unless the file is a manifest."""
    with contextlib.suppress(FileNotFoundError, IsADirectoryError, ValueError):
        return manifest.summary(folder, name)[0]
    return None


def _named_by_index(folder: Folder, name: str) -> set[str]:
    if not folder.is_remote and not (folder.path / name).is_file():
        return set()
    try:
        with stream_of(folder.open(name)) as text:
            return {os.path.normpath(shard) for shard in json.load(text)["weight_map"].values()}
    except PermissionError:
        # Another user's private JSON is no reason to keep files, unless it is named as an index.
        if "index" in name:
            raise
    except (FileNotFoundError, AttributeError, LookupError, TypeError, ValueError):
        pass
    return set()


def _may_be_copy(name: str) -> bool:
    return name != manifest.NAME and ("manifest" in name or name.endswith(".headrace"))


def _named_by_others(folder: Folder, names: list[str]) -> set[str]:
    """The files that copies of a manifest, or indexes of safetensors, name."""

    def named_by(name: str) -> set[str]:
        if _may_be_copy(name) and (files := _named_by_copy(folder, name)) is not None:
            return files
        return _named_by_index(folder, name) if name.endswith(".json") else set()

    others = [name for name in names if _may_be_copy(name) or name.endswith(".json")]
    return set().union(*folder.map(named_by, others))


def _needless(folder: Folder, own: set[str], takes_others: bool) -> set[str]:
    # In this order, a file is in use only if a lease is counted or the manifest read names it.
    names = folder.names()
    if not names:
        return set()
    files = set(filter(manifest.is_file_name, names))
    if not takes_others or _is_leased(folder, _SAVING):
        files &= own
    try:
        files -= manifest.summary(folder)[0]
    except FileNotFoundError:
        # Where a mount cannot rename, a save that died in its commit has left only its draft.
        for name in names:
            if name.startswith(".headrace-") and name.endswith(".tmp"):
                files -= _named_by_copy(folder, name) or set()
    if files:
        files -= _named_by_others(folder, names)
    return set() if _is_leased(folder, _LOADING) else files


def reclaim(folder: Folder, own: set[str], *, takes_others: bool = True) -> list[str]:
    """Delete the ranks' files that nobody needs, and return sentences on what went wrong.

    `own` are those that this save has written or replaced. Only they may go while another runs.
    """
    try:
        folder.remove(_needless(folder, own, takes_others))
    except (OSError, ValueError) as error:
        sentence = f"Files that are no longer needed could not be deleted: {error}."
        logging.getLogger("headrace").warning("%s", sentence)
        return [sentence]
    return []


def reclaim_leftovers(folder: Folder) -> None:
    """Delete what dead saves have left, in a bucket the parts of their uploads too."""
    reclaim(folder, set())
    # That needs a permission of its own.
    with contextlib.suppress(OSError), folder.access():
        context = current_override.get(), current_remote.get()
        _native.abort_uploads(folder / _SAVING, manifest.FILE_PATTERN, *context)
