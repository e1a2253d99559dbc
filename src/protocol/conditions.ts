import { z } from "zod";
import { Attention, Backend, Precision } from "./vocabulary.js";

export const Canary = z.object({
  /** Relative RMS error of one small product at each level, beside the error it should have. */
  products: z.array(z.object({ precision: Precision, error: z.number(), expected: z.number() })),
  /** Error of exp, tanh, erf and the like on the device. The yardstick injects as much. */
  functionErrors: z.record(z.string(), z.number()),
  /** Whether a matrix times a vector is rounded like any product, as on v7x. */
  roundsVectorProducts: z.boolean().optional(),
});
export type Canary = z.infer<typeof Canary>;

export const PackageIdentity = z.object({ version: z.string(), sha256: z.string().optional() });

/** Everything outside the model and its inputs that can change a result. */
export const Conditions = z.object({
  backend: Backend,
  deviceCount: z.int().positive(),
  deviceKind: z.string(),
  /** The run's setting. A machine offers `default`, and can do either. */
  attention: Attention,
  harness: z.object({ version: z.string(), sha256: z.string() }),
  node: z.string(),
  python: z.string(),
  packages: z.record(z.string(), PackageIdentity),
  /** The variables that the user set, of those that change what PyTorch, TorchTPU or XLA do. */
  environment: z.record(z.string(), z.string()),
  machine: z.object({ cpu: z.string(), cores: z.int(), memoryBytes: z.number(), os: z.string() }),
  verdictRule: z.object({ version: z.int(), calibrated: z.boolean() }),
  canary: Canary,
});
export type Conditions = z.infer<typeof Conditions>;

/** Nightly builds share a version number, so the hash of TorchTPU's files goes with it. */
export function buildOf({ packages }: Conditions): string | undefined {
  const { version, sha256 } = packages["torch-tpu"] ?? {};
  return sha256 ? `${version} (${sha256.slice(0, 8)})` : version;
}
