// Damage costs only what it has hit, and a damaged file never passes for a whole one.

import assert from "node:assert/strict";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { part } from "../driver.ts";
import { digest, flip, pattern, scenario } from "./support.js";

const LONG = "long ".repeat(40);
/** The last of these takes two pieces, so its damage shows only when a save is under way. */
const FILES = Object.fromEntries([
  ...["sound.txt", "flipped.txt", "cut.txt", "cut inside.txt", "zeroed.txt"].map((name) => [
    name,
    pattern(20_000, name),
  ]),
  ["stub.txt", "short"],
  ["flipped.damaged.txt", "a name that the zip would like to use"],
  [LONG, "its side file goes"],
  ["inner/other", "beside a clear file"],
  ["late.bin", pattern(4_300_000)],
]);

function makeDamagedVolume(scratch) {
  scratch.makeVolume(FILES);
  flip(scratch.stored("flipped.txt"), 5000);
  flip(scratch.stored("late.bin"), 4_250_000);
  fs.truncateSync(scratch.stored("cut.txt"), 2 * 4096);
  fs.truncateSync(scratch.stored("cut inside.txt"), 3 * 4096 + 100);
  fs.truncateSync(scratch.stored("stub.txt"), 100);
  const zeroed = scratch.stored("zeroed.txt");
  fs.writeFileSync(zeroed, fs.readFileSync(zeroed).fill(0, 4096, 8192));
  fs.writeFileSync(join(dirname(scratch.stored("inner/other")), "clear.txt"), "saved beside the view");
  fs.rmSync(scratch.stored(LONG).replace(/long$/, "name"));
}

scenario("a damaged file is saved only on request, and under another name", async (scratch) => {
  makeDamagedVolume(scratch);
  const expected = scratch.exported("volume", [], { codes: [26] });
  const reader = await scratch.unlocked();
  assert.deepEqual(await scratch.save(reader, "sound.txt"), FILES["sound.txt"]);
  for (const [name, damage] of [
    ["flipped.txt", "first at byte 4048"],
    ["zeroed.txt", "first at byte 4048"],
    ["late.bin", "first at byte 4197776"],
    ["cut.txt", "cut short"],
    ["cut inside.txt", "cut short"],
  ]) {
    await reader.click(name, "save");
    assert.match(await reader.outcome(), new RegExp(`^${name} Not saved .*${damage}`));
    assert.deepEqual(reader.downloaded(), []);
    await reader.page.click(`.transfer:last-child ${part("notes")} button`);
    assert.match(await reader.outcome(), /with zeros for what is lost/);
    assert.equal(await reader.takeDownload(scratch.dir), name.replace(".", ".damaged."));
    assert.equal(digest(scratch.read(name.replace(".", ".damaged."))), expected[name]);
    await reader.page.$$eval(".transfer", (cards) => cards.map((card) => card.remove()));
  }
  await reader.click("cut.txt");
  assert.match((await reader.texts("dialog .notice")).join(), /cut short/);
});

scenario("a zip has all that export gives, marks what is damaged, and lists it", async (scratch) => {
  makeDamagedVolume(scratch);
  const exported = scratch.exported("volume", [], { codes: [26] });
  const { outcome, files } = await scratch.zip(await scratch.unlocked());
  const marked = (name) => {
    if (name === "flipped.txt") return "flipped.damaged (2).txt";
    return /^(cut|zeroed|stub|late)/.test(name) ? name.replace(".", ".damaged.") : name;
  };
  const { "cryptfs-problems.txt": report, ...rest } = files;
  assert.deepEqual(rest, Object.fromEntries(Object.entries(exported).map(([name, it]) => [marked(name), it])));
  assert.ok(report);
  assert.match(outcome, /Saved, but not whole There are 8 problems/);
  assert.match(outcome, /inner\/clear.txt \(left out\): It is not encrypted/);
  assert.match(outcome, /rescued-\w+ \(saved\): Its name is damaged/);
});

scenario("a file that goes or changes after the folder was chosen is not saved as whole", async (scratch) => {
  scratch.makeVolume({ "a/gone": "gone", "a/kept": "kept", "b/cut": pattern(20_000), "c/listed": pattern(20_000) });
  const reader = await scratch.unlocked();
  await reader.search("listed");
  await reader.page.waitForSelector(`${part("size")}:not(:empty)`);
  await reader.search("");
  for (const name of ["a/gone", "c/listed"]) fs.rmSync(scratch.stored(name));
  fs.truncateSync(scratch.stored("b/cut"), 8192);
  const { outcome, files } = await scratch.zip(reader);
  const whole = Object.keys(files).filter((name) => !name.includes(".damaged"));
  assert.deepEqual(whole, ["a/kept", "cryptfs-problems.txt"]);
  assert.match(outcome, /a\/gone \(left out\): The browser cannot read/);
  assert.match(outcome, /c\/listed \(left out\): The browser cannot read/);
});

scenario("a file that was absent when it was listed is not saved as an empty one", async (scratch) => {
  scratch.makeVolume({ "inner/file": pattern(50_000) });
  const reader = await scratch.unlocked();
  fs.renameSync(scratch.at("volume"), scratch.at("unplugged"));
  await reader.click("inner");
  await reader.page.waitForSelector(`${part("size")}:not(:empty)`);
  fs.renameSync(scratch.at("unplugged"), scratch.at("volume"));
  await reader.click("file", "save");
  if (/Not saved The browser cannot read/.test(await reader.outcome())) return;
  assert.deepEqual(scratch.read(await reader.takeDownload(scratch.dir)), pattern(50_000));
});

scenario("two names that are saved alike stay in their folder", async (scratch) => {
  scratch.makeVolume({ "p.q/a\\b": "one", "p.q/a%5Cb": "other" });
  const { files } = await scratch.zip(await scratch.unlocked());
  assert.deepEqual(Object.keys(files), ["p.q/a%5Cb", "p.q/a%5Cb (2)"]);
});
