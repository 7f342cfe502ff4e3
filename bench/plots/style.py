"""What the plots share. The colours are Okabe and Ito's, and each system has a marker of its own too."""

import io
import re
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.stats import Spread

COLOURS = {
    "ext4": "#555555",
    "null": "#56B4E9",
    "cryptfs": "#0072B2",
    "gocryptfs": "#E69F00",
    "securefs": "#CC79A7",
}
MARKERS = {"ext4": "x", "null": "D", "cryptfs": "o", "gocryptfs": "s", "securefs": "^"}
WIDTH = 8.5


def apply() -> None:
    matplotlib.rc("svg", fonttype="none", hashsalt="cryptfs")
    matplotlib.rc("font", size=9)
    matplotlib.rc("axes", axisbelow=True, titlesize=9)
    matplotlib.rc("axes.spines", top=False, right=False)
    matplotlib.rc("grid", color="#E4E4E4")
    matplotlib.rc("legend", frameon=False)


def canvas(title: str, height: float) -> Figure:
    figure = Figure(figsize=(WIDTH, height), layout="constrained", facecolor="white")
    figure.suptitle(title, fontweight="bold")
    return figure


def legend(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels))


def errors(values: Sequence[Spread]) -> list[list[float]]:
    return [[max(v.median - v.low, 0) for v in values], [max(v.high - v.median, 0) for v in values]]


def svg(figure: Figure, quick: bool) -> str:
    if quick:
        figure.suptitle(f"{figure.get_suptitle()} (quick run, scaled down)", fontweight="bold")
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
    # Two decimals of a point are finer than any screen. Only coordinates have more than four.
    short = re.sub(r"(\d\.\d\d)\d{3,}", r"\1", text.getvalue())
    return re.sub(
        r"\s*\n\s*", "\n", re.sub(r"'DejaVu Sans',[^;\"]*sans-serif", "'DejaVu Sans', sans-serif", short)
    )
