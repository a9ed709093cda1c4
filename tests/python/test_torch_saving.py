"""Our .pt files against those of torch.save, which they must equal byte for byte."""

import collections
import errno
import functools
import gc
import io
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.serialization import config

import headrace
from driver import environment
from headrace._errors import Declined
from headrace._pt.saving import prepare_save, save, submit_save
from saves import files_in

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
ON_EACH_DEVICE = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])

DTYPES = (torch.uint8, torch.float8_e4m3fn, torch.bfloat16, torch.float32, torch.complex128)


def serve(*args, **kwargs):
    return prepare_save(torch.save, *args, **kwargs)()


@pytest.fixture(autouse=True)
def _release_snapshot():
    yield
    headrace.safetensors.release_snapshot()


def noise(nbytes, place="cpu"):
    values = np.random.default_rng(nbytes).integers(256, size=nbytes, dtype="u1")
    return torch.tensor(values, device=place)


def stock_bytes(obj, path, *args, **kwargs):
    """The archive's folder depends on the path, so this uses the same one and then frees it."""
    torch.save(obj, path, *args, **kwargs)
    data = Path(path).read_bytes()
    Path(path).unlink()
    return data


def assert_is_stock(obj, path, *args, **kwargs):
    expected = stock_bytes(obj, path, *args, **kwargs)
    report = serve(obj, path, *args, **kwargs)
    is_equal = Path(path).read_bytes() == expected  # pytest would take minutes to show a difference
    assert is_equal
    return report


def training_state(place):
    """Adam keeps its steps on the CPU, between the moments."""
    model = torch.nn.Sequential(torch.nn.Embedding(900, 700), torch.nn.Linear(700, 900)).to(place)
    model[1].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.arange(4, device=place)).sum().backward()
    optimizer.step()
    return {
        "model": model.state_dict(),
        "adam": optimizer.state_dict(),
        "rng": torch.get_rng_state(),
    }


LEAVES = st.tuples(
    st.sampled_from(DTYPES), st.integers(0, 9) | st.integers(0, 20_000), st.booleans()
) | st.one_of(st.none(), st.floats(), st.text(max_size=3))
TREES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner)
)


def grow(tree, place):
    if isinstance(tree, list):
        return [grow(branch, place) for branch in tree]
    if isinstance(tree, dict):
        return {key: grow(branch, place) for key, branch in tree.items()}
    if not isinstance(tree, tuple):
        return tree
    dtype, length, stays_on_host = tree
    tensor = torch.empty(length, dtype=dtype, device="cpu" if stays_on_host else place)
    tensor.untyped_storage().copy_(noise(tensor.nbytes).untyped_storage())
    return tensor, tensor[1::2]


@ON_EACH_DEVICE
@settings(max_examples=60, deadline=None)
@given(
    tree=TREES,
    alignment=st.sampled_from([64, 64, 1, 100, 4096, 32768]),
    task_size=st.sampled_from(["auto", "4KiB", "64KiB"]),
    cache=st.sampled_from(["keep", "bypass"]),
)
def test_any_state_gives_the_stock_file(tmp_path_factory, place, tree, alignment, task_size, cache):
    path = tmp_path_factory.getbasetemp() / "state.pt"
    with (
        config.patch({"save.storage_alignment": alignment}),
        headrace.override(task_size=task_size, cache=cache, threads=4),
    ):
        report = assert_is_stock(grow(tree, place), path)
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        assert report.nbytes == sum(entry.file_size for entry in archive.infolist()[:-2])


@ON_EACH_DEVICE
def test_a_training_state_loads_in_each_of_torchs_ways(tmp_path, place):
    state = training_state(place)
    assert_is_stock(state, tmp_path / "last.pt")
    for mmap in (False, True):
        with config.patch({"load.calculate_storage_offsets": mmap}):
            loaded = torch.load(tmp_path / "last.pt", mmap=mmap, weights_only=True)
        torch.testing.assert_close(loaded["adam"]["state"], state["adam"]["state"], rtol=0, atol=0)
        assert loaded["model"]["0.weight"].data_ptr() == loaded["model"]["1.weight"].data_ptr()


@ON_EACH_DEVICE
@pytest.mark.filterwarnings("ignore")
def test_unusual_objects_pickle_as_in_torch(tmp_path, place):
    dense = torch.eye(5, device=place)
    objects = [
        torch.nn.Linear(3, 2).to(place),
        dense.to_sparse(),
        dense.to_sparse_csr(),
        dense.to(torch.complex64).conj(),
        torch.nested.nested_tensor([dense[0], dense[1, :2]]),
        torch.quantize_per_tensor(torch.eye(3), 0.1, 0, torch.qint8),
        torch.empty(3, device="meta"),
        noise(9, place).untyped_storage(),
        collections.OrderedDict(array=np.arange(5)),
    ]
    assert_is_stock(objects, tmp_path / "a.pt")
    assert_is_stock(objects, tmp_path / "a.pt", pickle, 5, _disable_byteorder_record=True)
    python_pickle = type(pickle)("python_pickle")
    python_pickle.Pickler = pickle._Pickler
    assert_is_stock(objects, tmp_path / "a.pt", pickle_module=python_pickle)
    with config.patch({"save.compute_crc32": False}):
        assert_is_stock(objects, tmp_path / "a.pt")


@ON_EACH_DEVICE
def test_many_small_records_are_written_in_whole_blocks(tmp_path, place):
    tensors = [noise(300 + i % 100, place) for i in range(100)]
    report = assert_is_stock([tensors[i % 100].clone() for i in range(12_000)], tmp_path / "a.pt")
    if "odirect" in report.routes:
        assert report.routes.get("buffered", 0) < os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize(
    "name", ["a", "a.b.c", "..a", "a.", "a\\b.pt", "é/a.pt", "a.json", "n" * 255]
)
def test_the_folder_is_named_as_torch_names_it(tmp_path, name):
    (tmp_path / "é").mkdir()
    assert_is_stock(torch.ones(1), tmp_path / name)


@pytest.mark.parametrize("exists", [False, True])
def test_a_link_stays_and_names_the_folder(tmp_path, exists):
    link = tmp_path / "last.pt"
    link.symlink_to("step-7.pt")
    torch.save(7, link)
    expected = link.read_bytes()
    link.write_bytes(b"old") if exists else link.resolve().unlink()
    serve(7, link)
    assert link.is_symlink()
    assert (tmp_path / "step-7.pt").read_bytes() == expected


def test_a_file_can_be_saved_over_its_own_mapping(tmp_path):
    expected = stock_bytes(noise(9_000_000), tmp_path / "a.pt")
    (tmp_path / "a.pt").write_bytes(expected)
    serve(torch.load(tmp_path / "a.pt", mmap=True), tmp_path / "a.pt")
    assert torch.equal(torch.load(tmp_path / "a.pt"), noise(9_000_000))


def test_a_mapping_of_a_shortened_file_is_an_error_and_no_signal(tmp_path):
    tensor = torch.from_file(str(tmp_path / "raw"), shared=True, size=1 << 20, dtype=torch.uint8)
    os.truncate(tmp_path / "raw", 1 << 19)
    with headrace.override(task_size="64KiB"), pytest.raises(OSError, match="Bad address"):
        serve(tensor, tmp_path / "a.pt")


@NEEDS_GPU
def test_queued_work_comes_first_and_torch_copies_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.UntypedStorage, "cpu", None)
    tensor = torch.zeros(1 << 20, device="cuda")
    pinned = torch.zeros(1 << 20, pin_memory=True)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for value, saved in ((1, tensor), (2, pinned)):
            torch.cuda._sleep(200_000_000)
            pinned.copy_(tensor.fill_(value), non_blocking=True)
            serve(saved, tmp_path / f"{value}.pt")
    monkeypatch.undo()
    assert all((torch.load(tmp_path / f"{value}.pt") == value).all() for value in (1, 2))


def test_no_storage_outlives_the_call(tmp_path):
    tensor = torch.ones(3)
    reference = StorageWeakRef(tensor.untyped_storage())
    gc.disable()
    try:
        serve(tensor, tmp_path / "a.pt")
        del tensor
        assert reference.expired()
    finally:
        gc.enable()


@ON_EACH_DEVICE
def test_a_submit_saves_the_state_as_it_was(tmp_path, place):
    state = [noise(9_000_001, place), noise(5), noise(0, place), noise(5_000_000)]
    expected = stock_bytes(state, tmp_path / "a.pt")
    request = submit_save(state, tmp_path / "a.pt")
    for tensor in state:
        tensor.zero_()
    request.result()
    is_equal = (tmp_path / "a.pt").read_bytes() == expected
    assert is_equal
    with pytest.raises(ValueError, match="not a regular file"):
        submit_save(state, "/dev/null")


@ON_EACH_DEVICE
def test_a_bucket_gets_the_same_file(tmp_path, server, place):
    state = [noise(9_000_001, place), noise(5), noise(0, place), noise(9_000_000, place)]
    expected = stock_bytes(state, tmp_path / "a.pt")
    url = "s3://bucket/torch/a.pt"
    for write in (save, lambda *arguments: submit_save(*arguments).result()):
        assert write(state, url).nbytes < len(expected)
        is_equal = server.objects.pop("/bucket/torch/a.pt") == expected
        assert is_equal
    with pytest.raises(ValueError, match="legacy format"):
        save(state, url, _use_new_zipfile_serialization=False)


def test_what_only_torch_can_do_is_declined_before_any_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for reason, arguments in {
        "not a path": (1, io.BytesIO()),
        "legacy": (1, "a.pt", pickle, 2, False),
        "do not fit": (1, "a.pt", pickle, 2, True, False, None),
        "no stem": (1, ".pt"),
        "URL": (1, "s3://bucket/a.pt"),
        "folder that exists": (1, "missing/a.pt"),
        "on meta": (torch.UntypedStorage(1, device="meta"), "a.pt"),
    }.items():
        with pytest.raises(Declined, match=reason):
            serve(*arguments)
    with torch.serialization.skip_data(), pytest.raises(Declined, match="skip_data"):
        serve(1, "a.pt")
    with config.patch({"save.storage_alignment": 1 << 16}), pytest.raises(Declined, match="align"):
        serve(1, "a.pt")
    with pytest.raises(Declined, match="not the function"):
        prepare_save(functools.wraps(torch.save)(lambda *arguments: None), 1, "a.pt")
    assert files_in(tmp_path) == []


def test_changed_internals_are_declined(tmp_path, monkeypatch):
    stock = torch.serialization._save

    def with_trailer(obj, archive, *options):
        stock(obj, archive, *options)
        archive.write_record("trailer", "1", 1)

    def with_own_pickler(obj, archive, pickle_module, *options):
        stock(obj, archive, pickle, *options)

    for changed in (with_trailer, with_own_pickler, lambda obj, archive: None, None):
        monkeypatch.setattr(torch.serialization, "_save", changed)
        with pytest.raises(Declined, match="does not know"):
            serve(torch.ones(1), tmp_path / "a.pt")
    assert files_in(tmp_path) == []


def test_save_leaves_the_rest_to_the_unhooked_torch(monkeypatch):
    monkeypatch.setattr(torch, "save", functools.wraps(torch.save)(lambda *_: pytest.fail("hook")))
    buffer = io.BytesIO()
    assert save([1], buffer) is None
    assert torch.load(io.BytesIO(buffer.getvalue())) == [1]


def test_a_failure_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.pt"
    save("old", path)
    with pytest.raises(TypeError, match="cannot pickle"):
        serve(threading.Lock(), path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            serve(noise(9_000_000), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files_in(tmp_path) == ["a.pt"]
    assert torch.load(path) == "old"


@pytest.fixture
def tmpfs(request, tmp_path):
    command = ["mount", "-t", "tmpfs", "-o", request.param, "tmpfs", tmp_path]
    if subprocess.run(command, capture_output=True, check=False).returncode != 0:
        pytest.skip("tmpfs cannot be mounted here")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@ON_EACH_DEVICE
@pytest.mark.parametrize("tmpfs", ["size=40m", "size=40m,huge=within_size"], indirect=True)
def test_a_full_tmpfs_is_an_error_and_no_signal(tmpfs, place):
    state = [noise(12_000_001, place), noise(12_000_002)]
    with headrace.override(threads=4):
        assert "mapping" in str(assert_is_stock(state, tmpfs / "a.pt"))
        with pytest.raises(OSError, match="No space"):
            serve(state, tmpfs / "a.pt")
    assert files_in(tmpfs) == ["a.pt"]
    assert torch.equal(torch.load(tmpfs / "a.pt")[1], state[1])


@pytest.mark.parametrize(
    ("tmpfs", "wait"), [("size=80m", 0), ("size=200m", 10)], indirect=["tmpfs"]
)
def test_the_old_files_room_comes_back_and_at_once_if_it_is_scarce(tmpfs, wait):
    for step in range(4):
        save(torch.full((34 << 20,), step, dtype=torch.uint8), tmpfs / "a.pt")
        deadline = time.monotonic() + wait
        while shutil.disk_usage(tmpfs).used > 35 << 20:
            assert time.monotonic() < deadline
            time.sleep(0.001)
    assert (torch.load(tmpfs / "a.pt") == 3).all()


def test_a_kill_leaves_one_whole_file(tmp_path):
    script = """if True:
        import itertools, os, sys, torch
        from headrace._pt.saving import save
        for _ in sys.stdin:
            if os.fork() == 0:
                for step in itertools.count():
                    save([torch.full((1 << 20,), step) for _ in range(3)], "a.pt")
                    if step == 0:
                        print(os.getpid(), flush=True)
            os.wait()
            print(flush=True)
    """
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    command = [sys.executable, "-c", script]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment(False), text=True, **pipes
    ) as parent:
        for delay in range(4):
            print(file=parent.stdin, flush=True)
            saver = int(parent.stdout.readline())
            time.sleep(delay * 0.01)
            os.kill(saver, signal.SIGKILL)
            parent.stdout.readline()
            with zipfile.ZipFile(tmp_path / "a.pt") as archive:
                assert archive.testzip() is None
            assert len(torch.cat(torch.load(tmp_path / "a.pt")).unique()) == 1
    save(None, tmp_path / "a.pt")
    assert files_in(tmp_path) == ["a.pt"]


def test_a_file_that_another_process_has_made_and_holds_gets_the_save(tmp_path):
    with (tmp_path / "f").open("w+b") as held:
        reader = subprocess.Popen(
            ["sh", "-c", "read go; wc -c <&2"], stdin=-1, stdout=-1, stderr=held
        )
    headrace.torch.save(torch.ones(3), tmp_path / "f")
    assert int(reader.communicate(b"\n")[0]) == (tmp_path / "f").stat().st_size > 0
