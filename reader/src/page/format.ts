// Sizes, dates and counts as people read them.

const UNITS = ["KiB", "MiB", "GiB", "TiB", "PiB"];
const numbers = new Intl.NumberFormat(undefined, { maximumFractionDigits: 1 });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function formatSize(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(bytes) / 10), UNITS.length);
  return power < 1 ? formatCount(bytes, "byte") : `${numbers.format(bytes / 1024 ** power)} ${UNITS[power - 1]}`;
}

export function formatDate(milliseconds: number): string {
  return dates.format(milliseconds);
}

export function formatCount(count: number, noun: string, plural = `${noun}s`): string {
  return `${numbers.format(count)} ${count === 1 ? noun : plural}`;
}
