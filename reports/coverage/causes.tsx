import type { JSX } from "preact";
import { formatCount, formatUnits, plural } from "../../src/lib/text.js";
import type { OperatorUse } from "../../src/publish/formats.js";
import { Choice, distinct, matcher, Search } from "../shared/filters.js";
import { Badge, Card } from "../shared/parts.js";
import { type Column, List } from "../shared/table.js";
import { hrefTo, type Params } from "../shared/url.js";
import { page } from "./page.js";

function countColumn<Row>(
  title: string,
  count: (row: Row) => number,
  format = formatCount,
): Column<Row> {
  return { title, class: "number", cell: (row) => format(count(row)), sortBy: count };
}

export function FixNext({ params }: { params: Params }): JSX.Element {
  const fixes = page.fixNext;
  type Fix = (typeof fixes)[number];
  const downloads = (count: number): string => formatUnits(count, "");
  const columns: Column<Fix>[] = [
    {
      title: "Cause",
      class: "name",
      cell: (fix) => <a href={hrefTo({ fix: fix.title })}>{fix.title}</a>,
    },
    countColumn("Models unblocked", (fix) => fix.unblocks),
    countColumn("Downloads unblocked", (fix) => fix.unblocksDownloads, downloads),
    countColumn("Models affected", (fix) => fix.affects),
    countColumn("Downloads affected", (fix) => fix.affectsDownloads, downloads),
  ];
  return (
    <>
      <h1>Fix next</h1>
      <Card
        title="Failures by cause"
        hint="A fix unblocks the models that have no other known cause. Every operator that a model's graph lacks counts as a cause, not only the first that it met."
      >
        <List
          rows={fixes}
          columns={columns}
          params={params}
          empty="No model fails, so there is nothing to fix."
        />
      </Card>
    </>
  );
}

export function Support({ support }: Pick<OperatorUse, "support">): JSX.Element {
  return support === "missing" ? <Badge status="fail" text="missing" /> : <span>{support}</span>;
}

const OPERATOR_COLUMNS: Column<OperatorUse>[] = [
  {
    title: "Operator",
    class: "name",
    cell: (use) => (
      <a href={hrefTo({ op: use.op })}>
        <code>{use.op}</code>
      </a>
    ),
    sortBy: (use) => use.op,
  },
  {
    title: "In TorchTPU",
    cell: (use) => <Support support={use.support} />,
    sortBy: (use) => use.support,
  },
  countColumn("Models", (use) => use.models),
  countColumn("Passing models", (use) => use.passingModels),
  countColumn("Calls", (use) => use.calls),
];

export function Operators({ params }: { params: Params }): JSX.Element {
  const { operators } = page;
  const matches = matcher(params.q);
  const rows = operators.filter(
    (use) => matches(use.op.toLowerCase()) && (params.support ?? use.support) === use.support,
  );
  const kinds = distinct(operators.map((use) => use.support));
  const counts = kinds.map(
    (kind) => `${operators.filter((use) => use.support === kind).length} ${kind}`,
  );
  const exercised = operators.filter((use) => use.passingModels > 0).length;
  const hint = `The exported graphs use ${plural(operators.length, "operator")}: ${counts.join(", ")}. A passing model exercises ${exercised} of them. A decomposed operator runs as simpler ones. Each name leads to its models.`;
  return (
    <>
      <h1>Operator coverage</h1>
      <Card title="ATen operators" hint={operators.length > 0 && hint}>
        <div class="filters">
          <Search params={params} hint="Search operators" />
          <Choice label="In TorchTPU" name="support" value={params.support} options={kinds} />
        </div>
        <List
          rows={rows}
          columns={OPERATOR_COLUMNS}
          params={params}
          empty={
            operators.length > 0 ? "No operator matches." : "No model in this run was exported."
          }
        />
      </Card>
    </>
  );
}
