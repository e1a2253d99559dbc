import type { JSX } from "preact";
import { formatCount, formatUnits } from "../../src/lib/text.js";
import { Card } from "../shared/parts.js";
import { type Column, List } from "../shared/table.js";
import { hrefTo, type Params } from "../shared/url.js";
import { page } from "./page.js";

export function countColumn<Row>(
  title: string,
  count: (row: Row) => number,
  format = formatCount,
): Column<Row> {
  return { title, class: "number", cell: (row) => format(count(row)), sortBy: count };
}

export function downloads(count: number): string {
  return formatUnits(count, "");
}

export function FixNext({ params }: { params: Params }): JSX.Element {
  const fixes = page.fixNext;
  type Fix = (typeof fixes)[number];
  const columns: Column<Fix>[] = [
    {
      title: "Cause",
      class: "name",
      cell: ({ title, affects }) => (
        <a href={hrefTo({ view: affects > 0 ? undefined : "operators", fix: title })}>{title}</a>
      ),
    },
    countColumn("Models unblocked", (fix) => fix.unblocks),
    countColumn("Downloads unblocked", (fix) => fix.unblocksDownloads, downloads),
    countColumn("Models affected", (fix) => fix.affects),
    countColumn("Downloads affected", (fix) => fix.affectsDownloads, downloads),
    ...(page.operatorRows.length > 0
      ? [
          countColumn<Fix>("Operators affected", (fix) => fix.operators?.length ?? 0),
          countColumn<Fix>("Models that use it", (fix) => fix.dependents?.models ?? 0),
        ]
      : []),
    {
      title: "To file",
      cell: ({ bugReport }) =>
        bugReport && (
          <a href={bugReport} download="bug-report.md">
            Bug report
          </a>
        ),
    },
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
          empty="Nothing fails, so there is nothing to fix."
        />
      </Card>
    </>
  );
}
