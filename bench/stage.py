"""One system on an ext4 image of its own.

Only child processes touch the view, so a daemon that hangs cannot hang the benchmark. Root prepares the
image, and the system's user does the rest.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from bench.commands import Failure, run
from bench.daemon import Daemon
from bench.scratch import Scratch
from bench.systems import System

IMAGE_BYTES = 32 << 30
INODES = 2_000_000
MOUNT_SECONDS = 300


def mounts() -> int:
    return len(Path("/proc/self/mountinfo").read_bytes().splitlines())


class Stage:
    def __init__(self, system: System, scratch: Scratch) -> None:
        self.system, self.scratch, self.user, self.image = system, scratch, system.user, scratch.image
        self.disk = scratch.folder / "disk"
        self.lower = self.view = self.disk / "lower"
        self.daemon: Daemon | None = None
        self.mount_seconds = 0.0
        self.disk.mkdir(exist_ok=True)

    def format(self) -> None:
        self.discard()
        with self.image.open("wb") as image:
            image.truncate(IMAGE_BYTES)
        # Lazy initialisation would run in the background of the first measurement.
        eager = "lazy_itable_init=0,lazy_journal_init=0"
        run("mkfs.ext4", "-q", "-b", 4096, "-N", INODES, "-E", eager, self.image, limit=MOUNT_SECONDS)
        self.mount_disk()
        self.user.make_folder(self.lower)
        if self.system.serve:
            # What is left of an earlier daemon may still be clearing up its own mount point.
            self.view = self.scratch.new_folder("view")
            self.user.make_folder(self.view)
        if self.system.init:
            run(*self.system.init, self.lower, user=self.user, limit=MOUNT_SECONDS)
        run("sync", "-f", self.lower, limit=MOUNT_SECONDS)
        self.mount_view()

    def remount(self) -> None:
        """Empties the caches of both layers, and those of an image on disk."""
        self.unmount_view()
        run("umount", self.disk, limit=MOUNT_SECONDS)
        with self.image.open("rb") as image:
            os.fsync(image)
            os.posix_fadvise(image.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self.mount_disk()
        self.mount_view()

    def mount_disk(self) -> None:
        # A loop device that `mount` sets up goes away with the mount.
        run("mount", "-t", "ext4", "-o", "loop", self.image, self.disk, limit=MOUNT_SECONDS)

    def mount_view(self) -> None:
        if not self.system.serve:
            return
        before, start = mounts(), time.perf_counter()
        self.daemon = Daemon([*self.system.serve, self.lower, self.view], self.user)
        while mounts() < before + self.system.mounts:
            if self.daemon.ends_within(0.001) or time.perf_counter() > start + MOUNT_SECONDS:
                raise self.daemon.failure("did not mount")
        run("stat", "--file-system", self.view, user=self.user, limit=MOUNT_SECONDS)
        self.mount_seconds = time.perf_counter() - start

    def unmount_view(self) -> None:
        if self.daemon:
            run("fusermount3", "-u", self.view, user=self.user, limit=MOUNT_SECONDS)
            self.daemon.finish(MOUNT_SECONDS)
            self.daemon.close()
            self.daemon = None

    def discard(self) -> None:
        """Takes everything away, in whatever state it is."""
        if self.daemon:
            self.daemon.close()
            self.daemon = None
            with suppress(Failure):
                run(
                    "umount", "--internal-only", "--no-canonicalize", "--lazy", self.view, limit=MOUNT_SECONDS
                )
        if self.disk.is_mount():
            run("umount", "--lazy", self.disk, limit=MOUNT_SECONDS)
        self.image.unlink(missing_ok=True)
