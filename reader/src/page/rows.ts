// The table of entries. It adds rows as they are scrolled to, so that a folder of any size shows at once.

import { instantiate, onClick, part } from "./dom.ts";
import type { Entry } from "./entry.ts";
import { formatDate, formatSize } from "./format.ts";
import { mediumOf } from "./media.ts";

/** How many rows are added at a time. */
const STEP = 100;

export interface RowEvents {
  onOpen(entry: Entry): void;
  onSave(entry: Entry): void;
}

export class Rows {
  private entries: Entry[] = [];
  private showsPaths = false;
  private readonly body: HTMLTableSectionElement;
  private readonly nearEnd = new IntersectionObserver(
    (changes) => changes.some((change) => change.isIntersecting) && this.extend(),
    { rootMargin: "800px" },
  );

  constructor(
    screen: HTMLElement,
    private readonly events: RowEvents,
  ) {
    this.body = part(screen, "rows");
    this.body.addEventListener("keydown", (event) => this.moveFocus(event));
  }

  /** The caller may add to `entries` later, and then calls `refresh`. */
  show(entries: Entry[], showsPaths: boolean): void {
    [this.entries, this.showsPaths] = [entries, showsPaths];
    this.body.replaceChildren();
    this.extend();
  }

  refresh(): void {
    if (this.body.rows.length < STEP) this.extend();
    else this.watchLastRow();
  }

  /** Focuses the row of `entry` if it has one, and otherwise the first. Returns false if there is no row. */
  focus(entry?: Entry): boolean {
    return this.focusRow(entry ? this.entries.indexOf(entry) : 0) || this.focusRow(0);
  }

  private focusRow(index: number): boolean {
    const row = this.body.rows[index];
    if (row) part(row, "open").focus();
    return Boolean(row);
  }

  private extend(): void {
    const count = this.body.rows.length;
    this.body.append(...this.entries.slice(count, count + STEP).map((entry) => this.row(entry)));
    this.watchLastRow();
  }

  private watchLastRow(): void {
    this.nearEnd.disconnect();
    const last = this.body.lastElementChild;
    if (last && this.body.rows.length < this.entries.length) this.nearEnd.observe(last);
  }

  private row(entry: Entry): HTMLElement {
    const row = instantiate("row");
    const icon = entry.problem
      ? "warning"
      : entry.kind === "folder"
        ? "folder"
        : (mediumOf(entry.name)?.kind ?? "file");
    row.classList.add(`is-${icon}`);
    part(row, "icon").setAttribute("href", `#icon-${icon}`);
    part(row, "name").textContent = entry.shown;
    part(row, "detail").textContent = (this.showsPaths ? entry.parent?.path : entry.problem?.message) ?? "";
    onClick(row, "open", () => this.events.onOpen(entry));
    onClick(row, "save", () => this.events.onSave(entry));
    const label = entry.kind === "folder" ? `Save ${entry.shown} as a zip` : `Save ${entry.shown}`;
    Object.assign(part(row, "save"), { title: label, ariaLabel: label, hidden: entry.kind === "unreadable" });
    if (entry.kind === "file") {
      entry.stat().then(
        ({ size, modified }) => {
          part(row, "size").textContent = formatSize(size);
          part(row, "date").textContent = formatDate(modified);
        },
        () => {
          part(row, "size").textContent = "unknown";
        },
      );
    }
    return row;
  }

  private moveFocus(event: KeyboardEvent): void {
    const index = (event.target as HTMLElement).closest("tr")?.sectionRowIndex ?? 0;
    const moves: Record<string, number> = {
      ArrowDown: index + 1,
      ArrowUp: index - 1,
      Home: 0,
      End: this.body.rows.length - 1,
    };
    const wanted = moves[event.key];
    if (wanted !== undefined && this.focusRow(wanted)) event.preventDefault();
  }
}
