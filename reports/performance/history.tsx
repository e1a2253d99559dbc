import { dot, line, ruleX, ruleY } from "@observablehq/plot";
import type { JSX } from "preact";
import { timingObstacle } from "../../src/compare/conditions.js";
import { timingLabel } from "../../src/compare/describe-performance.js";
import type { CellTimings, RunTimings } from "../../src/compare/timings.js";
import { formatMs } from "../../src/lib/text.js";
import type { PerformanceModel } from "../../src/publish/formats.js";
import { idOf } from "../shared/cells.js";
import { Chart, INK } from "../shared/chart.js";
import { historyRuns, Loaded, loadData } from "../shared/data.js";
import { Choice } from "../shared/filters.js";
import { Card } from "../shared/parts.js";
import { page } from "./page.js";
import { conditionsOf } from "./timings.js";

type Point = CellTimings & { runId: string };

/** Oldest first, from runs under like conditions. */
async function loadHistory(key: string): Promise<Point[]> {
  const runs = await Promise.all(
    historyRuns(page.runs, page.run).map((run) => loadData<RunTimings>(run.file)),
  );
  const found = runs.flatMap(({ run, models }) =>
    models.filter((model) => model.key === key).map((model) => ({ run, model })),
  );
  const [own, ...earlier] = found;
  if (!own) return [];
  const alike = earlier.filter(
    ({ run, model }) => model.input === own.model.input && !timingObstacle(run, own.run),
  );
  return [own, ...alike]
    .reverse()
    .flatMap(({ run, model }) => model.cells.map((cell) => ({ ...cell, runId: run.id })));
}

function HistoryChart({ points }: { points: readonly Point[] }): JSX.Element {
  const title = (point: Point): string =>
    `${point.runId}: ${formatMs(point.medianMs)} ± ${formatMs(point.spreadMs / 2)}`;
  const label = points.map(title).join("; ");
  const at = { x: "runId", y: "medianMs" };
  const ids = points.map((point) => point.runId);
  return (
    <Chart
      label={label}
      data={label}
      options={(width) => ({
        height: 220,
        marginTop: 28,
        x: {
          type: "point",
          domain: ids,
          label: null,
          // A run's id starts with its date and time, and is too wide for a phone.
          tickFormat: (id: string) =>
            id.replace(/^\d{4}(\d\d)(\d\d)-(\d\d)(\d\d).*/, "$1-$2 $3:$4"),
          inset: 24,
          ticks: ids.filter(
            (_, index) => (ids.length - 1 - index) % Math.ceil((ids.length * 170) / width) === 0,
          ),
        },
        y: { label: "steady step, ms", grid: true, nice: true, ticks: 4 },
        marks: [
          ruleY([0]),
          ruleX(points, {
            x: "runId",
            y1: (point: Point) => Math.max(0, point.medianMs - point.spreadMs / 2),
            y2: (point: Point) => point.medianMs + point.spreadMs / 2,
            stroke: INK.accent,
            strokeOpacity: 0.35,
            strokeWidth: 14,
          }),
          line(points, { ...at, stroke: INK.accent }),
          dot(points, { ...at, fill: INK.accent, r: 3, title }),
        ],
      })}
    />
  );
}

export function History({
  model,
  cell,
}: {
  model: PerformanceModel;
  cell: string | undefined;
}): JSX.Element {
  const ids = model.cells.map(idOf);
  const chosen = ids.find((id) => id === cell) ?? ids[0];
  return (
    <Card
      title="History"
      hint={`The median step in each run on like hardware; the band is as tall as its interquartile range. ${conditionsOf(model)}`}
      wide
    >
      <Choice
        label="Cell"
        name="cell"
        value={chosen}
        options={ids.map((id) => [id, timingLabel(id)] as const)}
        required
      />
      <Loaded name={model.key} load={() => loadHistory(model.key)}>
        {(points) => <HistoryChart points={points.filter((point) => point.id === chosen)} />}
      </Loaded>
    </Card>
  );
}
