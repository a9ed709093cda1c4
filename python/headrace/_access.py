"""A URL with the options of a `remote` block, and how much of them a pickle takes along."""

from __future__ import annotations

import contextlib
import functools
import pickle
import re
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from headrace import _native
from headrace._remote import current_remote

_Pairs = list[tuple[str, str | None]]

_SERVER_OPTIONS = {"endpoint", "configured_endpoint", "profile"}
# Any option or header that is not named here counts as a secret.
_PUBLIC_OPTIONS = _SERVER_OPTIONS | {
    "addressing_style",
    "anonymous",
    "ca_file",
    "cache_dir",
    "region",
}
_PUBLIC_HEADER = re.compile(r"user-agent|x-amz-(?!.*(customer-key|token)).*", re.IGNORECASE)
# The secrets that another process can do without, since it has keys of its own.
_KEYS = {"access_key_id", "secret_access_key", "session_token"}

_by_token: weakref.WeakValueDictionary[str, Access] = weakref.WeakValueDictionary()


class _Block(NamedTuple):
    """What one `remote` block has added to those around it."""

    options: _Pairs
    headers: _Pairs
    callback: Callable[[], Any] | None

    def without_secrets(self) -> _Block:
        return _Block(
            [pair for pair in self.options if pair[0] in _PUBLIC_OPTIONS],
            [pair for pair in self.headers if pair[1] is None or _PUBLIC_HEADER.fullmatch(pair[0])],
            None,
        )

    def has_only_keys_for_secrets(self) -> bool:
        names = {name for name, _ in self.options}
        return names <= _PUBLIC_OPTIONS | _KEYS and self.without_secrets().headers == self.headers

    def picklable(self) -> _Block:
        """A callback that cannot be pickled, such as a session's, leaves the keys that it has."""
        if self.callback is not None:
            try:
                pickle.dumps(self.callback)
            except Exception:
                return self._replace(callback=functools.partial(tuple, self.callback()))
        return self


class Access:
    """It never changes. Its pickle has no secret, unless it comes from `with_secrets`.

    Such a pickle gives the same Access in this process, and in another one that relies on that
    process's own keys. Loading it there fails if it lacks more than keys: a server may say that a
    file is missing when it means that it is private.
    """

    def __init__(self, url: str = "", blocks: Iterable[_Block] = ()) -> None:
        """Without a URL it only keeps the options, and its pickle always loads."""
        self.url = url
        self.remote = current_remote.get()
        for block in blocks:
            self.remote = _native.extend_remote(self.remote, *block)
        self._pickles_secrets = False
        self._token = uuid.uuid4().hex

    def with_secrets(self) -> Access:
        twin = object.__new__(Access)
        vars(twin).update(vars(self), _pickles_secrets=True)
        return twin

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        """Stands for its block. One that was made outside any takes the caller's."""
        token = current_remote.set(self.remote or current_remote.get())
        try:
            yield
        finally:
            current_remote.reset(token)

    def server(self) -> dict[str, str | None]:
        """The options that choose which server the URL is on."""
        pairs = (pair for block in self._blocks() for pair in block.options)
        return {name: value for name, value in pairs if name in _SERVER_OPTIONS}

    def _blocks(self) -> list[_Block]:
        """From the outermost."""
        blocks, remote = [], self.remote
        while remote is not None:
            remote, *added = _native.remote_arguments(remote)
            blocks.append(_Block(*added))
        return blocks[::-1]

    def __reduce__(self) -> tuple[Any, ...]:
        blocks = self._blocks()
        if self._pickles_secrets:
            return _load_whole, (self.url, [block.picklable() for block in blocks])
        url, public = _native.redact(self.url), [block.without_secrets() for block in blocks]
        if (url, public) == (self.url, blocks):
            return Access, (url, public)
        _by_token[self._token] = self
        lacks_only_keys = url == self.url and all(map(_Block.has_only_keys_for_secrets, blocks))
        return _load_public, (self._token, url, public if lacks_only_keys or not url else None)


def _load_whole(url: str, blocks: list[_Block]) -> Access:
    return Access(url, blocks).with_secrets()


def _load_public(token: str, url: str, blocks: list[_Block] | None) -> Access:
    if (original := _by_token.get(token)) is not None:
        return original
    if blocks is None:
        raise pickle.UnpicklingError(
            f"{url!r} was pickled without its password, query or headers, which may be secret; "
            "make its store in this process, or a Zarr store with pickle_secrets=True"
        )
    return Access(url, blocks)
