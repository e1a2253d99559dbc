import type { JSX } from "preact";
import { render } from "preact-render-to-string";
import { hashText } from "../lib/hash.js";
import { formatCount, plural, printable } from "../lib/text.js";
import { SELECTED_CHECKS, selectedCount } from "../protocol/checks.js";
import type { Run } from "../protocol/results.js";
import { STATUSES } from "../protocol/vocabulary.js";
import { describeProgress } from "../sweep/progress.js";
import { type RunStatus, statusOf } from "../sweep/status.js";
import { type Service, workersOf } from "./service.js";

const RUNS_PER_PAGE = 100;

/** Changes only the nodes that differ, so that scrolling, focus and selection survive. */
const SCRIPT = `
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName || !shown.attributes) return shown.replaceWith(fresh);
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const [was, is] = [[...shown.childNodes], [...fresh.childNodes]];
  const byId = new Map(was.map((node) => [node.id, node]));
  const pairs = is.map((node, at) => [node, node.id ? byId.get(node.id) : was[at]?.id ? null : was[at]]);
  for (const node of was) if (!pairs.some(([, old]) => old === node)) node.remove();
  for (const [at, [node, old]] of pairs.entries()) {
    if (old) update(old, node);
    else shown.insertBefore(node, shown.childNodes[at] ?? null);
  }
}
async function refresh() {
  try {
    const response = await fetch(location.href);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of document.querySelectorAll("section")) update(part, page.getElementById(part.id));
  } catch {
    document.getElementById("workers").textContent = "The service does not answer.";
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);`;

const STYLE = `
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif; }
main { max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
section { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: 0.35rem 0.75rem 0.35rem 0; text-align: left; border-bottom: 1px solid #8884; }
tbody th { white-space: nowrap; }
progress { width: 100%; }`;

const HEAD = `<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>tpucheck</title><link rel="icon" href="data:,">
<meta name="viewport" content="width=device-width, initial-scale=1"><style>${STYLE}</style></head>`;

export const HOME_POLICY = `default-src 'none'; script-src 'sha256-${hashText(SCRIPT, "base64")}'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:`;

function liveView({ sweeps, store }: Service, run: RunStatus): JSX.Element {
  const progress = sweeps?.progress(run.id);
  const counts = store.counts(run.id, SELECTED_CHECKS);
  const done = STATUSES.reduce((sum, status) => sum + counts[status], 0);
  const [planned, operators] = [selectedCount(run), run.plannedOperators];
  const active = (progress?.active ?? []).map(({ id, worker, stage, detail, cellsDone }) => (
    <li>{`${id} on ${worker}: ${stage} ${detail} (${plural(cellsDone, "cell")} done)`}</li>
  ));
  return (
    <>
      <h2>Running: {run.selection}</h2>
      <progress aria-label="Models done" value={done} max={planned} />
      <p>{describeProgress(progress ?? { done, planned, operators, counts })}</p>
      <ul>{active}</ul>
    </>
  );
}

function interruptedNote({ run }: { run: Run }): JSX.Element {
  return (
    <p>
      Run {run.id} was interrupted. To finish it: <code>tpucheck run --resume {run.id}</code>
    </p>
  );
}

function runRow({ run, status }: { run: Run; status: RunStatus }): JSX.Element {
  const base = `runs/${encodeURIComponent(run.id)}`;
  const counts = [run.plannedModels, ...STATUSES.map((each) => status.counts[each])];
  const texts = [run.selection, run.backend, status.state, ...counts.map(formatCount)];
  return (
    <tr id={`run-${run.id}`}>
      <th scope="row">{run.id}</th>
      {texts.map((text) => (
        <td>{text}</td>
      ))}
      <td>
        <a href={`${base}/coverage/`}>coverage</a>{" "}
        {run.settings.performance && <a href={`${base}/performance/`}>performance</a>}
      </td>
    </tr>
  );
}

function runTable(rows: JSX.Element[]): JSX.Element {
  if (rows.length === 0) return <p>No run is stored yet.</p>;
  const headings = ["run", "selection", "backend", "state", "models", ...STATUSES, "reports"];
  const head = headings.map((name) => <th scope="col">{name}</th>);
  return (
    <table>
      <thead>
        <tr>{head}</tr>
      </thead>
      <tbody>{rows}</tbody>
    </table>
  );
}

async function describeWorkers(service: Service): Promise<string> {
  if (!service.link) return "Serving stored runs only: this service has no queue.";
  const workers = await workersOf(service);
  if (!workers) return "Redis does not answer.";
  const names = workers.map(({ name, conditions }) => `${name} (${conditions.backend})`);
  return `${plural(workers.length, "worker")} online${names.length > 0 ? ": " : ""}${names.join(", ")}.`;
}

/** The link is relative, since a proxy may put the service under a path of its own. */
export function errorPage(message: string, path: string): string {
  const main = (
    <main>
      <h1>tpucheck</h1>
      <p>{message}</p>
      <a href={"../".repeat(path.split("/").length - 2) || "./"}>All runs</a>
    </main>
  );
  return `${HEAD}<body>${printable(render(main))}</body></html>\n`;
}

/** `page` counts from 1. */
export async function homePage(service: Service, page: number): Promise<string> {
  const { store } = service;
  const all = store.listRuns();
  const runs = all
    .slice((page - 1) * RUNS_PER_PAGE, page * RUNS_PER_PAGE)
    .map((run) => ({ run, status: statusOf(store, run) }));
  const running = runs.filter(({ status }) => status.state === "running");
  const main = (
    <main>
      <h1>tpucheck</h1>
      <section id="workers">
        <p>{await describeWorkers(service)}</p>
      </section>
      <section id="live">
        {running.map(({ status }) => liveView(service, status))}
        {runs.filter(({ status }) => status.state === "interrupted").map(interruptedNote)}
      </section>
      <section id="runs">
        <h2>Runs</h2>
        {runTable(runs.map(runRow))}
        {all.length > page * RUNS_PER_PAGE && <a href={`?page=${page + 1}`}>Older runs</a>}
      </section>
    </main>
  );
  return `${HEAD}<body>${printable(render(main))}<script>${SCRIPT}</script></body></html>\n`;
}
