import type { Measurement } from "../protocol/statistics.js";
import type { Backend } from "../protocol/vocabulary.js";

export interface Profile {
  /** Raised whenever a constant or a measure changes, so that `diff` can say so. */
  version: number;
  /** The first version whose stored measurements `limitFor` reads as that version did. */
  limitsSince: number;
  calibrated: boolean;
  /** How many times the yardstick's error is still right. */
  factor: number;
  /** About eight float32 roundings, relative to the output's size. */
  floor: number;
  /** The most error in exp, tanh and the like that the yardstick will imitate. */
  functionErrorCap: number;
}

const CPU: Profile = {
  version: 3,
  limitsSince: 2,
  calibrated: true,
  factor: 4,
  floor: 1e-6,
  functionErrorCap: 1e-4,
};

/** docs/verdict.md gives the calibration. No TPU has been measured. */
export const PROFILES: Record<Backend, Profile> = { cpu: CPU, tpu: { ...CPU, calibrated: false } };

export function limitFor(measurement: Measurement, backend: Backend): number {
  const { factor, floor } = PROFILES[backend];
  const { yardstick, float32, floorScale, elements } = measurement;
  // Over a handful of elements, an honest error is far from its average now and then.
  const chance = 1 + 3 / Math.max(1, elements);
  return factor * chance * Math.max(yardstick, float32) + floor * floorScale;
}

/**
 * The relative errors that TorchTPU's own operator tests allow on hardware, in float32. The `cpu`
 * backend's functions are far more exact, so precision advice adds these.
 */
export const TPU_FUNCTION_ERRORS = {
  exp: 5e-6,
  log: 8e-5,
  sigmoid: 3e-5,
  tanh: 5e-5,
  lgamma: 1e-2,
};

/** Errors below one float32 rounding are no larger than those of PyTorch's own CPU functions. */
export function injectedFunctionErrors(
  measured: Record<string, number>,
  backend: Backend,
): Record<string, number> {
  const cap = PROFILES[backend].functionErrorCap;
  const notable = Object.entries(measured).filter(([, error]) => error > 2 ** -23);
  return Object.fromEntries(notable.map(([name, error]) => [name, Math.min(error, cap)]));
}
