"""Other work that competes for every core."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from bench.commands import Process
from bench.users import User


@contextmanager
def busy_cores(user: User) -> Iterator[None]:
    """Runs an endless loop on each core, at normal priority.

    Like the daemons and the workloads, the loops inherit this process's control group and session. So the
    scheduler weighs them all as single threads, and neither a control group nor an autogroup shields any.
    """
    with ExitStack() as stack:
        loops = []
        for core in os.sched_getaffinity(0):
            command = ["taskset", "--cpu-list", str(core), "sh", "-c", "while :; do :; done"]
            loops.append(stack.enter_context(closing(Process(command, user))))
        yield
        for loop in loops:
            if loop.ends_within(0):
                raise loop.failure("did not keep its core busy")
