// The files and folders of an unlocked volume.

import type { Bytes, Entries, ListedEntry, Problem, Stat, Unlocked } from "../protocol.ts";
import type { Session } from "./session.ts";

/** Four times 256 pages of a Cryptfs volume, which is also a whole number of gocryptfs's blocks. */
const PIECE_LENGTH = 4 * 256 * 4048;
/** How many pieces the worker may decrypt while the page waits for the disk. */
const PIECES_AHEAD = 4;

const collator = new Intl.Collator(undefined, { numeric: true });

export interface Piece {
  chunks: Bytes[];
  /** The first damage that is known of the file by now. A damaged ending is known from the first piece on. */
  damage: Problem | null;
}

export class Entry {
  readonly name: string;
  /** The name with its control characters and direction marks spelt out. */
  readonly shown: string;
  readonly kind: ListedEntry["kind"];
  /** What is wrong with its name. */
  readonly problem: Problem | undefined;
  /** What it holds and no listing shows. */
  omissions: Problem[] = [];
  /** A folder has two IDs if an unfinished move has left a part of it on each side. */
  private readonly ids: [number, ...number[]];
  private listed: Promise<Entry[]> | undefined;
  private status: Stat | undefined;

  private constructor(
    private readonly session: Session,
    readonly parent: Entry | undefined,
    id: number,
    listed: ListedEntry,
  ) {
    this.ids = [id];
    this.name = listed.name;
    this.shown = listed.shown ?? listed.name;
    this.kind = listed.kind;
    this.problem = listed.problem;
  }

  static root(session: Session, { tops, omissions }: Unlocked): Entry {
    const root = new Entry(session, undefined, tops.first, { name: session.choice.dir, kind: "folder" });
    root.omissions = omissions;
    if (session.choice.hasLoneFiles) root.listed = Promise.resolve(root.merge([tops]));
    else root.ids.push(...tops.entries.slice(1).map((_, index) => tops.first + 1 + index));
    return root;
  }

  /** The folders from the root down to it, and then itself. */
  get trail(): Entry[] {
    const trail: Entry[] = [];
    for (let entry: Entry | undefined = this; entry; entry = entry.parent) trail.push(entry);
    return trail.reverse();
  }

  /** Its path from the root, as it is shown. */
  get path(): string {
    const names = this.trail.map((entry) => entry.shown);
    return this.parent ? names.slice(1).join("/") : this.shown;
  }

  /** Folders come first, and what cannot be opened comes last. */
  children(): Promise<Entry[]> {
    const list = async (id: number): Promise<Entries> => (await this.session.call("list", { id })).value;
    this.listed ??= Promise.all(this.ids.map(list)).then((parts) => this.merge(parts));
    return this.listed;
  }

  /** Everything beneath it, with each folder before its entries. A folder that cannot be listed goes to `onError`. */
  async *descendants(signal: AbortSignal, onError: (folder: Entry, error: unknown) => void): AsyncGenerator<Entry[]> {
    const folders: Entry[] = [this];
    for (const folder of folders) {
      signal.throwIfAborted();
      try {
        const children = await folder.children();
        for (const child of children) if (child.kind === "folder") folders.push(child);
        yield children;
      } catch (error) {
        this.session.signal.throwIfAborted();
        onError(folder, error);
      }
    }
  }

  async stat(): Promise<Stat> {
    this.status ??= (await this.session.call("stat", { id: this.ids[0] })).value;
    return this.status;
  }

  /** Its contents up to `limit`, in at least one piece. */
  async *pieces(signal: AbortSignal, limit = Number.POSITIVE_INFINITY): AsyncGenerator<Piece, void> {
    const end = Math.min((await this.stat()).size, limit);
    const read = (offset: number): Promise<Piece> => {
      const call = this.session.call("read", { id: this.ids[0], offset, length: Math.min(PIECE_LENGTH, end - offset) });
      const piece = call.then(({ value, chunks }) => ({ chunks, damage: value }));
      // Nobody waits for this piece if the caller stops at the one before.
      piece.catch(() => {});
      return piece;
    };
    const ahead: Promise<Piece>[] = [read(0)];
    for (let offset = PIECE_LENGTH; ahead.length > 0; ) {
      for (; ahead.length <= PIECES_AHEAD && offset < end; offset += PIECE_LENGTH) ahead.push(read(offset));
      const piece = await (ahead.shift() as Promise<Piece>);
      signal.throwIfAborted();
      yield piece;
    }
  }

  private merge(parts: Entries[]): Entry[] {
    const kinds: Record<Entry["kind"], Entry[]> = { folder: [], file: [], unreadable: [] };
    for (const { first, entries } of parts) {
      const earlier = new Map(kinds.folder.map((folder) => [folder.name, folder]));
      for (const [index, listed] of entries.entries()) {
        const twin = listed.kind === "folder" ? earlier.get(listed.name) : undefined;
        if (twin) twin.ids.push(first + index);
        else kinds[listed.kind].push(new Entry(this.session, this, first + index, listed));
      }
    }
    return Object.values(kinds).flatMap((entries) => entries.sort((a, b) => collator.compare(a.name, b.name)));
  }
}
