import type { JSX } from "preact";
import { formatError, formatShare, plural } from "../../src/lib/text.js";
import type { Measurement, OutputStatistics } from "../../src/protocol/statistics.js";
import { limitFor, PROFILES } from "../../src/verdict/limit.js";
import { MEASURES } from "../shared/guide.js";
import { Badge } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";
import { page } from "./page.js";

const OUTPUTS_SHOWN = 6;

function outputNotes({ kind, defect, cosine, masked, tiedShare }: OutputStatistics): string {
  return [
    defect && `${defect.kind}: ${defect.detail}`,
    kind === "exact" && "compared exactly",
    kind === "noise" && "zero but for rounding",
    typeof cosine === "number" && `cosine ${cosine.toFixed(6)}`,
    masked && `${plural(masked.elements, "undefined element")} left out`,
    tiedShare && `${formatShare(tiedShare, 1)} near ties`,
  ]
    .filter(Boolean)
    .join(", ");
}

/** Limits are worked out here, so a run whose rule worked them out in another way shows none. */
const RULE = page.run.conditions?.verdictRule.version ?? 0;
const { limitsSince, version } = PROFILES[page.run.backend];
const SAME_RULE = limitsSince <= RULE && RULE <= version;

function shareOfLimit(measurement: Measurement): number {
  return measurement.value / limitFor(measurement, page.run.backend);
}

/** A model can have hundreds of gradients; those closest to failing come first. */
function worstFirst(outputs: readonly OutputStatistics[]): OutputStatistics[] {
  const gravity = (output: OutputStatistics): number =>
    output.defect ? Number.MAX_VALUE : Math.max(0, ...output.measurements.map(shareOfLimit));
  return outputs.toSorted((a, b) => gravity(b) - gravity(a));
}

function Measured({ measurement }: { measurement: Measurement }): JSX.Element {
  const value = formatError(measurement.value);
  return (
    <>
      {SAME_RULE && shareOfLimit(measurement) > 1 ? <Badge status="fail" text={value} /> : value}
      {SAME_RULE && <small>limit {formatError(limitFor(measurement, page.run.backend))}</small>}
      <small>yardstick {formatError(measurement.yardstick)}</small>
    </>
  );
}

export function Outputs({ outputs }: { outputs: readonly OutputStatistics[] }): JSX.Element {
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
        return found && <Measured measurement={found} />;
      },
    })),
  ];
  const rows = worstFirst(outputs);
  const rest = rows.splice(OUTPUTS_SHOWN);
  return (
    <>
      <Table rows={rows} columns={columns} class="tight" />
      {rest.length > 0 && (
        <details>
          <summary>{plural(rest.length, "more output")}</summary>
          <Table rows={rest} columns={columns} class="tight" />
        </details>
      )}
    </>
  );
}
