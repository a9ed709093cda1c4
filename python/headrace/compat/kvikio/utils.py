"""A server for tests, and some decorators."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

if TYPE_CHECKING:
    from http.server import BaseHTTPRequestHandler

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class LocalHttpServer:
    """Serves a folder on loopback during a `with` block, at `url`, or `ip` and `port`.

    It runs on threads, for at most `max_lifetime` seconds. A `handler` of the caller's is given
    `handler_options` and `directory` as keywords.
    """

    def __init__(
        self,
        root_path: str | os.PathLike[str],
        range_support: bool = True,
        max_lifetime: int = 120,
        handler: type[BaseHTTPRequestHandler] | None = None,
        handler_options: dict[str, Any] | None = None,
    ) -> None:
        self.root_path = root_path
        self.range_support = range_support
        self.max_lifetime = max_lifetime
        self.handler = handler
        self.handler_options = handler_options or {}

    def __enter__(self) -> Self:
        # Imported here, since it imports http.server, which is slow.
        from ._http_server import FileHandler, RangeHandler, Server

        handler = self.handler or (RangeHandler if self.range_support else FileHandler)
        options: dict[str, Any] = self.handler_options | {"directory": self.root_path}
        self._server = Server(functools.partial(handler, **options), self.max_lifetime)
        self.ip, self.port = self._server.socket.getsockname()
        self.url = f"http://{self.ip}:{self.port}"
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.stop()


def call_once(func: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Decorate a function so that, once it has returned, every call gives that result."""
    lock = threading.RLock()
    results: list[_Result] = []

    @functools.wraps(func)
    def once(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with lock:
            if not results:
                results.append(func(*args, **kwargs))
        return results[0]

    return once


def kvikio_deprecation_notice(
    msg: str = "This function is deprecated.", *, since: str
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Decorate a function so that its docstring, and a FutureWarning at each call, give `msg`."""

    def decorate(func: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(func)
        def warning(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
            warnings.warn(msg, FutureWarning, stacklevel=2)
            return func(*args, **kwargs)

        warning.__doc__ = f".. deprecated:: {since} {msg}\n\n{func.__doc__ or ''}"
        return warning

    return decorate


def kvikio_deprecate_module(msg: str = "", *, since: str) -> None:
    """Give a FutureWarning about the calling module."""
    warnings.warn(f"This module is deprecated since {since}. {msg}", FutureWarning, stacklevel=2)
