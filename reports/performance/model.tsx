import type { JSX } from "preact";
import type { PerformanceModel } from "../../src/publish/formats.js";
import { Loaded, loadModel } from "../shared/data.js";
import { Card, FileLinks, Labels } from "../shared/parts.js";
import { RunLine } from "../shared/shell.js";
import { hrefTo, hrefWith, type Params } from "../shared/url.js";
import { ModelChanges } from "./changes.js";
import { Collectives } from "./collectives.js";
import { CompilerDetail, Memory, Roofline } from "./estimates.js";
import { History } from "./history.js";
import { CpuWarning } from "./overview.js";
import { findRow, page } from "./page.js";
import { AllTimings, Ladder, PrecisionCost, ThreeCosts } from "./timings.js";

function Details({ model, params }: { model: PerformanceModel; params: Params }): JSX.Element {
  const timed = model.cells.length > 0;
  return (
    <div class="cards">
      <ModelChanges modelKey={model.key} />
      {timed ? (
        <>
          <ThreeCosts model={model} />
          <Ladder model={model} />
          <PrecisionCost model={model} />
          <Collectives model={model} />
        </>
      ) : (
        <p class="wide">No cell of this model was timed. Only cells that pass are.</p>
      )}
      {model.tpuCompile.length > 0 && <Memory targets={model.tpuCompile} />}
      <Roofline targets={model.tpuCompile} />
      {(timed || Boolean(model.untimed?.length)) && <AllTimings model={model} />}
      {timed && <History model={model} cell={params.cell} />}
      <CompilerDetail targets={model.tpuCompile} />
      {model.artifacts.length > 0 && (
        <Card title="Profiler traces">
          <FileLinks files={model.artifacts} />
        </Card>
      )}
    </div>
  );
}

export function ModelPage({ modelKey, params }: { modelKey: string; params: Params }): JSX.Element {
  const row = findRow(modelKey);
  return (
    <>
      <p class="links">
        <a href={hrefWith({ model: undefined })}>← All models</a>
        <a href={`../coverage/index.html${hrefTo({ model: modelKey })}`}>Coverage of this model</a>
      </p>
      <div class="title">
        <h1>{row?.id ?? `Nothing was measured for ${modelKey}`}</h1>
        <p>
          <Labels labels={row?.labels ?? []} />
        </p>
      </div>
      <RunLine run={page.run} />
      {row && (
        <>
          <CpuWarning />
          <Loaded name={row.key} load={() => loadModel<PerformanceModel>(page.run.id, row)}>
            {(model) => <Details model={model} params={params} />}
          </Loaded>
        </>
      )}
    </>
  );
}
