import type { JSX } from "preact";
import { useEffect, useMemo, useRef } from "preact/hooks";
import { cellLabel } from "../../src/compare/describe.js";
import { formatUnits, threeDigits } from "../../src/lib/text.js";
import type { Status } from "../../src/protocol/vocabulary.js";
import type { CoverageRow } from "../../src/publish/page-data.js";
import { Choice, distinct, matcher, Search } from "../shared/filters.js";
import { Badge, Card, Labels, MARKS, STATUSES } from "../shared/parts.js";
import { type Column, List } from "../shared/table.js";
import { hrefTo, hrefWith, type Params } from "../shared/url.js";
import { page } from "./page.js";

const FILTERS = ["status", "reason", "change", "label", "stage", "fix", "mode", "precision"];
const GRAVITY: Record<Status, number> = { fail: 1, error: 2, skip: 3, pass: 4 };

const CELLS = page.cells.map((id, index) => {
  const [workload, variant, mode, precision] = id.split("/");
  return { id, index, mode, precision, group: `${workload}/${variant}` };
});
const GROUPS = [...new Set(CELLS.map((cell) => cell.group))];

function gravity(row: CoverageRow): number {
  return row.change === "regressed" ? 0 : GRAVITY[row.status];
}

const ENTRIES = page.rows
  .toSorted((a, b) => gravity(a) - gravity(b))
  .map((row) => ({
    row,
    text: [row.id, row.architecture, row.task, row.reason, row.message, row.blame]
      .join(" ")
      .toLowerCase(),
  }));

const OPTIONS = {
  reason: distinct(page.rows.map((row) => row.reason)),
  change: distinct(page.rows.map((row) => row.change)),
  label: distinct(page.rows.flatMap((row) => row.labels)),
};

/** With a mode or precision chosen, the status filter looks at those cells alone. */
function select(params: Params): CoverageRow[] {
  const { status, reason, change, label, stage, fix, mode, precision } = params;
  const matches = matcher(params.q);
  const cells = CELLS.filter(
    (cell) => (mode ?? cell.mode) === cell.mode && (precision ?? cell.precision) === cell.precision,
  );
  const hasStatus = (row: CoverageRow): boolean => {
    if (!status) return true;
    if (!mode && !precision) return row.status === status;
    return cells.some((cell) => row.cells[cell.index] === status[0]);
  };
  const selects = (row: CoverageRow): boolean | undefined =>
    hasStatus(row) &&
    (!reason || row.reason === reason) &&
    (!change || row.change === change) &&
    (!stage || row.stage === stage) &&
    (!label || row.labels.includes(label)) &&
    (!fix || row.fixes?.includes(Number(fix)));
  return ENTRIES.filter(({ row, text }) => selects(row) && matches(text)).map(({ row }) => row);
}

function ModeCells({ row, mode }: { row: CoverageRow; mode: string }): JSX.Element {
  const marks = CELLS.filter((cell) => cell.mode === mode).map((cell) => {
    const status = STATUSES.find((each) => each[0] === row.cells[cell.index]) ?? "error";
    return { status, title: `${cellLabel(cell.id)}: ${status}` };
  });
  return (
    <span
      class="marks"
      role="img"
      aria-label={marks.map((mark) => mark.title).join(", ")}
      style={{ "--columns": page.run.settings.precisions.length }}
    >
      {marks.map(({ status, title }) => (
        <span key={title} class={status} title={title}>
          {MARKS[status]}
        </span>
      ))}
    </span>
  );
}

function Name({ row }: { row: CoverageRow }): JSX.Element {
  return (
    <>
      <a href={hrefWith({ model: row.key })}>{row.id}</a>{" "}
      <span class="muted">{row.architecture}</span>
      {row.change && row.change !== "still-failing" && (
        <span class={`label ${row.change}`}>{row.change}</span>
      )}
      <Labels labels={row.labels} />
      {row.status !== "pass" && (
        <p class="message">
          <strong>{row.reason}</strong> {row.message}
        </p>
      )}
      {row.blame && (
        <p class="message">
          Blame: <code>{row.blame}</code>
        </p>
      )}
    </>
  );
}

const DOWNLOADS: Column<CoverageRow> = {
  title: "Downloads",
  class: "number optional",
  cell: (row) => row.downloads !== undefined && formatUnits(row.downloads, ""),
  sortBy: (row) => row.downloads,
};

const COLUMNS: Column<CoverageRow>[] = [
  { title: "Status", cell: (row) => <Badge status={row.status} />, sortBy: gravity },
  {
    title: "Model",
    class: "name",
    cell: (row) => <Name row={row} />,
    sortBy: (row) => row.id.toLowerCase(),
  },
  ...page.run.settings.modes.map((mode) => ({
    title: mode,
    class: "mode",
    cell: (row: CoverageRow) => <ModeCells row={row} mode={mode} />,
  })),
  {
    title: "Error / limit",
    class: "number optional",
    cell: (row) => row.closest !== undefined && threeDigits(row.closest),
    sortBy: (row) => row.closest,
  },
  ...(page.rows.some((row) => row.downloads !== undefined) ? [DOWNLOADS] : []),
];

function Filters({ params }: { params: Params }): JSX.Element {
  const { modes, precisions } = page.run.settings;
  const fixTitle = page.fixNext[Number(params.fix)]?.title;
  return (
    <div class="filters">
      <Search params={params} hint="Search" />
      <Choice label="Status" name="status" value={params.status} options={STATUSES} />
      <Choice label="in mode" name="mode" value={params.mode} options={modes} />
      <Choice label="at" name="precision" value={params.precision} options={precisions} />
      <Choice label="Reason" name="reason" value={params.reason} options={OPTIONS.reason} />
      <Choice label="Change" name="change" value={params.change} options={OPTIONS.change} />
      <Choice label="Label" name="label" value={params.label} options={OPTIONS.label} />
      <Choice label="Stage" name="stage" value={params.stage} options={[]} />
      <Choice
        label="Cause"
        name="fix"
        value={params.fix}
        options={fixTitle ? [[String(params.fix), fixTitle]] : []}
      />
      {["q", ...FILTERS].some((name) => params[name]) && (
        <a href={hrefTo({ sort: params.sort })}>Clear filters</a>
      )}
    </div>
  );
}

export function Models({ params }: { params: Params }): JSX.Element {
  const filters = JSON.stringify(FILTERS.map((name) => params[name]));
  const rows = useMemo(() => select(params), [filters, params.q]);
  const holder = useRef<HTMLDivElement>(null);
  useEffect(() => {
    // A link in the summary has set a filter, whose effect may be below the fold.
    const followedLink = !holder.current?.contains(document.activeElement);
    if (followedLink && FILTERS.some((name) => params[name])) holder.current?.scrollIntoView();
  }, [filters]);

  const lines =
    GROUPS.length > 1
      ? `, with a line each for ${GROUPS.map((group) => group.replace("/default", "")).join(", ")}`
      : "";
  const hint = (
    <>
      Each mode shows {page.run.settings.precisions.join(", ")} from left to right{lines}:{" "}
      {STATUSES.map((status) => `${MARKS[status]} ${status}`).join(", ")}. A cell fails when its
      error is over its limit. <a href={hrefTo({ view: "guide" })}>What are limits and modes?</a>
    </>
  );
  return (
    <div ref={holder}>
      <Card title="Models" hint={hint}>
        <Filters params={params} />
        <List
          rows={rows}
          columns={COLUMNS}
          params={params}
          class="models"
          empty="No model matches."
        />
      </Card>
    </div>
  );
}
