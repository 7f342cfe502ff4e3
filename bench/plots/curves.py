"""Plots of throughput over a parameter."""

from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from bench import stats
from bench.data import Data, Row
from bench.jobs import MIB, size_name
from bench.plots.style import COLOURS, MARKERS, canvas, errors, legend
from bench.tables import label, systems_in


def curves(axes: Axes, rows: Sequence[Row], parameter: str, amount: Callable[[Row], float]) -> None:
    for system in systems_in(rows):
        points = {
            row["parameters"][parameter]: seconds.inverse().times(amount(row))
            for row in rows
            if (seconds := stats.spread(row, system))
        }
        axes.errorbar(
            list(points),
            [point.median for point in points.values()],
            yerr=errors(list(points.values())),
            marker=MARKERS[system],
            color=COLOURS[system],
            markersize=4.5,
            linewidth=2 if system == "cryptfs" else 1,
            elinewidth=1,
            capsize=2,
            label=label(system),
        )
    axes.set_xscale("log")
    axes.set_yscale("log")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.grid(axis="y")


def group(data: Data, name: str) -> list[Row]:
    return [
        row
        for own, row in data["rows"].items()
        if own.startswith(f"{name}.") and any(stats.spread(row, system) for system in row["systems"])
    ]


def processes(data: Data, name: str, title: str, unit: str) -> Figure | None:
    rows = group(data, name)
    if not rows:
        return None
    figure = canvas(f"{title}: the same work over more processes", 4)
    axes = figure.add_subplot()
    curves(axes, rows, "processes", lambda row: row["items"])
    counts = [row["parameters"]["processes"] for row in rows]
    axes.set_xticks(counts, [str(count) for count in counts])
    axes.set_xlabel(f"Processes, on {data['runs'][rows[0]['run']]['cores']} cores")
    axes.set_ylabel(unit)
    legend(figure, axes)
    return figure


def sweep(data: Data) -> Figure | None:
    rows = group(data, "sweep")
    if not rows:
        return None
    records = sorted({row["parameters"]["record"] for row in rows})
    sizes = sorted({row["parameters"]["size"] for row in rows})
    figure = canvas("Throughput by file size and record size", 6)
    grid = figure.subplots(2, len(records), sharex=True, sharey=True, squeeze=False)
    for panels, verb, title in zip(grid, ("Write", "Read"), ("Write and sync", "Read, cold"), strict=True):
        for axes, record in zip(panels, records, strict=True):
            own = [
                row for row in rows if row["parameters"]["record"] == record and row["title"].startswith(verb)
            ]
            curves(axes, own, "size", lambda row: row["items"] * row["parameters"]["size"] / MIB)
            axes.set_title(f"{title}: {size_name(record)} records")
        panels[0].set_ylabel("MiB a second")
    for axes in grid[-1]:
        axes.set_xticks(sizes, [size_name(size).replace(" ", "\n") for size in sizes])
        axes.set_xlabel("File size")
    legend(figure, max(grid.flat, key=lambda axes: len(axes.containers)))
    return figure
