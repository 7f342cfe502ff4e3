// Volumes that gocryptfs has made.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, renameSync } from "node:fs";
import { flip, PASSPHRASE, pattern, scenario } from "./support.js";

const FILES = {
  empty: "",
  "a folder/with\\backslash?.lnk": "odd",
  [`a folder/${"long ".repeat(40)}/${"longer ".repeat(35)}`]: pattern(4096),
  large: Buffer.concat([pattern(5000), Buffer.alloc(9000), pattern(1_100_000)]),
};

for (const flags of [[], ["-xchacha", "-deterministic-names"], ["-aessiv", "-plaintextnames"]]) {
  scenario(`a volume of gocryptfs ${flags.join(" ")} is saved byte for byte`, async (scratch) => {
    scratch.makeVolume(FILES, { gocryptfs: flags });
    if (flags.length === 0) copyFileSync(scratch.stored("large"), `${scratch.stored("large")} (conflicted copy 12:00)`);
    const { files } = await scratch.zip(await scratch.unlocked());
    assert.equal(Object.keys(files).length, flags.length === 0 ? 5 : 4);
    assert.deepEqual(files, scratch.exported());
  });
}

scenario("a gocryptfs volume without its config opens with the master key, or a copy", async (scratch) => {
  scratch.makeVolume(FILES, { gocryptfs: [] });
  const dump = ["-dumpmasterkey", scratch.at("volume/gocryptfs.conf")];
  const masterKey = execFileSync("gocryptfs-xray", dump, { input: PASSPHRASE, stdio: "pipe" }).toString();
  const expected = scratch.exported();
  renameSync(scratch.at("volume/gocryptfs.conf"), scratch.at("backup.conf"));
  const reader = await scratch.open();
  await reader.choose("folder", scratch.at("volume"));
  assert.match(await reader.notices(), /gocryptfs.conf is missing/);
  await reader.unlock({ recoveryKey: "0123abcd-".repeat(8) });
  assert.match(await reader.notices(), /This master key opens nothing/);
  await reader.unlock({ recoveryKey: masterKey });
  assert.deepEqual((await scratch.zip(reader)).files, expected);

  const second = await scratch.open();
  await second.choose("folder", scratch.at("volume"));
  await second.addHeader(scratch.at("backup.conf"));
  await second.unlock({ passphrases: ["wrong"] });
  assert.match(await second.notices(), /^Wrong passphrase/);
  await second.unlock({ passphrases: [PASSPHRASE] });
  assert.deepEqual(await second.names(), ["a folder", "empty", "large"]);
});

scenario("a damaged block of gocryptfs is named, and a single file opens with the config", async (scratch) => {
  scratch.makeVolume(FILES, { gocryptfs: [] });
  const single = await scratch.open();
  const side = ["gocryptfs.conf", "gocryptfs.diriv"].map((name) => scratch.at("volume", name));
  await single.choose("files", scratch.stored("large"), ...side);
  await single.unlock({ passphrases: [PASSPHRASE] });
  assert.deepEqual(await scratch.save(single, "large"), FILES.large);

  flip(scratch.stored("large"), 20_000);
  const reader = await scratch.unlocked();
  await reader.click("large", "save");
  assert.match(await reader.outcome(), /Not saved Its contents are damaged, first at byte 16384/);
});
