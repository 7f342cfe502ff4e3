// Errors that are worded for the user.

import type { Problem } from "../protocol.ts";

export class Failure extends Error {
  constructor(readonly problem: Problem) {
    super(problem.message);
  }
}

/** The user has cancelled the work, or has locked the volume. That needs no message. */
export function isCancellation(error: unknown): boolean {
  return error instanceof DOMException && error.name === "AbortError";
}

export function problemOf(error: unknown): Problem {
  if (error instanceof Failure) return error.problem;
  if (error instanceof DOMException && error.name === "QuotaExceededError") {
    return { message: "There is no room left on the disk.", hint: "Free some space, or save somewhere else." };
  }
  return {
    message: `The browser has reported an error: ${error instanceof Error ? error.message : String(error)}`,
    hint: "Your volume is unchanged. Try again, or use another browser.",
  };
}
