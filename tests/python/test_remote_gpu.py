"""Cloud storage into and out of the frameworks' own GPU arrays."""

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
import zarr
from safetensors.torch import save

import driver
import headrace
import headrace.dcp
from headrace import safetensors
from headrace.zarr import Store

DEVICE = "cuda"

pytestmark = [
    pytest.mark.skipif(not driver.has_real_gpu(), reason="the frameworks do not run on the double"),
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled"),
]


@pytest.fixture
def bucket(s3):
    with headrace.remote(access_key_id=s3.access_key_id, secret_access_key=s3.secret_access_key):
        headrace.configure(threads="auto")
        yield f"s3://{s3.bucket}/gpu"


def random_state(count, rows):
    return {f"t{i:03}": torch.randn(rows + i, 1021, device=DEVICE).bfloat16() for i in range(count)}


def assert_same(loaded, state):
    assert loaded.keys() == state.keys()
    assert all(loaded[name].device.type == DEVICE for name in state)
    assert all(torch.equal(loaded[name], state[name]) for name in state)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(("count", "rows"), [(3, 30_000), (80, 900)])
def test_shards_go_to_a_bucket_and_come_back(bucket, count, rows, compress):
    state, url = random_state(count, rows), f"{bucket}/{count}-{compress}/"
    safetensors.save_file(state, url, max_shard_size="2MB", compress=compress)
    assert_same(safetensors.load_file(url, DEVICE), state)
    assert_same(dict(safetensors.iter_tensors(url, DEVICE, read_ahead="32MiB")), state)
    with safetensors.safe_open(url, "pt", DEVICE) as file:
        assert_same({name: file.get_tensor(name) for name in state}, state)


def test_a_distributed_checkpoint_goes_to_a_bucket_and_comes_back(bucket):
    state, url = random_state(6, 5000), f"{bucket}/dcp"
    dcp.save(state, storage_writer=headrace.dcp.StorageWriter(url))
    loaded = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
    # One that is not contiguous cannot be read into as it is.
    loaded["t000"] = torch.zeros_like(state["t000"].T.contiguous()).T
    dcp.load(loaded, storage_reader=headrace.dcp.StorageReader(url))
    assert_same(loaded, state)


@pytest.mark.parametrize("shards", [None, (1024, 1024)])
def test_a_zarr_array_in_a_bucket_is_decoded_on_the_gpu(bucket, shards):
    cupy = pytest.importorskip("cupy")
    values = np.random.default_rng(1).integers(0, 99, (2048, 2048), np.int32)
    store = Store(f"{bucket}/zarr-{bool(shards)}")
    zarr.create_array(store, data=values, chunks=(256, 256), shards=shards)
    with zarr.config.enable_gpu():
        part = zarr.open_array(store, mode="r")[100:, 7:2000]
    assert isinstance(part, cupy.ndarray)
    assert np.array_equal(part.get(), values[100:, 7:2000])


def test_a_model_comes_from_the_hub(hub):
    state = random_state(4, 3000)
    hub.commit("org/large", {"model.safetensors": save(state)})
    assert_same(safetensors.load_file("hf://org/large", DEVICE), state)
