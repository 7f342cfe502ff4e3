// The page connects to nothing, runs nothing from a volume, keeps nothing, and forgets the key when it is locked.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { part } from "../driver.ts";
import { browser, PASSPHRASE, scenario } from "./support.js";

/** Runs `work` with the address of a server on loopback, and returns the paths that it was asked for. */
async function requestsDuring(work) {
  const paths = [];
  const server = createServer((request, response) => response.end(void paths.push(request.url)));
  server.on("upgrade", (request, socket) => socket.destroy(void paths.push(request.url)));
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    await work(`http://127.0.0.1:${server.address().port}`);
  } finally {
    server.close().closeAllConnections();
  }
  return paths;
}

/** Resolves once each kind of connection has failed or succeeded. */
async function connect(address) {
  const settled = (target) =>
    new Promise((resolve) => ["load", "open", "error"].map((it) => target.addEventListener(it, resolve)));
  const load = (tag) =>
    document.body.appendChild(Object.assign(document.createElement(tag), { src: `${address}/${tag}` }));
  await Promise.allSettled([
    fetch(`${address}/fetch`, { mode: "no-cors" }),
    (async () => settled(new WebSocket(`${address.replace("http", "ws")}/socket`)))(),
    ...(globalThis.document ? ["img", "script", "audio"].map(load).map(settled) : []),
  ]);
}

scenario("the policy refuses every connection, from the page and from the worker", async (scratch) => {
  scratch.makeVolume({ file: "" });
  const { page } = await scratch.unlocked();
  const refused = await requestsDuring(async (address) => {
    await page.evaluate(connect, address);
    if (!browser.isFirefox) await page.workers()[0].evaluate(connect, address);
  });
  assert.deepEqual(refused, []);
  // The same calls get through from a page without the policy.
  scratch.write({ "plain.html": "<p>" });
  await page.goto(`file://${scratch.at("plain.html")}`);
  const allowed = await requestsDuring((address) => page.evaluate(connect, address));
  assert.deepEqual([...new Set(allowed)].sort(), ["/audio", "/fetch", "/img", "/script", "/socket"]);
});

scenario("markup in a name or a file stays text", async (scratch) => {
  const script = "top.document.title='ran'";
  const name = `<img src=x onerror="${script}">`;
  const page = `<b>bold</b><script>${script}</script>`;
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7" onload="${script}"><script>${script}</script></svg>`;
  scratch.makeVolume({
    [`${name}/${name}`]: page,
    "a.html": page,
    "a.svg": svg,
    "page.pdf": page,
    "gpj\u202e.exe\n": "",
  });
  const reader = await scratch.unlocked();
  assert.deepEqual(await reader.names(), [name, "a.html", "a.svg", "gpj\\u{202e}.exe\\n", "page.pdf"]);
  const close = () => reader.page.click(`dialog ${part("close")}`);
  await reader.click("a.svg");
  await reader.page.waitForFunction(() => document.querySelector("img").naturalWidth === 7);
  await close();
  await reader.click("page.pdf");
  await close();
  await reader.click("a.html");
  assert.deepEqual(await reader.texts("pre"), [page]);
  await close();
  await reader.click(name);
  await reader.click(name, "save");
  assert.equal(await reader.outcome(), `${name} Saved`);
  assert.equal(scratch.read(await reader.takeDownload(scratch.dir)).toString(), page);
  await reader.click(name);
  assert.deepEqual(await reader.texts("h2, nav [aria-current]"), [name, name]);
  assert.equal(await reader.page.$("main img, main b, main script"), null);
  assert.equal(await reader.page.title(), "Cryptfs Reader");
});

scenario("locking ends the worker, and leaves nothing in the page, the browser or the volume", async (scratch) => {
  scratch.makeVolume({ "secret folder/secret name": "secret text" });
  const listing = () => execFileSync("find", [scratch.at("volume"), "-printf", "%p %s %T@ %C@\n"]).toString();
  const before = listing();
  // On loopback the page has an origin, and so could use any storage.
  const reader = await scratch.open({ streams: true });
  const { page } = reader;
  await page.evaluate(() => {
    const terminate = Worker.prototype.terminate;
    Worker.prototype.terminate = function () {
      globalThis.endedWorkers = (globalThis.endedWorkers ?? 0) + 1;
      terminate.call(this);
    };
  });
  await reader.choose("folder", scratch.at("volume"));
  // A password field would give the passphrase to the browser's password manager.
  const field = await page.$eval(part("input"), (input) => [input.type, getComputedStyle(input).webkitTextSecurity]);
  assert.deepEqual(field, ["text", "disc"]);
  await reader.unlock({ passphrases: [PASSPHRASE] });
  const [worker] = page.workers();
  await reader.click("secret folder");
  await scratch.save(reader, "secret name");
  await page.click(part("lock"));
  await page.waitForSelector(".unlock");

  assert.equal(await page.evaluate(() => globalThis.endedWorkers), 1);
  while (!browser.isFirefox && page.workers().includes(worker)) await sleep(20);
  const left = await page.evaluate(async () => ({
    text: /secret (folder|name|text)/.test(document.querySelector("main").innerHTML + location + history.state),
    typed: [...document.querySelectorAll(".field input, textarea")].map((input) => input.value).join(""),
    stored: [
      localStorage.length,
      sessionStorage.length,
      (await indexedDB.databases()).length,
      (await caches.keys()).length,
    ],
    files: await Array.fromAsync((await navigator.storage.getDirectory()).keys()),
    cookie: document.cookie,
  }));
  assert.deepEqual(left, { text: false, typed: "", stored: [0, 0, 0, 0], files: [], cookie: "" });
  assert.equal(listing(), before);
});
