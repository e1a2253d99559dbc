import type { ComponentChildren, JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import {
  DATA_CALLBACK,
  DATA_FOLDER,
  type ModelRow,
  modelsFile,
  type StoredRun,
} from "../../src/publish/page-data.js";

const requests = new Map<string, Promise<unknown>>();
const arrived = new Map<string, unknown>();
Object.assign(window, {
  [DATA_CALLBACK]: (name: string, data: unknown) => arrived.set(name, data),
});

export function embeddedData<T>(): T {
  return JSON.parse(document.getElementById("page-data")?.textContent ?? "null") as T;
}

function request(name: string): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const script = document.createElement("script");
    const path = `${DATA_FOLDER}/${name}.js`;
    // The query keeps a browser from pairing this page with an earlier report's cached data.
    script.src = `${path}?${Date.now()}`;
    const settle = (): void => {
      script.remove();
      if (arrived.has(name)) resolve(arrived.get(name));
      else
        reject(
          new Error(`Cannot load ${path}. Keep the report's folder together when you copy it.`),
        );
    };
    script.addEventListener("load", settle);
    script.addEventListener("error", settle);
    document.head.append(script);
  });
}

export function loadData<T>(name: string): Promise<T> {
  const promise = requests.get(name) ?? request(name);
  requests.set(name, promise);
  return promise as Promise<T>;
}

/** A link may name a model by its key or, as people do, by its id. */
export function rowFinder<Row extends ModelRow>(
  rows: readonly Row[],
): (name: string) => Row | undefined {
  const byKey = new Map(rows.map((row) => [row.key, row]));
  return (name) => byKey.get(name) ?? rows.find((row) => row.id === name);
}

export async function loadModel<T extends { key: string }>(
  runId: string,
  row: ModelRow,
): Promise<T> {
  const file = await loadData<{ runId: string; models: T[] }>(modelsFile(row.file));
  const model = file.models.find(({ key }) => key === row.key);
  if (file.runId === runId && model) return model;
  throw new Error("This report has been published again since you opened it. Reload the page.");
}

const HISTORY_RUNS = 30;
const HISTORY_MODELS = 100_000;

/** The runs whose snapshots a model's history reads: this one and those before it, newest first. */
export function historyRuns(
  runs: readonly StoredRun[],
  run: { id: string; backend: string; plannedModels: number; plannedOperators?: number },
): (StoredRun & { file: string })[] {
  const size = run.plannedModels + (run.plannedOperators ?? 0);
  const limit = Math.min(HISTORY_RUNS, Math.max(2, HISTORY_MODELS / size));
  return runs
    .slice(runs.findIndex((other) => other.id === run.id))
    .flatMap(({ file, ...other }) =>
      file && other.backend === run.backend ? { ...other, file } : [],
    )
    .slice(0, limit);
}

interface LoadedProps<T> {
  /** Names what `load` gives; a new name loads again. */
  name: string;
  load: () => Promise<T>;
  children: (value: T) => ComponentChildren;
}

export function Loaded<T>({ name, load, children }: LoadedProps<T>): JSX.Element {
  const [state, setState] = useState<{ name: string; value?: T; error?: string }>();
  useEffect(() => {
    let wanted = true;
    load().then(
      (value) => wanted && setState({ name, value }),
      (error: Error) => wanted && setState({ name, error: error.message }),
    );
    return () => {
      wanted = false;
    };
  }, [name]);

  if (state?.name !== name)
    return (
      <p class="muted" aria-busy="true">
        Loading…
      </p>
    );
  if (state.error)
    return (
      <p class="banner" role="alert">
        {state.error}
      </p>
    );
  return <>{children(state.value as T)}</>;
}
