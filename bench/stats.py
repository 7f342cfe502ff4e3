"""Figures derived from the rows."""

import statistics
from collections.abc import Iterable
from typing import NamedTuple

from bench.data import Data, Row


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    def times(self, factor: float) -> "Spread":
        return Spread(self.median * factor, self.low * factor, self.high * factor)

    def inverse(self) -> "Spread":
        return Spread(1 / self.median, 1 / self.high, 1 / self.low)


def spread(row: Row, system: str) -> Spread | None:
    cell = row["systems"].get(system)
    return Spread(cell["median"], cell["min"], cell["max"]) if cell and "median" in cell else None


def cpu_seconds(row: Row, system: str) -> float | None:
    if not spread(row, system):
        return None
    samples = row["systems"][system]["samples"]
    return median(s["workload_cpu_s"] + s.get("daemon_cpu_s", 0) for s in samples if "workload_cpu_s" in s)


def median(values: Iterable[float]) -> float | None:
    listed = list(values)
    return statistics.median(listed) if listed else None


def speed(row: Row, system: str, against: str = "ext4") -> Spread | None:
    """The median time of `against` over the times of `system`."""
    own, other = spread(row, system), spread(row, against)
    return own.inverse().times(other.median) if own and other else None


def fastest(row: Row, systems: Iterable[str]) -> str | None:
    times = {system: own.median for system in systems if (own := spread(row, system))}
    return min(times, key=times.__getitem__, default=None)


def speed_up(row: Row, rivals: Iterable[str]) -> float | None:
    """The time of the fastest of `rivals` over that of Cryptfs."""
    rival = fastest(row, rivals)
    ratio = speed(row, "cryptfs", rival) if rival else None
    return ratio.median if ratio else None


def cpu_ratio(row: Row, rivals: Iterable[str]) -> float | None:
    """The CPU time of Cryptfs over the least that any of `rivals` takes."""
    own = cpu_seconds(row, "cryptfs")
    least = min((seconds for rival in rivals if (seconds := cpu_seconds(row, rival))), default=None)
    return own / least if own and least else None


def pairs(data: Data) -> dict[str, tuple[Row, Row]]:
    """The rows that one run has measured at both the usual size and ten times it."""
    found = {}
    for name, small in data["rows"].items():
        stem = name.removesuffix(".1x")
        large = data["rows"].get(f"{stem}.10x")
        if large and large["run"] == small["run"]:
            found[stem] = (small, large)
    return found


def per_item(row: Row, system: str) -> Spread | None:
    total = spread(row, system)
    return total.times(1 / row["items"]) if total else None


def growth(small: Row, large: Row, system: str) -> Spread | None:
    """The cost of an item in the large row over that in the small one."""
    before, after = per_item(small, system), per_item(large, system)
    return after.times(1 / before.median) if before and after and before.median > 0 else None
