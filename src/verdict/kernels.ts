// What a model's own Pallas or Helion kernel is to be told.
import type { Completion } from "../protocol/facts.js";
import { PRECISIONS, type Precision } from "../protocol/vocabulary.js";

/** The relative error that a level's rounding can leave in a model. More is another fault. */
const MOST_ROUNDING: Record<Precision, number> = { medium: 3e-2, high: 3e-4, highest: 0 };

/** Why a mismatch is no more than a kernel's own precision, if it is. Either way it is no pass. */
export function coarseKernel({
  kernels = [],
  precision,
  judgement,
}: Completion): string | undefined {
  const { error = Number.POSITIVE_INFINITY, decidedBy } = judgement;
  // A limit of zero is that of a defect, such as a NaN.
  if (!decidedBy?.limit) return undefined;
  for (const level of PRECISIONS.slice(0, PRECISIONS.indexOf(precision))) {
    const kernel = kernels.find((each) => each.precision === level);
    if (kernel && error <= MOST_ROUNDING[level]) {
      return `The precision of the kernel ${kernel.name} stops at ${level}: its products ignore torch's setting. In Pallas, give them precision=jax.lax.Precision.HIGHEST. ${judgement.message}`;
    }
  }
  return undefined;
}

export const MISALIGNED =
  "A kernel's block is misaligned: its last two sizes must be multiples of 8 and 128, or the array's own";

/** Puts what the TPU compiler's refusal means before its own words. */
export function inPlainWords(refusal: string): string {
  if (/memory space vmem|VmemOom|space=vmem|[Ss]coped vmem/.test(refusal))
    return `A kernel's blocks and scratch overflow the chip's fast memory (VMEM): make them smaller. ${refusal}`;
  if (/Mosaic/.test(refusal) && /align|multiple of|divisible/i.test(refusal))
    return `A kernel's block or slice is misaligned: tiles are 8 by 128. ${refusal}`;
  return refusal;
}
