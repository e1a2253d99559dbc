import type { JSX } from "preact";
import { useEffect, useMemo, useRef } from "preact/hooks";
import { cellLabel } from "../../src/compare/describe.js";
import { formatUnits, threeDigits } from "../../src/lib/text.js";
import type { Status } from "../../src/protocol/vocabulary.js";
import type { CoverageRow } from "../../src/publish/page-data.js";
import { matcher } from "../shared/filters.js";
import { Badge, Card, Labels, MARKS, STATUSES } from "../shared/parts.js";
import { type Column, List } from "../shared/table.js";
import { hrefTo, hrefWith, type Params } from "../shared/url.js";
import { CELLS, FILTERS, Filters, modelFilter } from "./model-filters.js";
import { page } from "./page.js";

const GRAVITY: Record<Status, number> = { fail: 1, error: 2, skip: 3, pass: 4 };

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

function select(params: Params): CoverageRow[] {
  const [selects, matches] = [modelFilter(params), matcher(params.q)];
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
