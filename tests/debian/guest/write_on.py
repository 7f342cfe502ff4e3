#!/usr/bin/env python3
"""Keeps FILE open, and appends a block at each SIGUSR1, or all the time with --busy, until a write fails.

Usage: write_on.py FILE [--busy]

It prints "ready", and at last the error and how many bytes were accepted.
"""

import errno
import os
import signal
import sys
import time

signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
descriptor = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
accepted = os.write(descriptor, b"x" * 4096)
print("ready", flush=True)
try:
    while True:
        if "--busy" in sys.argv:
            time.sleep(0.005)
        else:
            signal.sigwait({signal.SIGUSR1})
        accepted += os.write(descriptor, b"x" * 4096)
except OSError as error:
    print(errno.errorcode[error.errno or errno.EIO], accepted, flush=True)
