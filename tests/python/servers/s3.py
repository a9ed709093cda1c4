"""MinIO, a real S3 server that checks signatures and checksums."""

import base64
import json
import os
import shutil
import tempfile
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from ssl import create_default_context

from .process import HOST, ProcessServer

# Tests point these settings at profiles of their own, which the server's clients must not read.
NO_PROFILES = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


def find_minio():
    installed = Path(__file__).resolve().parents[3] / "build/minio/bin/minio"
    return shutil.which(os.environ.get("HEADRACE_TEST_MINIO", installed))


class S3(ProcessServer):
    """`bucket` needs a signature. Anyone may read `public_bucket`.

    It also takes a bucket in the host name, under `domain`. With `certificates`, a folder from
    make_certificates, it speaks TLS, which customer keys need.
    """

    region = "us-east-1"
    bucket = "bucket"
    public_bucket = "public"
    access_key_id, secret_access_key = "dummy-id", "dummy/secret+key"
    domain = "s3.localhost"
    kms_key = "test-key"

    def __init__(self, folder=None, certificates=None):
        self.parent = folder
        self.certificates = certificates
        self.ca_file = certificates and str(certificates / "ca.pem")

    def start(self):
        folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.parent)))
        self.port = self.reserve_port()
        self.endpoint = f"{'https' if self.certificates else 'http'}://{HOST}:{self.port}"
        (folder / "certs").mkdir()
        if self.certificates:
            shutil.copy(self.certificates / "server.pem", folder / "certs/public.crt")
            shutil.copy(self.certificates / "server.key", folder / "certs/private.key")
        command = [find_minio(), "server", "--quiet", "--address", f"{HOST}:{self.port}"]
        self.launch([*command, "--certs-dir", "certs", "data"], folder, self.variables(folder))
        self.client = self.connect("s3")
        self.wait_until_works(self.check_health)
        for bucket in self.bucket, self.public_bucket:
            self.client.create_bucket(Bucket=bucket)
        anyone_reads = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": "s3:GetObject",
            "Resource": f"arn:aws:s3:::{self.public_bucket}/*",
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [anyone_reads]})
        self.client.put_bucket_policy(Bucket=self.public_bucket, Policy=policy)

    def variables(self, folder):
        """None of the user's, and a proxy that refuses connections, so that nothing leaves."""
        dead_end = f"http://{HOST}:{self.reserve_port()}"
        return {
            "HOME": str(folder.resolve()),
            "HTTP_PROXY": dead_end,
            "HTTPS_PROXY": dead_end,
            "AWS_EC2_METADATA_DISABLED": "true",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
            # Otherwise it sets a gigabyte of buffers aside.
            "MINIO_CI_CD": "on",
            "MINIO_ROOT_USER": self.access_key_id,
            "MINIO_ROOT_PASSWORD": self.secret_access_key,
            "MINIO_DOMAIN": self.domain,
            "MINIO_KMS_SECRET_KEY": f"{self.kms_key}:{base64.b64encode(bytes(32)).decode()}",
        }

    def check_health(self):
        if self.certificates:
            trust = create_default_context(cafile=self.ca_file)
            connection = HTTPSConnection(HOST, self.port, timeout=10, context=trust)
        else:
            connection = HTTPConnection(HOST, self.port, timeout=10)
        with closing(connection):
            connection.request("GET", "/minio/health/cluster")
            if connection.getresponse().status != 200:
                raise ConnectionError("it is still starting")

    def connect(self, service):
        # Imported here so that the other servers work without boto3.
        import boto3
        from botocore.config import Config
        from botocore.session import Session

        config = Config(
            proxies={},
            retries={"total_max_attempts": 1},
            s3={"addressing_style": "path"},
            signature_version="s3v4" if service == "s3" else "v4",
        )
        client = boto3.Session(botocore_session=Session(NO_PROFILES)).client(
            service,
            self.region,
            endpoint_url=self.endpoint,
            verify=self.ca_file,
            aws_access_key_id=self.access_key_id,
            aws_secret_access_key=self.secret_access_key,
            config=config,
        )
        self.cleanup.callback(client.close)
        return client

    def temporary_keys(self):
        """A new access key id, secret and session token."""
        role = "arn:aws:iam::123456789012:role/test"
        keys = self.connect("sts").assume_role(RoleArn=role, RoleSessionName="test")["Credentials"]
        return keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]
