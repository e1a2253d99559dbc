import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { timingLabel } from "../../src/compare/describe-performance.js";
import { groupBy } from "../../src/lib/group.js";
import { formatCount, formatMs, formatUnits, plural } from "../../src/lib/text.js";
import { workloadId, workloadLabel } from "../../src/protocol/workloads.js";
import type { PerformanceTotals } from "../../src/publish/formats.js";
import { CPU_TIMINGS } from "../../src/publish/notes.js";
import type { PerformanceRow } from "../../src/publish/page-data.js";
import { sumOf } from "../../src/publish/tally.js";
import { Choice, matcher, Search } from "../shared/filters.js";
import { Card, Labels } from "../shared/parts.js";
import { RunLine } from "../shared/shell.js";
import { type Column, List } from "../shared/table.js";
import { hrefWith, type Params } from "../shared/url.js";
import { type Bar, Bars, times } from "./bars.js";
import { LatestChanges } from "./changes.js";
import { measuredOn, page } from "./page.js";

export function CpuWarning(): JSX.Element | null {
  return page.run.backend === "cpu" ? (
    <p class="banner">{CPU_TIMINGS} The estimates from the TPU compiler are for real chips.</p>
  ) : null;
}

function ratioBars(base: string, means: PerformanceTotals["costOverMedium"]): Bar[] {
  const bars = means.map(({ workload = "", mode, precision, cells, geometricMean, ...how }) => ({
    group: workloadLabel(workloadId({ workload, ...how })),
    name: `${mode} ${precision}`,
    value: geometricMean,
    text: `${times(geometricMean)} (${plural(cells, "cell")})`,
  }));
  return groupBy(bars, ({ group }) => group).flatMap((same) => [
    { group: same[0].group, name: base, value: 1, text: times(1), quiet: true },
    ...same,
  ]);
}

function NotMeasured(): JSX.Element | null {
  const { notMeasured, noResult } = page;
  if (sumOf(notMeasured) === 0) return null;
  const counts = Object.entries({
    ...notMeasured,
    error: notMeasured.error - noResult,
    [page.state === "running" ? "waiting" : "no result"]: noResult,
  });
  const parts = counts
    .filter(([, count]) => count > 0)
    .map(([name, count]) => `${formatCount(count)} ${name}`);
  return (
    <p>
      Not measured: {plural(sumOf(notMeasured), "model")} ({parts.join(", ")}).{" "}
      <a href="../coverage/index.html">Coverage</a> says why.
    </p>
  );
}

function Summary(): JSX.Element {
  const { timedModels, timedCells, recompiledCells, speedupOverStrict, costOverMedium } =
    page.totals;
  const mean = `Geometric mean of steady steps · ${measuredOn()}`;
  return (
    <>
      <h1>
        {timedCells > 0
          ? `${plural(timedCells, "passing cell")} timed in ${plural(timedModels, "model")}`
          : "No cell was timed"}
      </h1>
      <RunLine run={page.run} />
      <CpuWarning />
      <NotMeasured />
      {recompiledCells > 0 && (
        <p>
          {plural(recompiledCells, "cell")} recompiled while being timed, and stayed out of the
          ratios.
        </p>
      )}
      {timedCells > 0 && (
        <div class="cards">
          <LatestChanges />
          <Card title="Mode ladder: speed over strict" hint={mean}>
            <Bars label="Speed over strict" bars={ratioBars("strict", speedupOverStrict)} />
          </Card>
          <Card title="Cost of precision: time over medium" hint={mean}>
            <Bars label="Time over medium" bars={ratioBars("medium", costOverMedium)} />
          </Card>
        </div>
      )}
    </>
  );
}

const TARGETS = [...new Set(page.rows.flatMap((row) => row.hbm.map(([target]) => target)))].sort();
const DEFAULT_CELL =
  page.cells.find((id) => id === "forward/default/compile/medium") ?? page.cells[0];

function Name({ row, workload }: { row: PerformanceRow; workload: string }): JSX.Element {
  return (
    <>
      <a href={hrefWith({ model: row.key })}>{row.id}</a>{" "}
      <span class="muted">{row.architecture}</span>
      <Labels labels={row.labels} />
      <small>
        {row.shapes[workload] && `${workloadLabel(workload)} · ${row.shapes[workload]}`}
      </small>
    </>
  );
}

function columns(cell: number): Column<PerformanceRow>[] {
  const timing = (title: string, part: 0 | 1 | 3): Column<PerformanceRow> => {
    const sortBy = (row: PerformanceRow): number | undefined =>
      row.cells[cell]?.[part] ?? undefined;
    const show = (row: PerformanceRow): JSX.Element | string => {
      const [ms, plusMinusMs] = [sortBy(row), row.cells[cell]?.[2] ?? 0];
      return ms === undefined ? (
        "–"
      ) : (
        <>
          {formatMs(ms)}
          {part === 1 && <small>± {formatMs(plusMinusMs)}</small>}
        </>
      );
    };
    return { title, class: "number", sortBy, cell: show };
  };
  const memory = (target: string): Column<PerformanceRow> => {
    const find = (row: PerformanceRow) => row.hbm.find(([each]) => each === target);
    const show = (row: PerformanceRow): JSX.Element | string => {
      const [, bytes, capacity] = find(row) ?? [];
      if (bytes === undefined || capacity === undefined) return "–";
      return (
        <>
          {formatUnits(bytes, "B")}
          <small>
            {bytes > capacity ? "over" : "of"} {formatUnits(capacity, "B")}
          </small>
        </>
      );
    };
    return {
      title: `HBM on ${target}`,
      class: "number",
      sortBy: (row) => find(row)?.[1],
      cell: show,
    };
  };
  return [
    {
      title: "Model",
      class: "name",
      cell: (row) => <Name row={row} workload={page.cells[cell]?.split("/")[0] ?? ""} />,
      sortBy: (row) => row.id.toLowerCase(),
    },
    timing("First execution", 0),
    timing("Steady step", 1),
    timing("Shape change", 3),
    ...TARGETS.map(memory),
  ];
}

function Models({ params }: { params: Params }): JSX.Element {
  const cell = params.cell ?? DEFAULT_CELL;
  const rows = useMemo(() => {
    const matches = matcher(params.q);
    return page.rows.filter((row) =>
      matches(`${row.id} ${row.architecture ?? ""} ${row.labels}`.toLowerCase()),
    );
  }, [params.q]);
  return (
    <Card
      title="Models"
      hint={`Timings: ${measuredOn()} HBM is the TPU compiler's estimate of the peak in the chip's own memory.`}
    >
      <div class="filters">
        <Search params={params} hint="Search models" />
        <Choice
          label="Cell"
          name="cell"
          value={cell}
          options={page.cells.map((id) => [id, timingLabel(id)] as const)}
          required
        />
      </div>
      <List
        rows={rows}
        columns={columns(page.cells.indexOf(cell ?? ""))}
        params={params}
        class="stacked"
        empty="No model matches."
      />
    </Card>
  );
}

// The same element each time, so that typing in the search box redraws only the models.
const SUMMARY = <Summary />;

export function Overview({ params }: { params: Params }): JSX.Element {
  return <>{[SUMMARY, page.rows.length > 0 && <Models key="models" params={params} />]}</>;
}
