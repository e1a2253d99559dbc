import type { JSX } from "preact";
import type { Reason, TpuTarget } from "../../src/protocol/vocabulary.js";
import type { CoverageRow } from "../../src/publish/page-data.js";
import { Choice, distinct, Search } from "../shared/filters.js";
import { STATUSES } from "../shared/parts.js";
import { hrefTo, type Params } from "../shared/url.js";
import { usesOf } from "./operators.js";
import { page } from "./page.js";

export const FILTERS = [
  "status",
  "mode",
  "precision",
  "reason",
  "change",
  "label",
  "fits",
  "stage",
  "fix",
  "op",
];

export const CELLS = page.cells.map((id, index) => {
  const [workload, variant, mode, precision] = id.split("/");
  return { id, index, mode, precision, group: `${workload}/${variant}` };
});

const OPTIONS = {
  reason: distinct(page.rows.flatMap((row) => [row.reason, ...Object.keys(row.reasons ?? {})])),
  change: distinct(page.rows.map((row) => row.change)),
  label: distinct(page.rows.flatMap((row) => row.labels)),
  fits: page.totals.tpuCompile.flatMap(({ target }) => [target, `not ${target}`]),
};

/** A link names its cause, whose place in the list changes from night to night. */
function positionOfFix(fix: string): number {
  return /^\d+$/.test(fix) ? Number(fix) : page.fixNext.findIndex(({ title }) => title === fix);
}

/** With a mode or precision chosen, the status and the reason must hold in one of those cells. */
function byCells({ status, reason, mode, precision }: Params): (row: CoverageRow) => boolean {
  const withReason = (row: CoverageRow): number[] | undefined => row.reasons?.[reason as Reason];
  if (!mode && !precision)
    return (row) => (status ?? row.status) === row.status && (!reason || Boolean(withReason(row)));
  const chosen = CELLS.filter(
    (cell) => (mode ?? cell.mode) === cell.mode && (precision ?? cell.precision) === cell.precision,
  );
  return (row) =>
    chosen.some(
      ({ index }) =>
        (!status || row.cells[index] === status[0]) &&
        (!reason || withReason(row)?.includes(index)),
    );
}

export function modelFilter(params: Params): (row: CoverageRow) => boolean | undefined {
  const { change, label, stage, fix, op, fits } = params;
  const hasCell = byCells(params);
  const cause = fix && positionOfFix(fix);
  const uses = usesOf(op).map((use) => page.operators.indexOf(use));
  const setsWithOperator = page.operatorSets.map((set) => uses.some((use) => set.includes(use)));
  const target = fits?.replace("not ", "") as TpuTarget;
  return (row) =>
    hasCell(row) &&
    (!change || row.change === change) &&
    (!stage || row.stage === stage) &&
    (!label || row.labels.includes(label)) &&
    (!fix || row.fixes?.includes(Number(cause))) &&
    (!op || setsWithOperator[row.operators ?? -1]) &&
    (!fits || row.targets?.[target] === (fits === target ? "pass" : "fail"));
}

export function Filters({ params }: { params: Params }): JSX.Element {
  const { modes, precisions } = page.run.settings;
  const { fix = "" } = params;
  const cause = fix && page.fixNext[positionOfFix(fix)]?.title;
  return (
    <div class="filters">
      <Search params={params} hint="Search" />
      <Choice label="Status" name="status" value={params.status} options={STATUSES} />
      <Choice label="in mode" name="mode" value={params.mode} options={modes} />
      <Choice label="at" name="precision" value={params.precision} options={precisions} />
      <Choice label="Reason" name="reason" value={params.reason} options={OPTIONS.reason} />
      <Choice label="Change" name="change" value={params.change} options={OPTIONS.change} />
      <Choice label="Label" name="label" value={params.label} options={OPTIONS.label} />
      <Choice label="Fits" name="fits" value={params.fits} options={OPTIONS.fits} />
      <Choice label="Stage" name="stage" value={params.stage} options={[]} />
      <Choice label="Cause" name="fix" value={fix} options={cause ? [[fix, cause]] : []} />
      <Choice label="Operator" name="op" value={params.op} options={[]} />
      {["q", ...FILTERS].some((name) => params[name]) && (
        <a href={hrefTo({ sort: params.sort })}>Clear filters</a>
      )}
    </div>
  );
}
