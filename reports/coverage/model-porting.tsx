import type { JSX } from "preact";
import { printable } from "../../src/lib/text.js";
import type { Porting } from "../../src/protocol/porting.js";
import type { CoverageModel } from "../../src/publish/formats.js";
import { Card } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";

const COLUMNS: Column<Porting>[] = [
  { title: "Where", class: "name", cell: ({ file, line }) => <code>{`${file}:${line}`}</code> },
  { title: "What", class: "wrap", cell: ({ message }) => printable(message) },
  { title: "Replacement", class: "wrap", cell: ({ replacement = "" }) => printable(replacement) },
];

export function PortingCard({ model }: { model: CoverageModel }): JSX.Element | null {
  const { porting, missingOperators } = model;
  if (!porting && !missingOperators) return null;
  return (
    <Card title="To port" wide>
      {missingOperators && (
        <p>
          It calls <code>{missingOperators.join(", ")}</code>, which TorchTPU does not have.
        </p>
      )}
      {porting && <Table rows={porting} columns={COLUMNS} class="tight" />}
    </Card>
  );
}
