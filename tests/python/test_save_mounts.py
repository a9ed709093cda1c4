"""Saves to mounts that cannot rename, or take only sequential writes."""

import errno
import fcntl
import os

import numpy as np
import pytest

from driver import run_on_own_mount, run_script
from headrace import npy, safetensors
from saves import INDEX, SINGLE, files_in, model, save, step_at

LIMITS = {
    "no rename": {"rename_errno": errno.ENOSYS},
    "no rename or link": {"rename_errno": errno.EPERM, "link_errno": errno.EPERM},
    "sequential": {"sequential": True},
    "sequential with overwriting": {"sequential": True, "overwrite": True},
}


@pytest.mark.parametrize("limits", LIMITS)
def test_any_form_replaces_any_and_the_report_says_how(mount, limits):
    mounted = mount(**LIMITS[limits])
    (mounted.backing / f"{INDEX}.sha256").write_text("no index")
    for step, is_sharded in enumerate([False, False, True, True, False]):
        report = save(step, mounted.path, is_sharded)
        assert "atomically" in str(report.reasons)
        assert step_at(mounted.backing) == step_at(mounted.path) == step
        assert len(files_in(mounted.backing)) == (5 if is_sharded else 2)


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


@pytest.mark.parametrize("exists", [False, True])
def test_saves_that_write_one_file_in_place_take_turns(mount, exists):
    mounted = mount(**LIMITS["no rename or link"])
    path = mounted.path / SINGLE
    if exists:
        save(1, mounted.path, False)
        with path.open("rb") as other_save:
            fcntl.flock(other_save, fcntl.LOCK_EX)
            request = save(2, mounted.path, False, safetensors.submit_save)
            with pytest.raises(TimeoutError):
                request.result(0.3)
            assert step_at(path) == 1
    else:
        mounted.freeze()
        request = save(2, mounted.path, False, safetensors.submit_save)
        mounted.await_held()
        with path.open("rb") as other_save:
            with pytest.raises(BlockingIOError):
                fcntl.flock(other_save, fcntl.LOCK_EX | fcntl.LOCK_NB)
            mounted.thaw()
    request.result()
    assert (step_at(path), files_in(mounted.backing)) == (2, [SINGLE])


def test_a_save_from_a_signal_handler_replaces_one_that_is_writing_in_place(mount):
    mounted = mount(**LIMITS["no rename"], latency_us=2000)
    path, nested = mounted.path / SINGLE, []

    def save_once(done, total):
        if path.exists() and not nested:
            nested.append(save(2, mounted.path, False))

    report = safetensors.save_file(model(1, 4_000_000), path, progress=save_once)
    assert "started later" in str(report.reasons)
    assert (step_at(path), files_in(mounted.backing)) == (2, [SINGLE])


@pytest.mark.parametrize("attribute_ms", [0, 60000])
def test_a_reader_of_a_file_that_is_overwritten_in_place_gets_an_error(mount, attribute_ms):
    mounted = mount(**LIMITS["no rename"], attribute_ms=attribute_ms)
    save(1, mounted.backing, False)
    os.utime(mounted.backing / SINGLE, (0, 0))
    with safetensors.safe_open(mounted.path, "np") as file:
        assert (file.get_tensor("w0") == 10).all()
        save(2, mounted.path, False)
        with pytest.raises(OSError, match="overwritten since it was opened") as raised:
            file.get_tensor("w5")
    assert raised.value.errno == errno.ESTALE


def test_a_reader_elsewhere_is_not_disturbed_by_a_touch(tmp_path):
    save(1, tmp_path, False)
    with safetensors.safe_open(tmp_path, "np") as file:
        os.utime(tmp_path / SINGLE, (0, 0))
        assert (file.get_tensor("w0") == 10).all()


def test_a_mounted_file_is_overwritten_only_with_room_and_tells_its_readers(tmp_path):
    script = """
        import saves
        from headrace import safetensors
        safetensors.save_file(saves.model(1, 9), "mounted/real")
        open("mounted/model.safetensors", "w").close()
        assert libc.mount(b"mounted/real", b"mounted/model.safetensors", None, 0x1000, None) == 0
        with safetensors.safe_open("mounted", "np") as file:
            for size in 30_000, 10:
                try:
                    safetensors.save_file(saves.model(2, size), "mounted/model.safetensors")
                    file.get_tensor("w0")
                except OSError as error:
                    print(error.errno, saves.step_at("mounted"))
    """
    output = run_on_own_mount(script, tmp_path, "tmpfs", "size=1m")
    assert output.split() == [str(errno.ENOSPC), "1", str(errno.ESTALE), "2"]


def test_the_shards_of_an_index_that_a_kill_left_as_a_draft_outlast_a_failed_save(mount):
    mounted = mount(sequential=True)
    save(1, mounted.path, True)
    dying = "import os, sys, headrace; x = headrace._native.take_lease(sys.argv[1], 0); os._exit(0)"
    run_script(dying, mounted.backing / INDEX)
    (lease,) = mounted.backing.glob("*.lease")
    draft = (mounted.backing / INDEX).rename(lease.with_suffix(".tmp"))
    script = """
        import resource, sys, pytest, saves
        resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))
        pytest.raises(OSError, saves.save, 3, sys.argv[1], True).match("too large")
    """
    run_script(script, mounted.path)
    draft.rename(mounted.backing / INDEX)
    assert step_at(mounted.backing) == 1
