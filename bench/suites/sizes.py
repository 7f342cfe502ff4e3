"""Scale in the size of one file."""

from bench.commands import Failure
from bench.jobs import GIB, MIB, Job, Line, size_name
from bench.suites.growth import REPEATS, at_two_sizes, latency_lines, note_latency, note_peak, reset_peak
from bench.turn import Turn


def file_lines(size: int) -> list[Line]:
    parameters = {"size": size}
    return [
        Line("file.write", "Large file: write, for each MiB", "s", size // MIB, parameters),
        Line("file.read", "Large file: read, cold, for each MiB", "s", size // MIB, parameters),
        Line(
            "file.write-peak", "Large file: peak memory while writing", "B", 1, parameters, needs_daemon=True
        ),
        Line(
            "file.read-peak", "Large file: peak memory while reading", "B", 1, parameters, needs_daemon=True
        ),
    ]


def large_file(turn: Turn, size: int, suffix: str) -> None:
    reset_peak(turn)
    with turn.measure(f"file.write{suffix}") as clock:
        clock.work("create", turn.view, 1, 0, size, MIB, count=1)
        clock.sync()
    note_peak(turn, f"file.write-peak{suffix}")
    turn.stage.remount()
    reset_peak(turn)
    with turn.measure(f"file.read{suffix}") as clock:
        clock.work("read", turn.view, 1, 0, size, MIB, count=1)
    note_peak(turn, f"file.read-peak{suffix}")


def sparse_lines(size: int) -> list[Line]:
    titles = {
        "truncate": "truncate and sync",
        "write": "write at the end and sync",
        "seek": "SEEK_DATA walk, cold",
        "read": "read in a hole, cold",
        "delete": "delete and sync",
    }
    return [
        Line(f"sparse.{name}", f"Sparse file: {title}", parameters={"size": size})
        for name, title in titles.items()
    ]


def sparse_file(turn: Turn, size: int, suffix: str) -> None:
    path = turn.view / "sparse"
    for _ in range(REPEATS):
        with turn.measure(f"sparse.truncate{suffix}") as clock:
            clock.work("truncate", path, size, count=size)
        with turn.measure(f"sparse.write{suffix}") as clock:
            clock.work("write-end", path, size, count=size)
        with turn.measure(f"sparse.seek{suffix}", cold=True) as clock:
            if not 0 < clock.work("seek-data", path)["count"] <= 16 * MIB:
                raise Failure("SEEK_DATA does not tell the data from the hole")
        with turn.measure(f"sparse.read{suffix}", cold=True) as clock:
            clock.work("read-hole", path, size // 2, count=1)
        turn.delete(f"sparse.delete{suffix}", path)


def latency(size: int) -> Job:
    def work(turn: Turn) -> None:
        turn.run("mkdir", turn.view / "quiet")
        note_latency(turn, "latency.alone", "", "beside-nothing", 1000, count=0)
        note_latency(turn, "latency.fsync", "", "beside-fsync", size, count=size)

    beside_fsync = latency_lines("latency.fsync", f"an fsync of {size_name(size)}")
    return Job([*latency_lines("latency.alone", "nothing"), *beside_fsync], work)


def jobs(quick: bool) -> list[Job]:
    size = 32 * MIB if quick else GIB
    return [
        at_two_sizes((size, 10 * size), file_lines, large_file),
        at_two_sizes((100 * GIB, 1024 * GIB), sparse_lines, sparse_file),
        latency(128 * MIB if quick else GIB),
    ]
