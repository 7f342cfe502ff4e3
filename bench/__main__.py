"""Measures, then prints the tables and draws the plot."""

import os
import signal
import sys

from bench import data, suites, tables
from bench.commands import Failure
from bench.options import Options, parse
from bench.runner import Runner


def report(options: Options) -> None:
    path = options.results / f"{options.suite}.json"
    results = data.load(path)
    if not results["rows"]:
        raise Failure(f"there is no data in {path}")
    text = tables.render(options.suite, results)
    print(text, end="")
    if not options.publish:
        data.write(path.with_suffix(".md"), text)
    if options.suite == "everyday":
        # The import is late, so that everything else works without matplotlib.
        from bench import plot

        if figure := plot.figure(results):
            data.write(path.with_suffix(".svg"), plot.svg(figure))
    print(f"The results are in {options.results}", file=sys.stderr)


def main() -> int:
    options = parse(sys.argv[1:])
    if options.list_rows:
        for line in (line for job in suites.chosen(options) for line in job.lines):
            if suites.wanted(options, line):
                print(f"{line.name:32} {line.title}")
        return 0
    if options.plot_only:
        report(options)
        return 0
    # When the first process of a PID namespace ends, the kernel ends the rest, and their mounts go with them.
    if os.getpid() != 1:
        raise Failure("measuring needs namespaces of its own: run scripts/bench")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    os.environ["LC_ALL"] = "C"
    runner = Runner(options)
    runner.run()
    report(options)
    return int(runner.ours_failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"bench: {failure}")
    except KeyboardInterrupt:
        print("bench: interrupted; --plot-only shows what has been measured", file=sys.stderr)
        sys.exit(130)
