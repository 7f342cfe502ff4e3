"""One system's turn at one job: what a suite measures with."""

import json
import resource
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.commands import Command, Finished, expect, run, together
from bench.data import Sample
from bench.options import Options
from bench.stage import Stage


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass
class Clock:
    """Adds up the steps of one measurement, without the time that Python takes between them."""

    turn: "Turn"
    seconds: float = 0

    def together(self, commands: list[Command]) -> Finished:
        finished = together(commands, self.turn.user)
        self.seconds += finished.seconds
        return finished

    def run(self, *command: str | int | Path) -> str:
        return self.together([command]).outputs[0]

    def work(self, command: str, path: Path, *numbers: int, count: int | None = None) -> dict[str, int]:
        figures = self.turn.work(command, path, *numbers, count=count)
        self.seconds += figures["ns"] / 1e9
        return figures

    def sync(self) -> None:
        # FUSE does not pass syncfs on. Closed files have reached the lower file system.
        self.work("syncfs", self.turn.stage.lower)


class Turn:
    def __init__(
        self, options: Options, stage: Stage, wanted: Collection[str], record: Callable[[str, Sample], None]
    ) -> None:
        self.options, self.stage, self.wanted, self.record = options, stage, wanted, record
        self.user, self.inputs = stage.user, stage.scratch.inputs
        self.work_program = self.tool("work")

    @property
    def view(self) -> Path:
        return self.stage.view

    def tool(self, name: str) -> Path:
        """A program or folder that scripts/bench has prepared."""
        return self.stage.scratch.within_reach(self.options.tools / name)

    def wants(self, *rows: str) -> bool:
        """A job may skip work that only other rows need."""
        return any(row in self.wanted for row in rows)

    def run(self, *command: str | int | Path) -> str:
        """Runs a program as the system's user. A view lets nobody else in, not even root."""
        return run(*command, user=self.user)

    def work(self, command: str, path: Path, *numbers: int, count: int | None = None) -> dict[str, int]:
        """Runs a command of bench/work, which must deal with `count` items."""
        figures: dict[str, int] = json.loads(self.run(self.work_program, command, path, *numbers))
        if count is not None:
            expect(f"the count of {command}", figures["count"], count)
        return figures

    def note(self, row: str, value: float) -> None:
        self.record(row, Sample(value=value))

    @contextmanager
    def measure(self, row: str, *, cold: bool = False) -> Iterator[Clock]:
        """Records the clock's time, unless the body raises."""
        if cold:
            self.stage.remount()
        # What earlier steps have left to write out is not this row's work.
        run("sync", "-f", self.stage.lower)
        daemon, clock = self.stage.daemon, Clock(self)
        daemon_cpu, workload_cpu = daemon.cpu_seconds() if daemon else 0, children_cpu_seconds()
        yield clock
        sample = Sample(value=round(clock.seconds, 9))
        sample["workload_cpu_s"] = round(children_cpu_seconds() - workload_cpu, 6)
        if daemon:
            sample["daemon_cpu_s"] = round(daemon.cpu_seconds() - daemon_cpu, 6)
        self.record(row, sample)

    def delete(self, row: str, path: Path, *, cold: bool = False) -> None:
        with self.measure(row, cold=cold) as clock:
            clock.run("rm", "-r", "--", path)
            clock.sync()
            self.work("exists", path, count=0)
