// Runs the WebAssembly module, which holds the key.

import { ConsoleStdout, File as MemoryFile, OpenFile, WASI, wasi } from "@bjorn3/browser_wasi_shim";
import type { Answer, Bytes } from "../protocol.ts";
import { type FileSystem, NotLoaded, OpenFolder } from "./file-system.ts";

export type Serve = (request: string) => Promise<Answer>;

/** `load` must bring the file with that number into `files`. It is not called where the module cannot be suspended. */
export async function startModule(
  code: Bytes,
  files: FileSystem,
  load: (number: number) => Promise<void>,
): Promise<Serve> {
  const input = (text: string): OpenFile => new OpenFile(new MemoryFile(new TextEncoder().encode(text)));
  const output = (chunks: Bytes[]): ConsoleStdout => new ConsoleStdout((chunk) => chunks.push(chunk as Bytes));
  const [stdout, stderr]: [Bytes[], Bytes[]] = [[], []];
  const host = new WASI([], [], [input(""), output(stdout), output(stderr), files], { debug: false });

  const imports: WebAssembly.ModuleImports = { ...host.wasiImport };
  // The library's own makes several buffers for each entry, which costs a quarter of a large folder's listing.
  imports.fd_readdir = (fd: number, pointer: number, length: number, cookie: bigint, usedPointer: number): number => {
    const [folder, { buffer }] = [host.fds[fd], host.inst.exports.memory];
    if (!(folder instanceof OpenFolder)) return wasi.ERRNO_BADF;
    const bytes = folder.node.dirents.subarray(Number(cookie), Number(cookie) + length);
    new Uint8Array(buffer).set(bytes, pointer);
    new DataView(buffer).setUint32(usedPointer, bytes.length, true);
    return wasi.ERRNO_SUCCESS;
  };
  const { Suspending } = WebAssembly;
  for (const name of ["path_open", "path_filestat_get"]) {
    const call = host.wasiImport[name];
    if (!Suspending || !call) continue;
    imports[name] = new Suspending((...values) => {
      try {
        return call(...values);
      } catch (error) {
        if (error instanceof NotLoaded) return load(error.number).then(() => call(...values));
        throw error;
      }
    });
  }
  const { instance } = await WebAssembly.instantiate(code, { wasi_snapshot_preview1: imports });
  const exports = instance.exports as { memory: WebAssembly.Memory; serve: () => void };
  host.initialize({ exports });
  const serve = Suspending ? WebAssembly.promising(exports.serve) : exports.serve;

  const takeText = (): string => {
    const decoder = new TextDecoder();
    return stderr.splice(0).reduce((text, chunk) => text + decoder.decode(chunk, { stream: true }), "");
  };
  return async (request) => {
    host.fds[0] = input(request);
    try {
      await serve();
    } catch (error) {
      // A panic has left its message there.
      throw new Error(takeText().trim() || String(error));
    }
    return { json: takeText(), chunks: stdout.splice(0) };
  };
}
