// Large saves, which go straight to the disk where the browser allows that.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { part } from "../driver.ts";
import { browser, digest, flip, PASSPHRASE, pattern, scenario } from "./support.js";

const SECRETS = { passphrases: [PASSPHRASE] };

/** Adds a file of `size` bytes that is a hole but for its ends. */
function addSparse(scratch, name, size) {
  scratch.write({ [name]: pattern(5000) }, "more");
  fs.truncateSync(scratch.at("more", name), size - 5000);
  fs.appendFileSync(scratch.at("more", name), pattern(5000, "end"));
  scratch.cryptfs(["import", "volume", `more/${name}`]);
}

/** Downloads and removes what the page has saved through the stand-in for the dialog. */
async function takeSaved(scratch, reader) {
  const names = await reader.page.evaluate(async () => {
    const root = await navigator.storage.getDirectory();
    const handles = await Array.fromAsync(root.values());
    for (const handle of handles) {
      const href = URL.createObjectURL(
        new Blob([await (await handle.getFile()).arrayBuffer()], { type: "application/octet-stream" }),
      );
      Object.assign(document.createElement("a"), { href, download: handle.name }).click();
      await root.removeEntry(handle.name);
    }
    return handles.map((handle) => handle.name);
  });
  for (const _ of names) await reader.takeDownload(scratch.dir);
  return names;
}

scenario(
  "a large file is written in pieces, and nothing stays of one that fails or is stopped",
  async (scratch, context) => {
    if (browser.isFirefox) return context.skip("Firefox has no showSaveFilePicker");
    scratch.makeVolume({});
    for (const name of ["large", "damaged"]) addSparse(scratch, name, 68_000_000);
    addSparse(scratch, "huge", 2 ** 36);
    flip(scratch.stored("damaged"), 68_800_000);
    const reader = await scratch.unlocked("volume", SECRETS, { streams: true });

    await reader.click("large", "save");
    assert.equal(await reader.outcome(), "large Saved");
    assert.deepEqual(await takeSaved(scratch, reader), ["large"]);
    assert.equal(digest(scratch.read("large")), digest(scratch.read("more/large")));

    await reader.click("damaged", "save");
    assert.match(await reader.outcome(), /Not saved/);
    assert.deepEqual(await takeSaved(scratch, reader), []);

    for (const stop of [`.transfer:last-child ${part("close")}`, part("lock")]) {
      await reader.click("huge", "save");
      await reader.page.waitForSelector(".transfer progress[value]");
      await reader.page.click(stop);
      await reader.page.waitForFunction(
        async () => (await (await navigator.storage.getDirectory()).keys().next()).done,
        {
          polling: 50,
        },
      );
    }
  },
);

scenario("a zip on the disk starts over when damage shows late", async (scratch, context) => {
  if (browser.isFirefox) return context.skip("Firefox has no showSaveFilePicker");
  scratch.makeVolume({ first: "first", late: pattern(4_300_000), last: "last" });
  flip(scratch.stored("late"), 4_250_000);
  const { late, ...sound } = scratch.exported("volume", [], { codes: [26] });
  const reader = await scratch.unlocked("volume", SECRETS, { streams: true });
  await reader.page.click(part("save-folder"));
  assert.match(await reader.outcome(), /is 1 problem/);
  assert.deepEqual(await takeSaved(scratch, reader), ["volume.zip"]);
  const { "cryptfs-problems.txt": _, ...files } = scratch.unzipped("volume.zip");
  assert.deepEqual(files, { ...sound, "late.damaged": late });
  assert.equal(scratch.read("volume.zip").subarray(0, 4).toString("latin1"), "PK\x03\x04");
  assert.ok(scratch.read("volume.zip").length < 4_400_000);
});

scenario("a browser that saves from memory refuses more than 2 GiB at once", async (scratch) => {
  scratch.makeVolume({});
  addSparse(scratch, "film.mp4", 2 ** 31 + 1);
  const reader = await scratch.unlocked();
  await reader.click("film.mp4", "save");
  assert.match(await reader.outcome(), /^film.mp4 Not saved This browser can save at most 2 GiB/);
  await reader.page.click(part("save-folder"));
  assert.match(await reader.outcome(), /^volume.zip Not saved This browser can save at most 2 GiB/);
  await reader.click("film.mp4");
  assert.match((await reader.texts(".placeholder")).join(), /more than 512 MiB is too large for a preview/);
});

scenario("a subfolder's zip keeps dates, and a pipe among the files holds nothing up", async (scratch) => {
  scratch.makeVolume({ outside: "" });
  scratch.write({ "inner/dated": "dated", "inner/ancient": "", "inner/ spaced ": "" }, "more");
  fs.utimesSync(scratch.at("more/inner/dated"), 1e9, 1e9);
  fs.utimesSync(scratch.at("more/inner/ancient"), 1, 1);
  execFileSync("mkfifo", [scratch.at("more/inner/pipe")]);
  scratch.cryptfs(["import", "volume", "more"]);
  const reader = await scratch.unlocked();
  await reader.click("inner", "save");
  assert.match(await reader.outcome(), /^inner.zip Saved/);
  const names = Object.keys(scratch.unzipped(await reader.takeDownload(scratch.dir)));
  assert.deepEqual(names.sort(), [" spaced ", "ancient", "dated", ...(browser.isFirefox ? [] : ["pipe"])]);
  execFileSync("unzip", ["-q", "inner.zip", "dated"], { cwd: scratch.dir });
  assert.equal(fs.statSync(scratch.at("dated")).mtimeMs, 1e12);
});
