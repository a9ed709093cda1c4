"""Checkpoints that tell which save they are from, and other processes that save them."""

import subprocess
import sys

import numpy as np

from driver import environment
from headrace import safetensors

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"


def model(step, size=200_000):
    return {f"w{i}": np.full(size + i, step * 10 + i, "i4") for i in range(6)}


def step_at(path):
    """Fails unless all of it is from one step."""
    loaded = safetensors.load_file(path, framework="numpy")
    step = int(loaded["w0"][0]) // 10
    assert loaded.keys() == model(0, 1).keys()
    assert all((array == step * 10 + int(name[1])).all() for name, array in loaded.items())
    return step


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def save(step, folder, is_sharded, function=safetensors.save_file, **options):
    """Into the folder, as one file or as three shards."""
    if is_sharded:
        return function(model(step, 9), folder, max_shard_size=110, **options)
    return function(model(step, 9), f"{str(folder).rstrip('/')}/{SINGLE}", **options)


def start_saver(step, folder, is_sharded, count=1):
    """It prints its last report."""
    call = f"saves.save({step}, {str(folder)!r}, {is_sharded}, durable=False)"
    # A shell's background job inherits SIGINT as ignored.
    start = "import saves, signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", f"{start}; print([{call} for _ in range({count})][-1])"]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, env=environment(False), text=True, **pipes)


def move_to_another_machine(folder):
    """Changes the part of each hidden name that tells where its process runs."""
    for path in folder.glob(".headrace-*"):
        parts = path.name.split("-")
        parts[2] = "0badc0de"
        path.rename(path.with_name("-".join(parts)))
