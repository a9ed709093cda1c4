"""Registering memory for GPUDirect Storage."""

from __future__ import annotations

from typing import Self

from headrace import _native
from headrace._log import follow_level
from headrace._memory import locate_memory
from headrace._settings import current_override


class Registration:
    """Keeps a buffer alive and registered until it is closed or dropped. Thread-safe."""

    __slots__ = ("__weakref__", "_handle")

    def __init__(self, handle: _native.RegistrationHandle | None) -> None:
        self._handle = handle

    def close(self) -> None:
        """End it, once no transfer is using it. A second close does nothing."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def register(buf: object) -> Registration:
    """Let storage reach a GPU buffer directly, rather than through cuFile's own GPU buffer.

    It is slow and takes BAR1 space, so it suits a buffer that is used again and again. It has no
    effect on host memory or where cuFile is not used. Thread-safe. Raises Error if cuFile refuses.
    """
    follow_level()
    owner, address, nbytes, _ = locate_memory(buf)
    return Registration(_native.register_memory(owner, address, nbytes, current_override.get()))
