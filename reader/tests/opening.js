// Choosing and unlocking, with the mistakes that people make there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, renameSync, rmSync } from "node:fs";
import { basename } from "node:path";
import { part } from "../driver.ts";
import { browser, PASSPHRASE, pattern, scenario } from "./support.js";

const LONG = `${"long ".repeat(40)}.txt`;
const FILES = { "notes.txt": "notes", [LONG]: "long", "inner/photo": pattern(9000) };
const recoveryKey = (scratch) => scratch.cryptfs(["key", "show-recovery", "volume"]).trim();

scenario("what is no volume, or a newer one, gets a plain message", async (scratch) => {
  scratch.makeVolume(FILES);
  scratch.write({ "vault.cryptomator": "", "d/AB/x": "" }, "other");
  scratch.write({ "Vault/cryptfs.toml": scratch.read("volume/cryptfs.toml"), "notes.txt": "clear" }, "around");
  scratch.write({ "cryptfs.toml": 'format = 2\nvolume_id = "x"\n' }, "newer");
  const reader = await scratch.open();
  for (const [input, path, expected] of [
    ["folder", "clear", /^There is no volume in clear\. Choose the encrypted folder itself/],
    ["folder", "around", /^The volume is around\/Vault, and not the folder around it/],
    ["folder", "other", /is a vault of Cryptomator.* Open it with that program\.$/],
    ["folder", "newer", /is of format 2, which is newer than this program\. Get a newer cryptfs-reader/],
    ["files", "volume/cryptfs.toml", /Choose the whole folder/],
  ]) {
    await reader.choose(input, scratch.at(path));
    assert.match(await reader.notices(), expected);
  }
});

scenario("a wrong secret is named as such, and the right one opens afterwards", async (scratch) => {
  scratch.makeVolume(FILES);
  scratch.cryptfs(["init", "other", "--kdf-cost", "low"]);
  const [right, foreign] = [recoveryKey(scratch), scratch.cryptfs(["key", "show-recovery", "other"])];
  const reader = await scratch.open();
  await reader.choose("folder", scratch.at("volume"));
  for (const [secrets, expected] of [
    [{}, /needs its passphrase/],
    [{ passphrases: [`${PASSPHRASE} `] }, /^Wrong passphrase .* use the recovery key\.$/],
    [{ passphrases: [right] }, /^That is a recovery key/],
    [{ recoveryKey: PASSPHRASE }, /^This is not a recovery key/],
    [{ recoveryKey: right.slice(0, 20) + (right[20] === "Q" ? "P" : "Q") + right.slice(21) }, /mistyped.*group 3/],
    [{ recoveryKey: foreign }, /^This is not the recovery key of volume/],
  ]) {
    await reader.unlock(secrets);
    assert.match(await reader.notices(), expected);
  }
  await reader.unlock({ recoveryKey: `\ufeffMy key:\r\n${right}\r\n` });
  assert.deepEqual(await reader.names(), ["inner", LONG, "notes.txt"]);
});

scenario("an SSH key under a passphrase is asked for that, also as Windows saves it", async (scratch) => {
  scratch.makeVolume(FILES);
  execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-a", "1", "-N", "its own", "-f", scratch.at("id")]);
  scratch.cryptfs(["key", "add", "volume", "--recipient", "id.pub"]);
  scratch.write({ windows: Buffer.from(`\ufeff${scratch.read("id").toString().replaceAll("\n", "\r\n")}`, "utf16le") });
  const reader = await scratch.open();
  await reader.choose("folder", scratch.at("volume"));
  await reader.unlock({ identities: [scratch.at("id.pub")] });
  assert.match(
    await reader.notices(),
    /holds no age identity or SSH private key\. .*private key, not the public one; a key file has a button/,
  );
  await reader.page.click(part("remove"));
  await reader.unlock({ identities: [scratch.at("windows")] });
  assert.deepEqual(await reader.texts(part("label")), ["Passphrase of windows"]);
  await reader.unlock({ passphrases: ["its own"] });
  assert.ok((await reader.names()).includes("notes.txt"));
});

scenario("the spare, a header from elsewhere or the recovery key stands in for the header", async (scratch) => {
  scratch.makeVolume(FILES);
  const key = recoveryKey(scratch);
  renameSync(scratch.at("volume/cryptfs.toml"), scratch.at("backup.toml"));
  const reader = await scratch.open();
  await reader.choose("folder", scratch.at("volume"));
  assert.match(await reader.notices(), /The spare header is used/);

  rmSync(scratch.at("volume/cryptfs.toml.spare"));
  await reader.page.click(part("leave"));
  await reader.choose("folder", scratch.at("volume"));
  assert.match(await reader.notices(), /cryptfs.toml is missing\. Add a copy of the header/);
  await reader.addHeader(scratch.at("backup.toml"));
  await reader.unlock({ passphrases: [PASSPHRASE] });
  assert.equal((await scratch.save(reader, "notes.txt")).toString(), "notes");

  const inner = scratch.cryptfs(["locate", "volume", "inner", "--header", "backup.toml"]).trim();
  const subfolder = await scratch.unlocked(`volume/${basename(inner)}`, { recoveryKey: key });
  assert.deepEqual(await subfolder.names(), ["photo"]);
});

scenario("a conflict copy of the header and an unencrypted file are pointed out", async (scratch) => {
  scratch.makeVolume(FILES);
  const copy = "cryptfs.sync-conflict-20260101-120000-ABCDEFG.toml";
  scratch.write({ [copy]: scratch.read("volume/cryptfs.toml"), "stray.txt": "saved beside the view" }, "volume");
  const reader = await scratch.open();
  await reader.choose("folder", scratch.at("volume"));
  assert.match(await reader.notices(), /another version of the header, volume\/cryptfs.sync-conflict.*add that file/);
  await reader.unlock({ passphrases: [PASSPHRASE] });
  assert.match(await reader.notices(), /not encrypted, such as stray.txt/);
});

scenario("single stored files open with the header or the recovery key", async (scratch) => {
  scratch.makeVolume(FILES);
  const [photo, long] = [scratch.stored("inner/photo"), scratch.stored(LONG)];
  copyFileSync(photo, scratch.at("download.bin"));

  const reader = await scratch.open();
  await reader.choose("files", photo, long, long.replace(/long$/, "name"), scratch.at("volume/cryptfs.toml"));
  await reader.unlock({ passphrases: [PASSPHRASE] });
  assert.deepEqual(await reader.names(), [LONG, "photo"]);
  assert.deepEqual(await scratch.save(reader, "photo"), FILES["inner/photo"]);

  const renamed = await scratch.open();
  await renamed.choose("files", scratch.at("download.bin"), scratch.at("clear/notes.txt"));
  assert.match(await renamed.notices(), /opens only with its volume's header or recovery key/);
  await renamed.unlock({ recoveryKey: recoveryKey(scratch) });
  assert.match(await renamed.notices(), /opens neither the name nor the contents of .*notes.txt/);
  assert.deepEqual(await scratch.save(renamed, "download.bin"), FILES["inner/photo"]);
  assert.match((await scratch.zip(renamed)).outcome, /not whole .*opens neither the name nor the contents/);
});

scenario("a folder or a file can be dropped", async (scratch, context) => {
  if (browser.isFirefox) return context.skip("Firefox's remote protocol cannot drop files");
  scratch.makeVolume(FILES);
  for (const [paths, expected] of [
    [[scratch.at("volume")], /^Unlock volume$/],
    [[scratch.stored("notes.txt"), scratch.at("volume/cryptfs.toml")], /^Unlock single files$/],
    [[scratch.stored("notes.txt"), scratch.stored("inner")], /^Cryptfs Reader$/],
  ]) {
    const reader = await scratch.open();
    const client = await reader.page.createCDPSession();
    for (const type of ["dragEnter", "dragOver", "dragOver", "drop"]) {
      const data = { items: [], files: paths, dragOperationsMask: 1 };
      await client.send("Input.dispatchDragEvent", { type, x: 40, y: 40, data });
    }
    await reader.page.waitForSelector(".unlock, .notice.error");
    assert.match((await reader.texts("h1")).join(), expected);
  }
});
