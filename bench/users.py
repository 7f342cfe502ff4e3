"""The accounts that the daemons and the work run as."""

import os
import pwd
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class User:
    """`home` is a scratch folder, so that no program reads or changes the account's own files."""

    uid: int
    gid: int
    home: Path

    @property
    def prefix(self) -> list[str]:
        """Popen's own `user` would fork all of Python, and add that time to each measurement."""
        return ["setpriv", f"--reuid={self.uid}", f"--regid={self.gid}", "--clear-groups", "--"]

    @property
    def environment(self) -> dict[str, str]:
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "GIT_"))
        }
        folders = dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"), str(self.home))
        return inherited | folders

    def make_folder(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        os.chown(folder, self.uid, self.gid)


def ordinary_account() -> pwd.struct_passwd:
    """The user who called sudo, or else `nobody`: fusermount3 refuses a user ID that has no name."""
    caller = int(os.environ.get("SUDO_UID", "0"))
    return pwd.getpwuid(caller) if caller else pwd.getpwnam("nobody")
