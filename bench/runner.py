"""Lets the systems take turns at the jobs, and saves the data after each measurement."""

import os
import secrets
import sys
from pathlib import Path

from bench import data, machine, suites
from bench.commands import Failure, run
from bench.data import Data, Row, Sample
from bench.jobs import Job, Line
from bench.options import Options
from bench.stage import Stage
from bench.stats import PEERS
from bench.systems import System, system
from bench.turn import Turn

# The rest is for the caches of the two layers.
SHARE_OF_MEMORY = 0.6


def prepare_scratch(options: Options) -> tuple[Path, str]:
    """Returns the path of the image, and where it lies."""
    for variable in ("XDG_STATE_HOME", "XDG_RUNTIME_DIR", "TMPDIR"):
        folder = options.scratch / variable.lower()
        folder.mkdir(mode=0o700)
        os.environ[variable] = str(folder)
    os.environ["LC_ALL"] = "C"
    (options.scratch / "secret").write_text(secrets.token_hex(32) + "\n")
    (options.scratch / "inputs").mkdir()
    images = options.scratch / "images"
    images.mkdir()
    fits = suites.room(options) <= SHARE_OF_MEMORY * machine.memory("MemAvailable")
    place = options.image or ("memory" if fits else "disk")
    if place == "memory":
        run("mount", "-t", "tmpfs", "-o", f"size={suites.room(options)}", "images", images, limit=60)
    elif run("stat", "--file-system", "--format=%T", images, limit=60).strip() == "tmpfs":
        raise Failure("the images need a disk: set TMPDIR to a folder on one")
    return images / "image", place


class Runner:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.path = options.results / f"{options.suite}.json"
        self.image, place = prepare_scratch(options)
        self.systems = [system(name, options, options.scratch / "secret") for name in options.systems]
        description = machine.describe(options, self.systems, place)
        self.name = description["date"]
        self.old, self.new = data.load(self.path), Data(runs={self.name: description}, rows={})
        self.order = [line.name for job in suites.jobs(options) for line in job.lines]
        self.settled: set[str] = set()
        self.ours_failed = False

    def run(self) -> None:
        jobs = suites.chosen(self.options)
        for number in range(max(self.options.rounds_of(job.group) for job in jobs)):
            # No system always follows the same job, or always goes first.
            first = number % len(self.systems)
            for job in jobs:
                if number < self.options.rounds_of(job.group):
                    for each in self.systems[first:] + self.systems[:first]:
                        self.take_turn(job, each, number)
                    self.settled |= {line.name for line in job.lines}
                    self.save()

    def take_turn(self, job: Job, system: System, number: int) -> None:
        lines = {line.name: line for line in job.lines if system.serve or not line.needs_daemon}
        if not any(suites.wanted(self.options, line) for line in lines.values()):
            return
        missing = dict(lines)

        def record(name: str, sample: Sample) -> None:
            missing.pop(name, None)
            self.add(lines[name], system, [sample], [])
            value = f"{sample['value']:.4g} {lines[name].unit}"
            print(f"round {number + 1}  {name:32} {system.name:10} {value}", file=sys.stderr)

        stage = Stage(system, self.options.scratch, self.image)
        try:
            stage.format()
            turn = Turn(self.options, stage, record)
            if system.name == "null":
                turn.measure_round_trip()
            job.work(turn)
            if missing:
                raise Failure("the job did not measure this row")
        except Failure as failure:
            print(f"FAILED: {system.name} at {job.group}: {failure}", file=sys.stderr)
            self.ours_failed |= system.name not in PEERS
            # With no row left, a late check has failed, and that casts doubt on them all.
            for line in (missing or lines).values():
                self.add(line, system, [], [failure.reason])
        finally:
            stage.discard()

    def add(self, line: Line, system: System, samples: list[Sample], failures: list[str]) -> None:
        if not suites.wanted(self.options, line):
            return
        empty = Row(
            title=line.title,
            unit=line.unit,
            items=line.items,
            parameters=line.parameters,
            run=self.name,
            systems={},
        )
        cells = self.new["rows"].setdefault(line.name, empty)["systems"]
        before = cells.get(system.name, data.cell([], []))
        cells[system.name] = data.cell(before["samples"] + samples, before["failures"] + failures)
        self.save()

    def save(self) -> None:
        data.save(self.path, data.merge(self.old, self.new, self.order, self.settled))
