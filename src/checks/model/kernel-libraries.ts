import type { Machine } from "../../machine/machine.js";

const MISSING = /No module named '(jax|helion)'|JAX\/Pallas is not available/;

/** jax and Helion are installed only once some work has failed for the lack of them. */
export async function withKernelLibraries<T>(
  { toolchain }: Machine,
  work: (libraries?: string) => Promise<T>,
  verdictsOf: (outcome: T) => { message?: string }[],
): Promise<T> {
  const outcome = await work();
  const lacksThem = verdictsOf(outcome).some(({ message = "" }) => MISSING.test(message));
  return lacksThem ? work(await toolchain.kernelLibraries()) : outcome;
}
