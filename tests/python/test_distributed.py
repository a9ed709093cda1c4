import concurrent.futures
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace.dcp
from driver import environment, has_real_gpu
from headrace import safetensors
from headrace._dcp import manifest
from headrace._dcp.upkeep import lock_for_committing
from headrace._folders import Folder
from saves import move_to_another_machine
from torch_states import DEVICES, DTYPES, Wrapper, bits_of, random_tensor

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:TypedStorage")


def run_job(ranks, *arguments):
    command = [
        sys.executable,
        Path(__file__).with_name("distributed_job.py"),
        str(ranks),
        *arguments,
    ]
    variables = environment(False) | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("rank done") == ranks


@pytest.fixture(scope="module")
def saved_on_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job") / "new" / "checkpoint"
    run_job(2, "save", folder)
    return folder


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_job_resumes_on_another_number_of_ranks(saved_on_two, ranks):
    names = sorted(path.name[:9] for path in saved_on_two.iterdir())
    assert names == ["manifest.", "rank00000", "rank00001"]
    run_job(ranks, "load", saved_on_two)


def save(state, folder, **options):
    dcp.save(state, storage_writer=headrace.dcp.StorageWriter(folder, **options))


def load(state, folder):
    dcp.load(state, storage_reader=headrace.dcp.StorageReader(folder))
    return state


@pytest.mark.parametrize("compress", [False, True])
def test_odd_tensors_and_objects_come_back(tmp_path, compress):
    device = "cuda" if has_real_gpu() else "cpu"
    saved = {
        "wide": torch.rand(3, 2, dtype=torch.complex128, device=device).T,
        "scalar": torch.tensor(1j, dtype=torch.complex128),
        "empty": torch.empty(2, 0),
        "cast": torch.rand(5, device=device).half(),
        "nested": [{"lr": 0.1, "m": torch.rand(2, device=device)}],
    }
    save(saved, tmp_path, compress=compress)
    state = {name: torch.zeros_like(saved[name]) for name in ("wide", "scalar", "empty")}
    state |= {"cast": torch.zeros(5, device=device), "nested": [{"lr": 0, "m": torch.zeros(2)}]}
    torch.testing.assert_close(
        load(state, tmp_path), saved, rtol=0, atol=0, check_dtype=False, check_device=False
    )
    mappings = headrace.dcp.StorageReader(tmp_path).read_metadata().planner_data
    assert mappings["nested.0.lr"] == ("nested", 0, "lr")


def test_only_a_packed_checkpoint_has_a_manifest_that_release_0_1_refuses(tmp_path):
    sizes = {}
    for compress, version in [(True, "2"), (False, "1")]:
        save({"x": torch.zeros(1 << 16)}, tmp_path, compress=compress)
        assert (
            safetensors.safe_open(tmp_path / manifest.NAME, "pt").metadata()["version"] == version
        )
        (file,) = tmp_path.glob("rank*")
        sizes[compress] = file.stat().st_size
        with pytest.raises(dcp.CheckpointException, match="metadata"):
            dcp.load({"x": torch.ones(1 << 16)}, checkpoint_id=tmp_path)
    assert sizes[True] < sizes[False] / 10


@pytest.mark.parametrize("place", DEVICES)
def test_damage_to_a_packed_checkpoint_fails_its_load(tmp_path, place):
    save({"x": torch.rand(1 << 16, device=place)}, tmp_path, compress=True)
    (file,) = tmp_path.glob("rank*")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    with pytest.raises(dcp.CheckpointException, match="is damaged"):
        load({"x": torch.empty(1 << 16, device=place)}, tmp_path)


def test_a_save_that_fails_before_its_commit_leaves_the_old_checkpoint(tmp_path, monkeypatch):
    save({"x": torch.ones(3)}, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "prepare", lambda *arguments: 1 / 0)
        with pytest.raises(dcp.CheckpointException):
            save({"x": torch.zeros(3)}, tmp_path)
    assert load({"x": torch.empty(3)}, tmp_path)["x"].tolist() == [1, 1, 1]
    assert len(list(tmp_path.iterdir())) == 2


def state_of(step):
    return {"x": torch.full((3, 2), step), "step": step}


def step_at(folder, reader=None):
    state = state_of(-1)
    dcp.load(state, storage_reader=reader or headrace.dcp.StorageReader(folder))
    assert (state["x"] == state["step"]).all()
    return state["step"]


class LateStager(dcp.staging.BlockingAsyncStager):
    """Keeps an async save from reaching its writer until `staged` has a result."""

    def stage(self, state_dict):
        self.staged = concurrent.futures.Future()
        return self.staged


@pytest.mark.parametrize("shares_writer", [False, True])
def test_an_async_save_never_replaces_one_that_started_later(tmp_path, shares_writer):
    writers = [headrace.dcp.StorageWriter(tmp_path) for _ in range(2)]
    stager = LateStager()
    early = dcp.async_save({}, storage_writer=writers[0], async_stager=stager)
    dcp.save(state_of(2), storage_writer=writers[not shares_writer])
    stager.staged.set_result(state_of(1))
    early.upload_completion.result()
    assert (step_at(tmp_path), len(list(tmp_path.iterdir()))) == (2, 2)
    for step in range(3, 30, 3):
        futures = [dcp.async_save(state_of(step + i), storage_writer=writers[0]) for i in (0, 1)]
        if step % 2:
            dcp.save(state_of(step + 2), storage_writer=writers[not shares_writer])
        assert all(future.result() for future in futures)
        assert (step_at(tmp_path), len(list(tmp_path.iterdir()))) == (step + 1 + step % 2, 2)


def test_a_writer_that_was_made_early_is_no_early_save_and_keeps_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writer = headrace.dcp.StorageWriter(".")
    monkeypatch.chdir(tmp_path.parent)
    save(state_of(1), tmp_path)
    dcp.async_save(state_of(2), storage_writer=writer).result()
    assert step_at(tmp_path) == 2


def save_before(monkeypatch, instance, method, action):
    original = getattr(instance, method)
    monkeypatch.setattr(instance, method, lambda *a, **k: (action(), original(*a, **k))[1])


@pytest.mark.parametrize("method", ["prepare_local_plan", "prepare_global_plan", "read_data"])
@pytest.mark.parametrize("later", [state_of(2), {"y": torch.ones(1)}])
def test_a_load_that_a_save_overlaps_gets_one_whole(tmp_path, monkeypatch, method, later):
    save(state_of(1), tmp_path)
    reader = headrace.dcp.StorageReader(tmp_path)
    save_before(monkeypatch, reader, method, lambda: save(later, tmp_path))
    assert step_at(tmp_path, reader) in (1, 2)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_load_from_a_shared_mount_keeps_its_files_from_other_machines(mount, monkeypatch):
    mounted = mount()
    save(state_of(1), mounted.backing)
    (old,) = mounted.backing.glob("rank*")
    reader = headrace.dcp.StorageReader(mounted.path)
    save_before(monkeypatch, reader, "read_data", lambda: save(state_of(2), mounted.backing))
    assert step_at(mounted.path, reader) == 1
    assert old.exists()
    save(state_of(3), mounted.backing)
    assert len(list(mounted.backing.iterdir())) == 2


def test_leftovers_go_but_not_a_running_saves_files_or_another_manifests(tmp_path, monkeypatch):
    save(state_of(1), tmp_path)
    shutil.copy(tmp_path / manifest.NAME, tmp_path / "manifest.1")
    kept = set(tmp_path.iterdir())
    (tmp_path / manifest.new_file_name(7)).touch()
    writer = headrace.dcp.StorageWriter(tmp_path)

    def save_on_another_thread():
        running = set(tmp_path.glob("rank*"))
        with concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(save, state_of(3), tmp_path).result()
        assert set(tmp_path.iterdir()) > running

    save_before(monkeypatch, writer, "finish", save_on_another_thread)
    dcp.save(state_of(2), storage_writer=writer)
    assert "started later" in str(writer.report.reasons)
    assert step_at(tmp_path) == 3
    assert len(set(tmp_path.iterdir()) - kept) == 1
    assert set(tmp_path.iterdir()) > kept


def once_before(monkeypatch, instance, method, action):
    actions = [action]
    save_before(monkeypatch, instance, method, lambda: actions and actions.pop()())


@pytest.mark.parametrize("shares_writer", [False, True])
@pytest.mark.parametrize("urgent", ["periodic", "urgent"])
@pytest.mark.parametrize("moment", ["prepare_local_plan", "write_data", "finish", "commit"])
def test_a_save_inside_another_as_from_a_signal_handler_is_the_later_one(
    tmp_path, monkeypatch, moment, urgent, shares_writer
):
    outer = headrace.dcp.StorageWriter(tmp_path)
    inner = outer if shares_writer else headrace.dcp.StorageWriter(tmp_path)
    place = (headrace._native, "check_lease") if moment == "commit" else (outer, moment)
    once_before(
        monkeypatch,
        *place,
        lambda: dcp.save(state_of(2), checkpoint_id=tmp_path / urgent, storage_writer=inner),
    )
    dcp.save(state_of(1), checkpoint_id=tmp_path / "periodic", storage_writer=outer)
    found = {each.name: (step_at(each), len(list(each.iterdir()))) for each in tmp_path.iterdir()}
    assert found == {"periodic": (1, 2)} | {urgent: (2, 2)}


def test_an_earlier_save_waits_out_a_later_ones_commit(tmp_path, monkeypatch):
    stager = LateStager()
    writer = headrace.dcp.StorageWriter(tmp_path)
    early = dcp.async_save({}, storage_writer=writer, async_stager=stager).upload_completion

    def let_the_early_one_try():
        stager.staged.set_result(state_of(1))
        assert not concurrent.futures.wait([early], 0.5).done

    once_before(monkeypatch, headrace._native, "check_lease", let_the_early_one_try)
    save(state_of(2), tmp_path)
    early.result()
    assert (step_at(tmp_path), len(list(tmp_path.iterdir()))) == (2, 2)


def test_a_save_inside_one_that_waits_for_the_lock_waits_too(tmp_path, monkeypatch):
    locks = []
    with concurrent.futures.ThreadPoolExecutor(1) as other:
        other.submit(lambda: locks.append(lock_for_committing(Folder(tmp_path)))).result()

        def save_inside():
            other.submit(lambda: (time.sleep(0.3), locks.clear()))
            save(state_of(2), tmp_path)
            assert not locks

        once_before(monkeypatch, headrace._dcp.upkeep, "lock_for_committing", save_inside)
        save(state_of(1), tmp_path)
    assert step_at(tmp_path) == 2


def test_another_machines_commit_holds_up_a_save_only_until_its_lock_lapses(tmp_path):
    lock = lock_for_committing(Folder(tmp_path))
    move_to_another_machine(tmp_path)
    (foreign,) = tmp_path.iterdir()
    del lock
    request = dcp.async_save(state_of(1), storage_writer=headrace.dcp.StorageWriter(tmp_path))
    assert not concurrent.futures.wait([request], 0.5).done
    os.utime(foreign, (time.time() - 200,) * 2)
    request.result()
    assert (step_at(tmp_path), len(list(tmp_path.iterdir()))) == (1, 2)


def test_the_files_of_a_manifest_that_a_kill_left_as_a_draft_stay(tmp_path, monkeypatch):
    save(state_of(1), tmp_path)
    draft = (tmp_path / manifest.NAME).rename(tmp_path / ".headrace-0123456789abcdef.tmp")
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "prepare", lambda *arguments: 1 / 0)
        with pytest.raises(dcp.CheckpointException):
            save(state_of(2), tmp_path)
    draft.rename(tmp_path / manifest.NAME)
    assert step_at(tmp_path) == 1


def test_a_mount_that_cannot_rename_takes_saves(mount):
    mounted = mount(sequential=True, overwrite=True)
    for step in 1, 2:
        writer = headrace.dcp.StorageWriter(mounted.path)
        dcp.save(state_of(step), storage_writer=writer)
        assert "manifest.headrace' was not" in str(writer.report.reasons)
        assert (step_at(mounted.path), len(list(mounted.backing.iterdir()))) == (step, 2)


def test_what_is_not_a_manifest_of_ours_is_named(tmp_path):
    reader = headrace.dcp.StorageReader(tmp_path)
    dcp.save({"x": torch.ones(3)}, checkpoint_id=tmp_path)
    with pytest.raises(dcp.CheckpointException, match="use another folder"):
        save({"x": torch.ones(3)}, tmp_path)
    for url in "https://me:secret@host/a?secret", Path("https://me:secret@host/a?secret"):
        with pytest.raises(ValueError, match="host/a' is a URL") as raised:
            headrace.dcp.StorageWriter(url)
        assert "secret" not in str(raised.value)
    (tmp_path / ".metadata").unlink()
    contents = {"save_id": "", "items": {"x": {"place": ["../x", "x"]}}}
    tensors = {"contents": manifest.tensor_of_bytes(json.dumps(contents).encode())}
    for version, words in [("3", "of version 1 or 2"), ("1", "not the name of a rank's file")]:
        header = {"format": "headrace.dcp", "version": version}
        safetensors.save_file(tensors, tmp_path / "manifest.headrace", header)
        with pytest.raises(ValueError, match=words):
            reader.read_metadata()


def test_a_folder_with_both_kinds_of_checkpoint_is_refused(tmp_path):
    save(state_of(1), tmp_path)
    dcp.save(state_of(2), checkpoint_id=tmp_path)
    for name in ".metadata", "__0.metadata":
        next(tmp_path.glob("*.metadata")).rename(tmp_path / name)
        with pytest.raises(headrace.FormatError, match="has two checkpoints"):
            headrace.dcp.StorageReader(tmp_path).read_metadata()
    (tmp_path / manifest.NAME).unlink()
    assert step_at(tmp_path) == 2


class PartPlanner(dcp.DefaultLoadPlanner):
    """Reads a box of the tensor "x", as a rank of a job that is sharded in another way does."""

    def __init__(self, starts):
        super().__init__()
        self.starts = torch.Size(starts)

    def create_local_plan(self):
        chunk = dcp.ChunkStorageMetadata(self.starts, self.state_dict["x"].shape)
        stored = self.metadata.state_dict_metadata["x"]
        return dcp.LoadPlan(
            dcp.planner_helpers.create_read_items_for_chunk_list("x", stored, [chunk])
        )

    def resolve_tensor(self, item):
        return self.state_dict["x"]


@pytest.mark.parametrize("place", DEVICES)
@settings(max_examples=60)
@given(data=st.data())
def test_only_the_needed_part_of_a_stock_chunk_is_read(tmp_path_factory, place, data):
    folder = tmp_path_factory.mktemp("stock")
    shape = data.draw(st.lists(st.integers(1, 6), max_size=4))
    orders = st.permutations(range(len(shape)))
    saved = random_tensor(shape, data.draw(st.sampled_from(DTYPES))).permute(data.draw(orders))
    dcp.save({"before": torch.ones(3), "x": saved}, checkpoint_id=folder)
    starts = [data.draw(st.integers(0, size - 1)) for size in saved.shape]
    ends = [
        data.draw(st.integers(a + 1, size)) for a, size in zip(starts, saved.shape, strict=True)
    ]
    expected = saved[tuple(map(slice, starts, ends))]
    target = torch.empty_permuted(
        expected.shape, data.draw(orders), dtype=saved.dtype, device=place
    )
    reader = headrace.dcp.StorageReader(folder)
    dcp.load({"x": target}, storage_reader=reader, planner=PartPlanner(starts))
    assert bits_of(target) == bits_of(expected)
    assert reader.report.nbytes == expected.nbytes


@pytest.mark.parametrize("place", DEVICES)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_odd_stock_chunks_load_as_with_pytorchs_reader(tmp_path, place):
    saved = {
        "cast": torch.rand(4, 5).T,
        "empty": torch.empty(2, 0),
        "conjugated": torch.rand(3, dtype=torch.complex64).conj(),
        "overlapping": torch.rand(4).as_strided((2, 2), (1, 1)),
        "rare": random_tensor([3], torch.complex32),
        "wrapped": Wrapper(torch.rand(3)),
        "objects": [{"lr": 0.1}, "text"],
    }
    dcp.save(saved, storage_writer=dcp.FileSystemWriter(tmp_path, thread_count=2))
    results = []
    for reader in dcp.FileSystemReader(tmp_path), headrace.dcp.StorageReader(tmp_path):
        state = {
            name: torch.zeros(tensor.shape, dtype=tensor.dtype, device=place)
            for name, tensor in saved.items()
            if name != "objects"
        }
        state |= {"cast": state["cast"].half(), "objects": [{"lr": 0}, ""]}
        with torch.serialization.safe_globals([Wrapper]):
            dcp.load(state, storage_reader=reader)
        assert state.pop("objects") == saved["objects"]
        results.append({name: bits_of(tensor) for name, tensor in state.items()})
    assert results[0] == results[1]
    assert reader.report.nbytes == saved["cast"].nbytes
    assert "PyTorch's own reader took 4 of the chunks" in str(reader.report.reasons)


@pytest.mark.parametrize("place", DEVICES)
@pytest.mark.parametrize("writer", [dcp.FileSystemWriter, headrace.dcp.StorageWriter])
def test_a_subclass_is_filled_by_its_own_copy(tmp_path, place, writer):
    saved = {"x": torch.rand(3, 4), "y": torch.rand(2, dtype=torch.complex128)}
    dcp.save(saved, storage_writer=writer(tmp_path))
    state = {name: Wrapper(torch.zeros_like(each, device=place)) for name, each in saved.items()}
    load(state, tmp_path)
    assert all(torch.equal(state[name].inner.cpu(), saved[name]) for name in saved)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-1], "it is truncated: its archives need"),
        (lambda data: data[:-30] + bytes(30), "the archive at offset .*no end record"),
    ],
)
def test_a_damaged_stock_file_is_named(tmp_path, damage, words):
    dcp.save({"x": torch.ones(3), "y": torch.ones(3)}, checkpoint_id=tmp_path)
    file = tmp_path / "__0_0.distcp"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(dcp.CheckpointException, match=f"__0_0.distcp.*{words}"):
        load({"x": torch.empty(3), "y": torch.empty(3)}, tmp_path)


class ScratchPlanner(dcp.DefaultLoadPlanner):
    """Has every tensor read into the same buffer."""

    scratch = torch.empty(5)

    def resolve_tensor(self, item):
        return self.scratch

    def commit_tensor(self, item, tensor):
        super().resolve_tensor(item).copy_(tensor)


@pytest.mark.parametrize("writer", [dcp.FileSystemWriter, headrace.dcp.StorageWriter])
def test_a_planner_with_its_own_buffer_gets_one_tensor_at_a_time(tmp_path, writer):
    saved = {name: torch.rand(5) for name in "abc"}
    dcp.save(saved, storage_writer=writer(tmp_path))
    state = {name: torch.zeros(5) for name in saved}
    dcp.load(state, storage_reader=headrace.dcp.StorageReader(tmp_path), planner=ScratchPlanner())
    assert all(torch.equal(state[name], saved[name]) for name in saved)


@pytest.mark.parametrize("writer", [dcp.FileSystemWriter, headrace.dcp.StorageWriter])
def test_tied_weights_get_the_last_of_their_tensors(tmp_path, writer):
    saved = {"a": torch.rand(4, 5).T, "b": torch.rand(5, 4)}
    dcp.save(saved, storage_writer=writer(tmp_path))
    tied, reader = torch.zeros(5, 4), headrace.dcp.StorageReader(tmp_path)
    dcp.load({"a": tied, "b": tied}, storage_reader=reader)
    assert torch.equal(tied, saved["b"])
    assert reader.report.nbytes == tied.nbytes
