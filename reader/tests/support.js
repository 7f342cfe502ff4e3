// What the tests share: one browser, a scratch folder for each test, and the command as the reference.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { after, before, test } from "node:test";
import { part, ReaderBrowser } from "../driver.ts";

/** Two runs share the tests, since a browser leaves a core idle. `half` is 0 or 1. */
const [html, program, half] = process.argv.slice(2);
let count = 0;
const top = fs.mkdtempSync(join(tmpdir(), "cryptfs-reader-"));

export const PASSPHRASE = "a passphrase for the reader's tests";
export let browser;

before(async () => {
  browser = await ReaderBrowser.launch(html, top);
});
after(async () => {
  await browser?.close();
  fs.rmSync(top, { recursive: true });
});

/** A test that gets a `Scratch`. It fails if the page throws, or leaves a download that the test has not taken. */
export function scenario(name, body) {
  if (count++ % 2 !== Number(half)) return;
  test(name, { timeout: 300_000 }, async (context) => {
    const scratch = new Scratch();
    try {
      await body(scratch, context);
      for (const reader of scratch.readers) assert.deepEqual([...reader.faults, ...reader.downloaded()], []);
    } finally {
      for (const { page } of scratch.readers) await page.close();
      for (const name of fs.readdirSync(join(top, "downloads"))) fs.rmSync(join(top, "downloads", name));
    }
  });
}

export const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");

/** Bytes that differ at every place, and are the same in every run. */
export const pattern = (length, seed = "") =>
  createHash("shake128", { outputLength: length }).update(`${length}${seed}`).digest();

export function flip(path, offset) {
  const bytes = fs.readFileSync(path);
  bytes[offset] ^= 1;
  fs.writeFileSync(path, bytes);
}

const python = (code, ...words) => execFileSync("python3", ["-c", code, ...words], { maxBuffer: 1 << 28 }).toString();

class Scratch {
  dir = fs.mkdtempSync(join(top, "test-"));
  readers = [];

  at = (...names) => join(this.dir, ...names);
  read = (name) => fs.readFileSync(this.at(name));
  line = (name) => this.read(name).toString().split("\n")[0];

  write(files, folder = "") {
    for (const [name, contents] of Object.entries(files)) {
      fs.mkdirSync(dirname(this.at(folder, name)), { recursive: true });
      fs.writeFileSync(this.at(folder, name), contents);
    }
  }

  /** Unpacks a frozen archive without its devices and owners, which would take root. */
  unpack(name) {
    python(
      `import sys, tarfile
with tarfile.open(sys.argv[1]) as archive:
    for member in archive:
        member.mode |= 0o700
        member.uid, member.gid, member.uname, member.gname = -1, -1, "", ""
    archive.extractall(sys.argv[2], [member for member in archive if not member.isdev()])`,
      resolve(`../crates/cryptfs/tests/frozen/${name}.tar.gz`),
      this.dir,
    );
  }

  /** Runs the command with no records of earlier runs, and returns what it has printed. */
  cryptfs(words, { codes = [0], input = PASSPHRASE } = {}) {
    const home = fs.mkdtempSync(join(top, "home-"));
    const env = { PATH: process.env.PATH, HOME: home, XDG_RUNTIME_DIR: home };
    const run = spawnSync(program, words, { cwd: this.dir, input, env, encoding: "utf8" });
    assert.ok(codes.includes(run.status), `cryptfs ${words.join(" ")}: ${run.status}\n${run.stderr}`);
    return run.stdout;
  }

  /** Makes `volume` with these files. */
  makeVolume(files, { gocryptfs } = {}) {
    fs.mkdirSync(this.at("clear"));
    this.write(files, "clear");
    fs.mkdirSync(this.at("volume"));
    if (gocryptfs) {
      execFileSync("gocryptfs", ["-init", "-scryptn", "10", ...gocryptfs, this.at("volume")], { input: PASSPHRASE });
    } else this.cryptfs(["init", "volume", "--kdf-cost", "low"]);
    this.cryptfs(["import", "volume", "clear"]);
  }

  stored(name) {
    return resolve(this.at("volume"), this.cryptfs(["locate", "volume", name]).replace(/\n$/, ""));
  }

  /** The digest of each regular file that `cryptfs export` gives, by the path that it has in the reader's zip. */
  exported(dir = "volume", flags = [], options = {}) {
    const copy = fs.mkdtempSync(this.at("export-"));
    this.cryptfs(["export", dir, copy, ...flags], options);
    return JSON.parse(
      python(
        `import hashlib, json, pathlib, re, sys
top = pathlib.Path(sys.argv[1])
name = lambda path: re.sub(r"[\\udc80-\\udcff\\\\]", lambda it: "%%%02X" % (ord(it[0]) & 255), str(path.relative_to(top)))
files = [path for path in top.rglob("*") if path.is_file() and not path.is_symlink()]
print(json.dumps({name(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}))`,
        copy,
      ),
    );
  }

  /** The same for a zip, which Python's reader checks. */
  unzipped(name) {
    return JSON.parse(
      python(
        `import hashlib, json, sys, zipfile
archive = zipfile.ZipFile(sys.argv[1])
assert len(set(archive.namelist())) == len(archive.namelist())
print(json.dumps({it.filename: hashlib.sha256(archive.read(it)).hexdigest() for it in archive.infolist() if not it.is_dir()}))`,
        this.at(name),
      ),
    );
  }

  async open(options) {
    this.readers.push(await browser.open(options));
    return this.readers.at(-1);
  }

  /** A new page with `dir` unlocked. */
  async unlocked(dir = "volume", secrets = { passphrases: [PASSPHRASE] }, options = {}) {
    const reader = await this.open(options);
    await reader.choose("folder", this.at(dir));
    await reader.unlock(secrets);
    assert.ok(await reader.page.$(".browse"), await reader.notices());
    return reader;
  }

  /** Saves the folder that is shown, and returns the card's text and the zip's digests. */
  async zip(reader) {
    await reader.page.click(part("save-folder"));
    const outcome = await reader.outcome();
    assert.match(outcome, /Saved/);
    return { outcome, files: this.unzipped(await reader.takeDownload(this.dir)) };
  }

  /** Saves one file of the folder that is shown, and returns its bytes. */
  async save(reader, name) {
    await reader.click(name, "save");
    assert.match(await reader.outcome(), / Saved$/);
    return this.read(await reader.takeDownload(this.dir));
  }
}
