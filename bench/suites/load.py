"""Mixed work from several processes: PostMark and fio."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.commands import Command, Failure, expect, inside
from bench.jobs import KIB, PROCESSES, Job, Line, processes_name, shares, size_name
from bench.turn import Turn

FOLDERS = 200


class Share(NamedTuple):
    """The work of one PostMark process."""

    files: int
    transactions: int
    folders: int


def check_postmark(report: str, files: int, transactions: int) -> None:
    """PostMark exits with 0 whatever happens."""
    counts = {what: int(n) for n, what in re.findall(r"(\d+) (created|read|appended|deleted) \(", report)}
    if len(counts) < 4 or "Error" in report:
        raise Failure("postmark did not finish", report)
    expect("files that postmark deleted", counts["deleted"], counts["created"])
    # Each transaction reads or appends, but does not append to a file that has reached the largest size.
    if counts["created"] < files or counts["read"] + counts["appended"] < 0.9 * transactions:
        raise Failure("postmark did too little", report)


def run_postmark(turn: Turn, row: str, parts: Sequence[Share]) -> None:
    commands = []
    for number, part in enumerate(parts):
        script, folder = turn.inputs / f"postmark-{number}", turn.view / f"process-{number}"
        script.write_text(
            f"set number {part.files}\nset transactions {part.transactions}\n"
            f"set subdirectories {part.folders}\nset seed {42 + number}\nrun\nquit\n"
        )
        turn.run("mkdir", folder)
        commands.append(inside(folder, "postmark", script))
    with turn.measure(row) as clock:
        finished = clock.together(commands)
        if finished.errors:
            raise Failure("postmark reported errors", finished.errors)
        for report, part in zip(finished.outputs, parts, strict=True):
            check_postmark(report, part.files, part.transactions)


def postmark_job(processes: int, files: int, transactions: int) -> Job:
    name, title = f"postmark.{processes}", f"PostMark, {processes_name(processes)}"
    parts = list(map(Share, *(shares(total, processes) for total in (files, transactions, FOLDERS))))
    parameters = {"processes": processes, "files": files, "transactions": transactions, "folders": FOLDERS}
    line = Line(name, title, "s", transactions, parameters, in_means=processes == 1)
    return Job([line], lambda turn: run_postmark(turn, name, parts))


def postmark(quick: bool) -> list[Job]:
    files, transactions = (1_000, 3_200) if quick else (20_000, 200_000)
    return [postmark_job(processes, files, transactions) for processes in PROCESSES]


def fio(folder: Path, settings: Mapping[str, object]) -> Command:
    """Random requests of which 80% read, with no hints to the kernel."""
    common = {
        "name": "clients",
        "rw": "randrw",
        "rwmixread": 80,
        "ioengine": "psync",
        "norandommap": 1,
        "fallocate": "none",
        "invalidate": 0,
        "fadvise_hint": 0,
        "group_reporting": 1,
        "output-format": "json",
    }
    return inside(folder, "fio", *(f"--{name}={value}" for name, value in {**common, **settings}.items()))


def run_fio(turn: Turn, row: str, command: Command, size: int) -> None:
    with turn.measure(row, cold=True) as clock:
        output = turn.run(*command)
        (report,) = json.loads(output[output.index("{") :])["jobs"]
        expect("fio's error", report["error"], 0)
        if report["read"]["io_bytes"] + report["write"]["io_bytes"] < 0.99 * size:
            raise Failure("fio did too little", output)
        # Starting and ending take fio a fixed time, which would flatter the slow systems.
        clock.seconds = max(report["read"]["runtime"], report["write"]["runtime"]) / 1000


def server(quick: bool) -> Job:
    clients, files, size = 4, 32 if quick else 256, 512 * KIB
    settings = {
        "numjobs": clients,
        "nrfiles": files,
        "size": files * size,
        "openfiles": 16,
        "file_service_type": "random:8",
        "bssplit": "4k/60:16k/20:64k/20",
        "fsync": 32,
    }

    def work(turn: Turn) -> None:
        command = fio(turn.view, settings)
        turn.run(*command, "--create_only=1")
        run_fio(turn, "server", command, clients * files * size)

    return Job(
        [Line("server", f"File server: {clients} clients, {size_name(clients * files * size)}, cold")], work
    )
