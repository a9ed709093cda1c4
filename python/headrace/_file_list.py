"""Reading many files into one buffer."""

import array
import os
from collections.abc import Iterable

from headrace import _native
from headrace._log import follow_level
from headrace._memory import locate
from headrace._objects import Path as Path
from headrace._objects import find_files
from headrace._remote import current_remote
from headrace._report import FilesReport
from headrace._settings import current_override


def read_files(
    paths: Iterable[Path] | Path, buf: object, *, skip_missing: bool = False, stream: object = None
) -> FilesReport:
    """Read whole files into `buf`, one after the other, opening and reading them in parallel.

    The items of a list are taken literally. A lone path or URL stands for the files that
    find_files gives, and the report has their `paths`.
    A missing file raises FileNotFoundError with its name, unless `skip_missing` lists it in the
    report instead. That, or a buffer that is too small, is found before anything moves.
    Thread-safe. Otherwise it raises what File.read_into does.
    """
    if isinstance(paths, str | bytes | os.PathLike):
        found = [entry.path for entry in find_files(paths)]
        report = read_files(found, buf, skip_missing=skip_missing, stream=stream)
        report.paths = [os.fsdecode(_native.redact(path)) for path in found]
        return report
    follow_level()
    given = tuple(paths)
    names = tuple(os.fspath(path) for path in given)
    region = locate(buf, False, stream, f"{len(given)} files")
    offsets, sizes = (array.array("q", [0]) * len(given) for _ in range(2))
    addresses = offsets.buffer_info()[0], sizes.buffer_info()[0]
    context = current_override.get(), current_remote.get()
    fields = _native.read_files(names, region, skip_missing, *addresses, *context)
    report = FilesReport(*fields, offsets.tolist(), sizes.tolist(), [])
    if skip_missing:
        for path, name, size in zip(given, names, sizes, strict=True):
            if size < 0:
                shown = _native.redact(name)
                report.skipped.append(path if shown == name else shown)
        report.sizes = [max(size, 0) for size in sizes]
    return report
