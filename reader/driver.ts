// Uses the reader in a real browser as a person would, for the tests and the benchmark.

import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, renameSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { basename, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { type Browser, type ElementHandle, launch, type Page } from "puppeteer-core";

export interface Secrets {
  passphrases?: string[];
  keyFiles?: string[];
  identities?: string[];
  recoveryKey?: string;
}

export interface PageOptions {
  /** Saves go through `showSaveFilePicker`. A headless browser has no dialog, so it gives a file of the origin's own. */
  streams?: boolean;
  /** As a browser without JavaScript Promise Integration. */
  withoutSuspending?: boolean;
}

export const part = (name: string): string => `[data-part="${name}"]`;

/** The program that `CRYPTFS_BROWSER` names, or else `chromium`. */
export class ReaderBrowser {
  private readonly server = createServer((_, response) => response.end(readFileSync(this.html)));

  private constructor(
    readonly browser: Browser,
    readonly isFirefox: boolean,
    private readonly html: string,
    private readonly downloads: string,
  ) {}

  static async launch(html: string, scratch: string): Promise<ReaderBrowser> {
    const name = process.env.CRYPTFS_BROWSER ?? "chromium";
    const [isFirefox, downloads] = [name.includes("firefox"), join(scratch, "downloads")];
    const sandbox = process.getuid?.() === 0 ? ["--no-sandbox"] : [];
    mkdirSync(downloads, { recursive: true });
    const browser = await launch({
      executablePath: execFileSync("which", [name], { encoding: "utf8" }).trim(),
      protocolTimeout: 900_000,
      defaultViewport: { width: 1100, height: 700 },
      ...(isFirefox
        ? {
            browser: "firefox",
            extraPrefsFirefox: {
              "browser.download.alwaysOpenPanel": false,
              "browser.download.folderList": 2,
              "browser.download.dir": downloads,
            },
          }
        : {
            args: [...sandbox, "--disable-component-update", "--disable-quic"],
            downloadBehavior: { policy: "allow", downloadPath: downloads },
          }),
    });
    const launched = new ReaderBrowser(browser, isFirefox, html, downloads);
    await new Promise<void>((resolve) => launched.server.listen(0, "127.0.0.1", resolve));
    return launched;
  }

  /** An address of the page on loopback. A page from the disk has no origin, and so no files of its own. */
  get address(): string {
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}/`;
  }

  async open({ streams = false, withoutSuspending = false }: PageOptions = {}): Promise<Reader> {
    const page = await this.browser.newPage();
    page.setDefaultTimeout(60_000);
    await page.evaluateOnNewDocument(
      (streams, withoutSuspending) => {
        const pick = async ({ suggestedName }: { suggestedName: string }): Promise<FileSystemFileHandle> =>
          (await navigator.storage.getDirectory()).getFileHandle(suggestedName, { create: true });
        Object.assign(globalThis, { showSaveFilePicker: streams ? pick : undefined });
        if (withoutSuspending) Object.assign(WebAssembly, { Suspending: undefined });
      },
      streams,
      withoutSuspending,
    );
    const reader = new Reader(page, this.isFirefox, this.downloads);
    page.on("pageerror", (error) => {
      // Firefox reports what the policy has refused, and what its PDF viewer throws, as if the page had thrown it.
      if (!/Content-Security-Policy|establish a connection|uncaught exception: Object/.test(String(error)))
        reader.faults.push(String(error));
    });
    await page.goto(streams ? this.address : pathToFileURL(this.html).href);
    return reader;
  }

  async close(): Promise<void> {
    await this.browser.close();
    this.server.close();
  }
}

export class Reader {
  /** Exceptions that the page has not caught. */
  readonly faults: string[] = [];

  constructor(
    readonly page: Page,
    private readonly isFirefox: boolean,
    private readonly downloads: string,
  ) {}

  async texts(selector: string): Promise<string[]> {
    return this.page.$$eval(selector, (found) =>
      found.map((it) => (it as HTMLElement).innerText.replace(/\s*\n\s*/g, " ")),
    );
  }

  /** All that the page warns of or refuses at the moment. */
  async notices(): Promise<string> {
    return (await this.texts(".notice")).join("\n");
  }

  async pick(name: string, ...paths: string[]): Promise<void> {
    const input = (await this.page.$(part(`${name}-input`))) as ElementHandle<HTMLInputElement>;
    await input.uploadFile(...paths);
  }

  /** Waits for the unlock form or a refusal. */
  async choose(name: "folder" | "files", ...paths: string[]): Promise<void> {
    await this.page.$$eval(".notice", (old) => old.map((it) => it.remove()));
    await (this.isFirefox && name === "folder" ? this.pickFilesOf(paths.join()) : this.pick(name, ...paths));
    await this.page.waitForSelector(".unlock, .notice.error");
  }

  /** Firefox's remote protocol takes no folder. So this picks the files in it, and gives them the paths that they have. */
  private async pickFilesOf(folder: string): Promise<void> {
    const listed = execFileSync("find", [folder, "-type", "f", "-printf", "%P\\0"], { maxBuffer: 1 << 28 });
    const paths = listed.toString().split("\0").slice(0, -1);
    const input = await this.page.evaluateHandle(() =>
      document.body.appendChild(Object.assign(document.createElement("input"), { type: "file", multiple: true })),
    );
    await input.uploadFile(...paths.map((path) => join(folder, path)));
    await input.evaluate(
      (picked, selector, relativePaths) => {
        const files = Array.from(picked.files ?? [], (file, index) =>
          Object.defineProperty(file, "webkitRelativePath", { value: relativePaths[index] }),
        );
        picked.remove();
        Object.defineProperty(document.querySelector(selector), "files", { value: files })?.dispatchEvent(
          new Event("change"),
        );
      },
      part("folder-input"),
      paths.map((path) => join(basename(folder), path)),
    );
  }

  async addHeader(path: string): Promise<void> {
    await this.pick("header", path);
    await this.page.waitForSelector(`${part("added-header")} .chip, .notice.error`);
  }

  /** Gives each further passphrase once the page has asked for it. Waits for the first listing or a refusal. */
  async unlock({ passphrases = [], keyFiles = [], identities = [], recoveryKey }: Secrets): Promise<void> {
    const { page } = this;
    const fill = async (selector: string, text: string): Promise<void> => {
      await page.$$eval(selector, (all, value) => Object.assign(all.at(-1) ?? {}, { value }), text);
    };
    if (recoveryKey !== undefined) {
      if (await page.$(`${part("recovery")}[hidden]`)) await page.click(part("other-way"));
      await fill(part("recovery-key"), recoveryKey);
    }
    if (keyFiles.length > 0) await this.pick("key-file", ...keyFiles);
    if (identities.length > 0) await this.pick("identity", ...identities);
    for (const passphrase of passphrases.length > 0 ? passphrases : [""]) {
      await fill(`${part("passphrases")} input`, passphrase);
      await page.click("[type=submit]");
      await page.waitForSelector(".browse, .notice.error");
    }
    if (await page.$(".browse")) await this.settle();
  }

  /** Waits until a listing or a search has ended, and returns its status. */
  async settle(): Promise<string> {
    const status = `.contents > ${part("status")}`;
    await this.page.waitForFunction((it) => !document.querySelector(it)?.textContent?.includes("…"), {}, status);
    return (await this.texts(status)).join();
  }

  names(): Promise<string[]> {
    return this.page.$$eval(`tr ${part("name")}`, (found) => found.map((it) => it.textContent ?? ""));
  }

  /** Clicks one of a row's two buttons. */
  async click(name: string, button: "open" | "save" = "open"): Promise<void> {
    const row = (await this.page.$$("tbody tr"))[(await this.names()).indexOf(name)];
    if (!row) throw new Error(`no row has the name ${JSON.stringify(name)}`);
    await (await row.$(part(button)))?.click();
    await this.settle();
    await this.page.waitForSelector("dialog[open] progress", { hidden: true });
  }

  async search(query: string): Promise<string> {
    await this.page.$eval(
      part("search"),
      (input, value) => {
        Object.assign(input, { value }).dispatchEvent(new Event("input"));
      },
      query,
    );
    return this.settle();
  }

  /** Waits for the latest save to end, and returns the text of its card. */
  async outcome(timeout = 60_000): Promise<string> {
    await this.page.waitForSelector(`.transfer:last-child ${part("outcome")}:not(:empty)`, { timeout });
    return (await this.texts(".transfer:last-child")).join();
  }

  /** The files that the browser has downloaded or is downloading. */
  downloaded(): string[] {
    return readdirSync(this.downloads);
  }

  /** Waits for one download to end, moves it to `folder`, and returns its name. */
  async takeDownload(folder: string): Promise<string> {
    const isUnfinished = (name: string): boolean => /\.(crdownload|part)$|^\.org\.chromium/.test(name);
    // Firefox makes an empty file before it begins, so one look is not enough.
    for (let tries = 0, quiet = 0; tries < 6000; tries++) {
      const [name, ...others] = this.downloaded();
      quiet = name !== undefined && others.length === 0 && !isUnfinished(name) ? quiet + 1 : 0;
      if (name !== undefined && quiet > 5) {
        renameSync(join(this.downloads, name), join(folder, name));
        return name;
      }
      await sleep(20);
    }
    throw new Error(`no download has ended; there are: ${this.downloaded()}`);
  }
}
