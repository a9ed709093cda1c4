"""Runs each contestant in a new process against a server, and searches for a peer's best tuning."""

import contextlib
import itertools
import math
import multiprocessing
import os
import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import Any

import torch

from loopback import Server
from models import timed

# Variables of the environment, which is where the peers take their settings from. A key
# such as A+B gives both the value.
Tuning = Mapping[str, object]
# Called outside the time. What it returns does the timed work, any number of times.
Preparation = Callable[[], Callable[[], Any]]

# A fork of a process that has imported PyTorch, and done nothing else, starts seconds sooner.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["torch"])
_PATIENCE_OUTSIDE_THE_TIME = 120
_TUNINGS_AT_ONCE = 3
PHASES = ("first", "later")


@dataclass(frozen=True)
class Contestant:
    label: str
    prepare: Preparation
    tuning: Tuning = field(default_factory=dict)
    # Both raise SystemExit for a wrong result. The first gets it, in the contestant's process.
    check: Callable[[Any], None] | None = None
    check_server: Callable[[], str] | None = None

    @property
    def name(self) -> str:
        settings = ",".join(f"{name}={value}" for name, value in self.tuning.items())
        return f"{self.label}:{settings}" if settings else self.label

    def tuned(self, tuning: Tuning) -> "Contestant":
        return replace(self, tuning=tuning)


@dataclass
class Outcome:
    """Each phase has a list of runs: the server's counts, with seconds and own_cpu_seconds."""

    runs: dict[str, list[dict[str, float]]] = field(default_factory=lambda: {p: [] for p in PHASES})
    notes: list[str] = field(default_factory=list)
    has_failed: bool = False

    @property
    def note(self) -> str:
        return "; ".join(dict.fromkeys(self.notes + ["FAILED"] * self.has_failed))

    def seconds(self, phase: str) -> list[float]:
        return [run["seconds"] for run in self.runs[phase]]

    def median(self, phase: str, figure: str = "seconds") -> float:
        return statistics.median([run[figure] for run in self.runs[phase]] or [math.inf])


def _obey(pipe: Connection, contestant: Contestant, device: str, variables: Tuning) -> None:
    """The contestant's process. It sends an exception in place of any answer."""
    try:
        for names, value in {**variables, **contestant.tuning}.items():
            os.environ.update(dict.fromkeys(names.split("+"), str(value)))
        torch.zeros(1, device=device).clone().cpu()
        work = contestant.prepare()
        pipe.send(None)
        while pipe.recv():
            cpu_start = time.process_time()
            result, seconds = timed(work, device == "cuda")
            pipe.send({"seconds": seconds, "own_cpu_seconds": time.process_time() - cpu_start})
            if contestant.check:
                contestant.check(result)
            del result
            pipe.send(None)
    except SystemExit as error:
        pipe.send(SystemExit(f"{contestant.name}: {error}"))
    except Exception:
        pipe.send(ChildProcessError(traceback.format_exc()))


class _Process:
    def __init__(self, contestant: Contestant, device: str, variables: Tuning) -> None:
        self.pipe, theirs = _PROCESSES.Pipe()
        contestant = replace(contestant, check_server=None)  # which cannot leave this process
        self._process = _PROCESSES.Process(
            target=_obey, args=(theirs, contestant, device, variables)
        )
        self._process.start()
        theirs.close()

    def answer(self, patience: float = _PATIENCE_OUTSIDE_THE_TIME) -> Any:
        if not self.pipe.poll(patience):
            raise TimeoutError(f"no answer in {patience:g} s")
        try:
            answer = self.pipe.recv()
        except EOFError:
            raise ChildProcessError("its process ended") from None
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def call_in_new_process(function: Callable[..., None], *arguments: object) -> None:
    process = _PROCESSES.Process(target=function, args=arguments)
    process.start()
    process.join()
    if process.exitcode != 0:
        raise SystemExit(f"{function.__name__} failed")


@dataclass(frozen=True)
class Space:
    """The tunings to start from, and the values to step through for each of their variables."""

    starts: Sequence[Tuning]
    steps: Mapping[str, Sequence[object]]

    def neighbours(self, tuning: Tuning) -> Iterator[Tuning]:
        for name, values in self.steps.items():
            if name in tuning:
                at = values.index(tuning[name])
                for value in (*values[at + 1 : at + 2], *values[max(at - 1, 0) : at]):
                    yield {**tuning, name: value}


@dataclass
class Trials:
    server: Server
    device: str
    nbytes: int
    patience: float  # the seconds after which a run is stopped
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    def _time(self, process: _Process, contestant: Contestant, phase: str) -> bool:
        """Returns whether the process can go on."""
        outcome = self.outcomes[contestant.name]
        with self.server.counting() as counts:
            process.pipe.send(True)
            is_done = process.pipe.poll(self.patience)
        if not is_done:
            rate = (counts["sent"] + counts["received"]) / self.patience / 1e9
            outcome.notes.append(f"stopped after {self.patience:g} s at {rate:.2f} GB/s")
            outcome.runs[phase].append({**counts, "seconds": math.inf, "own_cpu_seconds": math.inf})
            return False
        outcome.runs[phase].append({**counts, **process.answer()})
        process.answer()
        if contestant.check_server:
            outcome.notes.append(contestant.check_server())
        return True

    def run(self, field: Sequence[Contestant], later_runs: int = 1) -> None:
        """The processes start together, and then work and end one at a time."""
        variables = self.server.aws_variables()
        with contextlib.ExitStack() as stack:
            processes = [
                stack.enter_context(
                    contextlib.closing(_Process(contestant, self.device, variables))
                )
                for contestant in field
            ]
            for process in processes:
                process.pipe.poll(_PATIENCE_OUTSIDE_THE_TIME)
            for contestant, process in zip(field, processes, strict=True):
                outcome = self.outcomes.setdefault(contestant.name, Outcome())
                try:
                    process.answer(0)
                    for phase in ("first", *["later"] * later_runs):
                        if not self._time(process, contestant, phase):
                            break
                except OSError as error:
                    print(f"{contestant.name} failed: {error}", flush=True)
                    outcome.has_failed = True
                process.close()

    def race(self, field: Sequence[Contestant], repeats: int, later_runs: int = 1) -> None:
        for repeat in range(repeats):
            # Rotated, so that nobody always runs in the same one's wake.
            first = repeat % max(len(field), 1)
            self.run([*field[first:], *field[:first]], later_runs)

    def sweep(self, peer: Contestant, space: Space, seconds: float) -> list[Contestant]:
        """Tries the starts, then the neighbours of the best until none is left or time is up.
        Returns the best for the first run and for later ones."""
        deadline = time.monotonic() + seconds
        tried: list[Contestant] = []
        untried = [peer.tuned(tuning) for tuning in space.starts[: None if seconds else 1]]
        while True:
            self.run(untried)
            tried += untried
            best = [min(tried, key=lambda one: self.outcomes[one.name].median(p)) for p in PHASES]
            near = {
                (one := peer.tuned(tuning)).name: one
                for pair in itertools.zip_longest(*(space.neighbours(b.tuning) for b in best))
                for tuning in pair
                if tuning
            }
            untried = [one for name, one in near.items() if name not in self.outcomes]
            if not untried or time.monotonic() > deadline:
                print(f"{peer.label}: {len(tried)} tunings tried, {len(untried)} neighbours left")
                return list({one.name: one for one in best}.values())
            untried = untried[:_TUNINGS_AT_ONCE]

    def print_table(self, title: str) -> None:
        print(f"\n### {title}\n")
        columns = "Seconds | GB/s | CPU seconds, own + server | New connections | Requests"
        print(f"| | First: {columns} | Later: {columns} | |\n{'|---' * 12}|")
        for name, outcome in self.outcomes.items():
            cells = " | ".join(self._describe(outcome, phase) for phase in PHASES)
            print(f"| {name} | {cells} | {outcome.note} |", flush=True)

    def _describe(self, outcome: Outcome, phase: str) -> str:
        if not (seconds := outcome.seconds(phase)):
            return " | | | | "
        median, own, server, connections, requests = (
            outcome.median(phase, figure)
            for figure in ("seconds", "own_cpu_seconds", "cpu_seconds", "connections", "requests")
        )
        spread = f" ({min(seconds):.3f} to {max(seconds):.3f})" * (len(seconds) > 1)
        return (
            f"{median:.3f}{spread} | {self.nbytes / median / 1e9:.2f} | {own:.1f} + {server:.1f} | "
            f"{connections:.0f} | {requests:.0f}"
        )
