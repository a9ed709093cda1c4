"""Reading ahead of a framework or a loop, and packing small tensors."""

import gc
import io
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import headrace
from checkpoints import bytes_of, write_safetensors
from driver import has_real_gpu
from headrace import safetensors
from headrace._tensors import loops, mapped, packing
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.frameworks import Allocator
from headrace._tensors.read_ahead import ReadAhead, Wanted

MIB = 1 << 20
COUNT = 200
needs_gpu = pytest.mark.skipif(not has_real_gpu(), reason="PyTorch does not run on the double")


class Counting(Allocator):
    """Poses as a GPU's, and knows which of its arrays are alive."""

    is_on_gpu = True

    def __init__(self, free=1 << 40):
        super().__init__("cpu")
        self.free = free
        self.made = []

    def allocate(self, specs):
        arrays = super().allocate(specs)
        self.made += map(weakref.ref, arrays)
        return arrays

    def free_bytes(self):
        return self.free

    def alive(self):
        return sum(array.nbytes for each in self.made if (array := each()) is not None)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two checkpoints, each with its contents. Their names sort otherwise than their offsets."""
    folder = tmp_path_factory.mktemp("ahead")
    forms = {f"t{i}": ("U8", [i * 37 % 11 * 100]) for i in range(COUNT)}
    contents = {name: write_safetensors(folder / name, forms) for name in "ab"}
    return [(Checkpoint(folder / name), contents[name]) for name in "ab"]


@given(st.data(), st.integers(0, 6000))
def test_any_order_gives_the_right_bytes_within_the_cap(files, data, cap):
    wish = st.tuples(st.sampled_from([0, 0, 0, 1]), st.integers(0, 30), st.booleans())
    wishes = data.draw(st.lists(wish, max_size=25))
    allocator, reader, promised = Counting(), ReadAhead(cap), []
    for file, index, converts in wishes:
        checkpoint, contents = files[file]
        convert = np.ndarray.tobytes if converts else None
        wanted = Wanted(checkpoint, index, allocator, convert=convert, will_stay=converts)
        promised.append((reader.add(wanted), contents[checkpoint.names[index]]))
        if data.draw(st.booleans()):
            reader.advance()
    for wanted, expected in data.draw(st.permutations(promised)):
        assert bytes(reader.take(wanted)) == expected
        assert allocator.alive() <= cap
    assert sum(report.nbytes for report in reader.reports) == sum(len(e) for _, e in promised)


@pytest.fixture
def loop(files, monkeypatch):
    """Reads the names, and gives the most bytes that were ever held ahead, and all that moved."""
    monkeypatch.setattr(loops, "_LEAST_AHEAD", 0)
    checkpoint, contents = files[0]

    def loop(names, **options):
        allocator = Counting(**options)
        reader, most = loops.LoopReader(checkpoint, allocator), 0
        for name in names:
            array, report = reader.read(checkpoint.indices[name])
            assert array.tobytes() == contents[name]
            assert report.nbytes == sum(report.routes.values()) == array.nbytes
            del array
            most = max(most, allocator.alive())
        reader.close()
        assert allocator.alive() == 0
        return most, len(allocator.made)

    loop.names = checkpoint.names
    loop.nbytes = sum(checkpoint.sizes)
    return loop


@pytest.mark.parametrize("order", [sorted, list])
def test_a_loop_is_read_ahead_by_a_few_percent(loop, order):
    most, count = loop(order(loop.names))
    assert 0 < most <= 0.04 * loop.nbytes
    assert count <= COUNT + 8  # t0 and t1 are neighbours in both orders


def test_other_orders_read_little_in_vain(loop):
    assert loop(loop.names[::-1]) == (0, COUNT)
    assert loop(loop.names[:1] * 9) == (0, 9)
    pairs = [name for place, name in enumerate(loop.names) if place % 10 < 2]
    assert loop(pairs)[1] <= len(pairs) + 15


def test_a_loop_holds_nothing_when_the_gpu_is_nearly_full(loop):
    assert loop(loop.names, free=100) == (0, COUNT)


def test_a_short_file_fails_only_the_tensors_that_it_cuts(tmp_path, monkeypatch):
    monkeypatch.setattr(loops, "_LEAST_AHEAD", 0)
    contents = write_safetensors(tmp_path / "f", {f"{i:03}": ("U8", [999]) for i in range(COUNT)})
    reader = loops.LoopReader(Checkpoint(tmp_path / "f"), Counting())
    with (tmp_path / "f").open("r+b") as file:
        file.truncate(file.seek(-5, io.SEEK_END))
    for index in range(COUNT - 1):
        assert reader.read(index)[0].tobytes() == contents[f"{index:03}"]
    with pytest.raises(OSError, match="shortened"):
        reader.read(COUNT - 1)


@needs_gpu
def test_a_loop_that_changes_streams_gets_each_streams_own_memory(tmp_path):
    contents = write_safetensors(tmp_path / "f", {f"{i:03}": ("U8", [MIB]) for i in range(COUNT)})
    side = torch.cuda.Stream()
    with safetensors.safe_open(tmp_path / "f", "pt", "cuda") as file:
        tensors = [file.get_tensor(name) for name in file.keys()[:9]]
        assert "read ahead" in file.report.reasons[-1]
        with torch.cuda.stream(side):
            tensors += [file.get_tensor(name) for name in file.keys()[9:]]
    assert list(map(bytes_of, tensors)) == list(contents.values())
    segments = torch.cuda.memory_snapshot()
    for tensor in tensors[9:]:
        (own,) = (s for s in segments if 0 <= tensor.data_ptr() - s["address"] < s["total_size"])
        assert own["stream"] == side.cuda_stream


def test_packed_tensors_have_their_own_storages_and_free_their_blocks(monkeypatch):
    released = []
    monkeypatch.setattr(packing, "_release", lambda _, block: released.append(block.nbytes))
    allocator = packing.PackingAllocator("cuda" if has_real_gpu() else "cpu")
    monkeypatch.setattr(allocator, "is_on_gpu", True)
    monkeypatch.setattr(allocator, "_cached_bytes", lambda: 0)
    specs = [("F32", (), 4), ("U8", (0,), 0), ("U8", (MIB + 1,), MIB + 1)]
    specs += [("BF16", (640, 640), 819200)] * 15
    tensors = allocator.allocate(specs)
    for number, tensor in enumerate(tensors):
        tensor.fill_(number)
    for number, (tensor, (_, shape, nbytes)) in enumerate(zip(tensors, specs, strict=True)):
        assert (tensor.shape, tensor.untyped_storage().nbytes()) == (shape, nbytes)
        assert (tensor == number).all()
    kept = torch.nn.Parameter(tensors[-1])
    del tensors, tensor
    gc.collect()
    assert released == [512 + 10 * 819200]
    del kept
    assert released[1:] == [5 * 819200]


@needs_gpu
def test_many_small_tensors_are_packed_and_outlast_another_streams_work(tmp_path):
    forms = {f"t{i}": ("I32", [204800]) for i in range(400)}
    contents = write_safetensors(tmp_path / "f", forms)
    gc.collect()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    tensors = safetensors.load_file(tmp_path / "f")
    assert torch.cuda.memory_reserved() - before < 1.03 * 400 * 819200
    assert {name: bytes_of(tensor) for name, tensor in tensors.items()} == contents
    headrace.torch.save(tensors["t7"], tmp_path / "one")
    assert (tmp_path / "one").stat().st_size < 830_000

    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        copy = tensors["t7"].clone()
    tensors["t7"].record_stream(side)
    del tensors
    reused = [torch.zeros(8 * MIB, dtype=torch.uint8, device="cuda") for _ in range(40)]
    torch.cuda.synchronize()
    assert bytes_of(copy) == contents["t7"]
    del reused

    own = safetensors.load_file(tmp_path / "f", pack_small=False)["t7"]
    assert own.untyped_storage().resizable()


def test_a_load_that_stands_in_for_a_mapping_does_not_pin_on_few_cores(tmp_path, cuda):
    size = 96 * MIB
    contents = write_safetensors(tmp_path / "f", {"a": ("U8", [size])})
    array = cuda.array(bytes(size))
    reads = [(0, array.address, size, 0, None)]
    with headrace.override(threads=1):
        ours = mapped.sight(tmp_path / "f").open()
        assert (
            ours.read(reads).routes == ours.submit(reads, []).result().routes == {"buffered": size}
        )
        assert array.tobytes() == contents["a"]
        assert "resident" in Checkpoint(tmp_path / "f").read(reads).routes
