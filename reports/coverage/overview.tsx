import type { JSX } from "preact";
import { formatCount, plural } from "../../src/lib/text.js";
import { describeSlices, describeTally, judgedOf, sumOf } from "../../src/publish/tally.js";
import { Badge, STATUSES } from "../shared/parts.js";
import { RunLine } from "../shared/shell.js";
import { hrefTo, type Params } from "../shared/url.js";
import { LatestChanges } from "./changes.js";
import { Counts, Funnel, Grid } from "./counts.js";
import { Models } from "./models.js";
import { page } from "./page.js";

function headline(): string {
  const { models, operators } = page.totals;
  const [tally, kind] =
    operators && sumOf(models) === 0 ? [operators, "operator"] : [models, "model"];
  const judged = judgedOf(tally);
  if (sumOf(tally) === 0) return "This run has no models";
  if (judged === 0 && page.totals.sliced) return "No model was judged whole";
  if (judged === 0) return `No ${kind} could be judged`;
  const noun = judged === sumOf(tally) ? kind : `judged ${kind}`;
  return `${formatCount(tally.pass)} of ${plural(judged, noun)} ${judged === 1 ? "passes" : "pass"}`;
}

function Summary(): JSX.Element {
  const { run, totals } = page;
  return (
    <>
      <div class="title">
        <h1>{headline()}</h1>
        <p class="links">
          {STATUSES.filter((status) => totals.models[status] > 0).map((status) => (
            <a key={status} href={hrefTo({ status })}>
              <Badge status={status} text={`${formatCount(totals.models[status])} ${status}`} />
            </a>
          ))}
          {totals.knownFailures > 0 && (
            <a href={hrefTo({ label: "known" })}>{plural(totals.knownFailures, "known failure")}</a>
          )}
        </p>
      </div>
      <RunLine run={run} />
      {totals.operators && (
        <p>
          <a href={hrefTo({ view: "operators" })}>Operators</a>: {describeTally(totals.operators)}.
        </p>
      )}
      {totals.sliced && (
        <p>
          <a href={hrefTo({ label: "sliced" })}>{describeSlices(totals.sliced)}</a>
        </p>
      )}
      {totals.operators && page.rows.length === 0 && <LatestChanges />}
      {totals.noResult > 0 && (
        <p>
          <a href={hrefTo({ label: "no result" })}>
            No result for {formatCount(totals.noResult)} of{" "}
            {plural(sumOf(totals.models), "planned model")}
          </a>
          , counted under error.
        </p>
      )}
      {page.rows.length > 0 && (
        <div class="cards three">
          <LatestChanges />
          <Counts />
          <Grid />
          <Funnel />
        </div>
      )}
    </>
  );
}

// The same element each time, so that typing in the search box redraws only the models.
const SUMMARY = <Summary />;

export function Overview({ params }: { params: Params }): JSX.Element {
  return <>{[SUMMARY, page.rows.length > 0 && <Models key="models" params={params} />]}</>;
}
