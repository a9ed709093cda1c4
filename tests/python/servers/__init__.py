"""Servers on loopback for the tests of remote files. Each is a context manager."""

import os

from .faulty import Faulty
from .hub import Hub
from .nginx import Nginx, find_nginx, has_openssl, make_certificates
from .process import HOST
from .s3 import S3, find_minio

__all__ = [
    "HOST",
    "S3",
    "Faulty",
    "Hub",
    "Nginx",
    "find_minio",
    "find_nginx",
    "has_openssl",
    "make_certificates",
]

# Without it, an AWS client that finds no keys asks the cloud's metadata service for some.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
