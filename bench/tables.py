"""The data as Markdown."""

import statistics
from collections.abc import Iterable, Sequence

from bench import stats
from bench.data import Data, Row
from bench.jobs import size_name
from bench.options import SYSTEMS
from bench.split import split

LABELS = {"null": "Null layer", "cryptfs": "Cryptfs"}
NOTHING = "-"


def label(system: str) -> str:
    return LABELS.get(system, system)


def systems_in(rows: Iterable[Row]) -> list[str]:
    present = {system for row in rows for system in row["systems"]}
    return [system for system in SYSTEMS if system in present]


def size_of(row: Row) -> str:
    parameters = row["parameters"]
    if "size" in parameters:
        return size_name(parameters["size"])
    return f"{parameters['files']:,}" if "files" in parameters else ""


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")


def quantity(value: float | None, unit: str = "s") -> str:
    if value is None:
        return NOTHING
    units = {"s": ((1, "s"), (1e-3, "ms"), (1e-6, "µs")), "B": ((1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B"))}
    if unit not in units or value == 0:
        return f"{value:,.0f}"
    factor, name = next((pair for pair in units[unit] if abs(value) >= pair[0]), units[unit][-1])
    return f"{number(value / factor)} {name}"


def ratio(value: stats.Spread | None) -> str:
    return f"{value.median:.2f}" if value else NOTHING


def figure(row: Row, system: str, items: int = 1) -> str:
    value = stats.spread(row, system)
    if not value:
        return "failed" if system in row["systems"] else NOTHING
    text = quantity(value.median / items, row["unit"])
    if value.high > value.low and value.median > 0:
        text += f" ±{(value.high - value.low) / 2 / value.median:.0%}"
    return text


def table(title: str, caption: str, head: Sequence[str], lines: Sequence[Sequence[str]]) -> list[str]:
    if not lines:
        return []
    body = [f"| {' | '.join(cells)} |" for cells in (head, *lines)]
    body.insert(1, "|---|" + "--:|" * (len(head) - 1))
    return [f"## {title}", caption, "\n".join(body)]


def bullets(title: str, lines: Sequence[str]) -> list[str]:
    return [f"## {title}", "\n".join(f"- {line}" for line in lines)] if lines else []


def wall_time(rows: Sequence[Row]) -> list[str]:
    systems = systems_in(rows)
    lines = []
    for row in rows:
        lead = stats.lead(row)
        versus = [ratio(stats.speed(row, "cryptfs")), f"{lead[1]:.2f}" if lead else NOTHING]
        lines.append([row["title"], *(figure(row, system) for system in systems), *versus])
    caption = "Medians, ± half the range. The last two columns are that system's time over ours."
    return table(
        "Wall time", caption, ["Work", *map(label, systems), "Against ext4", "Against the best peer"], lines
    )


def means(rows: dict[str, Row]) -> list[str]:
    """Leaves out the sweep and the further counts of processes, which would outvote the rest."""
    kinds = [
        row
        for name, row in rows.items()
        if not name.startswith("sweep.") and row["parameters"].get("processes", 1) == 1
    ]
    ratios = {
        "ext4's speed": [speed.median for row in kinds if (speed := stats.speed(row, "cryptfs"))],
        "the null layer's speed": [
            speed.median for row in kinds if (speed := stats.speed(row, "cryptfs", "null"))
        ],
        "the best peer's speed": [lead[1] for row in kinds if (lead := stats.lead(row))],
    }
    lines = [
        f"Cryptfs runs at {statistics.geometric_mean(values):.2f} times {name}, over {len(values)} rows."
        for name, values in ratios.items()
        if values
    ]
    return bullets("Geometric means", lines)


def losses(rows: Sequence[Row]) -> list[str]:
    timed = [row for row in rows if row["unit"] == "s" and stats.lead(row)]
    lines = [
        f"{row['title']}: {1 / speed.median:.2f} times the time of {peer}."
        for row in timed
        for peer in stats.PEERS
        if (speed := stats.speed(row, "cryptfs", peer)) and speed.median < 1
    ]
    return bullets("Where Cryptfs is slower than a peer", lines or ["In no row."]) if timed else []


def cpu_time(rows: Sequence[Row]) -> list[str]:
    systems = systems_in(rows)
    lines = [
        [row["title"], *(quantity(stats.cpu_seconds(row, system)) for system in systems)] for row in rows
    ]
    return table("CPU time", "The daemon and the workload together.", ["Work", *map(label, systems)], lines)


def costs(rows: Sequence[Row]) -> list[str]:
    lines = [
        [
            row["title"],
            f"{parts.requests:,.0f}",
            *map(quantity, (parts.round_trip, parts.serving, parts.floor, parts.total)),
            *(
                f"{part / parts.total:.0%}"
                for part in (parts.lower, parts.fuse, parts.template, parts.cipher)
            ),
        ]
        for row in rows
        if (parts := split(row))
    ]
    head = [
        "Work",
        "Requests",
        "Round trip",
        "Serving",
        "Floor",
        "Cryptfs",
        "ext4",
        "FUSE",
        "Template",
        "Cipher",
    ]
    caption = (
        "The floor is ext4's time plus a round trip for each request.\n"
        "Serving is the daemon's own count of its time, added up over its threads.\n"
        "A negative share means that the system with more to do was the faster one."
    )
    return table("Where the time goes", caption, head, lines)


def growth(data: Data) -> list[str]:
    pairs = stats.pairs(data)
    systems = systems_in(data["rows"].values())
    lines = []
    for small, large in pairs.values():
        line = [small["title"], f"{size_of(small)} and {size_of(large)}" if size_of(small) else "as above"]
        for system in systems:
            line += [figure(row, system, row["items"]) for row in (small, large)]
            line.append(ratio(stats.growth(small, large, system)))
        if small["items"] > 1 and "files" in small["parameters"]:
            line[0] += ", for each file"
        lines.append(line)
    head = [f"{label(system)}, {column}" for system in systems for column in ("usual", "tenfold", "ratio")]
    caption = "Medians, ± half the range. A ratio of 1 means that the cost does not grow with the size."
    paired = {f"{stem}.{size}" for stem in pairs for size in ("1x", "10x")}
    rest = [
        [
            row["title"] + (f" ({name})" if name.endswith((".1x", ".10x")) else ""),
            *(figure(row, s) for s in systems),
        ]
        for name, row in data["rows"].items()
        if name not in paired
    ]
    return [
        *table("At ten times the size", caption, ["Work", "Sizes", *head], lines),
        *table("At one size", "Totals.", ["Work", *map(label, systems)], rest),
    ]


def failures(rows: dict[str, Row]) -> list[str]:
    lines = [
        f"{label(system)} at `{name}`: {reason}."
        for name, row in rows.items()
        for system, cell in row["systems"].items()
        for reason in dict.fromkeys(cell["failures"])
    ]
    return bullets("Failures", lines)


def runs(data: Data) -> list[str]:
    lines = [
        f"{run['date']}: {sum(row['run'] == name for row in data['rows'].values())} rows "
        f"on {run['cores']} cores of {run['cpu']}, Linux {run['kernel']}, "
        f"with the images {'on' if run['image'] == 'disk' else 'in'} "
        f"{run['image']}.{' Scaled down with `--quick`.' if run['quick'] else ''}"
        for name, run in data["runs"].items()
    ]
    return bullets("Runs", lines)


def render(suite: str, data: Data) -> str:
    rows = list(data["rows"].values())
    if suite == "scale":
        compared = [
            row | {"title": f"{row['title']} (`{name}`)"}
            for name, row in data["rows"].items()
            if all(cell.get("min", 1) > 0 for cell in row["systems"].values()) and ".span" not in name
        ]
        parts = [*growth(data), *losses(compared)]
    else:
        parts = [*wall_time(rows), *means(data["rows"]), *losses(rows), *cpu_time(rows), *costs(rows)]
    return "\n\n".join([f"# The {suite} suite", *runs(data), *parts, *failures(data["rows"])]) + "\n"
