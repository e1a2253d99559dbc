import type { JSX } from "preact";
import { cellLabel } from "../../src/compare/describe.js";
import { formatError, plural, printable } from "../../src/lib/text.js";
import { rerunCommand } from "../../src/protocol/rerun.js";
import type { CoverageModel } from "../../src/publish/formats.js";
import { idOf, lineOf } from "../shared/cells.js";
import { MODES } from "../shared/guide.js";
import { Badge, Card, Command, Definitions, MARKS } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";
import { setParams } from "../shared/url.js";
import { Outputs } from "./model-outputs.js";
import { Samples } from "./operator-samples.js";
import { page } from "./page.js";

type Cell = CoverageModel["cells"][number];

function CellDetail({ model, cell }: { model: CoverageModel; cell: Cell }): JSX.Element {
  const { decidedBy: by, proof, confirmation } = cell;
  const path = proof && [
    plural(proof.executions, "device execution"),
    plural(proof.compilations, "compilation"),
    ...(proof.recompilations === undefined
      ? []
      : [`${proof.recompilations} of them for other sizes`]),
    ...(proof.graphs === undefined
      ? []
      : [plural(proof.graphs, "graph"), plural(proof.graphBreaks ?? 0, "graph break")]),
  ];
  const second =
    confirmation &&
    [confirmation.status, confirmation.reason, confirmation.message].filter(Boolean).join(": ");
  return (
    <div class="detail">
      <h3>
        {cellLabel(idOf(cell))} <Badge status={cell.status} />
      </h3>
      <Definitions
        entries={[
          ["Reason", cell.reason && `${cell.reason}, at the ${cell.stage} stage`],
          ["Message", cell.message && printable(cell.message)],
          [
            "Decided by",
            by &&
              `${by.measure} of ${by.output}: ${formatError(by.value)} against a limit of ${formatError(by.limit)}`,
          ],
          [cell.flaky ? "Flaky: second attempt" : "Second attempt", second],
          [cell.status === "pass" ? "Passes, though listed" : "Known failure", cell.knownFailure],
          ["Operator", cell.op],
          ["Signal", cell.signal],
          ["Path taken", path?.join(", ")],
          ["Reference", cell.reference],
        ]}
      />
      {cell.samples && <Samples samples={cell.samples} artifacts={model.artifacts} />}
      {cell.outputs.length > 0 && <Outputs outputs={cell.outputs} />}
      <h3>Run this cell again</h3>
      <Command text={rerunCommand(model, page.run, cell)} />
      {cell.logTail && (
        <>
          <h3>End of the log</h3>
          <pre>{printable(cell.logTail)}</pre>
        </>
      )}
    </div>
  );
}

export function Cells({
  model,
  open,
}: {
  model: CoverageModel;
  open: string | undefined;
}): JSX.Element {
  const { cells } = model;
  const chosen =
    cells.find((cell) => idOf(cell) === open) ?? cells.find((cell) => cell.status === model.status);
  const lines = [...new Map(cells.map((cell) => [lineOf(cell), cell])).values()];
  const tile = (cell: Cell): JSX.Element => (
    <button
      type="button"
      class={`tile ${cell.status}`}
      aria-pressed={cell === chosen}
      onClick={() => setParams({ cell: idOf(cell) })}
    >
      <strong>
        <span aria-hidden="true">{MARKS[cell.status]}</span> {cell.reason ?? cell.status}
      </strong>{" "}
      {typeof cell.error === "number" && (
        <span>
          {formatError(cell.error)} / {formatError(cell.limit)}
        </span>
      )}
    </button>
  );
  const columns: Column<Cell>[] = [
    {
      title: "Mode",
      cell: (cell) => <abbr title={MODES[cell.mode]}>{cellLabel(lineOf(cell))}</abbr>,
    },
    ...page.run.settings.precisions.map((precision) => ({
      title: precision,
      cell: (line: Cell) =>
        cells
          .filter((cell) => lineOf(cell) === lineOf(line) && cell.precision === precision)
          .map(tile),
    })),
  ];
  return (
    <Card
      title="Cells"
      hint="Error / limit. Choose a cell to see each of its outputs and its log."
      wide
    >
      <Table rows={lines} columns={columns} class="tight tiles" />
      {chosen && <CellDetail model={model} cell={chosen} />}
    </Card>
  );
}
