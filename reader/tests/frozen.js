// Every frozen volume reads in the browser as it does through `cryptfs export`.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { part } from "../driver.ts";
import { scenario } from "./support.js";

const CIPHERS = ["1-aegis-256", "1-xchacha20-poly1305"];
const REPORT = "cryptfs-problems.txt";

scenario("each frozen archive has a test here", () => {
  const archives = readdirSync("../crates/cryptfs/tests/frozen").filter((name) => name.endsWith(".tar.gz"));
  const tested = [...CIPHERS, "1-container", "1-marked", "1-moves"];
  assert.deepEqual(archives.sort(), tested.map((name) => `${name}.tar.gz`).sort());
});

for (const name of [...CIPHERS, "1-marked", "1-container"]) {
  scenario(`${name} is saved byte for byte`, async (scratch) => {
    scratch.unpack(name);
    const input = scratch.line("keys/passphrase");
    const hasRetiredFile = CIPHERS.includes(name);
    const expected = scratch.exported("volume", [], { input, codes: [hasRetiredFile ? 1 : 0] });
    // One of them takes the way of a browser whose WebAssembly cannot wait for a file.
    const reader = await scratch.unlocked(
      "volume",
      { passphrases: [input] },
      { withoutSuspending: name === CIPHERS[1] },
    );
    const notices = { "1-marked": /A machine is writing/, "1-container": /is a container/ }[name] ?? /earlier key/;
    assert.match(await reader.notices(), notices);
    const { outcome, files } = await scratch.zip(reader);
    assert.match(outcome, hasRetiredFile ? /not whole There is 1 problem.*earlier key/ : /^volume.zip Saved$/);
    assert.equal(REPORT in files, hasRetiredFile);
    delete files[REPORT];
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
  const { "bytes-in-tail": sound, ...damaged } = scratch.exported("volume", ["--name", "crashed"], {
    input,
    codes: [26],
  });
  const reader = await scratch.open();
  await reader.choose("folder", scratch.at("volume"));
  await reader.page.select(part("key-name"), "crashed");
  await reader.page.waitForSelector(`${part("identity")}[hidden]`);
  await reader.unlock({ passphrases: [input] });
  const { [REPORT]: _, ...files } = (await scratch.zip(reader)).files;
  const marked = Object.entries(damaged).map(([name, digest]) => [`${name}.damaged`, digest]);
  assert.deepEqual(files, { "bytes-in-tail": sound, ...Object.fromEntries(marked) });
});

scenario("an unfinished move shows the files of both sides", async (scratch) => {
  scratch.unpack("1-moves");
  const input = "a passphrase for tests only";
  for (const dir of ["encrypt-phase-2", "migrate-phase-2", "decrypt-phase-2", "rekey-phase-2", "retired-phase-2"]) {
    const reader = await scratch.unlocked(dir, { passphrases: [input] });
    assert.match(await reader.notices(), /was interrupted/);
    // A file that is on both sides comes twice, the second time with a number.
    const files = Object.entries((await scratch.zip(reader)).files).map(([name, it]) => [
      name.replace(/ \(2\)(?=[^/]*$)/, ""),
      it,
    ]);
    assert.deepEqual(Object.fromEntries(files), scratch.exported(dir, [], { input, codes: [0, 1] }), dir);
  }
});
