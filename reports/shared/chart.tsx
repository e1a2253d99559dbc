import { type PlotOptions, plot } from "@observablehq/plot";
import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";

export const INK = {
  pass: "var(--pass)",
  fail: "var(--fail)",
  error: "var(--error)",
  skip: "var(--skip)",
  accent: "var(--accent)",
  muted: "var(--muted)",
};

/** Below this the labels leave no room, so the drawing is scaled down instead. */
const MIN_WIDTH = 300;

interface ChartProps {
  /** What the chart shows, for readers who cannot see it. */
  label: string;
  /** It is drawn again only when this or its width changes. */
  data: unknown;
  options: (width: number) => PlotOptions;
}

export function Chart({ label, data, options }: ChartProps): JSX.Element {
  const holder = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const element = holder.current as HTMLDivElement;
    let drawnWidth = 0;
    const observer = new ResizeObserver(() => {
      const width = Math.max(MIN_WIDTH, element.clientWidth);
      if (width === drawnWidth) return;
      drawnWidth = width;
      const drawing = plot({ width, style: { fontSize: "12px" }, ...options(width) });
      drawing.setAttribute("aria-hidden", "true");
      element.replaceChildren(drawing);
    });
    observer.observe(element);
    return () => observer.disconnect();
  }, [data]);
  return <div class="chart" role="img" aria-label={label} ref={holder} />;
}

/** A log axis cannot show an exact zero. */
export function onLogAxis(error: number): number {
  return Math.max(error, 1e-10);
}

/** A log scale over whole decades, with a tick on few enough of them to fit. */
export function decades(values: readonly number[], maxTicks: number): PlotOptions["x"] {
  const powers = values.map((value) => Math.log10(onLogAxis(value)));
  const low = Math.floor(Math.min(...powers) - 0.05);
  const high = Math.ceil(Math.max(...powers) + 0.05);
  const step = Math.ceil((high - low + 1) / Math.max(2, Math.floor(maxTicks)));
  const ticks = Array.from({ length: Math.floor((high - low) / step) + 1 }, (_, index) =>
    Number(`1e${low + index * step}`),
  );
  const domain = [Number(`1e${low}`), Number(`1e${high}`)];
  return {
    type: "log",
    domain,
    ticks,
    tickFormat: (tick: number) => tick.toExponential(0),
    grid: true,
  };
}
