"""The 14 kinds of everyday work that the headline figures come from, and one more listing."""

import time

from bench.commands import Command, Failure, expect, inside
from bench.jobs import KIB, MIB, Job, Line, size_name
from bench.suites.load import Share, fio, run_fio, run_postmark
from bench.suites.sources import c_library, source_archive
from bench.turn import Turn

# gocryptfs lets the kernel keep names and attributes for a second, and a person takes longer to come back.
PAUSE_SECONDS = 1.1
CLIENTS = 4
# Sizes of requests, each with its percentage.
REQUEST_SIZES = "512/10:1k/5:2k/5:4k/60:8k/2:16k/4:32k/4:64k/10"


def copy(turn: Turn, row: str, size: int, *operands: str, cold: bool = False) -> None:
    with turn.measure(row, cold=cold) as clock:
        report = clock.together([["dd", *operands]]).errors
        expect("bytes copied", int(report.splitlines()[-1].split()[0]), size)


def write(turn: Turn, row: str, size: int, block: int) -> None:
    amount = (f"bs={block}", f"count={size // block}")
    copy(turn, row, size, "if=/dev/zero", f"of={turn.view / 'file'}", *amount, "conv=fsync")


def large_file(size: int, per_client: int) -> Job:
    def work(turn: Turn) -> None:
        write(turn, "large.write", size, MIB)
        for row, cold in (("large.read-cold", True), ("large.read-warm", False)):
            copy(turn, row, size, f"if={turn.view / 'file'}", "of=/dev/null", f"bs={MIB}", cold=cold)
        if turn.wants("large.random"):
            settings = {"filename": "file", "numjobs": CLIENTS, "io_size": per_client, "end_fsync": 1}
            command = fio(turn.view, settings | {"bssplit": REQUEST_SIZES, "blockalign": 512})
            run_fio(turn, "large.random", command, CLIENTS * per_client)

    lines = [
        Line("large.write", f"Write {size_name(size)} in 1 MiB blocks, and sync"),
        Line("large.read-cold", "Read that file, cold"),
        Line("large.read-warm", "Read that file, warm"),
        Line("large.random", f"fio: {CLIENTS} jobs of {size_name(per_client)}, random, 80% reads, cold"),
    ]
    return Job(lines, work)


def small_writes(size: int) -> Job:
    line = Line("small-writes", f"Write {size_name(size)} in 4 KiB blocks, and sync")
    return Job([line], lambda turn: write(turn, line.name, size, 4 * KIB))


def read_tree(turn: Turn, row: str, size: int, *, cold: bool) -> None:
    with turn.measure(row, cold=cold) as clock:
        # If its output were /dev/null, tar would not read the files.
        output = clock.run(*inside(turn.view, "bash", "-o", "pipefail", "-c", "tar -cf - tree | wc -c"))
        if int(output) < size:
            raise Failure("tar read too little")


def git_status(turn: Turn, files: int) -> None:
    """The repository lies outside the view, so that only the checks of the files are measured."""
    repository = turn.user.home / "repository"
    git: Command = ["git", f"--git-dir={repository}", f"--work-tree={turn.view / 'tree'}"]
    turn.run("rm", "-rf", "--", repository)
    turn.run(*git, "init", "--quiet")
    turn.run(*git, "-c", "core.compression=0", "add", "--all")
    turn.run(*git, "status", "--short")
    time.sleep(PAUSE_SECONDS)
    with turn.measure("tree.git-status") as clock:
        states = [line[:2] for line in clock.run(*git, "status", "--short").splitlines()]
        expect("unchanged files", states.count("A "), files)


def source_tree(files: int, folders: int) -> Job:
    def work(turn: Turn) -> None:
        archive = turn.inputs / "tree.tar"
        size = source_archive(archive, files, folders)
        with turn.measure("tree.unpack") as clock:
            # These are an ordinary user's defaults. With them, root makes the same calls.
            clock.run(*inside(turn.view, "tar", "--no-same-owner", "--no-same-permissions", "-xf", archive))
        if turn.wants("tree.list"):
            with turn.measure("tree.list", cold=True) as clock:
                listing = clock.run(*inside(turn.view, "ls", "-lR", "tree"))
                expect("files listed", listing.count("\n-"), files)
        if turn.wants("tree.list-xattr"):
            with turn.measure("tree.list-xattr", cold=True) as clock:
                clock.work("list-long", turn.view / "tree", count=files)
        if turn.wants("tree.read-cold", "tree.read-warm", "tree.git-status", "tree.delete"):
            read_tree(turn, "tree.read-cold", size, cold=True)
        if turn.wants("tree.read-warm"):
            time.sleep(PAUSE_SECONDS)
            read_tree(turn, "tree.read-warm", size, cold=False)
        if turn.wants("tree.git-status"):
            git_status(turn, files)
        with turn.measure("tree.delete") as clock:
            clock.run(*inside(turn.view, "rm", "-rf", "tree"))
            turn.work("exists", turn.view / "tree", count=0)

    lines = [
        Line("tree.unpack", f"Unpack a tree of {files:,} small files in {folders} folders"),
        Line("tree.list", "`ls -lR` of the tree, cold"),
        Line("tree.list-xattr", "List it with `listxattr` for each name, cold", in_means=False),
        Line("tree.read-cold", "Read the tree with `tar`, cold"),
        Line("tree.read-warm", "Read the tree with `tar`, warm"),
        Line("tree.git-status", "`git status` in the tree"),
        Line("tree.delete", "`rm -rf` of the tree"),
    ]
    return Job(lines, work)


def postmark(files: int, transactions: int) -> Job:
    def work(turn: Turn) -> None:
        run_postmark(turn, "postmark", [Share(files, transactions, folders=40)])

    return Job([Line("postmark", f"PostMark: {files:,} files, {transactions:,} transactions")], work)


def sqlite(commits: int) -> Job:
    def work(turn: Turn) -> None:
        script = turn.inputs / "commits.sql"
        statements = [
            "PRAGMA journal_mode = WAL",
            "PRAGMA synchronous = FULL",
            "CREATE TABLE notes (id INTEGER PRIMARY KEY, body BLOB)",
            *["INSERT INTO notes (body) VALUES (randomblob(300))"] * commits,
            "SELECT count(*) FROM notes",
        ]
        script.write_text("".join(f"{statement};\n" for statement in statements))
        with turn.measure("sqlite") as clock:
            output = clock.run("sqlite3", "-batch", "-bail", "-init", script, turn.view / "notes.db")
            if output.split() != ["wal", str(commits)]:
                raise Failure("SQLite did not commit every row in WAL mode", output)

    return Job([Line("sqlite", f"SQLite: {commits:,} synced commits, in WAL mode")], work)


def make(units: int) -> Job:
    def work(turn: Turn) -> None:
        source, tree = turn.inputs / "library", turn.view / "library"
        c_library(source, units)
        turn.run("cp", "-r", "--", source, tree)
        with turn.measure("make") as clock:
            clock.run("make", "-s", "-j2", "-C", tree)
        expect("objects in the library", len(turn.run("ar", "t", tree / "library.a").split()), units)

    return Job([Line("make", f"`make -j2` of {units} C files")], work)


def jobs(quick: bool) -> list[Job]:
    divisor = 10 if quick else 1
    return [
        large_file(512 // divisor * MIB, 48 // divisor * MIB),
        small_writes(64 // divisor * MIB),
        source_tree(7_900 // divisor, 640 // divisor),
        postmark(4_000 // divisor, 20_000 // divisor),
        sqlite(2_000 // divisor),
        make(60 // divisor),
    ]
