"""Makes a Faulty as strict as AWS, with botocore as the judge of headers and signatures."""

import functools
import re
import time

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.session import Session

from .store import s3_error, xml_reply

KEYS = {"access_key_id": "caller-id", "secret_access_key": "caller/secret", "session_token": "role"}
AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<id>[^/]+)/\d+/(?P<region>[^/]+)/(?P<service>\w+)/"
    r"aws4_request, SignedHeaders=(?P<names>\S+), Signature=(?P<signature>\w+)"
)
OF_ANY_OPERATION = (
    *("accept", "authorization", "content-length", "host", "user-agent", "x-custom"),
    *("x-amz-content-sha256", "x-amz-date", "x-amz-s3session-token", "x-amz-security-token"),
)


@functools.cache
def service_model():
    return Session().get_service_model("s3")


@functools.cache
def headers_of(operation):
    """The names, or their starts, that S3's model gives the operation."""
    members = service_model().operation_model(operation).input_shape.members.values()
    places = (member.serialization for member in members)
    return {p["name"].lower() for p in places if p.get("location") in ("header", "headers")}


def takes(operation, name):
    return re.sub("(?<=^x-amz-meta-).*", "", name) in headers_of(operation)


def operation_of(request):
    query = request.query
    if request.method == "GET":
        marks = {"session": "CreateSession", "uploads": "ListMultipartUploads"}
        marks |= {"list-type": "ListObjectsV2"}
        return next((name for mark, name in marks.items() if mark in query), "GetObject")
    plain, in_upload = {
        "PUT": ("PutObject", "UploadPart"),
        "POST": ("CreateMultipartUpload", "CompleteMultipartUpload"),
        "DELETE": ("DeleteObject", "AbortMultipartUpload"),
    }[request.method]
    return in_upload if "uploadId" in query else plain


def signature_of(request, scope, secret):
    names = scope["names"].split(";")
    assert {name for name in request.headers if name.startswith("x-amz-")} <= set(names)
    url = f"http://{request.headers['host']}{request.target}"
    copy = AWSRequest(request.method, url, {name: request.headers[name] for name in names})
    copy.context["timestamp"] = request.headers["x-amz-date"]
    signer = S3SigV4Auth(Credentials(scope["id"], secret), scope["service"], scope["region"])
    return signer.signature(signer.string_to_sign(copy, signer.canonical_request(copy)), copy)


class Amazon:
    """Takes a bucket in the path, or in a host name under s3.localhost.

    Each request gets `operation`, `scope` and `is_in_host`, and the bucket in its `path`.
    """

    def __init__(self, server):
        self.server = server
        self.endpoint = server.url.replace("127.0.0.1", "s3.localhost")
        self.secrets = {KEYS["access_key_id"]: KEYS["secret_access_key"]}
        self.sessions = {}  # The expiry of each, by its access key.
        self.session_seconds = 300
        self.plain_answer, server.store.answer = server.store.answer, self.answer
        server.store.page_size = 1000

    def requests(self, operation):
        return [request for request in self.server.log if request.operation == operation]

    def answer(self, request):
        bucket, *host = request.headers["host"].split(".s3.localhost")
        request.is_in_host = bool(host)
        request.path = f"/{bucket}" * request.is_in_host + request.path
        request.operation = operation_of(request)
        scope = request.scope = AUTHORIZATION.fullmatch(request.headers["authorization"])
        if scope["id"] not in self.secrets:
            return s3_error(403, "InvalidAccessKeyId")
        assert signature_of(request, scope, self.secrets[scope["id"]]) == scope["signature"]
        for name in request.headers:
            assert name.startswith(OF_ANY_OPERATION) or takes(request.operation, name), request
        is_express = request.path.split("/")[1].endswith("--x-s3")
        assert scope["service"] == ("s3express" if is_express else "s3")
        return self.answer_express(request) if is_express else self.plain_answer(request)

    def answer_express(self, request):
        key = request.scope["id"]
        if request.operation == "CreateSession":
            assert key not in self.sessions
            assert "x-amz-s3session-token" not in request.headers
            return self.create_session()
        assert request.headers["x-amz-s3session-token"] == f"token-of-{key}"
        assert not {"x-amz-security-token", "content-md5"} & request.headers.keys()
        assert request.query.get("prefix", "")[-1:] in ("", "/")
        if time.time() > self.sessions[key]:
            return s3_error(400, "ExpiredToken")
        return self.plain_answer(request)

    def create_session(self):
        key = f"session-{len(self.sessions)}"
        self.secrets[key] = f"secret-of-{key}"
        self.sessions[key] = int(time.time()) + self.session_seconds
        fields = {
            "SessionToken": f"token-of-{key}",
            "SecretAccessKey": self.secrets[key],
            "AccessKeyId": key,
            "Expiration": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.sessions[key])),
        }
        inner = "".join(f"<{name}>{text}</{name}>" for name, text in fields.items())
        return xml_reply(200, "CreateSessionResult", Credentials=inner)
