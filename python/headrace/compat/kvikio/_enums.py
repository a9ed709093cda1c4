"""The values that settings and endpoints take."""

import enum


class CompatMode(enum.IntEnum):
    """ON keeps cuFile out. OFF and AUTO leave the choice to Headrace."""

    OFF = 0
    ON = 1
    AUTO = 2


class RemoteIOBackend(enum.IntEnum):
    """Either is accepted, and Headrace's one engine serves both."""

    EASY_THREADPOOL = 0
    MULTI_POLL = 1


class RemoteReactorDispatch(enum.IntEnum):
    """Either is accepted, and has no effect."""

    PER_CHUNK = 0
    PER_PREAD = 1


class RemoteEndpointType(enum.Enum):
    """How a server is spoken to. AUTO chooses by the URL."""

    AUTO = 0
    S3 = 1
    S3_PUBLIC = 2
    S3_PRESIGNED_URL = 3
    WEBHDFS = 4
    HTTP = 5
