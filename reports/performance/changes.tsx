import type { JSX } from "preact";
import { conditionDifferences } from "../../src/compare/conditions.js";
import { describeDifference } from "../../src/compare/describe.js";
import {
  describeTimingChange,
  describeTimingCounts,
} from "../../src/compare/describe-performance.js";
import {
  comparePerformance,
  HISTORY_RUNS,
  type PerformanceChange,
  type PerformanceComparison,
} from "../../src/compare/performance.js";
import type { RunTimings } from "../../src/compare/timings.js";
import type { Status } from "../../src/protocol/vocabulary.js";
import { arrows } from "../shared/cells.js";
import { ChangeList } from "../shared/change-list.js";
import { Loaded, loadData } from "../shared/data.js";
import { modelColumn } from "../shared/model-column.js";
import { Badge, Card } from "../shared/parts.js";
import { type PickedRun, RunPicker } from "../shared/run-picker.js";
import { type Column, Table } from "../shared/table.js";
import { hrefTo, type Params } from "../shared/url.js";
import { findRow, page } from "./page.js";

/** A larger run is compared only on request, since that loads a dozen runs' timings. */
const MAX_MODELS_UNASKED = 1000;
const CHANGES_ON_FIRST_SCREEN = 5;

const TONES: Partial<Record<string, Status>> = {
  regressed: "fail",
  improved: "pass",
  inconclusive: "error",
};

type Compared = PerformanceComparison & { differences: string[] };

async function compare(beforeRun: PickedRun, afterRun: PickedRun): Promise<Compared> {
  const load = (file: string): Promise<RunTimings> => loadData(file);
  const earlier = page.runs
    .slice(page.runs.findIndex((run) => run.id === beforeRun.id) + 1)
    .flatMap((run) => (run.file && run.id !== afterRun.id ? run.file : []))
    .slice(0, HISTORY_RUNS);
  const [before, after] = await Promise.all([load(beforeRun.file), load(afterRun.file)]);
  const comparison = comparePerformance(before, after, await Promise.all(earlier.map(load)));
  return {
    ...comparison,
    differences: conditionDifferences(before.run, after.run).map(describeDifference),
  };
}

function columns(linked: boolean): Column<PerformanceChange>[] {
  return [
    {
      title: "Change",
      cell: ({ verdict }) => <Badge status={TONES[verdict] ?? "skip"} text={verdict} />,
    },
    modelColumn((key) => linked && findRow(key) !== undefined),
    {
      title: "Figure",
      class: "name",
      cell: (change) => arrows(describeTimingChange(change)),
    },
  ];
}

function Conclusion({ result }: { result: Compared }): JSX.Element {
  return (
    <>
      {result.obstacle && <p class="banner">Timings are not compared: {result.obstacle}.</p>}
      <p class="hint">
        {describeTimingCounts(result)} A timing counts only if its change is large and beyond its
        own noise.{" "}
        {result.differences.length > 0 && (
          <strong>Changed: {result.differences.map(arrows).join("; ")}.</strong>
        )}
      </p>
    </>
  );
}

/** Against the run before this one, if the report holds it. */
function latest(): { before: PickedRun; load(): Promise<Compared> } | undefined {
  const [before, after] = [page.previousRun, page.run.id].map((id) =>
    page.runs.find((run) => run.id === id),
  ) as PickedRun[];
  return before?.file && after?.file ? { before, load: () => compare(before, after) } : undefined;
}

/** On a model's own page. */
export function ModelChanges({ modelKey }: { modelKey: string }): JSX.Element | null {
  const { before, load } = latest() ?? {};
  if (!before || !load) return null;
  return (
    <Loaded name={before.id} load={load}>
      {({ changes }) => {
        const own = changes.filter(({ key }) => key === modelKey);
        const shown = columns(false).filter(({ title }) => title !== "Model");
        return (
          own.length > 0 && (
            <Card title={`Since run ${before.id}`} wide>
              <Table rows={own} columns={shown} class="tight stacked" />
            </Card>
          )
        );
      }}
    </Loaded>
  );
}

export function LatestChanges(): JSX.Element | null {
  const { before, load } = latest() ?? {};
  if (!before || !load) return null;
  return (
    <Card title={`Since run ${before.id}`} wide>
      {page.rows.length <= MAX_MODELS_UNASKED && (
        <Loaded name={before.id} load={load}>
          {(result) => (
            <>
              <Conclusion result={result} />
              {result.changes.length > 0 && (
                <Table
                  rows={result.changes.slice(0, CHANGES_ON_FIRST_SCREEN)}
                  columns={columns(true)}
                  class="tight stacked"
                />
              )}
            </>
          )}
        </Loaded>
      )}
      <a href={hrefTo({ view: "compare" })}>See the whole comparison</a>
    </Card>
  );
}

export function CompareRuns({ params }: { params: Params }): JSX.Element {
  return (
    <RunPicker
      runs={page.runs}
      defaults={{ before: page.previousRun, after: page.run.id }}
      params={params}
    >
      {(before, after) => (
        <Loaded name={`${before.file} ${after.file}`} load={() => compare(before, after)}>
          {(result) => (
            <Card title="Changes">
              <Conclusion result={result} />
              <ChangeList
                changes={result.changes}
                columns={columns(after.id === page.run.id)}
                labelOf={({ verdict }) => verdict}
                params={params}
              />
            </Card>
          )}
        </Loaded>
      )}
    </RunPicker>
  );
}
