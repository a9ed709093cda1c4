"""Loads models from a distant HTTPS server, uploads to it, and counts what Parquet columns move.

The peers are KvikIO, the Run:ai streamer and boto3's CRT client. Everyone's bytes are checked.
Prints Markdown tables, and writes the raw figures to --out.
"""

import argparse
import contextlib
import ctypes
import dataclasses
import importlib.util
import json
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import cloud_models
import cloud_uploads
import models
from cloud_models import ShardedModel
from cloud_trials import PHASES, Contestant, Space, Trials, call_in_new_process
from loopback import BUCKET, Link, Server, Servers, make_certificates, trust
from rig import MIB, scratch_folder, write_random_file

_PARTS = ("model", "first", "upload", "columns")
# The module that each needs.
_LIBRARIES = {
    "headrace": "headrace",
    "kvikio": "kvikio",
    "runai": "runai_model_streamer",
    "crt": "awscrt",
}
_BUNDLES = (Path("/etc/ssl/certs/ca-certificates.crt"), Path("/etc/pki/tls/certs/ca-bundle.crt"))
_LOAD_TARGET, _UPLOAD_TARGET, _ROUND_TRIPS_TARGET, _COLUMNS_TARGET = 1.2, 1, 10, 1.1


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def _library(contestant: Contestant) -> str:
    return contestant.label.split()[0]


def _can_run(library: str) -> bool:
    if library == "kvikio":
        try:
            ctypes.CDLL("libcuda.so.1")  # which it needs even for host memory
        except OSError:
            return False
    return importlib.util.find_spec(_LIBRARIES[library]) is not None


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments = arguments
        self.device: str = arguments.device
        self.served = folder / "served"
        self.link = Link(arguments.delay, arguments.rate, delays_handshakes=arguments.handshakes)
        self.servers = Servers(folder, arguments.server)
        self.certificates: Path = arguments.certificates or folder / "certificates"
        if not arguments.certificates:
            make_certificates(self.certificates)
        trust(self.certificates / "root.pem", arguments.bundle, folder)
        self.raw: dict[str, Any] = {}
        self.all_trials: list[Trials] = []

    def start(self, link: Link, *options: str) -> contextlib.AbstractContextManager[Server]:
        return self.servers.start(self.served, link, *options, certificates=self.certificates)

    def trials(self, server: Server, nbytes: int) -> Trials:
        self.all_trials.append(Trials(server, self.device, nbytes, self.arguments.patience))
        return self.all_trials[-1]

    def report(self, title: str, trials: Trials) -> None:
        self.raw[title] = trials.outcomes
        trials.print_table(title)

    def chosen(self, *field: Contestant) -> list[Contestant]:
        """Those that --only leaves, each in the tunings that --tuning gives it, if any."""
        chosen = []
        for one in field:
            if any(one.label.startswith(start) for start in self.arguments.only):
                fixed = [
                    one.tuned(t)
                    for label, t in self.arguments.tuning
                    if one.label.startswith(label)
                ]
                chosen += fixed or [one]
        return chosen

    def finalists(
        self, title: str, trials: Trials, peers: list[tuple[Contestant, Space]], seconds: float
    ) -> list[Contestant]:
        finalists = []
        for peer, space in peers:
            chosen = self.chosen(peer)
            if chosen and not _can_run(_library(peer)):
                print(f"{peer.label} is left out, since it is not installed or has no driver")
                continue
            is_fixed = any(peer.label.startswith(label) for label, _ in self.arguments.tuning)
            finalists += trials.sweep(peer, space, seconds) if chosen and not is_fixed else chosen
        if trials.outcomes:
            self.report(f"{title}: the sweep", trials)
        return finalists

    def race(self, title: str, trials: Trials, field: list[Contestant], target: float) -> None:
        trials.race(field, self.arguments.repeats)
        self.report(title, trials)
        ours = [one.name for one in field if _library(one) == "headrace"]
        peers = [one for one in field if one.name not in ours]
        if not peers or not ours:
            return
        best = [
            min((trials.outcomes[one.name].median(p), one.label) for one in peers) for p in PHASES
        ]
        print(f"\n| To the best peer, at least {target} | First | Later |\n|---|---|---|")
        for name in ours:
            cells = []
            for phase, (seconds, peer) in zip(PHASES, best, strict=True):
                ratio = seconds / trials.outcomes[name].median(phase)
                is_known = seconds < math.inf
                cells += [f"{ratio:.2f} to {peer}, {_verdict(ratio >= target)}" * is_known]
            print(f"| {name} | {' | '.join(cells)} |")

    @contextlib.contextmanager
    def serving_files_of(self, model: ShardedModel) -> Iterator[None]:
        self.served.mkdir()
        call_in_new_process(model.write, self.served / "model")
        yield
        shutil.rmtree(self.served)

    def model(self) -> None:
        """The peers are told the shards' names, and keep the tunings of the first sweep."""
        shapes = models.llama(self.arguments.shrink, self.arguments.layers)
        finalists = None
        for count in self.arguments.shards:
            model = ShardedModel(shapes, count, self.device)
            title = f"A model of {model.nbytes / 1e9:.2f} GB in {count} shards"
            with self.serving_files_of(model), self.start(self.link) as server:
                field = _loaders(model, server)
                if finalists is None:
                    peers = [(field["kvikio"], cloud_models.KVIKIO_SPACE)]
                    peers += [(field["runai"], cloud_models.RUNAI_SPACE)]
                    trials = self.trials(server, model.nbytes)
                    finalists = self.finalists(title, trials, peers, self.arguments.sweep_seconds)
                racers = self.chosen(field["headrace https"], field["headrace s3"])
                racers += [field[one.label].tuned(one.tuning) for one in finalists]
                self.race(title, self.trials(server, model.nbytes), racers, _LOAD_TARGET)

    def first(self) -> None:
        count = self.arguments.many_shards
        shapes = models.dense(4 * self.arguments.shrink, -(-count // 3))
        model, name = ShardedModel(shapes, count, self.device), next(iter(shapes))
        size = 2 * math.prod(shapes[name])
        calls: dict[str, Callable[[str, str], cloud_models.Load]] = {
            "headrace iter_tensors": cloud_models.headrace_iter_tensors,
            "headrace get_tensor": partial(cloud_models.headrace_get_tensor, name=name),
        }
        with self.serving_files_of(model):
            for handshakes in (False, True):
                title = f"The first tensor, of {size / 1e6:.1f} MB, from {count} shards"
                title += ", with the handshakes' round trips" * handshakes
                link = dataclasses.replace(self.link, delays_handshakes=handshakes)
                with self.start(link) as server:
                    url, trials = server.url("model/"), self.trials(server, size)
                    field = [
                        Contestant(label, partial(call, url, self.device), check=model.check_some)
                        for label, call in calls.items()
                    ]
                    trials.race(self.chosen(*field), self.arguments.repeats, later_runs=0)
                self.report_round_trips(title, trials)

    def report_round_trips(self, title: str, trials: Trials) -> None:
        self.raw[title] = trials.outcomes
        print(f"\n### {title}\n")
        columns = "CPU ms, own + server | Connections | Requests"
        print(f"| | ms | Round trips, at most {_ROUND_TRIPS_TARGET} | {columns} | |\n{'|---' * 7}|")
        for name, outcome in trials.outcomes.items():
            times = [1e3 * seconds for seconds in outcome.seconds("first")] or [math.inf]
            median = partial(outcome.median, "first")
            trips = 1e3 * median("seconds") / self.link.delay_ms
            cells = (
                f"{1e3 * median('seconds'):.0f} ({min(times):.0f} to {max(times):.0f})",
                f"{trips:.1f}, {_verdict(trips <= _ROUND_TRIPS_TARGET)}",
                f"{1e3 * median('own_cpu_seconds'):.0f} + {1e3 * median('cpu_seconds'):.0f}",
                f"{median('connections'):.0f} | {median('requests'):.0f}",
            )
            print(f"| {name} | {' | '.join(cells)} | {outcome.note} |")

    def upload(self) -> None:
        size = self.arguments.upload_mib * MIB
        title = f"An upload of {self.arguments.upload_mib} MiB"
        # A file in tmpfs that needs no room in /dev/shm.
        descriptor = os.memfd_create("source")
        source = Path(f"/proc/{os.getpid()}/fd/{descriptor}")
        write_random_file(source, size)
        options = [f"-m{size * 1.05 / 1e6}"] + ["-o"] * self.arguments.old_server
        self.served.mkdir()
        with self.start(self.link, *options) as server:
            ours, peers = _uploaders(source, server, self.device)
            spaces = [(peer, cloud_uploads.CRT_SPACE) for peer in peers]
            seconds = self.arguments.sweep_seconds / 2
            finalists = self.finalists(title, self.trials(server, size), spaces, seconds)
            field = self.chosen(*ours) + finalists
            self.race(title, self.trials(server, size), field, _UPLOAD_TARGET)
        self.served.rmdir()
        os.close(descriptor)

    def columns(self) -> None:
        import cloud_columns

        title = f"Four columns of {self.arguments.rows:,} rows"
        cloud_columns.write_files(self.served, self.arguments.rows)
        with self.start(self.link) as server:
            self.raw[title] = dict(cloud_columns.measure(server, self.served, self.device))
        shutil.rmtree(self.served)
        print(f"\n### {title}\n")
        print(f"| | Columns | Footer | Moved | Ratio, at most {_COLUMNS_TARGET} | Requests |")
        print("|---|---|---|---|---|---|")
        for name, figures in self.raw[title].items():
            sizes = (f"{figures[size]:,} |" for size in ("columns", "footer", "moved"))
            ratio = figures["moved"] / figures["columns"]
            verdict = _verdict(ratio <= _COLUMNS_TARGET)
            print(f"| {name} |", *sizes, f"{ratio:.3f}, {verdict} | {figures['requests']} |")


def _loaders(model: ShardedModel, server: Server) -> dict[str, Contestant]:
    https, s3 = server.url("model/"), f"s3://{BUCKET}/model/"
    calls = {
        "headrace https": partial(cloud_models.headrace_load, https),
        "headrace s3": partial(cloud_models.headrace_load, s3),
        "kvikio": partial(cloud_models.kvikio_load, [https + name for name in model.shard_names]),
        "runai": partial(cloud_models.runai_load, [s3 + name for name in model.shard_names]),
    }
    return {
        label: Contestant(label, partial(call, model.device), check=model.check)
        for label, call in calls.items()
    }


def _uploaders(
    source: Path, server: Server, device: str
) -> tuple[list[Contestant], list[Contestant]]:
    """Headrace's, and the peer's."""
    expected = np.memmap(source, mode="r")

    def contestant(label: str, call: Any, option: object) -> Contestant:
        has_header = call is cloud_uploads.headrace_save_file
        check = partial(cloud_uploads.check_and_delete, server, expected, label, has_header)
        return Contestant(label, partial(call, source, option), check_server=check)

    calls = {
        "write": cloud_uploads.headrace_write,
        "save_file": cloud_uploads.headrace_save_file,
        "crc32 write": partial(cloud_uploads.headrace_write, checksum="CRC32"),
    }
    ours = [
        contestant(f"headrace {name} {place}", call, place)
        for name, call in calls.items()
        for place in dict.fromkeys(("cpu", device))
    ]
    places = {"crt file": False, "crt memory": True}
    return ours, [contestant(label, cloud_uploads.crt_upload, way) for label, way in places.items()]


def _tuning(text: str) -> tuple[str, dict[str, str]]:
    label, _, settings = text.partition(":")
    return label, dict(setting.split("=", 1) for setting in settings.split(",") if setting)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--dir", type=Path, default=Path(), help="where to put the served files")
    add("--out", type=Path, required=True, help="the file for the figures")
    add("--device", choices=("cuda", "cpu"), default="cuda")
    add("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    add("--only", nargs="+", default=list(_LIBRARIES), help="the starts of contestants' names")
    add(
        "--tuning",
        type=_tuning,
        action="append",
        default=[],
        metavar="NAME:VARIABLE=VALUE,...",
        help="as the tables print it, in place of a sweep or the defaults; may be repeated",
    )
    add("--repeats", type=int, default=3, help="processes for each contestant")
    add("--sweep-seconds", type=float, default=25, help="for each peer; 0 tries only its defaults")
    add("--patience", type=float, default=6, help="the seconds after which a run is stopped")
    add("--delay", type=float, default=20, help="of each request, in ms")
    add("--rate", type=float, default=100, help="of each connection, in MB/s")
    add("--handshakes", action="store_true", help="delay their round trips too")
    add("--old-server", action="store_true", help="one that knows no checksum but Content-MD5")
    add("--shrink", type=int, default=1, help="divides the widths of the models")
    add("--layers", type=int, default=14)
    add("--shards", nargs="+", type=int, default=[4, 64])
    add("--many-shards", type=int, default=300, help="for the first tensor")
    add("--upload-mib", type=int, default=4096)
    add("--rows", type=int, default=3_000_000, help="of the Parquet files")
    add("--server", type=Path, help="the program of server/, if it cannot be built here")
    add("--certificates", type=Path, help="a folder from loopback.make_certificates")
    bundle = next(filter(Path.exists, _BUNDLES), None)
    add("--bundle", type=Path, default=bundle, help="trusted besides (default: the system's)")
    arguments = parser.parse_args()
    if not arguments.bundle:
        parser.error("the system's certificates were not found: give --bundle")
    if arguments.delay <= 0 or max(arguments.shards) > 9 * arguments.layers:
        parser.error("there must be a delay, and a layer for every nine shards")
    return arguments


def main() -> None:
    arguments = _parse_arguments()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        if name != "AWS_EC2_METADATA_DISABLED":
            del os.environ[name]  # none may lead a contestant to the user's own account
    device = torch.cuda.get_device_name() if arguments.device == "cuda" else "host memory"
    certificates = arguments.bundle.read_bytes().count(b"BEGIN CERTIFICATE")
    machine = (
        f"{device}, {len(os.sched_getaffinity(0))} cores, {arguments.delay:g} ms a request, "
        f"{arguments.rate:g} MB/s a connection, {certificates} other certificates trusted"
    )
    print(machine)
    with scratch_folder(arguments.dir) as folder:
        bench = Bench(arguments, folder)
        for part in arguments.parts:
            start = time.monotonic()
            getattr(bench, part)()
            print(f"\nThat part took {time.monotonic() - start:.0f} s.", flush=True)
            raw = {"Machine": machine, **bench.raw}
            arguments.out.write_text(json.dumps(raw, default=dataclasses.asdict, indent=1))
    if any(one.has_failed for trials in bench.all_trials for one in trials.outcomes.values()):
        raise SystemExit("a contestant failed")


if __name__ == "__main__":
    main()
