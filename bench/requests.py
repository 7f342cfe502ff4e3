"""Reads the counters of `cryptfs status --requests --json`."""

import json

from bench.data import Requests


def parse(status: str) -> Requests | None:
    """Takes the status of one view."""
    (view,) = json.loads(status)["mounts"]
    kinds = view.get("requests")
    if kinds is None:
        return None
    counts = {kind["kind"]: kind["count"] for kind in kinds}
    return Requests(counts=counts, total_ns=sum(kind["total_ns"] for kind in kinds))


def difference(before: Requests, after: Requests) -> Requests:
    counts = {kind: count - before["counts"].get(kind, 0) for kind, count in after["counts"].items()}
    return Requests(
        counts={kind: count for kind, count in counts.items() if count},
        total_ns=after["total_ns"] - before["total_ns"],
    )
