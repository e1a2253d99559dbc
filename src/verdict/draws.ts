// A backward pass that draws other numbers than its forward pass did gives another model's gradients.
import type { Judgement, UnrepeatedDraw } from "../protocol/facts.js";
import { FROM_BACKWARD } from "../protocol/statistics.js";

export const UNREPEATED: Record<UnrepeatedDraw["rewound"], string> = {
  both: "draws other numbers from the same state of its generator",
  "by-checkpoint":
    "draws other numbers when torch.utils.checkpoint computes it again, since the device's generator is not put back",
  "cpu-only":
    "draws other numbers when it is computed again, since the model puts back only the CPU's generator",
};

/** The draw, if it can be the cause of this judgement. */
export function drawBehind(
  { reason, decidedBy }: Judgement,
  draw?: UnrepeatedDraw | null,
): UnrepeatedDraw | undefined {
  if (!draw || reason !== "mismatch") return undefined;
  return draw.rewound === "both" || FROM_BACKWARD.test(decidedBy?.output ?? "") ? draw : undefined;
}
