"""What Google Cloud Storage and Azure Blob Storage have in common."""

import errno
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import headrace
from servers.clouds import Azure

ROOTS = {
    "gs": "gs://box/{}",
    "az": "az://box/{}",
    "abfss": f"abfss://box@{Azure.ACCOUNT}.dfs.core.windows.net/{{}}?{Azure.SAS}",
    "https": f"https://{Azure.ACCOUNT}.blob.core.windows.net/box/{{}}?{Azure.SAS}",
}
ODD_NAMES = ["a b+c&d=e.bin", "100%41", "q?x#y", "<é>\uffff", "@at:colon"]


@pytest.fixture(params=ROOTS)
def store(request, clouds, monkeypatch):
    """A private container with a key or a SAS, or a public bucket."""
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", Azure.ACCOUNT)
    monkeypatch.setenv("AZURE_STORAGE_KEY", Azure.KEY)
    cloud = clouds.google if request.param == "gs" else clouds.azure
    return SimpleNamespace(objects=cloud.objects, cloud=cloud, url=ROOTS[request.param].format)


def read(url, **options):
    with headrace.open(url, **options) as file:
        buffer = bytearray(file.size)
        file.read_into(buffer)
    return buffer


def test_ranges_and_empty_objects_are_read(store, blob):
    store.objects["/box/empty"] = b""
    assert read(store.url("data.bin")) == blob
    assert read(store.url("empty")) == b""
    with pytest.raises(FileNotFoundError) as caught:
        read(store.url("missing"))
    assert "c2VjcmV0" not in f"{caught.value} {caught.value.filename}"


def test_a_replaced_object_is_stale(store, blob):
    with headrace.open(store.url("data.bin")) as file:
        store.objects["/box/data.bin"] = blob[::-1]
        with pytest.raises(OSError, match="has changed") as caught:
            file.read_into(bytearray(file.size))
    assert caught.value.errno == errno.ESTALE


def test_a_listing_has_every_page_and_its_urls_open(store):
    names = [*ODD_NAMES, "sub dir/one", "sub dir/deeper/two"]
    for name in [*names, "", "sub dir/"]:
        store.objects[f"/box/top/{name}"] = name.encode() if name in names else b""
    store.objects["/box/top-neighbour"] = b"x"
    found = headrace.list_files(store.url("top"))
    expected = [(name, len(name.encode()), False) for name in ODD_NAMES] + [("sub dir", 0, True)]
    assert [(entry.name, entry.size, entry.is_folder) for entry in found] == sorted(expected)
    deep = headrace.list_files(store.url("top/"), deep=True)
    assert {entry.name: read(entry.path).decode() for entry in deep} == {n: n for n in names}
    version = store.objects.versions[f"/box/top/{deep[0].name}"]
    assert deep[0].modified == version.modified_ms // 1000
    assert [entry.name for entry in headrace.list_files(store.url(""), prefix="top")] == [
        "top",
        "top-neighbour",
    ]


def test_checkpoints_tables_and_files_load(store, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    pyarrow = pytest.importorskip("pyarrow")
    tensors = {f"w{i}": np.arange(9000, dtype="f4") * i for i in range(3)}
    headrace.safetensors.save_file(tensors, f"{tmp_path}/up/model/", max_shard_size=40_000)
    (tmp_path / "up/odd").mkdir()
    headrace.safetensors.save_file(tensors, tmp_path / "up/odd/weights.safetensors")
    for day in range(3):
        (tmp_path / f"up/table/day={day}").mkdir(parents=True)
        parquet.write_table(pyarrow.table({"x": [day]}), tmp_path / f"up/table/day={day}/p.parquet")
    for path in (tmp_path / "up").rglob("*"):
        name = f"/box/{path.relative_to(tmp_path / 'up')}"
        if path.is_file():
            store.objects[name] = path.read_bytes()
        elif hasattr(store.cloud, "folders"):
            store.objects[name] = b""
            store.cloud.folders.add(name)
    for folder in ("model", "model/", "odd"):
        loaded = headrace.safetensors.load_file(store.url(folder), device="cpu", framework="numpy")
        np.testing.assert_equal(dict(loaded), tensors)
    for place in ("table", "table/*/*.parquet"):
        table = pyarrow.table(headrace.read_parquet(store.url(place), device="cpu"))
        assert table["x"].to_pylist() == [0, 1, 2]
    shards = b"".join(path.read_bytes() for path in sorted(tmp_path.glob("up/model/*.safetensors")))
    headrace.read_files(store.url("model/*.safetensors"), found := bytearray(len(shards)))
    assert found == shards


def test_writes_are_refused(store, clouds):
    with pytest.raises(OSError, match="only s3://"):
        headrace.open(store.url("new"), "w")
    with pytest.raises(OSError, match="only s3://"):
        headrace.safetensors.save_file({"w": np.zeros(1)}, store.url("model/"))
    assert clouds.log == []


def test_s3s_and_the_hubs_options_stay_with_them(store, clouds, blob, dead_url):
    with headrace.remote(
        access_key_id="private-id",
        secret_access_key="private-key",
        session_token="private-session",
        token="private-hub",
        endpoint=dead_url,
        headers={"x-amz-server-side-encryption-customer-key": "private", "x-trace": "1"},
    ):
        assert read(store.url("data.bin")) == blob
        with headrace.remote(credentials=lambda: ("private-id", "private-key", "private-token")):
            assert read(store.url("data.bin")) == blob
            assert len(headrace.list_files(store.url(""))) == 1
    assert "private" not in repr(clouds.log)
    assert all(request.headers["x-trace"] == "1" for request in clouds.log)


@pytest.mark.parametrize(
    ("token", "owner"), [("opaque", "gs"), ("ya29.a", "gs"), ("eyJ0eXAiOiJKV1QiLA", "az")]
)
def test_a_functions_token_goes_to_one_service(clouds, server, monkeypatch, blob, token, owner):
    monkeypatch.setenv("https_proxy", clouds.url)
    clouds.azure.is_public = True
    (clouds.google if owner == "gs" else clouds.azure).tokens.add(token)
    with headrace.remote(credentials=lambda: token, account_name=Azure.ACCOUNT):
        for scheme in ("gs", "az"):
            clouds.log.clear()
            assert read(f"{scheme}://box/data.bin") == blob
            assert clouds.authorizations() == {f"Bearer {token}" if scheme == owner else None}
        with pytest.raises(PermissionError, match="it must return access_key_id"):
            read("s3://bucket/data.bin")
    assert server.log == []


def test_blocks_keep_the_credentials_of_each_service(clouds, server, monkeypatch, blob):
    monkeypatch.setenv("https_proxy", clouds.url)
    google = pytest.importorskip("google.oauth2.credentials").Credentials("for-google")
    azure = SimpleNamespace(get_token=lambda _: SimpleNamespace(token="for-azure", expires_on=0))
    clouds.google.tokens, clouds.azure.tokens = {"for-google"}, {"for-azure"}
    with (
        headrace.remote(access_key_id="for-s3", secret_access_key="secret"),
        headrace.remote(credentials=google),
        headrace.remote(credentials=azure, account_name=Azure.ACCOUNT),
    ):
        for root in ("gs://box", "az://box", "s3://bucket"):
            assert read(f"{root}/data.bin") == blob
    assert clouds.authorizations() == {"Bearer for-google", "Bearer for-azure"}
    assert all("for-s3" in request.headers["authorization"] for request in server.log)


def test_credentials_follow_no_redirect(store, clouds, blob):
    def redirect(request, reply):
        if request.headers["host"].startswith("other."):
            return
        reply.refuse(307, Location="https://other.blob.core.windows.net/box/data.bin")

    clouds.fault, clouds.azure.is_public = redirect, True
    token = (lambda: "private") if store.cloud is clouds.google else None
    assert read(store.url("data.bin"), credentials=token) == blob
    followers = [request for request in clouds.log if request.headers["host"].startswith("other.")]
    assert {(r.target, r.headers.get("authorization")) for r in followers} == {
        ("/box/data.bin", None)
    }


@pytest.mark.parametrize("store", ["gs", "az"], indirect=True)
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_damaged_listing_gives_entries_or_an_error(store, clouds, data):
    store.objects["/box/d/e"] = b""
    start, length = data.draw(st.integers(0, 600)), data.draw(st.integers(0, 40))
    filler = data.draw(st.sampled_from([b"", b"<", b'"', b"-1", b"&#0;", b"\\u0000", b"[]", None]))

    def damage(_, reply):
        at = start % len(reply.body)
        rest = b"" if filler is None else filler + reply.body[at + length :]
        reply.refuse(200, reply.body[:at] + rest)

    clouds.fault = damage
    try:
        found = headrace.list_files(store.url(""))
    except OSError as error:
        assert error.errno == errno.EPROTO  # noqa: PT017
    else:
        assert filler is not None, "a reply that was cut short passed for a whole one"
        assert len(found) <= 2
