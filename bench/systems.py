"""The file systems under test. Only the cost of the key derivation differs from their defaults."""

from dataclasses import dataclass
from pathlib import Path

from bench.commands import Command
from bench.options import Options


@dataclass(frozen=True)
class System:
    """`init` takes the lower folder. `serve` takes that and the view, and stays in the foreground."""

    name: str
    init: Command = ()
    serve: Command = ()
    version: Command = ()


def system(name: str, options: Options, secret: Path) -> System:
    match name:
        case "null":
            return System(name, serve=[options.program(name)])
        case "cryptfs":
            key: Command = ["--passphrase-file", secret]
            init: Command = [options.program(name), "init", "--kdf-cost", "low", *key]
            serve: Command = [options.program(name), "mount", "--foreground", *key]
            return System(name, init, serve, [options.program(name), "--version"])
        case "gocryptfs":
            program: Command = [options.program(name), "-q", "-passfile", secret]
            init = [*program, "-init", "-scryptn", 10]
            return System(name, init, [*program, "-fg", "-nosyslog"], [options.program(name), "-version"])
        case "securefs":
            key = ["--keyfile", secret]
            init = ["securefs", "create", "--pbkdf", "pkcs5-pbkdf2-hmac-sha256", "--rounds", 1000, *key]
            return System(name, init, ["securefs", "mount", *key], ["securefs", "version"])
        case _:
            return System(name)
