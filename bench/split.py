"""Splits the time of Cryptfs into the lower file system, FUSE, the template and the cipher."""

from typing import NamedTuple

from bench.data import Requests, Row
from bench.stats import median, spread


class Split(NamedTuple):
    """In seconds. The first four add up to the time of Cryptfs, so noise can make one negative."""

    lower: float
    fuse: float
    template: float
    cipher: float
    requests: float
    round_trip: float
    serving: float

    @property
    def total(self) -> float:
        return self.lower + self.fuse + self.template + self.cipher

    @property
    def floor(self) -> float:
        return self.lower + self.requests * self.round_trip


def round_trips(requests: Requests) -> int:
    """A forget gets no reply."""
    return sum(count for kind, count in requests["counts"].items() if kind != "forget")


def split(row: Row) -> Split | None:
    ext4, null, cryptfs = (spread(row, system) for system in ("ext4", "null", "cryptfs"))
    if not (ext4 and null and cryptfs):
        return None
    served = [s["requests"] for s in row["systems"]["cryptfs"]["samples"] if "requests" in s]
    requests = median(map(round_trips, served))
    serving = median(each["total_ns"] / 1e9 for each in served)
    trip = median(s["round_trip_s"] for s in row["systems"]["null"]["samples"] if "round_trip_s" in s)
    if requests is None or serving is None or trip is None:
        return None
    excess = null.median - ext4.median
    fuse = min(requests * trip, max(excess, 0))
    return Split(ext4.median, fuse, excess - fuse, cryptfs.median - null.median, requests, trip, serving)
