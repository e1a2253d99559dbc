import { dot, line, ruleY, text } from "@observablehq/plot";
import type { JSX } from "preact";
import { cellLabel } from "../../src/compare/describe.js";
import {
  formatCount,
  formatError,
  formatMs,
  formatShare,
  formatUnits,
  plural,
  threeDigits,
} from "../../src/lib/text.js";
import type { PerformanceCell, PerformanceModel } from "../../src/publish/formats.js";
import { lineOf, nameOf } from "../shared/cells.js";
import { Chart, decades, INK, onLogAxis } from "../shared/chart.js";
import { Card } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";
import { type Bar, Bars, times } from "./bars.js";
import { measuredOn } from "./page.js";

type Props = { model: PerformanceModel };

export function conditionsOf(model: PerformanceModel): string {
  return measuredOn(`${model.shape} ${model.dtype}`);
}

export function ThreeCosts({ model }: Props): JSX.Element {
  const bars = (msOf: (cell: PerformanceCell) => number | undefined): Bar[] =>
    model.cells.flatMap((cell) => {
      const value = msOf(cell);
      return value === undefined ? [] : { name: nameOf(cell), value, text: formatMs(value) };
    });
  const { cpuBaselineMs } = model;
  const cpu = cpuBaselineMs
    ? [{ name: "PyTorch CPU", value: cpuBaselineMs, text: formatMs(cpuBaselineMs), quiet: true }]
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
    >
      {rungs.length > 1 ? (
        <Table rows={rungs} columns={columns} class="tight" />
      ) : (
        <p class="empty">It needs strict and another mode, timed at one precision.</p>
      )}
    </Card>
  );
}

export function PrecisionCost({ model }: Props): JSX.Element {
  const seriesOf = (cell: PerformanceCell): string => cellLabel(lineOf(cell));
  const varied = new Set(model.cells.filter((cell) => cell.costOverMedium).map(seriesOf));
  const points = model.cells
    .filter(
      (cell) =>
        varied.has(seriesOf(cell)) && cell.steady.recompilations === 0 && cell.error !== undefined,
    )
    .map((cell) => ({
      series: seriesOf(cell),
      error: onLogAxis(cell.error ?? 0),
      ms: cell.steady.medianMs,
      name: `${varied.size > 1 ? nameOf(cell) : cell.precision} ${times(cell.costOverMedium ?? 1)}`,
    }));
  const at = { x: "error", y: "ms" };
  return (
    <Card
      title="Cost of precision against its error"
      hint={`${[...varied].join(", ")} · ${conditionsOf(model)}`}
    >
      {points.length === 0 ? (
        <p class="empty">It needs medium and another precision, timed in one mode.</p>
      ) : (
        <Chart
          label={points
            .map((point) => `${point.name}, error ${formatError(point.error)}`)
            .join("; ")}
          data={model}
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
              line(points, { ...at, z: "series", stroke: INK.accent }),
              dot(points, { ...at, fill: INK.accent, r: 4.5 }),
              text(points, { ...at, text: "name", dx: 4, dy: -12, textAnchor: "start" }),
            ],
          })}
        />
      )}
    </Card>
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
  return (
    <Card title="All timings" hint={conditionsOf(model)} wide>
      {model.cells.length > 0 && <Table rows={model.cells} columns={columns} class="tight" />}
      {model.untimed?.map((cell) => (
        <p key={nameOf(cell)} class="message">
          {nameOf(cell)} passed, but its timing broke off: {cell.message}
        </p>
      ))}
    </Card>
  );
}
