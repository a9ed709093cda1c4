"""hf:// URLs: names, tokens, commits, listing and errors."""

import errno
import io
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import headrace
import headrace.dask
import headrace.torch
from command import run
from headrace import npy, read_csv, read_parquet, safetensors
from hub_models import FILE, INDEX, MODEL, SHARDS, load, read, sharded
from servers.faults import change, drop_headers, first, when
from tables import to_arrow

pytestmark = pytest.mark.usefixtures("hub")

ODD_NAME = "a b/100%25 +é#?@[x].bin"


@pytest.mark.parametrize(
    ("url", "kind", "name", "revision", "path"),
    [
        ("hf://o/n/f", "models", "o/n", "main", "f"),
        ("hf://models/o/n/f", "models", "o/n", "main", "f"),
        ("hf://datasets/o/n/d/f.txt", "datasets", "o/n", "main", "d/f.txt"),
        ("hf://spaces/o/n@v1.0/f", "spaces", "o/n", "v1.0", "f"),
        ("hf://o/n@a%2Fb%20c/f", "models", "o/n", "a/b c", "f"),
        ("hf://o/n@refs/pr/12/f", "models", "o/n", "refs/pr/12", "f"),
        ("hf://o/n@refs%2Fpr%2F12/f", "models", "o/n", "refs/pr/12", "f"),
        ("hf://o/n@refs/pr/f", "models", "o/n", "refs", "pr/f"),
        (
            "hf://datasets/o/n@refs/convert/parquet/f",
            "datasets",
            "o/n",
            "refs/convert/parquet",
            "f",
        ),
        ("hf://gpt2@main/f", "models", "gpt2", "main", "f"),
        (f"hf://o/n/{ODD_NAME}", "models", "o/n", "main", ODD_NAME),
    ],
)
def test_a_url_names_a_repository_a_revision_and_a_file(hub, url, kind, name, revision, path):
    hub.commit(name, {path: b"right"}, revision, kind)
    assert read(url) == b"right"
    with headrace.open(url) as file:
        assert file.name == url
    [entry] = headrace.list_files(url.removesuffix(path), deep=True)
    assert (entry.name, entry.size, read(entry.path)) == (path, 5, b"right")


@pytest.mark.parametrize(
    "rest",
    ["", "datasets/", "o//f", "o/n@/f", "o/n@%2E%2E/f", "o/n@a%00/f", "o/n/../f", "../n/f",
     "a--b/c/f", "o/n?x/f", "buckets/o/n/f", "o/" + "n" * 300, "o/n@" + "r" * 300],
)  # fmt: skip
def test_a_bad_url_is_refused_before_any_request(hub, rest):
    with pytest.raises(ValueError, match=r"URL must be|follows the @|for a part|buckets"):
        read(f"hf://{rest}")
    assert hub.front.log == []


def test_no_url_leads_out_of_its_repository(hub):
    chance = random.Random(1)
    pieces = ["o", "n", "/", "/", "@", ".", "..", "%2F", "%2e", "%", "refs/pr/", "1", "?", "#", "é"]
    for _ in range(400):
        with pytest.raises((ValueError, OSError)):
            read("hf://o/" + "".join(chance.choices(pieces, k=chance.randrange(9))))
    assert len(hub.front.log) > 20
    for request in hub.front.log:
        assert request.target.split("/")[1:4:2] == ["o", "resolve"]
        assert ".." not in request.path.split("/")
        assert not request.query


def test_a_renamed_repository_is_followed_with_the_token(hub, blob):
    files, tensors = sharded(1)
    hub.commit("new/name", files | {"data.bin": blob}, secrecy="private")
    hub.renamed = {"old/name": "new/name", "gpt2": "new/name"}
    with headrace.remote(token=hub.TOKEN):
        assert read("hf://old/name/data.bin") == blob
        assert load("hf://old/name") == load("hf://gpt2") == tensors
    assert hub.refused == []


def test_the_token_comes_from_where_the_hubs_client_has_it(hub, monkeypatch, tmp_path):
    def sent(**options):
        read(FILE, **options)
        return hub.front.log[-1].headers.get("authorization", "none").removeprefix("Bearer ")

    assert sent() == "none"
    monkeypatch.setenv("PLACE", str(tmp_path))
    for variable, value, path in [
        ("UNUSED", "", ".cache/huggingface/token"),
        ("XDG_CACHE_HOME", "$PLACE/xdg", "xdg/huggingface/token"),
        ("HF_HOME", "~/home", "home/token"),
        ("HF_TOKEN_PATH", "${PLACE}/file", "file"),
    ]:
        monkeypatch.setenv(variable, value)
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f" {variable}\r\n")
        assert sent() == variable
    for variable in ("HUGGING_FACE_HUB_TOKEN", "HF_TOKEN"):
        monkeypatch.setenv(variable, f"{variable}\n")
        assert sent() == variable
    assert sent(token="") == sent(anonymous=True) == "none"
    assert sent(headers={"Authorization": "Bearer header"}) == "header"
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes")
    assert (sent(), sent(token="option")) == ("none", "option")


def test_a_token_cannot_add_a_header(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret\r\nX-More: 1")
    with pytest.raises(ValueError, match="control character") as caught:
        read(FILE)
    assert "secret" not in str(caught.value)


def test_each_server_gets_only_its_own_secrets(hub, server, url, blob, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.TOKEN)
    keys = {"access_key_id": "AKIAKEY", "secret_access_key": "s", "session_token": "AKIASESSION"}
    headers = {"x-amz-server-side-encryption-customer-key": "AKIA" * 10 + "AAA=", "X-Mine": "1"}
    with headrace.remote(token=hub.TOKEN, endpoint=server.url, headers=headers, **keys):
        assert read(FILE) == blob
        assert server.log == []
        assert read(url) == read("s3://bucket/data.bin") == blob
    assert {request.headers["x-mine"] for request in hub.front.log} == {"1"}
    assert "AKIA" not in str(hub.front.log + hub.network.log)
    assert hub.TOKEN not in str(hub.network.log + server.log)


@pytest.mark.parametrize(
    ("rest", "token", "kind", "words"),
    [
        ("org/gated", None, PermissionError, "org/gated is gated.*no token was sent"),
        ("org/gated", "hf_other", PermissionError, "is gated.*token gives no access"),
        ("org/private", None, PermissionError, "does not exist, or is private.*HF_TOKEN"),
        ("org/none", "hf_other", FileNotFoundError, "org/none does not exist, or is private"),
        ("org/model@v9", None, FileNotFoundError, "has no revision 'v9'.*Invalid rev id"),
    ],
)
def test_a_refusal_names_its_cause(hub, rest, token, kind, words):
    for secrecy in ("gated", "private"):
        hub.commit(f"org/{secrecy}", sharded(1)[0], secrecy=secrecy)
    for call, path in ((load, ""), (read, f"/{SHARDS[0]}")):
        with headrace.remote(token=token), pytest.raises(kind, match=words) as caught:
            call(f"hf://{rest}{path}")
        assert "hf_other" not in str(caught.value)


def test_what_is_missing_is_named(hub):
    with pytest.raises(FileNotFoundError, match=r"org/model has no such file.*other\.bin"):
        read(f"{MODEL}/other.bin")
    with pytest.raises(FileNotFoundError, match="no safetensors"):
        load(MODEL)
    with pytest.raises(IsADirectoryError):
        read(MODEL)


def test_a_repository_is_searched_like_a_local_folder(hub):
    files, tensors = sharded(1)
    one = files[SHARDS[0]]
    hub.commit("org/model", {f"unet/{path}": content for path, content in files.items()})
    assert load(f"{MODEL}/unet") == load(f"{MODEL}/unet/") == tensors
    with pytest.raises(FileNotFoundError, match="no safetensors"):
        load(MODEL)
    hub.commit("org/model", {"adapter_model.safetensors": one})
    assert load(MODEL) == {"t0": tensors["t0"]}
    hub.commit("org/model", {"a.safetensors": one, "b.safetensors": one})
    with pytest.raises(ValueError, match="2 checkpoints"):
        load(MODEL)
    hub.commit("org/model", files | {"consolidated.safetensors": one})
    assert load(MODEL) == tensors


def test_a_server_that_is_no_hub_is_refused(hub, monkeypatch):
    hub.front.fault = drop_headers("X-Repo-Commit")
    with pytest.raises(OSError, match="names no commit"):
        read(FILE)
    hub.front.fault = lambda request, reply: reply.refuse(200, b'{"sha": "../../etc"}')
    with pytest.raises(OSError, match="names no commit"):
        headrace.list_files(MODEL)
    monkeypatch.setenv("HF_ENDPOINT", "hub.example")
    with pytest.raises(ValueError, match="HF_ENDPOINT"):
        read(FILE)


def test_writes_are_refused(hub):
    with pytest.raises(OSError, match="can be written") as caught:
        headrace.open(FILE, "w")
    assert caught.value.errno == errno.EROFS
    for url in (MODEL, f"{MODEL}/model.safetensors"):
        with pytest.raises(OSError, match="can be written"):
            safetensors.save_file({"x": np.zeros(3)}, url)
    assert hub.front.log == []


def move_after_first_request(hub, *commit, **options):
    hub.front.fault = first(1, change(effect=lambda: hub.commit(*commit, **options)))


@pytest.mark.parametrize("path", ["", "/", f"/{INDEX}"])
def test_all_shards_come_from_one_commit(hub, path):
    files, tensors = sharded(1)
    commit = hub.commit("org/model", files)
    move_after_first_request(hub, "org/model", sharded(2)[0])
    assert load(MODEL + path) == tensors
    assert len(hub.asked("revision")) == 1
    assert load(MODEL + path) == sharded(2)[1]
    hub.front.log.clear()
    assert load(f"{MODEL}@{commit}{path}") == tensors
    assert hub.asked("revision") == []


@pytest.mark.parametrize("serves_all", [False, True])
def test_an_open_file_stays_on_its_commit(hub, blob, serves_all):
    hub.serves_all = serves_all
    with headrace.open(FILE) as file:
        hub.commit("org/model", {"data.bin": blob[::-1]})
        hub.tickets.clear()
        content = bytearray(file.size)
        file.read_into(content)
    assert content == blob
    assert read(FILE) == blob[::-1]


def parts(value):
    files = {}
    for number in range(3):
        sink = io.BytesIO()
        pq.write_table(pa.table({"n": [value + number]}), sink)
        files[f"data/{number}.parquet"] = sink.getvalue()
        files[f"text/{number}.csv"] = b"n\n%d\n" % (value + number)
    return files


@pytest.fixture
def dataset(hub):
    """Its branch moves after the first request."""
    hub.commit("org/rows", parts(10), kind="datasets")
    move_after_first_request(hub, "org/rows", parts(20), kind="datasets")
    return "hf://datasets/org/rows"


def test_a_list_of_files_comes_from_one_commit(hub, dataset):
    content = bytearray(15)
    headrace.read_files([f"{dataset}/text/{number}.csv" for number in range(3)], content)
    assert content == b"n\n10\nn\n11\nn\n12\n"
    assert len(hub.asked("revision")) == 1


@pytest.mark.parametrize("form", ["folder", "pattern", "list"])
@pytest.mark.parametrize(
    ("reader", "path"), [(read_parquet, "data/{}.parquet"), (read_csv, "text/{}.csv")]
)
def test_a_table_comes_from_one_commit(hub, dataset, reader, path, form):
    source = {
        "folder": f"{dataset}/{path[:4]}",
        "pattern": f"{dataset}/{path.format('*')}",
        "list": [f"{dataset}/{path.format(number)}" for number in range(3)],
    }[form]
    assert to_arrow(reader(source, device="cpu"))["n"].to_pylist() == [10, 11, 12]
    assert len(hub.asked("revision")) == 1


@pytest.mark.parametrize(
    ("reader", "path"), [(headrace.dask.read_parquet, "data"), (headrace.dask.read_csv, "text")]
)
def test_dasks_partitions_keep_the_commit_and_the_token(hub, reader, path):
    hub.commit("org/rows", parts(10), kind="datasets", secrecy="private")
    with headrace.remote(token=hub.TOKEN):
        frame = reader(f"hf://datasets/org/rows/{path}", "cpu")
    hub.commit("org/rows", parts(20), kind="datasets")
    assert frame.compute(scheduler="threads")["n"].tolist() == [10, 11, 12]


def test_other_formats_and_the_command_take_the_urls(hub, tmp_path):
    array = np.arange(20_000)
    np.save(tmp_path / "a.npy", array)
    torch.save({"w": torch.from_numpy(array)}, tmp_path / "a.pt")
    files = {name: (tmp_path / name).read_bytes() for name in ("a.npy", "a.pt")}
    hub.commit("org/model", files | {"a.csv": b"x\nmarmot\n", "empty.bin": b"", "empty.txt": b""})
    assert np.array_equal(npy.load(f"{MODEL}/a.npy", "cpu", "numpy"), array)
    assert np.array_equal(headrace.torch.load(f"{MODEL}/a.pt", "cpu")["w"], array)
    assert read(f"{MODEL}/empty.bin") == read(f"{MODEL}/empty.txt") == b""
    assert "marmot" in run("csv", f"{MODEL}/a.csv").stdout


def test_a_listing_follows_its_links_on_the_hub_alone(hub, other_server):
    paths = [f"d é/{number}" for number in range(5)] + ["d é/e/f", "top"]
    hub.commit("org/model", dict.fromkeys(paths, b"xy"))
    hub.page_size = 2

    def name_another_host(request, reply):
        reply.headers["Link"] = reply.headers.get("Link", "").replace(hub.url, other_server.url)

    hub.front.fault = name_another_host
    assert [entry.name for entry in headrace.list_files(MODEL, deep=True)] == paths
    listed = [(entry.name, entry.size) for entry in headrace.list_files(f"{MODEL}/d é")]
    assert listed == [*((str(number), 2) for number in range(5)), ("e", 0)]
    assert other_server.log == []
    with pytest.raises(FileNotFoundError, match="no such folder"):
        headrace.list_files(f"{MODEL}/none")


@pytest.mark.parametrize("page", [{}, [1], [{"type": "file", "path": "f", "size": -1}], None])
def test_a_malformed_listing_is_an_error(hub, page):
    body = json.dumps(page).encode()
    hub.front.fault = when(lambda r: "/tree/" in r.path, lambda _, reply: reply.refuse(200, body))
    with pytest.raises(OSError, match="not a listing"):
        headrace.list_files(MODEL)
