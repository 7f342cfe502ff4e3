// Leads from one screen to the next, and sees to it that at most one worker lives.

import type { Problem } from "../protocol.ts";
import { BrowseScreen } from "./browse-screen.ts";
import type { Choice } from "./choice.ts";
import { onClick, part, showScreen } from "./dom.ts";
import { Entry } from "./entry.ts";
import { Failure, isCancellation, problemOf } from "./failure.ts";
import { Session } from "./session.ts";
import { showStart } from "./start-screen.ts";
import { showUnlock } from "./unlock-screen.ts";

let current: Session | undefined;

function start(problem?: Problem): void {
  current?.end();
  current = undefined;
  showStart(showLocked, problem);
}

/** Ends the worker that there is, and asks for the secrets of `choice` with a new one. */
async function showLocked(choice: Choice): Promise<void> {
  current?.end();
  const screen = showScreen("opening");
  onClick(screen, "cancel", () => start());
  const lock = (): void => void showLocked(choice);
  try {
    const session = new Session(choice);
    const { signal } = session;
    current = session;
    signal.addEventListener("abort", () => signal.reason instanceof Failure && start(signal.reason.problem));
    await session.start((done) => {
      part<HTMLProgressElement>(screen, "progress").value = done / choice.files.length;
    });
    await showUnlock(session, {
      onUnlocked: (unlocked) => new BrowseScreen(Entry.root(session, unlocked), unlocked.notes, signal, lock),
      onCancel: lock,
      onLeave: () => start(),
    });
  } catch (error) {
    if (!isCancellation(error)) start(problemOf(error));
  }
}

// A browser may keep a page that was left, and bring it back with its Back button.
addEventListener("pagehide", () => start());

// A file that is dropped beside its place would replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    if (!(event.target instanceof HTMLInputElement && event.target.type === "file")) event.preventDefault();
  });
}

const isSupported =
  typeof WebAssembly === "object" && typeof DecompressionStream === "function" && "any" in AbortSignal;
if (isSupported) start();
