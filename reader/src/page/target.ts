// Where saved bytes go: straight to the disk where the browser allows that, and otherwise into a download.

import type { Bytes } from "../protocol.ts";
import { Failure, isCancellation } from "./failure.ts";
import { formatSize } from "./format.ts";

/** A download is put together in memory, so it can be no larger than this. */
const MAX_DOWNLOAD = 2 ** 31;
/** Up to this size a file is downloaded in any browser, since that needs no dialog. */
const SMALL_FILE = 64 << 20;
/** How long a download's address lasts. The browser has taken the bytes over long before. */
const DOWNLOAD_MILLISECONDS = 60_000;

/** Until `commit`, the file is absent or empty. */
export interface Target {
  /** Fails if so many bytes of contents cannot be saved. */
  checkSize(size: number): void;
  write(chunk: Bytes): Promise<void>;
  /** Forgets what has been written. */
  restart(): Promise<void>;
  commit(): Promise<void>;
  discard(): Promise<void>;
}

/** `size` is unknown for a folder. `locked` aborts when the volume is locked. */
export async function openTarget(name: string, size: number | undefined, locked: AbortSignal): Promise<Target> {
  if (typeof showSaveFilePicker === "function" && (size === undefined || size > SMALL_FILE)) {
    const wasJustClicked = navigator.userActivation.isActive;
    const handle = await showSaveFilePicker({ suggestedName: name, startIn: "downloads" }).catch((error: unknown) => {
      if (isCancellation(error)) throw error;
      // A policy can turn the dialog off, and a download still works then. But the dialog also needs a recent click.
      if (wasJustClicked) return;
      throw new Failure({ message: "The page was too busy to ask where to save.", hint: "Click Save again." });
    });
    if (handle) return onDisk(handle);
  }
  return inMemory(name, locked);
}

async function onDisk(handle: FileSystemFileHandle): Promise<Target> {
  const stream = await handle.createWritable();
  return {
    checkSize: () => {},
    write: (chunk) => stream.write(chunk),
    restart: () => stream.truncate(0),
    commit: () => stream.close(),
    async discard() {
      await stream.abort().catch(() => {});
      // The dialog has made an empty file, which must not pass for the saved one.
      if ((await handle.getFile()).size === 0) await handle.remove();
    },
  };
}

function inMemory(name: string, locked: AbortSignal): Target {
  const chunks: Bytes[] = [];
  const forget = async (): Promise<void> => void chunks.splice(0);
  return {
    checkSize(size) {
      if (size <= MAX_DOWNLOAD) return;
      throw new Failure({
        message: `This browser can save at most ${formatSize(MAX_DOWNLOAD)} at once.`,
        hint: "Save a folder in parts, or use Chromium on a computer, which writes straight to the disk.",
      });
    },
    write: async (chunk) => void chunks.push(chunk),
    restart: forget,
    discard: forget,
    async commit() {
      const href = URL.createObjectURL(new Blob(chunks.splice(0), { type: "application/octet-stream" }));
      Object.assign(document.createElement("a"), { href, download: name }).click();
      revokeLater(href, locked);
    },
  };
}

/** This is a function of its own so that the timer keeps no name in memory. */
function revokeLater(href: string, locked: AbortSignal): void {
  const revoke = (): void => URL.revokeObjectURL(href);
  setTimeout(revoke, DOWNLOAD_MILLISECONDS);
  locked.addEventListener("abort", revoke);
}
