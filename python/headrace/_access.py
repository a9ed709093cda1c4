"""A URL with the options of a `remote` block, and how much of them a pickle takes along."""

from __future__ import annotations

import collections
import contextlib
import functools
import pickle
import re
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace import _native
from headrace._remote import Block, current_blocks, current_remote, extend

_ADDRESSES = {"account_name", "configured_endpoint", "endpoint", "gcs_endpoint", "profile"}
# Any option or header that is not named here counts as a secret.
_PUBLIC_OPTIONS = _ADDRESSES | {
    "addressing_style",
    "anonymous",
    "ca_file",
    "cache_dir",
    "region",
    "requester_pays",
    "user_project",
}
_PUBLIC_HEADER = re.compile(r"user-agent|x-amz-(?!.*(customer-key|token)).*", re.IGNORECASE)
# The secrets that another process can do without, since it has keys of its own.
_KEYS = {"access_key_id", "secret_access_key", "session_token", "account_key", "sas_token", "token"}

_by_token: weakref.WeakValueDictionary[str, Access] = weakref.WeakValueDictionary()
# A cluster of this process's threads loads a pickle later, when its tasks' owner may be gone.
_submitted: collections.deque[Access] = collections.deque(maxlen=256)


def _without_secrets(block: Block) -> Block:
    return Block(
        [pair for pair in block.pairs if pair[0] in _PUBLIC_OPTIONS],
        [pair for pair in block.headers if pair[1] is None or _PUBLIC_HEADER.fullmatch(pair[0])],
        None,
        [],
    )


def _has_only_keys_for_secrets(block: Block) -> bool:
    names = {name for name, _ in block.pairs}
    return names <= _PUBLIC_OPTIONS | _KEYS and _without_secrets(block).headers == block.headers


def _or_its_answer(callback: Callable[[], Any]) -> Callable[[], Any]:
    """One that cannot be pickled, such as a lambda, leaves the keys that it has now."""
    try:
        pickle.dumps(callback)
    except Exception:
        return functools.partial(tuple, callback())
    return callback


def _picklable(block: Block) -> Block:
    return block._replace(
        fetch=block.fetch and _or_its_answer(block.fetch),
        token_sources=[(name, _or_its_answer(source)) for name, source in block.token_sources],
    )


class Access:
    """It never changes. Its pickle has no secret, unless it comes from `with_secrets`.

    A pickle without them gives the same Access in this process, and in another one that relies on
    that process's own keys. Loading it there fails if it lacks more than keys: a server may say
    that a file is missing when it means that it is private.
    """

    def __init__(self, url: str = "", blocks: Sequence[Block] = ()) -> None:
        """`blocks` go on top of the caller's. Without a URL, its pickle always loads."""
        self.url = url
        self._blocks = [*current_blocks.get(), *blocks]
        self._remote = functools.reduce(extend, blocks, current_remote.get())
        self._pickles_secrets = False
        self._token = uuid.uuid4().hex

    def with_secrets(self) -> Access:
        twin = object.__new__(Access)
        vars(twin).update(vars(self), _pickles_secrets=True)
        return twin

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        """Stands for its block. One that was made outside any takes the caller's."""
        remote = current_remote.set(self._remote or current_remote.get())
        blocks = current_blocks.set(tuple(self._blocks) if self._remote else current_blocks.get())
        try:
            yield
        finally:
            current_blocks.reset(blocks)
            current_remote.reset(remote)

    def server(self) -> dict[str, str | None]:
        """The options that choose which server the URL is on."""
        pairs = (pair for block in self._blocks for pair in block.pairs)
        return {name: value for name, value in pairs if name in {*_ADDRESSES, "connection_string"}}

    def __reduce__(self) -> tuple[Any, ...]:
        blocks = self._blocks
        if self._pickles_secrets:
            return _load_whole, (self.url, list(map(_picklable, blocks)))
        url, public = _native.redact(self.url), list(map(_without_secrets, blocks))
        if (url, public) == (self.url, blocks):
            return Access, (url, public)
        _by_token[self._token] = self
        lacks_only_keys = url == self.url and all(map(_has_only_keys_for_secrets, blocks))
        return _load_public, (self._token, url, public if lacks_only_keys or not url else None)


class TaskAccess(Access):
    """For tasks. In another process they take all options from its environment, unless `travels`.

    Even a public option may be wrong there, such as a profile, a path or a tunnel's endpoint.
    """

    def __init__(self, *, travels: bool) -> None:
        super().__init__()
        self._pickles_secrets = travels

    def __reduce__(self) -> tuple[Any, ...]:
        if self._pickles_secrets or not self._blocks:
            return super().__reduce__()
        if self._token not in _by_token:
            _by_token[self._token] = self
            _submitted.append(self)
        return _load_public, (self._token, "", [])


def _load_whole(url: str, blocks: list[Block]) -> Access:
    return Access(url, blocks).with_secrets()


def _load_public(token: str, url: str, blocks: list[Block] | None) -> Access:
    if (original := _by_token.get(token)) is not None:
        return original
    if blocks is None:
        raise pickle.UnpicklingError(
            f"{url!r} was pickled without a password, query, header or connection string that it "
            "needs; make its store in this process, or a Zarr store with pickle_secrets=True"
        )
    return Access(url, blocks)
