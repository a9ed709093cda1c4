"""Folders and patterns mean for URLs what they do for paths."""

import json
import os
import pickle
import random
import threading

import boto3
import dask
import pytest
from dask.distributed import Client, LocalCluster

import headrace
import headrace.dask
from checkpoints import HTML_PAGE, write_safetensors
from columnar_formats import PARQUET
from command import run
from headrace import safetensors
from servers.clouds import Azure
from servers.faults import Crowd, refuse, when
from tables import to_arrow

FOLDERS = ["k=1", "k=2", "a b", "a", "a-", "é+%41", "_tmp", "_j=3", ".git", "[a]"]
FILES = ["x.{}", "y.{}", "x.txt", "_x.{}", ".x.{}", "part"]
STEPS = ["*", "*", "**", "k=*", "a*", "[ak]*", "k=1", "a", "_*", ".*", "x.*", "*.{}", "[a]", "*t"]


@pytest.fixture
def lake(server):
    server.store.page_size = 5
    with headrace.remote(anonymous=True):
        yield server


@pytest.fixture(params=["s3://lake", "webhdfs://{}/lake"])
def root(request, lake):
    return request.param.format(lake.address)


@pytest.fixture
def keys(s3):
    return {"access_key_id": s3.access_key_id, "secret_access_key": s3.secret_access_key}


def files_below(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def publish(server, folder):
    server.objects.update({f"/lake/{name}": data for name, data in files_below(folder).items()})


def outcome(function, path):
    try:
        return function(path)
    except (FileNotFoundError, ValueError) as error:
        return type(error)


def read_all(path):
    entries = headrace.find_files(path)
    buffer = bytearray(sum(entry.size for entry in entries))
    assert len(headrace.read_files(path, buffer).paths) == len(entries)
    return [entry.name for entry in entries], buffer


def summarise(table):
    return to_arrow(table).to_pydict(), len(table.warnings)


READERS = {
    "bin": read_all,
    "csv": lambda path: summarise(headrace.read_csv(path, "cpu")),
    "parquet": lambda path: summarise(PARQUET.table(path)),
}


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("suffix", READERS)
def test_a_tree_reads_alike_on_a_disk_and_in_stores(s3, keys, server, clouds, tmp_path, suffix):
    chance = random.Random(suffix)
    tree = tmp_path / "tree"
    for number in range(40):
        folder = tree.joinpath(suffix, *chance.choices(FOLDERS, k=chance.randrange(4)))
        folder.mkdir(parents=True, exist_ok=True)
        is_table = suffix == "parquet"
        content = PARQUET.write(tmp_path / "a", {"n": [number]}).read_bytes() if is_table else None
        (folder / chance.choice(FILES).format(suffix)).write_bytes(content or b"n\n%d\n" % number)
    publish(server, tree)
    server.store.page_size = 3
    for name, data in files_below(tree).items():
        s3.client.put_object(Bucket="bucket", Key=name, Body=data)
        clouds.google.objects[f"/box/{name}"] = clouds.azure.objects[f"/box/{name}"] = data
    patterns = ["", "/", "/[a]", "/[a]/", "/[[]a]", "/a b", "/absent"]
    for _ in range(50):
        steps = chance.choices(STEPS, k=chance.randint(1, 3))
        patterns.append("/" + "/".join(steps).format(*[suffix] * 3) + chance.choice(["", "", "/"]))
    forms = ["s3://bucket/{}", f"webhdfs://{server.address}/lake/{{}}"]
    # Their mocks are slow, so each takes a few.
    others = ["gs://box/{}", f"abfss://box@{Azure.ACCOUNT}.dfs.core.windows.net/{{}}?{Azure.SAS}"]
    found = 0
    with headrace.remote(endpoint=s3.endpoint, **keys):
        for number, pattern in enumerate(patterns):
            wanted = outcome(READERS[suffix], f"{tree}/{suffix}{pattern}")
            found += wanted is not FileNotFoundError
            for form in forms + others[number % 6 :][:1]:
                url = form.format(suffix + pattern)
                assert outcome(READERS[suffix], url) == wanted, url
    assert found > 15


def test_a_pattern_lists_only_what_may_match_and_a_steps_folders_at_once(lake):
    for year in range(6):
        for name in ("part-1.bin", "part-2.bin", "old/part-1.bin"):
            lake.objects[f"/lake/data/year={year}/{name}"] = b"x"
    lake.objects["/lake/data/other/part-1.bin"] = lake.objects["/lake/data2/part-1.bin"] = b"x"
    crowd = Crowd(5, enough=6)
    lake.fault = when(lambda request: "part" in request.query.get("prefix", ""), crowd)
    found = headrace.find_files("s3://lake/data/year=*/part-1*.bin")
    assert [entry.name for entry in found] == [f"year={year}/part-1.bin" for year in range(6)]
    asked = {(r.query["prefix"], r.query["delimiter"]) for r in lake.log if "prefix" in r.query}
    prefixes = ["data/year=", *(f"data/year={year}/part-1" for year in range(6))]
    assert asked == {(prefix, "/") for prefix in prefixes}
    assert crowd.peak == 6


def test_a_folder_that_may_not_be_listed_fails_the_read_unless_it_is_hidden(lake, root):
    for name in ("a/x.csv", "b/x.csv", "_temporary/x.csv"):
        lake.objects[f"/lake/t/{name}"] = b"n\n1\n"
    lake.fault = when(lambda request: "_temporary" in request.target, refuse(403))
    assert len(headrace.read_csv(f"{root}/t", "cpu")) == 2
    lake.fault = when(lambda request: "t/b/" in request.path + str(request.query), refuse(403))
    with pytest.raises(PermissionError, match="t/b/"):
        headrace.read_csv(f"{root}/t/*/x.csv", "cpu")


def test_a_folders_empty_marker_does_not_hide_it(lake):
    lake.objects.update({"/lake/t": b"", "/lake/t/a": b"a", "/lake/t//b": b"b", "/lake/e": b""})
    assert read_all("s3://lake/t")[1] == b"ba"
    assert read_all("s3://lake/e") == (["e"], b"")


def test_names_with_wildcards_can_be_read(lake, root):
    for name in ("a*", "ab", "[a]"):
        lake.objects[f"/lake/w/{name}"] = name.encode()
    for name in ("a*", "[a]"):
        assert read_all(f"{root}/w/{name}") == ([name], name.encode())
    with pytest.raises(FileNotFoundError):
        headrace.read_files([f"{root}/w/*"], bytearray(9))
    assert read_all(f"webhdfs://{lake.address}/lake/w/*%2A")[0] == ["a*"]


def test_a_folders_query_reaches_its_files_but_not_the_report(lake, tmp_path):
    PARQUET.write(tmp_path / "tree/t/k=a%2Fb c/x", {"n": [1]})
    publish(lake, tmp_path / "tree")
    folder = f"webhdfs://{lake.address}/lake/t"
    for url in (f"{folder}?delegation=se/cret", f"{folder}/*/*?delegation=se/cret"):
        assert PARQUET.read(url).to_pydict() == {"n": [1], "k": ["a/b c"]}
        report = headrace.read_files(url, bytearray(9999))
        assert "cret" not in repr((report.paths, headrace.find_files(url)))
    assert {request.query["delegation"] for request in lake.log} == {"se/cret"}


def test_a_web_server_says_that_it_has_no_folders(server):
    server.objects.update({"/index/": HTML_PAGE, "/export/": b"n\n1\n"})
    for name in ("*.csv", "absent/", "index/"):
        with pytest.raises((FileNotFoundError, headrace.FormatError), match="cannot be listed"):
            headrace.read_csv(f"{server.url}/{name}", "cpu")
    with pytest.raises(FileNotFoundError, match="cannot be listed"):
        load(f"{server.url}/absent/")
    assert len(headrace.read_csv(f"{server.url}/export/", "cpu")) == 1


def test_the_command_reads_a_pattern(lake):
    lake.objects["/lake/a.csv"] = lake.objects["/lake/b.csv"] = b"n\n1\n"
    result = run("csv", f"webhdfs://{lake.address}/lake/*.csv", "--json")
    assert json.loads(result.stdout)["num_rows"] == 2


# Checkpoints


def load(path):
    tensors = safetensors.load_file(path, "cpu", "numpy")
    return {name: tensor.tobytes() for name, tensor in tensors.items()}


def write_checkpoints(folder, names):
    """An index gets a shard of its own."""
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".index.json"):
            shard = f"s{number}-00001-of-00001.safetensors"
            (folder / name).write_text(json.dumps({"weight_map": {f"t{number}": shard}}))
            name = shard
        write_safetensors(folder / name, {f"t{number}": ("U8", [7])}, number)


@pytest.mark.parametrize(
    "names",
    [
        ["a b+%41.safetensors", "config.txt", ".b.safetensors", "sub/model.safetensors"],
        ["a.safetensors.index.json", "b.safetensors"],
        ["a.safetensors.index.json", "model.safetensors"],
        ["a.safetensors", "b.safetensors"],
        ["a.safetensors.index.json", "b.safetensors.index.json"],
        ["a-00001-of-00002.safetensors"],
        ["config.txt"],
    ],
)
def test_a_remote_folder_has_the_checkpoint_that_a_local_one_has(lake, root, tmp_path, names):
    def result(path):
        try:
            return load(path)
        except (OSError, ValueError) as error:
            return type(error), str(error).partition("the folder has")[2].partition("'")[0]

    write_checkpoints(tmp_path / "tree/m", names)
    publish(lake, tmp_path / "tree")
    assert result(f"{root}/m") == result(f"{root}/m/") == result(tmp_path / "tree/m")


@pytest.mark.parametrize("name", ["m", "m/"])
def test_the_usual_names_take_no_listing_and_two_more_requests(lake, tmp_path, name):
    write_checkpoints(tmp_path / "tree/m", ["model.safetensors.index.json"])
    publish(lake, tmp_path / "tree")
    wanted = load("s3://lake/m/model.safetensors.index.json")
    least = len(lake.log)
    lake.log.clear()
    assert load(f"s3://lake/{name}") == wanted
    assert len(lake.log) <= least + 2
    assert not any("prefix" in request.query for request in lake.log)


def test_keys_that_may_not_list_are_told_of_the_usual_names(lake, tmp_path):
    write_checkpoints(tmp_path / "tree/m", ["a.safetensors"])
    publish(lake, tmp_path / "tree")
    lake.store.page_size = None
    with pytest.raises(FileNotFoundError, match=r"no model\.safetensors"):
        load("s3://lake/m/")


# Dask


def test_options_reach_the_workers_of_a_cluster_only_if_asked(s3, keys, tmp_path):
    for k in (1, 2):
        table = PARQUET.write(tmp_path / "a", {"n": [k * 10]}).read_bytes()
        s3.client.put_object(Bucket="bucket", Key=f"dask/k={k}/[a].parquet", Body=table)
        s3.client.put_object(Bucket="bucket", Key=f"dask-csv/{k}.csv", Body=b"n\n1\n2\n")
    session = boto3.Session(*keys.values(), region_name=s3.region)
    with headrace.remote(credentials=session):
        tables = headrace.dask.read_parquet("s3://bucket/dask", "cpu", pickle_secrets=True)
    with headrace.remote(**keys), headrace.remote(region=s3.region):
        texts = headrace.dask.read_csv(
            "s3://bucket/dask-csv/*.csv", "cpu", blocksize=4, pickle_secrets=True
        )
        own = headrace.dask.read_csv("s3://bucket/dask-csv/1.csv", "cpu")
    (tmp_path / "credentials").write_text(
        "[laptop]\n" + "".join(f"aws_{name} = {key}\n" for name, key in keys.items())
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
        with headrace.remote(profile="laptop", region=s3.region):
            local = headrace.dask.read_csv("s3://bucket/dask-csv/1.csv", "cpu")
    region = s3.region
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        assert tables.compute().to_numpy().tolist() == [[10, 1], [20, 2]]
        assert texts.compute()["n"].tolist() == [1, 2, 1, 2]
        with pytest.raises(PermissionError, match="no credentials were sent"):
            own.compute()
        variables = {f"AWS_{name.upper()}": key for name, key in keys.items()}
        client.run(lambda: os.environ.update(variables, AWS_REGION=region))
        assert local.compute()["n"].tolist() == [1, 2]


def test_tasks_pickle_no_secret_and_keep_their_options_in_this_process(lake, tmp_path):
    path = PARQUET.write(tmp_path / "tree/t/a", {"n": [1]})
    publish(lake, tmp_path / "tree")
    lock = threading.Lock()
    with headrace.remote(headers={"X-Key": "hunter2"}, credentials=lambda: lock and None):
        assert b"hunter2" not in pickle.dumps(headrace.dask.map_parquet(len, path, "cpu"))
        frame = headrace.dask.read_parquet("s3://lake/t", "cpu")
    pickled = pickle.dumps(frame)
    assert b"hunter2" not in pickled
    del frame
    lake.log.clear()
    assert dask.compute(pickle.loads(pickled), scheduler="threads")[0]["n"].tolist() == [1]
    assert {request.headers.get("x-key") for request in lake.log} == {"hunter2"}
