import type { JSX } from "preact";
import { cellLabel } from "../../src/compare/describe.js";
import { groupBy } from "../../src/lib/group.js";
import {
  firstLines,
  formatCount,
  formatError,
  formatUnits,
  plural,
  printable,
} from "../../src/lib/text.js";
import type { CoverageModel } from "../../src/publish/formats.js";
import { lineOf } from "../shared/cells.js";
import { Badge, Card, Command, Definitions, FileLinks, formatDate } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";
import { Support } from "./operators.js";

type Props = { model: CoverageModel };

function code(text: string | undefined): JSX.Element | undefined {
  return text ? <code>{text}</code> : undefined;
}

export function BlameCard({ model: { blame, artifacts, reproducer } }: Props): JSX.Element | null {
  const files = artifacts.filter((artifact) => artifact.kind === "reproducer");
  if (!blame && files.length === 0) return null;
  return (
    <Card title={blame ? "Blame" : "Reproducer"} wide>
      {blame && (
        <>
          <p class="lead">{printable(blame.summary)}</p>
          <Definitions
            entries={[
              ["Module", code(blame.module === "" ? "(the model itself)" : blame.module)],
              ["Operator", code(blame.op)],
              ["Pass", blame.pass],
              ["Shapes", code(blame.shapes?.join(", "))],
              ["Source", code(blame.source)],
              ["Only in", blame.onlyModes?.join(", ")],
              ["Blamed cell", cellLabel(blame.cell)],
            ]}
          />
          {blame.workaround && (
            <>
              <p>The cell passes with this workaround:</p>
              <Command text={blame.workaround} />
            </>
          )}
        </>
      )}
      {reproducer && (
        <p>
          <a href={reproducer} download="reproducer.tar.gz">
            Download the reproducer
          </a>{" "}
          to attach to a bug report. Its README.txt says how to run it.
        </p>
      )}
      {files.length > 0 && (
        <details>
          <summary>Reproducer: {plural(files.length, "file")}</summary>
          <FileLinks files={files} />
        </details>
      )}
    </Card>
  );
}

/** Advice weighs only the levels at which the forward pass is right, so the others need a word. */
function levelsLeftOut(cells: CoverageModel["cells"]): string[] {
  const notPassing = cells.filter(({ status }) => status === "fail" || status === "error");
  return groupBy(notPassing, ({ precision }) => precision).map((group) => {
    const { precision, status, reason } = group.find((cell) => cell.status === "fail") ?? group[0];
    const modes = group
      .filter((cell) => cell.status === status)
      .map((cell) => cellLabel(lineOf(cell)));
    const outcome = status === "fail" ? "fails" : "could not be judged";
    return `At ${precision} it ${outcome}, with ${reason}, in ${modes.join(", ")}.`;
  });
}

export function Advice({ model: { advice, cells } }: Props): JSX.Element | null {
  if (!advice) return null;
  const unadvised = levelsLeftOut(cells);
  const budget = `your error budget of ${formatError(advice.budget)}`;
  const columns: Column<(typeof advice.levels)[number]>[] = [
    { title: "Precision", cell: (level) => level.precision },
    { title: "Centred error", class: "number", cell: (level) => formatError(level.error) },
    { title: "Cosine", class: "number", cell: (level) => level.cosine?.toFixed(6) },
    { title: "Budget", cell: (level) => (level.error <= advice.budget ? "within" : "over") },
  ];
  return (
    <Card
      title="Precision advice"
      hint="Whether a precision is good enough for you is apart from whether the backend is right."
    >
      <p class="lead">
        {advice.precision ? (
          <>
            <strong>{advice.precision}</strong> is the cheapest precision within {budget}.
          </>
        ) : (
          `No precision here is within ${budget}.`
        )}
      </p>
      {unadvised.map((line) => (
        <p key={line} class="banner fail">
          {line}
        </p>
      ))}
      <Table rows={advice.levels} columns={columns} class="tight" />
      {advice.functionError !== undefined && (
        <p class="message">
          Each error allows {formatError(advice.functionError)} for a TPU's own exp, log and tanh.
        </p>
      )}
    </Card>
  );
}

const COMPILE_COLUMNS: Column<CoverageModel["tpuCompile"][number]>[] = [
  { title: "Chip", cell: (each) => each.target },
  {
    title: "Result",
    class: "wrap",
    cell: ({ status, reason, message }) => (
      <>
        <Badge status={status} text={status === "pass" ? "compiles, fits" : reason} />
        {message && <p class="message">{printable(message, 600)}</p>}
      </>
    ),
  },
  {
    title: "HBM",
    class: "number",
    cell: ({ hbmBytes, hbmCapacityBytes }) =>
      hbmBytes !== undefined && (
        <>
          {formatUnits(hbmBytes, "B")}
          <small>of {formatUnits(hbmCapacityBytes, "B")}</small>
        </>
      ),
  },
  {
    title: "Holds for",
    class: "wrap",
    cell: (each) => `${each.kernel ?? each.workload}, ${each.shape}, ${each.dtype}`,
  },
];

export function TpuCompiles({ model }: Props): JSX.Element | null {
  if (model.tpuCompile.length === 0) return null;
  return (
    <Card
      title="The real TPU compiler"
      hint="Compiled by libtpu, not run. HBM is the chip's memory: the program's peak, of what the chip leaves to programs. It changes no model's status."
    >
      <Table rows={model.tpuCompile} columns={COMPILE_COLUMNS} class="tight" />
    </Card>
  );
}

export function Graph({ model: { graph, artifacts } }: Props): JSX.Element | null {
  const files = artifacts.filter((artifact) => artifact.kind !== "reproducer");
  if (!graph && files.length === 0) return null;
  const operators = Object.entries(graph?.operators ?? {}).map(([op, use]) => ({ op, ...use }));
  const missing = operators.filter((use) => use.support === "missing").map((use) => use.op);
  const columns: Column<(typeof operators)[number]>[] = [
    { title: "Operator", class: "name", cell: (use) => <code>{use.op}</code> },
    { title: "In TorchTPU", cell: (use) => <Support support={use.support} /> },
    { title: "Calls", class: "number", cell: (use) => formatCount(use.count) },
  ];
  return (
    <Card title="Graph and logs">
      <FileLinks files={files} />
      {missing.length > 0 && (
        <p>
          TorchTPU lacks <code>{missing.join(", ")}</code>.
        </p>
      )}
      {operators.length > 0 && (
        <details>
          <summary>{plural(operators.length, "operator")} in the exported graph</summary>
          <Table
            rows={operators.toSorted((a, b) => b.count - a.count)}
            columns={columns}
            class="tight"
          />
        </details>
      )}
    </Card>
  );
}

export function About({ model }: Props): JSX.Element {
  const { info } = model;
  const lines = (texts: readonly string[] = []): JSX.Element[] | undefined =>
    texts.length > 0 ? firstLines(texts, 8).map((text) => <div key={text}>{text}</div>) : undefined;
  const attempts = model.attempts.map(({ worker, startedAt, outcome, message }) =>
    [`${outcome} on ${worker}`, formatDate(startedAt), message].filter(Boolean).join(", "),
  );
  return (
    <Card title="Model" wide>
      <Definitions
        entries={[
          ["Class", info && `${info.className} (${info.library})`],
          ["Parameters", info && formatCount(info.parameters)],
          [
            "Weights",
            [model.weights, info?.checkpointDtype && `saved as ${info.checkpointDtype}`]
              .filter(Boolean)
              .join(", "),
          ],
          ["Revision", code(model.revision)],
          ["Task", model.task],
          [
            "Inputs",
            lines(Object.entries(info?.inputs ?? {}).map(([name, type]) => `${name}: ${type}`)),
          ],
          ["Seeded weights", lines(info?.missingWeights)],
          ["Unused weights", lines(info?.unusedWeights)],
          ["Notes", lines(info?.notes)],
          ["Attempts", lines(attempts)],
        ]}
      />
    </Card>
  );
}
