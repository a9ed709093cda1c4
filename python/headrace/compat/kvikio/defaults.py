"""Settings, for the whole process. One that is untouched leaves Headrace's own tuning on."""

import copy
from typing import Any

from . import _library, _settings, cufile_driver
from ._arguments import to_changes
from ._enums import CompatMode
from ._keys import KEYS, canonical

# KvikIO cannot restore these, so it gives no context manager for them.
_LASTING = (
    "remote_io_num_reactors",
    "remote_io_reactor_dispatch",
    "remote_io_max_concurrent_requests",
)


class ConfigContextManager:
    """Changes settings at once. Leaving its block puts them back, untouched if they were."""

    def __init__(self, config: dict[str, Any]) -> None:
        named = {canonical(name): value for name, value in config.items()}
        self._changes = {name: KEYS[name].check(value, name) for name, value in named.items()}
        self._previous = _settings.replace(self._changes, self._changes)
        self._previous_in_library = _library.exchange(self._changes)

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        _settings.replace(self._changes, self._previous)
        _library.exchange(self._previous_in_library)


def set(*config: Any) -> Any:
    """Change one setting, as in `set(name, value)`, or several, as in `set({name: value})`.

    Returns a ConfigContextManager, or None for the three settings of the remote reactors. If a
    value is refused, nothing changes.
    """
    changes = to_changes(config)
    lasting = [name for name in _LASTING if name in changes]
    if lasting and len(config) == 1:
        raise ValueError(f"{lasting[0]} must be set by itself, with set(name, value)")
    manager = ConfigContextManager(changes)
    return None if lasting else manager


def get(config_name: str) -> Any:
    """Return a setting's value, or KvikIO's default if it is untouched."""
    return copy.copy(_settings.current()[canonical(config_name)])


def is_compat_mode_preferred() -> bool:
    """Return whether the mode is ON, or is AUTO on a machine without the GDS driver."""
    mode = get("compat_mode")
    if mode is CompatMode.AUTO:
        return not cufile_driver.properties.is_gds_available
    return mode is CompatMode.ON
