"""Large jobs with real tools: a Linux source tree, a Cargo build and a copy of photos."""

import io
import itertools
import json
import random
import re
import tarfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bench.commands import Failure, expect, inside, run
from bench.jobs import MIB, Job, Line
from bench.turn import Turn

WORD = "MODULE_LICENSE"


class Archive(NamedTuple):
    path: Path
    files: int
    files_with_word: int


@cache
def plain_tar(package: Path, plain: Path, members: int | None) -> Archive:
    (packed,) = package.glob("usr/src/linux-source-*.tar.xz")
    files = with_word = 0
    with tarfile.open(packed) as source, tarfile.open(plain, "w", format=tarfile.GNU_FORMAT) as copy:
        for member in itertools.islice(source, members):
            if member.isreg() and (reader := source.extractfile(member)):
                contents = reader.read()
                files, with_word = files + 1, with_word + (WORD.encode() in contents)
                copy.addfile(member, io.BytesIO(contents))
            else:
                files += member.islnk()
                copy.addfile(member)
    run("sync", plain)
    return Archive(plain, files, with_word)


def linux(quick: bool) -> Job:
    def work(turn: Turn) -> None:
        archive = plain_tar(turn.options.tools / "linux", turn.inputs / "linux.tar", 3000 if quick else None)
        tree = turn.view / "linux"
        turn.run("mkdir", tree)
        with turn.measure("linux.unpack") as clock:
            clock.run("tar", "--no-same-owner", "-xf", archive.path, "-C", tree)
            clock.sync()
        for row, cold in (("linux.grep-cold", True), ("linux.grep-warm", False)):
            with turn.measure(row, cold=cold) as clock:
                counts = clock.run("grep", "-rachF", WORD, tree).split()
                expect("files searched", len(counts), archive.files)
                expect("files that match", len(counts) - counts.count("0"), archive.files_with_word)
        turn.delete("linux.delete", tree)

    titles = {
        "unpack": "unpack",
        "grep-cold": "grep -r, cold",
        "grep-warm": "grep -r, warm",
        "delete": "delete",
    }
    return Job([Line(f"linux.{name}", f"Linux source: {title}") for name, title in titles.items()], work)


def cargo(quick: bool) -> Job:
    crate = "parking_lot" if quick else "wrapfs"

    def work(turn: Turn) -> None:
        toolchain, vendor, tree = turn.tool("toolchain"), turn.tool("vendor"), turn.view / "project"
        turn.run("cp", "-r", "--", turn.tool("sources"), tree)
        # An empty environment keeps the caller's settings out, such as a target folder or a compiler cache.
        path = f"PATH={toolchain / 'bin'}:/usr/bin:/bin"
        build = inside(tree, "env", "-i", path, f"CARGO_HOME={turn.user.home / 'cargo'}", "cargo", "build")
        vendored = ["--config", 'source.crates-io.replace-with="vendor"']
        vendored += ["--config", f"source.vendor.directory={json.dumps(str(vendor), ensure_ascii=False)}"]
        # Otherwise the first system would pay for reading the compiler and the dependencies from the disk.
        warm_up(turn.options.tools)
        with turn.measure("cargo.build", cold=True) as clock:
            clock.run(*build, "--offline", "--locked", "--target-dir=target", "-p", crate, *vendored)
            turn.work("exists", tree / f"target/debug/lib{crate}.rlib", count=1)

    return Job([Line("cargo.build", f"Cargo: a debug build of {crate}")], work)


@cache
def warm_up(tools: Path) -> None:
    for folder in ("vendor", "toolchain/bin", "toolchain/lib"):
        run("find", "-H", tools / folder, "-type", "f", "-exec", "cksum", "--", "{}", "+")


@cache
def album(folder: Path, photos: int) -> int:
    """Returns the number of bytes."""
    chance, total = random.Random(1), 0
    for number in range(photos):
        path = folder / f"roll-{number // 50}" / f"IMG_{number:04}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        total += path.write_bytes(chance.randbytes(chance.randint(MIB, 6 * MIB)))
    run("sync", "-f", folder)
    return total


def statistic(report: str, name: str) -> int:
    found = re.search(rf"^{name}: ([\d,]+)", report, re.MULTILINE)
    if not found:
        raise Failure("rsync printed no statistics", report)
    return int(found[1].replace(",", ""))


def photos(quick: bool) -> Job:
    count = 20 if quick else 400

    def work(turn: Turn) -> None:
        source = turn.inputs / "photos"
        size = album(source, count)
        for row, again in (("photos.copy", False), ("photos.again", True)):
            with turn.measure(row, cold=again) as clock:
                report = clock.run("rsync", "-a", "--stats", "--", source, turn.view)
                if not again:
                    clock.sync()
                expect("bytes seen", statistic(report, "Total file size"), size)
                expect("bytes copied", statistic(report, "Total transferred file size"), 0 if again else size)

    lines = [
        Line("photos.copy", f"rsync: copy {count} photos", items=count),
        Line("photos.again", "rsync: again with no change, cold", items=count),
    ]
    return Job(lines, work)


def jobs(quick: bool) -> list[Job]:
    return [linux(quick), cargo(quick), photos(quick)]
