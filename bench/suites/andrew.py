"""The five phases of the Andrew benchmark, one after the other, on a generated C tree."""

import os
from functools import cache
from pathlib import Path

from bench.commands import expect
from bench.jobs import Job, Line
from bench.suites.sources import write_files
from bench.turn import Turn

HEADERS, NOTES, FUNCTIONS = 10, 5, 20
MAKEFILE = """\
program: main.o $(patsubst %.c,%.o,$(wildcard */src/*.c))
\t$(CC) -o $@ $^
%.o: %.c
\t$(CC) -O1 -c -o $@ $<
"""


def sources(modules: int) -> dict[str, str]:
    """A program that prints how many of its functions have run."""
    calls = "".join(f"    int module{m}(int); n = module{m}(n);\n" for m in range(modules))
    main = f'#include <stdio.h>\nint main(void) {{\n    int n = 0;\n{calls}    printf("%d", n);\n}}\n'
    files = {"Makefile": MAKEFILE, "main.c": main}
    for m in range(modules):
        code = ""
        for h in range(HEADERS):
            names = [f"step{h}_{f}" for f in range(FUNCTIONS)]
            steps = "".join(f"static inline int {name}(int n) {{ return n + 1; }}\n" for name in names)
            body = "".join(f"    n = {name}(n);\n" for name in names)
            files[f"module{m}/include/part{h}.h"] = (
                f"{steps}static int part{h}(int n) {{\n{body}    return n;\n}}\n"
            )
            code += f'#include "../include/part{h}.h"\n'
        body = "".join(f"    n = part{h}(n);\n" for h in range(HEADERS))
        files[f"module{m}/src/module.c"] = f"{code}int module{m}(int n) {{\n{body}    return n;\n}}\n"
        for note in range(NOTES):
            files[f"module{m}/doc/note{note}.txt"] = f"Module {m} counts its own steps.\n" * 100 * (note + 1)
    return files


@cache
def generate(root: Path, modules: int) -> dict[str, str]:
    files = sources(modules)
    write_files(root, files)
    return files


def job(quick: bool) -> Job:
    modules = 20 if quick else 100

    def work(turn: Turn) -> None:
        source, tree = turn.inputs / "andrew", turn.view / "andrew"
        files = generate(source, modules)
        folders = sorted({tree / folder for name in files for folder in Path(name).parents})
        with turn.measure("andrew.mkdir") as clock:
            clock.run("mkdir", "--", *folders)
        with turn.measure("andrew.copy") as clock:
            clock.run("cp", "-rT", "--", source, tree)
        with turn.measure("andrew.scan") as clock:
            sizes = clock.run("find", tree, "-type", "f", "-printf", "%s\n").split()
            expect("bytes found", sum(map(int, sizes)), sum(map(len, files.values())))
        with turn.measure("andrew.read") as clock:
            counts = clock.run("grep", "-rch", "", tree).split()
            expect("lines read", sum(map(int, counts)), sum(text.count("\n") for text in files.values()))
        if not turn.wants("andrew.compile"):
            return
        with turn.measure("andrew.compile") as clock:
            clock.run("make", "-s", "-C", tree, f"-j{len(os.sched_getaffinity(0))}")
            expect("the program's result", int(turn.run(tree / "program")), modules * HEADERS * FUNCTIONS)

    titles = {
        "mkdir": f"make {4 * modules + 1} folders",
        "copy": f"copy {modules * (HEADERS + NOTES + 1) + 2:,} files",
        "scan": "stat them all",
        "read": "read them all",
        "compile": f"compile {modules + 1} C files",
    }
    return Job([Line(f"andrew.{phase}", f"Andrew: {title}") for phase, title in titles.items()], work)
