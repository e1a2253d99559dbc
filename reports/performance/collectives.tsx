import type { JSX } from "preact";
import { formatCount, formatUnits } from "../../src/lib/text.js";
import type { PerformanceModel } from "../../src/publish/formats.js";
import { nameOf } from "../shared/cells.js";
import { Card } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";

export function Collectives({ model }: { model: PerformanceModel }): JSX.Element | null {
  const rows = model.cells.flatMap((cell) =>
    (cell.collectives ?? []).map((each) => ({ name: nameOf(cell), ...each })),
  );
  const columns: Column<(typeof rows)[number]>[] = [
    { title: "Cell", class: "name", cell: (row) => row.name },
    { title: "Collective", cell: (row) => row.kind },
    { title: "Calls", class: "number", cell: (row) => formatCount(row.count) },
    { title: "Bytes", class: "number", cell: (row) => formatUnits(row.bytes, "B") },
  ];
  return rows.length === 0 ? null : (
    <Card
      title="Collectives of one step"
      hint="As TorchTPU emits them, with the bytes that rank 0 puts in. A broadcast is an all_reduce."
      wide
    >
      <Table rows={rows} columns={columns} class="tight stacked" />
    </Card>
  );
}
