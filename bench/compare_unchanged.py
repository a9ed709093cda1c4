"""Times programs that were written for KvikIO and cuFile, alone and under `headrace run`.

It needs a GPU. Prints Markdown tables, and writes the raw timings to --out.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import contestants
from measure import interleave, print_table, time_move
from rig import HEADRACE, MIB, UNDER_HEADRACE, Device, scratch_folder, write_random_file

_PROGRAMS = Path(__file__).with_name("unchanged")
_THREADS = f"KVIKIO_NTHREADS={len(os.sched_getaffinity(0))}"

_FIELD = {
    "KvikIO script": ((), "kvikio_read.py"),
    f"KvikIO script, {_THREADS}": (("env", _THREADS), "kvikio_read.py"),
    "KvikIO script, headrace run": (UNDER_HEADRACE, "kvikio_read.py"),
    "torch.cuda.gds": ((), "torch_gds.py"),
    "torch.cuda.gds, headrace run": (UNDER_HEADRACE, "torch_gds.py"),
}


class Program:
    """A running one, which reads the file each time that it is asked to."""

    def __init__(self, prefix: tuple[str, ...], script: str, path: Path, checksum: int) -> None:
        self.checksum = checksum
        self.errors = path.with_name("errors.txt")
        self.started = time.perf_counter()
        with self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, _PROGRAMS.absolute() / script, path.absolute()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=path.parent,
                bufsize=0,
            )

    def read(self) -> float:
        """Returns its own count of the seconds. Raises ChildProcessError if it has failed."""
        assert self.process.stdin
        assert self.process.stdout
        self.process.stdin.write(b"\n")
        answer = self.process.stdout.readline().split()
        if not answer:
            raise ChildProcessError(self.errors.read_text().strip().rpartition("\n")[2])
        if int(answer[1]) != self.checksum:
            raise SystemExit(f"{self.process.args!r} gave wrong bytes")
        return float(answer[0])


def _compare(device: Device, path: Path, repeats: int, stack: contextlib.ExitStack) -> object:
    expected = device.upload(path)
    words = expected.view("int64")
    checksum = int((words * device.arrays.arange(1, 2 * words.size, 2)).sum())
    copy = stack.enter_context(
        contestants.link(device, expected)(path, device.empty(expected.size))
    )
    timers: dict[str, Callable[[], float]] = {"Link (pinned copy)": lambda: time_move(copy, 0)[0]}
    programs, firsts = {}, {}
    print("\n| | First read, s | From the start to its check, s |\n|---|---|---|")
    for name, (prefix, script) in _FIELD.items():
        program = Program(prefix, script, path, checksum)
        stack.enter_context(program.process)
        try:
            firsts[name] = program.read(), time.perf_counter() - program.started
        except ChildProcessError as error:
            print(f"| {name} | fails: {error} | |")
            continue
        print(f"| {name} | {firsts[name][0]:.3f} | {firsts[name][1]:.2f} |")
        programs[name], timers[name] = program, program.read
    results = interleave(expected.size, timers, lambda _, timer: (timer(), 0), repeats)
    print_table(f"Open, read {expected.size // MIB} MiB from the page cache, and close", results)
    for name, program in programs.items():
        if _FIELD[name][0] == UNDER_HEADRACE:
            print(f"\n### headrace stats: {name}\n", flush=True)
            subprocess.run([HEADRACE, "stats", str(program.process.pid)], check=True)
    return {"Machine": device.name, "First reads": firsts, "Reads": results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path(), help="where to put the test file")
    parser.add_argument("--out", type=Path, required=True, help="the file for the timings")
    parser.add_argument("--mib", type=int, default=4096, help="the size of the file")
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()
    device = Device(on_gpu=True)
    print(device.name)
    with scratch_folder(arguments.dir) as folder, contextlib.ExitStack() as stack:
        write_random_file(folder / "data.bin", arguments.mib * MIB)
        raw = _compare(device, folder / "data.bin", arguments.repeats, stack)
    arguments.out.write_text(json.dumps(raw, default=dataclasses.asdict, indent=1))


if __name__ == "__main__":
    main()
