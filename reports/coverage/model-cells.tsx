import type { JSX } from "preact";
import { cellLabel } from "../../src/compare/describe.js";
import { formatError, formatShare, plural, printable } from "../../src/compare/text.js";
import type { OutputStatistics } from "../../src/protocol/statistics.js";
import type { CoverageModel } from "../../src/report/formats.js";
import { MEASURES, MODES } from "../shared/guide.js";
import { Badge, Card, Facts, MARKS } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";
import { setParams } from "../shared/url.js";
import { page } from "./page.js";

type Cell = CoverageModel["cells"][number];

function idOf({ workload, variant, mode, precision }: Cell): string {
  return `${workload}/${variant}/${mode}/${precision}`;
}

function outputNotes({ kind, defect, cosine, masked, tiedShare }: OutputStatistics): string {
  return [
    defect && `${defect.kind}: ${defect.detail}`,
    kind === "exact" && "compared exactly",
    kind === "noise" && "zero but for rounding",
    typeof cosine === "number" && `cosine ${cosine.toFixed(6)}`,
    masked && `${plural(masked.elements, "padded element")} left out`,
    tiedShare && `${formatShare(tiedShare, 1)} near ties`,
  ]
    .filter(Boolean)
    .join(", ");
}

function Outputs({ outputs }: Pick<Cell, "outputs">): JSX.Element {
  const used = Object.keys(MEASURES).filter((name) =>
    outputs.some((output) => output.measurements.some((each) => each.measure === name)),
  );
  const columns: Column<OutputStatistics>[] = [
    {
      title: "Output",
      class: "name",
      cell: (output) => (
        <>
          <code>{output.name}</code>{" "}
          <span class="muted">
            {output.dtype}[{output.shape.join(",")}]
          </span>
          <p class="message">{outputNotes(output)}</p>
        </>
      ),
    },
    ...used.map((name) => ({
      title: name,
      class: "number",
      cell: (output: OutputStatistics) => {
        const found = output.measurements.find((each) => each.measure === name);
        return (
          found && (
            <>
              {formatError(found.value)}
              <small>yardstick {formatError(found.yardstick)}</small>
            </>
          )
        );
      },
    })),
  ];
  return <Table rows={outputs} columns={columns} class="tight" />;
}

function CellDetail({ cell }: { cell: Cell }): JSX.Element {
  const { decidedBy: by, proof, confirmation } = cell;
  const path = proof && [
    plural(proof.executions, "device execution"),
    plural(proof.compilations, "compilation"),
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
      <Facts
        facts={[
          ["Reason", cell.reason && `${cell.reason}, at the ${cell.stage} stage`],
          ["Message", cell.message && printable(cell.message)],
          [
            "Decided by",
            by &&
              `${by.measure} of ${by.output}: ${formatError(by.value)} against a limit of ${formatError(by.limit)}`,
          ],
          [cell.flaky ? "Flaky: second attempt" : "Second attempt", second],
          [cell.status === "pass" ? "Passes, though listed" : "Known failure", cell.knownFailure],
          ["Signal", cell.signal],
          ["Path taken", path?.join(", ")],
          ["Reference", cell.reference],
        ]}
      />
      {cell.outputs.length > 0 && <Outputs outputs={cell.outputs} />}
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
  const lineOf = (cell: Cell): string => `${cell.workload}/${cell.variant}/${cell.mode}`;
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
      {chosen && <CellDetail cell={chosen} />}
    </Card>
  );
}
