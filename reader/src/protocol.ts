// What the page, the worker and the WebAssembly module say to each other. `crates/cryptfs-reader` has the same types.

/** An error or a note: what is wrong, and the next step. */
export interface Problem {
  message: string;
  hint: string;
  /** The label for one more passphrase, if unlocking has asked for more than it was given. */
  wantedPassphrase?: string | null;
}

/** What the user has chosen. All paths are those of the worker's tree. */
export interface Source {
  dir: string;
  hasLoneFiles: boolean;
  header: string | null;
  keyName: string | null;
}

export interface Secrets {
  recoveryKey: string | null;
  passphrases: string[];
  keyFiles: string[];
  identities: string[];
}

export interface Inspection {
  isGocryptfs: boolean;
  keyNames: (string | null)[];
  takesKeyFile: boolean;
  takesIdentity: boolean;
  seconds: number;
  obstacle: Problem | null;
  notes: Problem[];
}

export interface ListedEntry {
  name: string;
  shown?: string;
  kind: "file" | "folder" | "unreadable";
  problem?: Problem;
}

/** The entry at index `i` has the ID `first + i`. */
export interface Entries {
  first: number;
  entries: ListedEntry[];
}

export interface Unlocked {
  tops: Entries;
  notes: Problem[];
  /** What the root holds and no listing shows. */
  omissions: Problem[];
}

export interface Stat {
  size: number;
  modified: number;
}

/** The arguments of each call, and its result. */
export interface Calls {
  inspect: [{ source: Source }, Inspection];
  unlock: [{ source: Source; secrets: Secrets }, Unlocked];
  list: [{ id: number }, Entries];
  stat: [{ id: number }, Stat];
  /** The result is the first damage that is known of the file. */
  read: [{ id: number; offset: number; length: number }, Problem | null];
}

export type Bytes = Uint8Array<ArrayBuffer>;

export type Result<T> = { Ok: T } | { Err: Problem };

export interface Answer {
  /** A `Result`. A long listing reaches the page faster as text than as objects. */
  json: string;
  /** The clear bytes of a read. */
  chunks: Bytes[];
}

/** Files are numbered in the order in which their paths are sent. Requests are answered in order. */
export type ToWorker =
  | { kind: "module"; code: Bytes }
  | { kind: "paths"; paths: string[] }
  | { kind: "files"; first: number; files: File[] }
  | { kind: "request"; json: string };

export type FromWorker =
  { kind: "want"; number: number } | ({ kind: "answer" } & Answer) | { kind: "crash"; reason: string };
