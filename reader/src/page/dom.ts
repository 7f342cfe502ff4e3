// Builds the page's elements. Text only ever goes in as text, so no name or contents can become markup.

import type { Problem } from "../protocol.ts";

/** A fresh copy of the element in one of the page's templates. */
export function instantiate<T extends Element = HTMLElement>(id: string): T {
  const template = document.getElementById(id) as HTMLTemplateElement;
  return document.importNode(template.content, true).firstElementChild as T;
}

/** The element in `parent` that has this `data-part`. */
export function part<T extends Element = HTMLElement>(parent: ParentNode, name: string): T {
  const found = parent.querySelector<T>(`[data-part="${name}"]`);
  if (!found) throw new Error(`the page lacks its part "${name}"`);
  return found;
}

/** A double click acts once. Its second half would land on whatever the first has brought up. */
export function onClick(parent: ParentNode, name: string, act: () => void): void {
  part(parent, name).addEventListener("click", (event) => event.detail < 2 && act());
}

/** Replaces the screen, and with it every name and secret that the last one held. */
export function showScreen(id: string): HTMLElement {
  const screen = instantiate(id);
  document.querySelector("main")?.replaceChildren(screen);
  return screen;
}

export function notice(tone: "error" | "warning", { message, hint }: Problem): HTMLElement {
  const box = instantiate("notice");
  box.classList.add(tone);
  part(box, "message").textContent = message;
  // Hints have commands in backquotes.
  const pieces = hint.split("`").map((text, index) => (index % 2 ? withText("code", text) : text));
  part(box, "hint").append(...pieces);
  return box;
}

export function withText<Tag extends keyof HTMLElementTagNameMap>(tag: Tag, text: string): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  element.textContent = text;
  return element;
}

/** Makes the button `name` open the file input `name-input`. */
export function onPick(parent: ParentNode, name: string, take: (files: File[]) => void): HTMLInputElement {
  const input = part<HTMLInputElement>(parent, `${name}-input`);
  onClick(parent, name, () => input.click());
  input.addEventListener("change", () => {
    const files = [...(input.files ?? [])];
    // Otherwise choosing the same again would be no change.
    input.value = "";
    take(files);
  });
  return input;
}
