"""Writing, reading and listing files of given sizes."""

from bench.jobs import KIB, MIB, Job, Line, size_name
from bench.turn import Turn


def write_and_read(name: str, files: int, size: int, record: int, *, listing: bool = False) -> Job:
    what = f"{files:,} file{'s' * (files > 1)} of {size_name(size)}"
    if record < size:
        what += f" in {size_name(record)} records"
    parameters = {"files": files, "size": size, "record": record}
    # The sweep has so many rows that it would outvote the rest.
    in_means = not name.startswith("sweep.")
    lines = [
        Line(f"{name}.write", f"Write {what}", "s", files, parameters, in_means=in_means),
        Line(f"{name}.read", f"Read {what}, cold", "s", files, parameters, in_means=in_means),
    ]
    if listing:
        lines.append(Line(f"{name}.list", f"List {files:,} entries, cold", items=files))

    def work(turn: Turn) -> None:
        folder = turn.view / "files"
        with turn.measure(f"{name}.write") as clock:
            clock.work("create", folder, files, 0, size, record, count=files)
            clock.sync()
        with turn.measure(f"{name}.read", cold=True) as clock:
            clock.work("read", folder, files, 0, size, record, count=files)
        if listing:
            with turn.measure(f"{name}.list", cold=True) as clock:
                clock.work("list", folder, count=files)

    return Job(lines, work)


def basic() -> list[Job]:
    return [
        write_and_read("small", 1024, 8 * KIB, 8 * KIB, listing=True),
        write_and_read("large", 8, MIB, MIB),
    ]


def sweep(quick: bool) -> list[Job]:
    total, most_files = (16 * MIB, 128) if quick else (128 * MIB, 2048)
    return [
        write_and_read(f"sweep.{size // KIB}k.{record // KIB}k", min(total // size, most_files), size, record)
        for size in (4 * KIB, 64 * KIB, MIB, 16 * MIB, 128 * MIB)
        for record in (4 * KIB, 64 * KIB, MIB)
        if record <= size <= total
    ]
