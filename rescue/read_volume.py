#!/usr/bin/env python3
"""Usage: read_volume.py DIR TO [HEADER]

Copies the clear files of the Cryptfs volume DIR, or of any stored folder in one, to the new folder TO. It
runs on Linux, and was written from docs/format.md alone.

The first line of standard input, in UTF-8, or a prompt gives the recovery key or a passphrase. A recovery key
may go on over further lines, and must open a name in DIR. A passphrase needs HEADER, which is
DIR/cryptfs.toml unless given.

Damage is named on standard error, zeros stand for bad pages, and the exit code is 1. A name of another key
cannot be told from a damaged one, and counts the same. Hidden files and a sync tool's drafts are passed over.

Left out:
- Slots of other kinds than "passphrase". Use the recovery key.
- Retired keys, and the other side of an unfinished move. Run it again with the other recovery key.
- The spare header, unless given as HEADER, and headers in UTF-16.
- Checks that a rescue can do without: a header's checksum, caps and unknown fields, and that a name has its
  one valid form and spelling. All that it decrypts is authenticated.
- Entries whose names are lost, which Cryptfs shows under made-up ones. They are reported.
- Intent logs. What a crash has left counts as damage.
- Hard links, which become separate files.
- Owners, ACLs, attributes outside `user.`, and the set-ID bits of files, since those would go to a new owner.
- Paths of over 4,095 bytes, which are reported. Run it again from inside a deeper stored folder.
"""

import getpass
import hmac
import os
import re
import sys
import tomllib
import unicodedata
from base64 import urlsafe_b64decode as unb64
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from statistics import multimode

import bech32
import pyrage
from aeg import aegis256
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf import argon2, hkdf
from nacl.bindings import crypto_aead_xchacha20poly1305_ietf_decrypt as xchacha_decrypt

MARK = bytes.fromhex("c59e176b")
LITTER = r"\..*|(?i:desktop\.ini|thumbs\.db)|lost\+found|.*\.(partial|part|filepart|!sync|tmp)"
NOT_ENTRIES = rf"(?s){LITTER}|cryptfs\..*|cryptfs\W.*\.toml.*|.{{34}}\.name"


def enc(item: object) -> bytes:
    if isinstance(item, dict):
        return b"t" + len(item).to_bytes(8, "little") + b"".join(enc(k) + enc(item[k]) for k in sorted(item))
    if isinstance(item, list):
        return b"a" + len(item).to_bytes(8, "little") + b"".join(map(enc, item))
    if isinstance(item, int):
        return b"i" + item.to_bytes(8, "little", signed=True)
    return b"s" + len(text := str(item).encode()).to_bytes(8, "little") + text


def input_lines() -> Iterator[str]:
    if sys.stdin.isatty():
        yield getpass.getpass("Secret: ")
        yield from iter(lambda: getpass.getpass("The rest of it, if there is more: "), "")
    else:
        for line in sys.stdin.buffer:
            yield from re.split("[\r\n]", line.decode(errors="surrogateescape").removeprefix("\ufeff"))


def read_secret() -> str:
    """Reads on while the lines could be the start of a recovery key. Any other secret is the first line."""
    lines = input_lines()
    first = joined = next(lines, "")
    while len(key := re.sub(r"[\s-]", "", joined).lower()) < 70 and "cryptfs1".startswith(key[:8]):
        if (line := next(lines, None)) is None:
            return joined if len(key) > 62 else first
        joined += line
    return joined if key.startswith("cryptfs1") else first


class Volume:
    def __init__(self, secret: str, root: Path, header: Path) -> None:
        if found := re.fullmatch(r"cryptfs1(\w{55,70})", re.sub(r"[\s-]", "", secret).lower()):
            digits = [bech32.CHARSET.find(letter) for letter in found[1]]
            if bech32.bech32_polymod(bech32.bech32_hrp_expand("cryptfs") + digits) == 0x2BC830A3:
                key = bytes(bech32.convertbits(digits[:-6], 5, 8))
                self.cipher, self.master = "aegis-256" if key[1] == 1 else "xchacha20-poly1305", key[3:]
                if key[0] == 1 and any(self.name(lower, [])[2] for lower in root.iterdir()):
                    return
            raise ValueError("the recovery key is mistyped, or opens no name in this folder")
        doc = tomllib.loads(header.read_text("utf-8-sig"))
        self.cipher, mac, _ = doc["cipher"], unb64(doc.pop("mac") + "=="), doc.pop("checksum")
        for slot in (slot for slot in doc["slot"] if slot["kind"] == "passphrase" and doc["format"] == 1):
            cost = {"memory_cost": slot["memory_kib"], "iterations": slot["passes"], "lanes": slot["lanes"]}
            kdf = argon2.Argon2id(salt=unb64(slot["salt"] + "=="), length=32, **cost)
            digits = bech32.convertbits(kdf.derive(unicodedata.normalize("NFC", secret).encode()), 8, 5)
            holder = pyrage.x25519.Identity.from_str(bech32.bech32_encode("age-secret-key-", digits).upper())
            with suppress(pyrage.DecryptError):
                self.master = pyrage.decrypt(unb64(slot["wrapped_key"] + "=="), [holder])
                if hmac.compare_digest(mac, hmac.digest(self.subkey("header mac", 32), enc(doc), "sha256")):
                    return
        raise ValueError("this line is no recovery key or right passphrase, or the header is damaged")

    def subkey(self, label: str, size: int) -> bytes:
        return bytes(hkdf.HKDF(SHA256(), size, None, f"cryptfs 1 {label}".encode()).derive(self.master))

    def unseal(self, label: str, sealed: bytes, *strings: bytes) -> bytes:
        return bytes(AESSIV(self.subkey(label, 64)).decrypt(sealed, list(strings)))

    def name(self, lower: Path, copies: list[Path]) -> tuple[bool, bytes, bytes]:  # altered?, folder ID, name
        long = re.fullmatch(r"(?s)(.{34})(\.long.*|.*\.long)", lower.name)
        sides = [(34, side) for side in [lower.with_name(long[1] + ".name"), *copies]] if long else []
        for size, side in [*sides, *((size, None) for size in (55, 76, 98, 119, 140, 162, 183, 204))]:
            with suppress(Exception):
                rest = side.read_bytes() if side and side.is_file() and side.stat().st_size <= 256 else b""
                sealed = unb64(lower.name[:size] + "==") + rest
                name = self.unseal("names", sealed[9:], sealed[:9]).rstrip(b"\0")
                if re.fullmatch(rb"[^\0/]+", name) and name not in (b".", b".."):
                    return lower.name[size:] != (".long" if side else ""), sealed[:9], name
        return False, b"", b""

    def page(self, stored: int, index: int) -> tuple[bytes, bytes | None]:  # bytes 0-31, clear bytes
        with suppress(Exception):
            if (page := os.pread(stored, 4096, 4096 * index)) == bytes(4096):
                return b"", b""
            key, data = self.subkey(f"pages {self.cipher}", 32), index.to_bytes(8, "little") + page[:32]
            if self.cipher == "aegis-256":
                return page[:32], aegis256.decrypt(key, page[:32], page[32:], data)
            return page[:32], xchacha_decrypt(page[32:], data, page[8:32], key)
        return b"", None

    def copy_file(self, lower: Path, to: Path) -> Iterator[str]:
        count, tail = divmod(lower.stat().st_size, 4096)
        with lower.open("rb") as stored, to.open("xb") as out:
            first, last = (self.page(stored.fileno(), index)[0] for index in (0, count - 1))
            votes = filter(None, (self.page(stored.fileno(), index)[0][:16] for index in range(count)))
            file_ids = [first[:16]] if first and first[:16] == last[:16] else multimode(votes)
            is_marked = bool(file_ids) and file_ids[0][2:6] == MARK
            zeros_from, vouches_for_next = 0, True
            for index, (head, clear) in enumerate(self.page(stored.fileno(), i) for i in range(count)):
                if clear == b"":  # It is a zero page.
                    continue
                if clear and head[:16] == file_ids[0]:
                    out.seek(4048 * index)
                    out.write(clear)
                    flags = int.from_bytes(head[16:18], "little") ^ (4 * index % 65536)
                    if is_marked and index < count - 1 and head[30:] != bytes(2):
                        yield f"{str(to)!r}: it goes on past its sealed end in page {index}"
                else:
                    flags = 3
                    yield f"{str(to)!r}: page {index} is damaged"
                if is_marked and zeros_from < index and vouches_for_next and flags in (1, 3):
                    yield f"{str(to)!r}: pages {zeros_from} to {index - 1} were zeroed"
                zeros_from, vouches_for_next = index + 1, flags in (2, 3) or any(head[30:])
            out.truncate(4048 * (count - 1) + min(tail or 4048, 4048) if count else 0)
        if (count or tail) and int.from_bytes(last[30:], "little") != min(tail or 4048, 4048):
            yield f"{str(to)!r}: its end is damaged or missing"

    def copy_folder(self, folder: Path, into: Path) -> Iterator[str]:
        into.mkdir(0o700)
        listing = [lower for lower in folder.iterdir() if not re.fullmatch(NOT_ENTRIES, lower.name)]
        copies = [lower for lower in listing if ".name" in lower.name]  # Conflict copies of side files.
        for (altered, _, name), lower in sorted((self.name(lower, copies), lower) for lower in listing):
            if name and (altered or os.path.lexists(into / os.fsdecode(name))):
                dot, digest = name.rfind(b"."), sha256(os.fsencode(lower.name)).hexdigest()[:8].encode()
                base, end = (name[:dot], name[dot:]) if dot > 0 and len(name) - dot <= 233 else (name, b"")
                cuts = range(237 - len(end), 233 - len(end), -1)
                cut = next((c for c in cuts if c >= len(base) or base[c] >> 6 != 0b10), cuts[0])
                name = base[:cut] + b".conflict-" + digest + end
            if name:
                yield from self.copy(lower, into / os.fsdecode(name))
            elif lower not in copies:
                yield f"{str(lower)!r}: the name is damaged, or not of this key"

    def copy(self, lower: Path, to: Path) -> Iterator[str]:
        """Yields what goes wrong. Each step creates `to` or fails, so none follows a link out of TO."""
        try:
            info = lower.lstat()
            if lower.is_symlink():
                box = unb64(f"{lower.readlink()}==")
                to.symlink_to(os.fsdecode(self.unseal("links", box[16:], b"", box[:16])))
                return os.utime(to, ns=(info.st_atime_ns, info.st_mtime_ns), follow_symlinks=False)
            if lower.is_dir() or lower.is_file():
                yield from self.copy_folder(lower, to) if lower.is_dir() else self.copy_file(lower, to)
            else:
                os.mknod(to, info.st_mode, info.st_rdev)
            os.utime(to, ns=(info.st_atime_ns, info.st_mtime_ns))
            with suppress(OSError):  # Some storage has no attributes to list.
                for stored in filter(re.compile(r"user\.[\w-]{22}").fullmatch, os.listxattr(lower)):
                    try:
                        tag, value = unb64(stored[5:] + "=="), os.getxattr(lower, stored)
                        sealed, box = value[1 : 1 + 16 * value[0]], value[1 + 16 * value[0] :]
                        name = b"user." + self.unseal("attribute names", tag + sealed, b"").rstrip(b"\0")
                        os.setxattr(to, name, self.unseal("attribute values", box[16:], tag, box[:16]))
                    except Exception as error:
                        yield f"{str(to)!r}: an attribute is lost: {error!r}"
            to.chmod(info.st_mode & (0o7777 if lower.is_dir() else 0o1777))
        except Exception as error:
            yield f"{str(to)!r}: {error!r}"


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    root, to, header, *_ = (Path(os.path.realpath(a)) for a in [*sys.argv[1:], f"{sys.argv[1]}/cryptfs.toml"])
    if os.path.lexists(sys.argv[2]) or to.is_relative_to(root):
        sys.exit("TO must not exist yet, nor lie in DIR")
    try:
        volume = Volume(read_secret(), root, header)
    except Exception as error:
        sys.exit(f"cannot unlock: {error}")
    sys.exit(1 if sum(sys.stderr.write(f"{problem}\n") for problem in volume.copy(root, to)) else 0)
