"""Nsight Systems. Headrace's ranges show there without a plugin."""

import sys
from pathlib import Path


def nsys_plugin_search_dir() -> str:
    """Return the folder in which conda installs KvikIO's plugins. It may not exist."""
    return str(Path(sys.prefix, "share", "kvikio", "nsys-plugins"))
