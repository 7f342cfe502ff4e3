"""The file systems under test. Key derivations are made cheap, and other settings are the defaults."""

from dataclasses import dataclass
from pathlib import Path

from bench.commands import Command, run
from bench.options import PROGRAMS, Options
from bench.scratch import Scratch
from bench.users import User


@dataclass(frozen=True)
class System:
    """`init` takes the lower folder. `serve` takes that and the view, and stays in the foreground."""

    name: str
    user: User
    init: Command = ()
    serve: Command = ()
    version: Command = ()
    mounts: int = 1


def system(name: str, options: Options, scratch: Scratch) -> System:
    user = scratch.root if name in ("cryptfs-root", "cryptfs-container") else scratch.user
    if name not in PROGRAMS:
        return System(name, user)
    program, secret = scratch.within_reach(options.program(PROGRAMS[name])), user.home / "secret"
    match PROGRAMS[name]:
        case "gocryptfs":
            start: Command = [program, "-q", "-passfile", secret]
            cached = ["-kernel_cache", "-noprealloc"] if name == "gocryptfs-cached" else []
            init: Command = [*start, "-init", "-scryptn", 10]
            return System(name, user, init, [*start, "-fg", "-nosyslog", *cached], [program, "-version"])
        case "securefs":
            key: Command = ["--keyfile", secret]
            init = [program, "create", *cheap_securefs_key(program), *key]
            return System(name, user, init, [program, "mount", *key], [program, "version"])
        case _:
            key = ["--passphrase-file", secret]
            init = [program, "init", "--kdf-cost", "low", *key]
            serve: Command = [program, "mount", "--foreground", *key]
            if name == "cryptfs-container":
                return System(name, user, [*init, "--container", "24G"], serve, [program, "--version"], 2)
            return System(name, user, init, serve, [program, "--version"])


def cheap_securefs_key(program: Path) -> Command:
    """Newer versions of securefs have only Argon2, with options of its own."""
    if "--argon2-t" in run(program, "create", "--help", limit=60):
        return ["--argon2-t", 1, "--argon2-m", 64, "--argon2-p", 1]
    return ["--pbkdf", "pkcs5-pbkdf2-hmac-sha256", "--rounds", 1000]
