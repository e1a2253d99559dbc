import type { JSX } from "preact";
import { formatCount, formatShare, formatUnits } from "../../src/lib/text.js";
import { describeSpread } from "../../src/protocol/parallel.js";
import type { Tally } from "../../src/publish/formats.js";
import { emptyTally, judgedOf, sumOf } from "../../src/publish/tally.js";
import { MODES } from "../shared/guide.js";
import { Card, MARKS, STATUSES } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";
import { hrefTo, type Params } from "../shared/url.js";
import { page } from "./page.js";

/** The funnel shows the other stages only when a model stops there. */
const MAIN_STAGES = ["download", "load", "reference", "execute", "compare"];

function compact(count: number): string {
  return count < 100_000
    ? formatCount(count)
    : formatUnits(count, "").replace("G", "B").replace(" ", "");
}

function TallyBar({ tally }: { tally: Tally }): JSX.Element {
  return (
    <span class="bar" aria-hidden="true">
      {STATUSES.filter((status) => tally[status] > 0).map((status) => (
        <span
          key={status}
          class={status}
          style={{ flexGrow: (100 * tally[status]) / sumOf(tally) }}
        />
      ))}
    </span>
  );
}

export function tallyColumns<Row>(
  tallyOf: (row: Row) => Tally,
  wholeOf = (row: Row): number => judgedOf(tallyOf(row)),
): Column<Row>[] {
  return [
    {
      title: "Pass / judged",
      class: "number",
      cell: (row) => {
        const [tally, whole] = [tallyOf(row), wholeOf(row)];
        return (
          <>
            <strong>{formatShare(tally.pass, whole)}</strong> {compact(tally.pass)}/{compact(whole)}
            <TallyBar tally={tally} />
          </>
        );
      },
    },
    { title: "Error", class: "number", cell: (row) => compact(tallyOf(row).error) },
    { title: "Skip", class: "number", cell: (row) => compact(tallyOf(row).skip) },
  ];
}

export function Counts(): JSX.Element {
  const { totals } = page;
  const mixed = sumOf(totals.trained) < sumOf(totals.models);
  const weights = (
    [
      ["Trained weights", totals.trained],
      ["Slices of trained weights", totals.sliced ?? emptyTally()],
      ["Synthetic weights", totals.synthetic],
      ["Weights of unknown origin", totals.unknownWeights ?? emptyTally()],
    ] as const
  ).filter(([, tally]) => sumOf(tally) > 0);
  const rows = [
    ["Models", totals.models] as const,
    ...(mixed ? weights : []),
    ["Architectures", totals.architectures] as const,
    ["Downloads", totals.downloads] as const,
    ...(totals.byParallelism ?? []).map((row) => [describeSpread(row), row.models] as const),
    ...totals.tpuCompile.map(({ target, models }) => [`Compiles for ${target}`, models] as const),
  ].filter(([, tally]) => sumOf(tally) > 0);
  type Row = (typeof rows)[number];
  const columns = [
    { title: "Counted by", cell: (row: Row) => row[0] },
    ...tallyColumns((row: Row) => row[1]),
  ];
  return (
    <Card title="How much passes">
      <Table rows={rows} columns={columns} class="tight counts" />
    </Card>
  );
}

function GridCell({ tally, filter }: { tally: Tally; filter: Params }): JSX.Element {
  const status = (["fail", "error", "pass"] as const).find((each) => tally[each] > 0) ?? "skip";
  const apart = (["error", "skip"] as const).filter((each) => tally[each] > 0);
  return (
    <a class={`tile ${status}`} href={hrefTo({ ...filter, status })}>
      <strong>
        <span aria-hidden="true">{MARKS[status]}</span> {formatShare(tally.pass, judgedOf(tally))}
      </strong>{" "}
      {compact(tally.pass)}/{compact(judgedOf(tally))}
      {apart.length > 0 && (
        <small>{apart.map((each) => `${compact(tally[each])} ${each}`).join(", ")}</small>
      )}
    </a>
  );
}

export function Grid(): JSX.Element {
  const { modes, precisions } = page.run.settings;
  const columns: Column<(typeof modes)[number]>[] = [
    { title: "Mode", cell: (mode) => <abbr title={MODES[mode]}>{mode}</abbr> },
    ...precisions.map((precision) => ({
      title: precision,
      cell: (mode: string) => {
        const found = page.totals.byModeAndPrecision.find(
          (each) => each.mode === mode && each.precision === precision,
        );
        return found && <GridCell tally={found.cells} filter={{ mode, precision }} />;
      },
    })),
  ];
  return (
    <Card title="Cells by mode and precision">
      <Table rows={modes} columns={columns} class="tight tiles" />
    </Card>
  );
}

export function Funnel(): JSX.Element {
  const { funnel, models } = page.totals;
  const total = sumOf(models);
  const steps = funnel
    .filter(({ stage, stopped }) => sumOf(stopped) > 0 || MAIN_STAGES.includes(stage))
    .map(({ stage, reached, stopped }) => ({ stage, stopped, through: reached - sumOf(stopped) }));
  const columns: Column<(typeof steps)[number]>[] = [
    { title: "Stage", cell: (step) => step.stage },
    {
      title: `Through, of ${formatCount(total)}`,
      class: "number",
      cell: ({ through }) => (
        <>
          {formatCount(through)}
          <span class="bar" aria-hidden="true">
            <span class="accent" style={{ width: `${(100 * through) / total}%` }} />
          </span>
        </>
      ),
    },
    {
      title: "Stopped",
      class: "links",
      cell: ({ stage, stopped }) =>
        STATUSES.filter((status) => stopped[status] > 0).map((status) => (
          <a key={status} href={hrefTo({ stage, status })}>
            {formatCount(stopped[status])} {status}
          </a>
        )),
    },
  ];
  return (
    <Card title="Where models stop">
      <Table rows={steps} columns={columns} class="tight" />
    </Card>
  );
}
