"""Servers on loopback for the tests of remote files. Each is a context manager."""

import os

from .faulty import Faulty
from .nginx import Nginx
from .s3 import S3

__all__ = ["S3", "Faulty", "Nginx"]

# Without it, an AWS client that finds no keys asks the cloud's metadata service for some.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
