import type { z } from "zod";
import { TpuCompile } from "../protocol/performance.js";

export const Outcome = TpuCompile.pick({
  status: true,
  reason: true,
  message: true,
  hbmBytes: true,
  estimates: true,
});
export type Outcome = z.infer<typeof Outcome>;

const MESSAGE_LENGTH = 2000;

/** Not an answer about the model: we could not ask. */
export function ourFault(message: string, reason = "environment"): Outcome {
  return { status: "error", reason, message: message.slice(0, MESSAGE_LENGTH) };
}

function bytesNeeded(message: string): number | undefined {
  const [, amount, unit] = /(\d+(?:\.\d+)?)([KMGTP])\b/.exec(message) ?? [];
  return unit ? Math.round(Number(amount) * 1024 ** ("KMGTP".indexOf(unit) + 1)) : undefined;
}

export function outcomeOfRefusal(refusal: string): Outcome {
  const message = refusal.trim().slice(0, MESSAGE_LENGTH);
  if (/Failed to parse using StableHLO|Failed to deserialize StableHLO/i.test(refusal)) {
    return ourFault(`libtpu cannot read the program: ${message}`);
  }
  // Running out of VMEM is a failure to compile, which a chip with more HBM would not cure.
  if (/HbmOom|memory space hbm|would exceed memory.*space=hbm/is.test(refusal)) {
    return { status: "fail", reason: "too-large", message, hbmBytes: bytesNeeded(refusal) };
  }
  return { status: "fail", reason: "compile-error", message };
}
