import type { JSX } from "preact";
import { type CompactSnapshot, expand } from "../../src/compare/compact-snapshot.js";
import {
  type Comparison,
  compareRuns,
  hasNewFailure,
  type ModelChange,
} from "../../src/compare/compare.js";
import {
  changeLabel,
  describeCells,
  describeCounts,
  describeDifference,
} from "../../src/compare/describe.js";
import { firstLines, plural } from "../../src/lib/text.js";
import type { Status } from "../../src/protocol/vocabulary.js";
import type { CoverageRow } from "../../src/publish/page-data.js";
import { arrows } from "../shared/cells.js";
import { ChangeList } from "../shared/change-list.js";
import { Loaded, loadData } from "../shared/data.js";
import { modelColumn } from "../shared/model-column.js";
import { Badge, Card } from "../shared/parts.js";
import { type PickedRun, RunPicker } from "../shared/run-picker.js";
import { type Column, Table } from "../shared/table.js";
import { hrefTo, type Params } from "../shared/url.js";
import { findRow, page } from "./page.js";

function toneOf(model: ModelChange): Status {
  if (model.noResult) return "skip";
  if (model.change === "fixed") return "pass";
  if (hasNewFailure(model) || model.change === "regressed" || model.change.includes("failing"))
    return "fail";
  if (model.change === "new" || model.cells.length === 0) return "skip";
  return "error";
}

/** Model pages show this report's run, so only a comparison that ends in it links to them. */
function columns(linked: boolean): Column<ModelChange>[] {
  return [
    {
      title: "Change",
      cell: (model) => <Badge status={toneOf(model)} text={changeLabel(model)} />,
    },
    modelColumn((key) => linked && findRow(key) !== undefined),
    {
      title: "What changed",
      class: "name",
      cell: (model) =>
        [
          ...firstLines([...describeCells(model), ...model.differences.map(describeDifference)], 3),
          ...(model.blame ? [model.blame] : []),
        ].map((line) => <div key={line}>{arrows(line)}</div>),
    },
  ];
}

function Differences({ comparison }: { comparison: Comparison }): JSX.Element {
  const lines = comparison.differences.map((each) => arrows(describeDifference(each)));
  return (
    <p class="hint">
      {describeCounts(comparison)}{" "}
      {lines.length > 0 ? (
        <strong>Changed: {lines.join("; ")}.</strong>
      ) : (
        "No recorded version or setting changed."
      )}
    </p>
  );
}

/** On a model's own page. */
export function ModelChanges({ row }: { row: CoverageRow }): JSX.Element | null {
  const { comparison, runs, run } = page;
  const file = runs.find(({ id }) => id === run.id)?.file;
  if (!comparison || !file || !row.change) return null;
  const before = { id: comparison.before.id, file: comparison.file };
  return (
    <Card title={`Since run ${before.id}`} wide>
      <Loaded name={before.id} load={() => compare(before, { id: run.id, file })}>
        {({ models }) => (
          <Table
            rows={models.filter(({ key }) => key === row.key)}
            columns={columns(false).filter(({ title }) => title !== "Model")}
            class="tight stacked"
          />
        )}
      </Loaded>
    </Card>
  );
}

export function LatestChanges(): JSX.Element {
  const { comparison } = page;
  if (!comparison)
    return <p class="hint wide">No earlier run of these models is in the store to compare with.</p>;
  const { before, models, changedModels } = comparison;
  return (
    <Card
      title={
        changedModels > 0 ? `Since run ${before.id}` : `No verdict changed since run ${before.id}`
      }
      wide
    >
      <Differences comparison={comparison} />
      {models.length > 0 && <Table rows={models} columns={columns(true)} class="tight stacked" />}
      {changedModels > models.length && (
        <a href={hrefTo({ view: "compare" })}>
          See all {plural(changedModels, page.operatorRows.length > 0 ? "change" : "changed model")}
        </a>
      )}
    </Card>
  );
}

async function compare(before: PickedRun, after: PickedRun): Promise<Comparison> {
  const snapshot = async (run: PickedRun) => expand(await loadData<CompactSnapshot>(run.file));
  return compareRuns(await snapshot(before), await snapshot(after));
}

function Changes({ comparison, params }: { comparison: Comparison; params: Params }): JSX.Element {
  if (comparison.obstacle)
    return <p class="banner">These runs are not comparable: {comparison.obstacle}.</p>;
  return (
    <Card title="Changes">
      <Differences comparison={comparison} />
      <ChangeList
        changes={comparison.models}
        columns={columns(comparison.after.id === page.run.id)}
        labelOf={changeLabel}
        params={params}
      />
    </Card>
  );
}

export function CompareRuns({ params }: { params: Params }): JSX.Element {
  const { comparison, runs, run } = page;
  const baseline = comparison && { id: comparison.before.id, file: comparison.file };
  return (
    <RunPicker
      runs={runs}
      extra={baseline}
      defaults={{ before: baseline?.id, after: run.id }}
      params={params}
    >
      {(before, after) => (
        <Loaded name={`${before.file} ${after.file}`} load={() => compare(before, after)}>
          {(result) => <Changes comparison={result} params={params} />}
        </Loaded>
      )}
    </RunPicker>
  );
}
