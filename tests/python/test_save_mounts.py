"""Saves to mounts that cannot rename, or take only sequential writes."""

import errno

import numpy as np
import pytest

from headrace import npy, safetensors
from saves import SINGLE, files_in, model, save, step_at

LIMITS = {
    "no rename": {"rename_errno": errno.ENOSYS},
    "no rename or link": {"rename_errno": errno.EPERM, "link_errno": errno.EPERM},
    "sequential": {"sequential": True},
    "sequential with overwriting": {"sequential": True, "overwrite": True},
}


@pytest.mark.parametrize("limits", LIMITS)
def test_any_form_replaces_any_and_the_report_says_how(mount, limits):
    mounted = mount(**LIMITS[limits])
    for step, is_sharded in enumerate([False, False, True, True, False]):
        report = save(step, mounted.path, is_sharded)
        assert "atomically" in str(report.reasons)
        assert step_at(mounted.backing) == step_at(mounted.path) == step
        assert len(files_in(mounted.backing)) == (4 if is_sharded else 1)


@pytest.mark.parametrize("function", [safetensors.save_file, safetensors.submit_save])
def test_large_tensors_go_out_in_order_from_any_memory(mount, data, cuda, function):
    mounted = mount(sequential=True)
    tensors = {"gpu": cuda.array(data), "host": np.frombuffer(data, "u1")[3:]}
    tensors |= {f"small{i}": cuda.array(data[i : i + 1000]) for i in range(20)}
    function(tensors, mounted.path / SINGLE)
    safetensors.release_snapshot()
    loaded = safetensors.load_file(mounted.backing, framework="numpy")
    assert {name: array.tobytes() for name, array in loaded.items()} == {
        name: array.tobytes() for name, array in tensors.items()
    }


def test_a_mount_that_only_creates_takes_new_files_and_keeps_old_ones(mount):
    mounted = mount(sequential=True, unlink_errno=errno.EPERM)
    npy.save(mounted.path / "a.npy", np.arange(5))
    assert files_in(mounted.backing) == ["a.npy"]
    save(1, mounted.path / "step", True)
    with pytest.raises(PermissionError, match="neither renaming, overwriting nor deleting"):
        save(2, mounted.path / "step", True)
    with pytest.raises(PermissionError, match="may get the older model"):
        safetensors.save_file(model(3, 9), mounted.path / "step" / SINGLE)
    assert step_at(mounted.backing / "step" / "model.safetensors.index.json") == 1
