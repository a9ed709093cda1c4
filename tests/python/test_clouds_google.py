"""gs:// URLs, and the credentials of google-auth."""

import gzip
import json
import subprocess
import sys
import time

import pytest

import command
import headrace
from test_clouds import read

pytest.importorskip("google.auth")

URL = "gs://box/data.bin"
USER = {"type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r"}


@pytest.fixture
def google(clouds):
    """Its buckets are private."""
    clouds.google.tokens.add("unused")
    return clouds.google


@pytest.fixture
def configure(monkeypatch, tmp_path):
    def configure(document):
        (tmp_path / "key.json").write_text(json.dumps(document))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))

    return configure


def test_a_public_bucket_needs_nothing(clouds, blob):
    assert read(URL) == read("gcs://box/data.bin") == blob
    assert {request.headers["host"] for request in clouds.log} == {"storage.googleapis.com"}
    assert clouds.authorizations() == {None}


def test_a_refusal_says_that_no_credentials_were_sent(google):
    with pytest.raises(PermissionError, match=r"401.*no credentials were sent"):
        read(URL)


def test_a_service_account_signs_in_once_for_many_files(clouds, google, configure, blob):
    key = subprocess.check_output(["openssl", "genrsa", "2048"], text=True)
    email, endpoint = "a@p.iam.gserviceaccount.com", "https://oauth2.googleapis.com/token"
    configure(
        {
            "type": "service_account",
            "private_key": key,
            "client_email": email,
            "token_uri": endpoint,
        }
    )
    assert read(URL) == read(URL) == blob
    assert [form["grant_type"].rpartition(":")[2] for form in clouds.sign_in.forms] == [
        "jwt-bearer"
    ]


def test_a_workload_trades_its_token(clouds, google, configure, tmp_path, blob):
    (tmp_path / "jwt").write_text("from-the-cluster")
    pool = "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/q"
    configure(
        {
            "type": "external_account",
            "audience": pool,
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": "https://sts.googleapis.com/v1/token",
            "credential_source": {"file": str(tmp_path / "jwt")},
        }
    )
    assert read(URL) == blob
    assert [form["subject_token"] for form in clouds.sign_in.forms] == ["from-the-cluster"]


def test_gclouds_user_brings_a_quota_project(clouds, google, monkeypatch, tmp_path, blob):
    monkeypatch.setattr(subprocess, "Popen", None)  # gcloud itself is not needed.
    folder = tmp_path / ".config/gcloud"
    folder.mkdir(parents=True)
    user = USER | {"quota_project_id": "my-quota"}
    (folder / "application_default_credentials.json").write_text(json.dumps(user))
    assert read(URL) == blob
    assert clouds.log[-1].headers["x-goog-user-project"] == "my-quota"


def test_the_command_asks_the_metadata_server(clouds, google, monkeypatch):
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, clouds.address)
    monkeypatch.delenv("NO_GCE_CHECK")
    command.run("read", "--device", "cpu", URL)
    assert clouds.authorizations() == {"Bearer issued-1"}


def test_an_open_file_outlives_its_token(clouds, google, configure, blob):
    configure(USER | {"quota_project_id": "q"})
    clouds.sign_in.lifetime = 2
    buffer = bytearray(len(blob))
    with headrace.open(URL) as file:
        time.sleep(2)
        clouds.log.clear()
        file.read_into(buffer)
        assert "Bearer issued-1" not in clouds.authorizations()
        google.tokens = {"all were revoked"}
        file.read_into(buffer)
    assert buffer == blob


def test_given_credentials_are_refreshed_when_refused(clouds, google, blob):
    from google.oauth2.credentials import Credentials

    user = Credentials.from_authorized_user_info(
        USER | {"token": "old", "expiry": "2099-01-01T00:00:00"}
    )
    assert read(URL, credentials=user) == blob
    assert clouds.authorizations() == {"Bearer old", "Bearer issued-1"}
    with pytest.raises(PermissionError, match="401"):
        read(URL, credentials=Credentials("only a token"))


def test_a_public_bucket_is_read_despite_a_refused_token(clouds, configure, blob):
    configure(USER | {"quota_project_id": "q"})
    clouds.fault = lambda *_: clouds.google.tokens.clear()
    assert read(URL) == blob
    assert len(headrace.list_files("gs://box")) == 1


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("/missing.json", "was not found"),
        (__file__, "not a valid json"),
        ('{"private_key": "hidden"}', "must hold a file's path"),
    ],
)
def test_credentials_that_cannot_be_used_are_an_error(clouds, monkeypatch, blob, value, cause):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", value)
    with pytest.raises(PermissionError, match=cause) as caught:
        read(URL)
    assert "hidden" not in str(caught.value)
    assert clouds.log == []
    assert read(URL, anonymous=True) == blob


def test_a_missing_library_is_named(clouds, configure, monkeypatch):
    configure(USER)
    monkeypatch.setitem(sys.modules, "google.auth", None)
    with pytest.raises(PermissionError, match=r"GOOGLE_APPLICATION_CREDENTIALS.*headrace\[gcs\]"):
        read(URL)
    assert clouds.log == []


@pytest.mark.parametrize("form", ["http://{}", "http://{}/", "{}"])
def test_an_emulator_gets_no_default_credentials(clouds, configure, monkeypatch, blob, form):
    configure(USER)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", form.format(clouds.address))
    assert read(URL) == blob
    assert {request.headers["host"] for request in clouds.log} == {clouds.address}
    assert clouds.authorizations() == {None}


def test_an_emulator_that_refuses_gets_them(clouds, google, configure, monkeypatch, blob):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", clouds.address)
    with pytest.raises(PermissionError, match="401"):
        read(URL)
    configure(USER)
    assert read(URL) == blob
    assert "data.bin" in [entry.name for entry in headrace.list_files("gs://box")]


def test_another_endpoint_gets_them(clouds, google, configure, blob):
    configure(USER | {"quota_project_id": "q"})
    assert read(URL, gcs_endpoint="https://private.googleapis.com") == blob
    assert clouds.log[-1].headers["host"] == "private.googleapis.com"


def test_the_requester_pays(clouds, blob):
    clouds.google.requester_pays = True
    for call in (read, headrace.list_files):
        with pytest.raises(OSError, match="no user project"):
            call(URL)
    with headrace.remote(user_project="example.com:payer"):
        assert read(URL) == blob
        assert len(headrace.list_files("gs://box/")) == 1
    assert clouds.log[-1].query["userProject"] == "example.com:payer"


def test_new_metadata_is_no_new_version(clouds, blob):
    with headrace.open(URL) as file:
        clouds.google.metageneration += 1
        file.read_into(buffer := bytearray(file.size))
    assert buffer == blob


@pytest.mark.parametrize("size", [0, 100, 16384, 300_000])
def test_a_gzipped_object_reads_as_googles_client_gives_it(clouds, blob, size):
    clouds.google.objects["/box/z"] = gzip.compress(blob[:size], 1)
    clouds.google.gzipped.add("/box/z")
    assert read("gs://box/z") == blob[:size]
    with headrace.open("gs://box/z") as file:
        file.read_into(buffer := bytearray(size // 3), size // 2)
    assert buffer == blob[size // 2 :][: size // 3]


def test_gzipped_tables_are_not_cut_to_their_listed_size(clouds):
    text = b"x\n" + b"1\n" * 20_000
    for path in ("/box/t/a.csv", "/box/t/b.csv"):
        clouds.google.objects[path] = gzip.compress(text)
        clouds.google.gzipped.add(path)
    assert headrace.read_csv("gs://box/t/*.csv", "cpu").num_rows == 40_000
    headrace.read_files("gs://box/t/", buffer := bytearray(2 * len(text)))
    assert buffer == text * 2


@pytest.mark.parametrize("url", ["gs://box", "gs://a:hidden@box/k", "gs://b?x/k", "gs://../k"])
def test_a_bad_url_is_refused(clouds, url):
    with pytest.raises(ValueError, match=r"bucket|keys") as caught:
        read(url)
    assert "hidden" not in str(caught.value)
    assert clouds.log == []
