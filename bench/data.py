"""The data files, one for each suite, and how a later run updates them."""

import json
import os
import statistics
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict


class Sample(TypedDict):
    value: float
    daemon_cpu_s: NotRequired[float]
    workload_cpu_s: NotRequired[float]


class Cell(TypedDict):
    """One system in one row. After any failure it has no summary: the rest would be a biased choice."""

    samples: list[Sample]
    failures: list[str]
    median: NotRequired[float]
    min: NotRequired[float]
    max: NotRequired[float]


class Row(TypedDict):
    title: str
    unit: str
    items: int
    parameters: dict[str, int]
    in_means: bool
    run: str
    systems: dict[str, Cell]


class Run(TypedDict):
    date: str
    quick: bool
    busy: bool
    rounds: int
    image: str
    kernel: str
    cpu: str
    cores: int
    memory_gib: int
    open_files: int
    versions: dict[str, str]


class Data(TypedDict):
    runs: dict[str, Run]
    rows: dict[str, Row]


def cell(samples: list[Sample], failures: list[str]) -> Cell:
    result = Cell(samples=samples, failures=failures)
    if samples and not failures:
        values = [sample["value"] for sample in samples]
        result["median"], result["min"], result["max"] = statistics.median(values), min(values), max(values)
    return result


def merge(old: Data, new: Data, order: Sequence[str], settled: Collection[str]) -> Data:
    """Takes each row whole from one side, since ratios hold only within a run.

    A new row replaces an old one only once it is `settled`: every system has had a turn at it.
    Rows that are not in `order` are dropped, and so are runs without a row.
    """
    rows = dict(old["rows"])
    rows |= {name: row for name, row in new["rows"].items() if name in settled or name not in rows}
    rows = {name: rows[name] for name in order if name in rows}
    used = {row["run"] for row in rows.values()}
    runs = {name: run for name, run in (old["runs"] | new["runs"]).items() if name in used}
    return Data(runs=runs, rows=rows)


def load(path: Path) -> Data:
    if not path.exists():
        return Data(runs={}, rows={})
    data: Data = json.loads(path.read_text())
    return data


def save(path: Path, data: Data) -> None:
    write(path, json.dumps(data, indent=1) + "\n")


def write(path: Path, text: str) -> None:
    """Replaces a file in one step."""
    make_folder(path.parent)
    draft = path.with_name(path.name + ".new")
    draft.write_text(text)
    inherit_owner(draft)
    draft.replace(path)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir()
        inherit_owner(folder)


def inherit_owner(path: Path) -> None:
    """Measuring runs as root, often in a user's checkout."""
    if os.geteuid() == 0:
        status = path.parent.stat()
        os.chown(path, status.st_uid, status.st_gid)
