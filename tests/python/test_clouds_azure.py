"""Azure's URLs, accounts and credentials."""

import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import headrace
from servers.clouds import Azure
from test_clouds import read

ACCOUNT, KEY, SAS = Azure.ACCOUNT, Azure.KEY, Azure.SAS
HOST = f"{ACCOUNT}.blob.core.windows.net"
URL = f"abfss://box@{ACCOUNT}.dfs.core.windows.net/data.bin"
PRINCIPAL = {"TENANT_ID": "tenant", "CLIENT_ID": "client", "CLIENT_SECRET": "hidden"}


@pytest.fixture
def identity(clouds):
    pytest.importorskip("azure.identity")
    return clouds.sign_in


@pytest.mark.parametrize(
    "url",
    [
        URL,
        "az://box/data.bin",
        "abfs://box/data.bin",
        f"az://{HOST}/box/data.bin",
        f"wasb://box@{HOST}/data.bin",
        f"wasbs://box@{HOST}/data.bin",
    ],
)
def test_each_form_of_url_leads_to_the_blob_service(clouds, blob, url):
    with headrace.open(url, account_name=ACCOUNT, sas_token=f"?{SAS}") as file:
        assert (file.name, file.size) == (url, len(blob))
    assert [(r.headers["host"], r.target) for r in clouds.log] == [(HOST, f"/box/data.bin?{SAS}")]


@pytest.mark.parametrize(
    ("variables", "host"),
    [
        ({"ACCOUNT_NAME": ACCOUNT, "ACCOUNT_KEY": KEY}, HOST),
        ({"ACCOUNT": ACCOUNT, "SAS_TOKEN": SAS}, HOST),
        ({"SERVICE_ENDPOINT": "{}/devstoreaccount1/", "KEY": KEY}, None),
        ({"CONNECTION_STRING": f"BlobEndpoint=https://{HOST}/;SharedAccessSignature={SAS}"}, HOST),
        ({"CONNECTION_STRING": f"accountkey={KEY}; BlobEndpoint={{}}/{ACCOUNT};\n"}, None),
        (
            {
                "CONNECTION_STRING": f"DefaultEndpointsProtocol=https;AccountName={ACCOUNT};"
                f"AccountKey={KEY};EndpointSuffix=core.chinacloudapi.cn"
            },
            f"{ACCOUNT}.blob.core.chinacloudapi.cn",
        ),
    ],
)
def test_the_variables_of_adlfs_and_the_command_line(clouds, monkeypatch, blob, variables, host):
    for name, value in variables.items():
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value.format(clouds.url))
    assert read("az://box/data.bin") == blob
    assert len(headrace.list_files("az://box")) == 1
    assert {request.headers["host"] for request in clouds.log} == {host or clouds.address}


def test_shared_key_covers_the_callers_headers(clouds, blob):
    names = "x-ms-encryption-key-sha256", "X-MS-Encryption-Key", "x-ms-client-request-id"
    headers = dict.fromkeys(names, "a b ") | {"If-None-Match": '"0"', "x-ms-version": "2019-02-02"}
    assert read(URL, account_key=KEY, headers=headers) == blob


@pytest.mark.parametrize("secret", [f"AccountKey={KEY}", f"SharedAccessSignature={SAS}"])
def test_an_accounts_keys_go_to_no_other(clouds, monkeypatch, blob, secret):
    clouds.azure.is_public = True
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"AccountName=other;{secret}")
    assert read(URL, account_name="third", sas_token=SAS) == blob
    assert {request.target for request in clouds.log} == {"/box/data.bin"}
    assert clouds.authorizations() == {None}


def test_the_inner_blocks_keys_count(clouds, blob):
    with headrace.remote(credentials=lambda: "wrong"), headrace.remote(account_key="d3Jvbmc="):
        with pytest.raises(PermissionError, match="AuthenticationFailed"):
            read(URL)
        assert read(URL, sas_token=SAS) == blob


@pytest.mark.parametrize("start", ["AZURE_", "AZURE_STORAGE_"])
def test_a_service_principal_signs_in(identity, monkeypatch, blob, start):
    for name, value in PRINCIPAL.items():
        monkeypatch.setenv(start + name, value)
    assert read(URL) == read(URL) == blob
    assert [form["client_secret"] for form in identity.forms] == ["hidden"]


def test_a_workload_trades_its_token(identity, monkeypatch, tmp_path, blob):
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "WorkloadIdentityCredential")
    monkeypatch.setenv("AZURE_TENANT_ID", "tenant")
    monkeypatch.setenv("AZURE_CLIENT_ID", "client")
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "jwt"))
    with pytest.raises(PermissionError, match=r"FEDERATED_TOKEN_FILE cannot be used.*No such file"):
        read(URL)
    (tmp_path / "jwt").write_text("from-the-cluster")
    assert read(URL) == blob
    assert [form["client_assertion"] for form in identity.forms] == ["from-the-cluster"]


def test_a_managed_identity_is_asked_again_after_a_refusal(clouds, identity, monkeypatch, blob):
    monkeypatch.setenv("IDENTITY_ENDPOINT", f"{clouds.url}/msi/token")
    monkeypatch.setenv("IDENTITY_HEADER", "header")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
    with headrace.open(URL) as file:
        clouds.azure.tokens.clear()
        file.read_into(buffer := bytearray(file.size))
    assert buffer == blob
    assert clouds.authorizations() == {"Bearer issued-1", "Bearer issued-2"}


def test_a_given_token_credential(identity, blob):
    from azure.identity import ClientSecretCredential

    with ClientSecretCredential(*PRINCIPAL.values()) as credential:
        assert read(URL, credentials=credential) == blob


def test_a_missing_library_is_named(clouds, monkeypatch, blob):
    monkeypatch.setitem(sys.modules, "azure.identity", None)
    with pytest.raises(PermissionError, match=r"401.*no credentials were sent.*headrace\[azure\]"):
        read(URL)
    clouds.azure.is_public = True
    assert read(URL) == blob
    monkeypatch.setenv("AZURE_CLIENT_ID", "client")
    with pytest.raises(PermissionError, match=r"AZURE_CLIENT_ID cannot be used.*headrace\[azure\]"):
        read(URL)


def test_an_https_url_gets_no_credentials_but_its_own(clouds, monkeypatch):
    for name, value in PRINCIPAL.items():
        monkeypatch.setenv(f"AZURE_{name}", value)
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", SAS)
    with pytest.raises(PermissionError, match="401"):
        read(f"https://{HOST}/box/data.bin", credentials=lambda: "token")
    assert [(r.target, r.headers.get("authorization")) for r in clouds.log] == [
        ("/box/data.bin", None)
    ]


def test_the_emulators_http_urls_are_listed(clouds, blob):
    [entry] = headrace.list_files(f"{clouds.url}/{ACCOUNT}/box?{SAS}")
    assert read(entry.path) == blob


def test_a_folders_placeholder_is_no_file(clouds):
    for name in ("/box/full", "/box/bare"):
        clouds.azure.objects[name] = b""
        clouds.azure.folders.add(name)
    clouds.azure.objects["/box/full/empty"] = b""
    with headrace.remote(account_name=ACCOUNT, account_key=KEY):
        found = [(entry.name, entry.is_folder) for entry in headrace.list_files("az://box")]
        assert found == [("bare", True), ("data.bin", False), ("full", True)]
        deep = headrace.list_files("az://box", deep=True)
        assert [entry.name for entry in deep] == ["data.bin", "full/empty"]
        with pytest.raises(IsADirectoryError):
            read("az://box/full")


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("az://box/k", {}, "names no storage account"),
        ("az://box", {}, "but no blob"),
        (f"az://{HOST}", {}, "no container"),
        (f"az://box:hidden@{HOST}/k", {}, "password"),
        ("abfss://box@a.dfs.core.windows.net.example/k?sv=1&sig=hidden", {}, "not one of Azure's"),
        ("abfss://box@a.example#.dfs.core.windows.net/k", {}, "not one of Azure's"),
        ("az://box/k", {"account_name": "a.example/"}, "only letters and digits"),
        (URL, {"account_key": "hidden!"}, "not in base64"),
        (URL, {"sas_token": "hidden" * 1000}, "too long"),
        (URL, {"connection_string": "hidden"}, "NAME=VALUE"),
        (URL, {"connection_string": "AccountKey=hidden"}, "no AccountName"),
        ("az://box/k", {"connection_string": "BlobEndpoint=https://a/b/?sig=hidden"}, "no user or"),
    ],
)
def test_bad_settings_are_named_and_not_shown(clouds, url, options, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        read(url, **options)
    assert "hidden" not in str(caught.value)
    assert clouds.log == []


PIECES = ["AccountName=", "BlobEndpoint=", "EndpointSuffix=", "AccountKey=", "https://", HOST]
TEXTS = st.lists(st.sampled_from([*PIECES, *"=;/@:?. a", "?sig=hidden"]), max_size=8).map("".join)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(TEXTS, TEXTS)
def test_any_url_and_connection_string_give_an_error(isolated, place, text):
    headrace.configure(remote_retries=0)
    with pytest.raises((ValueError, OSError)) as caught:
        read(f"az://{place}?sig=private", connection_string=text, anonymous=True)
    assert "private" not in str(caught.value)
