"""The format itself, against the stock package and against broken files."""

import json
import random
import struct
import time

import numpy as np
import pytest
import safetensors as stock
import safetensors.numpy as stock_numpy
import safetensors.torch as stock_torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace
from checkpoints import (
    BITS,
    HTML_PAGE,
    LFS_POINTER,
    bytes_of,
    entry,
    frame,
    mutate,
    write_safetensors,
)
from headrace import safetensors

texts = st.text(st.characters(codec="utf-8"), max_size=8) | st.sampled_from(
    ['"\\/\n', "a\0b", "😀"]
)
shapes = st.lists(st.integers(0, 5), max_size=4)


@st.composite
def forms(draw, dtypes):
    dtype, shape = draw(st.sampled_from(dtypes)), draw(shapes)
    return dtype, [*shape, 4] if BITS[dtype] < 8 else shape


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("format")


@settings(max_examples=60)
@given(st.dictionaries(texts, forms(list(BITS)), max_size=8), st.integers(0, 7))
def test_any_valid_file_loads_whatever_its_alignment(folder, given_forms, padding):
    path = folder / "odd.safetensors"
    contents = write_safetensors(path, given_forms, padding=padding)
    assert {
        name: bytes(item["data"]) for name, item in stock.deserialize(path.read_bytes())
    } == contents
    for framework in ("torch", "numpy"):
        loaded = safetensors.load_file(path, "cpu", framework)
        assert {name: bytes_of(array) for name, array in loaded.items()} == contents
    assert all(array.flags.aligned and array.flags.owndata for array in loaded.values())
    with safetensors.safe_open(path, "np") as file:
        found = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
    assert {name: (it.get_dtype(), it.get_shape()) for name, it in found.items()} == given_forms


@settings(max_examples=60)
@given(
    st.dictionaries(texts, forms([name for name in BITS if BITS[name] != 6]), max_size=8),
    st.none() | st.dictionaries(texts, texts, max_size=3),
)
def test_each_package_reads_what_the_other_writes(folder, given_forms, metadata):
    contents = write_safetensors(folder / "source", given_forms)
    tensors = safetensors.load_file(folder / "source", "cpu")
    safetensors.save_file(tensors, folder / "ours", metadata, durable=False)
    seen = dict(stock.deserialize((folder / "ours").read_bytes()))
    assert {name: bytes(item["data"]) for name, item in seen.items()} == contents
    assert {name: (item["dtype"], item["shape"]) for name, item in seen.items()} == given_forms
    with stock.safe_open(folder / "ours", "pt") as file:
        assert file.metadata() == metadata

    stock_torch.save_file(tensors, folder / "theirs", metadata or None)
    with safetensors.safe_open(folder / "theirs", "pt") as file:
        assert file.metadata() == (metadata or None)
        again = file.get_tensors()
    assert {name: (t.dtype, t.shape, bytes_of(t)) for name, t in again.items()} == {
        name: (t.dtype, t.shape, contents[name]) for name, t in tensors.items()
    }
    if metadata is None:
        assert (folder / "ours").read_bytes() == (folder / "theirs").read_bytes()


def test_all_22_dtypes_have_the_stock_torch_types(tmp_path):
    contents = write_safetensors(tmp_path / "all", {name: (name, [3, 8]) for name in BITS})
    loaded = safetensors.load_file(tmp_path / "all", "cpu")
    assert len(loaded) == 22
    with stock.safe_open(tmp_path / "all", "pt") as file:
        for name, tensor in loaded.items():
            expected = (
                torch.empty(3, 6, dtype=torch.uint8) if BITS[name] == 6 else file.get_tensor(name)
            )
            assert (tensor.dtype, tensor.shape) == (expected.dtype, expected.shape)
            assert bytes_of(tensor) == contents[name]


def test_a_large_file_starts_its_data_on_a_block(tmp_path):
    array = np.random.default_rng(0).random(1 << 20)
    safetensors.save_file({"x": array}, tmp_path / "large")
    assert (tmp_path / "large").stat().st_size == 4096 + array.nbytes
    assert stock_numpy.load_file(tmp_path / "large")["x"].tobytes() == array.tobytes()


def test_what_the_reference_reader_tolerates_is_tolerated(tmp_path):
    header = b' \n{"__metadata__":null,"\\u00e9\\ud83d\\ude00":{"x":[{"y":-1.5e3}],"dtype":"U8",'
    (tmp_path / "f").write_bytes(frame(header + b'"shape":[],"data_offsets":[0,1]}}\n\t', b"\7"))
    assert safetensors.load_file(tmp_path / "f", framework="numpy") == {"é😀": 7}


ONE = entry("U8", [4], 0, 4)
GOOD = frame({"a": ONE}, b"abcd")
BROKEN = {
    "is empty": b"",
    "too short to give": b"\1\0\0",
    "header claims 60 bytes": GOOD[:20],
    "tensors need 4 bytes, and it has 3": GOOD[:-1],
    "1 stray bytes": GOOD + b"\0",
    "header is too large": struct.pack("<Q", 100_000_001) + b"{}",
    "claims 18446744073709551615 bytes": b"\xff" * 16,
    "Git LFS pointer": LFS_POINTER,
    "HTML page": HTML_PAGE,
    "XML document": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "ZIP archive": b"PK\3\4\0\0\10\10" + bytes(50),
    "a pickle": b"\x80\4\x95\x11\x22\x33\0\0\0\0\0.",
    "GGUF": b"GGUF\3\0\0\0" + bytes(30),
    "all zeros": bytes(5000),
    "JSON object was expected": frame(b"[]"),
    "byte 18: it ends too early": frame(b'{"a":{"dty'),
    "follows the closing brace": frame(b"{}\0"),
    "not UTF-8": frame(b'{"\xc0\x80":{}}'),
    "bad escape": frame(b'{"\\ud800x":{}}'),
    "nested more than 128": frame(b'{"a":{"x":' + b"[" * 100_000),
    "dtype 'F31' is unknown": frame({"a": ONE | {"dtype": "F31"}}, b"abcd"),
    "has no shape": frame({"a": {"dtype": "U8", "data_offsets": [0, 0]}}),
    "not negative": frame({"a": ONE | {"shape": [-4]}}, b"abcd"),
    "a whole number": frame({"a": ONE | {"shape": [4.0]}}, b"abcd"),
    "larger than 2\\^63-1": frame({"a": ONE | {"shape": [2**64 + 4]}}, b"abcd"),
    "overflows 64 bits": frame({"a": entry("U8", [2**32, 2**32], 0, 0)}),
    "over 64 dimensions": frame({"a": entry("U8", [1] * 65, 0, 1)}, b"a"),
    "whole number of bytes": frame({"a": entry("F4", [3], 0, 2)}, b"ab"),
    "need 8 bytes, but": frame({"a": ONE | {"dtype": "F16"}}, b"abcd"),
    "not a start and an end": frame({"a": entry("U8", [0], 4, 0)}),
    "overlaps": frame({"a": ONE, "b": ONE}, b"abcd"),
    "gap": frame({"a": entry("U8", [4], 1, 5)}, b"abcde"),
    "two tensors named 'a'": frame(
        b'{"a":%s,"a":%s}' % ((json.dumps(entry("U8", [0], 0, 0)).encode(),) * 2)
    ),
    "metadata is malformed": frame({"__metadata__": {"step": 1}}),
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_file_is_named_with_its_fault(tmp_path, words):
    path = tmp_path / "broken.safetensors"
    path.write_bytes(BROKEN[words])
    with pytest.raises(headrace.FormatError, match=words) as caught:
        safetensors.load_file(path, framework="numpy")
    assert isinstance(caught.value, ValueError)
    assert str(path) in str(caught.value)


def test_the_largest_hostile_header_is_refused_quickly(tmp_path):
    (tmp_path / "f").write_bytes(frame(b'{"a":{"x":[' + b"0," * 49_999_990))
    started = time.process_time()
    with pytest.raises(ValueError, match="ends too early"):
        safetensors.safe_open(tmp_path / "f", "np")
    assert time.process_time() - started < 5


def test_damaged_headers_get_the_same_verdict_as_from_the_stock_reader(tmp_path):
    header = {
        "__metadata__": {"k": "é\n"},
        "a": entry("F16", [2, 1], 0, 4),
        "b": entry("U8", [], 4, 5),
    }
    text = json.dumps(header).encode()
    tokens = [
        b'"',
        b"\\",
        b"\\u",
        b"{",
        b"}",
        b"[",
        b"]",
        b",",
        b":",
        b" ",
        b"0",
        b"1",
        b"-",
        b"null",
    ]
    generator = random.Random(5)
    accepted = 0
    for _ in range(4000):
        data = frame(mutate(text, generator, len(text), tokens), b"abcde")
        (tmp_path / "f").write_bytes(data)
        try:
            theirs = {name: bytes(item["data"]) for name, item in stock.deserialize(data)}
        except stock.SafetensorError:
            theirs = None
        try:
            loaded = safetensors.load_file(tmp_path / "f", framework="numpy")
        except headrace.FormatError as error:
            assert theirs is None or "twice" in str(error), data  # noqa: PT017
        else:
            assert {name: array.tobytes() for name, array in loaded.items()} == theirs, data
            accepted += 1
    assert accepted > 50


@pytest.mark.parametrize(
    ("tensors", "metadata", "error", "words"),
    [
        ({"__metadata__": np.zeros(1)}, None, ValueError, "__metadata__"),
        ({1: np.zeros(1)}, None, TypeError, "name must be a str"),
        ({"\ud800": np.zeros(1)}, None, ValueError, "not valid Unicode"),
        ({"a": [1]}, None, TypeError, "'a': a list is not an array"),
        ({"a": np.zeros(1, "O")}, None, ValueError, "no dtype for object"),
        ({"a": np.zeros(1, "c16")}, None, ValueError, "no dtype C128"),
        ({"a": np.ma.zeros(1)}, None, ValueError, "mask"),
        ({"a": torch.eye(2).to_sparse()}, None, ValueError, "sparse"),
        ({"a": torch.empty(2, device="meta")}, None, ValueError, "meta"),
        ({}, {"step": 1}, TypeError, "metadata for 'step' must be a str"),
        ([], None, TypeError, "must be a dict"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(tmp_path, tensors, metadata, error, words):
    with pytest.raises(error, match=words):
        safetensors.save_file(tensors, tmp_path / "f", metadata)
    assert not list(tmp_path.iterdir())


def test_views_are_saved_by_their_values(tmp_path):
    grid = np.arange(24, dtype="f4").reshape(4, 6)
    spiral = torch.tensor([1 + 2j, 3 - 4j])
    arrays = {"t": grid.T, "step": grid[::2, ::-1], "big": grid.astype(">f4"), "scalar": grid[1, 2]}
    tensors = {"torch": torch.from_numpy(grid).T.requires_grad_(), "conj": spiral.conj()}
    safetensors.save_file(arrays | tensors, tmp_path / "f")
    loaded = stock_numpy.load_file(tmp_path / "f")
    for name, array in (arrays | {"torch": grid.T, "conj": spiral.numpy().conj()}).items():
        assert loaded[name].shape == array.shape
        assert (loaded[name] == array).all()
