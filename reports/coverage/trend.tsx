import { dot, line, ruleY, text } from "@observablehq/plot";
import type { JSX } from "preact";
import { formatCount } from "../../src/lib/text.js";
import type { StoredRun } from "../../src/publish/page-data.js";
import { describeTally, judgedOf, sumOf } from "../../src/publish/tally.js";
import { Chart, INK } from "../shared/chart.js";
import { Card, formatDate, Labels } from "../shared/parts.js";
import { type Column, List } from "../shared/table.js";
import { hrefTo, type Params } from "../shared/url.js";
import { tallyColumns } from "./counts.js";
import { page } from "./page.js";

/** What a run did not reach counts against it, or one that stopped early would look perfect. */
function wholeOf(run: StoredRun): number {
  return judgedOf(run.models) + run.unreached;
}

function describe(run: StoredRun): string {
  if (run.unreached === 0) return describeTally(run.models);
  return `partial, ${formatCount(run.models.pass)} of ${formatCount(sumOf(run.models))} planned pass`;
}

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
  ...tallyColumns((run: StoredRun) => run.models, wholeOf),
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
    y: (run: StoredRun) => (100 * run.models.pass) / wholeOf(run),
  };
  const whole = runs.filter((run) => run.unreached === 0);
  const partial = runs.filter((run) => run.unreached > 0);
  const title = (run: StoredRun): string => `${run.id}: ${describe(run)}`;
  return (
    <Chart
      label="The share of judged models that pass, run by run. The table below has the figures."
      data={page}
      options={(width) => ({
        height: 240,
        marginTop: 28,
        marginBottom: 40,
        x: { type: "utc", label: null, inset: 24, ticks: width / 140 },
        y: { domain: [0, 100], label: "% of judged models", grid: true },
        marks: [
          ruleY([0]),
          line(whole, { ...position, stroke: INK.accent }),
          dot(whole, { ...position, fill: INK.accent, r: 4, title }),
          dot(partial, { ...position, stroke: INK.error, r: 4, title }),
          text(partial, { ...position, text: () => "partial", fill: INK.error, dy: -12 }),
        ],
      })}
    />
  );
}

export function Trend({ params }: { params: Params }): JSX.Element {
  const { selection, backend } = page.run;
  const alike = page.runs.filter(
    (run) => run.selection === selection && run.backend === backend && wholeOf(run) > 0,
  );
  return (
    <>
      <h1>Trend</h1>
      <Card
        title="Models that pass"
        hint={`Runs of ${selection} on the ${backend} backend. A partial run stands off the line, and the models that it did not reach count as not passing.`}
      >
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
