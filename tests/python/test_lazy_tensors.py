"""Lazy tensors behave as the mapped ones that they are made of, and read only what is copied."""

import contextlib
import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import save_file
from torch.utils._python_dispatch import TorchDispatchMode

import headrace
from headrace._tensors import lazy_reader
from headrace._tensors.checkpoint import Checkpoint
from headrace._tensors.lazy import LazyTensor
from headrace._tensors.lazy_reader import LazyReader

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
SHAPES = {"scalar": (), "row": (12,), "matrix": (6, 8), "experts": (4, 6, 8), "thin": (3, 1, 4)}
FLOATS = [torch.float16, torch.bfloat16, torch.float32]
LAYERS, EXPERTS = 40, 4


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda:0", marks=NO_GPU)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("lazy") / "small.safetensors"
    tensors = {
        name: torch.arange(1.0, math.prod(shape) + 1).view(shape) for name, shape in SHAPES.items()
    }
    save_file(tensors, path)
    return path


def mapped(path, name):
    with safe_open(path, "pt") as file:
        return file.get_tensor(name)


@contextlib.contextmanager
def both(path, name, device):
    """The tensor as a lazy one, and from a mapping of its own."""
    # So many ranks leave no room to read ahead, which makes the counts exact.
    with contextlib.closing(LazyReader([path], device, ranks=1 << 30)) as reader:
        lazy = reader.make_lazy(name, mapped(path, name))
        assert type(lazy) is LazyTensor
        yield lazy, mapped(path, name)


class Counter:
    def __init__(self):
        self._before = headrace.stats()["nbytes"]

    @property
    def nbytes(self):
        return headrace.stats()["nbytes"] - self._before


def assert_same(ours, theirs):
    assert (ours.dtype, ours.shape, ours.device) == (theirs.dtype, theirs.shape, theirs.device)
    ours, theirs = (
        each.detach().cpu().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)
        for each in (ours, theirs)
    )
    assert torch.equal(ours, theirs)


def copied(tensor, device, dtype=None):
    return torch.zeros(tensor.shape, dtype=dtype or tensor.dtype, device=device).copy_(tensor)


def draw_cut(draw, shape):
    """A function that makes a view which is always a selection."""
    cuts = [lambda t: t.unsqueeze(0), lambda t: t[..., None], lambda t: t.data, torch.squeeze]
    if shape:
        dim, other = (draw(st.integers(0, len(shape) - 1)) for _ in range(2))
        start = draw(st.integers(0, shape[dim] - 1))
        length, step = draw(st.integers(1, shape[dim] - start)), draw(st.integers(1, 3))
        cuts[:0] = [
            lambda t: t.narrow(dim, start, length),
            lambda t: t[(slice(None),) * dim + (slice(start, None, step),)],
            lambda t: t.select(dim, start),
            lambda t: t.unbind(dim)[start],
            lambda t: t.chunk(step, dim=dim)[-1],
            lambda t: t.split(length, dim)[0],
            lambda t: torch.split(t, [start, shape[dim] - start], dim)[1],
            lambda t: t.transpose(dim, other),
        ]
    return draw(st.sampled_from(cuts))


def draw_any_view(draw, shape):
    count = math.prod(shape)
    rows = draw(st.sampled_from([n for n in range(1, count + 1) if count % n == 0]))
    others = [
        lambda t: t.reshape(rows, -1),
        lambda t: t.flatten(),
        lambda t: t.expand(2, *shape),
        lambda t: t.contiguous().view(-1).view(torch.uint8),
    ]
    return draw(st.sampled_from(others)) if draw(st.booleans()) else draw_cut(draw, shape)


def targets(shape, dtype, device, layout):
    """Two equal tensors, and a view of each that has this shape."""
    for _ in range(2):
        if layout == "packed":
            base = torch.full((3, *shape), 99, dtype=dtype, device=device)
            yield base, base[1]
        else:
            base = torch.full((*shape, 2), 99, dtype=dtype, device=device)
            yield base, base[..., 1]


@settings(max_examples=100)
@given(data=st.data())
def test_a_copy_of_a_view_reads_just_that_view(file, device, data):
    draw = data.draw
    with both(file, draw(st.sampled_from(list(SHAPES))), device) as (lazy, real):
        counter = Counter()
        for _ in range(draw(st.integers(0, 4))):
            cut = draw_cut(draw, real.shape)
            lazy, real = cut(lazy), cut(real)
        assert (lazy.shape, lazy.stride(), lazy.device) == (real.shape, real.stride(), real.device)
        dtype, layout = draw(st.sampled_from(FLOATS)), draw(st.sampled_from(["packed", "gaps"]))
        (ours, our_view), (theirs, their_view) = targets(real.shape, dtype, device, layout)
        assert our_view.copy_(lazy) is our_view
        their_view.copy_(real)
        assert_same(ours, theirs)
        assert counter.nbytes == real.nbytes


@settings(max_examples=100)
@given(data=st.data())
def test_any_views_changes_and_copies_give_the_stock_values(file, device, data):
    draw = data.draw
    with both(file, draw(st.sampled_from(list(SHAPES))), device) as first:
        pairs = [first]
        for _ in range(draw(st.integers(1, 6))):
            lazy, real = pairs[-draw(st.integers(1, len(pairs)))]
            if draw(st.integers(0, 9)) == 9 and 0 not in real.stride():
                lazy.add_(1), real.add_(1)
            else:
                view = draw_any_view(draw, real.shape)
                # Such as a view as bytes of a single element whose stride is not 1.
                with contextlib.suppress(RuntimeError):
                    pairs.append((view(lazy), view(real)))
        for lazy, real in pairs:
            assert_same(copied(lazy, device), copied(real, device))


def through_a_parameter(tensor):
    parameter = torch.nn.Parameter(torch.empty(0), requires_grad=False)
    parameter.data = tensor
    parameter.data.mul_(2)
    return parameter


def unobserved(tensor):
    with torch._C.DisableTorchFunction():
        tensor.mul_(2)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t[2].neg_(),
        lambda t: t.data.mul_(2),
        lambda t: t.__setitem__((0, 1), 5),
        lambda t: t[0].copy_(t[1]),
        lambda t: t.__setitem__(0, t[1]),
        lambda t: torch.add(t, 1, out=t),
        lambda t: torch._foreach_mul_([t[0], t[1]], 3),
        lambda t: t.numpy().fill(3),
        lambda t: torch.from_dlpack(t).zero_(),
        lambda t: t.untyped_storage().fill_(1),
        lambda t: torch.nn.Parameter(t, requires_grad=False).mul_(2),
        lambda t: t.t_(),
        through_a_parameter,
        unobserved,
    ],
)
def test_a_change_reaches_the_views_that_were_made_before(file, device, change):
    with both(file, "matrix", device) as (lazy, real):
        ours, theirs = lazy[:, 1:4], real[:, 1:4]
        _kept = change(lazy), change(real)
        assert_same(copied(ours, device), copied(theirs, device))
        assert_same(copied(lazy, device), copied(real, device))


@pytest.mark.parametrize(
    "use",
    [
        lambda t: t * 2,
        lambda t: torch.cat([t[1], t[3]]),
        lambda t: t[torch.tensor([4, 0])],
        lambda t: t.t().contiguous(),
        lambda t: t.to(torch.int32),
        lambda t: t.to(t),
        lambda t: torch.tensor(t.tolist()),
        lambda t: torch.tensor(t[0, 0].item()),
        lambda t: torch.zeros(2, 6, 8).copy_(t),
        lambda t: torch.zeros(0, 8).copy_(t[:0]),
        lambda t: pickle.loads(pickle.dumps(t)),
        copy.deepcopy,
    ],
)
def test_any_other_use_gives_the_stock_result(file, device, use):
    with both(file, "matrix", device) as (lazy, real):
        assert_same(use(lazy), use(real))


def test_assigning_and_moving_are_reads_too(file, device):
    with both(file, "matrix", device) as (lazy, real):
        counter = Counter()
        target = torch.zeros(2, 8, device=device)
        target[1] = lazy[3]
        assert target.tolist() == [[0] * 8, real[3].tolist()]
        ours, theirs = (each[:2].t().to(device, torch.float16) for each in (lazy, real))
        assert_same(ours, theirs)
        assert ours.stride() == theirs.stride()
        assert counter.nbytes == 3 * real[0].nbytes


def test_a_packed_target_is_filled_in_place(file, device, monkeypatch):
    addresses = []
    read = Checkpoint.read
    monkeypatch.setattr(
        Checkpoint, "read", lambda self, reads: addresses.append(reads[0][1]) or read(self, reads)
    )
    with both(file, "matrix", device) as (lazy, _):
        target = torch.zeros(6, 4, device=device)
        version = target._version
        target.copy_(lazy[:, 4:])
        assert addresses == [target.data_ptr()]
        assert target._version > version


def test_a_large_copy_that_is_not_in_place_goes_by_pieces(file, device, monkeypatch):
    monkeypatch.setattr(lazy_reader, "_PIECE_SIZE", 40)
    with both(file, "experts", device) as (lazy, real):
        before = headrace.stats()
        assert_same(copied(lazy.mT, device), copied(real.mT, device))
        after = headrace.stats()
    assert after["nbytes"] - before["nbytes"] == real.nbytes
    assert after["operations"] - before["operations"] >= real.nbytes / 40


@pytest.mark.parametrize("stored", FLOATS, ids=str)
def test_casts_give_the_stock_bits_for_every_kind_of_number(tmp_path, device, stored):
    high = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int32)
    if stored == torch.float32:
        # With the ties of both 16-bit types, and their neighbours.
        low = torch.tensor([0, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001])
        every = (high[:, None] << 16 | low.int()).view(stored).flatten()
    else:
        every = high.short().view(stored)
    path = tmp_path / "numbers.safetensors"
    save_file({"numbers": every[~every.isnan()], "with NaN": every}, path)
    for name in ("numbers", "with NaN"):
        with both(path, name, device) as (lazy, real):
            for dtype in (*FLOATS, torch.float8_e4m3fn):
                assert_same(copied(lazy, device, dtype), copied(real, device, dtype))


def test_what_pytorch_refuses_is_still_refused(file, device):
    with both(file, "matrix", device) as (lazy, _):
        with pytest.raises(RuntimeError, match="must match"):
            torch.zeros(8, 6, device=device).copy_(lazy)
        with pytest.raises(RuntimeError, match="requires grad"):
            torch.zeros(6, 8, device=device, requires_grad=True).copy_(lazy)


def test_a_dispatch_mode_sees_the_copy(file, device):
    seen = []

    class Watching(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls):
            """Or it imports the compiler, which takes seconds."""
            return False

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    with both(file, "matrix", device) as (lazy, real):
        target = torch.zeros(6, 8, device=device)
        with Watching():
            target.copy_(lazy)
        assert seen == [torch.ops.aten.copy_.default]
        assert_same(target.cpu(), real)


def test_it_reads_under_inference_mode(file, device):
    with torch.inference_mode(), both(file, "matrix", device) as (lazy, real):
        counter = Counter()
        assert_same(copied(lazy.chunk(2)[1], device), copied(real[3:], device))
        assert counter.nbytes == real[3:].nbytes


def test_a_tensor_that_is_kept_ends_up_plain(file, device):
    with both(file, "matrix", device) as (lazy, real):
        kept = lazy[2:]
    assert (type(kept), vars(kept)) == (torch.Tensor, {})
    assert_same(kept, real[2:])


def test_a_tensor_that_may_not_be_the_files_stays_as_it_is(file, device):
    reader = LazyReader([file], device)
    matrix = mapped(file, "matrix")
    for name, tensor in [("absent", matrix), ("row", matrix), ("matrix", matrix * 2)]:
        assert reader.make_lazy(name, tensor) is tensor
    assert LazyReader([file, file], device).make_lazy("matrix", matrix) is matrix


# Reading ahead


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """A model in two files, whose layers have separate experts and fused ones."""
    folder = tmp_path_factory.mktemp("model")
    random = torch.Generator().manual_seed(0)
    shapes = {f"experts.{n}.weight": (16, 32) for n in range(EXPERTS)} | {"fused": (EXPERTS, 8, 32)}
    paths = [folder / "1.safetensors", folder / "2.safetensors"]
    for path, layers in zip(paths, torch.arange(LAYERS).chunk(2), strict=True):
        tensors = {
            f"layers.{layer}.{name}": torch.randn(shape, generator=random)
            for layer in layers.tolist()
            for name, shape in shapes.items()
        }
        save_file(tensors, path)
    return paths


def everything(layer, name, tensor):
    return [tensor]


def right_halves(layer, name, tensor):
    return [each.chunk(2, -1)[1] for each in (tensor.unbind() if "fused" in name else [tensor])]


def own_experts(layer, name, tensor):
    if "fused" in name:
        return tensor.unbind()[2:]
    return [tensor] if int(name.split(".")[3]) >= 2 else []


def own_layers(layer, name, tensor):
    return [tensor] if 3 <= layer < 9 else []


def never_the_same(layer, name, tensor):
    return [tensor[..., layer : layer + 16]]


def load(shards, device, ranks, wanted, order=iter, apply=map):
    """Checks each copy, and returns the bytes that were asked for."""

    def copy_parts(item):
        name, lazy, real = item
        ours, theirs = (wanted(int(name.split(".")[1]), name, each) for each in (lazy, real))
        for our_part, their_part in zip(ours, theirs, strict=True):
            assert torch.equal(copied(our_part, device).cpu(), their_part)
        return sum(part.nbytes for part in theirs)

    def weights():
        for path in shards:
            with safe_open(path, "pt") as file, safe_open(path, "pt") as again:
                for name in sorted(file.keys()):
                    yield (
                        name,
                        reader.make_lazy(name, file.get_tensor(name)),
                        again.get_tensor(name),
                    )

    with contextlib.closing(LazyReader(shards, device, ranks)) as reader:
        return sum(apply(copy_parts, order(weights())))


@pytest.fixture
def waited_for(monkeypatch):
    """The sizes of the reads that were not made ahead."""
    sizes = []
    read = Checkpoint.read
    monkeypatch.setattr(
        Checkpoint, "read", lambda self, reads: sizes.append(reads[0][2]) or read(self, reads)
    )
    return sizes


@pytest.mark.parametrize(
    ("ranks", "wanted"), [(1, everything), (2, right_halves), (2, own_experts)]
)
def test_after_the_first_layer_all_is_read_ahead(shards, device, waited_for, ranks, wanted):
    counter = Counter()
    asked = load(shards, device, ranks, wanted)
    assert counter.nbytes == asked
    assert sum(waited_for) <= asked / LAYERS


@pytest.mark.parametrize("wanted", [own_layers, never_the_same, right_halves])
@pytest.mark.parametrize("ranks", [1, 2])
def test_wrong_guesses_cost_little_and_change_nothing(shards, device, ranks, wanted):
    counter = Counter()
    asked = load(shards, device, ranks, wanted)
    total = sum(path.stat().st_size for path in shards)
    assert asked <= counter.nbytes <= asked * 13 / 12 + total / ranks / 20


def test_any_order_and_any_thread_get_the_right_bytes(shards, device):
    for order in (list, lambda weights: reversed(list(weights))):
        with ThreadPoolExecutor(4) as pool:
            counter = Counter()
            asked = load(shards, device, 2, right_halves, order, pool.map)
            assert asked <= counter.nbytes <= 1.15 * asked


def test_a_file_that_shrinks_is_an_error(tmp_path, device):
    path = tmp_path / "cut.safetensors"
    save_file({"weight": torch.ones(4096)}, path)
    with both(path, "weight", device) as (lazy, _):
        path.write_bytes(b"")
        with pytest.raises((OSError, headrace.FormatError), match=r"cut\.safetensors"):
            copied(lazy, device)


def test_a_file_that_is_replaced_before_it_is_mapped_is_not_read(tmp_path, device):
    path, newer = tmp_path / "model.safetensors", tmp_path / "newer.safetensors"
    save_file({"weight": torch.zeros(4096)}, path)
    save_file({"weight": torch.ones(4096)}, newer)
    with contextlib.closing(LazyReader([path], device)) as reader:
        newer.replace(path)
        assert copied(reader.make_lazy("weight", mapped(path, "weight")), device).all()


def test_a_guess_that_fails_is_read_again(shards, device, monkeypatch):
    def fail(self):
        wait(self)
        raise OSError("a part that nobody wants cannot be read")

    wait = headrace.Request.result
    monkeypatch.setattr(headrace.Request, "result", fail)
    load(shards, device, 1, own_layers)
