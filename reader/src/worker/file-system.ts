// The chosen files as a WASI file system. It implements no call that writes.

import { Fd, Inode, wasi } from "@bjorn3/browser_wasi_shim";

/** Each read of a `File` costs a round trip to the browser's main process, so small reads are widened to this. */
const LEAST_READ = 64 << 10;
/** A read that goes on where the last one has ended is widened to this. */
const READAHEAD = 32 << 20;
/** A browser's refusal must not be `EIO`, which counts as damage and is read as zeros. */
const UNREADABLE = wasi.ERRNO_ACCES;
const DIRENT_LENGTH = 24;

/** The page has not handed this file over yet. */
export class NotLoaded {
  constructor(readonly number: number) {}
}

type Opened = { ret: number; fd_obj: Fd | null };
type Status = { ret: number; filestat: wasi.Filestat | null };
type Data = { ret: number; data: Uint8Array };

/** The library writes the three times at 38, 46 and 52, where WASI has them at 40, 48 and 56. */
class Filestat extends wasi.Filestat {
  override write_bytes(view: DataView, pointer: number): void {
    super.write_bytes(view, pointer);
    const fields = [this.size, this.atim, this.mtim, this.ctim];
    for (const [index, value] of fields.entries()) view.setBigUint64(pointer + 32 + 8 * index, value, true);
  }
}

/** Gives nothing if the file has gone or changed. Each browser throws another kind of exception for that. */
function readWhole(blob: Blob): Uint8Array | undefined {
  try {
    return new Uint8Array(new FileReaderSync().readAsArrayBuffer(blob));
  } catch {
    return undefined;
  }
}

class FileNode extends Inode {
  loaded: File | undefined;
  private isSizeTrue: boolean | undefined;

  constructor(readonly number: number) {
    super();
  }

  get file(): File {
    if (!this.loaded) throw new NotLoaded(this.number);
    return this.loaded;
  }

  /** Chromium keeps the size 0 for a file that was absent when it first looked. Only a read tells that from an empty one. */
  get isUsable(): boolean {
    this.isSizeTrue ??= this.file.size > 0 || readWhole(this.file)?.length === 0;
    return this.isSizeTrue;
  }

  path_open(): Opened {
    return { ret: wasi.ERRNO_SUCCESS, fd_obj: new OpenFile(this) };
  }

  stat(): wasi.Filestat {
    const stat = new Filestat(this.ino, wasi.FILETYPE_REGULAR_FILE, BigInt(this.file.size));
    stat.mtim = BigInt(Math.max(0, Math.floor(this.file.lastModified))) * 1_000_000n;
    return stat;
  }
}

class OpenFile extends Fd {
  private position = 0n;
  private lastEnd = -1;
  /** The last large read and the last small one. A reader turns to a file's last page between its pieces. */
  private readonly cached = new Map<boolean, { start: number; bytes: Uint8Array }>();

  constructor(private readonly node: FileNode) {
    super();
  }

  override fd_filestat_get(): Status {
    return { ret: wasi.ERRNO_SUCCESS, filestat: this.node.stat() };
  }

  override fd_read(size: number): Data {
    const read = this.fd_pread(size, this.position);
    this.position += BigInt(read.data.length);
    return read;
  }

  override fd_pread(size: number, offset: bigint): Data {
    const start = Number(offset);
    const data = this.read(start, Math.min(start + size, this.node.file.size));
    return data ? { ret: wasi.ERRNO_SUCCESS, data } : { ret: UNREADABLE, data: new Uint8Array() };
  }

  private read(start: number, end: number): Uint8Array | undefined {
    if (start >= end) return new Uint8Array();
    const isLarge = end - start > LEAST_READ;
    const length = isLarge && start <= this.lastEnd ? READAHEAD : LEAST_READ;
    if (isLarge) this.lastEnd = end;
    let window = [...this.cached.values()].find((it) => it.start <= start && end <= it.start + it.bytes.length);
    if (!window) {
      const from = start - (start % LEAST_READ);
      const bytes = readWhole(this.node.file.slice(from, Math.max(end, from + length)));
      if (!bytes) return undefined;
      window = { start: from, bytes };
      this.cached.set(isLarge, window);
    }
    return window.bytes.subarray(start - window.start, end - window.start);
  }
}

class FolderNode extends Inode {
  readonly children = new Map<string, FileNode | FolderNode>();
  private listed: Uint8Array | undefined;

  /** Its entries as `fd_readdir` gives them. Each one's cookie is the offset of the next. */
  get dirents(): Uint8Array {
    if (this.listed) return this.listed;
    // UTF-8 takes at most three bytes for each unit of a string.
    const room = [...this.children.keys()].reduce((sum, name) => sum + DIRENT_LENGTH + 3 * name.length, 0);
    const [bytes, encoder] = [new Uint8Array(room), new TextEncoder()];
    const view = new DataView(bytes.buffer);
    let at = 0;
    for (const [name, node] of this.children) {
      const { written } = encoder.encodeInto(name, bytes.subarray(at + DIRENT_LENGTH));
      const next = at + DIRENT_LENGTH + written;
      view.setBigUint64(at, BigInt(next), true);
      view.setBigUint64(at + 8, node.ino, true);
      view.setUint32(at + 16, written, true);
      view.setUint8(at + 20, node instanceof FolderNode ? wasi.FILETYPE_DIRECTORY : wasi.FILETYPE_REGULAR_FILE);
      at = next;
    }
    this.listed = bytes.slice(0, at);
    return this.listed;
  }

  add<T extends FileNode | FolderNode>(name: string, node: T): T {
    this.children.set(name, node);
    this.listed = undefined;
    return node;
  }

  /** The node at `path`, or an errno. */
  find(path: string): Inode | number {
    let node: FileNode | FolderNode | undefined = this;
    for (const name of path.split("/")) {
      if (!(node instanceof FolderNode)) return wasi.ERRNO_NOTDIR;
      node = name === "" || name === "." ? node : node.children.get(name);
      if (!node) return wasi.ERRNO_NOENT;
    }
    return node instanceof FileNode && !node.isUsable ? UNREADABLE : node;
  }

  path_open(): Opened {
    return { ret: wasi.ERRNO_SUCCESS, fd_obj: new OpenFolder(this) };
  }

  stat(): wasi.Filestat {
    return new Filestat(this.ino, wasi.FILETYPE_DIRECTORY, 0n);
  }
}

export class OpenFolder extends Fd {
  constructor(readonly node: FolderNode) {
    super();
  }

  override fd_fdstat_get(): { ret: number; fdstat: wasi.Fdstat } {
    return { ret: wasi.ERRNO_SUCCESS, fdstat: new wasi.Fdstat(wasi.FILETYPE_DIRECTORY, 0) };
  }

  override fd_filestat_get(): Status {
    return { ret: wasi.ERRNO_SUCCESS, filestat: this.node.stat() };
  }

  override path_filestat_get(_flags: number, path: string): Status {
    const found = this.node.find(path);
    if (typeof found === "number") return { ret: found, filestat: null };
    return { ret: wasi.ERRNO_SUCCESS, filestat: found.stat() };
  }

  override path_open(_flags: number, path: string): Opened {
    const found = this.node.find(path);
    return typeof found === "number" ? { ret: found, fd_obj: null } : found.path_open(0, 0n, 0);
  }
}

/** The root, which the module finds open when it starts. */
export class FileSystem extends OpenFolder {
  private readonly files: FileNode[] = [];

  constructor() {
    super(new FolderNode());
  }

  override fd_prestat_get(): { ret: number; prestat: wasi.Prestat } {
    return { ret: wasi.ERRNO_SUCCESS, prestat: wasi.Prestat.dir("/") };
  }

  /** Makes a file under the next number, and the folders above it. */
  add(path: string): void {
    const names = path.split("/");
    let folder = this.node;
    for (const name of names.slice(0, -1)) {
      const child = folder.children.get(name);
      folder = child instanceof FolderNode ? child : folder.add(name, new FolderNode());
    }
    this.files.push(folder.add(names.at(-1) ?? "", new FileNode(this.files.length)));
  }

  load(number: number, file: File): void {
    const node = this.files[number];
    if (node) node.loaded = file;
  }
}
