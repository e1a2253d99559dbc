import { type JSX, render } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { conditionLines, describeInputs, describeMachine } from "../../src/compare/conditions.js";
import type { Run } from "../../src/protocol/results.js";
import type { Standing } from "../../src/publish/page-data.js";
import { Definitions, formatDate } from "./parts.js";
import { hrefTo, type Params, useParams } from "./url.js";

type RunInfo = Omit<Run, "probes">;

/** What ran, and on what. */
export function RunLine({ run }: { run: RunInfo }): JSX.Element {
  const { conditions } = run;
  const version = conditions?.packages["torch-tpu"]?.version;
  const parts = [
    run.selection,
    `${run.backend} backend`,
    version && `torch-tpu ${version}`,
    conditions && (run.backend === "tpu" ? conditions.deviceKind : describeMachine(conditions)),
    formatDate(run.startedAt),
  ];
  return <p class="muted">{parts.filter(Boolean).join(" · ")}</p>;
}

function Footer({ run, notes, files }: Pick<ShellProps, "run" | "notes" | "files">): JSX.Element {
  const facts = run.conditions ? conditionLines(run.conditions) : [];
  return (
    <footer>
      <h2>What this report does not show</h2>
      <ul>
        {notes.map((note) => (
          <li key={note}>{note}</li>
        ))}
      </ul>
      <details>
        <summary>Conditions of run {run.id}</summary>
        <Definitions
          entries={[
            ["backend", run.backend],
            ["inputs", describeInputs(run.settings.inputs)],
            ...facts,
          ]}
        />
      </details>
      <p class="links">
        {files.map((file) => (
          <a key={file} href={file}>
            {file}
          </a>
        ))}
      </p>
    </footer>
  );
}

function Unfinished({ run, state }: Pick<ShellProps, "run" | "state">): JSX.Element | null {
  if (state === "complete") return null;
  if (state === "running")
    return (
      <p class="banner">
        <strong>Still running.</strong> Reload the page for newer results.
      </p>
    );
  return (
    <p class="banner">
      <strong>{state === "partial" ? "Partial run." : "Interrupted."}</strong> To finish it:{" "}
      <code>tpucheck run --resume {run.id}</code>
    </p>
  );
}

interface ShellProps extends Standing {
  kind: "coverage" | "performance";
  run: RunInfo;
  notes: readonly string[];
  files: readonly string[];
  /** Titles by the `view` parameter; the overview's is empty. */
  views: Record<string, string>;
  View: (props: { params: Params }) => JSX.Element;
}

function Shell(props: ShellProps): JSX.Element {
  const { kind, run, views, View } = props;
  const params = useParams();
  const main = useRef<HTMLElement>(null);
  const view = params.view && Object.hasOwn(views, params.view) ? params.view : "";
  const place = params.model ?? views[view];
  const shown = useRef(place);
  useLayoutEffect(() => {
    document.title = `${place} · tpucheck ${kind}`;
    if (shown.current === place) return;
    shown.current = place;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [place]);

  const reportLink = (to: string, title: string): JSX.Element => (
    <a href={to === kind ? "#" : `../${to}/index.html`} aria-current={to === kind}>
      {title}
    </a>
  );
  return (
    <>
      <header>
        <strong>tpucheck</strong>
        <nav class="reports" aria-label="Reports">
          {props.served && <a href="../../../">All runs</a>}
          {reportLink("coverage", "Coverage")}
          {run.settings.performance && reportLink("performance", "Performance")}
        </nav>
        <nav class="views" aria-label="Views">
          {Object.entries(views).map(([name, title]) => (
            <a
              key={name}
              href={hrefTo({ view: name })}
              aria-current={name === view && !params.model ? "page" : undefined}
            >
              {title}
            </a>
          ))}
        </nav>
      </header>
      <main ref={main} tabIndex={-1}>
        <Unfinished {...props} />
        <View params={params} />
      </main>
      <Footer {...props} />
    </>
  );
}

export function mount(props: ShellProps): void {
  const root = document.getElementById("app") as HTMLElement;
  root.replaceChildren();
  render(<Shell {...props} />, root);
  addEventListener("keydown", (event) => {
    const search = document.querySelector<HTMLElement>("input[type=search]");
    if (event.key !== "/" || !search || event.target === search) return;
    event.preventDefault();
    search.focus();
  });
}
