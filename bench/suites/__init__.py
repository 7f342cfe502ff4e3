"""The suites, and the choice of rows from them."""

import sys

from bench.jobs import GIB, Job, Line, matches
from bench.options import Options
from bench.suites import andrew, everyday, files, load, many, real, sizes


def jobs(options: Options) -> list[Job]:
    quick = options.quick
    match options.suite:
        case "everyday":
            return everyday.jobs(quick)
        case "classic":
            return [
                *files.basic(),
                andrew.job(quick),
                load.server(quick),
                *files.sweep(quick),
                *load.postmark(quick),
            ]
        case "real":
            return real.jobs(quick)
        case _:
            return [*many.jobs(quick), *sizes.jobs(quick)]


def room(options: Options) -> int:
    """The most that one image holds."""
    return (
        2 if options.quick else {"everyday": 2, "classic": 3, "real": 4, "scale": 12}[options.suite]
    ) * GIB


def wanted(options: Options, line: Line) -> bool:
    return not options.only or any(matches(line.name, pattern) for pattern in options.only)


def chosen(options: Options) -> list[Job]:
    every = jobs(options)
    for pattern in options.only:
        if not any(matches(line.name, pattern) for job in every for line in job.lines):
            sys.exit(f"bench: no row of the {options.suite} suite matches {pattern!r}; see --list")
    return [job for job in every if any(wanted(options, line) for line in job.lines)]
