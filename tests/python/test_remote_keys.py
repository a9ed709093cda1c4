"""Where S3's keys, region and endpoint come from. test_remote_s3.py checks the signatures."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace
from servers.faults import refuse, when

pytestmark = pytest.mark.usefixtures("isolated")

MIB = 1 << 20
URL = "s3://bucket/data.bin"


def scope_of(request):
    """The id of the key that signed it, and the region."""
    found = re.search(
        r"Credential=([^/]+)/\d+/([^/]+)/s3/", request.headers.get("authorization", "")
    )
    return found.groups() if found else (None, None)


def signer_of(request):
    return scope_of(request)[0], request.headers.get("x-amz-security-token")


def opened_with(server, **options):
    headrace.open(URL, **options).close()
    return server.log[-1]


def accept_only(key_id, refusal=None):
    return when(lambda request: scope_of(request)[0] != key_id, refusal or refuse(403))


def keys_text(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = secret\n"


@pytest.fixture
def aws(tmp_path):
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


@pytest.fixture
def set_keys(monkeypatch):
    def set_keys(key_id):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key_id)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")

    return set_keys


def test_arguments_beat_the_environment_which_beats_the_profile(server, aws, set_keys, monkeypatch):
    assert signer_of(opened_with(server)) == (None, None)
    (aws / "config").write_text(f"[default]\n{keys_text('config')}")
    assert signer_of(opened_with(server)) == ("config", None)
    (aws / "credentials").write_text(
        f"[default]\n{keys_text('file')}aws_session_token = a==\n[other]\n{keys_text('other')}"
    )
    assert signer_of(opened_with(server)) == ("file", "a==")
    monkeypatch.setenv("AWS_PROFILE", "other")
    assert signer_of(opened_with(server)) == ("other", None)
    set_keys("variable")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "b")
    assert signer_of(opened_with(server)) == ("variable", "b")
    assert signer_of(opened_with(server, profile="default")) == ("file", "a==")
    given = {"access_key_id": "given", "secret_access_key": "secret"}
    assert signer_of(opened_with(server, **given)) == ("given", None)
    assert signer_of(opened_with(server, **given, session_token="c")) == ("given", "c")
    assert signer_of(opened_with(server, anonymous=True)) == (None, None)


def test_the_innermost_way_to_give_keys_counts(server, aws):
    (aws / "credentials").write_text(f"[p]\n{keys_text('profile')}")
    ways = [
        ({"access_key_id": "a", "secret_access_key": "s", "session_token": "t"}, ("a", "t")),
        ({"access_key_id": "b", "secret_access_key": "s"}, ("b", None)),
        ({"credentials": lambda: ("callback", "s")}, ("callback", None)),
        ({"profile": "p"}, ("profile", None)),
        ({"anonymous": True}, (None, None)),
    ]
    for outer, _ in ways:
        for inner, signer in ways:
            with headrace.remote(**outer):
                assert signer_of(opened_with(server, **inner)) == signer, (outer, inner)


def test_profile_files_may_be_elsewhere_and_untidy(server, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "one"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "~/two")
    (tmp_path / "one").write_text(
        "[profile  my work ]\r\n# region = comment\r\nregion=eu-west-1\r\n"
        "s3 =\r\n  region = nested\r\n[my work]\r\nregion = unprefixed\r\n"
    )
    (tmp_path / "two").write_text(
        "; first\n\n[my work]\n  AWS_ACCESS_KEY_ID\t=\tid \n  aws_secret_access_key=s\n"
        "#aws_session_token =\n  aws_session_token=token"
    )
    request = opened_with(server, profile="my work")
    assert (scope_of(request), signer_of(request)) == (("id", "eu-west-1"), ("id", "token"))


def test_keys_that_cannot_be_had_are_an_error_that_says_why(server, aws):
    (aws / "config").write_text(
        "[profile process]\ncredential_process = false\n[profile role]\nrole_arn = arn\n"
    )
    for options, words in (
        ({"profile": "absent"}, "'absent' does not exist"),
        ({"profile": "process"}, "custom-process"),
        ({"profile": "role"}, "source_profile"),
        ({"access_key_id": "id"}, "only one"),
        ({"access_key_id": "i" * 100_000, "secret_access_key": "s"}, "too long"),
    ):
        with pytest.raises(PermissionError, match=words):
            headrace.open(URL, **options)
    assert server.log == []


def test_the_region_has_its_order_of_sources(server, aws, set_keys, monkeypatch):
    set_keys("id")
    assert scope_of(opened_with(server))[1] == "us-east-1"
    (aws / "config").write_text("[default]\nregion = profile-1\n")
    assert scope_of(opened_with(server))[1] == "profile-1"
    for name, region in (("AWS_DEFAULT_REGION", "default-1"), ("AWS_REGION", "variable-1")):
        monkeypatch.setenv(name, region)
        assert scope_of(opened_with(server))[1] == region
    assert scope_of(opened_with(server, region="given-1"))[1] == "given-1"


def test_the_endpoint_has_its_order_of_sources(server, aws, blob, monkeypatch):
    for prefix in ("profile", "general", "s3", "given"):
        server.objects[f"/{prefix}/bucket/data.bin"] = blob
    (aws / "config").write_text(f"[default]\nendpoint_url = {server.url}/profile\n")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert opened_with(server).path == "/profile/bucket/data.bin"
    for name, prefix in (("AWS_ENDPOINT_URL", "general"), ("AWS_ENDPOINT_URL_S3", "s3")):
        monkeypatch.setenv(name, f"{server.url}/{prefix}")
        assert opened_with(server).path == f"/{prefix}/bucket/data.bin"
    assert opened_with(server, endpoint=f"{server.url}/given/").path == "/given/bucket/data.bin"


@pytest.mark.parametrize(
    "hint",
    [
        refuse(301, x_amz_bucket_region="eu-north-1"),
        refuse(400, b"<Error><Code>Wrong</Code><Region>eu-north-1</Region></Error>"),
    ],
)
def test_a_bucket_in_another_region_is_followed_there(server, set_keys, blob, hint):
    set_keys("id")
    server.fault = when(lambda request: scope_of(request)[1] != "eu-north-1", hint)
    assert bytes(headrace.load(URL, "cpu")) == blob
    assert [scope_of(request)[1] for request in server.log].count("us-east-1") == 1
    with headrace.open("s3://bucket/new", "w") as file:
        file.write(b"new", 0)
    assert server.objects["/bucket/new"] == b"new"


@pytest.mark.parametrize("region", ["eu-north-1", "not/a.region"])
def test_a_region_that_does_not_help_ends_in_an_error(server, region):
    server.fault = refuse(301, x_amz_bucket_region=region)
    with pytest.raises(OSError, match="redirect"):
        headrace.open(URL)
    assert len(server.log) <= 2


@pytest.mark.parametrize("key", ["a/../b", "a//b/./c", "/a", "a%2Fb?c=d#e", "a/", "x@y:1 "])
def test_a_key_is_taken_literally(server, key):
    server.objects[f"/bucket/{key}"] = b"found"
    assert bytes(headrace.load(f"s3://bucket/{key}", "cpu")) == b"found"


def test_keys_are_never_sent_to_a_plain_url(server, url, set_keys):
    set_keys("id")
    headrace.open(url, credentials=lambda: ("callback", "secret", "token")).close()
    assert signer_of(server.log[0]) == (None, None)


def test_only_the_environments_refused_keys_are_followed_by_none(server, set_keys, blob):
    set_keys("stale")
    server.fault = accept_only(None)
    assert bytes(headrace.load(URL, "cpu")) == blob
    with pytest.raises(PermissionError):
        headrace.open(URL, access_key_id="stale", secret_access_key="secret")


@pytest.mark.parametrize(
    "refusal", [refuse(401), refuse(403), refuse(400, b"<Error><Code>ExpiredToken</Code></Error>")]
)
@pytest.mark.parametrize("source", ["variables", "file", "callback"])
def test_an_open_file_outlives_rotations(server, aws, set_keys, blob, source, refusal):
    current = []

    def rotate(key_id):
        current[:] = key_id, "secret"
        server.fault = accept_only(key_id, refusal)
        if source == "variables":
            set_keys(key_id)
        elif source == "file":
            (aws / "credentials").write_text(f"[default]\n{keys_text(key_id)}")

    rotate("first")
    with headrace.open(URL, credentials=current.copy if source == "callback" else None) as file:
        for key_id in ("second", "third"):
            rotate(key_id)
            buffer = bytearray(len(blob))
            file.read_into(buffer)
            assert buffer == blob


def test_refused_keys_are_renewed_once(server):
    ids = iter(["first", "second", "third"])
    server.fault = refuse(403, b"<Error><Code>AccessDenied</Code></Error>")
    with pytest.raises(PermissionError, match=r"403.*AccessDenied"):
        headrace.open(URL, credentials=lambda: (next(ids), "secret"))
    assert [scope_of(request)[0] for request in server.log] == ["first", "second"]


@pytest.mark.parametrize(
    ("answer", "signer"),
    [
        (("id", "s", "t"), ("id", "t")),
        (("id", "s", None), ("id", None)),
        ({"access_key_id": "id", "secret_access_key": "s"}, ("id", None)),
        ({"access_key_id": "id", "secret_access_key": "s", "session_token": "t"}, ("id", "t")),
        (None, (None, None)),
    ],
)
def test_a_callback_returns_a_tuple_or_a_dict(server, answer, signer):
    assert signer_of(opened_with(server, credentials=lambda: answer)) == signer


def test_a_callback_runs_on_its_own_thread_once_for_many_opens(server, blob):
    callers = []

    def fetch():
        callers.append(threading.get_ident())
        time.sleep(0.05)
        return "id", "secret"

    with headrace.remote(credentials=fetch):
        headrace.read_files([URL] * 8, bytearray(8 * len(blob)))
        assert len(callers) == 1
        assert callers[0] != threading.get_ident()
        with headrace.open(URL) as file, ThreadPoolExecutor(4) as pool:
            reports = pool.map(lambda _: file.read_into(bytearray(9), MIB), range(4))
            assert [report.nbytes for report in reports] == [9] * 4
    assert len(callers) == 1


@pytest.mark.parametrize(
    ("callback", "words"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: "text", "must return"),
        (lambda: {"AccessKeyId": "id"}, "must return"),
        (lambda: ("id", "s", "a\r\nb: c"), "control character"),
        (lambda: ("id", "s", "t" * 100_000), "too long"),
        (lambda: ("id",), "only one"),
    ],
)
def test_a_failing_callback_is_an_error_that_says_why(server, callback, words):
    with pytest.raises(PermissionError, match=words):
        headrace.open(URL, credentials=callback)
    assert server.log == []


def test_a_callback_that_failed_is_asked_again(server):
    answers = iter([0, ("id", "secret")])
    with headrace.remote(credentials=lambda: next(answers)):
        with pytest.raises(PermissionError):
            headrace.open(URL)
        assert signer_of(opened_with(server)) == ("id", None)


def test_a_slow_callback_times_out_and_is_not_called_meanwhile(server):
    calls, may_return = [], threading.Event()

    def fetch():
        calls.append(None)
        may_return.wait(60)
        return "id", "secret"

    with headrace.remote(credentials=fetch):
        with headrace.override(remote_timeout=1), pytest.raises(TimeoutError, match="callback"):
            headrace.open(URL)
        threading.Timer(0.05, may_return.set).start()
        assert signer_of(opened_with(server)) == ("id", None)
    assert len(calls) == 1


def test_a_callback_may_itself_read_a_url(server, blob):
    server.objects["/keys"] = b"x" * 20_000 + b" id secret"
    with headrace.remote(
        credentials=lambda: bytes(headrace.load(f"{server.url}/keys", "cpu")).decode().split()[1:]
    ):
        assert bytes(headrace.load(URL, "cpu")) == blob
    assert signer_of(server.log[-1]) == ("id", None)
