import { z } from "zod";

/** A line to change for a TPU. docs/port-from-cuda.md lists the kinds. */
export const Porting = z.object({
  file: z.string(),
  line: z.int(),
  kind: z.string(),
  message: z.string(),
  /** What to write in its place. */
  replacement: z.string().optional(),
});
export type Porting = z.infer<typeof Porting>;

/** What a run showed that went on past CUDA, stray tensors and missing operators. */
export const Survey = z.object({
  porting: z.array(Porting),
  missingOperators: z.array(z.string()),
});
export type Survey = z.infer<typeof Survey>;

/** These cost time on a TPU, and stop nothing. */
const ONLY_SLOW = ["host-sync", "data-dependent-shape"];

export function isOnlySlow({ kind }: Porting): boolean {
  return ONLY_SLOW.includes(kind);
}

/** In the order of the source, with the first of each kind on a line. */
export function portingList(entries: readonly Porting[]): Porting[] {
  const placeOf = ({ file, line, kind }: Porting): string => `${file}:${line} ${kind}`;
  const distinct = new Map(entries.toReversed().map((entry) => [placeOf(entry), entry]));
  return [...distinct.values()].sort(
    (a, b) => a.file.localeCompare(b.file) || a.line - b.line || a.kind.localeCompare(b.kind),
  );
}
