"""Checks the command line, and tells scripts/bench what to prepare: one word on each line."""

import sys

from bench import suites
from bench.options import PROGRAMS, parse

if __name__ == "__main__":
    options = parse(sys.argv[1:])
    lines = [line for job in suites.chosen(options) for line in job.lines if suites.wanted(options, line)]
    if options.list_rows:
        sys.exit()
    needs = {"report"}
    if options.suite == "everyday":
        needs.add("plot")
    if not options.plot_only:
        programs = {PROGRAMS[system] for system in options.systems if system in PROGRAMS}
        needs |= {"measure", *(program for program in programs if not getattr(options, program, None))}
        needs |= {name for line in lines for name in (line.name, line.name.split(".")[0])}
    print(*sorted(needs), sep="\n")
