"""Runs moto's server, whose checks answer 500 to any request without an Authorization header.

This adds the two kinds that S3 allows: presigned URLs, and reads of the public bucket.
Arguments: that bucket's name, then moto's own.
"""

import sys
from datetime import UTC, datetime
from urllib.parse import parse_qsl

import flask
from botocore.auth import S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from moto.core.responses import ActionAuthenticatorMixin
from moto.iam.access_control import CreateAccessKeyFailure, create_access_key
from moto.s3.exceptions import S3AccessDeniedError, S3SignatureDoesNotMatchError
from moto.server import main

check_authorization_header = ActionAuthenticatorMixin._authenticate_and_authorize_s3_action


def check_presigned(request, account):
    path, _, raw_query = request.environ["RAW_URI"].partition("?")
    query = dict(parse_qsl(raw_query, keep_blank_values=True))
    signature = query.pop("X-Amz-Signature")
    age = datetime.now(UTC) - datetime.fromisoformat(query["X-Amz-Date"])
    if age.total_seconds() > int(query["X-Amz-Expires"]):
        raise S3AccessDeniedError
    key_id, _, region, service, _ = query["X-Amz-Credential"].split("/")
    try:
        # The query stands in for the headers, where moto looks for the session token.
        keys = create_access_key(account, "aws", key_id, query).create_credentials()
    except CreateAccessKeyFailure as failure:
        raise S3AccessDeniedError from failure
    names = query["X-Amz-SignedHeaders"].split(";")
    headers = {name: request.headers.get(name, "") for name in names}
    signed = AWSRequest(request.method, path, headers, params=query)
    signed.context["timestamp"] = query["X-Amz-Date"]
    signer = S3SigV4QueryAuth(keys, service, region)
    text = signer.string_to_sign(signed, signer.canonical_request(signed))
    if signer.signature(text, signed) != signature:
        raise S3SignatureDoesNotMatchError


def check(self, bucket_name=None, key_name=None):
    request = flask.request
    if "Authorization" in request.headers:
        check_authorization_header(self, bucket_name, key_name)
    elif "X-Amz-Signature" in request.args:
        check_presigned(request, self.current_account)
    elif bucket_name != sys.argv[1] or request.method not in ("GET", "HEAD"):
        raise S3AccessDeniedError


ActionAuthenticatorMixin._authenticate_and_authorize_s3_action = check
main(sys.argv[2:])
