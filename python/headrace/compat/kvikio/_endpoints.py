"""Turns KvikIO's kinds of endpoint into a URL and options for headrace.open."""

import os
import re
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

import headrace
from headrace._native import redact

from ._enums import RemoteEndpointType

_WEB_SCHEMES = ("http", "https")
_AWS_HOST = re.compile(r"(?:(?P<bucket>.+)\.)?s3(?:[.-](?P<region>[^.]+))?\.amazonaws\.com", re.I)
_KEY_VARIABLES = ("AWS_DEFAULT_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


class Endpoint(NamedTuple):
    kind: RemoteEndpointType
    url: str
    options: headrace.RemoteOptions
    name: str
    """For messages, so without a password or a query, which may hold a signature."""

    def __repr__(self) -> str:
        return f"<{self.kind.name} endpoint {self.name}>"


class Keys(NamedTuple):
    """What a caller gave. The environment fills the gaps."""

    region: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None
    endpoint_url: str | None = None
    session_token: str | None = None


def without_secrets(url: str) -> str:
    # The caller meant a URL, so it has a query even if it lacks a scheme.
    return re.split("[?#]", redact(url.replace("\0", "\\0")))[0]


def split(url: str) -> SplitResult:
    if not isinstance(url, str):
        raise TypeError(f"the URL must be a str, not {type(url).__name__}")
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        # The error's own words may repeat a password.
        raise RuntimeError(
            f"{without_secrets(url)!r} is not a URL: its host or port is bad"
        ) from None
    return parts


def has_keys() -> bool:
    return all(os.environ.get(variable) for variable in _KEY_VARIABLES)


def suits(kind: RemoteEndpointType, url: str) -> bool:
    """Whether the URL has the form that RemoteFile.open wants for that kind."""
    parts = split(url)
    if not parts.hostname or len(parts.path) < 2:
        return False
    is_s3_kind = kind in (RemoteEndpointType.S3, RemoteEndpointType.S3_PUBLIC)
    if parts.scheme not in _WEB_SCHEMES:
        return parts.scheme == "s3" and is_s3_kind
    if kind is RemoteEndpointType.WEBHDFS:
        return parts.port is not None and re.match("/webhdfs/v1/.", parts.path) is not None
    host = _AWS_HOST.fullmatch(parts.netloc)
    if host is None or not (host["bucket"] or re.match("/[^/]+/.", parts.path)):
        return kind is RemoteEndpointType.HTTP
    if "X-Amz-Algorithm" in parts.query and "X-Amz-Signature" in parts.query:
        return kind in (RemoteEndpointType.S3_PRESIGNED_URL, RemoteEndpointType.HTTP)
    return is_s3_kind or kind is RemoteEndpointType.HTTP


def unsigned(kind: RemoteEndpointType, url: str) -> Endpoint:
    parts = split(url)
    name = without_secrets(url)
    if kind is RemoteEndpointType.S3_PUBLIC and parts.scheme == "s3":
        return Endpoint(kind, "s3" + url[2:], {"anonymous": True}, name)
    # Anything else would be taken for a local path.
    if parts.scheme not in _WEB_SCHEMES or not parts.hostname:
        raise RuntimeError(f"cannot open {name!r}: it is not an http or https URL")
    url = parts.scheme + url[url.index(":") :]
    if kind is RemoteEndpointType.WEBHDFS:
        if "/webhdfs/v1/" not in parts.path:
            raise RuntimeError(f"cannot open {name!r}: its path has no /webhdfs/v1/")
        user = os.environ.get("KVIKIO_WEBHDFS_USERNAME")
        if user and not re.search(r"(^|&)user\.name=", parts.query):
            query = f"{parts.query}&user.name={quote(user, safe='')}".lstrip("&")
            url = parts._replace(query=query).geturl()
    return Endpoint(kind, url, {}, name)


def _required(given: str | None, argument: str, variable: str) -> str:
    if value := given or os.environ.get(variable):
        return value
    raise ValueError(f"S3 needs the argument {argument} or the variable {variable}")


def signed(bucket: str, key: str, keys: Keys) -> Endpoint:
    if not isinstance(bucket, str) or not isinstance(key, str):
        raise TypeError("the names of the bucket and the object must be str")
    region = _required(keys.region, "aws_region_name", _KEY_VARIABLES[0])
    key_id = _required(keys.access_key_id, "aws_access_key_id", _KEY_VARIABLES[1])
    secret = _required(keys.secret_access_key, "aws_secret_access_key", _KEY_VARIABLES[2])
    token = keys.session_token
    # The environment's token would spoil a lasting key from elsewhere. ASIA marks a temporary one.
    if not token and (not keys.access_key_id or key_id.startswith("ASIA")):
        token = os.environ.get("AWS_SESSION_TOKEN")
    server = keys.endpoint_url or os.environ.get("AWS_ENDPOINT_URL")
    if server and not server.lower().startswith(("http://", "https://")):
        raise ValueError(f"the endpoint {without_secrets(server)!r} is not an http or https URL")
    options = headrace.RemoteOptions(
        region=region,
        access_key_id=key_id,
        secret_access_key=secret,
        session_token=token or None,
        endpoint=server or None,
        addressing_style="path" if server else "auto",  # KvikIO reads no profile
    )
    home = f"https://{bucket}.s3.{region}.amazonaws.com"
    folder = f"{without_secrets(server).rstrip('/')}/{bucket}" if server else home
    return Endpoint(RemoteEndpointType.S3, f"s3://{bucket}/{key}", options, f"{folder}/{key}")


def signed_url(url: str, keys: Keys) -> Endpoint:
    """Headrace signs only s3 URLs, so an http one is split into server, bucket and key."""
    parts = split(url)
    name = without_secrets(url)
    if parts.scheme == "s3":
        bucket, _, key = url[len("s3://") :].partition("/")
    elif parts.scheme not in _WEB_SCHEMES:
        raise ValueError(f"Unsupported protocol: {name!r} is not an s3, http or https URL")
    elif parts.query:
        raise ValueError(f"cannot sign {name!r}: it has a query")
    else:
        server, path = parts.netloc, unquote(parts.path)
        host = _AWS_HOST.fullmatch(server)
        if host and host["bucket"]:
            region = host["region"] or _required(keys.region, "aws_region_name", _KEY_VARIABLES[0])
            server, path = f"s3.{region}.amazonaws.com", f"/{host['bucket']}{path}"
        bucket, _, key = path[1:].partition("/")
        keys = keys._replace(endpoint_url=f"{parts.scheme}://{server}")
    if not bucket or not key:
        raise ValueError(f"cannot open {name!r}: it must name a bucket and an object")
    endpoint = signed(bucket, key, keys)
    return endpoint if parts.scheme == "s3" else endpoint._replace(name=name)
