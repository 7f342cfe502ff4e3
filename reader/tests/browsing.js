// Lists, search, previews, the keyboard and a phone's width.

import assert from "node:assert/strict";
import { utimesSync } from "node:fs";
import { part } from "../driver.ts";
import { PDF, PNG, recordVideo, WAV } from "./samples.js";
import { PASSPHRASE, scenario } from "./support.js";

scenario("a folder shows names in natural order, with sizes and dates, however long it is", async (scratch) => {
  const names = Array.from({ length: 230 }, (_, number) => `page ${number}`);
  scratch.makeVolume({ "z/inner": "", ...Object.fromEntries(names.map((name) => [name, "x".repeat(1536)])) });
  utimesSync(scratch.stored("page 0"), 1e9, 1e9);
  const reader = await scratch.unlocked();
  assert.equal(await reader.settle(), "231 items");
  await reader.page.waitForSelector(`tr:nth-child(2) ${part("date")}:not(:empty)`);
  assert.match((await reader.texts("tbody tr"))[1], /^page 0\s+1[.,]5 KiB\s.*2001/);
  await reader.page.waitForFunction(() => {
    scrollTo(0, document.body.scrollHeight);
    return document.querySelectorAll("tbody tr").length === 231;
  });
  assert.deepEqual(await reader.names(), ["z", ...names]);
});

scenario("a search finds names in every folder, whatever their case and accents", async (scratch) => {
  scratch.makeVolume({ "a/b/Cafe\u0301 MENU.txt": "menu", "Café/x": "", other: "" });
  const reader = await scratch.unlocked();
  assert.equal(await reader.search("cafe"), "2 matches");
  assert.equal(await reader.search("menu café"), "1 match");
  assert.deepEqual(await reader.texts(part("detail")), ["a/b"]);
  assert.equal((await scratch.save(reader, "Cafe\u0301 MENU.txt")).toString(), "menu");
  assert.equal(await reader.search("nothing"), "No name matches.");
});

scenario("text, pictures, PDF, sound and video have previews", async (scratch) => {
  const recorder = await scratch.open();
  const texts = {
    plain: "naïve\nlines",
    "windows.txt": Buffer.from("\ufeffnaïve\r\nlines", "utf16le"),
    "marked.txt": "\ufeffnaïve\r\nlines",
  };
  const media = { "a.PNG": PNG, "a.wav": WAV, "a.webm": await recordVideo(recorder.page), "a.pdf": PDF };
  scratch.makeVolume({ ...texts, ...media, binary: Buffer.alloc(9), "false.png": "text", long: "é".repeat(600_001) });
  const reader = await scratch.unlocked();
  const { page } = reader;
  const look = async (name, check) => {
    await reader.click(name);
    await check();
    await page.click(`dialog ${part("close")}`);
    await page.waitForSelector("dialog", { hidden: true });
  };
  const shown = () => page.$eval("pre", (pre) => pre.textContent);
  const says = (text) =>
    page.waitForFunction((it) => document.querySelector(".placeholder")?.textContent.includes(it), {}, text);
  for (const name of Object.keys(texts)) await look(name, async () => assert.equal(await shown(), "naïve\nlines"));
  await look("long", async () => (await says("the first 1 MiB")) && assert.equal(await shown(), "é".repeat(1 << 19)));
  await look("binary", () => says("has no preview"));
  await look("false.png", () => says("cannot show this file"));
  await look("a.PNG", () => page.waitForFunction(() => document.querySelector("img").naturalWidth === 3));
  await look("a.wav", () => page.waitForFunction(() => document.querySelector("audio").duration === 0.5));
  await look("a.webm", () => page.waitForFunction(() => document.querySelector("video").videoWidth === 64));
  if (!(await page.evaluate(() => navigator.pdfViewerEnabled))) return look("a.pdf", () => says("cannot show a PDF"));
  await look("a.pdf", () =>
    page.waitForFunction(() => document.querySelector("iframe").contentDocument?.contentType !== "text/html"),
  );
});

scenario("the keyboard alone unlocks, browses, saves and locks", async (scratch) => {
  scratch.makeVolume({ "a/first": "", "b/one": "", "b/two": "second" });
  const reader = await scratch.open();
  const { page } = reader;
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
    await reader.settle();
  };
  const focusOn = (text) => page.waitForFunction((it) => document.activeElement.innerText.trim() === it, {}, text);
  await focusOn("Choose the folder");
  await reader.choose("folder", scratch.at("volume"));
  await page.keyboard.type(`${PASSPHRASE}\n`);
  await page.waitForSelector("tbody tr");
  await press("ArrowDown", "Enter");
  await focusOn("one");
  await press("End", "Enter");
  await page.waitForSelector("pre");
  await press("Escape");
  await focusOn("two");
  await press("Tab", "Enter");
  assert.equal(scratch.read(await reader.takeDownload(scratch.dir)).toString(), "second");
  await press("Backspace");
  await focusOn("b");
  await page.evaluate(() => new Promise((resolve) => [addEventListener("popstate", resolve), history.back()]));
  assert.deepEqual(await reader.names(), ["one", "two"]);
  await press("/", "f");
  assert.deepEqual(await reader.names(), ["first"]);
  await press("Escape");
  await press("/", "Tab", "Enter");
  await page.waitForSelector(".unlock");
});

scenario("a double click acts once, and the Back button closes only a preview", async (scratch) => {
  scratch.makeVolume({ "outer/inner/deep": "", "outer/text": "text" });
  const reader = await scratch.unlocked();
  const { page } = reader;
  await page.click(`tr ${part("open")}`, { count: 2, delay: 100 });
  await reader.settle();
  await reader.click("text");
  await page.evaluate(() => history.back());
  await page.waitForSelector("dialog", { hidden: true });
  assert.deepEqual(await reader.names(), ["inner", "text"]);
  await reader.click("text");
  await page.keyboard.press("Escape");
  await page.waitForSelector("dialog", { hidden: true });
  await page.evaluate(() => history.back());
  await page.waitForFunction(() => document.querySelector("tbody").textContent.includes("outer"));
});

scenario("no screen is wider than a small phone", async (scratch) => {
  const name = "w".repeat(200);
  scratch.makeVolume({ [`${name}/${name}`]: name.repeat(9) });
  const reader = await scratch.open();
  await reader.page.setViewport({ width: 320, height: 600 });
  for (const step of [
    () => {},
    () => reader.choose("folder", scratch.at("volume")),
    () => reader.unlock({ passphrases: [PASSPHRASE] }),
    () => reader.click(name),
    () => reader.click(name),
  ]) {
    await step();
    const widest = await reader.page.$$eval("main *", (all) =>
      Math.max(...all.map((it) => it.getBoundingClientRect().right)),
    );
    assert.ok(widest <= 320, `${widest} after ${step}`);
  }
});
