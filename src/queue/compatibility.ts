import { createHash } from "node:crypto";
import type { Conditions } from "../protocol/conditions.js";

function describe(identity: { version: string; sha256?: string }): string {
  return identity.sha256 ? `${identity.version}+${identity.sha256.slice(0, 12)}` : identity.version;
}

/** What must agree before two machines' results may share a run. Their hosts may differ. */
function identity(conditions: Conditions): Map<string, string> {
  const facts: [string, string][] = [
    ["backend", conditions.backend],
    ["device", conditions.deviceKind],
    ["attention", conditions.attention],
    ["tpucheck", describe(conditions.harness)],
    ["verdict rule", String(conditions.verdictRule.version)],
    ...Object.entries(conditions.environment),
  ];
  for (const [name, installed] of Object.entries(conditions.packages)) {
    facts.push([name, describe(installed)]);
  }
  return new Map(facts.sort(([a], [b]) => (a < b ? -1 : 1)));
}

export function fingerprint(conditions: Conditions): string {
  const facts = JSON.stringify([...identity(conditions)]);
  return createHash("sha256").update(facts).digest("hex").slice(0, 16);
}

/** For example `torch is 2.15.0, not 2.14.1`. Undefined when results may be mixed. */
export function incompatibility(wanted: Conditions, found: Conditions): string | undefined {
  const [before, now] = [identity(wanted), identity(found)];
  const differences = [...new Set([...before.keys(), ...now.keys()])]
    .filter((name) => before.get(name) !== now.get(name))
    .map((name) => `${name} is ${now.get(name) ?? "absent"}, not ${before.get(name) ?? "absent"}`);
  return differences.length > 0 ? differences.join("; ") : undefined;
}
