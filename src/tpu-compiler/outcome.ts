import { z } from "zod";
import type { CompilerEnd } from "../protocol/facts.js";
import { CompilerEstimates, type TpuCompile } from "../protocol/performance.js";
import { attribute } from "../verdict/attribute.js";

/** What the compiler's process leaves behind. */
export const ChildReply = z.union([
  z.object({ kind: z.literal("compiled"), hbmBytes: z.number(), estimates: CompilerEstimates }),
  z.object({ kind: z.enum(["refused", "harness"]), message: z.string() }),
]);
export type ChildReply = z.infer<typeof ChildReply>;

export type Outcome = Pick<TpuCompile, "status" | "reason" | "message" | "hbmBytes" | "estimates">;

const MESSAGE_LENGTH = 2000;

function bytesNeeded(message: string): number | undefined {
  const [, amount, unit] = /(\d+(?:\.\d+)?)([KMGTP])\b/.exec(message) ?? [];
  return unit ? Math.round(Number(amount) * 1024 ** ("KMGTP".indexOf(unit) + 1)) : undefined;
}

export function outcomeOfEnd(incident: CompilerEnd["incident"]): Outcome {
  const { status, reason, message = "" } = attribute({ kind: "compiler", incident });
  const hbmBytes = reason === "too-large" ? bytesNeeded(message) : undefined;
  return { status, reason, message: message.trim().slice(0, MESSAGE_LENGTH), hbmBytes };
}
