"""Ways to set a machine up with a role, for the tests of S3's keys."""

import hashlib
import json
import shlex
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import headrace
from servers.identity import SECRET, Identity, date, scope_of

URL = "s3://bucket/data.bin"
ARN = "arn:aws:iam::123456789012:role/"
START_URL = "https://start.invalid"


def keys_text(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = secret\n"


def process_text(name, before=":"):
    """A profile's line for a process that runs the shell command `before`, and then gives keys."""
    keys = json.dumps({"Version": 1, "AccessKeyId": name, "SecretAccessKey": SECRET})
    script = f"{before}; echo {shlex.quote(keys)}"
    return f"credential_process = /bin/sh -c {shlex.quote(script)}\n"


@dataclass
class Machine:
    server: object
    identity: Identity
    home: Path
    patch: pytest.MonkeyPatch

    def write(self, name, text):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return str(path)

    def configure(self, text):
        self.write(".aws/config", text)

    def export(self, **variables):
        for name, value in variables.items():
            self.patch.setenv(f"AWS_{name}", value)

    def be_a_pod(self, role="pod"):
        self.export(WEB_IDENTITY_TOKEN_FILE=self.write("token", "signed"), ROLE_ARN=ARN + role)

    def be_a_container(self):
        self.export(CONTAINER_CREDENTIALS_FULL_URI=f"{self.identity.url}/container")

    def be_an_instance(self):
        self.export(EC2_METADATA_DISABLED="false")

    def sign_in(self, name, lifetime=3600):
        """As `aws sso login` does. `name` is the sso-session's, or the start URL."""
        token = {"accessToken": "bearer", "expiresAt": date(time.time() + lifetime)}
        digest = hashlib.sha1(name.encode()).hexdigest()
        self.write(f".aws/sso/cache/{digest}.json", json.dumps(token))

    def signers(self):
        return {scope_of(request, "s3")[0] for request in self.server.log}

    def scope(self, **options):
        """The key's id and the region with which an open is signed."""
        headrace.open(URL, **options).close()
        return scope_of(self.server.log[-1], "s3")


@pytest.fixture
def machine(server, tmp_path, monkeypatch):
    """Every service that could give keys is the mock. The instance's is turned off at first."""
    with Identity() as identity:
        machine = Machine(server, identity, tmp_path, monkeypatch)
        machine.export(EC2_METADATA_SERVICE_ENDPOINT=identity.url + identity.instance_path)
        for service in ("STS", "SSO", "SSO_OIDC", "SIGNIN"):
            machine.export(**{f"ENDPOINT_URL_{service}": identity.url})
        # botocore finds this folder when it is imported.
        folder = str(tmp_path / ".aws/sso/cache")
        monkeypatch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", folder)
        monkeypatch.setattr("botocore.tokens.SSOTokenProvider._SSO_TOKEN_CACHE_DIR", folder)
        yield machine
