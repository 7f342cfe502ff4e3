// What only some browsers have, and TypeScript's own declarations lack.

declare namespace WebAssembly {
  /** JavaScript Promise Integration: an import that may make the module wait for a promise. */
  const Suspending: (new (call: (...values: unknown[]) => unknown) => ImportValue) | undefined;
  function promising(exported: () => void): () => Promise<void>;
}

declare const showSaveFilePicker:
  | ((options: { suggestedName: string; startIn: "downloads" }) => Promise<FileSystemFileHandle>)
  | undefined;

interface FileSystemFileHandle {
  remove(): Promise<void>;
}

/** The build puts these in: the worker's script, and the module as gzip in base64. */
declare const WORKER_SCRIPT: string;
declare const PACKED_MODULE: string;
