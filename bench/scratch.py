"""The scratch folder of a run, and what root prepares in it for an ordinary user."""

import os
import secrets
import stat
import tempfile
from pathlib import Path

from bench import machine
from bench.commands import Failure, run
from bench.options import Options
from bench.users import User, ordinary_account

# The rest is for the caches of the two layers.
SHARE_OF_MEMORY = 0.6
FUSE = Path("/dev/fuse")


class Scratch:
    """Its mounts are in the run's own namespace, so the machine does not see them."""

    def __init__(self, options: Options, room: int) -> None:
        self.folder = options.scratch
        self.folder.chmod(0o755)
        self.inputs = self.new_folder("inputs")
        self.reachable: dict[Path, Path] = {}

        images = self.new_folder("images")
        self.image = images / "image"
        fits = room <= SHARE_OF_MEMORY * machine.memory("MemAvailable")
        self.medium = options.image or ("memory" if fits else "disk")
        if self.medium == "memory":
            run("mount", "-t", "tmpfs", "-o", f"size={room},mode=700", "images", images, limit=60)
        elif run("stat", "--file-system", "--format=%T", images, limit=60).strip() == "tmpfs":
            raise Failure("the images need a disk: set TMPDIR to a folder on one")

        homes = self.new_folder("homes")
        run("mount", "-t", "tmpfs", "-o", "mode=755", "homes", homes, limit=60)
        account = ordinary_account()
        self.user = User(account.pw_uid, account.pw_gid, homes / "user")
        self.root = User(0, 0, homes / "root")
        for user in (self.user, self.root):
            user.make_folder(user.home)
            secret = user.home / "secret"
            secret.touch(mode=0o600)
            secret.write_text(secrets.token_hex(32) + "\n")
            os.chown(secret, user.uid, user.gid)

        # Containers often keep the device for root.
        if not self.user_may("-w", FUSE):
            node = homes / "fuse"
            os.mknod(node, stat.S_IFCHR | 0o600, FUSE.stat().st_rdev)
            os.chown(node, self.user.uid, self.user.gid)
            run("mount", "--bind", node, FUSE, limit=60)

    def new_folder(self, name: str) -> Path:
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder))
        folder.chmod(0o755)
        return folder

    def user_may(self, test: str, path: Path) -> bool:
        try:
            run("test", test, path, user=self.user, limit=60)
        except Failure:
            return False
        return True

    def within_reach(self, path: Path) -> Path:
        """A path by which the user gets to a program or folder, even if it lies in root's home folder."""
        if path not in self.reachable:
            point = path
            if not self.user_may("-x", path):
                point = self.new_folder("bound") / path.name
                if path.is_dir():
                    point.mkdir()
                else:
                    point.touch()
                run("mount", "--bind", "--read-only", path, point, limit=60)
            self.reachable[path] = point
        return self.reachable[path]
