// Puts the page, its worker and the WebAssembly module into one file. `scripts/reader` runs this.
//
// Arguments: the module, the version, the notices of the Rust packages in the module, and the file to write.

import { createHash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { buildSync } from "esbuild";

const [module = "", version = "", rustNotices = "", output = ""] = process.argv.slice(2);
const read = (path: string): string => readFileSync(path, "utf8");

function bundle(entry: string, constants: Record<string, string> = {}): string {
  const define = Object.fromEntries(Object.entries(constants).map(([name, text]) => [name, JSON.stringify(text)]));
  const { outputFiles } = buildSync({
    entryPoints: [entry],
    bundle: true,
    minify: true,
    write: false,
    target: "es2022",
    legalComments: "none",
    define,
    logOverride: { "empty-import-meta": "silent" },
  });
  return outputFiles.map((file) => file.text).join("");
}

/** The licences of all that is built in. The file travels alone, so it carries them as a comment. */
function notices(): string {
  const packages = Object.keys(JSON.parse(read("package.json")).dependencies).map((name) => {
    const files = readdirSync(`node_modules/${name}`).filter((file) => file.startsWith("LICENSE"));
    return `\n==== ${name}\n\n${files.map((file) => read(`node_modules/${name}/${file}`)).join("\n")}`;
  });
  const text = [
    `Cryptfs Reader is under MIT or Apache-2.0.\n\n${read("../LICENSE-MIT")}`,
    read(rustNotices),
    ...packages,
  ];
  // Most packages repeat the paragraphs of a few licences.
  const paragraphs = new Set(
    text
      .join("\n\n")
      .replaceAll("\r", "")
      .split(/\n\s*\n/),
  );
  const unique = [...paragraphs].join("\n\n").replace(/--+!?>|<!--/g, " ");
  return `<!--\nA paragraph that several of these licences share stands only in the first.\n\n${unique}\n-->\n`;
}

const style = bundle("src/style.css");
const script = bundle("src/page/main.ts", {
  WORKER_SCRIPT: bundle("src/worker/main.ts"),
  PACKED_MODULE: gzipSync(readFileSync(module), { level: 9 }).toString("base64"),
});
const hash = (text: string): string => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
// The worker inherits this policy. `blob:` and `data:` name only what the page has made itself.
const policy = [
  "default-src 'none'",
  `script-src ${hash(script)} 'wasm-unsafe-eval'`,
  `style-src ${hash(style)}`,
  "worker-src blob:",
  "img-src blob: data:",
  "media-src blob:",
  "frame-src blob:",
  "base-uri 'none'",
  "form-action 'none'",
].join("; ");

const page = read("src/index.html")
  .replace("@POLICY@", policy)
  .replace("@VERSION@", version)
  .replace("<style></style>", () => `<style>${style}</style>`)
  .replace("<script></script>", () => `<script>${script}</script>`);
writeFileSync(output, page + notices());
