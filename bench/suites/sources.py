"""The inputs of the everyday suite, which are the same in every run."""

import io
import random
import tarfile
from functools import cache
from pathlib import Path, PurePath

from bench.commands import run
from bench.jobs import MIB, shares

SUBFOLDERS = 6
# Git reads a file again if it may have changed in the second in which the index was written.
LONG_AGO = 1_000_000_000
SEARCH_PATHS, HEADERS, INCLUDES, DECLARATIONS, FUNCTIONS = 8, 120, 30, 20, 12


@cache
def source_archive(path: Path, files: int, folders: int) -> int:
    """Writes a tar file of the folder `tree`, and returns the sum of the files' sizes.

    The sizes are log-normal with a median of 3 KB, much as in a checkout of source code.
    """
    names = [PurePath("tree")]
    for number in range(1, folders):
        names.append(names[(number - 1) // SUBFOLDERS] / f"package_{number}")
    chance, total = random.Random(1), 0
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for name, count in zip(sorted(names), shares(files, folders), strict=True):
            folder = tarfile.TarInfo(str(name))
            folder.type, folder.mode, folder.mtime = tarfile.DIRTYPE, 0o755, LONG_AGO
            archive.addfile(folder)
            for number in range(count):
                file = tarfile.TarInfo(f"{name}/component_{number:03}.c")
                file.size, file.mtime = min(round(chance.lognormvariate(8, 1.4)), MIB), LONG_AGO
                archive.addfile(file, io.BytesIO(chance.randbytes(file.size)))
                total += file.size
    run("sync", path)
    return total


def function(name: str, factor: int) -> str:
    return f"""\
unsigned {name}(const unsigned char *bytes, unsigned length) {{
    unsigned hash = 0;
    for (unsigned at = 0; at < length; at++)
        hash = hash * {factor} + bytes[at];
    return hash;
}}
"""


@cache
def c_library(root: Path, units: int) -> None:
    """Writes the sources of `library.a`. The compiler tries several folders before it finds a header."""
    folders = [f"include{number}" for number in range(SEARCH_PATHS)]
    files = {
        "Makefile": f"CFLAGS = -O1 -MD $(addprefix -I,{' '.join(folders)})\n"
        f"library.a: {' '.join(f'unit{unit}.o' for unit in range(units))}\n"
        "\t$(AR) rcs $@ $^\n"
    }
    for header in range(HEADERS):
        lines = [f"long call{header}_{number}(void *, int);\n" for number in range(DECLARATIONS)]
        files[f"{folders[header % SEARCH_PATHS]}/header{header}.h"] = "".join(lines)
    chance = random.Random(1)
    for unit in range(units):
        lines = ["#include <stdio.h>\n"]
        lines += [f"#include <header{header}.h>\n" for header in chance.sample(range(HEADERS), INCLUDES)]
        lines += [function(f"hash{unit}_{number}", 31 + 2 * number) for number in range(FUNCTIONS)]
        files[f"unit{unit}.c"] = "".join(lines)
    write_files(root, files)


def write_files(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
