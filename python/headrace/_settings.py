"""Settings for the process, and overrides for a thread or task."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from headrace import _native

current_override: ContextVar[_native.OverrideHandle | None] = ContextVar(
    "headrace.override", default=None
)


def _from_text(text: str) -> str | int | bool:
    if text in ("true", "false"):
        return text == "true"
    return int(text) if text.isdigit() else text


def settings() -> dict[str, str | int | bool]:
    """Return the settings that a request made here would use. Sizes are in bytes."""
    texts = _native.get_settings(current_override.get())
    return {name: _from_text(text) for name, text in texts.items()}


def configure(**values: str | int | bool) -> None:
    """Change settings for the process. A bad one raises ValueError, and none is changed."""
    for name, value in values.items():
        _native.check_setting(name, str(value))
    for name, value in values.items():
        _native.configure(name, str(value))


@contextlib.contextmanager
def override(**values: str | int | bool) -> Iterator[None]:
    """Change settings for this thread or asyncio task, inside a `with` block.

    Raises ValueError for a bad value, or a setting that only the process can have.
    """
    combined = current_override.get()
    for name, value in values.items():
        combined = _native.extend_override(combined, name, str(value))
    token = current_override.set(combined)
    try:
        yield
    finally:
        current_override.reset(token)


def staging_in_use() -> int:
    """Return the bytes of staging memory that the process holds."""
    return _native.staging_in_use()
