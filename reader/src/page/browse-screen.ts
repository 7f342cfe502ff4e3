// The unlocked volume: its folders, and the search by name.

import type { Problem } from "../protocol.ts";
import { notice, onClick, part, showScreen, withText } from "./dom.ts";
import type { Entry } from "./entry.ts";
import { isCancellation, problemOf } from "./failure.ts";
import { formatCount } from "./format.ts";
import { preview } from "./preview.ts";
import { Rows } from "./rows.ts";
import { Transfers } from "./transfers.ts";

/** Case and accents do not count in a search. */
function folded(text: string): string {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

export class BrowseScreen {
  private readonly screen = showScreen("browse");
  private readonly query = part<HTMLInputElement>(this.screen, "search");
  private readonly rows: Rows;
  private readonly transfers: Transfers;
  /** The browser's history holds only places in this list, and so no name. */
  private readonly visited: Entry[];
  private folder: Entry;
  /** Whether the history's last step is a preview's, so that the Back button closes that and no more. */
  private hasPreviewStep = false;
  /** Aborts the listing or search that is under way. */
  private loading = new AbortController();

  constructor(
    private readonly root: Entry,
    private readonly notes: Problem[],
    private readonly locked: AbortSignal,
    onLock: () => void,
  ) {
    const { screen } = this;
    [this.folder, this.visited] = [root, [root]];
    this.transfers = new Transfers(part(screen, "transfers"), locked);
    this.rows = new Rows(screen, {
      onOpen: (entry) => this.open(entry),
      onSave: (entry) => this.transfers.save(entry),
    });
    onClick(screen, "lock", onLock);
    onClick(screen, "save-folder", () => this.transfers.save(this.folder));
    this.query.addEventListener("input", () => void this.load(false));
    history.replaceState(0, "");
    addEventListener("popstate", ({ state }) => this.onHistory(this.visited[state] ?? root), { signal: locked });
    addEventListener("keydown", (event) => this.onKey(event), { signal: locked });
    void this.load(true);
  }

  private open(entry: Entry): void {
    if (entry.kind !== "folder") {
      if (!this.hasPreviewStep) history.pushState(history.state, "");
      this.hasPreviewStep = true;
      void preview(entry, this.screen, this.locked, () => this.transfers.save(entry));
      return;
    }
    history[this.hasPreviewStep ? "replaceState" : "pushState"](this.visited.push(entry) - 1, "");
    this.hasPreviewStep = false;
    this.enter(entry);
  }

  private onHistory(folder: Entry): void {
    const dialog = this.screen.querySelector<HTMLDialogElement>("dialog[open]");
    if (!this.hasPreviewStep) this.enter(folder);
    else if (dialog) dialog.close();
    else history.back();
    this.hasPreviewStep = false;
  }

  private enter(folder: Entry): void {
    const left = this.folder;
    this.folder = folder;
    this.query.value = "";
    scrollTo(0, 0);
    void this.load(true, left);
  }

  private onKey(event: KeyboardEvent): void {
    if (this.screen.querySelector("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey) return;
    const isSearching = event.target === this.query;
    if (isSearching && (event.key === "ArrowDown" || event.key === "Enter")) this.rows.focus();
    else if (event.key === "Escape" && this.query.value) this.enter(this.folder);
    else if (!isSearching && event.key === "/") this.query.focus();
    else if (!isSearching && event.key === "Backspace" && this.folder.parent) this.open(this.folder.parent);
    else return;
    event.preventDefault();
  }

  /** Shows the search's results if there is a query, and otherwise the folder. */
  private async load(takesFocus: boolean, focused?: Entry): Promise<void> {
    this.loading.abort();
    this.loading = new AbortController();
    const { signal } = this.loading;
    const query = folded(this.query.value.trim());
    const notes = this.folder === this.root && !query ? [...this.root.omissions, ...this.notes] : [];
    part(this.screen, "notes").replaceChildren(...notes.map((note) => notice("warning", note)));
    part(this.screen, "save-folder").hidden = Boolean(query);
    this.showTrail(query ? this.root : this.folder);
    this.rows.show([], false);
    try {
      if (query) return await this.search(query, signal);
      this.setStatus("Decrypting names…");
      const children = await this.folder.children();
      signal.throwIfAborted();
      this.rows.show(children, false);
      this.setStatus(children.length > 0 ? formatCount(children.length, "item") : "This folder is empty.");
      if (takesFocus && !this.rows.focus(focused)) part(this.screen, "trail").querySelector("button")?.focus();
    } catch (error) {
      if (isCancellation(error) || signal.aborted) return;
      this.setStatus("");
      part(this.screen, "notes").append(notice("error", problemOf(error)));
    }
  }

  private async search(query: string, signal: AbortSignal): Promise<void> {
    const [words, found] = [query.split(/\s+/), [] as Entry[]];
    const onError = (folder: Entry, error: unknown): void => {
      const { message, hint } = problemOf(error);
      part(this.screen, "notes").append(
        notice("warning", { message: `${folder.path} was not searched. ${message}`, hint }),
      );
    };
    this.rows.show(found, true);
    for await (const children of this.root.descendants(signal, onError)) {
      signal.throwIfAborted();
      for (const entry of children) {
        const name = folded(entry.shown);
        if (words.every((word) => name.includes(word))) found.push(entry);
      }
      this.rows.refresh();
      this.setStatus(`Searching… ${formatCount(found.length, "match", "matches")} so far`);
    }
    signal.throwIfAborted();
    this.setStatus(found.length > 0 ? formatCount(found.length, "match", "matches") : "No name matches.");
  }

  private showTrail(folder: Entry): void {
    const buttons = folder.trail.map((entry) => {
      const button = document.createElement("button");
      button.append(withText("bdi", entry.shown));
      button.ariaCurrent = entry === folder ? "location" : null;
      button.addEventListener("click", () => this.open(entry));
      return button;
    });
    part(this.screen, "trail").replaceChildren(...buttons);
  }

  private setStatus(text: string): void {
    part(this.screen, "status").textContent = text;
  }
}
