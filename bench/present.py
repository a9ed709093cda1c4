"""Turns the results into Markdown tables and plots."""

import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from measure import Result, Results
from rig import MIB

_LABELS = {
    "headrace": "Headrace",
    "headrace bypass": "Headrace, cache=bypass",
    "kvikio tuned": "KvikIO, fully tuned",
    "kvikio threads": "KvikIO, best thread count",
    "kvikio default": "KvikIO, defaults",
    "numpy": "numpy.fromfile and a copy",
    "link": "Link (pinned copy)",
    "raw": "Raw O_DIRECT",
}
_COLOURS = {
    "headrace": "#0072b2",
    "headrace bypass": "#56b4e9",
    "kvikio tuned": "#cc79a7",
    "kvikio threads": "#d55e00",
    "kvikio default": "#e69f00",
    "numpy": "#009e73",
    "link": "#777777",
    "raw": "#777777",
}


def size_name(size: int) -> str:
    unit = min((size.bit_length() - 1) // 10, 3)
    return f"{size / 1024**unit:g} {('B', 'KiB', 'MiB', 'GiB')[unit]}"


def _table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    headings = list(headings)
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def _tuning(result: Result) -> str:
    return " ".join(
        f"{name}={size_name(value).replace(' ', '') if name == 'task_size' else value}"
        for name, value in result.tuning.items()
    )


def rates_table(results: Results) -> str:
    def row(name: str, result: Result) -> list[str]:
        low, high = result.rate_range
        label = f"{_LABELS[name]} {_tuning(result)}".strip()
        return [
            label,
            f"{result.rate:.2f}",
            f"{low:.2f} to {high:.2f}",
            f"{result.gb_per_cpu_second:.1f}",
        ]

    return _table(
        ["", "GB/s", "Range", "GB per CPU-second"], (row(*item) for item in results.items())
    )


def sweep_table(sweep: dict[int, Results]) -> str:
    names = list(next(iter(sweep.values())))

    def row(size: int, results: Results) -> Iterator[str]:
        yield size_name(size)
        for name in names:
            result = results[name]
            spread = (max(result.seconds) - min(result.seconds)) / result.latency / 2
            yield f"{result.latency * 1e6:,.1f} ±{spread:.0%}"
        yield _tuning(results.get("kvikio tuned", Result(size)))

    headings = ["Size", *(f"{_LABELS[name]}, µs" for name in names), "KvikIO's full tuning"]
    return _table(headings, (row(*item) for item in sweep.items()))


def first_read_table(runs: dict[int, list[dict[str, Any]]]) -> str:
    def row(size: int, facts: list[dict[str, Any]]) -> list[str]:
        times = [fact["seconds"] * 1e3 for fact in facts]
        median = statistics.median(times)
        held = ("staging_bytes", "extra_resident_bytes", "extra_gpu_bytes")
        return [
            size_name(size),
            f"{median:.1f} ({min(times):.1f} to {max(times):.1f})",
            f"{size / median / 1e6:.2f}",
            *(f"{max(fact[key] for fact in facts) / MIB:.0f}" for key in held),
            f"{max(fact['idle_cpu_seconds'] for fact in facts):g}",
        ]

    headings = [
        "Size",
        "ms",
        "GB/s",
        "Pinned, MiB",
        "Extra host, MiB",
        "Extra GPU, MiB",
        "Idle CPU, s",
    ]
    return _table(headings, (row(*item) for item in runs.items()))


def _save(figure: Any, path: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def plot_sweep(sweep: dict[int, Results], hardware: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    for name in next(iter(sweep.values())):
        rates = [results[name].rate for results in sweep.values()]
        style = "--" if name == "link" else "o-"
        axes.plot(list(sweep), rates, style, color=_COLOURS[name], label=_LABELS[name])
    axes.set_xscale("log", base=2)
    axes.set_xticks(list(sweep), [size_name(size) for size in sweep], fontsize=8)
    axes.set(ylabel="GB/s", ylim=(0, None), title=f"Warm read into {hardware}")
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    _save(figure, path)


def plot_bars(panels: dict[str, Results], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.9 * len(panels)), layout="constrained")
    for index, (title, results) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(len(panels), 1, index)
        bars = axes.barh(
            [_LABELS[name] for name in results],
            [result.rate for result in results.values()],
            color=[_COLOURS[name] for name in results],
        )
        axes.bar_label(bars, fmt="%.2f", padding=3)
        axes.invert_yaxis()
        axes.margins(x=0.1)
        axes.set_title(f"{title}, GB/s", loc="left")
    _save(figure, path)
