"""The everyday suite as one plot. The colours are Okabe and Ito's."""

import io
import re
import statistics
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bench import stats
from bench.data import Data, Row
from bench.options import PEERS
from bench.tables import label

OURS, PEER, GREY = "#0072B2", "#E69F00", "#555555"
BAR_HEIGHT = 0.38


class Bar(NamedTuple):
    line: float
    speed: stats.Spread
    note: str = ""


def bars(rows: list[Row], systems: tuple[str, ...], shift: float) -> list[Bar]:
    """The speed of the fastest of `systems` in each row, and below those their geometric mean."""
    found = []
    for line, row in enumerate(rows):
        if (system := stats.fastest(row, systems)) and (speed := stats.speed(row, system)):
            found.append(Bar(line + shift, speed, label(system) if len(systems) > 1 else ""))
    if found:
        mean = statistics.geometric_mean(bar.speed.median for bar in found)
        found.append(Bar(len(rows) + 0.4 + shift, stats.Spread(mean, mean, mean)))
    return found


def draw_bars(axes: Axes, series: list[Bar], name: str, colour: str) -> None:
    if not series:
        return
    lines = [bar.line for bar in series]
    axes.barh(lines, [bar.speed.median for bar in series], BAR_HEIGHT, color=colour, label=name)
    axes.hlines(lines, [bar.speed.low for bar in series], [bar.speed.high for bar in series], "black", lw=0.7)
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    for bar in series:
        text, end = f"{bar.speed.median:.0%}  {bar.note}", (bar.speed.high, bar.line)
        axes.annotate(text, end, (4, 0), textcoords="offset points", va="center", size=7.5, bbox=backing)


def figure(data: Data) -> Figure | None:
    """Shows the rows that the geometric means count. It needs the times of ext4 and Cryptfs."""
    rows = [row for row in data["rows"].values() if row["in_means"] and stats.speed(row, "cryptfs")]
    if not rows:
        return None
    matplotlib.rc("font", size=9)
    canvas = Figure(figsize=(8.5, 1.6 + 0.38 * len(rows)), layout="constrained", facecolor="white")
    quick = any(run["quick"] for run in data["runs"].values())
    title = "Everyday work: speed as a share of plain ext4's" + " (scaled down)" * quick
    canvas.suptitle(title, fontweight="bold")
    axes = canvas.add_subplot()
    axes.axvline(1, color=GREY, linewidth=1, linestyle="--", zorder=0, label="ext4")
    draw_bars(axes, bars(rows, ("cryptfs",), -BAR_HEIGHT / 2), "Cryptfs", OURS)
    draw_bars(axes, bars(rows, PEERS, BAR_HEIGHT / 2), "The fastest peer in that row", PEER)

    titles = [row["title"].replace("`", "") for row in rows]
    axes.set_yticks([*range(len(rows)), len(rows) + 0.4], [*titles, "Geometric mean"])
    axes.get_yticklabels()[-1].set_fontweight("bold")
    axes.set_ylim(len(rows) + 1, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel("Longer is faster. Bars are medians, and lines the range of the rounds.")
    axes.spines[["top", "right"]].set_visible(False)
    canvas.legend(loc="outside lower center", ncols=3, frameon=False)
    return canvas


def svg(canvas: Figure) -> str:
    matplotlib.rc("svg", fonttype="none", hashsalt="cryptfs")
    text = io.StringIO()
    canvas.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
    # Two decimals of a point are finer than any screen. Only coordinates have more than four.
    short = re.sub(r"(\d\.\d\d)\d{3,}", r"\1", text.getvalue())
    return re.sub(
        r"\s*\n\s*", "\n", re.sub(r"'DejaVu Sans',[^;\"]*sans-serif", "'DejaVu Sans', sans-serif", short)
    )
