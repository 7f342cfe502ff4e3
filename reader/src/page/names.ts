// File names for what the page saves.

/** A name or path with `mark` in front of its extension. */
function marked(name: string, mark: string): string {
  const dot = name.lastIndexOf(".");
  return dot > name.lastIndexOf("/") + 1 ? name.slice(0, dot) + mark + name.slice(dot) : name + mark;
}

/** The name under which a damaged file is saved, so that it never passes for the whole one. */
export function damagedName(name: string): string {
  return marked(name, ".damaged");
}

/** Adds `name` to `taken`, with a number in it if it is there already, and returns what it has added. */
export function claim(name: string, taken: Set<string>): string {
  let free = name;
  for (let number = 2; taken.has(free); number++) free = marked(name, ` (${number})`);
  taken.add(free);
  return free;
}
