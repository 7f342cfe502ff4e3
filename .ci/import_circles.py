"""Fails if modules of a crate import each other in a circle. Arguments are the crates' `src` folders.

Modules with one parent are compared, each together with the modules in it. An item counts for the module that
defines it, whichever module exports it. Tests do not count.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

RustPath = tuple[str, ...]

USE = re.compile(r"\buse\s+([^;]+);")
INNERMOST_GROUP = re.compile(r"([\w:]*)\{([^{}]*)\}")
RELATIVE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")


def read_modules(source: Path) -> dict[RustPath, str]:
    """The code of each module, without its comments and tests."""
    modules = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        if not any(part.endswith("tests") for part in parts) and parts != ("main",):
            code = re.sub(r"//.*", "", file.read_text(encoding="utf-8"))
            code = re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", code)[0]
            modules[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = code
    return modules


def imports(code: str) -> Iterator[tuple[str, RustPath]]:
    """Each name that a `use` brings in, with its path."""

    def flatten(group: re.Match[str]) -> str:
        return ",".join(group[1] + item.strip() for item in group[2].split(",") if item.strip())

    for tree in USE.findall(code):
        while INNERMOST_GROUP.search(tree):
            tree = INNERMOST_GROUP.sub(flatten, tree)
        for item in tree.split(","):
            text, _, alias = item.strip().partition(" as ")
            path = tuple(text.removesuffix("::self").split("::"))
            yield alias or path[-1], path


def definer(modules: dict[RustPath, str], module: RustPath, path: RustPath) -> RustPath:
    """The module that defines what `path` names in `module`."""
    for position, name in enumerate(path):
        if name == "crate":
            module = ()
        elif name == "super":
            module = module[:-1]
        elif (*module, name) in modules:
            module = (*module, name)
        elif name != "self":
            origin = dict(imports(modules.get(module, ""))).get(name, (name,))
            if position == 0 or origin[0] == name:
                break
            return definer(modules, module, origin + path[position + 1 :])
    return module


def circles(source: Path) -> Iterator[str]:
    modules = read_modules(source)
    graph: dict[RustPath, dict[RustPath, str]] = defaultdict(dict)
    for module, code in modules.items():
        written_out = [tuple(path.split("::")) for path in RELATIVE_PATH.findall(USE.sub("", code))]
        for path in [path for _, path in imports(code)] + written_out:
            target = definer(modules, module, path)
            depths = range(1, min(len(module), len(target)) + 1)
            forks = [depth for depth in depths if module[:depth] != target[:depth]]
            if forks:
                graph[module[: forks[0]]][target[: forks[0]]] = f"{'::'.join(module)} uses {'::'.join(path)}"
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            steps = [(user, used) for used, user in pairwise(error.args[1])]
            yield "; ".join(graph[user][used] for user, used in steps)
            del graph[steps[0][0]][steps[0][1]]


def main() -> int:
    found = [f"{source}: {circle}" for source in sys.argv[1:] for circle in circles(Path(source))]
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
