"""The data as Markdown."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from bench import stats
from bench.data import Data, Row
from bench.jobs import size_name
from bench.options import PEERS, SYSTEMS

LABELS = {
    "cryptfs": "Cryptfs",
    "cryptfs-root": "Cryptfs, as root",
    "cryptfs-container": "Container",
    "baseline": "Baseline",
    "gocryptfs-cached": "gocryptfs, cached",
}
NOTHING = "-"


class Rival(NamedTuple):
    """What Cryptfs is compared with: in each row, the best of `systems`."""

    name: str
    systems: tuple[str, ...]
    speed_heading: str
    cpu_heading: str | None = None


RIVALS = (
    Rival("the best peer", PEERS, "Speed-up over the best peer", "CPU time over the lowest peer's"),
    Rival("ext4", ("ext4",), "Share of ext4's speed"),
    Rival("the baseline", ("baseline",), "Speed-up over the baseline", "CPU time over the baseline's"),
    Rival("Cryptfs as root", ("cryptfs-root",), "Share of root's speed"),
)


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


def ratio(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.2f}"


def seconds(row: Row, system: str) -> str:
    value = stats.spread(row, system)
    return f"{value.median:.{3 if value.median < 0.1 else 2}f}" if value else figure(row, system)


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


def wall_time(rows: Sequence[Row], caption: str, cell: Callable[[Row, str], str]) -> list[str]:
    systems = systems_in(rows)
    columns = {label(system): [cell(row, system) for row in rows] for system in systems}
    rivals = [rival for rival in RIVALS if "cryptfs" in systems and set(rival.systems) & set(systems)]
    for rival in rivals:
        columns[rival.speed_heading] = [ratio(stats.speed_up(row, rival.systems)) for row in rows]
    for rival in rivals:
        if rival.cpu_heading:
            columns[rival.cpu_heading] = [ratio(stats.cpu_ratio(row, rival.systems)) for row in rows]
    titles = [row["title"] + ("" if row["in_means"] else " †") for row in rows]
    if not all(row["in_means"] for row in rows):
        caption += " The geometric means leave out rows with †."
    return table("Wall time", caption, ["Work", *columns], list(zip(titles, *columns.values(), strict=True)))


def means(rows: dict[str, Row]) -> list[str]:
    lines = []
    for rival in RIVALS:
        ratios = {
            name: value
            for name, row in rows.items()
            if row["in_means"] and (value := stats.speed_up(row, rival.systems))
        }
        if ratios:
            worst = min(ratios, key=ratios.__getitem__)
            lines.append(
                f"Cryptfs runs at {statistics.geometric_mean(ratios.values()):.2f} times the speed of "
                f"{rival.name}, over {len(ratios)} rows. The lowest is {ratios[worst]:.2f}, at `{worst}`."
            )
    return bullets("Geometric means", lines)


def losses(rows: Sequence[Row]) -> list[str]:
    timed = [row for row in rows if row["unit"] == "s" and stats.speed_up(row, PEERS)]
    lines = [
        f"{row['title']}: {1 / speed.median:.2f} times the time of {label(peer)}."
        for row in timed
        for peer in PEERS
        if (speed := stats.speed(row, "cryptfs", peer)) and speed.median < 1
    ]
    return bullets("Where Cryptfs is slower than a peer", lines or ["In no row."]) if timed else []


def cpu_time(rows: Sequence[Row]) -> list[str]:
    systems = systems_in(rows)
    lines = [
        [row["title"], *(quantity(stats.cpu_seconds(row, system)) for system in systems)] for row in rows
    ]
    return table("CPU time", "The daemon and the workload together.", ["Work", *map(label, systems)], lines)


def growth(data: Data) -> list[str]:
    pairs = stats.pairs(data)
    systems = systems_in(data["rows"].values())
    lines = []
    for small, large in pairs.values():
        line = [small["title"], f"{size_of(small)} and {size_of(large)}" if size_of(small) else "as above"]
        for system in systems:
            line += [figure(row, system, row["items"]) for row in (small, large)]
            factor = stats.growth(small, large, system)
            line.append(ratio(factor.median if factor else None))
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
    lines = []
    for name, run in data["runs"].items():
        lines.append(
            f"{run['date']}: {sum(row['run'] == name for row in data['rows'].values())} rows "
            f"on {run['cores']} cores of {run['cpu']}, Linux {run['kernel']}, "
            f"with the images {'on' if run['image'] == 'disk' else 'in'} {run['image']}. "
            f"Rounds: {run['rounds']}."
            + " Scaled down with `--quick`." * run["quick"]
            + " Every core was busy with other work." * run["busy"]
        )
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
    elif suite == "everyday":
        parts = [*wall_time(rows, "Seconds, as medians of the rounds.", seconds), *means(data["rows"])]
    else:
        times = wall_time(rows, "Medians, ± half the range.", figure)
        parts = [*times, *means(data["rows"]), *losses(rows), *cpu_time(rows)]
    return "\n\n".join([f"# The {suite} suite", *runs(data), *parts, *failures(data["rows"])]) + "\n"
