#!/usr/bin/env python3
"""Copies standard input to FILE, a page at a time, and keeps FILE open. At a signal it takes SECONDS to end.

Usage: hold_unsynced.py FILE SECONDS
"""

import os
import signal
import sys
import time

ENDINGS = {signal.SIGHUP, signal.SIGTERM}

signal.pthread_sigmask(signal.SIG_BLOCK, ENDINGS)
descriptor = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
while page := sys.stdin.buffer.read(4096):
    assert os.write(descriptor, page) == len(page)
print("written", flush=True)
signal.sigwait(ENDINGS)
time.sleep(int(sys.argv[2]))
