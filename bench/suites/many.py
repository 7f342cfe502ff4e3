"""Scale in the number of files, and of processes."""

import time
from pathlib import Path

from bench.commands import Failure, run
from bench.daemon import Daemon
from bench.jobs import PROCESSES, Job, Line, processes_name, shares
from bench.options import PEERS
from bench.suites.growth import (
    REPEATS,
    at_two_sizes,
    latency_lines,
    note_latency,
    note_mounts,
    note_peak,
    reset_peak,
)
from bench.turn import Turn

PER_FOLDER, FILE_BYTES = 100, 256


def tree_lines(files: int) -> list[Line]:
    size = {"files": files}

    def memory(name: str, title: str, items: int = 1) -> Line:
        return Line(f"tree.{name}", f"Tree: {title}", "B", items, size, needs_daemon=True)

    return [
        Line("tree.create", "Tree: create", "s", files, size),
        Line("tree.walk", "Tree: walk with stat, cold", "s", files, size),
        Line("tree.delete", "Tree: delete", "s", files, size),
        Line("tree.mount", "Tree: mount", parameters=size, needs_daemon=True),
        memory("peak", "peak memory while creating"),
        memory("held", "memory added by the walk", files),
        memory("forgotten", "memory left once the kernel forgets"),
        memory("deleted", "memory left after deleting"),
    ]


def share_asked_for(turn: Turn, daemon: Daemon, root: Path, files: int) -> float:
    """Requests for each file of a sample: 0 if the kernel holds them all, and at least 1 if it holds none."""
    before = daemon.writes()
    sampled = turn.work("sample", root, files, PER_FOLDER, max(files // 500, 1))["count"]
    return (daemon.writes() - before) / sampled


def tree(turn: Turn, files: int, suffix: str) -> None:
    root = turn.view / "tree"
    reset_peak(turn)
    with turn.measure(f"tree.create{suffix}") as clock:
        clock.work("create", root, files, PER_FOLDER, FILE_BYTES, FILE_BYTES, count=files)
        clock.sync()
    note_peak(turn, f"tree.peak{suffix}")
    note_mounts(turn, f"tree.mount{suffix}")

    turn.stage.remount()
    daemon = turn.stage.daemon
    base = daemon.memory("RssAnon") if daemon else 0

    def added(daemon: Daemon) -> int:
        daemon.settle()
        return daemon.memory("RssAnon") - base

    with turn.measure(f"tree.walk{suffix}") as clock:
        clock.work("walk", root, count=files)
    if daemon:
        held = added(daemon)
        # The peers let their entries expire, so requests prove nothing about them.
        if turn.stage.system.name not in PEERS and share_asked_for(turn, daemon, root, files) > 0.05:
            raise Failure("the kernel has not kept the nodes of the walk")
        turn.note(f"tree.held{suffix}", held)
        # A remount in place drops the unused entries of this file system alone.
        run("mount", "--internal-only", "--no-canonicalize", "-o", "remount", turn.view)
        left = added(daemon)
        if share_asked_for(turn, daemon, root, files) < 1:
            raise Failure("the kernel has not forgotten the nodes of the walk")
        turn.note(f"tree.forgotten{suffix}", left)
    else:
        # As cold as a view is by now, for the deletion.
        run("mount", "-o", "remount", turn.stage.disk)
    turn.delete(f"tree.delete{suffix}", root)
    if daemon:
        turn.note(f"tree.deleted{suffix}", added(daemon))


def folder_lines(files: int) -> list[Line]:
    size = {"files": files}
    return [
        Line("folder.create", "One folder: create", "s", files, size),
        Line("folder.list", "One folder: list, cold", "s", files, size),
        Line("folder.missing", "One folder: first lookup, missing name", parameters=size),
        Line("folder.existing", "One folder: first lookup, existing name", parameters=size),
        Line("folder.delete", "One folder: delete, cold", "s", files, size),
        *latency_lines("folder.latency", "the first listing"),
    ]


def folder(turn: Turn, files: int, suffix: str) -> None:
    root = turn.view / "folder"
    turn.run("mkdir", turn.view / "quiet")
    with turn.measure(f"folder.create{suffix}") as clock:
        clock.work("create", root, files, 0, FILE_BYTES, FILE_BYTES, count=files)
        clock.sync()
    with turn.measure(f"folder.list{suffix}", cold=True) as clock:
        clock.work("list", root, count=files)
    for number in range(REPEATS):
        with turn.measure(f"folder.missing{suffix}", cold=True) as clock:
            clock.work("exists", root / f"missing-{number}", count=0)
        with turn.measure(f"folder.existing{suffix}", cold=True) as clock:
            clock.work("exists", root / f"file-{files * number // REPEATS:07}.dat", count=1)
    turn.stage.remount()
    note_latency(turn, "folder.latency", suffix, "beside-list", count=files)
    turn.delete(f"folder.delete{suffix}", root, cold=True)


def root_lines(files: int) -> list[Line]:
    return [Line("root.mount", "Names in the root: mount", parameters={"files": files}, needs_daemon=True)]


def full_root(turn: Turn, files: int, suffix: str) -> None:
    turn.work("create", turn.view, files, 0, 0, FILE_BYTES, count=files)
    note_mounts(turn, f"root.mount{suffix}")


def processes(count: int, files: int) -> Job:
    name = f"processes.{count}"

    def work(turn: Turn) -> None:
        roots = {turn.view / f"process-{number}": own for number, own in enumerate(shares(files, count))}
        program = turn.work_program
        with turn.measure(name) as clock:
            for step in ("create", "read"):
                clock.together(
                    [[program, step, root, own, PER_FOLDER, 4096, 4096] for root, own in roots.items()]
                )
            clock.together([["rm", "-r", "--", root] for root in roots])
            turn.work("list", turn.view, count=0)

    title = f"Create, read and delete {files:,} files, {processes_name(count)}"
    return Job([Line(name, title, "s", files, {"processes": count, "files": files})], work)


def idle(seconds: int) -> Job:
    def work(turn: Turn) -> None:
        note_mounts(turn, "empty.mount")
        if daemon := turn.stage.daemon:
            turn.note("empty.memory", daemon.memory("VmRSS"))
            # A daemon that has never worked may not have started its threads and timers.
            turn.work("create", turn.view / "tree", 1000, PER_FOLDER, FILE_BYTES, FILE_BYTES, count=1000)
            daemon.settle()
            time.sleep(2)
            cpu, wake_ups = daemon.cpu_seconds(), daemon.wake_ups()
            time.sleep(seconds)
            turn.note("idle.cpu", daemon.cpu_seconds() - cpu)
            turn.note("idle.wake-ups", daemon.wake_ups() - wake_ups)

    lines = [
        Line("empty.mount", "Empty volume: mount", needs_daemon=True),
        Line("empty.memory", "Empty volume: memory", "B", needs_daemon=True),
        Line("idle.cpu", f"Idle for {seconds} s: CPU time", needs_daemon=True),
        Line("idle.wake-ups", f"Idle for {seconds} s: wake-ups", "times", needs_daemon=True),
    ]
    return Job(lines, work)


def jobs(quick: bool) -> list[Job]:
    in_tree, in_folder = (2_000, 1_000) if quick else (100_000, 20_000)
    return [
        at_two_sizes((in_tree, 10 * in_tree), tree_lines, tree),
        at_two_sizes((in_folder, 10 * in_folder), folder_lines, folder),
        at_two_sizes((in_folder, 10 * in_folder), root_lines, full_root),
        *(processes(count, 1_600 if quick else 9_600) for count in PROCESSES),
        idle(2 if quick else 10),
    ]
