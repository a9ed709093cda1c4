import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

import headrace.dcp
from driver import environment, has_real_gpu
from headrace import safetensors
from headrace._tensors import manifest

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:TypedStorage")


def torchrun(ranks, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command += [Path(__file__).with_name("distributed_job.py"), *arguments]
    variables = environment(False) | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("rank done") == ranks


@pytest.fixture(scope="module")
def saved_on_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job") / "new" / "checkpoint"
    torchrun(2, "save", folder)
    return folder


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_job_resumes_on_another_number_of_ranks(saved_on_two, ranks):
    names = sorted(path.name[:9] for path in saved_on_two.iterdir())
    assert names == ["manifest.", "rank00000", "rank00001"]
    torchrun(ranks, "load", saved_on_two)


def save(state, folder):
    dcp.save(state, storage_writer=headrace.dcp.StorageWriter(folder))


def load(state, folder):
    dcp.load(state, storage_reader=headrace.dcp.StorageReader(folder))
    return state


def test_odd_tensors_and_objects_come_back(tmp_path):
    device = "cuda" if has_real_gpu() else "cpu"
    saved = {
        "wide": torch.rand(3, 2, dtype=torch.complex128, device=device).T,
        "scalar": torch.tensor(1j, dtype=torch.complex128),
        "empty": torch.empty(2, 0),
        "cast": torch.rand(5, device=device).half(),
        "nested": [{"lr": 0.1, "m": torch.rand(2, device=device)}],
    }
    save(saved, tmp_path)
    state = {name: torch.zeros_like(saved[name]) for name in ("wide", "scalar", "empty")}
    state |= {"cast": torch.zeros(5, device=device), "nested": [{"lr": 0, "m": torch.zeros(2)}]}
    torch.testing.assert_close(
        load(state, tmp_path), saved, rtol=0, atol=0, check_dtype=False, check_device=False
    )
    mappings = headrace.dcp.StorageReader(tmp_path).read_metadata().planner_data
    assert mappings["nested.0.lr"] == ("nested", 0, "lr")


def test_a_save_that_fails_before_its_commit_leaves_the_old_checkpoint(tmp_path, monkeypatch):
    save({"x": torch.ones(3)}, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "write", lambda *arguments: 1 / 0)
        with pytest.raises(dcp.CheckpointException):
            save({"x": torch.zeros(3)}, tmp_path)
    assert load({"x": torch.empty(3)}, tmp_path)["x"].tolist() == [1, 1, 1]


def test_what_is_not_a_manifest_of_ours_is_named(tmp_path):
    reader = headrace.dcp.StorageReader(tmp_path)
    dcp.save({"x": torch.ones(3)}, checkpoint_id=tmp_path)
    with pytest.raises(ValueError, match="FileSystemReader"):
        reader.read_metadata()
    with pytest.raises(dcp.CheckpointException, match="use another folder"):
        save({"x": torch.ones(3)}, tmp_path)
    with pytest.raises(ValueError, match="is a URL"):
        headrace.dcp.StorageWriter("s3://bucket/key")
    (tmp_path / ".metadata").unlink()
    contents = {"save_id": "", "items": {"x": {"place": ["../x", "x"]}}}
    tensors = {"contents": manifest.tensor_of_bytes(json.dumps(contents).encode())}
    for version, words in [("2", "of version 1"), ("1", "not the name of a rank's file")]:
        header = {"format": "headrace.dcp", "version": version}
        safetensors.save_file(tensors, tmp_path / "manifest.headrace", header)
        with pytest.raises(ValueError, match=words):
            reader.read_metadata()
