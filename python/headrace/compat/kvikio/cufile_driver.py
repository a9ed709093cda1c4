"""cuFile's driver. Headrace opens it when a transfer needs it, so little is left to do here."""

import ctypes
import re
from pathlib import Path
from typing import Any

from ._arguments import to_changes, to_unsigned

_VERSION_FILE = Path("/proc/driver/nvidia-fs/version")
_SIZES = ("poll_thresh_size", "max_device_cache_size", "max_pinned_memory_size")
_WRITABLE = ("poll_mode", *_SIZES)
_READ_ONLY = (
    "is_gds_available",
    "major_version",
    "minor_version",
    "allow_compat_mode",
    "per_buffer_cache_size",
)


def _gds_driver_version() -> tuple[int, int]:
    try:
        found = re.search(r"(\d+)\.(\d+)", _VERSION_FILE.read_text())
    except OSError:
        found = None
    return (int(found[1]), int(found[2])) if found else (0, 0)


def _checked(name: str, value: object) -> int:
    return to_unsigned(value, name) if name in _SIZES else bool(value)


class DriverProperties:
    """The writable ones start as cuFile's defaults, and have no effect. Sizes are in KiB."""

    poll_mode = False
    poll_thresh_size = 4
    max_device_cache_size = 128 << 10
    max_pinned_memory_size = 32 << 20
    allow_compat_mode = True
    per_buffer_cache_size = 1 << 10

    @property
    def is_gds_available(self) -> bool:
        """Whether the kernel module nvidia-fs is loaded."""
        return _gds_driver_version() != (0, 0)

    @property
    def major_version(self) -> int:
        return _gds_driver_version()[0]

    @property
    def minor_version(self) -> int:
        return _gds_driver_version()[1]

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _WRITABLE:
            raise AttributeError(f"there is no writable property named {name!r}")
        super().__setattr__(name, _checked(name, value))


properties = DriverProperties()


class ConfigContextManager:
    """Changes properties at once, and puts them back on leaving its block."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._previous = {name: get(name) for name in config}
        for name in config:
            if name in _READ_ONLY:
                raise KeyError(f"the property {name} is read-only")
        vars(properties).update({name: _checked(name, value) for name, value in config.items()})

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        vars(properties).update(self._previous)


def set(*config: Any) -> ConfigContextManager:
    """Change one property, as in `set(name, value)`, or several, as in `set({name: value})`."""
    return ConfigContextManager(to_changes(config))


def get(config_name: str) -> Any:
    """Return one of `properties`."""
    if config_name not in _WRITABLE + _READ_ONLY:
        raise KeyError(f"there is no property named {config_name!r}")
    return getattr(properties, config_name)


def libcufile_version() -> tuple[int, int]:
    """Return the major and minor version, or (0, 0) if the loader finds no libcufile 1.8+."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcufile.so.0").cuFileGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return 0, 0
    return version.value // 1000, version.value % 1000 // 10


def driver_open() -> None:
    """Do nothing."""


def driver_close() -> None:
    """Do nothing, since other transfers may be using the driver."""


def initialize() -> None:
    """Do nothing."""
