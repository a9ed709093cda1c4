"""Times Headrace's default cold read beside plain buffered reads and the stock safetensors loader.

It does so in --dir, and with --fuse also on a FUSE mount over that folder whose every request is
late. Every result is checked against the file's bytes.
"""

import argparse
import contextlib
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import headrace
from headrace.safetensors import safe_open
from measure import interleave, print_table, time_move
from rig import KIB, MIB, Device, evict, scratch_folder, write_random_file

_TENSOR_SIZE = 8 * MIB


@contextlib.contextmanager
def _mount(program: Path, folder: Path, latency_ms: float) -> Iterator[Path]:
    with scratch_folder(folder.parent) as point:
        options = f"-olatency_us={round(latency_ms * 1000)},attribute_ms=1000"
        command: list[str | Path] = [program.resolve(), folder.resolve(), point.resolve(), options]
        # It unmounts when its input is closed.
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            if process.stdout is None or process.stdout.readline() != b"mounted\n":
                raise SystemExit("FUSE cannot be mounted here")
            yield point


def _read_plainly(path: Path, buffer: Any, step: int) -> None:
    with path.open("rb", buffering=0) as file:
        at = 0
        while count := file.readinto(buffer[at : at + step]):
            at += count


def _read(path: Path, buffer: Any) -> None:
    with headrace.open(path) as file:
        file.read_into(buffer)


def _load(path: Path) -> dict[str, Any]:
    with safe_open(path, "np") as file:
        return {name: file.get_tensor(name) for name in file.offset_keys()}


def _compare_reads(title: str, path: Path, expected: Any, gpu: Device | None, repeats: int) -> None:
    host = Device(on_gpu=False)
    field: dict[str, tuple[Device, Callable[[Any], None]]] = {
        "Headrace": (host, lambda buffer: _read(path, buffer)),
        "One plain read": (host, lambda buffer: _read_plainly(path, buffer, expected.size)),
        "Plain reads of 128 KiB": (host, lambda buffer: _read_plainly(path, buffer, 128 * KIB)),
    }
    if gpu is not None:
        field["Headrace, into the GPU"] = (gpu, lambda buffer: _read(path, buffer))
    buffers = {device: device.empty(expected.size) for device, _ in field.values()}

    def timer(name: str, entry: tuple[Device, Callable[[Any], None]]) -> tuple[float, float]:
        device, read = entry
        device.poison(buffers[device])
        evict(path)
        timing = time_move(lambda: read(buffers[device]), 0)
        device.check(buffers[device], device.arrays.asarray(expected), name)
        return timing

    print_table(f"A cold read {title}", interleave(expected.size, field, timer, repeats))


def _compare_loads(title: str, path: Path, expected: Any, repeats: int) -> None:
    def timer(name: str, load: Callable[[Path], dict[str, Any]]) -> tuple[float, float]:
        tensors: dict[str, Any] = {}
        evict(path)
        timing = time_move(lambda: tensors.update(load(path)), 0)
        joined = np.concatenate([tensors[key] for key in sorted(tensors)])
        Device(on_gpu=False).check(joined, expected, name)
        return timing

    field: dict[str, Callable[[Path], dict[str, Any]]] = {
        "Headrace": _load,
        "safetensors": safetensors.numpy.load_file,
    }
    print_table(f"A cold load {title}", interleave(expected.size, field, timer, repeats))


def _write_files(folder: Path, size: int) -> Any:
    write_random_file(folder / "random.bin", size)
    data = np.fromfile(folder / "random.bin", "u1")
    tensors = {f"{at:016}": data[at : at + _TENSOR_SIZE] for at in range(0, size, _TENSOR_SIZE)}
    headrace.safetensors.save_file(tensors, folder / "model.safetensors")
    return data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path(), help="where to put the test files")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--mib", type=int, default=4096)
    parser.add_argument("--fuse", type=Path, help="the tests' program fuse_double")
    parser.add_argument("--fuse-mib", type=int, default=256)
    parser.add_argument("--latency-ms", type=float, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    gpu = Device(on_gpu=True) if arguments.device == "cuda" else None

    def compare(title: str, folder: Path, expected: Any) -> None:
        _compare_reads(title, folder / "random.bin", expected, gpu, arguments.repeats)
        _compare_loads(title, folder / "model.safetensors", expected, arguments.repeats)

    with scratch_folder(arguments.dir) as folder:
        compare(f"of {arguments.mib} MiB", folder, _write_files(folder, arguments.mib * MIB))
        if arguments.fuse is not None:
            expected = _write_files(folder, arguments.fuse_mib * MIB)
            with _mount(arguments.fuse, folder, arguments.latency_ms) as mounted:
                title = f"of {arguments.fuse_mib} MiB on FUSE with {arguments.latency_ms:g} ms"
                compare(title, mounted, expected)


if __name__ == "__main__":
    main()
