"""How to reach servers."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

from headrace import _keys, _native
from headrace._keys import tokens

_native.set_key_provider(_keys.provide)

current_remote: ContextVar[_native.RemoteHandle | None] = ContextVar(
    "headrace.remote", default=None
)
# What that was made from, for other processes.
current_blocks: ContextVar[tuple[Block, ...]] = ContextVar("headrace.blocks", default=())

_KEY_NAMES = ("access_key_id", "secret_access_key", "session_token")
_AWS_ENDPOINT = re.compile(
    r"https://s3(?P<fips>-fips)?(?P<dual>\.dualstack)?(?:\.(?P<region>[^.]+))?\.amazonaws\.com(?:\.cn)?"
)


class RemoteOptions(TypedDict, total=False):
    """What a URL may need. One that is left out, or is None, comes from the environment."""

    access_key_id: str | None
    secret_access_key: str | None
    session_token: str | None
    profile: str | None
    """A profile in AWS's files."""
    credentials: object
    """A function that returns those three keys as a dict or a tuple, or a boto3 session.

    A session brings its region, its endpoint and its addressing style too. For Google and Azure
    it is a google.auth credentials object, a TokenCredential, or a function that returns a token.
    """
    account_key: str | None
    sas_token: str | None
    connection_string: str | None
    account_name: str | None
    """Azure's storage account, for a URL that names none. The three above are Azure's too."""
    anonymous: bool | None
    """Send S3, Google and Azure no credentials."""
    region: str | None
    endpoint: str | None
    """The http or https URL of an S3 server other than AWS's."""
    addressing_style: Literal["auto", "path", "virtual"] | None
    """Whether the bucket's name goes in the path or in the host's name."""
    token: str | None
    """For the Hugging Face hub alone; "" for none."""
    requester_pays: bool | None
    """Accept the charges of an S3 bucket whose requesters pay."""
    gcs_endpoint: str | None
    """The http or https URL of Google Cloud Storage, such as a private endpoint's."""
    user_project: str | None
    """The Google project that pays for a requester-pays bucket."""
    headers: Mapping[str, str | None] | None
    """Sent with each request, but never after a redirect to another server."""
    ca_file: str | os.PathLike[str] | None
    """A PEM file of certificates to trust."""
    cache_dir: str | os.PathLike[str] | None
    """A folder that keeps what has been read; "" for none."""


class Block(NamedTuple):
    """One set of options, as the library takes them."""

    pairs: list[tuple[str, str | None]]
    headers: list[tuple[str, str | None]]
    fetch: Callable[[], _keys.Answer] | None
    token_sources: list[tuple[str, Callable[[], tuple[object, ...]]]]


class _SessionKeys:
    def __init__(self, session: Any) -> None:
        self._session = session

    def __call__(self) -> Any:
        credentials = self._session.get_credentials()
        return None if credentials is None else credentials.get_frozen_credentials()

    def __reduce__(self) -> tuple[object, ...]:
        """A session cannot be pickled, so its present keys stand for it."""
        return functools.partial, (tuple, tuple(self() or ())[:3])


def _destination_of_session(session: Any) -> dict[str, str]:
    """The options that lead where the session's own S3 clients go."""
    make_client = getattr(session, "client", None) or getattr(session, "create_client", None)
    if make_client is None:
        region = getattr(session, "region_name", None)
        return {"region": region} if region else {}
    # It sends nothing. With keys of its own, it does not go looking for the session's.
    client = make_client("s3", aws_access_key_id="unused", aws_secret_access_key="unused")
    endpoint, region = client.meta.endpoint_url, client.meta.region_name
    style = (client.meta.config.s3 or {}).get("addressing_style")
    client.close()
    # AWS's hosts go by name, so that a bucket can be followed to its region.
    if (host := _AWS_ENDPOINT.fullmatch(endpoint)) and host["region"] in (None, region):
        endpoint = "aws" + "-fips" * bool(host["fips"]) + "-dualstack" * bool(host["dual"])
    # botocore makes one of these up for a session that has none.
    is_made_up = region in (None, "us-east-1", "aws-global") and not getattr(
        session, "region_name", None
    )
    options = {"configured_endpoint": endpoint} | ({} if is_made_up else {"region": region})
    return options | ({"addressing_style": style} if style in ("path", "virtual") else {})


def _to_keys(keys: object) -> _keys.Keys | None:
    if keys is None:
        return None
    if isinstance(keys, Mapping) and _KEY_NAMES[0] in keys:
        keys = [keys.get(name) for name in _KEY_NAMES]
    if not isinstance(keys, tuple | list) or not all(isinstance(key, str | None) for key in keys):
        raise TypeError(f"it must return {', '.join(_KEY_NAMES)} as a dict or a tuple of str")
    return _keys.Keys(*keys[:3])


def _fetch(function: Callable[[], object]) -> _keys.Answer:
    try:
        return _keys.answer(_to_keys(function()))
    except Exception as error:
        return _keys.failure(f"the callback raised {type(error).__name__}: {error}")


def _to_text(name: str, value: object) -> str | None:
    if isinstance(value, bool) and name in ("anonymous", "requester_pays"):
        return str(value)
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"the remote option {name} cannot be a {type(value).__name__}")


def _to_block(options: RemoteOptions) -> Block:
    if unknown := options.keys() - RemoteOptions.__annotations__.keys():
        raise TypeError(f"there is no remote option named {min(unknown)!r}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    headers = list(dict(given.pop("headers", {})).items())
    source = given.pop("credentials", None)
    token_sources = tokens.sources_in(source)
    if hasattr(source, "get_credentials"):
        given = _destination_of_session(source) | given
        source = _SessionKeys(source)
    if source is not None and not callable(source) and not token_sources:
        raise TypeError(
            "credentials must be a boto3 session or a function, or credentials of google-auth or "
            "azure-identity"
        )
    texts = {name: _to_text(name, value) for name, value in given.items()}
    if "access_key_id" in texts:
        # An outer block's token belongs to its keys.
        texts.setdefault("session_token", None)
    callback = functools.partial(_fetch, source) if callable(source) else None
    # In the order of the class, so that anonymous has the last word.
    names = "configured_endpoint", *RemoteOptions.__annotations__
    pairs = [(name, texts[name]) for name in names if name in texts]
    return Block(pairs, headers, callback, token_sources)


def extend(parent: _native.RemoteHandle | None, block: Block) -> _native.RemoteHandle | None:
    return _native.extend_remote(parent, *block) if any(block) else parent


def with_options(options: RemoteOptions) -> _native.RemoteHandle | None:
    """This thread's or task's, with those options on top."""
    parent = current_remote.get()
    return extend(parent, _to_block(options)) if options else parent


@contextlib.contextmanager
def remote(**options: Unpack[RemoteOptions]) -> Iterator[None]:
    """Give options to every URL that this thread or asyncio task opens or saves in a `with` block.

    A file keeps them once it is open. Raises TypeError or ValueError for a bad option.
    """
    block = _to_block(options)
    token = current_remote.set(extend(current_remote.get(), block))
    blocks_token = current_blocks.set((*current_blocks.get(), block))
    try:
        yield
    finally:
        current_blocks.reset(blocks_token)
        current_remote.reset(token)
