"""Runs one benchmark on two installations of Headrace, and prints their times side by side.

The two runs take turns for each repeat, so both meet the machine in the same state. With
compare.py's --file they also read the same pages.

    pip install --target old OLD.whl && pip install --target new NEW.whl
    python bench/compare_release.py old new results compare.py --dir /tmp
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import baton

_SCRIPTS = ("compare.py", "compare_checkpoints.py", "compare_csv.py", "compare_remote.py")


def _run_in_turns(sites: list[Path], outputs: list[Path], command: list[str]) -> None:
    pipes = [os.pipe() for _ in sites]
    os.write(pipes[0][1], b"x")
    runs = []
    for index, (site, output) in enumerate(zip(sites, outputs, strict=True)):
        ends = pipes[index][0], pipes[1 - index][1]
        variables = {"PYTHONPATH": str(site), baton.VARIABLE: f"{ends[0]} {ends[1]}"}
        with output.with_suffix(".log").open("w") as log:
            arguments = [sys.executable, *command, "--alone", "--out", str(output)]
            runs.append(
                subprocess.Popen(arguments, env=os.environ | variables, pass_fds=ends, stdout=log)
            )
    for pipe in pipes:
        os.close(pipe[0])
        os.close(pipe[1])
    if any([run.wait() for run in runs]):  # noqa: C419 (both must be waited for)
        raise SystemExit("a run failed")


def _timings(found: Any, name: str) -> Iterator[tuple[str, list[float]]]:
    """Each list of seconds in a benchmark's results, with the keys that lead to it."""
    if isinstance(found, dict) and isinstance(found.get("seconds"), list):
        yield name, found["seconds"]
    elif isinstance(found, dict):
        for key, value in found.items():
            yield from _timings(value, f"{name}, {key}" if name else key)
    elif isinstance(found, list) and isinstance(found[0], float):
        # Latencies: their median and their 99th percentile.
        yield name, found[:1]
    elif isinstance(found, list) and isinstance(found[0]["seconds"], float):
        yield name, [each["seconds"] for each in found]
    elif isinstance(found, list):
        yield name, found[0]["seconds"]


def _read(output: Path) -> dict[str, list[float]]:
    path = output / "results.json" if output.is_dir() else output
    return dict(_timings(json.loads(path.read_text()), ""))


def _cell(seconds: list[float]) -> str:
    low, middle, high = statistics.quantiles(seconds * 2, method="inclusive")
    return f"{middle * 1e3:.4g} ±{(high - low) / 2 / middle:.0%}"


def _site(text: str) -> Path:
    """Python would fall back on the installed package, and so compare that with itself."""
    if not Path(text, "headrace").is_dir():
        raise argparse.ArgumentTypeError(f"there is no package headrace in '{text}'")
    return Path(text).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2, help="how many pairs of processes")
    parser.add_argument("old", type=_site, help="a folder with the package")
    parser.add_argument("new", type=_site)
    parser.add_argument("out", type=Path, help="the folder for both runs' results")
    parser.add_argument("script", choices=_SCRIPTS)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="the script's own")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    command = [str(Path(__file__).with_name(arguments.script)), *arguments.options]
    old: dict[str, list[float]] = defaultdict(list)
    new: dict[str, list[float]] = defaultdict(list)
    for number in range(arguments.rounds):
        # Where a process and its files land shows in its times, so each round swaps the two.
        order = slice(None, None, -1 if number % 2 else 1)
        sides = [(arguments.old, old), (arguments.new, new)][order]
        outputs = [arguments.out / f"{number}-{name}" for name in ("old", "new")][order]
        _run_in_turns([site for site, _ in sides], outputs, command)
        for (_, timings), output in zip(sides, outputs, strict=True):
            for name, seconds in _read(output).items():
                timings[name] += seconds
    print("| | Old, ms | New, ms | Speed, new to old |\n|---|---|---|---|")
    for name in (name for name in old if name in new and not name.endswith("link")):
        ratio = statistics.median(old[name]) / statistics.median(new[name])
        print(f"| {name} | {_cell(old[name])} | {_cell(new[name])} | {ratio:.3f} |")


if __name__ == "__main__":
    main()
