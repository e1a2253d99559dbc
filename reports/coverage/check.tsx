import type { JSX } from "preact";
import { formatError } from "../../src/lib/text.js";
import { Badge, Card, Definitions } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";
import { page } from "./page.js";

type Check = (typeof page.checks)[number];

const COLUMNS: Column<Check["results"][number]>[] = [
  { title: "Status", cell: ({ status }) => <Badge status={status} /> },
  {
    title: "Subject",
    class: "name",
    cell: ({ id, title = id, message }) => (
      <>
        {title}
        <p class="message">{message}</p>
      </>
    ),
  },
];

export function checkTab({ view, title, results }: Check): [view: string, label: string] {
  const failing = results.filter(({ status }) => status === "fail").length;
  return [view, failing > 0 ? `${title} (${failing} failing)` : title];
}

export function CheckView({ title, hint, results }: Check): JSX.Element {
  const canary = page.run.conditions?.canary.products.map(
    ({ precision, error, expected }) =>
      [precision, `error ${formatError(error)}, expected ${formatError(expected)}`] as const,
  );
  return (
    <>
      <h1>{title}</h1>
      <Card title="Results" hint={hint}>
        {results.length > 0 ? (
          <Table rows={results} columns={COLUMNS} />
        ) : (
          <p class="empty">This run has no {title.toLowerCase()}.</p>
        )}
      </Card>
      {canary && canary.length > 0 && (
        <Card
          title="Canary"
          hint="One small product at each precision, run before any verdict, proves that the device and the level are in use."
        >
          <Definitions entries={canary} />
        </Card>
      )}
    </>
  );
}
