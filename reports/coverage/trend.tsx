import { dot, line, ruleY } from "@observablehq/plot";
import type { JSX } from "preact";
import type { StoredRun } from "../../src/publish/page-data.js";
import { describeTally, judgedOf } from "../../src/publish/tally.js";
import { Chart, INK } from "../shared/chart.js";
import { Card, formatDate, Labels } from "../shared/parts.js";
import { type Column, List } from "../shared/table.js";
import { hrefTo, type Params } from "../shared/url.js";
import { tallyColumns } from "./counts.js";
import { page } from "./page.js";

const COLUMNS: Column<StoredRun>[] = [
  {
    title: "Run",
    cell: (run) => (
      <>
        {run.id}
        <Labels
          labels={[
            ...(run.id === page.run.id ? ["this run"] : []),
            ...(run.state === "complete" ? [] : [run.state]),
          ]}
        />
      </>
    ),
  },
  { title: "Started", cell: (run) => formatDate(run.startedAt), sortBy: (run) => run.startedAt },
  { title: "Models", class: "name", cell: (run) => `${run.selection} on ${run.backend}` },
  ...tallyColumns((run: StoredRun) => run.models),
  {
    title: "Changes",
    cell: (run) =>
      run.file &&
      run.id !== page.run.id && <a href={hrefTo({ view: "compare", before: run.id })}>Compare</a>,
  },
];

function TrendChart({ runs }: { runs: readonly StoredRun[] }): JSX.Element {
  const position = {
    x: (run: StoredRun) => new Date(run.startedAt),
    y: (run: StoredRun) => (100 * run.models.pass) / judgedOf(run.models),
  };
  const title = (run: StoredRun): string => `${run.id}: ${describeTally(run.models)}`;
  return (
    <Chart
      label="The share of judged models that pass, run by run. The table below has the figures."
      data={page}
      options={(width) => ({
        height: 240,
        marginTop: 28,
        marginBottom: 40,
        x: { type: "utc", label: null, inset: 16, ticks: width / 140 },
        y: { domain: [0, 100], label: "% of judged models", grid: true },
        marks: [
          ruleY([0]),
          line(runs, { ...position, stroke: INK.accent }),
          dot(runs, { ...position, fill: INK.accent, r: 4, title }),
        ],
      })}
    />
  );
}

export function Trend({ params }: { params: Params }): JSX.Element {
  const { selection, backend } = page.run;
  const alike = page.runs.filter(
    (run) => run.selection === selection && run.backend === backend && judgedOf(run.models) > 0,
  );
  return (
    <>
      <h1>Trend</h1>
      <Card title="Models that pass" hint={`Runs of ${selection} on the ${backend} backend.`}>
        {alike.length > 1 ? (
          <TrendChart runs={alike} />
        ) : (
          <p class="empty">A trend needs two such runs.</p>
        )}
      </Card>
      <Card title="Stored runs">
        <List rows={page.runs} columns={COLUMNS} params={params} empty="The store has no runs." />
      </Card>
    </>
  );
}
