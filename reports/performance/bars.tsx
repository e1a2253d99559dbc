import { barX, ruleX, text } from "@observablehq/plot";
import type { JSX } from "preact";
import { groupBy } from "../../src/lib/group.js";
import { Chart, INK } from "../shared/chart.js";

export interface Bar {
  /** The heading that it stands under. */
  group: string;
  name: string;
  value: number;
  /** Printed at the bar's end. */
  text: string;
  /** A bar that is there for comparison. */
  quiet?: boolean;
}

const CHARACTER_WIDTH = 7.5;

type Props = { label: string; bars: readonly Bar[] };

export function Bars({ label, bars }: Props): JSX.Element {
  if (bars.length === 0) return <p class="empty">Not measured.</p>;
  return (
    <>
      {groupBy([...bars], ({ group }) => group).map((same) => (
        <div key={same[0].group}>
          <h3>{same[0].group}</h3>
          <BarChart label={`${label}, ${same[0].group}`} bars={same} />
        </div>
      ))}
    </>
  );
}

/** Bars from zero, each with its figure, so they need no axis. */
function BarChart({ label, bars }: Props): JSX.Element {
  const room = (texts: string[]): number =>
    12 + CHARACTER_WIDTH * Math.max(...texts.map((each) => each.length));
  const described = `${label}: ${bars.map((bar) => `${bar.name} ${bar.text}`).join("; ")}`;
  return (
    <Chart
      label={described}
      data={described}
      options={() => ({
        height: 26 * bars.length,
        margin: 0,
        marginLeft: room(bars.map((bar) => bar.name)),
        marginRight: room(bars.map((bar) => bar.text)),
        x: { axis: null },
        y: { domain: bars.map((bar) => bar.name), label: null, tickSize: 0, padding: 0.3 },
        color: { type: "identity" },
        marks: [
          barX(bars, {
            x: "value",
            y: "name",
            fill: (bar: Bar) => (bar.quiet ? INK.muted : INK.accent),
            rx: 2,
          }),
          ruleX([0], { stroke: INK.muted }),
          text(bars, { x: "value", y: "name", text: "text", dx: 6, textAnchor: "start" }),
        ],
      })}
    />
  );
}

export function times(ratio: number | undefined): string {
  return ratio === undefined ? "–" : `${ratio.toFixed(2)}×`;
}
