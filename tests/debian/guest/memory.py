#!/usr/bin/env python3
"""Makes memory short, or dirties pages.

Usage: memory.py lock MIB        Locks all available memory but MIB, prints "ready", and keeps it. Needs root.
       memory.py churn MIB       Rewrites MIB of its own memory for ever.
       memory.py dirty FILE MIB  Fills FILE through a mapping, syncs it, and reads it back.
"""

import mmap
import os
import signal
import sys
from pathlib import Path

MIB = 1 << 20
MAP_LOCKED = 0x2000


def block(number: int) -> bytes:
    return number.to_bytes(4) * (MIB // 4)


def fill(mapping: mmap.mmap) -> None:
    for number in range(len(mapping) // MIB):
        mapping[number * MIB : (number + 1) * MIB] = block(number)


job, size = sys.argv[1], int(sys.argv[-1]) * MIB
if job == "lock":
    available = int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) << 10
    held = mmap.mmap(-1, available - size, mmap.MAP_PRIVATE | MAP_LOCKED)
    print("ready", flush=True)
    signal.pause()
elif job == "churn":
    held = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    while True:
        fill(held)
else:
    with Path(sys.argv[2]).open("w+b") as file:
        file.truncate(size)
        with mmap.mmap(file.fileno(), size) as mapped:
            fill(mapped)
        os.fsync(file)
        sys.exit(any(file.read(MIB) != block(number) for number in range(size // MIB)))
