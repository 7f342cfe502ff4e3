// Saves one file. A damaged one is saved only on request, and under a name that says so.

import type { Problem } from "../protocol.ts";
import type { Entry } from "./entry.ts";
import { formatSize } from "./format.ts";
import { damagedName } from "./names.ts";
import { openTarget, type Target } from "./target.ts";

/** One save, as the page follows it. */
export interface Job {
  /** Aborts when the user cancels the job, or locks the volume. */
  signal: AbortSignal;
  /** Aborts when the user locks the volume. */
  locked: AbortSignal;
  /** `share` is how much of the work is done, from 0 to 1. It is undefined while that is still being counted. */
  onProgress(status: string, share?: number): void;
}

/** Runs `write`, and keeps the file if that returns true. */
export async function saveTo(target: Target, write: () => Promise<boolean>): Promise<void> {
  let isKept = false;
  try {
    if (await write()) {
      await target.commit();
      isKept = true;
    }
  } finally {
    if (!isKept) await target.discard();
  }
}

/** Returns the file's damage. If it has any, nothing has been saved unless `salvages` is set. */
export async function saveFile(file: Entry, salvages: boolean, job: Job): Promise<Problem | null> {
  // This finds a damaged ending before the user is asked where to save.
  let damage = (await file.pieces(job.signal, 0).next()).value?.damage ?? null;
  if (damage && !salvages) return damage;
  const { size } = await file.stat();
  const target = await openTarget(salvages ? damagedName(file.name) : file.name, size, job.locked);
  await saveTo(target, async () => {
    target.checkSize(size);
    let done = 0;
    for await (const piece of file.pieces(job.signal)) {
      damage ??= piece.damage;
      if (damage && !salvages) return false;
      for (const chunk of piece.chunks) {
        done += chunk.length;
        await target.write(chunk);
      }
      job.onProgress(`${formatSize(done)} of ${formatSize(size)}`, done / (size || 1));
    }
    return true;
  });
  return damage;
}
