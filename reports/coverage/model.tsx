import type { JSX } from "preact";
import { printable } from "../../src/lib/text.js";
import { isOperator } from "../../src/protocol/operators.js";
import { rerunCommand } from "../../src/protocol/rerun.js";
import type { CoverageModel } from "../../src/publish/formats.js";
import type { CoverageRow } from "../../src/publish/page-data.js";
import { Loaded, loadModel } from "../shared/data.js";
import { Badge, Card, Command, Labels } from "../shared/parts.js";
import { RunLine } from "../shared/shell.js";
import { hrefTo, hrefWith, type Params } from "../shared/url.js";
import { ModelChanges } from "./changes.js";
import { Cells } from "./model-cells.js";
import { ErrorChart, LayerChart } from "./model-charts.js";
import { About, Advice, BlameCard, Graph, TpuCompiles } from "./model-details.js";
import { ModelHistory } from "./model-history.js";
import { PortingCard } from "./model-porting.js";
import { findRow, page } from "./page.js";

function Details({
  model,
  row,
  params,
}: {
  model: CoverageModel;
  row: CoverageRow;
  params: Params;
}): JSX.Element {
  return (
    <>
      {model.status !== "pass" && (
        <p class={`banner ${model.status}`}>
          <strong>{model.reason}</strong> {printable(model.message ?? "", 2000)}
        </p>
      )}
      <div class="cards">
        <ModelChanges row={row} />
        <BlameCard model={model} />
        <PortingCard model={model} />
        <ErrorChart model={model} />
        <LayerChart blame={model.blame} />
        <Advice model={model} />
        <Cells model={model} open={params.cell} />
        <TpuCompiles model={model} />
        <ModelHistory modelKey={model.key} />
        <Graph model={model} />
        {!isOperator(model) && <About model={model} />}
        <Card
          title="Run it again"
          hint="All its cells. Give it in the folder where this run was started."
          wide
        >
          <Command text={rerunCommand(model, page.run)} />
        </Card>
      </div>
    </>
  );
}

export function ModelPage({ modelKey, params }: { modelKey: string; params: Params }): JSX.Element {
  const row = findRow(modelKey);
  const back = isOperator({ key: modelKey }) ? (
    <a href={hrefTo({ view: "operators" })}>← All operators</a>
  ) : (
    <a href={hrefWith({ model: undefined, cell: undefined })}>← All models</a>
  );
  if (!row)
    return (
      <>
        <p>{back}</p>
        <h1>This run has no model {modelKey}</h1>
      </>
    );
  return (
    <>
      <p class="links">
        {back}
        {row.measured && (
          <a href={`../performance/index.html${hrefTo({ model: row.key })}`}>
            Performance of this model
          </a>
        )}
      </p>
      <div class="title">
        <h1>{row.id}</h1>
        <p>
          <Badge status={row.status} />
          <Labels labels={[...(row.change ? [row.change] : []), ...row.labels]} />
        </p>
      </div>
      <RunLine run={page.run} />
      <Loaded name={row.key} load={() => loadModel<CoverageModel>(page.run.id, row)}>
        {(model) => <Details model={model} row={row} params={params} />}
      </Loaded>
    </>
  );
}
