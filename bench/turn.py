"""One system's turn at one job: what a suite measures with."""

import json
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import requests
from bench.commands import Command, Failure, Finished, expect, run, together
from bench.data import Requests, Sample
from bench.options import Options
from bench.stage import Stage

ROUND_TRIPS = 10_000


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass
class Clock:
    """Adds up the steps of one measurement, without the time that Python takes between them."""

    turn: "Turn"
    seconds: float = 0

    def together(self, commands: list[Command]) -> Finished:
        finished = together(commands)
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
    def __init__(self, options: Options, stage: Stage, record: Callable[[str, Sample], None]) -> None:
        self.options, self.stage, self.record = options, stage, record
        self.view = stage.view
        self.inputs = options.scratch / "inputs"
        self.round_trip: float | None = None

    def work(self, command: str, path: Path, *numbers: int, count: int | None = None) -> dict[str, int]:
        """Runs a command of bench/work, which must deal with `count` items."""
        figures: dict[str, int] = json.loads(run(self.options.tools / "work", command, path, *numbers))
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
        daemon, clock = self.stage.daemon, Clock(self)
        served = self.requests()
        daemon_cpu, workload_cpu = daemon.cpu_seconds() if daemon else 0, children_cpu_seconds()
        yield clock
        sample = Sample(value=round(clock.seconds, 9))
        sample["workload_cpu_s"] = round(children_cpu_seconds() - workload_cpu, 6)
        if daemon:
            sample["daemon_cpu_s"] = round(daemon.cpu_seconds() - daemon_cpu, 6)
        if served and (now := self.requests()):
            sample["requests"] = requests.difference(served, now)
        if self.round_trip:
            sample["round_trip_s"] = self.round_trip
        self.record(row, sample)

    def delete(self, row: str, path: Path, *, cold: bool = False) -> None:
        with self.measure(row, cold=cold) as clock:
            clock.run("rm", "-r", "--", path)
            clock.sync()
            self.work("exists", path, count=0)

    def requests(self) -> Requests | None:
        if self.stage.system.name != "cryptfs":
            return None
        status: Command = [self.options.program("cryptfs"), "status"]
        if "--requests" not in run(*status, "--help", limit=60):
            return None
        return requests.parse(run(*status, "--requests", "--json", self.view, limit=60))

    def measure_round_trip(self) -> None:
        """Times a request that the daemon answers at once, less the same call on the lower file system."""
        if daemon := self.stage.daemon:
            before = daemon.writes()
            through = self.work("statfs", self.view, ROUND_TRIPS, count=ROUND_TRIPS)["ns"]
            replies = daemon.writes() - before
            if not ROUND_TRIPS <= replies <= ROUND_TRIPS * 1.01:
                raise Failure(f"{ROUND_TRIPS} calls of statfs got {replies} replies")
            direct = self.work("statfs", self.stage.lower, ROUND_TRIPS, count=ROUND_TRIPS)["ns"]
            self.round_trip = round((through - direct) / ROUND_TRIPS / 1e9, 9)
