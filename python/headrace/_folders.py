"""For the calls that take only a local folder, and must not make one that is named like a URL."""

import os
import re
from pathlib import Path

from headrace import _native

# pathlib turns the two slashes into one.
_SCHEME = re.compile(r"([^/]{2,}:)/")


def is_local(path: str | os.PathLike[str]) -> bool:
    text = os.fspath(path)
    scheme = _SCHEME.match(text)
    return "://" not in text and (scheme is None or Path(scheme[1]).is_dir())


def local_folder(path: str | os.PathLike[str]) -> Path:
    if not is_local(path):
        raise ValueError(f"{_native.redact(os.fspath(path))!r} is a URL, and a folder is needed")
    return Path(path)
