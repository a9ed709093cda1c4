"""Times an unchanged PyTorch program's loads and saves, warm, alone and under `headrace run`.

Every result is checked against the stock call's. Prints Markdown tables, and writes the raw timings
to --out.
"""

import argparse
import contextlib
import dataclasses
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import contestants
import framework_inputs
from measure import Results, interleave, print_table, time_move
from rig import MIB, UNDER_HEADRACE, scratch_folder

_PROGRAM = Path(__file__).with_name("unchanged") / "frameworks.py"

# The program's call, and the file that it is given.
_LOADS = {
    "dense": ("from_pretrained", "dense"),
    "cast": ("from_pretrained with a cast", "dense"),
    "experts": ("from_pretrained", "experts"),
    "diffusers": ("diffusers", "flux"),
    "torch.load": ("torch.load", "layers.pt"),
    "load_file": ("load_file", "layers/model.safetensors"),
    "get_tensor": ("get_tensor", "layers/model.safetensors"),
}
# The program's call, and the one that loads what it wrote.
_SAVES = {"torch.save": "torch.load", "save_pretrained": "from_pretrained"}


class Comparison:
    def __init__(self, device: str, repeats: int, stack: contextlib.ExitStack) -> None:
        self.device = device
        self.repeats = repeats
        self.programs = {
            name: stack.enter_context(
                subprocess.Popen(
                    [*prefix, sys.executable, _PROGRAM, device],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | {"TQDM_DISABLE": "1"},
                    text=True,
                )
            )
            for name, prefix in {"Stock": (), "headrace run": UNDER_HEADRACE}.items()
        }

    def ask(self, who: str, call: str, source: Path, target: Path = Path()) -> Any:
        program = self.programs[who]
        assert program.stdout
        print(json.dumps([call, str(source), str(target)]), file=program.stdin, flush=True)
        return json.loads(program.stdout.readline())

    def link(self, nbytes: int) -> Callable[[], float]:
        """Gives a timer of that many bytes from pinned memory."""
        pinned = torch.empty(512 * MIB, dtype=torch.uint8, pin_memory=True).random_()
        buffer = pinned.to(self.device)

        def timer() -> float:
            start = time.perf_counter()
            for _ in range(4):
                buffer.copy_(pinned, non_blocking=True)
            torch.cuda.synchronize()
            return (time.perf_counter() - start) * nbytes / (4 * pinned.nbytes)

        return timer

    def load(self, call: str, source: Path) -> Results:
        nbytes = _size_of(source)
        answers: dict[str, list[Any]] = {name: [] for name in self.programs}

        def timer(who: str) -> Callable[[], float]:
            def load() -> float:
                answers[who].append(self.ask(who, call, source))
                return float(answers[who][-1]["seconds"])

            return load

        timers = {who: timer(who) for who in self.programs}
        # The first call imports the model's code.
        for load in timers.values():
            load()
        timers |= {"Link": self.link(nbytes)} if self.device != "cpu" else {}
        results = interleave(nbytes, timers, lambda _, timer: (timer(), 0), self.repeats)
        if len({each["checksum"] for own in answers.values() for each in own}) != 1:
            raise SystemExit(f"{call} gave wrong bytes")
        print_table(f"{call}, {source.name}, {nbytes / 1e9:.2f} GB", results)
        print()
        for who, own in answers.items():
            peak = max(each["peak"] for each in own) // MIB
            print(f"- {who}: first call {own[0]['seconds']:.3f} s, peak GPU memory {peak} MiB")
        return results

    def save(self, call: str, source: Path, folder: Path, is_disk: bool) -> Results:
        nbytes = _size_of(source)
        expected = self.ask("headrace run", "from_pretrained", source)["checksum"]
        target = folder / "saved"

        def save(who: str) -> float:
            seconds = self.ask(who, call, source, target)["seconds"]
            reader = "Stock" if who != "Stock" else "headrace run"
            if self.ask(reader, _SAVES[call], target)["checksum"] != expected:
                raise SystemExit(f"{call} wrote wrong bytes")
            return float(seconds)

        def raw() -> float:
            size = argparse.Namespace(size=nbytes // 4096 * 4096)
            with contestants.raw_disk(8, 4 * MIB, is_write=True)(target, size) as move:
                return time_move(move, 0)[0]

        def timer(who: str, _: object) -> tuple[float, float]:
            seconds = save(who) if who in self.programs else raw()
            shutil.rmtree(target) if target.is_dir() else target.unlink()
            os.sync()
            return seconds, 0

        field = dict.fromkeys([*self.programs, *(["Raw O_DIRECT, synced"] if is_disk else [])])
        results = interleave(nbytes, field, timer, self.repeats)
        print_table(f"{call} to {'the disk' if is_disk else 'tmpfs'}", results)
        return results


def _size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in framework_inputs.files_of(path))


def main() -> None:
    parts = [*_LOADS, *_SAVES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path(), help="where to put the models")
    parser.add_argument("--tmpfs", type=Path, default=Path("/dev/shm"), help="for saves")
    parser.add_argument("--out", type=Path, required=True, help="a JSON file for the timings")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divides each dimension")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    tables: dict[str, Results] = {}
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch_folder(arguments.dir))
        comparison = Comparison(arguments.device, arguments.repeats, stack)
        sources = {
            part: _LOADS[part][1] if part in _LOADS else "layers" for part in arguments.parts
        }
        models = {folder / Path(source).parts[0] for source in sources.values()}
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
            writes = [
                pool.submit(framework_inputs.write, path, arguments.device, arguments.shrink)
                for path in models
            ]
            for write in writes:
                write.result()
        print("host memory" if arguments.device == "cpu" else torch.cuda.get_device_name())
        for part, source in sources.items():
            if part in _LOADS:
                tables[part] = comparison.load(_LOADS[part][0], folder / source)
            else:
                tables[f"{part}, disk"] = comparison.save(part, folder / source, folder, True)
                with scratch_folder(arguments.tmpfs) as tmpfs:
                    tables[f"{part}, tmpfs"] = comparison.save(part, folder / source, tmpfs, False)
            arguments.out.write_text(json.dumps(tables, default=dataclasses.asdict, indent=1))


if __name__ == "__main__":
    main()
