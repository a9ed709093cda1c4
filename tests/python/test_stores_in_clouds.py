"""Zarr arrays and distributed checkpoints are read from Google Cloud Storage, Azure and the hub."""

import numpy as np
import pytest
import zarr

from headrace.zarr import Store
from servers.faults import refuse
from test_clouds import store as box  # noqa: F401
from test_distributed import save, state_of, step_at

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

VALUES = np.array([1, 2, 0, 0, 5, 6], "f4")


@pytest.fixture
def files(tmp_path):
    """A checkpoint, and a group whose array lacks its second chunk."""
    root = tmp_path / "files"
    save(state_of(1), root / "a step")
    zarr.open_group(root / "a group").create_array("x", data=VALUES, chunks=(2,))
    assert not (root / "a group/x/c/1").exists()
    found = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in found}


def read_both(url):
    assert step_at(url("a step")) == 1
    store = Store(url("a group"))
    assert (store.read_only, store.supports_listing) == (True, True)
    assert "sig=" not in repr(store)
    [(name, array)] = zarr.open_group(store, mode="r").members()
    assert (name, array[:].tolist()) == ("x", VALUES.tolist())
    return array


def test_a_cloud_serves_both_and_its_missing_bucket_is_no_missing_chunk(box, clouds, files):  # noqa: F811
    box.objects.update({f"/box/{name}": content for name, content in files.items()})
    array = read_both(box.url)
    if box.cloud is clouds.google:
        clouds.fault = refuse(404, b"The specified bucket does not exist.", X_GUploader_UploadID=1)
    else:
        clouds.fault = refuse(404, b"<Error><Code>ContainerNotFound</Code></Error>")
    with pytest.raises(FileNotFoundError):
        array[:]


def test_the_hub_serves_both_and_offline_no_uncached_chunk_is_missing(
    hub, files, tmp_path, monkeypatch
):
    hub.commit("o/n", files)
    array = read_both("hf://o/n/{}".format)
    hub.fill_cache(tmp_path / "cache", "o/n", ["a group/x/c/0"])
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert array[:2].tolist() == [1, 2]
    with pytest.raises(FileNotFoundError, match="offline"):
        array[:]
    monkeypatch.delenv("HF_HUB_OFFLINE")
    for url, words in [("o/n@absent", "no revision"), ("o/absent", "is private")]:
        with pytest.raises(OSError, match=words):
            Store(f"hf://{url}").get_sync("zarr.json")
