"""An error gives the server's own words, and none of the secrets that it may echo."""

import json
import unicodedata
from urllib.parse import quote
from xml.sax.saxutils import escape

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import headrace
from headrace import safetensors
from servers.faults import refuse

KEYS = {
    "access_key_id": "DUMMYACCESSKEY",
    "secret_access_key": "dummy/Secret+Key",
    "session_token": "Tk9UQVRPS0VO/" * 20 + "+end==",
}


def cause_of(url, **options):
    with pytest.raises(OSError, match="the server answered") as raised:
        headrace.open(url, **options)
    return raised.value.strerror.partition("the server answered ")[2]


def xml_error(message):
    return f"<Error><Code>Refused</Code><Message>{escape(message)}</Message></Error>".encode()


@pytest.mark.parametrize(
    ("body", "headers", "words"),
    [
        (
            "<?xml version='1.0'?>\n<Error><Code>AccessDenied</Code><Message>a &lt; &#34;é&#34;"
            "</Message><RequestId>4442587F</RequestId><HostId>host</HostId></Error>",
            {"x_amz_request_id": "4442587F"},
            ': AccessDenied: a < "é" (request 4442587F)',
        ),
        (
            "<Error><Code>AccessDenied</Code><Message>Denied.</Message>"
            "<Details>No storage.objects.get.</Details></Error>",
            {},
            ": AccessDenied: Denied. No storage.objects.get.",
        ),
        (
            "\ufeff<Error><Code>AuthorizationFailure</Code><Message>No.\nRequestId:ab-12\nTime:now"
            "</Message></Error>",
            {"x_ms_request_id": "ab-12"},
            ": AuthorizationFailure: No. RequestId:ab-12 Time:now",
        ),
        ("", {"x_ms_error_code": "Busy", "x_ms_request_id": "7"}, ": Busy (request 7)"),
        ({"error": {"code": "Denied", "message": "No."}}, {}, ": Denied: No."),
        (
            {"error": {"code": 403, "message": "No.", "errors": [{"reason": "forbidden"}]}},
            {},
            ": forbidden: No.",
        ),
        (
            {"error": "Other words."},
            {"X_Error_Code": "GatedRepo", "X_Error_Message": "Ask.", "X_Request_Id": "Root=1-2"},
            ": GatedRepo: Ask. (request Root=1-2)",
        ),
        ({"error": "Ask."}, {}, ": Ask."),
        ({"RemoteException": {"exception": "Access", "message": "No."}}, {}, ": Access: No."),
        ({"error": {"errors": [], "message": 7}, "RemoteException": []}, {}, ""),
        ("<html><body>Forbidden</body></html>", {}, ""),
        ("<Error><Code>Cut</Code><Message>sho", {}, ": Cut"),
    ],
)
def test_each_services_reason_is_given(server, url, body, headers, words):
    text = body if isinstance(body, str) else json.dumps(body)
    server.fault = refuse(403, text.encode(), **headers)
    assert cause_of(url) == f"403 Forbidden{words}"


def test_a_real_servers_reason_is_given(s3):
    keys = {"access_key_id": s3.access_key_id, "secret_access_key": s3.secret_access_key}
    assert cause_of("s3://absent/key", **keys).startswith(
        "404 Not Found: NoSuchBucket: The specified bucket does not exist (request "
    )


def test_a_redirect_that_cannot_be_followed_gives_its_reason(server, url):
    server.fault = refuse(301, xml_error("Use the other endpoint."))
    with pytest.raises(OSError, match="no address: Refused: Use the other endpoint"):
        headrace.open(url)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    pieces=st.lists(
        st.binary(max_size=6)
        | st.text("é€😀 ?=%\r\n\x1b\x7f\x85\u2028\u202e", max_size=6).map(str.encode)
        | st.sampled_from([b"&#27;", b"&#10;", b"&amp;", b"%00", b"%s%n", b"<Code>"])
    ),
    repeats=st.sampled_from([1, 300]),
)
def test_any_reason_is_one_short_line(server, url, pieces, repeats):
    text = b"".join(pieces) * repeats
    server.fault = refuse(400, b"<Message>%b</Message><RequestId>%b</RequestId>" % (text, text))
    cause = cause_of(url)
    assert len(cause.encode()) < 520
    assert not {unicodedata.category(c) for c in cause} & {"Cc", "Cs", "Zl"}
    assert "\u202e" not in cause


@pytest.mark.parametrize(
    "echo", [str, lambda text: quote(text, safe=" "), lambda text: f"({text[:-1]}"[:90] + "..."]
)
@pytest.mark.parametrize(
    "name",
    [
        "authorization",
        "x-amz-security-token",
        "x-amz-server-side-encryption-customer-key",
        "cookie",
    ],
)
def test_an_echoed_header_is_hidden(server, name, echo):
    def fault(request, reply):
        reply.refuse(400, xml_error(f"Bad {echo(request.headers[name])} here"))

    server.fault = fault
    headers = {"x-amz-server-side-encryption-customer-key": "a+/" * 14 + "A="}
    headers |= {"Cookie": "a=crumbs-of-a-long-cookie; b=more-crumbs-of-a-cookie"}
    cause = cause_of("s3://bucket/data.bin", headers=headers, **KEYS)
    assert "Refused: Bad " in cause
    assert cause.endswith("*** here") or name == "authorization"
    signature = server.log[0].headers["authorization"][-16:]
    secrets = "DUMMYACCESS", "Tk9UQVRPS0VO", "a+/a", "a%2B", "crumbs", signature
    assert [secret for secret in secrets if secret in cause] == []


def test_echoed_keys_queries_and_passwords_are_hidden(server):
    server.fault = refuse(400, xml_error(f"Not '{KEYS['secret_access_key']}' but AES256"))
    cause = cause_of("s3://bucket/a", headers={"x-amz-server-side-encryption": "AES256"}, **KEYS)
    assert cause.endswith("Not *** but AES256")

    def fault(request, reply):
        login, query = request.headers["authorization"], request.query
        reply.refuse(400, xml_error(f"{login} p@ssword {request.target} {query['sig']} ticket"))

    server.fault = fault
    cause = cause_of(f"http://me:p%40ssword@{server.address}/a?sig=a%2Bb%2Fc%3D&ticket")
    assert cause.endswith("Refused: Basic *** *** /a *** ***")


@pytest.mark.parametrize("path", ["s3:/bucket/key", "s3a://bucket/key"])
def test_a_spoilt_url_is_named_as_one(path):
    with pytest.raises(FileNotFoundError, match="looks like a URL"):
        headrace.open(path)


def test_a_lack_of_keys_is_not_called_a_lack_of_files(server, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "typo")
    with pytest.raises(PermissionError, match="typo") as raised:
        safetensors.load_file("s3://bucket/model/", "cpu")
    assert "no model.safetensors" not in str(raised.value)
