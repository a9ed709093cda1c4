"""Saves that stand in for another library's: the same bytes, in the same place."""

import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy as stock_numpy
import safetensors.torch as stock_torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import safetensors
from headrace._errors import Declined
from headrace._tensors.saving import LEAST_PADDING, NO_SYNC, ONE_FILE, Save, stock_destination
from saves import INDEX, SINGLE, files_in, model

DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.float4_e2m1fn_x2, torch.float8_e8m0fnu),
    *(torch.float8_e5m2, torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
    *(torch.int16, torch.uint16, torch.float16, torch.bfloat16, torch.int32, torch.uint32),
    *(torch.float32, torch.complex64, torch.float64, torch.int64, torch.uint64),
)
TEXT = st.text('\0\x01\x1f\x7f\n"\\/ab.é\u2028\uffff😀', max_size=4)


def save_as_stock(tensors, path, metadata=None):
    return Save.of_safetensors(tensors, path, metadata, ONE_FILE | LEAST_PADDING | NO_SYNC).run()


def random_tensor(dtype, length):
    values = torch.randint(2 if dtype is torch.bool else 256, (length * 8 + 8,), dtype=torch.uint8)
    return values.view(dtype)[:length]


@settings(max_examples=100, deadline=None)
@given(
    st.dictionaries(TEXT, st.tuples(st.sampled_from(DTYPES), st.integers(0, 9)), min_size=1),
    st.none() | st.dictionaries(TEXT, TEXT, max_size=1),
)
def test_the_file_is_the_stock_one(tmp_path_factory, forms, metadata):
    ours, theirs = (tmp_path_factory.getbasetemp() / name for name in ("ours", "theirs"))
    tensors = {name: random_tensor(*form) for name, form in forms.items()}
    save_as_stock(tensors, ours, metadata)
    stock_torch.save_file(tensors, theirs, metadata)
    assert ours.read_bytes() == theirs.read_bytes()


def test_every_dtype_has_its_stock_place(tmp_path):
    tensors = {str(dtype): random_tensor(dtype, 3) for dtype in DTYPES}
    save_as_stock(tensors, tmp_path / "ours")
    stock_torch.save_file(tensors, tmp_path / "theirs")
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()


def test_only_the_edges_of_unaligned_data_pass_through_the_page_cache(tmp_path):
    tensors = model(1, 400_001)
    if "odirect" not in safetensors.save_file(tensors, tmp_path / "padded").routes:
        pytest.skip("this file system has no O_DIRECT")
    report = save_as_stock(tensors, tmp_path / "ours")
    stock_numpy.save_file(tensors, tmp_path / "theirs")
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
    assert report.routes["buffered"] < 2 * os.sysconf("SC_PAGE_SIZE")


def test_one_file_is_one_file_whatever_its_name_and_its_neighbours(tmp_path):
    safetensors.save_file(model(1, 9), tmp_path, max_shard_size=110)
    before = files_in(tmp_path)
    for name in (SINGLE, "a.json", INDEX):
        save_as_stock({"a": np.arange(3)}, tmp_path / name)
        assert stock_numpy.load_file(tmp_path / name)["a"].tolist() == [0, 1, 2]
    assert files_in(tmp_path) == sorted([*before, SINGLE, "a.json"])
    with pytest.raises(IsADirectoryError):
        save_as_stock({}, tmp_path)
    with pytest.raises(ValueError, match="contradict"):
        Save.of_safetensors({}, tmp_path / "b", None, ONE_FILE, 100).run()


@pytest.mark.parametrize("exists", [False, True])
def test_links_lead_where_an_open_would(tmp_path, monkeypatch, exists):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deep" / "er").mkdir(parents=True)
    Path("folder").symlink_to("deep/er")
    Path("folder/second").symlink_to("../real")
    Path("first").symlink_to("folder/second")
    if exists:
        (tmp_path / "first").write_bytes(b"old")
    save_as_stock({}, stock_destination(b"first"))
    assert Path("first").is_symlink()
    assert stock_numpy.load_file("deep/real") == {}


def test_what_cannot_be_replaced_is_declined(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    Path("loop").symlink_to("loop")
    Path("astray").symlink_to("missing/file")
    Path("s3:/bucket").mkdir(parents=True)
    (tmp_path / "one").touch()
    os.link("one", "two")
    with Path("open").open("wb") as file:
        Path("stdout").symlink_to(f"/dev/fd/{file.fileno()}")
        reasons = {
            "regular file": ["pipe", "/dev/null", "."],
            "descriptor": ["stdout", f"/proc/self/fd/{file.fileno()}"],
            "be followed": ["loop", "one/file", "a\0b", "n" * 300],
            "folder that exists": ["missing/file", "astray", "", "new/", "oss://bucket/file"],
            "URL": ["s3://bucket/file"],
            "hard links": ["two"],
        }
        for reason, names in reasons.items():
            for name in names:
                with pytest.raises(Declined, match=reason):
                    stock_destination(name)


def test_what_the_user_may_not_write_is_declined(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o777)
    (tmp_path / "closed").mkdir(0o555)
    (tmp_path / "box").mkdir()
    (tmp_path / "box").chmod(0o333)
    (tmp_path / "kept").touch(0o444)
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        assert stock_destination("new") == "new"
        reasons = {"closed/new": "be created", "box/new": "be listed", "kept": "be written"}
        for name, reason in reasons.items():
            with pytest.raises(Declined, match=reason):
                stock_destination(name)
    finally:
        os.seteuid(user)
