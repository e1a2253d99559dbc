import { z } from "zod";

export const MEASURES = [
  "rms",
  "centred",
  "max",
  "rows",
  "channels",
  "median",
  "scale",
  "fill",
  "ties",
  "candidates",
  "values",
] as const;

/** One way to size an output's error, relative to the reference's own size. */
export const Measurement = z.object({
  measure: z.enum(MEASURES),
  value: z.number(),
  /** The same measure of the yardstick, at its largest over the seeded perturbations. */
  yardstick: z.number(),
  float32: z.number(),
  /** What float32 rounding is relative to, as a multiple of this measure's denominator. */
  floorScale: z.number(),
  /** The value that an all-zero output would get. */
  zeroValue: z.number(),
  /** How many independent parts the error has. */
  elements: z.number(),
});
export type Measurement = z.infer<typeof Measurement>;

/** Faults that need no limit to be judged. */
export const DEFECTS = [
  "missing",
  "shape",
  "dtype",
  "non-finite",
  "exact",
  "zeros",
  "draws",
] as const;

/** What the names of tensors start with, after those of the first call. */
export const LATER_CALL = /^(second|third|step\d+):/;

/** The names of gradients, and of the plain steps that `train` takes along them. */
export const FROM_BACKWARD = /^(\w+:)?(gradient|update):/;

/** The names of weights after an optimiser's last step. */
export const UPDATED = /^(step\d+:)?updated:/;

/** All that the verdict reads about one output, so that a stored run can be judged again. */
export const OutputStatistics = z.object({
  name: z.string(),
  dtype: z.string(),
  shape: z.array(z.int()),
  /** `noise`: zero in exact arithmetic, so only rounding is left. `exact`: integers, booleans. */
  kind: z.enum(["signal", "noise", "exact"]),
  defect: z.object({ kind: z.enum(DEFECTS), count: z.number(), detail: z.string() }).optional(),
  measurements: z.array(Measurement),
  /** Of an operator: the worst value, its inputs, and what it should have been. */
  example: z.string().optional(),
  cosine: z.number().optional(),
  /** Positions that the model does not define: PyTorch's own runs disagree there. */
  masked: z.object({ elements: z.number(), error: z.number().nullable() }).optional(),
  /** The share of elements that hang on a near tie, and are judged apart. */
  tiedShare: z.number().optional(),
  /** The share whose candidates could not be listed, and which are held only loosely. */
  looseShare: z.number().optional(),
});
export type OutputStatistics = z.infer<typeof OutputStatistics>;
