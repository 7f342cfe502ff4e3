"""What the jobs of the scale suite share."""

from collections.abc import Callable
from dataclasses import replace

from bench.commands import Failure
from bench.jobs import Job, Line
from bench.turn import Turn

# For work that is one call, and so both cheap and noisy.
REPEATS = 5
PERCENTILES = ("median", "p99", "max")


def at_two_sizes(
    sizes: tuple[int, int], lines: Callable[[int], list[Line]], work: Callable[[Turn, int, str], None]
) -> Job:
    """`work` gets the size, and the suffix of its rows. Each size has a fresh file system."""
    steps = list(zip(sizes, (".1x", ".10x"), strict=True))

    def both(turn: Turn) -> None:
        for size, suffix in steps:
            if size != sizes[0]:
                turn.stage.format()
            work(turn, size, suffix)

    return Job(
        [replace(line, name=line.name + suffix) for size, suffix in steps for line in lines(size)], both
    )


def reset_peak(turn: Turn) -> None:
    """Forgets the key derivation, which is over before the view works."""
    if daemon := turn.stage.daemon:
        daemon.reset_peak()


def note_peak(turn: Turn, row: str) -> None:
    if daemon := turn.stage.daemon:
        turn.note(row, daemon.memory("VmHWM"))


def note_mounts(turn: Turn, row: str) -> None:
    if turn.stage.daemon:
        for _ in range(REPEATS):
            turn.stage.remount()
            turn.note(row, turn.stage.mount_seconds)


def latency_lines(name: str, beside: str) -> list[Line]:
    lines = [Line(f"{name}.{which}", f"A lookup beside {beside}: {which}") for which in PERCENTILES]
    return [*lines, Line(f"{name}.span", f"A lookup beside {beside}: for how long")]


def note_latency(turn: Turn, name: str, suffix: str, command: str, *numbers: int, count: int) -> None:
    daemon = turn.stage.daemon
    before = daemon.writes() if daemon else 0
    figures = turn.work(command, turn.view, *numbers, count=count)
    if daemon and daemon.writes() - before < figures["probes"]:
        raise Failure("the small requests did not reach the daemon")
    for which in PERCENTILES:
        turn.note(f"{name}.{which}{suffix}", figures[which] / 1e9)
    turn.note(f"{name}.span{suffix}", figures["ns"] / 1e9)
