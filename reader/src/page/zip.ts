// Saves a folder as a zip. A damaged file gets a name that says so, and the zip lists all that was wrong.

import { ZipWriter } from "@zip.js/zip.js/lib/zip-core-writer.js";
import type { Bytes, Problem } from "../protocol.ts";
import type { Entry } from "./entry.ts";
import { Failure } from "./failure.ts";
import { formatCount, formatSize } from "./format.ts";
import { claim, damagedName } from "./names.ts";
import { type Job, saveTo } from "./save.ts";
import { openTarget, type Target } from "./target.ts";

const REPORT_NAME = "cryptfs-problems.txt";
/** Each file takes about as long as so many more bytes. */
const FILE_COST = 400_000;

interface Finding {
  problem: Problem;
  outcome: "left out" | "saved as damaged" | "saved";
}

/** Returns a line for each thing that was wrong. */
export async function saveFolder(folder: Entry, job: Job): Promise<string[]> {
  const target = await openTarget(`${folder.name}.zip`, undefined, job.locked);
  const archive = new Archive(folder, target, job);
  await saveTo(target, async () => {
    await archive.survey();
    while (!(await archive.write())) await target.restart();
    return true;
  });
  return archive.report;
}

class Archive {
  private readonly findings = new Map<Entry, Finding>();
  private readonly entries: Entry[] = [];
  private readonly total = { files: 0, bytes: 0 };
  private done = { files: 0, bytes: 0 };
  private isSpoilt = false;

  constructor(
    private readonly top: Entry,
    private readonly target: Target,
    private readonly job: Job,
  ) {}

  get report(): string[] {
    const lines = Array.from(this.findings, ([entry, it]) => `${entry.path} (${it.outcome}): ${it.problem.message}`);
    return [...this.top.omissions.map((omission) => omission.message), ...lines];
  }

  /** Finds the entries and adds up their sizes. */
  async survey(): Promise<void> {
    const leaveOut = (entry: Entry, error: unknown): void => this.leaveOut(entry, error);
    for await (const children of this.top.descendants(this.job.signal, leaveOut)) {
      for (const entry of children) {
        const outcome = entry.kind === "unreadable" ? "left out" : "saved";
        if (entry.problem) this.findings.set(entry, { problem: entry.problem, outcome });
        this.entries.push(entry);
        if (entry.kind !== "file") continue;
        const status = await entry.stat().catch((error: unknown) => leaveOut(entry, error));
        this.job.signal.throwIfAborted();
        this.total.files++;
        this.total.bytes += status?.size ?? 0;
        this.target.checkSize(this.total.bytes);
        this.job.onProgress(`Counting: ${formatCount(this.total.files, "file")}`);
      }
    }
  }

  /**
   * A zip has each name in front of its contents. If damage turns up in a file whose name is already written, this reads
   * on to find all such files, and returns false. The next pass then knows their names.
   */
  async write(): Promise<boolean> {
    [this.done, this.isSpoilt] = [{ files: 0, bytes: 0 }, false];
    const sink = new WritableStream<Bytes>({
      write: (chunk) => (this.isSpoilt ? undefined : this.target.write(chunk)),
    });
    const zip = new ZipWriter(sink, { level: 0, useWebWorkers: false });
    const folders = new Map<Entry | undefined, string>([[this.top, ""]]);
    const ownPath = (entry: Entry): string => folders.get(entry.parent) + zipName(entry);
    const taken = new Set<string>();
    // Names that are made up here must not take the place of an entry's own.
    const damaged: Entry[] = [];
    for (const entry of this.entries) {
      const outcome = this.findings.get(entry)?.outcome;
      if (outcome === "left out") continue;
      if (entry.kind === "folder") {
        const path = `${claim(ownPath(entry), taken)}/`;
        folders.set(entry, path);
        await zip.add(path, undefined, { directory: true });
      } else if (
        outcome === "saved as damaged" ||
        !(await this.addFile(zip, entry, () => claim(ownPath(entry), taken)))
      ) {
        damaged.push(entry);
      }
    }
    for (const entry of damaged) {
      await this.addFile(zip, entry, () => claim(folders.get(entry.parent) + damagedName(zipName(entry)), taken));
    }
    const lines = this.report.map((line) => `${line}\n`);
    if (lines.length > 0) await zip.add(claim(REPORT_NAME, taken), new Blob(lines).stream());
    await zip.close();
    return !this.isSpoilt;
  }

  /** Returns false, with nothing written, if the first piece shows damage that was not known. */
  private async addFile(zip: ZipWriter<unknown>, file: Entry, claimPath: () => string): Promise<boolean> {
    const pieces = file.pieces(this.job.signal);
    const next = async (): Promise<{ chunks: Bytes[] | undefined; isNews: boolean }> => {
      try {
        const { value: piece } = await pieces.next();
        const problem = this.findings.get(file)?.outcome === "saved as damaged" ? null : piece?.damage;
        if (problem) this.findings.set(file, { problem, outcome: "saved as damaged" });
        return { chunks: piece?.chunks, isNews: Boolean(problem) };
      } catch (error) {
        this.leaveOut(file, error);
        return { chunks: undefined, isNews: true };
      }
    };
    let piece = await next();
    if (piece.isNews) return piece.chunks === undefined;
    const readable = new ReadableStream<Bytes>({
      pull: async (controller) => {
        for (const chunk of piece.chunks ?? []) {
          this.done.bytes += chunk.length;
          controller.enqueue(chunk);
        }
        this.showProgress();
        piece = await next();
        this.isSpoilt ||= piece.isNews;
        if (piece.isNews || !piece.chunks) controller.close();
      },
    });
    const { size, modified } = await file.stat();
    // The library needs the size only to choose between 32-bit and 64-bit fields.
    const source = Object.assign({ readable }, { size });
    await zip.add(claimPath(), source, { lastModDate: new Date(modified) });
    this.done.files++;
    return true;
  }

  private showProgress(): void {
    const { done, total } = this;
    const status = `${done.files} of ${formatCount(total.files, "file")}, ${formatSize(done.bytes)} of ${formatSize(total.bytes)}`;
    this.job.onProgress(status, (done.bytes + done.files * FILE_COST) / (total.bytes + total.files * FILE_COST));
  }

  private leaveOut(entry: Entry, error: unknown): void {
    this.job.signal.throwIfAborted();
    if (!(error instanceof Failure)) throw error;
    this.findings.set(entry, { problem: error.problem, outcome: "left out" });
  }
}

/** Some programs take a backslash in a zip for a slash, and such a name could then lead out of its folder. */
function zipName(entry: Entry): string {
  return entry.name.replaceAll("\\", "%5C");
}
