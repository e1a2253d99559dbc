import { dot, line, ruleY, text } from "@observablehq/plot";
import type { JSX } from "preact";
import { timingLabel } from "../../src/compare/describe-performance.js";
import { groupBy } from "../../src/lib/group.js";
import {
  formatCount,
  formatError,
  formatMs,
  formatShare,
  formatUnits,
  plural,
  threeDigits,
} from "../../src/lib/text.js";
import { workloadId, workloadLabel } from "../../src/protocol/workloads.js";
import type { PerformanceCell, PerformanceModel } from "../../src/publish/formats.js";
import { lineOf, nameOf } from "../shared/cells.js";
import { Chart, decades, INK, onLogAxis } from "../shared/chart.js";
import { Card } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";
import { type Bar, Bars, times } from "./bars.js";
import { measuredOn, page } from "./page.js";

type Props = { model: PerformanceModel };

export function conditionsOf(model: PerformanceModel): string {
  const inputs = groupBy(model.cells, workloadId).map(
    ([cell]) => `${workloadLabel(workloadId(cell))} on ${cell.shape ?? model.shape}`,
  );
  return measuredOn(inputs.join("; "));
}

export function ThreeCosts({ model }: Props): JSX.Element {
  const bars = (msOf: (cell: PerformanceCell) => number | undefined): Bar[] =>
    model.cells.flatMap((cell) => {
      const value = msOf(cell);
      const [group, name] = [workloadLabel(workloadId(cell)), `${cell.mode} ${cell.precision}`];
      return value === undefined ? [] : { group, name, value, text: formatMs(value) };
    });
  const { cpuBaselineMs } = model;
  const group = workloadLabel(workloadId(model.cells[0] ?? { workload: "" }));
  const cpu = cpuBaselineMs
    ? [
        {
          group,
          name: "PyTorch CPU",
          value: cpuBaselineMs,
          text: formatMs(cpuBaselineMs),
          quiet: true,
        },
      ]
    : [];
  const charts = {
    "First execution": bars((cell) => cell.first.totalMs),
    "Steady step": [...bars((cell) => cell.steady.medianMs), ...cpu],
    "Shape change": bars((cell) => cell.shapeChange?.totalMs),
  };
  return (
    <div class="cards thirds wide">
      {Object.entries(charts).map(([title, each]) => (
        <Card key={title} title={title} hint={conditionsOf(model)}>
          <Bars label={title} bars={each} />
        </Card>
      ))}
    </div>
  );
}

function figure(
  title: string,
  main: (cell: PerformanceCell) => string,
  under?: (cell: PerformanceCell) => string | undefined,
): Column<PerformanceCell> {
  return {
    title,
    class: "number",
    cell: (cell) => (
      <>
        {main(cell)}
        <small>{under?.(cell)}</small>
      </>
    ),
  };
}

function payback({ paybackSteps }: PerformanceCell): string {
  if (paybackSteps === undefined) return "–";
  return paybackSteps === null ? "never" : `from step ${formatCount(paybackSteps)}`;
}

const NAME: Column<PerformanceCell> = {
  title: "Cell",
  class: "name",
  cell: (cell) => (
    <>
      {nameOf(cell)}
      {cell.steady.recompilations > 0 && <span class="label error">recompiled while timed</span>}
    </>
  ),
};

export function Ladder({ model }: Props): JSX.Element {
  const rungs = model.cells.filter((cell) => cell.mode === "strict" || cell.speedupOverStrict);
  const columns = [
    NAME,
    figure("Steady step", (cell) => formatMs(cell.steady.medianMs)),
    figure("Speed over strict", (cell) => times(cell.speedupOverStrict)),
    figure("Over PyTorch CPU", (cell) => times(cell.speedupOverCpu)),
    figure("Pays off", payback),
  ];
  return (
    <Card
      title="Mode ladder"
      hint={`A mode pays off once its faster steps have made up for its slower start. ${conditionsOf(model)}`}
      wide
    >
      {rungs.length > 1 ? (
        <Table rows={rungs} columns={columns} class="tight stacked" />
      ) : (
        <p class="empty">It needs strict and another mode, timed at one precision.</p>
      )}
    </Card>
  );
}

export function PrecisionCost({ model }: Props): JSX.Element {
  const series = groupBy(model.cells, lineOf).filter((cells) =>
    cells.some((cell) => cell.costOverMedium),
  );
  return (
    <Card title="Cost of precision against its error" hint={conditionsOf(model)}>
      {series.length === 0 && (
        <p class="empty">It needs medium and another precision, timed in one mode.</p>
      )}
      {series.map((cells) => (
        <div key={lineOf(cells[0])}>
          <h3>{timingLabel(lineOf(cells[0]))}</h3>
          <CostChart cells={cells} />
        </div>
      ))}
    </Card>
  );
}

function CostChart({ cells }: { cells: PerformanceCell[] }): JSX.Element {
  const points = cells
    .filter((cell) => cell.steady.recompilations === 0 && cell.error !== undefined)
    .map((cell) => ({
      error: onLogAxis(cell.error ?? 0),
      ms: cell.steady.medianMs,
      name: `${cell.precision} ${times(cell.costOverMedium ?? 1)}`,
    }));
  if (points.length === 0) return <p class="empty">It recompiled while being timed.</p>;
  const at = { x: "error", y: "ms" };
  return (
    <Chart
      label={points.map((point) => `${point.name}, error ${formatError(point.error)}`).join("; ")}
      data={cells[0]}
      options={(width) => ({
        height: 230,
        marginTop: 36,
        marginRight: 90,
        marginBottom: 40,
        x: {
          ...decades(
            points.map((point) => point.error),
            width / 70,
          ),
          label: "relative error",
          insetLeft: 30,
        },
        y: { label: "steady step, ms", grid: true, nice: true, ticks: 4, insetTop: 10 },
        marks: [
          ruleY([0]),
          line(points, { ...at, stroke: INK.accent }),
          dot(points, { ...at, fill: INK.accent, r: 4.5 }),
          text(points, { ...at, text: "name", dx: 4, dy: -12, textAnchor: "start" }),
        ],
      })}
    />
  );
}

export function AllTimings({ model }: Props): JSX.Element {
  const columns = [
    NAME,
    figure(
      "First execution",
      ({ first }) => formatMs(first.totalMs),
      ({ first }) => plural(first.compilations, "compilation"),
    ),
    figure("Tracing", ({ first }) => formatMs(first.traceMs)),
    figure("Compiling", ({ first }) => formatMs(first.compileMs)),
    figure("Running", ({ first }) => formatMs(first.runMs)),
    figure(
      "Steady step",
      ({ steady }) => formatMs(steady.medianMs),
      ({ steady }) =>
        `± ${formatMs(steady.spreadMs / 2)}, ${plural(steady.samplesMs.length, "sample")}`,
    ),
    figure(
      "Items a second",
      ({ steady }) => threeDigits(steady.itemsPerSecond),
      ({ mfu }) => (mfu ? `MFU ${formatShare(mfu, 1)}` : undefined),
    ),
    figure(
      "Shape change",
      ({ shapeChange }) => (shapeChange ? formatMs(shapeChange.totalMs) : "–"),
      ({ shapeChange }) =>
        shapeChange && `${shapeChange.shape}, ${plural(shapeChange.compilations, "compilation")}`,
    ),
    figure("Peak memory", ({ peakMemoryBytes }) =>
      peakMemoryBytes ? formatUnits(peakMemoryBytes, "B") : "–",
    ),
  ];
  const memory =
    page.run.backend === "cpu"
      ? "Peak memory is that of the whole runner process on this machine, with PyTorch and the compiler; it says nothing of a chip's."
      : "Peak memory is the most of the chip's own memory that was in use.";
  return (
    <Card title="All timings" hint={`${conditionsOf(model)} ${memory}`} wide>
      {model.cells.length > 0 && (
        <Table rows={model.cells} columns={columns} class="tight stacked" />
      )}
      {model.untimed?.map((cell) => (
        <p key={nameOf(cell)} class="message">
          {nameOf(cell)} passed, but its timing broke off: {cell.message}
        </p>
      ))}
    </Card>
  );
}
