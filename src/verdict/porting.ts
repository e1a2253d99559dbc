// Evidence that a model would fail on any accelerator, and where.
import type { Diagnosis, RaisedException } from "../protocol/facts.js";
import type { Porting } from "../protocol/porting.js";
import { MISALIGNED } from "./kernels.js";

const NEEDS_CUDA =
  /NVIDIA driver|not compiled with CUDA|No CUDA GPUs|on a CUDA device but|Cannot initialize CUDA/;
/** PyTorch's own checks, which every accelerator shares. */
const CPU_ONLY =
  /device type tensor to numpy|should be a 1D CPU|device type for generator but found 'cpu'/;
const MIXED = /on the same device|not on the expected device/;

export interface PortingEvidence extends Pick<Porting, "kind" | "message"> {
  site: RaisedException["site"];
}

function evidence(kind: string, lead: string, { chain, site }: RaisedException): PortingEvidence {
  return { kind, message: `${lead}. ${chain.at(-1)}`, site };
}

/** The words of an error, without the name of the device on which it arose. */
function anywhere({ chain }: RaisedException): string | undefined {
  return chain.at(-1)?.replace(/(tpu|meta)(:\d+)?|, index=\d+/gi, "");
}

export function portingEvidence(
  exception: RaisedException,
  { eager, refused, onMeta }: Partial<Diagnosis> = {},
): PortingEvidence | undefined {
  const raised = eager ?? exception;
  const words = raised.chain.join("\n");
  if (
    NEEDS_CUDA.test(words) ||
    (/AssertionError/.test(words) && /cuda/.test(raised.site?.code ?? ""))
  ) {
    return evidence("cuda", "The model needs CUDA", raised);
  }
  if (raised.cudaPackage)
    return evidence("cuda-package", `${raised.cudaPackage} exists only for CUDA`, raised);
  if (/last two dimensions of your block shape/.test(words))
    return evidence("kernel", MISALIGNED, raised);
  if (raised.kernelLibrary)
    return evidence("kernel", `${raised.kernelLibrary} cannot build a kernel for a TPU`, raised);
  if (refused?.why === "cpu-only") {
    return evidence("cpu-only", `${refused.op} has a kernel for the CPU alone`, raised);
  }
  if (CPU_ONLY.test(words)) return evidence("cpu-only", "This works only on the CPU", raised);

  const [here, there] = [eager?.site, onMeta?.site];
  const sameLine = here !== undefined && here.file === there?.file && here.line === there.line;
  if (refused || (sameLine && MIXED.test(onMeta?.chain.join() ?? ""))) {
    const lead =
      "A tensor on the CPU meets one on the device; Module.to moves only parameters and buffers";
    return evidence("mixed-devices", lead, raised);
  }
  if (sameLine && onMeta && anywhere(raised) === anywhere(onMeta)) {
    return evidence("cpu-only", "This fails on PyTorch's own meta device too", raised);
  }
  return undefined;
}
