#!/usr/bin/env python3
"""Copies standard input to a mapping of FILE, and keeps FILE open. At a signal it takes SECONDS to end.

Usage: hold_unsynced.py FILE SECONDS

Only a mapping leaves data in the kernel that the daemon has yet to get.
"""

import mmap
import os
import signal
import sys
import time

ENDINGS = {signal.SIGHUP, signal.SIGTERM}

signal.pthread_sigmask(signal.SIG_BLOCK, ENDINGS)
data = sys.stdin.buffer.read()
descriptor = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
os.ftruncate(descriptor, len(data))
mapping = mmap.mmap(descriptor, len(data))
mapping[:] = data
print("written", flush=True)
signal.sigwait(ENDINGS)
time.sleep(int(sys.argv[2]))
