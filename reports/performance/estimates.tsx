import { dot, line, text } from "@observablehq/plot";
import type { JSX } from "preact";
import { formatCount, formatMs, formatShare, formatUnits } from "../../src/lib/text.js";
import type { CompilerEstimates, TpuCompile } from "../../src/protocol/performance.js";
import { Chart, decades, INK } from "../shared/chart.js";
import { MEMORY } from "../shared/guide.js";
import { Card, Definitions } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";

type Props = { targets: readonly TpuCompile[] };
type Estimated = TpuCompile & { estimates: CompilerEstimates };

function estimated(targets: readonly TpuCompile[]): Estimated[] {
  return targets.filter((target): target is Estimated => target.estimates !== undefined);
}

function holdsFor(targets: readonly TpuCompile[]): string {
  const conditions = new Set(
    targets.map((each) => `${each.workload}, ${each.shape}, ${each.dtype}`),
  );
  return `The TPU compiler's estimates for ${[...conditions].join("; ")}. Nothing ran on these chips.`;
}

function MemoryUse({ hbmBytes = 0, hbmCapacityBytes }: TpuCompile): JSX.Element {
  const fits = hbmBytes <= hbmCapacityBytes;
  return (
    <>
      {formatUnits(hbmBytes, "B")} of {formatUnits(hbmCapacityBytes, "B")}:{" "}
      <strong>{fits ? `fits, ${formatShare(hbmBytes, hbmCapacityBytes)}` : "too large"}</strong>
      <span class="bar" aria-hidden="true">
        <span
          class={fits ? "accent" : "fail"}
          style={{ width: `${Math.min(100, (100 * hbmBytes) / hbmCapacityBytes)}%` }}
        />
      </span>
    </>
  );
}

export function Memory({ targets }: Props): JSX.Element {
  const bytes = (
    title: string,
    part: "argumentBytes" | "temporaryBytes" | "paddingBytes",
  ): Column<TpuCompile> => ({
    title,
    class: "number",
    cell: ({ estimates }) => (estimates ? formatUnits(estimates[part], "B") : "–"),
  });
  const columns: Column<TpuCompile>[] = [
    { title: "Chip", cell: (each) => each.target },
    {
      title: "Peak HBM",
      class: "name",
      cell: (each) => each.hbmBytes !== undefined && <MemoryUse {...each} />,
    },
    bytes("Arguments", "argumentBytes"),
    bytes("Temporary", "temporaryBytes"),
    bytes("Padding", "paddingBytes"),
  ];
  return (
    <Card
      title="Memory against each chip's capacity"
      hint={`HBM is the chip's own memory. ${holdsFor(targets)}`}
    >
      <Table rows={targets} columns={columns} class="tight stacked" />
      <Definitions entries={Object.entries(MEMORY)} />
    </Card>
  );
}

export function Roofline({ targets }: Props): JSX.Element | null {
  const points = estimated(targets)
    .filter(({ estimates }) => estimates.flops > 0 && estimates.bytesAccessed > 0)
    .map(({ target, estimates: { flops, bytesAccessed, roofline } }) => {
      const { peakFlopsPerSecond: peak, peakBytesPerSecond: bandwidth } = roofline;
      const roof = (intensity: number): number => Math.min(peak, intensity * bandwidth);
      const x = flops / bytesAccessed;
      const finding = `${target}: at least ${formatMs(roofline.boundMs)}, bound by ${roofline.limitedBy}`;
      return { target, roof, x, y: roof(x), ridge: peak / bandwidth, finding };
    });
  if (points.length === 0) return null;

  const marks = points.flatMap((point) => [point.x, point.ridge]);
  const [low, high] = [Math.min(...marks) / 3, Math.max(...marks) * 3];
  const roofs = points.flatMap(({ target, roof, ridge }) =>
    [low, ridge, high].map((x) => ({ target, x, y: roof(x) })),
  );
  const findings = points.map((point) => point.finding).join("; ");
  return (
    <Card
      title="Roofline"
      hint={`The dot is the most that this graph could reach. ${findings}. ${holdsFor(targets)}`}
    >
      <Chart
        label={findings}
        data={targets}
        options={(width) => ({
          height: 250,
          marginLeft: 56,
          marginRight: 40,
          marginTop: 28,
          marginBottom: 40,
          x: {
            ...decades([low, high], width / 70),
            tickFormat: "~g",
            label: "FLOPs for each byte moved",
          },
          y: {
            ...decades(
              roofs.map((point) => point.y),
              6,
            ),
            tickFormat: "~s",
            label: "FLOPs a second",
          },
          marks: [
            line(roofs, { x: "x", y: "y", z: "target", stroke: INK.muted }),
            text(
              roofs.filter((point) => point.x === high),
              { x: "x", y: "y", text: "target", dx: 5, textAnchor: "start" },
            ),
            dot(points, { x: "x", y: "y", fill: INK.accent, r: 5, title: "finding" }),
          ],
        })}
      />
    </Card>
  );
}

export function CompilerDetail({ targets }: Props): JSX.Element | null {
  const rows = estimated(targets);
  if (rows.length === 0) return null;
  const figure = (
    title: string,
    show: (estimates: CompilerEstimates) => string,
  ): Column<Estimated> => ({
    title,
    class: "number",
    cell: (row) => show(row.estimates),
  });
  const columns: Column<Estimated>[] = [
    { title: "Chip", cell: (row) => row.target },
    figure("Compile time", (each) => formatMs(each.compileMs)),
    figure("Arithmetic", (each) => formatUnits(each.flops, "FLOP")),
    figure("Bytes moved", (each) => formatUnits(each.bytesAccessed, "B")),
    figure("Small serial ops", (each) => formatCount(each.smallSerialOps)),
    {
      title: "Costliest fusions",
      class: "name",
      cell: (row) =>
        row.estimates.costliestFusions.map(({ name, source, cycles }) => (
          <div key={name}>
            <code>{name}</code> {formatCount(cycles)} cycles <small>{source}</small>
          </div>
        )),
    },
  ];
  return (
    <Card title="What the TPU compiler made" hint={holdsFor(rows)} wide>
      <Table rows={rows} columns={columns} class="tight stacked" />
    </Card>
  );
}
