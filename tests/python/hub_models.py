"""Fixtures for the tests of hf:// URLs."""

import json
import os

import numpy as np
import pytest
import safetensors.numpy

import headrace.safetensors
from servers.hub import Hub

MODEL = "hf://org/model"
FILE = f"{MODEL}/data.bin"
INDEX = "model.safetensors.index.json"
SHARDS = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]


def hide_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "XDG_CACHE")):
            monkeypatch.delenv(name)


@pytest.fixture
def hub(small_requests, monkeypatch, blob):
    """The environment's hub, which has `blob` at FILE."""
    hide_settings(monkeypatch)
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.first_commit = hub.commit("org/model", {"data.bin": blob})
        yield hub


@pytest.fixture
def cache(tmp_path):
    """Where the hub's client has its cache, since `isolated` makes this the home."""
    return tmp_path / ".cache/huggingface/hub"


def sharded(value):
    """The files of a checkpoint with three shards, and its tensors' bytes."""
    tensors = {f"t{i}": np.arange(10_000 + i, dtype=np.int32) + value for i in range(3)}
    places = dict(zip(tensors, SHARDS, strict=True))
    files = {shard: safetensors.numpy.save({name: tensors[name]}) for name, shard in places.items()}
    files |= {INDEX: json.dumps({"weight_map": places}).encode(), "config.json": b"{}"}
    return files, {name: tensor.tobytes() for name, tensor in tensors.items()}


def load(url, **options):
    tensors = headrace.safetensors.load_file(url, "cpu", "numpy", **options)
    return {name: tensor.tobytes() for name, tensor in tensors.items()}


def read_with_report(url, **options):
    with headrace.open(url, **options) as file:
        content = bytearray(file.size)
        return content, file.read_into(content)


def read(url, **options):
    return read_with_report(url, **options)[0]
