import { groupBy } from "../lib/group.js";
import { firstLines, formatCount, oneLine, plural } from "../lib/text.js";
import { isBlocked } from "../protocol/cells.js";
import { byKind, countSubjects } from "../protocol/operators.js";
import {
  type CellChange,
  type Comparison,
  compareRuns,
  hasVerdict,
  type ModelChange,
} from "./compare.js";
import { describeComparison, listCells } from "./describe.js";
import type { CellSnapshot, ModelSnapshot, RunSnapshot } from "./snapshot.js";

export interface GateResult {
  exitCode: 0 | 1 | 3;
  lines: string[];
}

const MAX_LINES = 20;

function failsGate(cell: CellSnapshot | undefined): boolean {
  return cell?.status === "fail" && !cell.known;
}

/** A known failure must not hide a cell of the same model that could not be judged. */
function isUnjudged(model: ModelSnapshot): boolean {
  if (model.status === "error" || model.status === "skip") return true;
  return model.cells.some((cell) => cell.status === "error" || isBlocked(cell));
}

/** The end of the last line. A cell that does not apply to its model leaves nothing unchecked. */
function unchecked(run: RunSnapshot): string {
  const cells = run.models
    .flatMap((model) => model.cells)
    .filter((cell) => !hasVerdict(cell) && cell.reason !== "not-applicable");
  const counts = groupBy(cells, (cell) => cell.reason ?? "").map((group) => {
    const { reason, status } = group[0];
    return `${formatCount(group.length)} ${reason === "backend-limit" ? `blocked by ${reason}` : (reason ?? status)}`;
  });
  return cells.length > 0
    ? ` Not checked: ${plural(cells.length, "cell")} (${counts.join(", ")}).`
    : "";
}

function cellNotes(
  run: RunSnapshot,
  label: string,
  selects: (cell: CellSnapshot) => boolean | undefined,
): string[] {
  const lines = run.models.flatMap((model) => {
    const cells = model.cells.filter(selects);
    return cells.length > 0 ? [`${label} ${oneLine(model.id)}: ${listCells(cells)}`] : [];
  });
  return firstLines(lines, MAX_LINES);
}

function expectationNotes(run: RunSnapshot): string[] {
  const stale = cellNotes(run, "UNEXPECTED PASS", (cell) => cell.known && cell.status === "pass");
  return [
    ...cellNotes(run, "KNOWN FAILURE", (cell) => cell.known && cell.status === "fail"),
    ...cellNotes(run, "FLAKY", (cell) => cell.flaky),
    ...stale,
    ...(stale.length > 0 ? ["`tpucheck known update` takes passing cells off the list."] : []),
  ];
}

/** For example `1 of 2 models, 0 of 3 operators`. */
function share(run: RunSnapshot, selects: (model: ModelSnapshot) => boolean): string {
  return byKind(run.models)
    .map(([noun, all]) => `${all.filter(selects).length} of ${plural(all.length, noun)}`)
    .join(", ");
}

function gateAlone(run: RunSnapshot): GateResult {
  const fails = (model: ModelSnapshot): boolean => model.cells.some(failsGate);
  if (run.models.some(fails)) return { exitCode: 1, lines: [`Failed: ${share(run, fails)}.`] };
  if (run.models.some(isUnjudged))
    return { exitCode: 3, lines: [`Could not judge ${share(run, isUnjudged)}.`] };
  if (run.models.length === 0) return { exitCode: 3, lines: ["Could not judge: no model ran."] };

  const known = run.models.filter((model) => model.status === "fail").length;
  const rest = known > 0 ? `; ${known} failed only as known` : "";
  const passed = share(run, (model) => model.status !== "fail");
  return { exitCode: 0, lines: [`Passed: ${passed}${rest}.`] };
}

/** Any failure that the baseline does not have, whatever it had in that place. */
function gotWorse(model: ModelChange): boolean {
  return model.cells.some((cell) => failsGate(cell.after) && cell.change !== "still-failing");
}

function wentUnchecked({ change, before, after }: CellChange): boolean {
  if (change === "missing") return before?.status === "pass";
  if (!after || hasVerdict(after)) return false;
  return before?.status === "pass" || after.status === "error" || isBlocked(after);
}

export function gateComparison(comparison: Comparison): GateResult {
  if (comparison.obstacle) {
    return { exitCode: 3, lines: [oneLine(`Cannot compare the runs: ${comparison.obstacle}.`)] };
  }
  const lines = describeComparison(comparison);
  const worse = comparison.models.filter(gotWorse);
  if (worse.length > 0) {
    const verdict = `Failed: ${countSubjects(worse)} regressed, or failed in a new way.`;
    return { exitCode: 1, lines: [...lines, verdict] };
  }
  const lost = comparison.models.flatMap((model) => model.cells.filter(wentUnchecked)).length;
  if (lost > 0) {
    const verdict = `Could not judge ${plural(lost, "cell")}, for a cause that the baseline does not excuse.`;
    return { exitCode: 3, lines: [...lines, verdict] };
  }
  return { exitCode: 0, lines: [...lines, "Passed: nothing got worse."] };
}

/** The verdict of `check`. The last line is the conclusion. */
export function gate(current: RunSnapshot, baseline?: RunSnapshot): GateResult {
  const result = baseline ? gateComparison(compareRuns(baseline, current)) : gateAlone(current);
  const slices = current.models.flatMap(({ id, slice }) =>
    slice ? oneLine(`SLICED ${id}: ${slice}`) : [],
  );
  const inPart = slices.length > 0 ? ` Only sliced: ${plural(slices.length, "model")}.` : "";
  const conclusion = `${result.lines.at(-1)}${inPart}${unchecked(current)}`;
  const notes = [...firstLines(slices, MAX_LINES), ...expectationNotes(current)];
  return { ...result, lines: [...notes, ...result.lines.with(-1, conclusion)] };
}
