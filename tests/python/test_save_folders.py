"""What a folder gives, and what is left in it, after saves of any form by us or others."""

import errno
import itertools
import json
import os
import time

import pytest
import safetensors.numpy as stock

import headrace
from driver import run_script
from headrace import safetensors
from saves import (
    INDEX,
    SINGLE,
    files_in,
    model,
    move_to_another_machine,
    save,
    start_saver,
    step_at,
)

FORMS = pytest.mark.parametrize("is_sharded", [False, True])
DAY = 24 * 3600


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def write_index(path, **weight_map):
    path.write_text(json.dumps({"weight_map": weight_map}))


def stock_shards(step, folder):
    names = {name: f"model-0000{name[1]}-of-00006.safetensors" for name in model(0, 1)}
    for name, array in model(step, 9).items():
        stock.save_file({name: array}, folder / names[name])
    write_index(folder / INDEX, **names)


@pytest.mark.filterwarnings("ignore:.*its time is later")
def test_we_and_transformers_get_the_last_save_in_any_order(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=8, n_positions=4)
    net = transformers.GPT2Model(config)
    savers = {
        "ours": lambda d: safetensors.save_file(net.state_dict(), d / SINGLE, {"format": "pt"}),
        "our shards": lambda d: safetensors.save_file(
            net.state_dict(), d, {"format": "pt"}, max_shard_size=600
        ),
        "theirs": net.save_pretrained,
        "their shards": lambda d: net.save_pretrained(d, max_shard_size=600),
    }
    for names in itertools.product(savers, repeat=2):
        folder = tmp_path / ", ".join(names)
        config.save_pretrained(folder)
        for step, name in enumerate(names):
            net.wte.weight.data.fill_(step)
            savers[name](folder)
        assert (safetensors.load_file(folder, "cpu")["wte.weight"] == 1).all(), names
        # save_pretrained leaves the file that from_pretrained prefers to its own shards.
        if names not in (("ours", "their shards"), ("theirs", "their shards")):
            assert (transformers.GPT2Model.from_pretrained(folder).wte.weight == 1).all(), names
        if names[1].startswith("our"):
            assert not any(folder.glob("model-0000?-of-*")), names
            assert (folder / SINGLE).exists() != (folder / INDEX).exists(), names


@pytest.mark.parametrize("stem", ["model", "diffusion_pytorch_model"])
def test_a_file_that_the_stock_package_saves_beside_our_shards_wins(tmp_path, stem):
    safetensors.save_file(model(1, 9), tmp_path / f"{stem}.safetensors.index.json")
    stock.save_file(model(2, 9), tmp_path / f"{stem}.safetensors")
    assert step_at(tmp_path) == 2
    # Even on a clock too coarse to tell.
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    assert step_at(tmp_path) == 2


def test_a_file_that_seems_older_than_our_shards_is_never_passed_over_silently(tmp_path):
    save(1, tmp_path, True)
    stock.save_file(model(2, 9), tmp_path / SINGLE)
    age(tmp_path / SINGLE, 100)
    with pytest.warns(UserWarning, match="its time is later"):
        assert step_at(tmp_path) == 1


def test_of_two_whole_forms_the_newer_is_taken_with_a_warning_or_neither(tmp_path):
    stock_shards(1, tmp_path)
    for path in tmp_path.iterdir():
        age(path, 200 if path.name == INDEX else 300)
    stock.save_file(model(2, 9), tmp_path / SINGLE)
    for seconds, step in (100, 2), (400, 1):
        age(tmp_path / SINGLE, seconds)
        with pytest.warns(UserWarning, match="its time is later"):
            assert step_at(tmp_path) == step
    # As `cp *` leaves it, and as a coarse clock does.
    for moment in time.time_ns() - 250 * 10**9, (tmp_path / INDEX).stat().st_mtime_ns:
        os.utime(tmp_path / SINGLE, ns=(moment, moment))
        with pytest.raises(ValueError, match="give the path of one"):
            step_at(tmp_path)
    assert step_at(tmp_path / INDEX) == 1


def test_a_broken_newer_form_is_an_error_but_an_index_without_shards_is_nothing(tmp_path):
    stock_shards(1, tmp_path)
    for path in tmp_path.iterdir():
        age(path, 100)
    (tmp_path / SINGLE).write_bytes(stock.save(model(2, 9))[:-1])
    with pytest.raises(ValueError, match="truncated"):
        step_at(tmp_path)
    stock.save_file(model(2, 9), tmp_path / SINGLE)
    age(tmp_path / SINGLE, 200)
    for shard in tmp_path.glob("*-of-*"):
        shard.unlink()
    assert step_at(tmp_path) == 2


def test_a_missing_shard_fails_only_those_who_want_its_tensors(tmp_path):
    stock_shards(1, tmp_path)
    (tmp_path / "model-00003-of-00006.safetensors").unlink()
    assert list(safetensors.load_file(tmp_path, framework="numpy", names=["w1"])) == ["w1"]
    wanted = {"w2": model(0, 9)["w2"]}
    safetensors.load_into(wanted, tmp_path, strict=False)
    assert (wanted["w2"] == 12).all()
    with safetensors.safe_open(tmp_path, "np") as file:
        assert file.keys() == sorted(model(0, 1))
        for load in (
            lambda: step_at(tmp_path),
            lambda: file.get_slice("w3"),
            lambda: safetensors.load_into(model(0, 9), tmp_path, strict=False),
        ):
            with pytest.raises(FileNotFoundError, match="00003-of-00006"):
                load()


@FORMS
@pytest.mark.parametrize(
    ("index", "name"),
    [
        ("m/other.json", "base.safetensors"),
        ("m/model.safetensors.index.json.old", "./base.safetensors"),
        ("m/other.json", "link"),
        ("all.safetensors.index.json", "m/base.safetensors"),
        ("model.safetensors.index.fp16.json", "m/base.safetensors"),
    ],
)
def test_a_file_that_another_index_names_stays(tmp_path, is_sharded, index, name):
    folder = tmp_path / "m"
    folder.mkdir()
    for stem in "base", "own":
        stock.save_file(model(1, 9), folder / f"{stem}.safetensors")
    (folder / "link").symlink_to("base.safetensors")
    write_index(folder / INDEX, w0="base.safetensors", w1="own.safetensors")
    write_index(tmp_path / index, w0=name)
    save(2, folder, is_sharded)
    assert step_at(folder) == 2
    assert (folder / "base.safetensors").exists()
    assert not (folder / "own.safetensors").exists()


@pytest.mark.parametrize("name", ["best.safetensors.index.json", "best.json"])
@pytest.mark.parametrize(
    "text",
    [
        '{"metadata": {"loss": Infinity}, "weight_map": {"w0": "SHARD"}}',
        '{"weight_map": {"w0": "SHARD", "w1": "../base/x.safetensors"}}',
        '{"metadata": {"loss": NaN}, "weight_map": {"w0": "./to-SHARD-link.safetensors"}}',
        '{"weight_map": {"w0": "/anywhere/SHARD"}}',
        '{"weight_map": {"w0": "../base/model.safetensors"}}',
        '{"weight_map": {"w0": {"bits": 4}}}',
        "",
    ],
)
def test_an_index_that_we_refuse_keeps_just_the_files_that_it_mentions(tmp_path, name, text):
    save(1, tmp_path, True)
    shard = min(tmp_path.glob("*-of-*"))
    (tmp_path / name).write_text(text.replace("SHARD", shard.name))
    (link := tmp_path / f"to-{shard.name}-link.safetensors").symlink_to(shard.name)
    for step, is_sharded in (2, True), (3, False), (4, True):
        save(step, tmp_path, is_sharded)
    link.unlink()
    assert step_at(tmp_path) == 4
    assert len(files_in(tmp_path)) - 5 == shard.exists() == ("SHARD" in text)


@pytest.mark.parametrize("name", ["credentials.json", "best.safetensors.index.json"])
def test_a_file_that_may_not_be_read_keeps_everything_only_if_named_as_an_index(tmp_path, name):
    (tmp_path / name).touch(0)
    tmp_path.chmod(0o777)
    script = """
        import os, sys, saves
        saves.save(1, sys.argv[1], True)
        os.chdir(sys.argv[1])
        if os.getuid() == 0:
            os.setuid(65534)
        print(saves.save(2, ".", True).reasons)
    """
    reasons = run_script(script, tmp_path).stdout
    assert ("could not be deleted" in reasons) == ("index" in name)
    assert len(files_in(tmp_path)) == (8 if "index" in name else 5)


def test_shards_are_refused_beside_a_single_file_that_another_index_needs(tmp_path):
    save(1, tmp_path, False)
    write_index(tmp_path / "other.json", w0=SINGLE)
    with pytest.raises(FileExistsError, match="another index needs"):
        save(2, tmp_path, True)
    assert files_in(tmp_path) == [SINGLE, "other.json"]


def test_a_file_that_is_one_of_an_indexs_shards_replaces_only_itself(tmp_path):
    stock.save_file({"extra": model(1, 9)["w0"]}, tmp_path / "extra.safetensors")
    write_index(tmp_path / INDEX, w0=SINGLE, extra="extra.safetensors")
    save(2, tmp_path, False)
    assert sorted(safetensors.load_file(tmp_path, framework="numpy")) == ["extra", "w0"]


def test_what_a_release_left_goes_after_a_day_and_what_is_not_ours_never(tmp_path):
    ours = ["model-3fa9c1d07b52-00001-of-00002.safetensors", ".headrace-0123456789abcdef.tmp"]
    others = ["model-00001-of-00002.safetensors", "model-x-3fa9c1d07b52-00001-of-00002.safetensors"]
    for name in ours + others:
        (tmp_path / name).touch()
    save(1, tmp_path, True)
    # The check in a token holds by chance in one folder of 4,096.
    assert set(files_in(tmp_path)) >= {ours[1], *others}
    for name in set(files_in(tmp_path)) & {*ours, *others}:
        age(tmp_path / name, 2 * DAY)
    save(2, tmp_path, True)
    assert set(files_in(tmp_path)) & {*ours, *others} == set(others)


@pytest.fixture
def held(mount):
    """Another process is held in the first shard of step 2.

    It works through a mount that the test can thaw. The test's own saves go around that.
    """
    mounted = mount()
    mounted.freeze()
    with start_saver(2, mounted.path, True) as saver:
        try:
            mounted.await_held()
            assert any(mounted.backing.glob("model-*"))
            yield mounted, saver, set(files_in(mounted.backing))
        finally:
            saver.kill()
            mounted.thaw()


def test_a_running_saves_files_stay_and_it_does_not_replace_a_later_one(held):
    mounted, saver, its_files = held
    save(3, mounted.backing, True)
    assert set(files_in(mounted.backing)) > its_files
    mounted.thaw()
    assert "started later" in saver.communicate()[0]
    assert step_at(mounted.backing) == 3
    assert len(files_in(mounted.backing)) == 4


@FORMS
def test_what_a_killed_save_left_goes_with_the_next(held, is_sharded):
    mounted, saver, _ = held
    saver.kill()
    mounted.thaw()
    saver.wait()
    save(3, mounted.backing, is_sharded)
    assert len(files_in(mounted.backing)) == (4 if is_sharded else 1)


def test_another_machines_files_stay_until_its_lease_has_lapsed(held):
    mounted, saver, its_files = held
    saver.kill()
    mounted.thaw()
    saver.wait()
    move_to_another_machine(mounted.backing)
    save(3, mounted.backing, True)
    assert set(files_in(mounted.backing)) > {name for name in its_files if "-of-" in name}
    for path in mounted.backing.glob(".headrace-*"):
        age(path, 2 * DAY if path.suffix == ".tmp" else 1800)
    save(4, mounted.backing, True)
    assert len(files_in(mounted.backing)) == 4


def test_a_save_to_another_index_leaves_the_shards_whose_lease_it_leaves(held):
    mounted, saver, its_files = held
    saver.kill()
    mounted.thaw()
    saver.wait()
    safetensors.save_file(model(3, 9), mounted.backing / "best.json")
    assert set(files_in(mounted.backing)) > {name for name in its_files if "tmp" not in name}


def test_a_save_that_was_taken_for_dead_does_not_commit(held):
    mounted, saver, _ = held
    next(mounted.backing.glob("*.lease")).unlink()
    mounted.thaw()
    assert f"[Errno {errno.ESTALE}]" in saver.communicate()[1]
    assert files_in(mounted.backing) == []


def test_the_wait_for_another_machines_lock_can_be_interrupted(tmp_path):
    save(1, tmp_path, False)
    lock = headrace._native.take_lease(str(tmp_path / SINGLE), 4)
    move_to_another_machine(tmp_path)
    del lock

    def interrupt_after_commit(done, total):
        if (tmp_path / INDEX).exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save(2, tmp_path, True, progress=interrupt_after_commit)
    assert (step_at(tmp_path / SINGLE), step_at(tmp_path / INDEX)) == (1, 2)


def test_saves_to_other_targets_do_not_wait_for_a_stalled_one(mount, tmp_path):
    mounted = mount()
    mounted.freeze()
    try:
        stalled = save(1, mounted.path, False, safetensors.submit_save)
        mounted.await_held()
        size = safetensors.snapshot_in_use()
        save(2, tmp_path, False)
        save(3, tmp_path, True, safetensors.submit_save).result(30)
        assert safetensors.snapshot_in_use() == size
    finally:
        mounted.thaw()
    stalled.result()
    safetensors.release_snapshot()
    assert (step_at(mounted.path), step_at(tmp_path)) == (1, 3)


@pytest.mark.filterwarnings("ignore:.*its time is later")
def test_processes_that_save_both_forms_at_once_leave_one_whole_checkpoint(tmp_path):
    save(0, tmp_path, True)
    savers = [start_saver(step, tmp_path, step > 1, count=150) for step in (1, 2, 3)]
    while any(saver.poll() is None for saver in savers):
        step_at(tmp_path)
    assert [saver.communicate()[1] for saver in savers] == [""] * 3
    save(4, tmp_path, True)
    assert len(files_in(tmp_path)) == 4
