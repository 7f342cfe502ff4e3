// Times the reader beside the command, on the same volumes. `scripts/reader-speed` runs this.
//
// Arguments: the page, the program `cryptfs`, and an empty scratch folder.

import { execFileSync } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { appendFileSync, createReadStream, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { part, type Reader, ReaderBrowser } from "./driver.ts";

const [html = "", program = "", scratch = ""] = process.argv.slice(2);
const [FILES, LARGE, PASSPHRASE] = [100_000, 2 ** 31, "the passphrase of a benchmark"];
const at = (name: string): string => join(scratch, name);

function cryptfs(...words: string[]): void {
  const env = { ...process.env, XDG_STATE_HOME: at("state"), XDG_CONFIG_HOME: at("config") };
  execFileSync(program, ["--quiet", ...words], { input: PASSPHRASE, env, stdio: ["pipe", "ignore", "pipe"] });
}

async function seconds(work: () => unknown): Promise<number> {
  const began = performance.now();
  await work();
  return (performance.now() - began) / 1000;
}

/** The proportional set size of a process and its descendants, in bytes. */
function memoryOf(pid: number): number {
  try {
    const own = Number(/^Pss:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))?.[1] ?? 0) * 1024;
    const children = readdirSync(`/proc/${pid}/task`).flatMap((task) =>
      readFileSync(`/proc/${pid}/task/${task}/children`, "utf8").split(" ").filter(Boolean),
    );
    return children.reduce((sum, child) => sum + memoryOf(Number(child)), own);
  } catch {
    // It has ended meanwhile.
    return 0;
  }
}

function makeVolume(cipher: string): void {
  rmSync(at("volume"), { recursive: true, force: true });
  if (cipher === "gocryptfs") {
    mkdirSync(at("volume"));
    execFileSync("gocryptfs", ["-q", "-init", "-scryptn", "10", at("volume")], { input: PASSPHRASE, stdio: "pipe" });
  } else cryptfs("init", at("volume"), "--kdf-cost", "low", "--cipher", cipher);
  cryptfs("import", at("volume"), at("clear"));
}

function emptyClear(): void {
  rmSync(at("clear"), { recursive: true, force: true });
  mkdirSync(at("clear"));
}

async function withReader(work: (reader: Reader, browser: ReaderBrowser) => Promise<string[]>): Promise<void> {
  const browser = await ReaderBrowser.launch(html, scratch);
  try {
    const reader = await browser.open({ streams: !browser.isFirefox });
    reader.page.setDefaultTimeout(600_000);
    console.log(`| ${(await work(reader, browser)).join(" | ")} |`);
  } finally {
    await browser.close();
  }
}

/** From the click on Unlock until rows are drawn, by the page's clock, since driving a browser takes time of its own. */
function secondsToFirstRow({ page }: Reader): Promise<number> {
  return page.evaluate(async () => {
    const began = await new Promise<number>((resolve) =>
      addEventListener("submit", (it) => resolve(it.timeStamp), true),
    );
    while (!document.querySelector("tbody tr")) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return (performance.now() - began) / 1000;
  });
}

async function timeListing(folders: number): Promise<void> {
  emptyClear();
  for (let number = 0; number < FILES; number++) {
    const folder = at(folders > 1 ? `clear/album ${number % folders}` : "clear");
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, `IMG_${number} of the holidays.jpg`), "x");
  }
  makeVolume("aegis-256");
  const command = await seconds(() => cryptfs("ls", at("volume")));
  await withReader(async (reader) => {
    const choosing = await seconds(() => reader.choose("folder", at("volume")));
    const [listing] = await Promise.all([secondsToFirstRow(reader), reader.unlock({ passphrases: [PASSPHRASE] })]);
    if ((await reader.names()).length === 0) throw new Error(await reader.notices());
    const search = await seconds(() => reader.search("IMG_99999"));
    if ((await reader.names()).length !== 1) throw new Error("the search has not found its file");
    const times = [choosing, listing, search, command].map((time) => `${time.toFixed(2)} s`);
    return [folders > 1 ? `${folders} folders` : "One folder", ...times];
  });
}

async function digestOf(path: string): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(path)) hash.update(chunk);
  return hash.digest("hex");
}

async function timeSaving(cipher: string, asZip: boolean): Promise<void> {
  makeVolume(cipher);
  const command = await seconds(() => cryptfs("export", at("volume"), at("copy")));
  rmSync(at("copy"), { recursive: true });
  await withReader(async (reader, { browser, isFirefox }) => {
    await reader.choose("folder", at("volume"));
    await reader.unlock({ passphrases: [PASSPHRASE] });
    const memory = (): number => memoryOf(browser.process()?.pid ?? 0);
    const before = memory();
    let peak = before;
    const sampling = setInterval(() => {
      peak = Math.max(peak, memory());
    }, 1000);
    let saved = "";
    const time = await seconds(async () => {
      await (asZip ? reader.page.click(part("save-folder")) : reader.click("large.bin", "save"));
      const outcome = await reader.outcome(600_000);
      if (!outcome.endsWith("Saved")) throw new Error(outcome);
      if (isFirefox) saved = await reader.takeDownload(scratch);
    }).finally(() => clearInterval(sampling));
    if (!isFirefox) {
      await reader.page.evaluate(
        async (name) => {
          const file = await (await (await navigator.storage.getDirectory()).getFileHandle(name)).getFile();
          Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name }).click();
        },
        asZip ? "volume.zip" : "large.bin",
      );
      saved = await reader.takeDownload(scratch);
    }
    if (asZip) execFileSync("python3", ["-m", "zipfile", "-e", at(saved), scratch]);
    if ((await digestOf(at("large.bin"))) !== (await digestOf(at("clear/large.bin"))))
      throw new Error("the saved file differs");
    for (const name of ["large.bin", saved]) rmSync(at(name), { force: true });
    return [
      asZip ? `${cipher}, as a zip` : cipher,
      `${(LARGE / 1e6 / time).toFixed(0)} MB/s`,
      (time / command).toFixed(1),
      `${((peak - before) / 2 ** 20).toFixed(0)} MiB`,
    ];
  });
}

console.log("| 100,000 files in | Choosing | First listing | First search | `cryptfs ls` |\n|---|--:|--:|--:|--:|");
for (const folders of [1, 1000]) await timeListing(folders);

console.log("\n| Saving 2 GiB | Speed | Time, against `cryptfs export` | Memory added |\n|---|--:|--:|--:|");
emptyClear();
for (let done = 0; done < LARGE; done += 2 ** 24) appendFileSync(at("clear/large.bin"), randomBytes(2 ** 24));
for (const cipher of ["aegis-256", "xchacha20-poly1305", "gocryptfs"]) await timeSaving(cipher, false);
await timeSaving("aegis-256", true);
