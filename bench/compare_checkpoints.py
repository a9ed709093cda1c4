"""Loads and saves checkpoints with Headrace and its peers, and checks everyone's bytes.

Prints Markdown tables, and writes the raw timings to --out.
"""

import argparse
import dataclasses
import functools
import gc
import importlib.metadata
import json
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch as stock
import torch

import baton
import contestants
import headrace
import loaders
import models
from headrace import safetensors
from loaders import Loader
from measure import Results, interleave, print_table
from models import Model
from rig import MIB, scratch_folder

_PARTS = ("warm", "save", "memory", "cold", "many")
_LINK_SAMPLE = 1 << 30
_Value = TypeVar("_Value")


def _status_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _wait_for_quiet() -> None:
    """Some loaders clean up on threads of their own, which would slow whoever comes next."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.on_gpu = arguments.device == "cuda"
        self.device = "cuda:0" if self.on_gpu else "cpu"
        self.repeats: int = arguments.repeats
        self.peers = {} if arguments.alone else loaders.peers(self.on_gpu)
        self.tables: dict[str, Any] = {}
        self.pinned = torch.empty(
            _LINK_SAMPLE if self.on_gpu else MIB, dtype=torch.uint8, pin_memory=self.on_gpu
        ).random_()
        self.far_end = torch.empty_like(self.pinned, device=self.device)

    def timed(self, work: Callable[[], _Value]) -> tuple[_Value, tuple[float, float]]:
        """Its result, and the wall and CPU seconds until the GPU has finished too."""
        finish: Callable[[], None] = torch.cuda.synchronize if self.on_gpu else lambda: None
        finish()
        _wait_for_quiet()
        start, cpu_start = time.perf_counter(), time.process_time()
        result = work()
        finish()
        return result, (time.perf_counter() - start, time.process_time() - cpu_start)

    def link(self, nbytes: int, to_host: bool = False) -> tuple[float, float]:
        """What plain copies between pinned memory and the GPU take for that many bytes."""
        ends = (self.pinned, self.far_end) if to_host else (self.far_end, self.pinned)
        seconds, cpu = self.timed(
            lambda: [ends[0].copy_(ends[1], non_blocking=True) for _ in range(4)]
        )[1]
        scale = nbytes / (4 * len(self.pinned))
        return seconds * scale, cpu * scale

    def load(
        self, model: Model, name: str, loader: Loader | None, state: str
    ) -> tuple[float, float]:
        """`state` is "cold", "warm", or "reused" where PyTorch has the memory in its cache too."""
        gc.collect()
        torch.cuda.empty_cache()
        if loader is None:
            self.link(model.nbytes)  # untimed, so that nobody's clean-up lowers the ceiling
            return self.link(model.nbytes)
        if state == "cold":
            model.make_cold()
        elif state == "reused":
            for tensor in loader(str(model.path), self.device).values():
                tensor.zero_()
        tensors, timing = self.timed(lambda: loader(str(model.path), self.device))
        model.check_and_spoil(tensors, name)
        return timing

    def best(self, model: Model, tunings: dict[str, Loader], state: str) -> str:
        times = {name: self.load(model, name, loader, state)[0] for name, loader in tunings.items()}
        print(
            "tried:",
            {name: round(model.nbytes / seconds / 1e9, 1) for name, seconds in times.items()},
        )
        return min(times, key=times.__getitem__)

    def compare(
        self, title: str, model: Model, field: dict[str, Loader | None], state: str
    ) -> None:
        def timer(name: str, loader: Loader | None) -> tuple[float, float]:
            return self.load(model, name, loader, "reused" if "reused" in name else state)

        self.show(title, interleave(model.nbytes, field, timer, self.repeats))

    def show(self, title: str, results: Results) -> None:
        self.tables[title] = {name: dataclasses.asdict(result) for name, result in results.items()}
        print_table(title, results)

    def warm(self, model: Model) -> dict[str, Loader | None]:
        """Returns the tuned peers."""
        first = self.load(model, "headrace", loaders.with_headrace, "warm")[0]
        print(f"The process's first load: {model.nbytes / first / 1e9:.1f} GB/s")
        field: dict[str, Loader | None] = {"headrace": loaders.with_headrace, "link": None}
        field["headrace, a call for each"] = loaders.with_headrace_singly
        tuned: dict[str, Loader | None] = {}
        for peer, (default, tunings) in self.peers.items():
            self.load(model, peer, default, "warm")  # imports it, and pins its memory
            field[peer] = default
            name = self.best(model, tunings, "warm")
            tuned[f"{peer} {name}"] = tunings[name]
        self.compare("Warm load, 90 tensors", model, field | tuned, "warm")
        return tuned

    def cold(self, model: Model) -> None:
        field: dict[str, Loader | None] = {
            "headrace": loaders.with_headrace,
            "headrace cache=bypass": functools.partial(loaders.with_headrace, cache="bypass"),
        }
        for peer, (default, tunings) in self.peers.items():
            name = self.best(model, tunings, "cold")
            field |= {peer: default, f"{peer} {name}": tunings[name]}
        self.compare("Cold load", model, field, "cold")

    def save(self, model: Model) -> None:
        tensors, target = model.tensors(), model.path.with_name("saved.safetensors")
        checked = set()

        def stock_with_sync() -> None:
            stock.save_file(tensors, target)
            with target.open("rb") as file:
                os.fsync(file.fileno())

        def raw(shape: tuple[int, int]) -> tuple[float, float]:
            size = argparse.Namespace(size=model.nbytes // 4096 * 4096)
            with contestants.raw_disk(*shape, is_write=True)(target, size) as move:
                return self.timed(move)[1]

        def held_up() -> tuple[float, float]:
            request, timing = self.timed(lambda: safetensors.submit_save(tensors, target))
            request.result()
            return timing

        def timer(name: str, work: Callable[[], tuple[float, float]]) -> tuple[float, float]:
            timing = work()
            if target.exists() and not name.startswith("raw") and name not in checked:
                checked.add(name)
                model.check_and_spoil(stock.load_file(target), name)
            target.unlink(missing_ok=True)
            return timing

        shape = min(
            contestants.RAW_SHAPES, key=lambda each: timer("raw", functools.partial(raw, each))[0]
        )
        field = {
            "headrace": lambda: self.timed(lambda: safetensors.save_file(tensors, target))[1],
            f"raw, {shape[0]} threads of {shape[1] // MIB} MiB": lambda: raw(shape),
        }
        if self.peers:
            field["safetensors, then fsync"] = lambda: self.timed(stock_with_sync)[1]
        self.show("Durable save", interleave(model.nbytes, field, timer, self.repeats))
        print(f"The first submitted save held training up for {timer('first', held_up)[0]:.3f} s")
        field = {"submit_save": held_up, "link": lambda: self.link(model.nbytes, to_host=True)}
        self.show("Training held up", interleave(model.nbytes, field, timer, self.repeats))
        safetensors.release_snapshot()

    def memory(
        self, title: str, model: Model, saves: bool = False, pack_small: bool | None = None
    ) -> None:
        gc.collect()
        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info()[0] if self.on_gpu else 0
        Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
        resident = _status_mib("VmRSS")
        tensors = safetensors.load_file(model.path, self.device, pack_small=pack_small)
        if saves:
            safetensors.save_file(tensors, model.path.with_name("saved.safetensors"))
            model.path.with_name("saved.safetensors").unlink()
        figures = {
            "host peak": _status_mib("VmHWM") - resident,
            "staging": headrace.staging_in_use() / MIB,
        }
        if self.on_gpu:
            figures["GPU beyond the tensors"] = (
                free - torch.cuda.mem_get_info()[0] - model.nbytes
            ) / MIB
        model.check_and_spoil(tensors, "headrace")
        self.tables[f"Memory, {title}"] = figures
        print(f"\nMemory in MiB, {title}:", {name: round(mib) for name, mib in figures.items()})


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path(), help="where to put the test files")
    parser.add_argument("--out", type=Path, required=True, help="the file for the timings")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divides the models' dimensions")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    return parser.parse_args()


def _run(bench: Bench, arguments: argparse.Namespace, folder: Path) -> None:
    parts, path = arguments.parts, folder / "model.safetensors"
    model = Model(path, models.dense(arguments.shrink), arguments.device)
    tuned = bench.warm(model) if "warm" in parts else {}
    if "memory" in parts:
        bench.memory("90 tensors, loaded and saved", model, saves=True)
    if "save" in parts:
        bench.save(model)
    if "cold" in parts:
        bench.cold(model)
    if "many" not in parts:
        return
    del model
    model = Model(path, models.experts(arguments.shrink), arguments.device)
    for title, shapes in (
        ("matrices and biases", model.shapes),
        ("0.8 MB each", models.uniform(arguments.shrink)),
    ):
        model.reshape(shapes)
        ours: dict[str, Loader] = dict.fromkeys(
            ("headrace", "headrace, memory reused"), loaders.with_headrace
        )
        ours["headrace, unpacked"] = functools.partial(loaders.with_headrace, pack_small=False)
        bench.compare(
            f"Warm load, 20,000 tensors, {title}", model, {**ours, "link": None, **tuned}, "warm"
        )
        if "memory" in parts:
            bench.memory(title, model, saves=title == "matrices and biases")
    if "memory" in parts:
        bench.memory("0.8 MB each, unpacked", model, pack_small=False)


def main() -> None:
    arguments = _parse_arguments()
    baton.take()
    bench = Bench(arguments)
    versions = {name: importlib.metadata.version(name) for name in ("torch", *bench.peers)}
    print(torch.cuda.get_device_name() if bench.on_gpu else "host memory", versions)
    try:
        with scratch_folder(arguments.dir) as folder:
            _run(bench, arguments, folder)
    finally:
        arguments.out.write_text(json.dumps(bench.tables, indent=1))


if __name__ == "__main__":
    main()
