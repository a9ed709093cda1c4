"""The AWS services that hand out keys: STS, single sign-on, and a container's and an instance's."""

import json
import math
import re
import time
import uuid
from datetime import UTC, datetime
from urllib.parse import parse_qsl

from .faulty import Faulty
from .messages import Reply

SECRET = "the-roles-secret"
ROLES = "/latest/meta-data/iam/security-credentials/"


def date(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def scope_of(request, service):
    """The id of the key that signed it, and the region."""
    pattern = rf"Credential=([^/]+)/\d+/([^/]+)/{service}/"
    found = re.search(pattern, request.headers.get("authorization", ""))
    return found.groups() if found else (None, None)


class Identity(Faulty):
    """A key's id tells how it was got. `issued` has each session token with its expiry."""

    def __init__(self):
        super().__init__()
        self.store = self
        self.lifetime = 3600
        self.issued = {}
        self.instance_role = "worker"
        self.zone = "eu-north-1b"
        # A process remembers an instance by its URL, and ports are used again.
        self.instance_path = f"/{uuid.uuid4()}"

    def issue(self, key_id):
        token = f"token-{len(self.issued)}"
        self.issued[token] = math.ceil(time.time()) + self.lifetime
        return key_id, SECRET, token, self.issued[token]

    def answer(self, request):
        if request.path.startswith(self.instance_path):
            return self.answer_as_instance(request, request.path.removeprefix(self.instance_path))
        if request.path == "/container":
            return self.describe(f"container+{request.headers.get('authorization', '')}")
        if request.path == "/federation/credentials":
            *keys, expiry = self.issue(
                f"sso+{request.query['role_name']}+{request.headers['x-amz-sso_bearer_token']}"
            )
            names = "accessKeyId", "secretAccessKey", "sessionToken", "expiration"
            keys = dict(zip(names, (*keys, expiry * 1000), strict=True))
            return Reply(200, json.dumps({"roleCredentials": keys}).encode())
        return self.answer_as_sts(request, dict(parse_qsl(request.body.decode())))

    def describe(self, key_id):
        *keys, expiry = self.issue(key_id)
        names = "AccessKeyId", "SecretAccessKey", "Token", "Expiration"
        return Reply(200, json.dumps(dict(zip(names, (*keys, date(expiry)), strict=True))).encode())

    def answer_as_instance(self, request, path):
        if request.method == "PUT" and path == "/latest/api/token":
            return Reply(200, b"instance-token")
        if request.headers.get("x-aws-ec2-metadata-token") != "instance-token":
            return Reply(401)
        if path == "/latest/meta-data/placement/availability-zone/":
            return Reply(200, self.zone.encode())
        if self.instance_role and path == ROLES:
            return Reply(200, self.instance_role.encode())
        return self.describe("instance") if path == f"{ROLES}{self.instance_role}" else Reply(404)

    def answer_as_sts(self, request, form):
        action, role = form["Action"], form["RoleArn"].rpartition("/")[2]
        proof = form.get("WebIdentityToken") or scope_of(request, "sts")[0]
        if role == "forbidden":
            error = "<Code>AccessDenied</Code><Message>the trust policy says no</Message>"
            return Reply(403, f"<ErrorResponse><Error>{error}</Error></ErrorResponse>".encode())
        *keys, expiry = self.issue(f"{role}+{proof}")
        names = "AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration"
        fields = zip(names, (*keys, date(expiry)), strict=True)
        inner = "".join(f"<{name}>{text}</{name}>" for name, text in fields)
        result = f"<{action}Result><Credentials>{inner}</Credentials></{action}Result>"
        return Reply(200, f"<{action}Response>{result}</{action}Response>".encode())
