// The form that takes a volume's secrets.

import type { Inspection, Secrets, Source, Unlocked } from "../protocol.ts";
import { instantiate, notice, onClick, onPick, part, showScreen } from "./dom.ts";
import { isCancellation, problemOf } from "./failure.ts";
import type { Session } from "./session.ts";

/**
 * Firefox's password manager holds on to whatever a password field had, and shows it to anyone even after a lock. So a
 * passphrase goes into a masked text field. But a keyboard on a screen could learn the words of such a field.
 */
const USES_PASSWORD_FIELDS = matchMedia("(pointer: coarse)").matches || !CSS.supports("-webkit-text-security: disc");

export interface UnlockEvents {
  onUnlocked(unlocked: Unlocked): void;
  /** The user has stopped a key derivation, which only ending the worker can do. */
  onCancel(): void;
  onLeave(): void;
}

/** Fails, with the screen unchanged, if nothing could open what has been chosen. */
export async function showUnlock(session: Session, events: UnlockEvents): Promise<void> {
  const { dir, hasLoneFiles } = session.choice;
  const source: Source = { dir, hasLoneFiles, header: null, keyName: null };
  const inspect = async (): Promise<Inspection> => (await session.call("inspect", { source })).value;
  let found = await inspect();
  // The folder may have only named keys.
  source.keyName = found.keyNames[0] ?? null;
  if (source.keyName !== null) found = await inspect();
  new UnlockForm(session, source, found, events);
}

class UnlockForm {
  private readonly form = showScreen("unlock") as HTMLFormElement;
  /** The files that have been added, each with the element that shows it. */
  private readonly added = new Map<HTMLElement, { role: "keyFiles" | "identities"; path: string }>();
  private usesRecoveryKey = false;

  constructor(
    private readonly session: Session,
    private source: Source,
    private found: Inspection,
    private readonly events: UnlockEvents,
  ) {
    const { form } = this;
    part(form, "volume").textContent = source.hasLoneFiles ? "single files" : source.dir;
    const keys = part<HTMLSelectElement>(form, "key-name");
    keys.append(...found.keyNames.map((name) => new Option(name ?? "The key without a name", name ?? "")));
    keys.value = source.keyName ?? "";
    keys.addEventListener("change", () => this.changeSource({ keyName: keys.value || null }));

    onPick(form, "key-file", (files) => this.addSecretFiles("keyFiles", "Key file", files));
    onPick(form, "identity", (files) => this.addSecretFiles("identities", "Identity", files));
    onPick(form, "header", ([file]) => file && this.changeSource({ header: session.add(file) }));
    onClick(form, "other-way", () => this.render(!this.usesRecoveryKey));
    part(form, "reveal").addEventListener("change", () => this.reveal());
    part(form, "recovery-key").addEventListener("keydown", (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      form.requestSubmit();
    });
    onClick(form, "cancel", events.onCancel);
    onClick(form, "leave", events.onLeave);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      void this.unlock();
    });
    this.addPassphraseField("Passphrase");
    this.render(found.obstacle !== null);
  }

  private get passphraseInputs(): HTMLInputElement[] {
    return [...part(this.form, "passphrases").querySelectorAll("input")];
  }

  private render(usesRecoveryKey: boolean): void {
    const { form, found, source } = this;
    this.usesRecoveryKey = usesRecoveryKey;
    const recoveryName = found.isGocryptfs ? "master key" : "recovery key";
    const notes = found.obstacle ? [found.obstacle, ...found.notes] : found.notes;
    part(form, "notes").replaceChildren(...notes.map((note) => notice("warning", note)));
    part(form, "errors").replaceChildren();
    part(form, "format").textContent = found.isGocryptfs ? "A gocryptfs volume" : "A Cryptfs volume";
    part(form, "recovery-label").textContent = found.isGocryptfs ? "Master key" : "Recovery key";
    part(form, "other-way").textContent = usesRecoveryKey ? "Use a passphrase or key" : `Use the ${recoveryName}`;
    part(form, "other-way").hidden = found.obstacle !== null;
    part(form, "keys").hidden = found.keyNames.length < 2 || source.header !== null;
    part(form, "slots").hidden = usesRecoveryKey;
    part(form, "recovery").hidden = !usesRecoveryKey;
    part(form, "key-file").hidden = !found.takesKeyFile;
    part(form, "identity").hidden = !found.takesIdentity;
    (usesRecoveryKey ? part(form, "recovery-key") : this.passphraseInputs[0])?.focus();
  }

  /** Turns to another header or key, unless that proves to be of no use. */
  private async changeSource(change: Partial<Source>): Promise<void> {
    const source = { ...this.source, ...change };
    try {
      this.found = (await this.session.call("inspect", { source })).value;
      this.source = source;
      const remove = (): void => void this.changeSource({ header: null });
      part(this.form, "added-header").replaceChildren(
        ...(source.header ? [chip(`Header: ${source.header}`, remove)] : []),
      );
      this.render(this.found.obstacle !== null);
    } catch (error) {
      this.report(error);
    }
  }

  private addSecretFiles(role: "keyFiles" | "identities", label: string, files: File[]): void {
    for (const file of files) {
      const shown = chip(`${label}: ${file.name}`, () => {
        this.added.delete(shown);
        shown.remove();
        this.resetPassphraseFields();
      });
      this.added.set(shown, { role, path: this.session.add(file) });
      part(this.form, "added").append(shown);
    }
    this.resetPassphraseFields();
    this.passphraseInputs[0]?.focus();
  }

  /** Other files may ask for other passphrases. */
  private resetPassphraseFields(): void {
    const typed = this.passphraseInputs[0]?.value ?? "";
    part(this.form, "passphrases").replaceChildren();
    this.addPassphraseField(this.added.size > 0 ? "Passphrase, if one is needed" : "Passphrase").value = typed;
  }

  private addPassphraseField(label: string): HTMLInputElement {
    const field = instantiate("passphrase");
    part(field, "label").textContent = label;
    part(this.form, "passphrases").append(field);
    this.reveal();
    return part<HTMLInputElement>(field, "input");
  }

  private reveal(): void {
    const { checked } = part<HTMLInputElement>(this.form, "reveal");
    for (const input of this.passphraseInputs) {
      input.classList.toggle("masked", !checked);
      if (USES_PASSWORD_FIELDS) input.type = checked ? "text" : "password";
    }
  }

  private secrets(): Secrets {
    const secrets: Secrets = { recoveryKey: null, passphrases: [], keyFiles: [], identities: [] };
    if (this.usesRecoveryKey) {
      return { ...secrets, recoveryKey: part<HTMLTextAreaElement>(this.form, "recovery-key").value };
    }
    for (const { role, path } of this.added.values()) secrets[role].push(path);
    return { ...secrets, passphrases: this.passphraseInputs.map((input) => input.value).filter(Boolean) };
  }

  private async unlock(): Promise<void> {
    const secrets = this.secrets();
    const stopProgress = this.showProgress();
    try {
      const { value } = await this.session.call("unlock", { source: this.source, secrets });
      this.events.onUnlocked(value);
    } catch (error) {
      stopProgress();
      this.report(error);
      const wanted = problemOf(error).wantedPassphrase;
      // Empty fields go, since the module takes the passphrases in order.
      for (const input of wanted ? this.passphraseInputs : []) if (!input.value) input.closest("label")?.remove();
      const input = wanted ? this.addPassphraseField(wanted) : this.passphraseInputs.at(-1);
      if (this.usesRecoveryKey) part(this.form, "recovery-key").focus();
      else input?.focus();
      // Nobody can correct what they cannot see. Selecting it would hand it to the clipboard of X11.
      if (input?.classList.contains("masked")) input.value = "";
    } finally {
      stopProgress();
    }
  }

  /** The bar follows the module's estimate, and slows down as it nears the end. Returns the function that ends it. */
  private showProgress(): () => void {
    const setBusy = (isBusy: boolean): void => {
      part<HTMLFieldSetElement>(this.form, "fields").disabled = isBusy;
      part(this.form, "busy").hidden = !isBusy;
    };
    const bar = part<HTMLProgressElement>(this.form, "progress");
    const began = performance.now();
    const expected = 300 + (this.usesRecoveryKey ? 0 : this.found.seconds * 1000);
    const timer = setInterval(() => {
      bar.value = Math.tanh((1.3 * (performance.now() - began)) / expected);
    }, 50);
    bar.value = 0;
    part(this.form, "errors").replaceChildren();
    setBusy(true);
    return () => {
      clearInterval(timer);
      setBusy(false);
    };
  }

  private report(error: unknown): void {
    if (!isCancellation(error)) part(this.form, "errors").replaceChildren(notice("error", problemOf(error)));
  }
}

function chip(text: string, remove: () => void): HTMLElement {
  const shown = instantiate("chip");
  part(shown, "text").textContent = text;
  part(shown, "remove").setAttribute("aria-label", `Remove ${text}`);
  onClick(shown, "remove", remove);
  return shown;
}
