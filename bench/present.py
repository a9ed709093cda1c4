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
    "headrace pinned": "Headrace, pinned",
    "headrace pinned gpu": "Headrace, pinned, offsets on the GPU",
    "headrace low_cpu": "Headrace, prefer=low_cpu",
    "kvikio tuned": "KvikIO, fully tuned",
    "kvikio threads": "KvikIO, best thread count",
    "kvikio default": "KvikIO, defaults",
    "numpy": "numpy.fromfile and a copy",
    "link": "Link (pinned copy)",
    "raw": "Raw O_DIRECT",
    "read alone": "Read alone",
    "read beside": "Read beside the write",
    "write alone": "Write and sync alone",
    "write beside": "Write and sync beside the read",
    "kernels alone": "Kernels alone",
    "chunks": "Chunks with those kernels",
    "product alone": "Products alone",
    "product beside": "Products beside a read",
}
_COLOURS = {
    "headrace": "#0072b2",
    "headrace bypass": "#56b4e9",
    "headrace pinned": "#009e73",
    "headrace low_cpu": "#56b4e9",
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


def ranges_table(results: Results, width: int) -> str:
    def row(name: str, result: Result) -> list[str]:
        rate, low, high = (
            gigabytes * 1e3 / width for gigabytes in (result.rate, *result.rate_range)
        )
        label = f"{_LABELS[name]} {_tuning(result)}".strip()
        return [label, f"{result.nbytes // width:,}", f"{rate:.3f}", f"{low:.3f} to {high:.3f}"]

    return _table(
        ["", "Ranges", "Million a second", "Range"], (row(*item) for item in results.items())
    )


def _milliseconds(result: Result) -> list[str]:
    return [
        f"{result.latency * 1e3:.1f}",
        f"{min(result.seconds) * 1e3:.1f} to {max(result.seconds) * 1e3:.1f}",
    ]


def times_table(results: Results) -> str:
    rows = ([_LABELS[name], *_milliseconds(result)] for name, result in results.items())
    return _table(["", "ms", "Range"], rows)


def duplex_table(results: Results) -> str:
    rows = (
        [_LABELS[name], f"{result.rate:.2f}", "{:.2f} to {:.2f}".format(*result.rate_range)]
        for name, result in results.items()
    )
    return _table(["", "GB/s", "Range"], rows)


def growth_table(growth: dict[int, tuple[Result, int]]) -> str:
    rows = (
        [
            f"{count:,}",
            *_milliseconds(result),
            f"{result.latency / count * 1e9:.0f}",
            f"{peak / MIB:.0f}",
        ]
        for count, (result, peak) in growth.items()
    )
    return _table(["Ranges", "ms", "Range", "ns a range", "Extra host, MiB"], rows)


def clients_table(found: dict[int, dict[str, list[float]]]) -> str:
    names = list(found[1])
    headings = [f"{_LABELS[name]}: {what}, µs" for name in names for what in ("median", "99%")]
    rows = (
        [clients, *(f"{time * 1e6:,.0f}" for name in names for time in own[name])]
        for clients, own in found.items()
    )
    return _table(["Clients", *headings], rows)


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
        links = [fact["link_seconds"] for fact in facts if fact["link_seconds"]]
        held = ("staging_bytes", "extra_resident_bytes", "extra_gpu_bytes")
        return [
            size_name(size),
            f"{median:.1f} ({min(times):.1f} to {max(times):.1f})",
            f"{size / median / 1e6:.2f}",
            f"{size / statistics.median(links) / 1e9:.2f}" if links else "",
            *(f"{max(fact[key] for fact in facts) / MIB:.0f}" for key in held),
            f"{max(fact['idle_cpu_seconds'] for fact in facts):g}",
        ]

    headings = [
        "Size",
        "ms",
        "GB/s",
        "Link",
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


def plot_cores(sweep: dict[int, Results], hardware: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle(f"Warm read into {hardware}")
    rates, cores = figure.subplots(1, 2)
    for name in next(iter(sweep.values())):
        own = [results[name] for results in sweep.values()]
        style = {"color": _COLOURS[name], "label": _LABELS[name]}
        rates.plot(
            list(sweep), [result.rate for result in own], "--" if name == "link" else "o-", **style
        )
        if name != "link":
            cores.plot(list(sweep), [result.gb_per_cpu_second for result in own], "o-", **style)
    rates.set(ylabel="GB/s", ylim=(0, None))
    cores.set(ylabel="GB/s per CPU core", yscale="log")
    for axes in (rates, cores):
        axes.set_xscale("log", base=2)
        axes.set_xticks(list(sweep), [size_name(size) for size in sweep], fontsize=8)
        axes.grid(alpha=0.25)
    figure.legend(
        *rates.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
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
