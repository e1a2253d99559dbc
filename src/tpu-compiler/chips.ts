import type { TpuTarget } from "../protocol/vocabulary.js";

const GIB = 2 ** 30;

/** One device, which on v7x is half a chip. */
export interface Chip {
  /** The smallest slice that libtpu describes. A program is compiled for one device of it. */
  topology: string;
  /** What the runtime leaves to programs, as libtpu 0.0.55 states when one does not fit. */
  hbmBytes: number;
  /** Dense bfloat16. */
  peakFlopsPerSecond: number;
  peakBytesPerSecond: number;
}

// Peaks for v6e and v7x: the table at https://docs.cloud.google.com/tpu/docs/tpu7x.
// For v5e: jax/_src/pallas/mosaic/tpu_info.py in https://github.com/jax-ml/jax.
export const CHIPS: Record<TpuTarget, Chip> = {
  v5e: {
    topology: "v5e:2x2",
    hbmBytes: Math.round(15.75 * GIB),
    peakFlopsPerSecond: 197e12,
    peakBytesPerSecond: 820e9,
  },
  v6e: {
    topology: "v6e:2x2",
    hbmBytes: Math.round(31.24 * GIB),
    peakFlopsPerSecond: 918e12,
    peakBytesPerSecond: 1638e9,
  },
  v7x: {
    topology: "tpu7x:2x2x1",
    hbmBytes: Math.round(94.74 * GIB),
    peakFlopsPerSecond: 2307e12 / 2,
    peakBytesPerSecond: 7380e9 / 2,
  },
};
