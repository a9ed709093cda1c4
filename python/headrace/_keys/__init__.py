"""The process's key provider, which asks each service's own library.

A service's module has `fetch(name) -> Keys | None`, where None means that nothing is configured and
an exception is a failure. It is imported when first needed, and called on a thread of the C
library, which keeps the keys and decides when to renew them.
"""

from __future__ import annotations

import importlib
import os
from typing import NamedTuple

from headrace._keys import running

_MODULES = {"s3": "aws", "gs": "google", "azure": "azure"}

# What hr_credentials has room for.
_MAX_FAILURE = 255


class Keys(NamedTuple):
    """A bearer token is `session_token` alone."""

    access_key_id: str | None = None
    secret_access_key: str | None = None
    session_token: str | None = None
    expires_at: float | None = None
    """In seconds since 1970."""
    region: str | None = None


class Answer(NamedTuple):
    """As hr_credentials holds it."""

    has_succeeded: bool
    expires_at: int = 0
    access_key_id: bytes = b""
    secret_access_key: bytes = b""
    session_token: bytes = b""
    region: bytes = b""
    failure: bytes = b""


class CannotLookError(Exception):
    """Counts as finding nothing, unless the C library has seen that a role is configured."""


def answer(keys: Keys | None) -> Answer:
    keys = keys or Keys()
    texts = [(text or "").encode() for text in (*keys[:3], keys.region)]
    if any(b"\0" in text for text in texts):
        return failure("a key has a control character")
    return Answer(True, int(keys.expires_at or 0), *texts)


def failure(cause: str) -> Answer:
    line = " ".join("".join(c if c.isprintable() else " " for c in cause).split())
    return Answer(False, failure=line.encode()[:_MAX_FAILURE].decode(errors="ignore").encode())


def provide(service: str, name: bytes | None, region: bytes | None) -> Answer:
    """Answers an hr_key_request. Only S3's can have a region."""
    arguments = [None if name is None else os.fsdecode(name)]
    arguments += [os.fsdecode(region)] if region else []
    try:
        with running.fetch():
            module = importlib.import_module(f"{__name__}.{_MODULES[service]}")
            return answer(module.fetch(*arguments))
    except CannotLookError as error:
        return failure(str(error))._replace(has_succeeded=True)
    except Exception as error:
        return failure(str(error) or type(error).__name__)
