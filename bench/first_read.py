"""Run as a new process: times its first read, and measures what Headrace holds afterwards.

Usage: first_read.py FILE SIZE cuda|cpu. Prints one JSON object.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import headrace
from rig import MIB, Device

_IDLE_SECONDS = 0.5
_PIECE = 256 * MIB


def _free_gpu_memory(device: Device) -> int:
    return int(device.arrays.cuda.runtime.memGetInfo()[0]) if device.on_gpu else 0


def _resident_memory() -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) * 1024


def _worker_cpu_seconds() -> float:
    tasks = Path("/proc/self/task").iterdir()
    ours = [task for task in tasks if (task / "comm").read_text().startswith("headrace")]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in ours) / 1e9


def _time_link(device: Device, buffer: Any) -> float:
    """What copies from pinned memory take to fill the buffer."""
    import cupyx

    pinned = cupyx.empty_pinned(min(buffer.size, _PIECE), "u1")
    pinned[:] = buffer[: pinned.size].get()
    start = time.perf_counter()
    for at in range(0, buffer.size, _PIECE):
        part = buffer[at : at + _PIECE]
        part.data.copy_from_host_async(pinned.ctypes.data, part.size)
    device.wait()
    return time.perf_counter() - start


def main() -> None:
    path, size, device = Path(sys.argv[1]), int(sys.argv[2]), Device(sys.argv[3] == "cuda")
    buffer = device.empty(size)
    device.poison(buffer)
    gpu_before, resident_before = _free_gpu_memory(device), _resident_memory()

    start = time.perf_counter()
    with headrace.open(path) as file:
        report = file.read_into(buffer)
    seconds = time.perf_counter() - start

    facts = {
        "nbytes": report.nbytes,
        "seconds": seconds,
        "routes": report.routes,
        "staging_bytes": headrace.staging_in_use(),
        "extra_resident_bytes": _resident_memory() - resident_before,
        "extra_gpu_bytes": gpu_before - _free_gpu_memory(device),
    }
    time.sleep(0.01)
    busy = _worker_cpu_seconds()
    time.sleep(_IDLE_SECONDS)
    facts["idle_cpu_seconds"] = _worker_cpu_seconds() - busy

    mapped = np.memmap(path, "u1", "r", shape=size)
    for at in range(0, size, _PIECE):
        expected = device.arrays.asarray(mapped[at : at + _PIECE])
        device.check(buffer[at : at + _PIECE], expected, "the first read")
    facts["link_seconds"] = _time_link(device, buffer) if device.on_gpu else None
    print(json.dumps(facts))


if __name__ == "__main__":
    main()
