// The folder or the single files that the user has picked or dropped.

import { Failure } from "./failure.ts";

export interface Choice {
  /** The folder's name, which begins every path. */
  dir: string;
  hasLoneFiles: boolean;
  files: File[];
  paths: string[];
}

/**
 * The files of an input with `webkitdirectory`. Chromium's directory handles would also show empty folders, but they
 * hide every name that Windows does not allow, and a file must never go missing.
 */
export function folderChoice(files: File[]): Choice {
  // Chromium turns each backslash of a path into a slash, but keeps those in `name`.
  const paths = files.map((file) => file.webkitRelativePath.slice(0, -file.name.length) + file.name);
  const dir = paths[0]?.split("/")[0];
  if (!dir) {
    throw new Failure({
      message: "The browser has given this page no files.",
      hint: "Choose the folder again, and answer “Upload” if the browser asks. If the files are kept online only, download them first.",
    });
  }
  return { dir, hasLoneFiles: false, files, paths };
}

export function filesChoice(files: File[]): Choice {
  const dir = "Single files";
  return { dir, hasLoneFiles: true, files, paths: files.map((file) => `${dir}/${file.name}`) };
}
