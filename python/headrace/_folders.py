"""For the calls that take only a local folder, and must not make one that is named like a URL."""

import os
import re
from pathlib import Path

from headrace import _native

# pathlib turns the two slashes into one.
_URL = re.compile(r".*://|(https?|s3a?|s?webhdfs|gs|hf|az|abfss?):/", re.IGNORECASE)


def is_local(path: str | os.PathLike[str]) -> bool:
    return _URL.match(os.fspath(path)) is None


def local_folder(path: str | os.PathLike[str]) -> Path:
    if not is_local(path):
        raise ValueError(f"{_native.redact(os.fspath(path))!r} is a URL, and a folder is needed")
    return Path(path)
