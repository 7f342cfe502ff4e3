// Shows one file in a dialog. Its contents stay data: a web page shows as its source, and an SVG as a still picture.

import type { Bytes, Problem } from "../protocol.ts";
import { instantiate, notice, onClick, part, withText } from "./dom.ts";
import type { Entry } from "./entry.ts";
import { isCancellation, problemOf } from "./failure.ts";
import { formatDate, formatSize } from "./format.ts";
import { type Medium, mediumOf } from "./media.ts";

/** How much of a text is shown. */
const MAX_TEXT = 1 << 20;
/** Any other file is decrypted whole into memory before it is shown. */
const MAX_MEDIUM = 512 << 20;

/** `locked` aborts when the volume is locked. */
export async function preview(
  file: Entry,
  parent: HTMLElement,
  locked: AbortSignal,
  onSave: () => void,
): Promise<void> {
  const dialog = parent.appendChild(instantiate<HTMLDialogElement>("preview"));
  const closing = new AbortController();
  const signal = AbortSignal.any([closing.signal, locked]);
  const warn = (tone: "error" | "warning", problem: Problem): void =>
    part(dialog, "notes").append(notice(tone, problem));
  part(dialog, "name").textContent = file.shown;
  part(dialog, "save").hidden = file.kind !== "file";
  onClick(dialog, "close", () => dialog.close());
  onClick(dialog, "save", () => {
    dialog.close();
    onSave();
  });
  dialog.addEventListener("close", () => {
    closing.abort();
    dialog.remove();
  });
  dialog.showModal();
  if (file.problem) warn("warning", file.problem);

  const body = part(dialog, "body");
  try {
    if (file.kind !== "file") return body.remove();
    const { size, modified } = await file.stat();
    part(dialog, "facts").textContent = `${formatSize(size)} · ${formatDate(modified)}`;
    const medium = mediumOf(file.name);
    if (medium && size > MAX_MEDIUM) {
      return body.replaceChildren(
        placeholder(`A file of more than ${formatSize(MAX_MEDIUM)} is too large for a preview.`),
      );
    }
    const chunks: Bytes[] = [];
    let damage: Problem | null = null;
    const bar = part<HTMLProgressElement>(dialog, "progress");
    for await (const piece of file.pieces(signal, medium ? size : MAX_TEXT)) {
      chunks.push(...piece.chunks);
      damage ??= piece.damage;
      bar.value = chunks.reduce((sum, chunk) => sum + chunk.length, 0) / (size || 1);
    }
    if (damage) warn("error", damage);
    const blob = new Blob(chunks, { type: medium?.type ?? "" });
    body.replaceChildren(...(medium ? [showMedium(blob, medium, file.shown, signal)] : await showText(blob, size)));
  } catch (error) {
    if (!isCancellation(error)) warn("error", problemOf(error));
    body.remove();
  }
}

function placeholder(reason: string): HTMLElement {
  return Object.assign(withText("p", `${reason} Save it to open it with another program.`), {
    className: "placeholder",
  });
}

async function showText(start: Blob, size: number): Promise<HTMLElement[]> {
  if (size === 0) return [Object.assign(withText("p", "This file is empty."), { className: "placeholder" })];
  const bytes = new Uint8Array(await start.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2).join()] ?? "utf-8";
  const text = new TextDecoder(encoding).decode(bytes, { stream: size > start.size });
  // Zeros further on may stand for damage in a text.
  if (text.slice(0, 1000).includes("\0")) return [placeholder("This kind of file has no preview.")];
  const shown = Object.assign(withText("pre", text.replace(/\r\n?/g, "\n")), { tabIndex: 0 });
  return size > start.size ? [shown, placeholder(`This is the first ${formatSize(start.size)}.`)] : [shown];
}

function showMedium(blob: Blob, { kind }: Medium, name: string, closed: AbortSignal): HTMLElement {
  if (kind === "pdf" && !navigator.pdfViewerEnabled)
    return placeholder("This browser cannot show a PDF inside a page.");
  const src = URL.createObjectURL(blob);
  const revoke = (): void => URL.revokeObjectURL(src);
  closed.addEventListener("abort", revoke);
  if (kind === "pdf") return Object.assign(document.createElement("iframe"), { src, title: name });
  const element =
    kind === "image"
      ? // Without its address, an SVG cannot be opened in a tab of its own, where it would be a document.
        Object.assign(new Image(), { src, alt: name, onload: revoke })
      : Object.assign(document.createElement(kind), { src, controls: true, disableRemotePlayback: true });
  element.addEventListener("error", () => {
    revoke();
    element.replaceWith(placeholder("The browser cannot show this file."));
  });
  return element;
}
