import type { ComponentChildren, JSX } from "preact";
import { plural } from "../../src/lib/text.js";
import type { StoredRun } from "../../src/publish/page-data.js";
import { Choice } from "./filters.js";
import { formatDate } from "./parts.js";
import type { Params } from "./url.js";

export interface PickedRun {
  id: string;
  file: string;
}

interface PickerProps {
  runs: readonly StoredRun[];
  /** A baseline that is not in the store. */
  extra?: PickedRun;
  defaults: { before: string | undefined; after: string };
  params: Params;
  children: (before: PickedRun, after: PickedRun) => ComponentChildren;
}

export function RunPicker({ runs, extra, defaults, params, children }: PickerProps): JSX.Element {
  const choices = runs.flatMap(({ id, file, startedAt, selection, backend }) =>
    file ? { id, file, text: `${id} · ${formatDate(startedAt)} · ${selection} · ${backend}` } : [],
  );
  const leftOut = runs.length - choices.length;
  if (extra && !choices.some(({ id }) => id === extra.id))
    choices.push({ ...extra, text: `${extra.id} · baseline` });

  const one = params.after ?? defaults.after;
  const other = params.before ?? defaults.before ?? choices.find(({ id }) => id !== one)?.id;
  // The choices run from new to old, and a comparison always runs from old to new.
  const age = (id?: string): number => choices.findIndex((run) => run.id === id);
  const isBackwards = age(other) >= 0 && age(other) < age(one);
  const [beforeId, afterId] = isBackwards ? [one, other] : [other, one];
  const both = { before: beforeId, after: afterId };
  const [before, after] = [beforeId, afterId].map((id) => choices.find((run) => run.id === id));
  const options = choices.map(({ id, text }) => [id, text] as const);
  return (
    <>
      <h1>Compare runs</h1>
      {choices.length < 2 ? (
        <p class="empty">This is the only run in the store, so there is nothing to compare yet.</p>
      ) : (
        <>
          <div class="filters">
            <Choice
              label="Before"
              name="before"
              value={beforeId}
              options={options}
              beside={both}
              required
            />
            <Choice
              label="After"
              name="after"
              value={afterId}
              options={options}
              beside={both}
              required
            />
          </div>
          {before && after ? (
            children(before, after)
          ) : (
            <p class="banner">This report does not hold that run.</p>
          )}
        </>
      )}
      {leftOut > 0 && (
        <p class="hint">
          To keep this report small, it leaves out {plural(leftOut, "run")}.{" "}
          <code>tpucheck diff</code> compares any two.
        </p>
      )}
    </>
  );
}
