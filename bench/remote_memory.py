"""The host memory that Headrace takes to stream a large remote object through one buffer."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import headrace
from rig import KIB, Device


def _status_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * KIB


def _mark(piece: int) -> int:
    return piece % 255 + 1


def write_sparse_object(path: Path, piece_size: int, pieces: int) -> None:
    """Zeros, but for a mark at the start of each piece that shows a read from the wrong place."""
    with path.open("wb") as file:
        file.truncate(piece_size * pieces)
        for piece in range(pieces):
            file.seek(piece * piece_size)
            file.write(bytes([_mark(piece)]))


def _stream(url: str, piece_size: int, on_gpu: bool) -> dict[str, int]:
    device = Device(on_gpu)
    buffer, expected = device.empty(piece_size), device.empty(piece_size)
    # Rehearsed, so that the harness's own memory is there before the count starts.
    device.poison(buffer)
    expected.fill(0)
    device.check(expected, expected, "the harness")
    resident = _status_bytes("VmRSS")
    growth, staging = [], []
    with headrace.open(url) as file:
        for piece in range(file.size // piece_size):
            device.poison(buffer)
            Path("/proc/self/clear_refs").write_text("5")  # drops the last check from the peak
            file.read_into(buffer, piece * piece_size)
            growth.append(_status_bytes("VmHWM") - resident)
            staging.append(headrace.staging_in_use())
            expected[:1].fill(_mark(piece))
            device.check(buffer, expected, "headrace")
    return {
        "staging_size": int(headrace.settings()["staging_size"]),
        "staging_in_use": max(staging),
        "peak resident growth, first read": growth[0],
        "peak resident growth, all reads": max(growth),
    }


def stream_in_new_process(url: str, piece_size: int, on_gpu: bool) -> dict[str, int]:
    """The figures are in bytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_stream, url, piece_size, on_gpu).result()
