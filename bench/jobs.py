"""How a suite describes its work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bench.turn import Turn

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
PROCESSES = (1, 2, 4, 8, 16, 32)


@dataclass(frozen=True)
class Line:
    """A row, before it is measured. Tables of growth divide its value by `items`."""

    name: str
    title: str
    unit: str = "s"
    items: int = 1
    parameters: dict[str, int] = field(default_factory=dict)
    needs_daemon: bool = False
    in_means: bool = True


@dataclass(frozen=True)
class Job:
    """Rows that share their files. `work` starts on an empty file system, and records every row."""

    lines: Sequence[Line]
    work: Callable[["Turn"], None]

    @property
    def group(self) -> str:
        return self.lines[0].name.split(".")[0]


def matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def shares(total: int, parts: int) -> list[int]:
    return [total // parts + (part < total % parts) for part in range(parts)]


def size_name(size: int) -> str:
    for unit, name in ((GIB << 10, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size} B"


def processes_name(count: int) -> str:
    return "1 process" if count == 1 else f"{count} processes"
