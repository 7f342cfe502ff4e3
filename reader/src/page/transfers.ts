// The cards that follow each save, and say how it has ended.

import { instantiate, notice, onClick, part, withText } from "./dom.ts";
import type { Entry } from "./entry.ts";
import { isCancellation, problemOf } from "./failure.ts";
import { formatCount } from "./format.ts";
import { damagedName } from "./names.ts";
import { type Job, saveFile } from "./save.ts";
import { saveFolder } from "./zip.ts";

/** How long the card of a save stays if nothing was wrong. */
const LINGER_MILLISECONDS = 6000;
/** Drawing the progress more often than this slows a save down. */
const UPDATE_MILLISECONDS = 250;
/** How many of a folder's problems a card lists. The zip has them all. */
const MAX_LISTED = 50;

export class Transfers {
  private running = 0;

  constructor(
    private readonly cards: HTMLElement,
    private readonly locked: AbortSignal,
  ) {
    addEventListener("beforeunload", (event) => this.running > 0 && event.preventDefault(), { signal: locked });
  }

  save(entry: Entry): void {
    if (entry.kind === "folder") void this.follow(`${entry.shown}.zip`, (job, card) => this.zip(entry, job, card));
    else void this.follow(entry.shown, (job, card) => this.file(entry, false, job, card));
  }

  private async file(file: Entry, salvages: boolean, job: Job, card: HTMLElement): Promise<string> {
    const damage = await saveFile(file, salvages, job);
    if (!damage) return "Saved";
    if (salvages) return "Saved, with zeros for what is lost";
    const button = withText("button", "Save what can be read");
    button.addEventListener("click", () => {
      card.remove();
      void this.follow(damagedName(file.shown), (again, next) => this.file(file, true, again, next));
    });
    part(card, "notes").append(notice("error", damage), button);
    return "Not saved";
  }

  private async zip(folder: Entry, job: Job, card: HTMLElement): Promise<string> {
    const findings = await saveFolder(folder, job);
    if (findings.length === 0) return "Saved";
    const list = document.createElement("ul");
    list.append(...findings.slice(0, MAX_LISTED).map((line) => withText("li", line)));
    const problem = {
      message: `There ${findings.length === 1 ? "is" : "are"} ${formatCount(findings.length, "problem")}.`,
      hint: "A damaged file has “.damaged” in its name, and zeros for what is lost. The zip holds this list too.",
    };
    part(card, "notes").append(notice("warning", problem), list);
    return "Saved, but not whole";
  }

  /** `work` returns the card's last status. */
  private async follow(name: string, work: (job: Job, card: HTMLElement) => Promise<string>): Promise<void> {
    const card = this.cards.appendChild(instantiate("transfer"));
    const [status, bar] = [part(card, "status"), part<HTMLProgressElement>(card, "progress")];
    const cancelling = new AbortController();
    part(card, "name").textContent = name;
    onClick(card, "close", () => {
      cancelling.abort();
      card.remove();
    });
    let lastUpdate = Number.NEGATIVE_INFINITY;
    const onProgress = (text: string, share?: number): void => {
      if (performance.now() - lastUpdate < UPDATE_MILLISECONDS) return;
      lastUpdate = performance.now();
      if (share !== undefined) bar.value = share;
      status.textContent = text;
    };
    this.running++;
    try {
      const signal = AbortSignal.any([cancelling.signal, this.locked]);
      part(card, "outcome").textContent = await work({ signal, locked: this.locked, onProgress }, card);
      if (!part(card, "notes").hasChildNodes()) setTimeout(() => card.remove(), LINGER_MILLISECONDS);
    } catch (error) {
      if (isCancellation(error)) return card.remove();
      part(card, "outcome").textContent = "Not saved";
      part(card, "notes").append(notice("error", problemOf(error)));
    } finally {
      this.running--;
      status.remove();
      bar.remove();
      part(card, "close").ariaLabel = "Dismiss";
    }
  }
}
