import type { Computation, Instruction, Shape } from "./hlo.js";

const HBM_SPACE = 0;

/** By XLA's PrimitiveType. The others that hold data are booleans and the narrowest numbers. */
const ELEMENT_BYTES = new Map([
  ...[3, 7, 10, 16].map((type) => [type, 2] as const), // s16, u16, f16, bf16
  ...[4, 8, 11].map((type) => [type, 4] as const), // s32, u32, f32
  ...[5, 9, 12, 15].map((type) => [type, 8] as const), // s64, u64, f64, c64
  [18, 16], // c128
]);

const VIEWS = new Set(["bitcast", "get-tuple-element", "tuple", "while", "opt-barrier"]);

/** Its result is its operands' memory. An asynchronous op's result belongs to its `-done` half. */
export function isView({ opcode }: Instruction): boolean {
  return VIEWS.has(opcode) || opcode.endsWith("-start");
}

function product(sizes: number[]): number {
  return sizes.reduce((total, size) => total * size, 1);
}

function sumOverArrays(shape: Shape, measure: (array: Shape) => number): number {
  if (shape.tupleShapes.length === 0) return measure(shape);
  return shape.tupleShapes.reduce((total, part) => total + sumOverArrays(part, measure), 0);
}

function elementBytes(array: Shape): number {
  return ELEMENT_BYTES.get(array.elementType) ?? 1;
}

export function dataBytes(shape: Shape): number {
  return sumOverArrays(shape, (array) => product(array.dimensions) * elementBytes(array));
}

/** A TPU rounds the innermost dimensions of an array up to whole tiles, often of 8 by 128. */
function hbmPadding(array: Shape): number {
  if (array.layout?.memorySpace !== HBM_SPACE) return 0;
  const sizes = array.layout.minorToMajor.map((axis) => array.dimensions[axis] ?? 1);
  const tile = array.layout.tiles[0]?.dimensions.toReversed() ?? [];
  const rounded = tile.map((step, axis) => Math.ceil((sizes[axis] ?? 1) / step) * step);
  const padded = product([...rounded, ...sizes.slice(tile.length)]);
  return padded * elementBytes(array) - dataBytes(array);
}

/** For each instruction, the last step at which its result is needed, itself or through a view. */
function lastUses({ instructions, rootId }: Computation): Map<number, number> {
  const last = new Map([[rootId, instructions.length]]);
  for (const [step, instruction] of [...instructions.entries()].reverse()) {
    const own = last.get(instruction.id) ?? step;
    last.set(instruction.id, own);
    for (const operand of instruction.operandIds) {
      last.set(operand, Math.max(last.get(operand) ?? 0, isView(instruction) ? own : step));
    }
  }
  return last;
}

/** The most HBM that tile padding takes at any one step. Arrays inside loops are not counted. */
export function peakPaddingBytes(entry: Computation): number {
  const last = lastUses(entry);
  const changes = new Map<number, number>();
  const change = (step: number, bytes: number): void => {
    changes.set(step, (changes.get(step) ?? 0) + bytes);
  };
  for (const [step, instruction] of entry.instructions.entries()) {
    if (isView(instruction)) continue;
    const bytes = sumOverArrays(instruction.shape, hbmPadding);
    const permanent = ["parameter", "constant"].includes(instruction.opcode);
    change(permanent ? 0 : step, bytes);
    if (!permanent) change((last.get(instruction.id) ?? step) + 1, -bytes);
  }
  let live = 0;
  let peak = 0;
  for (const step of entry.instructions.keys()) {
    live += changes.get(step) ?? 0;
    peak = Math.max(peak, live);
  }
  return peak;
}
