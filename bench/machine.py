"""What the data says about a run. It names no path and no host."""

import hashlib
import os
import re
import resource
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from bench.commands import Command, Failure, run
from bench.daemon import field
from bench.data import Run
from bench.options import PROJECT, Options

PACKAGES = (
    "coreutils",
    "e2fsprogs",
    "fio",
    "gcc",
    "git",
    "grep",
    "make",
    "postmark",
    "rsync",
    "securefs",
    "sqlite3",
    "tar",
)


def memory(name: str) -> int:
    return field(Path("/proc/meminfo"), name) * 1024


def versions(options: Options, commands: Mapping[str, Command]) -> dict[str, str]:
    """`commands` has, for each system, the command that prints its version."""
    found = {}
    for system, command in commands.items():
        found[system] = run(*command, limit=60).splitlines()[0]
        found[f"{system} sha256"] = hashlib.sha256(Path(str(command[0])).read_bytes()).hexdigest()[:16]
    with suppress(Failure, OSError):
        found["checkout"] = run("git", "-C", PROJECT, "rev-parse", "--short", "HEAD", limit=60).strip()
    for package in PACKAGES:
        with suppress(Failure, OSError):
            if version := run("dpkg-query", "--show", "--showformat=${Version}", package, limit=60):
                found[f"{package} package"] = version
    found["rustc"] = run(options.tools / "toolchain/bin/rustc", "--version", limit=60).strip()
    return found


def describe(options: Options, commands: Mapping[str, Command], image: str) -> Run:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Run(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        quick=options.quick,
        busy=options.busy,
        rounds=options.rounds,
        image=image,
        # The rest of the release is free text, which may name the machine.
        kernel=re.split(r"[^\d.]", os.uname().release)[0],
        cpu=model[1] if model else os.uname().machine,
        cores=len(os.sched_getaffinity(0)),
        memory_gib=round(memory("MemTotal") / (1 << 30)),
        open_files=resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        versions=versions(options, commands),
    )
