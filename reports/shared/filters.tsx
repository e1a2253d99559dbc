import type { JSX } from "preact";
import { type Params, setParams } from "./url.js";

export function Search({ params, hint }: { params: Params; hint: string }): JSX.Element {
  return (
    <input
      type="search"
      aria-label="Search"
      aria-keyshortcuts="/"
      placeholder={`${hint}  ( / )`}
      value={params.q ?? ""}
      onInput={(event) => setParams({ q: event.currentTarget.value })}
    />
  );
}

interface ChoiceProps {
  label: string;
  /** The URL parameter that it sets. */
  name: string;
  value: string | undefined;
  options: readonly (string | readonly [value: string, text: string])[];
  /** Parameters to set with it. */
  beside?: Params;
  /** There is no "any". */
  required?: boolean;
}

export function Choice({
  label,
  name,
  value = "",
  options,
  beside,
  required,
}: ChoiceProps): JSX.Element | null {
  const pairs = options.map((option) => (typeof option === "string" ? [option, option] : option));
  // A link from another report may ask for a value that this run lacks: show it, so it can be undone.
  if (value && !pairs.some(([each]) => each === value)) pairs.push([value, value]);
  if (pairs.length === 0) return null;
  return (
    <span class="choice">
      <label for={`choose-${name}`}>{label}</label>
      <select
        id={`choose-${name}`}
        value={value}
        onChange={(event) => setParams({ ...beside, [name]: event.currentTarget.value })}
      >
        {!required && <option value="">any</option>}
        {pairs.map(([each, text]) => (
          <option key={each} value={each}>
            {text}
          </option>
        ))}
      </select>
    </span>
  );
}

export function distinct<T>(values: readonly (T | undefined)[]): T[] {
  return [...new Set(values)].filter((value) => value !== undefined).sort();
}

/** Tests lower-case text for every word of a query. */
export function matcher(query = ""): (text: string) => boolean {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.includes(word));
}
