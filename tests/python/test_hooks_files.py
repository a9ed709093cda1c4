"""The safetensors package, torch.load and torch.save under the hooks, beside the stock calls."""

import inspect
import io
import os
import pickle
import re
import tempfile
import warnings

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import headrace
from checkpoints import BITS, write_safetensors
from driver import run_on_own_mount
from hooks import DEVICE, describe, files_in, hooked


def outcome(call):
    try:
        result = call()
    except Exception as error:
        return type(error), str(error)
    return describe({"": result}) if isinstance(result, torch.Tensor) else result


def test_every_way_of_reading_gives_the_stock_result(tmp_path):
    forms = {name: (name, [3, 8]) for name in BITS if not name.startswith("F6")}
    forms |= {"scalar": ("I64", []), "none": ("F16", [2, 0]), "é": ("U8", [5, 6, 7])}
    write_safetensors(tmp_path / "f", forms)
    keys = [..., 1, -1, 9, np.s_[1:99], np.s_[:, 2:4], np.s_[..., ::2], np.s_[::-1], [0, 2], None]

    def read():
        results = [describe(safetensors.torch.load_file(tmp_path / "f", device=DEVICE))]
        with safetensors.safe_open(tmp_path / "f", "pt", device=DEVICE) as file:
            assert isinstance(file, safetensors.safe_open)
            results += [file.keys(), file.offset_keys(), file.metadata(), dir(file)]
            results += [outcome(lambda n=name: file.get_tensor(n)) for name in [*forms, "absent"]]
            part = file.get_slice("é")
            results += [part.get_shape(), part.get_dtype()]
            results += [outcome(lambda k=key: part[k].contiguous()) for key in keys]
        results.append(outcome(lambda: file.get_tensor("é")))
        return [*results, outcome(lambda: part[1:].clone())]

    expected = read()
    with hooked("safetensors") as said:
        assert read() == expected
        assert pickle.loads(pickle.dumps(safetensors.torch.save_file)).__name__ == "save_file"
    assert said().count("served safetensors.safe_open") == 2


@pytest.mark.parametrize("contents", [None, b"", b"\xff" * 40, b"\x02" + bytes(7) + b"{}x"])
def test_a_bad_file_gives_the_stock_error(tmp_path, contents):
    if contents is not None:
        (tmp_path / "f").write_bytes(contents)
    expected = outcome(lambda: safetensors.torch.load_file(tmp_path / "f", DEVICE))
    with hooked("safetensors"):
        assert outcome(lambda: safetensors.torch.load_file(tmp_path / "f", DEVICE)) == expected
    assert issubclass(expected[0], Exception)


def test_the_cpu_and_numpy_get_the_stock_reader(tmp_path):
    write_safetensors(tmp_path / "f", {"a": ("U8", [4])})
    stock = safetensors.safe_open
    with hooked("safetensors", serves_host=False) as said:
        assert type(safetensors.safe_open(tmp_path / "f", "pt")) is stock
        assert type(safetensors.safe_open(tmp_path / "f", framework="np")) is stock
    assert "the target is the CPU" in said()
    assert "not PyTorch's" in said()


def tensors():
    return {"b": torch.arange(5 << 20, device=DEVICE).byte(), "a": torch.ones(3, 3).double()}


SAVES = {
    "safetensors": lambda *arguments: safetensors.torch.save_file(*arguments),
    "torch": lambda *arguments: torch.save(*arguments),
}


@pytest.mark.parametrize("library", SAVES)
@pytest.mark.parametrize("target", ["old", "missing"])
def test_a_save_ends_up_where_the_stock_one_does(tmp_path, library, target):
    def save(folder):
        (folder / "real").mkdir(parents=True)
        (folder / "real/old").write_text("old")
        (folder / "link").symlink_to(f"real/{target}")
        (folder / "way").symlink_to("real")
        (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "real/old"}}')
        for name in ("link", "way/new", "model.safetensors", "index.json"):
            SAVES[library](tensors(), folder / name)
        return files_in(folder), (folder / "link").is_symlink()

    expected = save(tmp_path / "stock")
    with hooked(library) as said:
        assert save(tmp_path / "ours") == expected
    assert said().count("served") == 4


@pytest.mark.parametrize("library", SAVES)
def test_a_reader_of_the_old_file_keeps_it(tmp_path, library):
    (tmp_path / "f").write_text("old")
    with (tmp_path / "f").open() as old, hooked(library):
        SAVES[library](tensors(), tmp_path / "f")
        assert old.read() == "old"


@pytest.mark.parametrize("library", SAVES)
def test_a_descriptor_open_for_writing_sees_what_it_would_have(tmp_path, library):
    def save_twice():
        with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
            for state in (tensors(), {}):
                SAVES[library](state, file.name)
                file.seek(0)
                yield len(file.read())

    expected = list(save_twice())
    with hooked(library):
        assert list(save_twice()) == expected


@pytest.mark.parametrize("library", SAVES)
def test_a_saved_file_has_the_stock_mode(tmp_path, library):
    def modes(folder):
        folder.mkdir()
        (folder / "old").touch(0o640)
        for name in ("old", "new"):
            SAVES[library](tensors(), folder / name)
        return {path.name: path.stat().st_mode for path in folder.iterdir()}

    expected = modes(tmp_path / "stock")
    with hooked(library) as said:
        assert modes(tmp_path / "ours") == expected
    assert said().count("served") == 2


def test_an_objects_own_error_keeps_its_type(tmp_path):
    class Lazy:
        def __reduce__(self):
            return bytes, ((tmp_path / "absent").read_bytes(),)

    with hooked("torch"), pytest.raises(FileNotFoundError):
        torch.save(Lazy(), tmp_path / "f")


def test_torch_compile_does_not_trace_into_headrace(tmp_path):
    path = str(tmp_path / "f")

    @torch.compile(backend="eager")
    def step(tensor):
        torch.save(tensor + 1, path)
        return torch.load(path) * 2

    with hooked("torch"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert step(torch.ones(1)).item() == 4
    assert not [each for each in caught if "Dynamo" in str(each.message)]


def test_what_safetensors_refuses_gives_its_own_error(tmp_path):
    one = torch.ones(4, 4, device=DEVICE)
    calls = [
        ({"a": one, "b": one[1]}, tmp_path / "f"),
        ({"a": one.T}, tmp_path / "f"),
        ({"a": 1}, tmp_path / "f"),
        ({"a": one.to(torch.complex128)}, tmp_path / "f"),
        ({"a": one}, tmp_path / "f", {"step": 1}),
        ({"a": one}, tmp_path / "no/f"),
        ({"a": one}, tmp_path),
        ({"a": one},),
    ]

    def errors():
        return [outcome(lambda c=call: safetensors.torch.save_file(*c))[0] for call in calls]

    expected = errors()
    with hooked("safetensors"):
        assert errors() == expected
    assert not list(tmp_path.iterdir())


def test_a_full_disk_gives_the_stock_type_of_error_and_keeps_the_old_file(tmp_path):
    script = """
        import headrace, safetensors.torch, torch
        headrace.install()
        for save in (safetensors.torch.save_file, torch.save):
            open("mounted/f", "w").write("old")
            try:
                save({"a": torch.ones(1 << 20)}, "mounted/f")
            except (RuntimeError, safetensors.SafetensorError) as error:
                print(type(error).__name__, "No space" in str(error), open("mounted/f").read())
    """
    output = run_on_own_mount(script, tmp_path, "tmpfs", "size=1m")
    assert output == "SafetensorError True old\nRuntimeError True old\n"


def test_torch_keeps_file_objects_devices_and_legacy_files(tmp_path):
    state = tensors()
    with hooked("torch") as said:
        torch.save(obj=state, f=(buffer := io.BytesIO()))
        buffer.seek(0)
        assert describe(torch.load(f=buffer)) == describe(state)
        torch.save(state, os.devnull)
        torch.save(state, tmp_path / "legacy", _use_new_zipfile_serialization=False)
        assert describe(torch.load(tmp_path / "legacy", weights_only=False)) == describe(state)
        assert said().count("left torch.") == 5
        torch.save(state, tmp_path / "f")
        assert describe(torch.load(tmp_path / "f")) == describe(state)
        with pytest.raises(FileNotFoundError):
            torch.load(tmp_path / "absent")
    assert said().count("served torch.") == 2


@pytest.mark.parametrize("length", [0, 3, 200_000])
def test_a_cut_torch_file_gives_the_stock_type_of_error(tmp_path, length):
    torch.save(tensors(), tmp_path / "f")
    os.truncate(tmp_path / "f", length)
    kind, _ = outcome(lambda: torch.load(tmp_path / "f"))
    for smallest_load in (0, 1 << 20):
        # The pattern is matched against the error's notes too.
        match = re.escape(f"cannot open '{tmp_path}/f'")
        with hooked("torch", smallest_load=smallest_load), pytest.raises(kind, match=match):
            torch.load(tmp_path / "f")


def test_hooks_have_the_stock_parameters_however_a_program_looks():
    def parameters():
        functions = torch.load, torch.save, safetensors.torch.save_file
        specs = [inspect.getfullargspec(function) for function in functions]
        return specs, "weights_only" in torch.load.__code__.co_varnames, outcome(torch.load)

    expected = parameters()
    with hooked("torch", "safetensors"):
        assert parameters() == expected


@pytest.mark.parametrize("is_hooked", [False, True])
def test_a_save_that_is_left_to_torch_follows_a_submitted_one(tmp_path, is_hooked):
    torch.save(0, tmp_path / "f")
    request = headrace.torch.submit_save(torch.ones(1 << 24), tmp_path / "f")
    with hooked("torch"):
        save = torch.save if is_hooked else headrace.torch.save
        save(2, tmp_path / "f", _use_new_zipfile_serialization=False)
    request.result()
    assert torch.load(tmp_path / "f", weights_only=False) == 2
