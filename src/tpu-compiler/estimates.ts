import type { CompilerEstimates } from "../protocol/performance.js";
import type { Chip } from "./chips.js";
import { type Computation, decodeProgram, type Instruction, type Program } from "./hlo.js";
import { dataBytes, isView, peakPaddingBytes } from "./memory.js";

/** An op that moves less than this spends longer starting than working. */
const SMALL_OP_BYTES = 32 * 1024;
const COSTLIEST_SHOWN = 10;
const CONTROL_FLOW = new Set(["while", "conditional", "call"]);

/** What the addon reads from libtpu's executable. */
export interface Executable {
  compileMs: number;
  argumentBytes: number;
  temporaryBytes: number;
  peakBytes: number;
  costs: Record<string, number>;
  optimizedProgram: Uint8Array;
}

/** The entry and the bodies of its loops and branches, but not the insides of fusions. */
function executedComputations({ entry, computations }: Program): Computation[] {
  const found = new Set([entry]);
  for (const { instructions } of found) {
    const callers = instructions.filter(({ opcode }) => CONTROL_FLOW.has(opcode));
    for (const id of callers.flatMap((caller) => caller.calledComputationIds)) {
      const callee = computations.get(id);
      if (callee) found.add(callee);
    }
  }
  return [...found];
}

/** Asynchronous copies run beside other ops, so they are not serial. */
function isSerialWork(instruction: Instruction): boolean {
  const { opcode } = instruction;
  if (opcode === "parameter" || opcode === "constant" || opcode.endsWith("-done")) return false;
  return !isView(instruction) && !CONTROL_FLOW.has(opcode);
}

function countSmallOps({ instructions }: Computation): number {
  const sizes = new Map(instructions.map(({ id, shape }) => [id, dataBytes(shape)]));
  const bytesMoved = ({ id, operandIds }: Instruction): number =>
    [id, ...operandIds].reduce((total, each) => total + (sizes.get(each) ?? 0), 0);
  return instructions.filter((op) => isSerialWork(op) && bytesMoved(op) < SMALL_OP_BYTES).length;
}

/** The PyTorch op behind it where the program has debug information, and the result's shape. */
function sourceOf({ opcode, metadata, shape }: Instruction): string {
  const { dimensions } = shape.tupleShapes.at(-1) ?? shape;
  return `${metadata?.opName || opcode} [${dimensions}]`;
}

function costliest(instructions: Instruction[]): CompilerEstimates["costliestFusions"] {
  return instructions
    .map((instruction) => ({
      name: instruction.name,
      source: sourceOf(instruction),
      cycles: Number(/"estimated_cycles":"(\d+)"/.exec(instruction.backendConfig)?.[1] ?? 0),
    }))
    .filter(({ cycles }) => cycles > 0 && Number.isSafeInteger(cycles))
    .sort((a, b) => b.cycles - a.cycles)
    .slice(0, COSTLIEST_SHOWN);
}

function roofline(flops: number, bytes: number, chip: Chip): CompilerEstimates["roofline"] {
  const { peakFlopsPerSecond, peakBytesPerSecond } = chip;
  const computeMs = (1000 * flops) / peakFlopsPerSecond;
  const memoryMs = (1000 * bytes) / peakBytesPerSecond;
  return {
    boundMs: Math.max(computeMs, memoryMs),
    limitedBy: computeMs > memoryMs ? "compute" : "memory",
    peakFlopsPerSecond,
    peakBytesPerSecond,
  };
}

export function estimate(executable: Executable, chip: Chip): CompilerEstimates {
  const { compileMs, argumentBytes, temporaryBytes, costs } = executable;
  const program = decodeProgram(executable.optimizedProgram);
  const executed = executedComputations(program);
  // libtpu leaves out a cost of zero, and gives a negative one where it has no estimate.
  const flops = Math.max(costs.flops ?? 0, 0);
  const bytesAccessed = Math.max(costs["bytes accessed"] ?? 0, 0);
  return {
    compileMs,
    argumentBytes,
    temporaryBytes,
    flops,
    bytesAccessed,
    paddingBytes: peakPaddingBytes(program.entry),
    smallSerialOps: executed.reduce((total, each) => total + countSmallOps(each), 0),
    costliestFusions: costliest(executed.flatMap(({ instructions }) => instructions)),
    roofline: roofline(flops, bytesAccessed, chip),
  };
}
