import type { JSX } from "preact";
import { type CompactSnapshot, expandModel } from "../../src/compare/compact-snapshot.js";
import { verdictObstacle } from "../../src/compare/conditions.js";
import type { ModelSnapshot } from "../../src/compare/snapshot.js";
import { formatError } from "../../src/lib/text.js";
import type { StoredRun } from "../../src/publish/page-data.js";
import { historyRuns, Loaded, loadData } from "../shared/data.js";
import { Badge, Card, formatDate } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";
import { page } from "./page.js";

interface Entry {
  run: StoredRun;
  model: ModelSnapshot;
}

async function loadHistory(key: string): Promise<Entry[]> {
  const entries = historyRuns(page.runs, page.run).map(async (run) => {
    const packed = await loadData<CompactSnapshot>(run.file);
    const model = packed.models.find((each) => each.key === key);
    const comparable = !verdictObstacle(packed.run, page.run.settings);
    return model && comparable ? [{ run, model: expandModel(packed, model) }] : [];
  });
  return (await Promise.all(entries)).flat();
}

function largestError({ cells }: ModelSnapshot, precision: string): number | undefined {
  const errors = cells.flatMap((cell) =>
    cell.id.endsWith(`/${precision}`) ? (cell.error ?? []) : [],
  );
  return errors.length > 0 ? Math.max(...errors) : undefined;
}

const COLUMNS: Column<Entry>[] = [
  {
    title: "Run",
    cell: ({ run }) => (
      <>
        {run.id}
        <small>{formatDate(run.startedAt)}</small>
      </>
    ),
  },
  {
    title: "Status",
    cell: ({ model }) => (
      <Badge status={model.status} text={model.noResult ? "no result" : model.reason} />
    ),
  },
  { title: "Revision", cell: ({ model }) => <code>{model.revision?.slice(0, 7)}</code> },
  ...page.run.settings.precisions.map((precision) => ({
    title: precision,
    class: "number",
    cell: ({ model }: Entry) => formatError(largestError(model, precision)),
  })),
];

export function ModelHistory({ modelKey }: { modelKey: string }): JSX.Element {
  return (
    <Card
      title="History"
      hint="The largest error at each precision, in recent runs with this backend and these inputs."
      wide
    >
      <Loaded name={modelKey} load={() => loadHistory(modelKey)}>
        {(entries) => <Table rows={entries} columns={COLUMNS} class="tight" />}
      </Loaded>
    </Card>
  );
}
