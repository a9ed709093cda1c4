"""Finds the tokens for Google and Azure in the option `credentials`, and keeps each to its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

from headrace._keys import Answer, Keys, answer, failure, running

# How the access tokens of Google, Microsoft Entra and the Hugging Face hub start.
_ISSUERS = {"ya29.": "gs", "eyJ0eXAiOiJKV1Qi": "azure", "hf_": "hub"}

# With an access key, the C library sends nothing of an answer, and turns to the environment.
_ANOTHER_SERVICES = Keys("withheld", "withheld")


class _TokenFunction:
    """A function that may give S3's keys or a token, and does not say whose.

    A token that does not show its issuer belongs to the first service that asks.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function
        self._askers: list[str] = []

    def fetch(self, service: str) -> Keys | None:
        token = self._function()
        if token is None:
            return None
        if isinstance(token, Mapping | tuple | list):
            return _ANOTHER_SERVICES
        if not isinstance(token, str):
            raise TypeError(f"it must return a token as a str, not a {type(token).__name__}")
        if service not in self._askers:
            self._askers.append(service)
        issuers = (issuer for start, issuer in _ISSUERS.items() if token.startswith(start))
        is_its_own = next(issuers, self._askers[0]) == service
        return Keys(session_token=token.strip()) if is_its_own else _ANOTHER_SERVICES


def _ask(fetch: Callable[[], Keys | None]) -> Answer:
    try:
        with running.fetch():
            return answer(fetch())
    except Exception as error:
        return failure(f"the option credentials raised {type(error).__name__}: {error}")


def sources_in(credentials: object) -> list[tuple[str, Callable[[], tuple[object, ...]]]]:
    """Each service that it may be meant for, with a callback for the C library."""
    fetches: dict[str, Callable[[], Keys | None]] = {}
    if hasattr(credentials, "before_request"):
        from headrace._keys import google

        fetches = {"gs": google.TokenSource(credentials)}
    elif hasattr(credentials, "get_token") or hasattr(credentials, "get_token_info"):
        from headrace._keys import azure

        fetches = {"azure": functools.partial(azure.token_of, credentials)}
    elif callable(credentials) and not hasattr(credentials, "get_credentials"):
        function = _TokenFunction(credentials)
        fetches = {name: functools.partial(function.fetch, name) for name in ("gs", "azure")}
    return [(service, functools.partial(_ask, fetch)) for service, fetch in fetches.items()]
