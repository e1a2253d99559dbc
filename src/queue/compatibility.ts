import { hashText } from "../lib/hash.js";
import type { Conditions } from "../protocol/conditions.js";

function describe(identity: { version: string; sha256?: string }): string {
  return identity.sha256 ? `${identity.version}+${identity.sha256.slice(0, 12)}` : identity.version;
}

/** What must agree before two machines' results may share a run. Their hosts may differ. */
function identity(conditions: Conditions): Map<string, string> {
  const parts: [string, string][] = [
    ["backend", conditions.backend],
    ["device", conditions.deviceKind],
    ["tpucheck", describe(conditions.harness)],
    ["verdict rule", String(conditions.verdictRule.version)],
    ...Object.entries(conditions.environment),
  ];
  for (const [name, installed] of Object.entries(conditions.packages)) {
    parts.push([name, describe(installed)]);
  }
  return new Map(parts.sort(([a], [b]) => (a < b ? -1 : 1)));
}

export function fingerprint(conditions: Conditions): string {
  return hashText(JSON.stringify([...identity(conditions)])).slice(0, 16);
}

/** For example `torch is 2.15.0, not 2.14.1`. Undefined when results may be mixed. */
export function incompatibility(wanted: Conditions, found: Conditions): string | undefined {
  const [before, now] = [identity(wanted), identity(found)];
  const differences = [...new Set([...before.keys(), ...now.keys()])]
    .filter((name) => before.get(name) !== now.get(name))
    .map((name) => `${name} is ${now.get(name) ?? "absent"}, not ${before.get(name) ?? "absent"}`);
  return differences.length > 0 ? differences.join("; ") : undefined;
}
