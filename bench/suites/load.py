"""Mixed work from several processes: PostMark and fio."""

import json
import re

from bench.commands import Failure, expect, inside, run
from bench.jobs import KIB, PROCESSES, Job, Line, processes_name, shares, size_name
from bench.turn import Turn

FOLDERS = 200


def check_postmark(report: str, files: int, transactions: int) -> None:
    """PostMark exits with 0 whatever happens."""
    counts = {what: int(n) for n, what in re.findall(r"(\d+) (created|read|appended|deleted) \(", report)}
    if len(counts) < 4 or "Error" in report:
        raise Failure("postmark did not finish", report)
    expect("files that postmark deleted", counts["deleted"], counts["created"])
    # Each transaction reads or appends, but does not append to a file that has reached the largest size.
    if counts["created"] < files or counts["read"] + counts["appended"] < 0.9 * transactions:
        raise Failure("postmark did too little", report)


def postmark_job(processes: int, files: int, transactions: int) -> Job:
    name = f"postmark.{processes}"
    parts = list(zip(*(shares(total, processes) for total in (files, transactions, FOLDERS)), strict=True))

    def work(turn: Turn) -> None:
        commands = []
        for number, (own_files, own_transactions, folders) in enumerate(parts):
            script, folder = turn.inputs / f"postmark-{number}", turn.view / f"process-{number}"
            script.write_text(
                f"set number {own_files}\nset transactions {own_transactions}\n"
                f"set subdirectories {folders}\nset seed {42 + number}\nrun\nquit\n"
            )
            run("mkdir", folder)
            commands.append(inside(folder, "postmark", script))
        with turn.measure(name) as clock:
            finished = clock.together(commands)
            if finished.errors:
                raise Failure("postmark reported errors", finished.errors)
            for report, (own_files, own_transactions, _) in zip(finished.outputs, parts, strict=True):
                check_postmark(report, own_files, own_transactions)

    parameters = {"processes": processes, "files": files, "transactions": transactions, "folders": FOLDERS}
    return Job([Line(name, f"PostMark, {processes_name(processes)}", "s", transactions, parameters)], work)


def postmark(quick: bool) -> list[Job]:
    files, transactions = (1_000, 3_200) if quick else (20_000, 200_000)
    return [postmark_job(processes, files, transactions) for processes in PROCESSES]


def server(quick: bool) -> Job:
    clients, files, size = 4, 32 if quick else 256, 512 * KIB
    settings = {
        "name": "server",
        "numjobs": clients,
        "nrfiles": files,
        "size": files * size,
        "openfiles": 16,
        "file_service_type": "random:8",
        "rw": "randrw",
        "rwmixread": 80,
        "bssplit": "4k/60:16k/20:64k/20",
        "ioengine": "psync",
        "norandommap": 1,
        "fsync": 32,
        "fallocate": "none",
        "invalidate": 0,
        "fadvise_hint": 0,
        "group_reporting": 1,
        "output-format": "json",
    }

    def work(turn: Turn) -> None:
        fio = inside(turn.view, "fio", *(f"--{name}={value}" for name, value in settings.items()))
        run(*fio, "--create_only=1")
        with turn.measure("server", cold=True) as clock:
            output = run(*fio)
            (report,) = json.loads(output[output.index("{") :])["jobs"]
            expect("fio's error", report["error"], 0)
            if report["read"]["io_bytes"] + report["write"]["io_bytes"] < 0.99 * clients * files * size:
                raise Failure("fio did too little", output)
            # Starting and ending take fio a fixed time, which would flatter the slow systems.
            clock.seconds = max(report["read"]["runtime"], report["write"]["runtime"]) / 1000

    return Job(
        [Line("server", f"File server: {clients} clients, {size_name(clients * files * size)}, cold")], work
    )
