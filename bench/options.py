"""The command line."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

# The program that serves each system.
PROGRAMS = {
    "cryptfs": "cryptfs",
    "cryptfs-root": "cryptfs",
    "cryptfs-container": "cryptfs",
    "baseline": "baseline",
    "gocryptfs": "gocryptfs",
    "gocryptfs-cached": "gocryptfs",
    "securefs": "securefs",
}
SYSTEMS = ("ext4", *PROGRAMS)
PEERS = ("gocryptfs", "gocryptfs-cached", "securefs")
SUITES = ("everyday", "classic", "real", "scale")
PROJECT = Path(__file__).resolve().parent.parent


class Options(argparse.Namespace):
    suite: str
    only: list[str]
    systems: list[str]
    rounds: int
    postmark_rounds: int | None
    quick: bool
    busy: bool
    image: str | None
    out: Path | None
    publish: bool
    plot_only: bool
    list_rows: bool
    cryptfs: str | None
    baseline: str | None

    # scripts/bench provides these.
    @property
    def tools(self) -> Path:
        return Path(os.environ["BENCH_TOOLS"])

    @property
    def scratch(self) -> Path:
        return Path(os.environ["BENCH_SCRATCH"])

    def program(self, name: str) -> Path:
        return Path(getattr(self, name, None) or os.environ[f"BENCH_{name.upper()}"]).absolute()

    @property
    def results(self) -> Path:
        folder = PROJECT / "docs/performance" if self.publish else self.out or self.tools / "results"
        return folder / ("quick" if self.quick else "") / ("busy" if self.busy else "")

    def rounds_of(self, group: str) -> int:
        return self.postmark_rounds if group == "postmark" and self.postmark_rounds else self.rounds


def words(text: str) -> list[str]:
    return list(dict.fromkeys(text.split(",")))


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def program(text: str) -> str:
    if not (Path(text).is_file() and os.access(text, os.X_OK)):
        raise ValueError
    return str(Path(text).absolute())


def parse(arguments: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description="Measures Cryptfs beside ext4 and its peers. See docs/benchmark.md."
    )
    add = parser.add_argument
    add("--suite", choices=SUITES, default="everyday", help="default: everyday")
    add("--only", type=words, default=[], metavar="ROW,...", help="rows, groups of rows, or wildcards")
    add("--list", action="store_true", dest="list_rows", help="print the names of the rows")
    add("--systems", type=words, metavar="NAME,...", help=f"of {', '.join(SYSTEMS)}")
    add("--rounds", type=positive, metavar="N", help="default: 3, or 1 for scale and with --quick")
    add("--postmark-rounds", type=positive, metavar="N", help="default: as --rounds")
    add("--quick", action="store_true", help="scale the work down; the results go to a subfolder")
    add("--busy", action="store_true", help="keep every core busy; the results go to a subfolder")
    add("--image", choices=("memory", "disk"), help="where the images lie; default: in memory if they fit")
    add("--cryptfs", type=program, metavar="BIN", help="use this binary instead of a new build")
    add("--baseline", type=program, metavar="BIN", help="measure an earlier Cryptfs too, as one more system")
    add("--plot-only", action="store_true", help="print the tables and draw the plot from the data")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--out", type=Path, metavar="DIR", help="default: bench/results in Cargo's target folder")
    where(
        "--publish", action="store_true", help="keep the everyday suite's data and plot in docs/performance"
    )
    options = parser.parse_args(arguments, Options())

    scale = options.suite == "scale"
    options.systems = options.systems or ["ext4", "cryptfs", *(() if scale else PEERS)]
    options.rounds = options.rounds or (1 if scale or options.quick else 3)
    if unknown := [name for name in options.systems if name not in SYSTEMS]:
        parser.error(f"unknown system: {unknown[0]}")
    if options.baseline and "baseline" not in options.systems:
        options.systems.append("baseline")
    if "baseline" in options.systems and not options.baseline:
        parser.error("the system baseline needs --baseline BIN")
    if options.publish and (options.suite != "everyday" or options.quick or options.busy):
        parser.error("--publish is for the everyday suite, without --quick or --busy")
    return options
