/**
 * All that the CPU plugin lacks and a TPU has, each known by the plugin's own words. Any other
 * refusal proves nothing either way. tests/runtime/attribution.test.ts reaches every entry.
 */
export const BACKEND_LIMITS = {
  "lu-decomposition": { lacks: "LU decomposition", refusal: /\bLuDecomposition\b/ },
};

export type BackendLimit = keyof typeof BACKEND_LIMITS;

export function limitNamedBy(refusal: string): BackendLimit | undefined {
  const names = Object.keys(BACKEND_LIMITS) as BackendLimit[];
  return names.find((name) => BACKEND_LIMITS[name].refusal.test(refusal));
}

export function describeLimit(name: BackendLimit): string {
  return `The CPU plugin has no ${BACKEND_LIMITS[name].lacks} (${name}).`;
}
