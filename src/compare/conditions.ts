import type { Conditions } from "../protocol/conditions.js";
import type { InputSettings } from "../protocol/job.js";
import type { RunHeader } from "./snapshot.js";

export interface Difference {
  what: string;
  before: string;
  after: string;
}

type Setup = Pick<RunHeader, "backend" | "inputs" | "conditions">;

export function describeInputs({ seed, batch, length, file }: InputSettings): string {
  const parts = [`seed ${seed}`];
  if (batch !== undefined) parts.push(`batch ${batch}`);
  if (length !== undefined) parts.push(`length ${length}`);
  if (file) parts.push(`input file ${file.sha256.slice(0, 12)}`);
  return parts.join(", ");
}

export function describeMachine({ machine }: Conditions): string {
  return `${machine.cpu}, ${machine.cores} cores`;
}

/** Why two runs' verdicts cannot be compared, or nothing when they can. */
export function verdictObstacle(before: Setup, after: Setup): string | undefined {
  if (before.backend !== after.backend) {
    return `they ran on different backends (${before.backend} and ${after.backend})`;
  }
  if (!before.inputs || !after.inputs) return undefined;
  const [was, is] = [describeInputs(before.inputs), describeInputs(after.inputs)];
  return was === is ? undefined : `their input settings differ (${was}; against ${is})`;
}

function describeHardware(conditions: Conditions): string {
  return `${conditions.deviceCount} x ${conditions.deviceKind} on ${describeMachine(conditions)}`;
}

/** Timings also need like hardware. Versions may differ: their effect is what is measured. */
export function timingObstacle(before: Setup, after: Setup): string | undefined {
  const obstacle = verdictObstacle(before, after);
  if (obstacle) return obstacle;
  if (!before.conditions || !after.conditions) return "the hardware of one is not recorded";
  const [was, is] = [describeHardware(before.conditions), describeHardware(after.conditions)];
  return was === is ? undefined : `their hardware differs (${was}; against ${is})`;
}

function withHash({ version, sha256 }: { version: string; sha256?: string }): string {
  return sha256 ? `${version} (${sha256.slice(0, 8)})` : version;
}

/** A run's conditions as named lines of text. */
export function conditionLines(conditions: Conditions): Map<string, string> {
  const { packages, environment, verdictRule, machine } = conditions;
  const calibration = verdictRule.calibrated ? "calibrated" : "uncalibrated";
  return new Map([
    ["device", `${conditions.deviceCount} x ${conditions.deviceKind}`],
    ["machine", describeMachine(conditions)],
    ["system", machine.os],
    ["attention", conditions.attention],
    ["verdict rule", `version ${verdictRule.version}, ${calibration}`],
    ["tpucheck", withHash(conditions.harness)],
    ["Python", conditions.python],
    ["Node", conditions.node],
    ...Object.entries(packages).map(([name, identity]) => [name, withHash(identity)] as const),
    ...Object.entries(environment),
  ]);
}

export function conditionDifferences(before: Setup, after: Setup): Difference[] {
  if (!before.conditions || !after.conditions) return [];
  const [was, is] = [conditionLines(before.conditions), conditionLines(after.conditions)];
  return [...new Set([...was.keys(), ...is.keys()])]
    .map((what) => ({ what, before: was.get(what) ?? "absent", after: is.get(what) ?? "absent" }))
    .filter((difference) => difference.before !== difference.after);
}
