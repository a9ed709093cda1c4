"""safetensors, .npy, CSV, Dask and the command, on URLs."""

import io
import json

import numpy as np
import pytest

import headrace
from checkpoints import HTML_PAGE, write_safetensors
from command import run
from headrace import npy, safetensors
from servers.faults import after, change, first, ignore_range, refuse, when
from tables import scan_all, to_arrow

pytestmark = pytest.mark.usefixtures("isolated")

FORMS = {"big": ("I32", [600, 1000]), "odd": ("U8", [7]), "none": ("F32", [0]), "x": ("I64", [9])}
INDEX = "model.safetensors.index.json"
ROWS = [{"n": n, "text": f'line\n"{n}",é'} for n in range(4000)]
CSV = "".join(["n,text\n", *(f'{n},"line\n""{n}"",é"\n' for n in range(4000))]).encode()


@pytest.fixture
def publish(server, tmp_path):
    """Puts a safetensors file on the server, and gives each tensor's bytes."""

    def publish(path, forms=FORMS, **options):
        contents = write_safetensors(tmp_path / "staged", forms, len(server.objects), **options)
        server.objects[path] = (tmp_path / "staged").read_bytes()
        return contents

    return publish


@pytest.fixture
def sharded(server, publish):
    shards = {"big": "one 100%.safetensors", "x": "two+é#.safetensors"}
    server.objects[f"/bucket/m/{INDEX}"] = json.dumps({"weight_map": shards}).encode()
    contents = {}
    for name, shard in shards.items():
        contents |= publish(f"/bucket/m/{shard}", {name: FORMS[name]})
    return contents


@pytest.fixture(params=["http://{}/bucket", "s3://bucket", "webhdfs://{}/bucket"])
def root(request, server):
    return request.param.format(server.address)


def load(url, **options):
    tensors = safetensors.load_file(url, "cpu", "numpy", **options)
    return {name: tensor.tobytes() for name, tensor in tensors.items()}


def bytes_asked_for(server):
    return sum(request.range[1] - request.range[0] for request in server.log)


@pytest.mark.parametrize("padding", [0, 40_001])
def test_a_checkpoint_is_loaded_whatever_the_size_of_its_header(root, publish, padding):
    contents = publish("/bucket/a.safetensors", padding=padding)
    url = f"{root}/a.safetensors"
    assert load(url) == contents
    assert load(url, names=["odd"]) == {"odd": contents["odd"]}
    tensors = safetensors.iter_tensors(url, "cpu", "numpy", read_ahead=100)
    assert {name: tensor.tobytes() for name, tensor in tensors} == contents


@pytest.mark.parametrize("name", ["m", "m/", f"m/{INDEX}"])
def test_shards_are_found_from_their_index_or_folder(root, sharded, name):
    assert load(f"{root}/{name}") == sharded


def test_shards_fill_gpu_memory_despite_cut_replies(server, sharded, cuda):
    server.fault = change(cut_after=600_001)
    model = {
        "big": cuda.array(bytes(2_400_000), shape=(600, 1000), typestr="<i4"),
        "x": cuda.array(bytes(72), shape=(9,), typestr="<i8"),
    }
    report = safetensors.load_into(model, "s3://bucket/m").report
    assert {name: array.tobytes() for name, array in model.items()} == sharded
    assert report.routes == {"remote": 2_400_072}
    assert report.requests > report.retries > 0


@pytest.mark.filterwarnings("ignore:.*its time is later")
def test_a_folder_may_hold_a_single_file_and_a_file_needs_no_suffix(root, publish):
    contents = publish("/bucket/m/model.safetensors")
    assert load(f"{root}/m") == load(f"{root}/m/") == contents
    contents = publish("/bucket/m")
    assert load(f"{root}/m") == contents


@pytest.mark.parametrize("answer", [refuse(403), refuse(200, HTML_PAGE)])
def test_a_folder_is_found_behind_a_refusal_or_a_page(server, sharded, answer):
    server.fault = when(lambda request: request.path == "/bucket/m", answer)
    assert load(f"{server.url}/bucket/m") == sharded


def test_nginx_serves_a_folder_by_its_name(nginx):
    (nginx.root / "model").mkdir()
    contents = write_safetensors(nginx.root / "model/model.safetensors", FORMS)
    assert load(f"{nginx.url}/model") == contents


def test_an_indexs_query_is_sent_for_its_shards(server, sharded):
    for name in ("m/", f"m/{INDEX}"):
        assert load(f"{server.url}/bucket/{name}?token=a/b.c") == sharded
    assert {request.query.get("token") for request in server.log} == {"a/b.c"}


def test_what_is_missing_is_named(server, root, sharded, publish):
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        load(f"{root}/other/")
    del server.objects["/bucket/m/one 100%.safetensors"]
    with pytest.raises(FileNotFoundError, match=r"one( |%20)100%"):
        load(f"{root}/m")


@pytest.mark.parametrize("shard", ["../a.safetensors", "/a.safetensors", "{}/a.safetensors"])
def test_an_index_cannot_name_a_shard_outside_its_folder(server, other_server, shard):
    index = {"weight_map": {"x": shard.format(other_server.url)}}
    server.objects[f"/m/{INDEX}"] = json.dumps(index).encode()
    with pytest.raises((headrace.FormatError, FileNotFoundError)):
        load(f"{server.url}/m/")
    assert all(request.path.startswith("/m/") for request in server.log)
    assert other_server.log == []


def test_a_short_object_or_a_page_is_a_format_error(server, publish):
    publish("/a.safetensors")
    for content in (server.objects["/a.safetensors"][:-1], HTML_PAGE, b""):
        server.objects["/a.safetensors"] = content
        with pytest.raises(headrace.FormatError, match=r"a\.safetensors"):
            load(f"{server.url}/a.safetensors")


def test_a_slice_fetches_only_its_part(server, publish):
    big = np.frombuffer(publish("/a.safetensors")["big"], "<i4").reshape(600, 1000)
    with safetensors.safe_open(f"{server.url}/a.safetensors", "numpy") as checkpoint:
        part = checkpoint.get_slice("big")
        server.log.clear()
        assert np.array_equal(part[300:310], big[300:310])
        assert bytes_asked_for(server) == 40_000
        for key in (np.s_[:, 500:600], np.s_[::97, ::3], np.s_[599, 999]):
            assert np.array_equal(part[key], big[key])
        publish("/a.safetensors")
        with pytest.raises(OSError, match="has changed"):
            checkpoint.get_tensor("big")


def test_a_checkpoint_comes_from_a_server_that_ignores_ranges(server, publish):
    contents = publish("/a.safetensors", padding=20_000)
    server.fault = ignore_range(server)
    assert load(f"{server.url}/a.safetensors") == contents


@pytest.mark.parametrize(("dtype", "order"), [("<i4", "C"), (">i4", "F")])
def test_an_npy_file_is_loaded_and_gathered(server, root, blob, dtype, order):
    array = np.frombuffer(blob, dtype, 300_000).reshape((3000, 100), order=order)
    np.save(content := io.BytesIO(), array)
    server.objects["/bucket/a.npy"] = content.getvalue()
    assert np.array_equal(npy.load(f"{root}/a.npy", "cpu", "numpy"), array)
    rows = [2999, 0, 1500, 0, -2]
    assert np.array_equal(npy.gather(f"{root}/a.npy", rows, "cpu", "numpy"), array[rows])


def test_csv_is_read_whole_and_in_batches(server, root, device):
    server.objects["/bucket/a.csv"] = CSV
    table = headrace.read_csv(f"{root}/a.csv", device)
    assert to_arrow(table).to_pylist() == ROWS
    assert table.report.routes.keys() == {"remote"}
    assert table.report.requests > 0
    assert scan_all(f"{root}/a.csv", device, batch_bytes=30_000).to_pylist() == ROWS


def test_csv_survives_cut_replies_and_never_ends_early(server, device):
    server.objects["/a.csv"] = CSV
    server.fault = after(1, first(1, change(cut_after=10_001)))
    assert to_arrow(headrace.read_csv(f"{server.url}/a.csv", device)).to_pylist() == ROWS
    server.fault = when(lambda request: request.range[1] == len(CSV), refuse(404))
    with pytest.raises(FileNotFoundError, match=r"a\.csv"):
        scan_all(f"{server.url}/a.csv", device, batch_bytes=30_000)


def test_dask_takes_urls_but_no_patterns_of_a_web_server(server):
    dask = pytest.importorskip("dask")
    server.objects["/a.csv"] = server.objects["/bucket/b.csv"] = CSV
    urls = [f"{server.url}/a.csv?x=*", "s3://bucket/b.csv"]
    for paths, copies in ((urls[0], 1), (urls, 2)):
        parts = headrace.dask.map_csv(lambda t: to_arrow(t).to_pylist(), paths, "cpu", 40_000)
        assert len(parts) == 3 * copies
        results = dask.compute(*parts, scheduler="threads")
        assert [row for rows in results for row in rows] == ROWS * copies
    with pytest.raises(FileNotFoundError, match="cannot be listed"):
        headrace.dask.map_csv(len, f"{server.url}/*.csv", "cpu")


@pytest.mark.parametrize("gpu", [False, True])
def test_the_command_reads_and_verifies(server, url, blob, gpu):
    server.fault = after(1, first(1, refuse(500)))
    report = json.loads(run("read", url, "--json", "--verify", "--offset=1k", gpu=gpu).stdout)
    assert (report["path"], report["routes"]) == (url, {"remote": len(blob) - 1024})
    assert report["requests"] > report["retries"] == 1
    assert "verified" in run("read", "s3://bucket/data.bin", "--verify", gpu=gpu).stdout


def test_the_commands_verify_notices_other_bytes(server, url):
    server.objects["/data.bin"] = b"x" * 50_000
    server.fault = after(1, first(1, change(body=b"y" * 50_000)))
    assert "differ" in run("read", url, "--verify", status=1).stderr


def test_the_command_explains_and_reads_csv(server, url, blob):
    assert json.loads(run("explain", url, "--json").stdout)["routes"] == {"remote": len(blob)}
    server.objects["/a.csv"] = CSV
    result = json.loads(run("csv", f"{server.url}/a.csv", "--json", "--rows=1").stdout)
    assert (result["num_rows"], result["rows"]) == (len(ROWS), [list(ROWS[0].values())])
    assert result["routes"].keys() == {"remote"}
