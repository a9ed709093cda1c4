import os
import pickle
import random
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import headrace
from checkpoints import HTML_PAGE, LFS_POINTER, mutate, npy_frame
from headrace import npy

NUMBERS = "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905
numbers = st.builds(
    lambda code, order: np.dtype(order + code), st.sampled_from(NUMBERS), st.sampled_from("<>")
)
RECORDS = [
    np.dtype([("é", ">i2"), ("it's", "U3", (2, 2)), ("inner", [("a\\\n", "M8[ns]")])]),
    np.dtype([("a", "u1"), ("b", "f8")], align=True),
    np.dtype([(("title", "温度"), "f4")]),
]
others = st.sampled_from([*RECORDS, *map(np.dtype, ["S5", ">U2", "V3", "m8[25s]", "M8", "g", "G"])])


@st.composite
def samples(draw, dtypes, min_dims=0):
    dtype = draw(dtypes)
    shape = draw(arrays.array_shapes(min_dims=min_dims, max_dims=4, min_side=0, max_side=5))
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.random.default_rng(size).integers(0, 2 if dtype.kind == "b" else 256, size, "u1")
    return np.ndarray(shape, dtype, data, order=draw(st.sampled_from("CF")))


def outline(array):
    flat = array.T if array.flags.f_contiguous else array
    raw = np.ndarray(array.nbytes, "u1", flat).tobytes() if array.size else b""
    return array.dtype, array.shape, array.flags.c_contiguous, raw


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("npy") / "array.npy"


@given(samples(numbers | others), st.sampled_from([(1, 0), (2, 0), (3, 0)]))
def test_numpy_and_headrace_read_each_other(file, array, version):
    with file.open("wb") as stream:
        is_latin = "温" not in str(array.dtype)
        np.lib.format.write_array(stream, array, version if is_latin else (3, 0))
    assert outline(npy.load(file, framework="numpy")) == outline(np.load(file))
    npy.save(file, array, durable=False)
    assert outline(np.load(file)) == outline(array)


LEAVES = [*NUMBERS, "g", "G", "S0", "S3", "U0", "U2", "V0", "V5", "M8", "M8[D]", "m8[25ms]"]
NAMES = ["a", "", "é", "温", "it's", '"\\', "\n\0\x7f", "\ud800", "(1,)"]
TITLES = [*["t"] * 4, 7, -2.5e-30, 1j, True, b"\xff'", ("t", (1, None)), ()]


def random_dtype(generator, depth):
    """A record at the top, and below it records, subarrays and plain types in any order."""
    kind = generator.random()
    if depth and (depth > 4 or kind < 0.4):
        return np.dtype(generator.choice("<>") + generator.choice(LEAVES))
    if depth and kind < 0.8:
        base = random_dtype(generator, depth + 1)
        shape = tuple(generator.choices([0, 1, 2, 2, 3], k=generator.randint(1, 2)))
        return np.dtype((base, shape)) if base.itemsize else base
    fields = {"names": [], "formats": [], "offsets": [], "titles": [], "itemsize": 0}
    titles = generator.sample(TITLES, 1) if generator.random() < 0.3 else []
    for name in generator.sample(NAMES, generator.randint(0, 3)):
        fields["names"].append(name)
        fields["titles"].append(titles.pop() if titles else None)
        fields["formats"].append(random_dtype(generator, depth + 1))
        fields["offsets"].append(fields["itemsize"] + generator.choice([0, 0, 3]))
        fields["itemsize"] = fields["offsets"][-1] + fields["formats"][-1].itemsize
    fields["itemsize"] += generator.choice([0, 0, 2])
    return np.dtype(fields)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_any_record_that_numpy_writes_is_read_and_written_as_numpy_does(file):
    generator = random.Random(16)
    nested = 0
    for _ in range(600):
        dtype = random_dtype(generator, 0)
        data = generator.randbytes(6 * dtype.itemsize)
        array = np.ndarray((3, 2), dtype, data, order=generator.choice("CF"))
        np.save(file, array)
        theirs = np.load(file, max_header_size=1 << 20)
        ours = npy.load(file, framework="numpy")
        assert outline(ours)[:3] == outline(theirs)[:3], dtype
        assert values_of(ours) == values_of(theirs), dtype
        assert values_of(npy.gather(file, [2, 0], "cpu", "np")) == values_of(theirs[[2, 0]]), dtype
        npy.save(file, array, durable=False)
        again = np.load(file, max_header_size=1 << 20)
        assert (again.dtype, values_of(again)) == (theirs.dtype, values_of(theirs)), dtype
        nested += any(dtype[name].base.subdtype for name in dtype.names)
    assert nested > 50


def values_of(array):
    """Without the padding, which NumPy's own copies leave undefined."""
    if array.dtype.names is None:
        return array.shape, array.tobytes()
    return [values_of(array[name]) for name in array.dtype.names]


@given(samples(numbers))
def test_other_frameworks_get_native_numbers_and_keep_the_order(file, array):
    np.save(file, array)
    tensor = npy.load(file, "cpu")
    native = array if array.dtype.isnative else array.byteswap().view(array.dtype.newbyteorder())
    assert outline(tensor.numpy()) == outline(native)
    npy.save(file, tensor, durable=False)
    assert outline(np.load(file)) == outline(native)


@given(samples(numbers, min_dims=1), st.data(), st.sampled_from([list, np.array, torch.tensor]))
def test_a_gather_is_numpys_indexing(file, array, data, kind):
    np.save(file, array)
    count = len(array)
    rows = data.draw(st.lists(st.integers(-count, count - 1), max_size=9)) if count else []
    gathered = npy.gather(file, kind(rows), framework="numpy")
    expected = array[rows]
    assert (gathered.dtype, gathered.shape) == (expected.dtype, expected.shape)
    assert gathered.tobytes() == expected.tobytes()


def test_a_gather_reads_only_its_rows_and_refuses_others(file):
    table = np.random.default_rng(0).random((5000, 300)).astype(">f4")
    np.save(file, table)
    rows = np.random.default_rng(1).integers(0, 5000, 700, "u4")
    before = headrace.stats()["nbytes"]
    assert (npy.gather(file, rows, "cpu").numpy() == table[rows]).all()
    assert headrace.stats()["nbytes"] - before == 700 * 1200
    for bad in ([5000], [-5001], np.array([2**64 - 1], "u8")):
        with pytest.raises(IndexError, match=f"row {bad[0]} is outside"):
            npy.gather(file, bad, "cpu")
    for bad in ([1.0], [True], [torch.tensor(True)], np.ones(5000, bool), np.ones((1, 1), int)):
        with pytest.raises((TypeError, ValueError), match="the rows must"):
            npy.gather(file, bad, "cpu")


def test_long_and_old_headers(file):
    wide = np.ones(2, [(f"field{i}", "u1") for i in range(4000)])
    npy.save(file, wide)
    assert file.read_bytes()[6] == 2
    assert outline(np.load(file, max_header_size=1 << 20)) == outline(npy.load(file, "cpu", "np"))
    file.write_bytes(
        npy_frame(
            b'{"shape": (2L, 1L), "fortran_order": False, u"descr": "<i2"}\n', b"\1\0\2\0more"
        )
    )
    assert npy.load(file, "cpu").tolist() == [[1], [2]]
    large = np.random.default_rng(0).random((1100, 1000))[::2].T
    npy.save(file, large)
    assert (np.load(file, mmap_mode="r").offset, (np.load(file) == large).all()) == (4096, True)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_objects_are_neither_unpickled_nor_pickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    for array in (np.array([trap]), np.array([(1, trap)], "i4,O")):
        np.save(tmp_path / "f.npy", array)
        with pytest.raises(ValueError, match="holds Python objects"):
            npy.load(tmp_path / "f.npy", framework="numpy")
        with pytest.raises(ValueError, match="holds Python objects"):
            npy.save(tmp_path / "f.npy", array)
    (tmp_path / "f.npy").write_bytes(pickle.dumps(trap))
    with pytest.raises(ValueError, match="it is a pickle"):
        npy.load(tmp_path / "f.npy", framework="numpy")
    assert not trap.path.exists()


def test_types_that_would_be_lost_are_refused(file):
    for array in (torch.ones(2, dtype=torch.bfloat16), np.ones(2, ml_dtypes.bfloat16)):
        with pytest.raises(ValueError, match="npy has no dtype"):
            npy.save(file, array)
    np.save(file, np.array(["text"]))
    with pytest.raises(ValueError, match="only the framework numpy can hold '<U4'"):
        npy.load(file, "cpu")


def header(descr="'<i2'", order="False", shape="(2,)"):
    return f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}\n".encode()


BROKEN = {
    "is empty": b"",
    "Git LFS pointer": LFS_POINTER,
    "HTML page": HTML_PAGE,
    "numpy.savez": b"PK\3\4" + bytes(20),
    "a safetensors file": b"\2" + bytes(7) + b"{}",
    "lacks the magic": b"1,2,3\n",
    "version, 4.0": npy_frame(header(), version=4),
    "ends inside its header": npy_frame(header())[:30],
    "header is too large": b"\x93NUMPY\2\0\xff\xff\xff\xff{",
    "needs 4 bytes, and it has 3": npy_frame(header(), b"abc"),
    "has no shape": npy_frame(b"{'descr': '<i2', 'fortran_order': True}"),
    "once each": npy_frame(header(shape="(), 'shape': ()")),
    "True or False": npy_frame(header(order="1")),
    "must be a tuple": npy_frame(header(shape="(2)")),
    "not negative": npy_frame(header(shape="(-2,)")),
    "overflows": npy_frame(header(shape=f"({2**40}, {2**40})")),
    "dtype is unknown": npy_frame(header("'<i3'")),
    "string was expected": npy_frame(header("__import__('os').getpid()")),
    "nested more than 32": npy_frame(header("[('a', " * 5000)),
    "more than 32 deep": npy_frame(header("[('a', " + "(" * 5000)),
    "than 32 deep": npy_frame(header("[(" + "(" * 5000)),
    "bad shape": npy_frame(header(f"[('a', ('<f8', ({2**40}, {2**40})), (0,))]")),
    "Python objects": npy_frame(header("[('a', ('|O', (2,)), (2,))]")),
    "larger than 2 GiB": npy_frame(header("[('a', 'S99999', (99999,))]")),
    "descr is bad": npy_frame(header("'<M8[fortnight]'", shape="(0,)")),
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_file_is_named_with_its_fault(file, words):
    file.write_bytes(BROKEN[words])
    with pytest.raises(headrace.FormatError, match=words) as caught:
        npy.load(file, framework="numpy")
    assert str(file) in str(caught.value)


def test_a_damaged_header_is_refused_or_read_as_numpy_reads_it(file):
    record = "[('a', '>u2', (2,)), (('t', 'b'), '|S3'), ((1, 'c'), ('<i2', (3,)), (2,))]"
    seeds = [header(), header(record, "True", "(2, 3)")]
    tokens = [
        b"'",
        b'"',
        b"\\",
        b"(",
        b")",
        b"[",
        b"]",
        b",",
        b":",
        b" ",
        b"0",
        b"1",
        b"L",
        b"u",
        b"O",
    ]
    generator = random.Random(6)
    accepted = tolerated = 0
    for _ in range(4000):
        text = generator.choice(seeds)
        data = npy_frame(mutate(text, generator, len(text), tokens), generator.randbytes(999))
        file.write_bytes(data)
        with warnings.catch_warnings(action="ignore"):
            try:
                ours = npy.load(file, framework="numpy")
            except headrace.FormatError:
                continue
            try:
                theirs = np.load(file)
            except Exception:  # such as white space that Python's grammar does not allow
                tolerated += 1
                continue
        assert outline(ours) == outline(theirs), data
        accepted += 1
    assert accepted > 50 + 10 * tolerated
