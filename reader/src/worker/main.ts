// The worker. It takes the page's messages, and has the module answer its requests one at a time.

import type { FromWorker, ToWorker } from "../protocol.ts";
import { FileSystem } from "./file-system.ts";
import { type Serve, startModule } from "./module.ts";

const files = new FileSystem();
let onFiles = (): void => {};
/** Resolves once the module has answered every request so far. */
let idle: Promise<Serve> | undefined;

function send(message: FromWorker, transfer: Transferable[] = []): void {
  postMessage(message, transfer);
}

function load(number: number): Promise<void> {
  return new Promise((resolve) => {
    onFiles = resolve;
    send({ kind: "want", number });
  });
}

async function answer(serve: Serve, request: string): Promise<Serve> {
  const { json, chunks } = await serve(request);
  send(
    { kind: "answer", json, chunks },
    chunks.map((chunk) => chunk.buffer),
  );
  return serve;
}

addEventListener("message", ({ data }: MessageEvent<ToWorker>) => {
  switch (data.kind) {
    case "module":
      idle = startModule(data.code, files, load);
      break;
    case "paths":
      for (const path of data.paths) files.add(path);
      break;
    case "files":
      for (const [index, file] of data.files.entries()) files.load(data.first + index, file);
      onFiles();
      break;
    case "request":
      idle = idle?.then((serve) => answer(serve, data.json));
      idle?.catch((error: unknown) => send({ kind: "crash", reason: String(error) }));
      break;
  }
});
