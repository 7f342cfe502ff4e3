"""What the kernel tells about a running daemon."""

import time
from pathlib import Path

from bench.commands import Failure, Process


def field(path: Path, name: str) -> int:
    lines = path.read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


class Daemon(Process):
    @property
    def proc(self) -> Path:
        if self.ends_within(0):
            raise self.failure("has ended")
        return Path("/proc", str(self.child.pid))

    def cpu_seconds(self) -> float:
        # What clock_getcpuclockid(3) returns. /proc counts only in hundredths of a second.
        return time.clock_gettime(~int(self.proc.name) << 3 | 2)

    def memory(self, name: str) -> int:
        return field(self.proc / "status", name) * 1024

    def reset_peak(self) -> None:
        (self.proc / "clear_refs").write_text("5")

    def writes(self) -> int:
        """Each reply is one call that writes, so this counts the requests of work that only reads."""
        return field(self.proc / "io", "syscw")

    def wake_ups(self) -> int:
        kinds = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
        return sum(field(task / "status", kind) for task in (self.proc / "task").iterdir() for kind in kinds)

    def settle(self) -> None:
        """Waits for the requests that the kernel sends in the background, such as releases and forgets."""
        for _ in range(600):
            before = self.cpu_seconds()
            time.sleep(0.2)
            if self.cpu_seconds() - before < 0.001:
                return
        raise Failure("the daemon does not come to rest")
