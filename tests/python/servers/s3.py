"""An S3 server that checks signatures: moto, or SeaweedFS if HEADRACE_TEST_WEED names `weed`."""

import json
import os
import sys
import tempfile
from pathlib import Path

from .process import HOST, ProcessServer

# Tests point these settings at profiles of their own, which the server's clients must not read.
NO_PROFILES = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


def policy(**statement):
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow"} | statement]}


ALLOW_ALL = policy(Action=["*"], Resource=["*"])


class S3(ProcessServer):
    """`bucket` needs a signature. Anyone may read `public_bucket`."""

    region = "us-east-1"
    bucket = "bucket"
    public_bucket = "public"

    def __init__(self, folder=None):
        self.parent = folder
        self.weed = os.environ.get("HEADRACE_TEST_WEED")
        self.name = "seaweedfs" if self.weed else "moto"

    def start(self):
        folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.parent)))
        port = self.reserve_port()
        self.endpoint = f"http://{HOST}:{port}"
        self.access_key_id, self.secret_access_key = "dummy-id", "dummy/secret+key"
        start_server = self.start_seaweedfs if self.weed else self.start_moto
        start_server(folder.resolve(), port)
        self.client = self.connect("s3")
        for bucket in self.bucket, self.public_bucket:
            self.client.create_bucket(Bucket=bucket)
        objects = f"arn:aws:s3:::{self.public_bucket}/*"
        anyone_reads = policy(Principal="*", Action="s3:GetObject", Resource=objects)
        self.client.put_bucket_policy(Bucket=self.public_bucket, Policy=json.dumps(anyone_reads))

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
            aws_access_key_id=self.access_key_id,
            aws_secret_access_key=self.secret_access_key,
            config=config,
        )
        self.cleanup.callback(client.close)
        return client

    def start_moto(self, folder, port):
        script = Path(__file__).resolve().with_name("run_moto.py")
        command = [sys.executable, "-P", script, self.public_bucket, "-H", HOST, "-p", str(port)]
        # The three calls that make the user are the only ones to go unchecked.
        self.launch(command, folder, child_environment() | {"INITIAL_NO_AUTH_ACTION_COUNT": "3"})
        self.wait_for_port(port)
        allow_all = {"PolicyName": "all", "PolicyDocument": json.dumps(ALLOW_ALL)}
        iam = self.connect("iam")
        user = iam.create_user(UserName="test")["User"]
        iam.put_user_policy(UserName="test", **allow_all)
        key = iam.create_access_key(UserName="test")["AccessKey"]
        self.access_key_id, self.secret_access_key = key["AccessKeyId"], key["SecretAccessKey"]
        iam = self.connect("iam")
        trust = json.dumps(policy(Principal={"AWS": user["Arn"]}, Action="sts:AssumeRole"))
        self.role = iam.create_role(RoleName="test", AssumeRolePolicyDocument=trust)["Role"]["Arn"]
        iam.put_role_policy(RoleName="test", **allow_all)

    def configure_seaweedfs(self, folder):
        keys = {"accessKey": self.access_key_id, "secretKey": self.secret_access_key}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.role = "arn:aws:iam::role/test"
        role = {
            "roleName": "test",
            "roleArn": self.role,
            "trustPolicy": policy(Principal="*", Action=["sts:AssumeRole"]),
            "attachedPolicies": ["all"],
        }
        sts = {
            "issuer": "test",
            "signingKey": "A" * 44,
            "tokenDuration": "1h",
            "maxSessionLength": "12h",
        }
        iam = {"sts": sts, "policies": [{"name": "all", "document": ALLOW_ALL}], "roles": [role]}
        (folder / "iam.json").write_text(json.dumps(iam))

    def start_seaweedfs(self, folder, port):
        self.configure_seaweedfs(folder)
        options = {
            "dir": folder,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 64,
            "volume.minFreeSpace": 0,
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.iam.config": "iam.json",
            "s3.localSocket": "s3.sock",
            "s3.port": port,
            "s3.port.iceberg": 0,
        }
        for part in "master", "volume", "filer":
            options[f"{part}.port"] = self.reserve_port()
        for part in "master", "volume", "filer", "s3":
            grpc_port = options[f"{part}.port.grpc"] = self.reserve_port()
            # No option moves these sockets, and SeaweedFS leaves them behind when it is killed.
            local_socket = Path(f"/tmp/seaweedfs-{part}-grpc-{grpc_port}.sock")
            self.cleanup.callback(local_socket.unlink, missing_ok=True)
        command = [self.weed, f"-logdir={folder}", "server"]
        command += [f"-{name}={value}" for name, value in options.items()]
        self.launch(command, folder, child_environment())
        self.wait_for_port(port)

    def temporary_keys(self):
        """A new access key id, secret and session token."""
        role = self.connect("sts").assume_role(RoleArn=self.role, RoleSessionName="test")
        keys = role["Credentials"]
        return keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]


def child_environment():
    """Without the user's keys, which SeaweedFS would adopt, or proxies."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
    } | {"AWS_EC2_METADATA_DISABLED": "true"}
