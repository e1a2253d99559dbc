import { closest, distance } from "fastest-levenshtein";

/** A clause to append to a message, or nothing when no name is close. */
export function suggestion(typed: string, names: string[], prefix = ""): string {
  if (names.length === 0) return "";
  const nearest = closest(typed, names);
  const close = distance(typed, nearest) <= Math.max(2, typed.length / 3);
  return close ? `; did you mean ${prefix}${nearest}?` : "";
}
