// The page's end of one worker. The key exists only in that worker, and goes with it.

import type { Answer, Bytes, Calls, FromWorker, Result, ToWorker } from "../protocol.ts";
import type { Choice } from "./choice.ts";
import { Failure } from "./failure.ts";
import { claim } from "./names.ts";

/** How many files are handed over between two updates of the page. */
const BATCH = 500;
/** A new error would have a stack, and that would keep the old screen and all its names in memory. */
const CANCELLED = new DOMException("The volume has been locked.", "AbortError");

let moduleCode: Promise<Bytes> | undefined;

async function unpackModule(): Promise<Bytes> {
  const text = atob(PACKED_MODULE);
  const packed = new Blob([new Uint8Array(text.length).map((_, index) => text.charCodeAt(index))]);
  return new Uint8Array(await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer());
}

export class Session {
  private readonly worker: Worker;
  private readonly ending = new AbortController();
  private readonly waiting: { resolve: (answer: Answer) => void; reject: (error: unknown) => void }[] = [];
  private readonly files: File[];
  private readonly topNames: Set<string>;
  /** Aborts when the session ends. */
  readonly signal: AbortSignal = this.ending.signal;

  constructor(readonly choice: Choice) {
    const url = URL.createObjectURL(new Blob([WORKER_SCRIPT], { type: "text/javascript" }));
    this.worker = new Worker(url);
    this.signal.addEventListener("abort", () => URL.revokeObjectURL(url));
    this.worker.addEventListener("message", ({ data }: MessageEvent<FromWorker>) => this.receive(data));
    this.worker.addEventListener("error", (event) => this.receive({ kind: "crash", reason: event.message }));
    this.files = [...choice.files];
    this.topNames = new Set([choice.dir]);
  }

  /**
   * Handing a file to a worker makes the browser read its status, which takes half a minute for 100,000 of them. So the
   * worker asks for each when it needs it. Only where WebAssembly cannot wait for that are they all sent now.
   */
  async start(onProgress: (done: number) => void): Promise<void> {
    moduleCode ??= unpackModule();
    this.send({ kind: "module", code: await moduleCode });
    this.send({ kind: "paths", paths: this.choice.paths });
    for (let first = 0; !WebAssembly.Suspending && first < this.files.length; first += BATCH) {
      this.signal.throwIfAborted();
      onProgress(first);
      this.handOver(first, BATCH);
      await new Promise((resolve) => setTimeout(resolve));
    }
  }

  /** Puts a header, a key file or an identity beside the folder, and returns its path. */
  add(file: File): string {
    const path = claim(file.name, this.topNames);
    this.send({ kind: "paths", paths: [path] });
    this.handOver(this.files.push(file) - 1, 1);
    return path;
  }

  async call<Name extends keyof Calls>(
    call: Name,
    values: Calls[Name][0],
  ): Promise<{ value: Calls[Name][1]; chunks: Bytes[] }> {
    this.signal.throwIfAborted();
    this.send({ kind: "request", json: JSON.stringify({ call, ...values }) });
    const { json, chunks } = await new Promise<Answer>((resolve, reject) => this.waiting.push({ resolve, reject }));
    const result: Result<Calls[Name][1]> = JSON.parse(json);
    if ("Err" in result) throw new Failure(result.Err);
    return { value: result.Ok, chunks };
  }

  /** Ends the worker. Every call then fails with `reason`, or as cancelled. */
  end(reason: Error = CANCELLED): void {
    this.worker.terminate();
    this.ending.abort(reason);
    for (const { reject } of this.waiting.splice(0)) reject(this.signal.reason);
  }

  private handOver(first: number, count: number): void {
    this.send({ kind: "files", first, files: this.files.slice(first, first + count) });
  }

  private send(message: ToWorker): void {
    this.worker.postMessage(message);
  }

  private receive(message: FromWorker): void {
    if (message.kind === "answer") this.waiting.shift()?.resolve(message);
    else if (message.kind === "want") this.handOver(message.number, 1);
    else {
      const hint = "Your volume is unchanged. Close other tabs to free memory, or try a newer browser.";
      this.end(new Failure({ message: `The reader has stopped: ${message.reason}`, hint }));
    }
  }
}
