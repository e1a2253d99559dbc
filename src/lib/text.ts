/** Colour codes, whole or cut short. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are what it removes
const ESCAPE_SEQUENCES = /\u001b(\[[0-9;?]*[A-Za-z]?)?/g;
/** Control characters but tab and newline, unpaired surrogates, and direction overrides. */
const UNPRINTABLE = /(?![\t\n])[\p{Cc}\p{Cs}\u202a-\u202e\u2066-\u2069\ufffe\uffff]/gu;

/** Text that is safe for a terminal and legal in XML, cut to `maxLength`. */
export function printable(text: string, maxLength = Number.POSITIVE_INFINITY): string {
  const cut = text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text;
  return cut.replace(ESCAPE_SEQUENCES, "").replace(UNPRINTABLE, "");
}

export function oneLine(text: string, maxLength?: number): string {
  return printable(text.replace(/\s+/g, " ").trim(), maxLength);
}

/** A URL may hold a password, or a token in its query. */
export function withoutCredentials(text: string): string {
  return text.replace(/\/\/[^/@\s]*@/g, "//").replace(/(?<=:\/\/\S*)\?\S*/g, "");
}

export function plainPath(path: string): string {
  return path.replace(/^(\.\/)+/, "").replace(/\/+$/, "");
}

const COUNT = new Intl.NumberFormat("en-US");

export function formatCount(count: number): string {
  return COUNT.format(count);
}

export function plural(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** What is stored, since JSON has no infinity, for a NaN, another shape or a missing tensor. */
const PLACEHOLDERS = [Number.MAX_VALUE, 1e30, Math.fround(1e30)];

/** JSON turns a number that is not finite into null. */
export function formatError(error: number | null | undefined): string {
  if (error === undefined || error === null) return "–";
  if (PLACEHOLDERS.includes(error)) return "beyond measure";
  return error === 0 ? "0" : error.toExponential(1);
}

/** Only all is 100% and only none is 0%. */
export function formatShare(part: number, whole: number): string {
  if (whole === 0) return "–";
  if (part === 0 || part === whole) return part === 0 ? "0%" : "100%";
  const percent = Math.min(99.9, (100 * part) / whole);
  if (percent < 0.1) return "under 0.1%";
  return `${Number(percent.toFixed(1))}%`;
}

export function threeDigits(value: number): string {
  return COUNT.format(Number(value.toPrecision(3)));
}

/** Fewer digits to store, unless rounding them again for display could then go the other way. */
export function shortened(value: number): number {
  const short = value.toExponential(3);
  return /50*e/.test(short) ? value : Number(short);
}

export function formatMs(ms: number): string {
  return Number(ms.toPrecision(3)) >= 1000
    ? `${threeDigits(ms / 1000)} s`
    : `${threeDigits(ms)} ms`;
}

export function formatUnits(value: number, unit: string): string {
  const prefixes = ["", "k", "M", "G", "T", "P"];
  const power = Math.min(5, Math.floor(Math.log10(Math.max(1, Number(value.toPrecision(3)))) / 3));
  return `${threeDigits(value / 1000 ** power)} ${prefixes[power]}${unit}`.trim();
}

/** The first `limit` lines, and a count of the rest. */
export function firstLines(lines: readonly string[], limit: number): string[] {
  if (lines.length <= limit) return [...lines];
  return [...lines.slice(0, limit), `… and ${formatCount(lines.length - limit)} more`];
}
