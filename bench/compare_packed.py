"""Times a bf16 model's plain checkpoint beside its packed one: loads, slices, saves and a server.

Every load's bytes are checked, and each kind of save's once. Rates count the tensors' bytes. Prints
a Markdown table, and writes the raw timings to --out. A part that fails stops no other, and the
exit status is 1.
"""

import argparse
import contextlib
import dataclasses
import functools
import json
import os
import shutil
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import headrace
import models
import weights
from headrace import safetensors
from loopback import Link, Servers
from measure import Result, Results, interleave
from models import Tensors
from rig import GIB, cached_share, evict, scratch_folder

_FORMS = ("plain", "packed")
_RANKS = 8
_TARGET = 1.3
_TARGET_OVER_LINK = 1.15
_TARGET_OF_SIZE = 1.4


class Checkpoint:
    """Tensors, and a folder for each form of them."""

    def __init__(self, tensors: Tensors, folder: Path, max_shard_size: int) -> None:
        self.tensors = tensors
        self.nbytes = sum(tensor.nbytes for tensor in tensors.values())
        self.folders = {form: folder / form for form in _FORMS}
        self.options: dict[str, dict[str, Any]] = {
            form: {"max_shard_size": max_shard_size, "compress": form == "packed"}
            for form in _FORMS
        }
        folder.mkdir()

    def save(self, form: str) -> None:
        metadata = {"format": "pt"}
        safetensors.save_file(self.tensors, self.folders[form], metadata, **self.options[form])

    def shards(self, form: str) -> list[Path]:
        return [path for path in self.folders[form].iterdir() if path.suffix != ".json"]

    def remove(self, form: str) -> None:
        """The sync keeps the freeing of its blocks out of the next timing."""
        if self.folders[form].exists():
            shutil.rmtree(self.folders[form])
            os.sync()

    def make_warm(self, form: str) -> None:
        """A new one is written through the page cache, as a download would be."""
        with headrace.override(cache="keep"):
            if not self.folders[form].exists():
                self.save(form)
            for path in self.shards(form):
                if cached_share(path) < 0.999:
                    headrace.load(path, "cpu")
                if cached_share(path) < 0.999:
                    raise OSError(f"{path} does not stay in the page cache")

    def make_cold(self, form: str) -> None:
        if not self.folders[form].exists():
            self.save(form)
        for path in self.shards(form):
            evict(path)
            if cached_share(path) > 0.001:
                raise OSError(f"{path} cannot be taken out of the page cache")


def _check_and_spoil(loaded: Tensors, expected: Tensors, who: str) -> None:
    """Spoiling keeps the next load from finding the right bytes in reused memory."""
    if loaded.keys() != expected.keys():
        raise SystemExit(f"{who} gave wrong tensors")
    for name, tensor in loaded.items():
        bits, wanted = tensor.view(torch.int16), expected[name].view(torch.int16)
        if tensor.dtype != torch.bfloat16 or not torch.equal(bits, wanted):
            raise SystemExit(f"{who} gave wrong bytes in {name}")
        bits.zero_()


def _rate(result: Result) -> str:
    low, high = result.rate_range
    return f"{result.rate:.2f} ({low:.2f} to {high:.2f})"


def _milliseconds(result: Result) -> str:
    low, high = min(result.seconds), max(result.seconds)
    return f"{result.latency * 1e3:.1f} ({low * 1e3:.1f} to {high * 1e3:.1f})"


def _row(title: str, plain: str, packed: str, gain: float, target: float | None = None) -> None:
    verdict = "" if target is None else f"{target}: {'met' if gain >= target else 'MISSED'}"
    print(f"| {title} | {plain} | {packed} | {gain:.3f} | {verdict} |", flush=True)


class Bench:
    def __init__(self, arguments: argparse.Namespace, values: torch.Tensor, folder: Path) -> None:
        self.arguments = arguments
        self.device: str = arguments.device
        self.on_gpu = self.device != "cpu"
        self.values = values
        self.folder = folder
        self.found: dict[str, Any] = {}

    @functools.cached_property
    def large(self) -> Checkpoint:
        """For what runs at the pace of the link. It is in shards, as models are published."""
        shrink = self.arguments.shrink
        tensors = weights.fill(models.llama(shrink, self.arguments.layers), self.values)
        checkpoint = Checkpoint(tensors, self.folder / "large", 5 * 10**9 // shrink**2)
        for form in _FORMS:
            checkpoint.make_warm(form)
        stored = {
            form: sum(path.stat().st_size for path in checkpoint.folders[form].iterdir())
            for form in _FORMS
        }
        self.show_bytes("Bytes stored", stored, _TARGET_OF_SIZE)
        return checkpoint

    @functools.cached_property
    def small(self) -> Checkpoint:
        """For what runs at the pace of the disk. It has one shard, since a server has one file."""
        shapes = models.dense(self.arguments.shrink, self.arguments.disk_layers)
        return Checkpoint(weights.fill(shapes, self.values), self.folder / "small", 2**50)

    def checked(self, load: Callable[[], Tensors], expected: Tensors, who: str) -> float:
        """The seconds of one load, into memory that PyTorch has yet to allocate."""
        torch.cuda.empty_cache()
        loaded, seconds = models.timed(load, self.on_gpu)
        _check_and_spoil(loaded, expected, who)
        return seconds

    def load_file(self, checkpoint: Checkpoint, form: str, source: Path | str = "") -> float:
        place = source or checkpoint.folders[form]
        return self.checked(
            lambda: safetensors.load_file(place, self.device), checkpoint.tensors, f"a {form} load"
        )

    def compare(
        self,
        title: str,
        nbytes: int,
        trial: Callable[[str], float],
        repeats: int,
        target: float | None = None,
        names: tuple[str, ...] = _FORMS,
        is_stall: bool = False,
    ) -> Results:
        field = dict.fromkeys(names)
        self.found[title] = results = interleave(
            nbytes, field, lambda name, _: (trial(name), 0), repeats
        )
        plain, packed = results["plain"], results["packed"]
        unit, cell = ("ms", _milliseconds) if is_stall else ("GB/s", _rate)
        heading = f"{title}, {nbytes / 1e9:.2f} GB: {unit}"
        _row(heading, cell(plain), cell(packed), packed.rate / plain.rate, target)
        return results

    def show_bytes(self, title: str, counts: dict[str, int], target: float | None = None) -> None:
        self.found[title] = counts
        plain, packed = counts["plain"], counts["packed"]
        _row(title, f"{plain:,}", f"{packed:,}", plain / packed, target)

    def warm(self) -> None:
        large = self.large
        size: int = GIB // self.arguments.shrink**2
        pinned = torch.ones(size, dtype=torch.uint8, pin_memory=self.on_gpu)
        far_end = pinned.to(self.device, copy=True)

        def trial(name: str) -> float:
            if name != "link":
                return self.load_file(large, name)
            _, seconds = models.timed(
                lambda: [far_end.copy_(pinned, non_blocking=True) for _ in range(4)], self.on_gpu
            )
            return seconds * large.nbytes / (4 * size)

        names = (*_FORMS, "link")
        for name in names:
            trial(name)  # starts the threads, pins the memory and loads the kernels
        results = self.compare(
            "Warm load", large.nbytes, trial, self.arguments.repeats, _TARGET, names
        )
        link, packed = results["link"], results["packed"]
        title = "The link" if self.on_gpu else "A copy in memory"
        gain = packed.rate / link.rate
        _row(f"{title}, beside that: GB/s", _rate(link), _rate(packed), gain, _TARGET_OVER_LINK)

    def slices(self) -> None:
        large = self.large
        keys = {
            name: slice(len(tensor) // _RANKS, 2 * len(tensor) // _RANKS)
            for name, tensor in large.tensors.items()
            if tensor.dim() == 2
        }
        expected = {name: large.tensors[name][key] for name, key in keys.items()}
        read: dict[str, int] = {}

        def load(form: str) -> Tensors:
            with safetensors.safe_open(large.folders[form], "pt", self.device) as file:
                tensors = file.get_slices(keys)
                assert file.report
                read[form] = file.report.nbytes
            return tensors

        def trial(form: str) -> float:
            return self.checked(lambda: load(form), expected, f"{form} slices")

        nbytes = sum(tensor.nbytes for tensor in expected.values())
        title = f"Warm row slices of one rank in {_RANKS}, with the opening"
        self.compare(title, nbytes, trial, self.arguments.repeats)
        self.show_bytes("Bytes read for them", read)

    def stall(self) -> None:
        small = self.small

        def trial(form: str, checks: bool = False) -> float:
            small.remove(form)
            own = {name: tensor.clone() for name, tensor in small.tensors.items()}
            request, seconds = models.timed(
                lambda: safetensors.submit_save(own, small.folders[form], **small.options[form]),
                self.on_gpu,
            )
            # As training would. The file is right only if the stall covered the whole snapshot.
            for tensor in own.values():
                tensor.zero_()
            request.result()
            if checks:
                self.load_file(small, form)
            return seconds

        for form in _FORMS:
            trial(form, checks=True)  # also allocates the snapshot, which later ones reuse
        repeats = self.arguments.disk_repeats
        self.compare("submit_save's stall", small.nbytes, trial, repeats, is_stall=True)
        safetensors.release_snapshot()

    def save(self) -> None:
        small = self.small
        unchecked = set(_FORMS)

        def trial(form: str) -> float:
            small.remove(form)
            _, seconds = models.timed(lambda: small.save(form), self.on_gpu)
            if form in unchecked:
                unchecked.remove(form)
                self.load_file(small, form)
            return seconds

        self.compare("Durable save", small.nbytes, trial, self.arguments.disk_repeats, _TARGET)

    def cold(self) -> None:
        def trial(form: str) -> float:
            self.small.make_cold(form)
            return self.load_file(self.small, form)

        self.compare("Cold load", self.small.nbytes, trial, self.arguments.disk_repeats, _TARGET)

    def server(self) -> None:
        small, rate, servers = self.small, self.arguments.server_rate, Servers(self.folder)
        with contextlib.ExitStack() as stack:
            urls = {}
            for form in _FORMS:
                small.make_warm(form)
                (shard,) = small.shards(form)
                urls[form] = stack.enter_context(servers.serve(shard, Link(total_rate=rate)))

            def trial(form: str) -> float:
                return self.load_file(small, form, urls[form])

            title = f"Load from a server capped at {rate:g} MB/s"
            self.compare(title, small.nbytes, trial, self.arguments.disk_repeats, _TARGET)

    def from_pretrained(self) -> None:
        headrace.install()
        import transformers

        transformers.logging.disable_progress_bar()
        large, kind = self.large, transformers.AutoModelForCausalLM
        config = json.dumps(weights.config(self.arguments.shrink, self.arguments.layers))

        def load(form: str) -> Tensors:
            return dict(
                kind.from_pretrained(large.folders[form], device_map=self.device).state_dict()
            )

        def trial(form: str) -> float:
            before = headrace.stats()["nbytes"]
            seconds = self.checked(lambda: load(form), large.tensors, f"{form} from_pretrained")
            # A load that the hook left to the stock reader would be no fair rival.
            if self.on_gpu and headrace.stats()["nbytes"] - before < large.nbytes / 2:
                raise OSError(f"Headrace did not serve the {form} load")
            return seconds

        for form in _FORMS:
            (large.folders[form] / "config.json").write_text(config)
            trial(form)  # imports the model's code
        self.compare("Warm from_pretrained", large.nbytes, trial, self.arguments.repeats)


# A save leaves the files that the parts after it read. The hooks stay, so they come last.
_PARTS = ("warm", "slices", "stall", "save", "cold", "server", "from_pretrained")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path(), help="where to put the models")
    parser.add_argument("--out", type=Path, required=True, help="a JSON file for the timings")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--weights", type=Path, help="real bf16 safetensors, to fill the model")
    parser.add_argument("--shrink", type=int, default=1, help="divides each dimension")
    parser.add_argument(
        "--layers", type=int, default=32, help="of 0.44 GB, beside 2.1 GB more, for warm loads"
    )
    parser.add_argument("--disk-layers", type=int, default=5, help="for the other parts")
    parser.add_argument("--repeats", type=int, default=5, help="of warm loads")
    parser.add_argument("--disk-repeats", type=int, default=3, help="of the other parts")
    parser.add_argument("--server-rate", type=float, default=2500, help="in MB/s")
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=_PARTS,
        default=_PARTS[:-1],
        help="by default all but the last",
    )
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    values, origin = weights.sample(arguments.weights, arguments.device)
    machine = torch.cuda.get_device_name() if arguments.device == "cuda" else "host memory"
    print(f"{machine}; {origin}\n\n| | Plain | Packed | Gain | Target |", flush=True)
    print("|---|---|---|---|---|", flush=True)
    has_failure, seconds = False, {}
    with scratch_folder(arguments.dir) as folder:
        bench = Bench(arguments, values, folder)
        bench.found |= {"Machine": machine, "Values": origin}
        for part in (part for part in _PARTS if part in arguments.parts):
            start = time.perf_counter()
            try:
                getattr(bench, part)()
            except Exception:
                traceback.print_exc()
                has_failure = True
            seconds[part] = round(time.perf_counter() - start)
            arguments.out.write_text(json.dumps(bench.found, default=dataclasses.asdict, indent=1))
    print(f"\nSeconds for each part: {seconds}")
    sys.exit(has_failure)


if __name__ == "__main__":
    main()
