"""Plots with a line for each row."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator, PercentFormatter

from bench import stats
from bench.data import Data, Row
from bench.plots.style import COLOURS, MARKERS, canvas, errors, legend
from bench.split import split
from bench.tables import label, quantity, size_of, systems_in


def headline(data: Data) -> list[Row]:
    """The sweep and the middle counts of processes have plots of their own."""
    return [
        row
        for name, row in data["rows"].items()
        if not name.startswith("sweep.") and row["parameters"].get("processes", 1) in (1, 32)
    ]


def frame(title: str, names: Sequence[str], pitch: float) -> tuple[Figure, Axes]:
    figure = canvas(title, 1.3 + pitch * len(names))
    axes = figure.add_subplot()
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return figure, axes


def dots(axes: Axes, series: dict[str, list[stats.Spread | None]]) -> None:
    """Ratios on a logarithmic axis, where half and double lie equally far from 1."""
    for place, (system, values) in enumerate(series.items()):
        shift = (place - (len(series) - 1) / 2) * 0.19
        found = {line + shift: value for line, value in enumerate(values) if value}
        axes.errorbar(
            [value.median for value in found.values()],
            list(found),
            xerr=errors(list(found.values())),
            fmt=MARKERS[system],
            color=COLOURS[system],
            markersize=6 if system == "cryptfs" else 4.5,
            elinewidth=1,
            label=label(system),
        )
    for line in range(0, len(axes.get_yticks()), 2):
        axes.axhspan(line - 0.5, line + 0.5, color="#F4F4F4", linewidth=0, zorder=0)
    axes.axvline(1, color=COLOURS["ext4"], linewidth=1, zorder=1)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, 0.45), max(high, 2.1))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def overview(data: Data) -> Figure | None:
    rows = [row for row in headline(data) if stats.spread(row, "ext4")]
    systems = [system for system in systems_in(rows) if system != "ext4"]
    if not systems:
        return None
    failed = [[label(system) for system, cell in row["systems"].items() if cell["failures"]] for row in rows]
    names = [
        row["title"] + (f"\n(failed: {', '.join(who)})" if who else "")
        for row, who in zip(rows, failed, strict=True)
    ]
    figure, axes = frame("Speed relative to ext4", names, 0.36)
    dots(axes, {system: [stats.speed(row, system) for row in rows] for system in systems})
    axes.set_xlabel("Further right is faster, and ext4 is 1. Medians, with the range of the rounds.")
    legend(figure, axes)
    return figure


def costs(data: Data) -> Figure | None:
    rows = [(row, parts) for row in headline(data) if (parts := split(row))]
    if not rows:
        return None
    names = [f"{row['title']} ({quantity(parts.total)})" for row, parts in rows]
    figure, axes = frame("Where the time of Cryptfs goes", names, 0.28)
    colours = {"ext4": "#999999", "FUSE": "#E69F00", "Template": "#56B4E9", "Cipher": "#0072B2"}
    right, left = [0.0] * len(rows), [0.0] * len(rows)
    for index, (name, colour) in enumerate(colours.items()):
        shares = [parts[index] / parts.total for _, parts in rows]
        starts = [(right if share >= 0 else left)[line] for line, share in enumerate(shares)]
        axes.barh(range(len(rows)), shares, 0.7, starts, color=colour, edgecolor="white", label=name)
        for line, share in enumerate(shares):
            (right if share >= 0 else left)[line] += share
    totals = [own.times(1 / own.median) for row, _ in rows if (own := stats.spread(row, "cryptfs"))]
    axes.errorbar(
        [1] * len(rows),
        range(len(rows)),
        xerr=errors(totals),
        fmt="k|",
        elinewidth=1,
        label="Total, and its range",
    )
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlim(min(left) - 0.01, max(*right, *(total.high for total in totals)) + 0.02)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("Differences of medians. A part left of 0 is noise, or a gain.")
    legend(figure, axes)
    return figure


def growth(data: Data) -> Figure | None:
    pairs = [
        pair for name, pair in stats.pairs(data).items() if pair[0]["unit"] == "s" and ".latency." not in name
    ]
    if not pairs:
        return None
    names = [f"{small['title']} ({size_of(small)} to {size_of(large)})" for small, large in pairs]
    figure, axes = frame("Time for each item at ten times the size", names, 0.3)
    systems = systems_in(row for pair in pairs for row in pair)
    dots(axes, {system: [stats.growth(*pair, system) for pair in pairs] for system in systems})
    axes.set_xlabel("Over that at the usual size: 1 is no growth.")
    legend(figure, axes)
    return figure
