"""The tables and the chart. Every ratio is the peer's figure over Ferrule's: above 1, Ferrule wins."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Record = dict[str, Any]

NAME_WIDTH, COLUMN_WIDTH = 22, 11


def ratio(record: Record, figure: str) -> float:
    return record["peer"][figure] / record["ferrule"][figure]


def duration(seconds: float) -> str:
    unit, size = ("s", 1.0) if seconds >= 0.9995 else ("ms", 1e-3) if seconds >= 0.9995e-3 else ("us", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def pair(record: Record, figure: str, show: Callable[[float], str] = duration) -> list[str]:
    return [show(record["ferrule"][figure]), show(record["peer"][figure]), f"{ratio(record, figure):.2f}x"]


@dataclass(frozen=True)
class Table:
    """Prints each row as it is measured."""

    headings: list[str]
    cells: Callable[[Record], list[str]]
    #: The figures whose ratios are averaged under the table.
    averaged: tuple[str, ...] = ()

    def print_heading(self, title: str) -> None:
        print()
        self._print(title, self.headings)

    def print_row(self, name: str, record: Record) -> None:
        if "error" in record:
            self._print(name, [" FAILED: " + record["error"].splitlines()[0][:200]])
        else:
            self._print(name, self.cells(record))

    def print_summary(self, records: Iterable[Record]) -> None:
        passed = [record for record in records if "error" not in record]
        for figure in self.averaged if len(passed) > 1 else ():
            ratios = [ratio(record, figure) for record in passed]
            print(
                f"{figure.rpartition('_')[0].replace('_', ' ')}, over {len(ratios)}:"
                f" geometric mean {statistics.geometric_mean(ratios):.2f}x,"
                f" median {statistics.median(ratios):.2f}x, worst {min(ratios):.2f}x"
            )

    @staticmethod
    def _print(name: str, cells: list[str]) -> None:
        print(name.ljust(NAME_WIDTH) + "".join(cell.rjust(COLUMN_WIDTH) for cell in cells), flush=True)


def _program_cells(record: Record) -> list[str]:
    first_calls = pair(record, "first_call_seconds")[:2]
    return [*pair(record, "compile_seconds"), *first_calls, *pair(record, "run_seconds")]


PROGRAMS = Table(
    ["compile", "XLA", "ratio", "first call", "XLA", "run", "XLA", "ratio"],
    _program_cells,
    ("compile_seconds", "run_seconds"),
)
MEMORY = Table(
    ["peak", "XLA", "ratio"],
    lambda record: pair(record, "peak_bytes", lambda size: f"{size / 2**20:.0f} MiB"),
    ("peak_bytes",),
)
CALLS = Table(["time", "XLA", "ratio"], lambda record: pair(record, "run_seconds"))


def _scaling_cells(record: Record) -> list[str]:
    (few, many), (short, long) = record["op_counts"], record["compile_seconds"]
    own_short, own_long = record["plugin_seconds"]
    own = [duration(own_long), f"{own_long / own_short:.1f}x"] if own_short else ["", ""]
    return [f"{few:,}", duration(short), f"{many:,}", duration(long), f"{long / short:.1f}x", *own]


SCALING = Table(["ops", "compile", "ops", "compile", "growth", "own share", "growth"], _scaling_cells)
LIMITS = Table(
    ["f32 GFLOP/s", "copy GB/s"],
    lambda record: [f"{record[figure] / 1e9:.1f}" for figure in ("f32_flops_per_second", "bytes_per_second")],
)


def kernel_table(limits: Record) -> Table:
    """`limits` are the machine's, or empty where they are unknown."""

    def cells(record: Record) -> list[str]:
        if record["flop_count"]:
            work, unit = record["flop_count"], "GF/s"
            limit = limits.get("f32_flops_per_second", 0) / (2 if record["x64"] else 1)
        else:
            work, unit, limit = record["byte_count"], "GB/s", limits.get("bytes_per_second", 0)
        rate = work / record["ferrule"]["run_seconds"]
        return [
            *pair(record, "run_seconds"),
            f"{rate / 1e9:.1f} {unit}",
            f"{rate / limit:.0%}" if limit else "",
        ]

    return Table(["run", "XLA", "ratio", "rate", "of limit"], cells, ("run_seconds",))


def draw_chart(programs: dict[str, Record], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    passed = [name for name, record in programs.items() if "error" not in record]
    names = sorted(passed, key=lambda name: ratio(programs[name], "run_seconds"))
    figure = Figure(figsize=(9, 1.4 + 0.26 * len(names)), layout="constrained")
    figure.suptitle(title)
    panels = {"compile_seconds": "compiles", "run_seconds": "runs"}
    for axes, (key, verb) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        ratios = [ratio(programs[name], key) for name in names]
        colours = ["#2a7ab0" if value >= 1 else "#c8553d" for value in ratios]
        bars = axes.barh(names, [value - 1 for value in ratios], left=1, color=colours)
        axes.bar_label(bars, [f"{value:.3g}" for value in ratios], padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xscale("log", base=2)
        axes.set_xlim(min(1, *ratios) / 1.6, max(1, *ratios) * 1.8)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel(
            f"{verb} this many times as fast (geometric mean {statistics.geometric_mean(ratios):.3g})"
        )
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
