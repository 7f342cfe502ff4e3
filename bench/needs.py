"""Checks the command line, and tells scripts/bench what to prepare: one word on each line."""

import sys

from bench import suites
from bench.options import parse

if __name__ == "__main__":
    options = parse(sys.argv[1:])
    groups = {job.group for job in suites.chosen(options)}
    if options.plot_only:
        print("plot")
    elif not options.list_rows:
        systems = [name for name in options.systems if not getattr(options, name, None)]
        print("plot", "measure", *systems, *sorted(groups), sep="\n")
