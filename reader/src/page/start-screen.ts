// The first screen, which takes a folder or single files.

import type { Problem } from "../protocol.ts";
import { type Choice, filesChoice, folderChoice } from "./choice.ts";
import { notice, onPick, part, showScreen } from "./dom.ts";
import { problemOf } from "./failure.ts";

export function showStart(onChoice: (choice: Choice) => void, problem?: Problem): void {
  const screen = showScreen("start");
  const report = (found: Problem): void => part(screen, "errors").replaceChildren(notice("error", found));
  const setWaiting = (isWaiting: boolean): void => {
    part(screen, "waiting").hidden = !isWaiting;
  };
  const takeFiles = (files: File[]): void => {
    if (files.length > 0) onChoice(filesChoice(files));
  };
  if (problem) report(problem);

  onPick(screen, "files", takeFiles);
  const folderInput = onPick(screen, "folder", (files) => {
    setWaiting(false);
    try {
      onChoice(folderChoice(files));
    } catch (error) {
      report(problemOf(error));
    }
  });
  folderInput.addEventListener("click", () => setWaiting(true));
  folderInput.addEventListener("cancel", () => setWaiting(false));

  // Chromium does not let a page from the disk list a dropped folder. So the input covers the window during a drag,
  // and takes the folder as if it had been picked.
  screen.addEventListener("dragenter", () => screen.classList.add("dragging"));
  folderInput.addEventListener("dragleave", () => screen.classList.remove("dragging"));
  folderInput.addEventListener("drop", (event) => {
    setTimeout(() => screen.classList.remove("dragging"));
    const items = [...(event.dataTransfer?.items ?? [])].filter((item) => item.kind === "file");
    const hasFolder = items.some((item) => item.webkitGetAsEntry()?.isDirectory);
    if (hasFolder && items.length === 1) return setWaiting(true);
    event.preventDefault();
    if (!hasFolder) return takeFiles([...(event.dataTransfer?.files ?? [])]);
    report({
      message: "You have dropped a folder together with other items.",
      hint: "Drop the volume's folder by itself, not the things that are in it.",
    });
  });
  part(screen, "folder").focus();
}
