// Words for the errors of the `cpu` backend that a TPU would not have raised.
import type { BridgeFacts } from "../protocol/facts.js";
import { describeLimit, limitNamedBy } from "./backend-limits.js";

export type BridgeTrouble = Partial<
  Record<"rewriter" | "kernel" | "limit" | "crash" | "refusal", string>
>;

export function describeBridgeTrouble(bridge: BridgeFacts): BridgeTrouble {
  const { rewriterBroke, untranslatable, pluginRefused, pluginCrashed } = bridge;
  const limit = limitNamedBy(pluginRefused ?? "");
  return {
    rewriter: rewriterBroke && `Our rewriter broke: ${rewriterBroke}`,
    kernel:
      untranslatable &&
      `A kernel uses ${untranslatable}, which we cannot run on a CPU (mosaic-kernel).`,
    limit: limit && describeLimit(limit),
    crash: pluginCrashed ? "OpenXLA's CPU plugin crashed in its own code." : undefined,
    refusal: limit ? undefined : pluginRefused && `OpenXLA's CPU plugin refused: ${pluginRefused}`,
  };
}
