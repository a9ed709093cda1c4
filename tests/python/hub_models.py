"""Checkpoints and reads for the tests of hf:// URLs."""

import json

import numpy as np
import safetensors.numpy

import headrace.safetensors

MODEL = "hf://org/model"
FILE = f"{MODEL}/data.bin"
INDEX = "model.safetensors.index.json"
SHARDS = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]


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
