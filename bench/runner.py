"""Lets the systems take turns at the jobs, and saves the data after each measurement."""

import sys
from contextlib import nullcontext

from bench import data, machine, suites
from bench.busy import busy_cores
from bench.commands import Failure
from bench.data import Data, Row, Sample
from bench.jobs import Job, Line
from bench.options import PEERS, Options
from bench.scratch import Scratch
from bench.stage import Stage
from bench.systems import System, system
from bench.turn import Turn


class Runner:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.path = options.results / f"{options.suite}.json"
        self.scratch = Scratch(options, suites.room(options))
        self.systems = [system(name, options, self.scratch) for name in options.systems]
        versions = {each.name: each.version for each in self.systems if each.version}
        description = machine.describe(options, versions, self.scratch.medium)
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
        wanted = {name: line for name, line in lines.items() if suites.wanted(self.options, line)}
        if not wanted:
            return
        missing = dict(wanted)

        def record(name: str, sample: Sample) -> None:
            if name not in wanted:
                return
            missing.pop(name, None)
            self.add(lines[name], system, [sample], [])
            value = f"{sample['value']:.4g} {lines[name].unit}"
            print(f"round {number + 1}  {name:32} {system.name:16} {value}", file=sys.stderr)

        stage = Stage(system, self.scratch)
        try:
            stage.format()
            with busy_cores(self.scratch.user) if self.options.busy else nullcontext():
                job.work(Turn(self.options, stage, wanted, record))
            if missing:
                raise Failure("the job did not measure this row")
        except Failure as failure:
            print(f"FAILED: {system.name} at {job.group}: {failure}", file=sys.stderr)
            self.ours_failed |= system.name not in PEERS
            # With no row left, a late check has failed, and that casts doubt on them all.
            for line in (missing or wanted).values():
                self.add(line, system, [], [failure.reason])
        finally:
            stage.discard()

    def add(self, line: Line, system: System, samples: list[Sample], failures: list[str]) -> None:
        empty = Row(
            title=line.title,
            unit=line.unit,
            items=line.items,
            parameters=line.parameters,
            in_means=line.in_means,
            run=self.name,
            systems={},
        )
        cells = self.new["rows"].setdefault(line.name, empty)["systems"]
        before = cells.get(system.name, data.cell([], []))
        cells[system.name] = data.cell(before["samples"] + samples, before["failures"] + failures)
        self.save()

    def save(self) -> None:
        data.save(self.path, data.merge(self.old, self.new, self.order, self.settled))
