"""The data as SVG."""

from bench.data import Data
from bench.plots import curves, rows, style


def draw(suite: str, data: Data) -> dict[str, str]:
    """Returns each plot that the data has rows for, by name."""
    style.apply()
    match suite:
        case "classic":
            figures = {
                "overview": rows.overview(data),
                "postmark": curves.processes(data, "postmark", "PostMark", "Transactions a second"),
                "sweep": curves.sweep(data),
                "split": rows.costs(data),
            }
        case "real":
            figures = {"real": rows.overview(data), "real-split": rows.costs(data)}
        case _:
            title = "Creating, reading and deleting small files"
            figures = {
                "scale": rows.growth(data),
                "scale-processes": curves.processes(data, "processes", title, "Files a second"),
            }
    quick = any(run["quick"] for run in data["runs"].values())
    return {name: style.svg(figure, quick) for name, figure in figures.items() if figure}
