"""headrace.torch.load, against torch.load."""

import functools
import inspect
import io
import os
import pickle
import re
import struct
import warnings
import weakref
import zipfile
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode

import headrace
import headrace.torch
from headrace._errors import Declined
from headrace._pt import loading, records
from headrace._pt.locations import find_locations
from headrace._tensors import read_ahead
from headrace._tensors.checkpoint import TORCH, Checkpoint
from torch_states import DEVICES, DTYPES, Wrapper, needs_gpu, random_tensor

pytestmark = pytest.mark.filterwarnings(
    "ignore:TypedStorage", "ignore:Sparse", "ignore:.*[Qq]uantiz", "ignore:Validating sparse"
)


def serve(*arguments, **options):
    """Fails where the public function would leave the call to torch."""
    return loading.serve_load(torch.load, *arguments, **options)[0]


def describe(value, seen=None):
    """All that a program could tell two loads apart by, sharing included."""
    seen = {} if seen is None else seen
    if isinstance(value, dict):
        return type(value), [(key, describe(each, seen)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [describe(each, seen) for each in value]
    if isinstance(value, torch.TypedStorage):
        return value.dtype, describe(value.untyped(), seen)
    if isinstance(value, torch.UntypedStorage):
        number = seen.setdefault(value._cdata, len(seen))
        return number, value.device, value.resizable(), bytes(value.cpu().tolist())
    if not isinstance(value, torch.Tensor):
        return value
    facts = type(value), value.dtype, value.shape, value.device, value.layout, value.requires_grad
    if isinstance(value, Wrapper):
        return facts, describe(value.inner, seen)
    if value.layout is not torch.strided:
        return facts, value.to_dense().tolist()
    scaled = value.dequantize().tolist() if value.is_quantized else None
    layout = value.stride(), value.storage_offset(), value.is_conj()
    return facts, scaled, layout, describe(value.untyped_storage(), seen)


def assert_as_stock(*arguments, **options):
    assert describe(serve(*arguments, **options)) == describe(torch.load(*arguments, **options))


def rezip(path, change=lambda name, data: data, method=zipfile.ZIP_STORED, **options):
    """Writes it again with zipfile. `change` gives a record's new bytes, or None to drop it."""
    with zipfile.ZipFile(path) as old:
        contents = [(name, old.read(name)) for name in old.namelist()]
    with zipfile.ZipFile(path, "w", method) as new:
        new.comment = options.get("comment", b"")
        if options.get("has_folders"):
            new.mkdir(contents[0][0].partition("/")[0])
        for name, data in contents[:: options.get("step", 1)]:
            if (data := change(name.partition("/")[2], data)) is not None:
                new.writestr(name, data)


def replacing(wanted, new):
    return lambda name, data: new if name == wanted else data


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "state.pt"
    torch.save({"w": torch.arange(1000.0), "b": torch.arange(7), "none": torch.empty(0)}, path)
    return path


@pytest.fixture
def small_batches(monkeypatch):
    """Two storages are allocated at a time, so that a small file is read as a large one is."""
    monkeypatch.setattr(read_ahead, "_MOST_TENSORS", 2)


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(0, 5), max_size=3))
    return random_tensor(shape, draw(st.sampled_from(DTYPES)))


def views_of(tensor):
    return [
        tensor,
        tensor.reshape(-1)[1::2],
        tensor.permute(list(range(tensor.ndim))[::-1]),
        tensor,
    ]


floats = st.lists(st.integers(1, 5), min_size=2, max_size=2).map(lambda s: torch.randn(s).relu())
leaves = st.one_of(
    tensors(),
    tensors().map(views_of),
    floats.map(torch.nn.Parameter),
    floats.map(Wrapper),
    floats.map(torch.Tensor.storage),
    floats.map(torch.Tensor.to_sparse),
    floats.map(torch.Tensor.to_sparse_csr),
    floats.map(lambda each: torch.complex(each, each).conj()),
    floats.map(lambda each: torch.quantize_per_tensor(each, 0.1, 3, torch.quint8)),
    floats.map(
        lambda each: torch.quantize_per_channel(
            each, torch.rand(len(each)) + 0.1, torch.ones(len(each)).long(), 0, torch.qint8
        )
    ),
    st.none() | st.integers() | st.sampled_from(["storage", "0", "cuda:0", "Q\n"]),
)
states = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)
zippings = st.none() | st.fixed_dictionaries(
    {
        "comment": st.sampled_from([b"", b"x", b"y" * 200]),
        "has_folders": st.booleans(),
        "step": st.sampled_from([1, -1]),
        "zip64_limit": st.sampled_from([0, 300, zipfile.ZIP64_LIMIT]),
    }
)


@pytest.mark.parametrize("place", DEVICES)
@pytest.mark.usefixtures("small_batches")
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(state=states, zipping=zippings, form=st.integers(0, 2), weights_only=st.booleans())
def test_any_state_loads_as_in_torch(tmp_path, place, state, zipping, form, weights_only):
    path = tmp_path / "state.pt"
    torch.save(state, path, pickle_protocol=2 if weights_only else 2 + len(str(zipping)) % 4)
    if zipping:
        with mock.patch.object(zipfile, "ZIP64_LIMIT", zipping["zip64_limit"]):
            rezip(path, **zipping)
    map_location = [place, torch.device(place), {"cpu": place}][form]
    with torch.serialization.safe_globals([Wrapper]):
        assert_as_stock(path, map_location, weights_only=weights_only)


@pytest.mark.parametrize("place", DEVICES)
def test_without_a_map_location_each_storage_returns_to_its_device(tmp_path, place):
    model = torch.nn.Linear(300, 200, device=place)
    path = tmp_path / "state.pt"
    torch.save([model.state_dict(), {"step": torch.tensor(3)}, torch.get_rng_state()], path)
    assert_as_stock(path)
    assert_as_stock(str(path), "cpu")
    report = loading.serve_load(torch.load, path)[1]
    assert model.weight.nbytes < report.nbytes < path.stat().st_size


def save_as_if_from(locations, path, protocol=2):
    with mock.patch.object(torch.serialization, "location_tag", side_effect=locations):
        state = [torch.full((3,), number) for number in range(len(locations))]
        torch.save(state, path, pickle_protocol=protocol)


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_the_saved_locations_are_found_under_every_protocol(tmp_path, protocol):
    locations = ["cuda:1", "cpu", "cuda:0", "cpu", "cuda:1"] * 60
    save_as_if_from(locations, tmp_path / "x.pt", protocol)
    data = zipfile.ZipFile(tmp_path / "x.pt").read("x/data.pkl")
    expected = {str(key): location for key, location in enumerate(locations)}
    assert find_locations(data, set(expected), 1 << 20) == expected
    assert find_locations(data, set(expected), 1000) is None
    assert find_locations(data, {"0", "absent"}, 1 << 20) is None
    assert find_locations(data[: len(data) // 2], set(expected), 1 << 20) is None


def test_each_storage_is_read_to_the_device_that_torch_would_move_it_to(tmp_path, monkeypatch):
    """With two GPUs that are only names, since what is planned does not depend on them."""
    path = tmp_path / "x.pt"
    save_as_if_from(["cuda:1", "cpu", "cuda:0"], path)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    for name, value in ("is_available", True), ("device_count", 2), ("current_device", 1):
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    archive = records.Records(Checkpoint(path, TORCH))
    for map_location, expected in [
        (None, ["cuda:1", "cpu", "cuda:0"]),
        ({"cuda:1": "cpu", "cpu": "cuda:0"}, ["cpu", "cuda:0", "cuda:0"]),
        ("cuda", ["cuda:1"] * 3),
        (torch.device("cuda", 0), ["cuda:0"] * 3),
        (print, ["cpu"] * 3),
    ]:
        assert list(loading._devices(archive, map_location).values()) == expected
    with pytest.raises(Declined, match="torch cannot use cuda:2"):
        loading._devices(archive, "cuda:2")
    theirs = (1, lambda storage: None, lambda storage, location: None)
    registry = [theirs, *torch.serialization._package_registry]
    monkeypatch.setattr(torch.serialization, "_package_registry", registry)
    with pytest.raises(Declined, match="its own way to reach cuda:0"):
        loading._devices(archive, "cuda:0")


@pytest.mark.parametrize("place", DEVICES)
def test_a_function_sees_each_filled_storage_on_the_host(saved, place, monkeypatch):
    monkeypatch.setattr(loading, "_CAP_FOR_FUNCTIONS", 100)
    calls = []

    def move(storage, location):
        calls.append((location, describe(storage)))
        return storage.to(device=torch.device(place)) if storage.nbytes() > 100 else None

    assert_as_stock(saved, move)
    assert len(calls) == 6
    assert calls[:3] == calls[3:]


class Summed:
    """Looks at its tensor's values while it is being unpickled."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __reduce__(self):
        return torch.sum, (self.tensor,)


@pytest.mark.parametrize("place", DEVICES)
@pytest.mark.usefixtures("small_batches")
def test_code_that_runs_during_unpickling_sees_the_bytes(tmp_path, place):
    count = 1 << 18
    torch.save([Summed(torch.full((count,), i + 1)) for i in range(24)], tmp_path / "x.pt")
    sums = serve(tmp_path / "x.pt", place, weights_only=False)
    assert sums == [count * (i + 1) for i in range(24)]


@needs_gpu
def test_a_gpu_load_takes_no_more_memory_than_torchs_and_may_ask_for_mmap(tmp_path):
    path = tmp_path / "x.pt"
    torch.save([torch.rand(size) for size in [100, 70_000, 900_001, 6_000_000] * 12], path)
    peaks = []
    for load in torch.load, serve:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        loaded = load(path, "cuda", mmap=True)
        peaks.append((torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()))
        loaded = [each.cpu() for each in loaded]
        assert all(map(torch.equal, loaded, torch.load(path)))
    assert all(ours <= 1.05 * stock for stock, ours in zip(*peaks, strict=True))


def outcome(load, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = describe(load(*arguments, **options))
        except (pickle.UnpicklingError, RuntimeError, TypeError) as error:
            result = repr(error)
    return result, [str(each.message) for each in caught]


@pytest.mark.parametrize("variable", ["X", "FORCE_WEIGHTS_ONLY_LOAD", "FORCE_NO_WEIGHTS_ONLY_LOAD"])
def test_torchs_rules_for_the_unpickler_apply(tmp_path, monkeypatch, variable):
    path = tmp_path / "x.pt"
    torch.save([torch.ones(2), Summed(torch.ones(3))], path)
    with pytest.raises(pickle.UnpicklingError, match="Weights only load failed"):
        serve(path)
    monkeypatch.setenv(f"TORCH_{variable}", "1")
    for options in (
        {},
        {"weights_only": False},
        {"weights_only": True, "encoding": "latin1"},
        {"pickle_module": pickle},
        {"pickle_module": pickle, "weights_only": True},
        {"weights_only": False, "unknown": 1},
    ):
        assert outcome(serve, path, **options) == outcome(torch.load, path, **options)


def test_what_headrace_saves_loads_here_too(saved):
    state = torch.load(saved)
    headrace.torch.save(state, saved)
    assert describe(serve(saved)) == describe(state)


def test_the_signature_is_torchs():
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert parameters(headrace.torch.load) == parameters(torch.load)


def assert_declined(words, *arguments, **options):
    with pytest.raises(Declined, match=words):
        serve(*arguments, **options)


def test_what_torch_does_as_well_is_left_to_it(saved, tmp_path, monkeypatch):
    expected = describe(torch.load(saved))
    file = io.BytesIO(saved.read_bytes())
    assert_declined("file object", file)
    assert describe(headrace.torch.load(file)) == expected
    assert_declined("torch maps", saved, mmap=True)
    assert describe(headrace.torch.load(saved, mmap=True)) == describe(torch.load(saved, mmap=True))
    with torch.utils.serialization.config.patch("load.mmap", True):
        assert_declined("torch maps", saved)
    for location in "meta", torch.device("meta"), {"cpu": "xpu"}, "cpu:0", b"cpu", 0:
        assert_declined("neither the CPU nor an NVIDIA GPU", saved, location)
    assert headrace.torch.load(saved, "meta")["w"].is_meta
    for mode in FakeTensorMode(), torch.serialization.skip_data():
        with mode:
            assert_declined("need no data", saved)
    os.mkfifo(tmp_path / "pipe")
    for path in tmp_path / "pipe", tmp_path, tmp_path / "absent", "https://host.invalid/x.pt":
        assert_declined("not a regular file", path)
    with pytest.raises(FileNotFoundError):
        headrace.torch.load(tmp_path / "absent")
    assert_declined("named as a safetensors file", tmp_path / "x.safetensors")
    torch.save([torch.ones(9) for _ in range(300)], tmp_path / "many.pt")
    assert_declined("many small storages", tmp_path / "many.pt")
    monkeypatch.setenv("TORCH_SERIALIZATION_DEBUG", "1")
    assert_declined("TORCH_SERIALIZATION_DEBUG", saved)


def add_constants(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("state/constants.pkl", b"")


def save_legacy(path):
    torch.save(torch.load(path), path, _use_new_zipfile_serialization=False)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (save_legacy, "legacy format"),
        (lambda path: rezip(path, method=zipfile.ZIP_DEFLATED), "is compressed"),
        (lambda path: rezip(path, replacing("byteorder", b"big")), "byte order"),
        (lambda path: rezip(path, replacing("version", b"99\n")), "version is not 3"),
        (lambda path: rezip(path, replacing("version", None)), "lacks the records"),
        (lambda path: rezip(path, replacing("data.pkl", b"\x80\x02].")), "too unusual"),
        (add_constants, "TorchScript"),
    ],
)
def test_other_kinds_of_file_are_left_to_torch(saved, change, words):
    change(saved)
    assert_declined(words, saved)
    ours, stock = (
        outcome(load, saved, weights_only=False)[0] for load in (headrace.torch.load, torch.load)
    )
    # An error of torch's C++ goes on with a trace of addresses.
    assert ours[:80] == stock[:80]


def test_a_file_that_names_no_byte_order_has_the_default_one(saved):
    rezip(saved, replacing("byteorder", None))
    assert_as_stock(saved)
    big = torch.serialization.LoadEndianness.BIG
    with torch.utils.serialization.config.patch("load.endianness", big):
        assert_declined("byte order", saved)


def test_a_torch_with_other_internals_is_left_alone(saved, monkeypatch):
    stock_load, stock_unpickle = torch.load, torch.serialization._load
    with pytest.raises(Declined, match="internals"):
        loading.serve_load(lambda *arguments, **options: None, saved)
    code = stock_unpickle.__code__
    newer = type(stock_unpickle)(code.replace(co_names=(*code.co_names, "get_record_size")), {})
    monkeypatch.setattr(torch._C.PyTorchFileReader, "get_record_size", None, raising=False)
    with mock.patch.object(torch.serialization, "_load", newer):
        assert_declined("internals", saved)
    monkeypatch.setattr(torch, "load", functools.wraps(stock_load)(lambda *arguments: 1 / 0))
    for source in saved, io.BytesIO(saved.read_bytes()):
        assert describe(headrace.torch.load(source)) == describe(stock_load(saved))


def patching(sign, offset, form, value, number=0):
    """Changes a field that lies at an offset from an occurrence of some bytes."""

    def change(path):
        data = bytearray(path.read_bytes())
        place = [match.start() for match in re.finditer(re.escape(sign), data)][number]
        struct.pack_into(form, data, place + offset, value)
        path.write_bytes(data)

    return change


def duplicate(path):
    with zipfile.ZipFile(path, "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("state/data/0", bytes(4000))


def cut_after_an_inner_archive(path):
    inner = path.read_bytes()
    torch.save(torch.frombuffer(bytearray(inner), dtype=torch.uint8), path)
    os.truncate(path, path.read_bytes().index(inner) + len(inner))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda path: path.write_bytes(b""), "it is empty"),
        (lambda path: path.write_text("version https://git-lfs.github.com/"), "Git LFS pointer"),
        (lambda path: os.truncate(path, 3000), "truncated or damaged: .* no end record"),
        (cut_after_an_inner_archive, "truncated or damaged: its ZIP directory is not where"),
        (patching(b"PK\3\4", 0, "B", 0x51), "neither a ZIP header nor a pickle"),
        (patching(b"PK\6\6", 32, "<Q", 1 << 60), "entry 10 of the 1152921504606846976"),
        (patching(b"PK\1\2", 42, "<I", 1 << 30), "'data.pkl' lies outside its data"),
        (patching(b"PK\1\2", 42, "<I", 0xFFFFFFFF), "'data.pkl' lacks its zip64 sizes"),
        (patching(b"PK\1\2", 20, "<I", 1), "'data.pkl' has two sizes"),
        (patching(b"PK\1\2", 46, "B", 0x78, 1), "not all in one folder"),
        (patching(b"PK\3\4", 28, "<H", 500), "'data.pkl' and '.format_version' overlap"),
        (patching(b"state/data/0", 11, "B", 0x31), "header of record 'data/0' is not where"),
        (duplicate, "two tensors named 'data/0'"),
        (lambda path: rezip(path, replacing("data/1", None)), "lacks record 'data/1'"),
        (
            lambda path: rezip(path, replacing("data/1", bytes(8))),
            "8 bytes, and its pickle says 56",
        ),
        (lambda path: rezip(path, replacing("data/1", b"")), "0 bytes, and its pickle says 56"),
        (lambda path: rezip(path, replacing("data/2", b"x")), "1 bytes, and its pickle says 0"),
    ],
)
def test_damage_gets_an_error_that_names_the_file_and_the_cause(saved, change, words):
    change(saved)
    for map_location in None, "cpu":
        with pytest.raises(headrace.FormatError, match=f"state.pt': .*{words}"):
            headrace.torch.load(saved, map_location)


def test_a_record_that_lies_past_four_gibibytes_is_found(tmp_path):
    """torch leaves a hole for each storage, so the file takes no room."""
    path = tmp_path / "x.pt"
    with FakeTensorMode(), torch.serialization.skip_data(materialize_fake_tensors=True):
        torch.save([torch.empty(5 << 30, dtype=torch.uint8), torch.empty(5)], path)
    with path.open("r+b") as file:
        file.seek(torch._C.PyTorchFileReader(str(path)).get_record_offset("data/1"))
        file.write(b"0123456789" * 2)
    archive = Checkpoint(path, TORCH)
    assert archive.sizes[archive.index_of("data/0")] == 5 << 30
    assert archive.read_bytes([archive.index_of("data/1")])[0] == [b"0123456789" * 2]


@pytest.mark.usefixtures("small_batches")
def test_a_failed_load_holds_no_storage_that_was_read_ahead(tmp_path, monkeypatch):
    torch.save([torch.ones(9), Summed(0), *map(torch.ones, range(1, 20))], tmp_path / "x.pt")
    made = []
    allocate = Checkpoint.allocate

    def allocate_and_note(*arguments):
        arrays = allocate(*arguments)
        made.extend(map(weakref.ref, arrays))
        return arrays

    monkeypatch.setattr(Checkpoint, "allocate", allocate_and_note)
    with pytest.raises(pickle.UnpicklingError) as raised:
        serve(tmp_path / "x.pt")
    assert raised.traceback
    assert len(made) > 1
    assert [each() for each in made[1:]] == [None] * (len(made) - 1)
