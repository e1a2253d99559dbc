import type { JSX } from "preact";
import { formatCount, printable } from "../../src/lib/text.js";
import { SAMPLE_KINDS } from "../../src/protocol/operators.js";
import type { CellResult, SampleFault } from "../../src/protocol/results.js";
import type { PublishedArtifact } from "../../src/publish/formats.js";
import { Badge, STATUSES } from "../shared/parts.js";
import { type Column, Table } from "../shared/table.js";

interface Props {
  samples: NonNullable<CellResult["samples"]>;
  artifacts: readonly PublishedArtifact[];
}

export function Samples({ samples: { counts, faults }, artifacts }: Props): JSX.Element {
  const columns: Column<SampleFault>[] = [
    { title: "Fails with", class: "wrap", cell: ({ kind }) => SAMPLE_KINDS[kind] },
    { title: "Samples", class: "number", cell: ({ count }) => formatCount(count) },
    {
      title: "The smallest of them",
      class: "name",
      cell: ({ reason, message, script }) => {
        const path = artifacts.find(({ name }) => name === script)?.path;
        return (
          <>
            <Badge status="fail" text={reason} />{" "}
            {path && (
              <a href={path} download="repro.py">
                repro.py
              </a>
            )}
            <p class="message">{printable(message, 600)}</p>
          </>
        );
      },
    },
  ];
  const present = STATUSES.filter((status) => counts[status] > 0);
  return (
    <>
      <p>
        Samples: {present.map((status) => `${formatCount(counts[status])} ${status}`).join(", ")}.
      </p>
      {faults.length > 0 && <Table rows={faults} columns={columns} class="tight stacked" />}
    </>
  );
}
