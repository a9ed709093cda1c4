"""Who is using a checkpoint's folder, and which of its files nobody needs any more."""

from __future__ import annotations

import contextlib
import errno
import json
import logging
import os
import random
import time
from pathlib import Path

from headrace import _native
from headrace._dcp import manifest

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


def lease_for_saving(folder: Path) -> _native.LeaseHandle:
    """While it lives, no file that the save may have written is deleted."""
    return _native.take_lease(os.fspath(folder / _SAVING), 0)


def lease_for_loading(folder: Path, is_alone: bool) -> _native.LeaseHandle | None:
    """While it lives, no file is deleted. None if the folder cannot be written.

    A load of a single rank needs one only where its open files would not outlast their deletion.
    """
    flags = _FOR_READING | (_IF_SHARED if is_alone else 0)
    try:
        return _native.take_lease(os.fspath(folder / _LOADING), flags)
    except OSError:
        return None


def lock_for_committing(folder: Path) -> _native.LeaseHandle:
    """While it lives, no other save replaces the manifest."""
    while True:
        try:
            return _native.take_lease(os.fspath(folder / _COMMITTING), _EXCLUSIVE)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
        time.sleep(random.SystemRandom().uniform(0, 0.05))


def narrowest_rank_file(folder: Path) -> Path | None:
    """The one whose permissions a new rank's file takes."""
    modes = {}
    for path in folder.glob("rank*"):
        with contextlib.suppress(FileNotFoundError):
            if manifest.is_file_name(path.name):
                modes[path] = path.stat().st_mode & 0o077
            if len(modes) == _SAMPLED_FILES:
                break
    return min(modes, key=lambda path: modes[path].bit_count(), default=None)


def _named_by_others(path: Path) -> set[str]:
    """The files that a copy of a manifest, or an index of safetensors, names."""
    with contextlib.suppress(FileNotFoundError, IsADirectoryError, ValueError):
        if "manifest" in path.name or path.suffix == ".headrace":
            return manifest.files_named_by(path)
    with contextlib.suppress(FileNotFoundError, AttributeError, LookupError, TypeError, ValueError):
        # Another user's private JSON is no reason to keep files, unless it is named as an index.
        is_json = path.suffix == ".json" and path.is_file()
        if is_json and (os.access(path, os.R_OK) or "index" in path.name):
            shards = json.loads(path.read_bytes())["weight_map"].values()
            return {os.path.normpath(shard) for shard in shards}
    return set()


def _needless(folder: Path, own: set[str], takes_others: bool) -> set[str]:
    # In this order, a file is in use only if a lease is counted or the manifest read names it.
    paths = list(folder.iterdir())
    files = {path.name for path in paths if manifest.is_file_name(path.name)}
    if not takes_others or _native.count_leases(os.fspath(folder / _SAVING), None, None) > 0:
        files &= own
    try:
        files -= manifest.files_named_by(folder / manifest.NAME)
    except FileNotFoundError:
        # Where a mount cannot rename, a save that died in its commit has left only its draft.
        for draft in folder.glob(".headrace-*.tmp"):
            with contextlib.suppress(FileNotFoundError, IsADirectoryError, ValueError):
                files -= manifest.files_named_by(draft)
    for path in paths:
        if files and path.name != manifest.NAME:
            files -= _named_by_others(path)
    return set() if _native.count_leases(os.fspath(folder / _LOADING), None, None) > 0 else files


def reclaim(folder: Path, own: set[str], *, takes_others: bool = True) -> list[str]:
    """Delete the ranks' files that nobody needs, and return sentences on what went wrong.

    `own` are those that this save has written or replaced. Only they may go while another runs.
    """
    try:
        for name in _needless(folder, own, takes_others):
            (folder / name).unlink(missing_ok=True)
    except (OSError, ValueError) as error:
        sentence = f"Files that are no longer needed could not be deleted: {error}."
        logging.getLogger("headrace").warning("%s", sentence)
        return [sentence]
    return []
