// Every frozen volume reads in the browser as it does through `cryptfs export`.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { part } from "../driver.ts";
import { scenario } from "./support.js";

const CIPHERS = ["1-aegis-256", "1-xchacha20-poly1305"];

scenario("each frozen archive has a test here", () => {
  const archives = readdirSync("../crates/cryptfs/tests/frozen").filter((name) => name.endsWith(".tar.gz"));
  const tested = [...CIPHERS, "1-container", "1-marked", "1-moves"];
  assert.deepEqual(archives.sort(), tested.map((name) => `${name}.tar.gz`).sort());
});

for (const name of [...CIPHERS, "1-marked", "1-container"]) {
  scenario(`${name} is saved byte for byte`, async (scratch) => {
    scratch.unpack(name);
    const input = scratch.line("keys/passphrase");
    // The exit code 1 is for the file under a retired key.
    const expected = scratch.exported("volume", [], { input, codes: [0, 1] });
    // One of them takes the way of a browser whose WebAssembly cannot wait for a file.
    const reader = await scratch.unlocked(
      "volume",
      { passphrases: [input] },
      { withoutSuspending: name === CIPHERS[1] },
    );
    const notices = { "1-marked": /^$/, "1-container": /is a container/ }[name] ?? /earlier key/;
    assert.match(await reader.notices(), notices);
    const { outcome, files } = await scratch.zip(reader);
    assert.equal(outcome, "volume.zip Saved");
    assert.notDeepEqual(files, {});
    assert.deepEqual(files, expected);
  });
}

scenario("every kind of slot but a plugin's opens, and so does the recovery key", async (scratch) => {
  scratch.unpack(CIPHERS[0]);
  const [key, line] = [(name) => scratch.at("keys", name), (name) => scratch.line(`keys/${name}`)];
  const reader = await scratch.open();
  await reader.choose("folder", scratch.at("volume"));
  for (const secrets of [
    { passphrases: [line("accents").normalize("NFD")] },
    { keyFiles: [key("file")] },
    { keyFiles: [key("file-too")], passphrases: ["", line("accents")] },
    ...["age", "age-pq", "ssh-ed25519", "ssh-rsa"].map((name) => ({ identities: [key(name)] })),
    { identities: [key("share-age")], keyFiles: [key("share-file")] },
    { keyFiles: [key("share-file")], passphrases: [line("share-passphrase")] },
    { recoveryKey: line("recovery").toLowerCase().replace(/.{8}/g, "$&-\n") },
  ]) {
    await reader.unlock(secrets);
    assert.ok((await reader.names()).includes("merged"), `${JSON.stringify(secrets)}: ${await reader.notices()}`);
    await reader.page.click(part("lock"));
    await reader.page.waitForSelector(".unlock");
  }
  await reader.unlock({ identities: [key("token")] });
  assert.match(await reader.notices(), /needs an age plugin, which a browser cannot run/);
});

scenario("a further key shows its own files, with the endings that a crash has left", async (scratch) => {
  scratch.unpack(CIPHERS[0]);
  const input = scratch.line("keys/passphrase");
  const expected = scratch.exported("volume", ["--name", "crashed"], { input, codes: [0, 26] });
  const reader = await scratch.open();
  await reader.choose("folder", scratch.at("volume"));
  await reader.page.select(part("key-name"), "crashed");
  await reader.page.waitForSelector(`${part("identity")}[hidden]`);
  await reader.unlock({ passphrases: [input] });
  const { "cryptfs-problems.txt": _, ...files } = (await scratch.zip(reader)).files;
  const unmarked = Object.entries(files).map(([name, digest]) => [name.replace(".damaged", ""), digest]);
  assert.deepEqual(Object.fromEntries(unmarked), expected);
});

scenario("an unfinished move shows the files of both sides", async (scratch) => {
  scratch.unpack("1-moves");
  const input = "a passphrase for tests only";
  for (const dir of ["encrypt-phase-2", "migrate-phase-2", "decrypt-phase-2", "rekey-phase-2", "retired-phase-2"]) {
    const reader = await scratch.unlocked(dir, { passphrases: [input] });
    assert.match(await reader.notices(), /was interrupted/);
    // A file that is on both sides comes twice, the second time with a number.
    const files = Object.entries((await scratch.zip(reader)).files).map(([name, it]) => [name.replace(" (2)", ""), it]);
    assert.deepEqual(Object.fromEntries(files), scratch.exported(dir, [], { input, codes: [0, 1] }), dir);
  }
});
