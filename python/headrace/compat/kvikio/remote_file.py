"""Files on HTTP, S3 and WebHDFS servers, for reading."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Self

import headrace

from . import _endpoints, _settings
from ._arguments import failure, to_unsigned
from ._channel import Channel, Part, part_of
from ._endpoints import Endpoint, Keys
from ._enums import RemoteEndpointType
from ._futures import IOFuture

__all__ = [
    "IOFuture",
    "RemoteEndpointType",
    "RemoteFile",
    "infer_remote_endpoint_type",
    "is_remote_file_available",
]


def is_remote_file_available() -> bool:
    """Return True. If the system has no libcurl, an open says so."""
    return True


def infer_remote_endpoint_type(url: str) -> RemoteEndpointType:
    """Return the type that RemoteFile.open would try first. No server is asked."""
    return _choose(url, RemoteEndpointType)


def _choose(url: str, allowed: Iterable[RemoteEndpointType]) -> RemoteEndpointType:
    for kind in allowed:
        lacks_keys = kind is RemoteEndpointType.S3 and not _endpoints.has_keys()
        if _endpoints.suits(kind, url) and not lacks_keys:
            return kind
    name = _endpoints.without_secrets(url)
    raise RuntimeError(f"Unsupported endpoint URL: {name!r} suits none of the allowed types")


class RemoteFile:
    """A remote file, made by one of the `open` methods. All methods are thread-safe.

    With `nbytes`, the size is taken on trust and the server is not asked until the first read.
    The `aws_` arguments default to AWS_DEFAULT_REGION, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY,
    AWS_ENDPOINT_URL and AWS_SESSION_TOKEN. A failure of the server raises RuntimeError.
    """

    def __init__(self, handle: tuple[Endpoint, int | None]) -> None:
        self._endpoint, nbytes = handle
        self._channel: Channel | None = None
        if nbytes is None:
            nbytes = self._connect().file.size
        self._nbytes = to_unsigned(nbytes, "nbytes")

    @classmethod
    def open_http(cls, url: str, nbytes: int | None = None) -> Self:
        """Open an http or https URL."""
        return cls((_endpoints.unsigned(RemoteEndpointType.HTTP, url), nbytes))

    @classmethod
    def open_s3(
        cls,
        bucket_name: str,
        object_name: str,
        nbytes: int | None = None,
        aws_region_name: str | None = None,
        aws_access_key_id: str | None = None,
        aws_secret_access_key: str | None = None,
        aws_endpoint_url: str | None = None,
        aws_session_token: str | None = None,
    ) -> Self:
        """Open an S3 object with signed requests. Raises ValueError without a region or keys."""
        secrets = aws_access_key_id, aws_secret_access_key
        keys = Keys(aws_region_name, *secrets, aws_endpoint_url, aws_session_token)
        return cls((_endpoints.signed(bucket_name, object_name, keys), nbytes))

    @classmethod
    def open_s3_url(
        cls,
        url: str,
        nbytes: int | None = None,
        aws_region_name: str | None = None,
        aws_access_key_id: str | None = None,
        aws_secret_access_key: str | None = None,
        aws_endpoint_url: str | None = None,
        aws_session_token: str | None = None,
    ) -> Self:
        """As `open_s3`, by an s3 URL, or by an http or https one, which gives the endpoint too."""
        secrets = aws_access_key_id, aws_secret_access_key
        keys = Keys(aws_region_name, *secrets, aws_endpoint_url, aws_session_token)
        return cls((_endpoints.signed_url(url, keys), nbytes))

    @classmethod
    def open_s3_public(cls, url: str, nbytes: int | None = None) -> Self:
        """Open an S3 object with unsigned requests."""
        return cls((_endpoints.unsigned(RemoteEndpointType.S3_PUBLIC, url), nbytes))

    @classmethod
    def open_s3_presigned_url(cls, presigned_url: str, nbytes: int | None = None) -> Self:
        """Open an S3 object by a URL that carries its own signature."""
        kind = RemoteEndpointType.S3_PRESIGNED_URL
        return cls((_endpoints.unsigned(kind, presigned_url), nbytes))

    @classmethod
    def open_webhdfs(cls, url: str, nbytes: int | None = None) -> Self:
        """Open http://HOST:PORT/webhdfs/v1/PATH, as its user.name or KVIKIO_WEBHDFS_USERNAME."""
        return cls((_endpoints.unsigned(RemoteEndpointType.WEBHDFS, url), nbytes))

    @classmethod
    def open(
        cls,
        url: str,
        remote_endpoint_type: RemoteEndpointType = RemoteEndpointType.AUTO,
        allow_list: list[RemoteEndpointType] | None = None,
        nbytes: int | None = None,
    ) -> Self:
        """Open a URL as the given type, or for AUTO as the first in `allow_list` that suits it.

        Under AUTO, an S3 object that refuses the keys is tried as a public one.
        """
        kind = RemoteEndpointType(remote_endpoint_type)
        allowed = list(
            map(RemoteEndpointType, RemoteEndpointType if allow_list is None else allow_list)
        )
        if kind is RemoteEndpointType.AUTO:
            kind = _choose(url, allowed)
            if kind is RemoteEndpointType.S3 and RemoteEndpointType.S3_PUBLIC in allowed:
                return cls._open_signed_or_public(url, nbytes)
        elif kind not in allowed:
            raise RuntimeError(f"{kind.name} is not in the allowlist")
        elif not _endpoints.suits(kind, url):
            name = _endpoints.without_secrets(url)
            raise RuntimeError(f"Invalid URL for the endpoint type {kind.name}: {name!r}")
        if kind is RemoteEndpointType.S3:
            return cls.open_s3_url(url, nbytes)
        return cls((_endpoints.unsigned(kind, url), nbytes))

    def close(self) -> None:
        """Do nothing, as in KvikIO, where a closed file can still be read."""

    def remote_endpoint_type(self) -> RemoteEndpointType:
        return self._endpoint.kind

    def nbytes(self) -> int:
        """Return the size that it was opened with."""
        return self._nbytes

    def read(self, buf: object, size: int | None = None, file_offset: int = 0) -> int:
        """Read `size` bytes, by default enough to fill `buf`. Past the end is a ValueError."""
        part = self._part(buf, size, file_offset)
        return self._connect().move(False, part, file_offset)

    def pread(self, buf: object, size: int | None = None, file_offset: int = 0) -> IOFuture:
        """Start a `read` and return."""
        part = self._part(buf, size, file_offset)
        return IOFuture(self._connect().submit(False, part, file_offset))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __str__(self) -> str:
        return f'<RemoteFile "{self._endpoint.name}">'

    @classmethod
    def _open_signed_or_public(cls, url: str, nbytes: int | None) -> Self:
        try:
            file = cls.open_s3_url(url, nbytes)
            # Also with `nbytes`, since only the server can tell whether the keys will do.
            file._connect()
        except (RuntimeError, ValueError):
            # Should this fail too, Python shows both errors.
            file = cls.open_s3_public(url, nbytes)
            file._connect()
        return file

    def _connect(self) -> Channel:
        if self._channel is None:
            kind, url, options, name = self._endpoint
            try:
                with headrace.override(**_settings.current().for_reads):
                    file = headrace.open(url, **options)
            except OSError as error:
                raise failure(error, name) from error
            backend = "REMOTE_HDFS" if kind is RemoteEndpointType.WEBHDFS else "REMOTE_HTTP"
            self._channel = Channel(file, name, backend)
        return self._channel

    def _part(self, buf: object, size: int | None, offset: int) -> Part:
        part, offset = part_of(buf, size), to_unsigned(offset, "file_offset")
        if part.size and offset + part.size > self._nbytes:
            raise ValueError(
                f"{self._endpoint.name!r}: cannot read {offset}+{part.size} bytes "
                f"of a file that has {self._nbytes}"
            )
        return part
