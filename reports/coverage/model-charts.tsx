import { dot, line, text, tickX } from "@observablehq/plot";
import type { JSX } from "preact";
import { cellLabel } from "../../src/compare/describe.js";
import { formatError } from "../../src/lib/text.js";
import type { CoverageModel } from "../../src/publish/formats.js";
import { lineOf } from "../shared/cells.js";
import { Chart, decades, INK, onLogAxis } from "../shared/chart.js";
import { Card } from "../shared/parts.js";
import { page } from "./page.js";

const MAX_LINES = 15;

export function ErrorChart({ model }: { model: CoverageModel }): JSX.Element | null {
  const points = model.cells.flatMap((cell) => {
    const { decidedBy, status, precision } = cell;
    // A cell can fail on another measure while its plain error passes; then that one is drawn.
    const other = status === "fail" && decidedBy && !((cell.error ?? 0) > (cell.limit ?? 0));
    const [error, limit] = other ? [decidedBy.value, decidedBy.limit] : [cell.error, cell.limit];
    if (typeof error !== "number" || typeof limit !== "number") return [];
    const name = cellLabel(lineOf(cell));
    const note = other ? decidedBy.measure : "";
    const title = `${name} ${precision}: ${status}, error ${formatError(error)}, limit ${formatError(limit)}`;
    return {
      name,
      precision,
      status,
      note,
      title,
      error: onLogAxis(error),
      limit: onLogAxis(limit),
    };
  });
  if (points.length === 0) return null;

  const names = [...new Set(points.map((point) => point.name))];
  const precisions = page.run.settings.precisions.filter((each) =>
    points.some((point) => point.precision === each),
  );
  const at = { y: "name", fy: "precision" };
  const marked = (status: string) => points.filter((point) => point.status === status);
  return (
    <Card
      title="Error against its limit"
      wide={names.length > MAX_LINES}
      hint="● passes and ✕ fails. The upright line is the limit: what a correct backend's rounding could reach at that precision."
    >
      <Chart
        label="Each cell's error beside its limit. The table of cells has the figures."
        data={model}
        options={(width) => ({
          height: 60 + precisions.length * (names.length * 17 + 14),
          marginLeft: 14 + 7 * Math.max(...names.map((name) => name.length)),
          marginRight: 64,
          marginBottom: 40,
          x: {
            ...decades(
              points.flatMap((point) => [point.error, point.limit]),
              width / 70,
            ),
            label: "relative error",
          },
          y: { domain: names, label: null, tickSize: 0, padding: 0 },
          fy: { domain: precisions, label: null, padding: 0.16 },
          marks: [
            tickX(points, { ...at, x: "limit", strokeWidth: 2 }),
            dot(marked("pass"), { ...at, x: "error", fill: INK.pass, r: 4.5, title: "title" }),
            dot(marked("fail"), {
              ...at,
              x: "error",
              symbol: "times",
              stroke: INK.fail,
              strokeWidth: 2.5,
              r: 4.5,
              title: "title",
            }),
            dot(marked("error"), {
              ...at,
              x: "error",
              symbol: "square",
              stroke: INK.error,
              title: "title",
            }),
            text(points, { ...at, x: "error", text: "note", dx: 10, textAnchor: "start" }),
          ],
        })}
      />
    </Card>
  );
}

export function LayerChart({ blame }: Pick<CoverageModel, "blame">): JSX.Element | null {
  if (!blame?.layers || blame.layers.length < 2) return null;
  const layers = blame.layers.map(({ module, error, limit }, index) => ({
    order: index + 1,
    module: module || "the whole model",
    error: onLogAxis(error),
    limit: onLogAxis(limit),
    title: `${module}: error ${formatError(error)}, limit ${formatError(limit)}`,
  }));
  const over = layers.filter((layer) => layer.error > layer.limit);
  const [first] = over;
  const finding = first
    ? `The first over its limit is ${first.module}.`
    : "None is over its limit.";
  const at = { x: "order", y: "error", title: "title" };
  return (
    <Card
      title="Error by layer"
      hint={`The error after each module in ${cellLabel(blame.cell)}, against the dashed limit. ${finding}`}
    >
      <Chart
        label={`Error after each of ${layers.length} modules. ${finding}`}
        data={blame}
        options={(width) => ({
          height: 320,
          marginLeft: 50,
          marginTop: 28,
          marginBottom: 40,
          x: {
            label: "modules, in the order that they finish",
            inset: 10,
            ticks: Math.min(layers.length - 1, width / 70),
            tickFormat: "d",
          },
          y: {
            ...decades(
              layers.flatMap((layer) => [layer.error, layer.limit]),
              8,
            ),
            label: "relative error",
            insetTop: 20,
          },
          marks: [
            line(layers, { x: "order", y: "limit", strokeDasharray: "4 3" }),
            line(layers, { x: "order", y: "error", stroke: INK.muted }),
            dot(
              layers.filter((layer) => !over.includes(layer)),
              { ...at, fill: INK.pass, r: 3 },
            ),
            dot(over, { ...at, symbol: "times", stroke: INK.fail, strokeWidth: 2, r: 3.5 }),
            text(over.slice(0, 1), {
              ...at,
              text: "module",
              dy: -12,
              textAnchor: (first?.order ?? 0) > layers.length / 2 ? "end" : "start",
              fontWeight: 600,
            }),
          ],
        })}
      />
    </Card>
  );
}
