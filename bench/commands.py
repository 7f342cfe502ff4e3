"""Runs programs from lists of words, always with a time limit."""

import os
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from bench.users import User

Command = Sequence[str | int | Path]

LIMIT_SECONDS = 1800


class Failure(Exception):
    """Work that did not happen. The reason goes into the data, so paths belong in the detail."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason}\n{detail[-2000:]}".strip())
        self.reason = reason


def expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise Failure(f"{what}: {found} instead of {wanted}")


class Process:
    """A program in a process group of its own, which Ctrl-C does not reach. Its output stays in memory."""

    def __init__(self, command: Command, user: User | None = None) -> None:
        self.words = [str(word) for word in command]
        self.name = Path(self.words[3 if self.words[:2] == ["env", "-C"] else 0]).name
        self.out, self.errors = os.memfd_create("out"), os.memfd_create("errors")
        self.child = subprocess.Popen(
            user.prefix + self.words if user else self.words,
            cwd=user.home if user else None,
            env=user.environment if user else None,
            stdin=subprocess.DEVNULL,
            stdout=self.out,
            stderr=self.errors,
            process_group=0,
        )
        self.ending = os.pidfd_open(self.child.pid)

    def ends_within(self, seconds: float) -> bool:
        # Popen.wait polls when it has a time limit, which would add up to 50 ms to a measurement.
        return bool(select.select([self.ending], [], [], max(seconds, 0))[0])

    def failure(self, what: str) -> Failure:
        return Failure(f"{self.name} {what}", f"{shlex.join(self.words)[:300]}\n{text(self.errors)[-1500:]}")

    def finish(self, seconds: float) -> None:
        if not self.ends_within(seconds):
            raise self.failure("ran out of time")
        if code := self.child.wait():
            raise self.failure(f"ended with status {code}")

    def close(self) -> None:
        if self.child.returncode is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            # One that waits for a hung daemon ends only after that daemon.
            if self.ends_within(5):
                self.child.wait()
        for descriptor in (self.out, self.errors, self.ending):
            os.close(descriptor)


def text(descriptor: int) -> str:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")


class Finished(NamedTuple):
    seconds: float
    outputs: list[str]
    errors: str


def together(commands: Sequence[Command], user: User | None = None, limit: float = LIMIT_SECONDS) -> Finished:
    with ExitStack() as stack:
        start = time.perf_counter()
        processes = []
        for command in commands:
            processes.append(Process(command, user))
            stack.callback(processes[-1].close)
        for process in processes:
            process.finish(start + limit - time.perf_counter())
        seconds = time.perf_counter() - start
        return Finished(seconds, [text(p.out) for p in processes], "".join(text(p.errors) for p in processes))


def run(*command: str | int | Path, user: User | None = None, limit: float = LIMIT_SECONDS) -> str:
    """Returns the output. With no `user`, the program runs as root."""
    return together([command], user, limit).outputs[0]


def inside(folder: Path, *command: str | int | Path) -> Command:
    """Popen's own `cwd` would wait for a hung view with no time limit."""
    return ["env", "-C", folder, *command]
