import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { formatUnits } from "../../src/lib/text.js";
import type { Status } from "../../src/protocol/vocabulary.js";
import type { PublishedArtifact } from "../../src/publish/formats.js";

/** Every status has a mark as well as a colour. */
export const MARKS: Record<Status, string> = { pass: "✓", fail: "✕", error: "!", skip: "–" };
export const STATUSES = Object.keys(MARKS) as Status[];

interface Parent {
  children: ComponentChildren;
}

export function Badge({ status, text }: { status: Status; text?: string }): JSX.Element {
  return (
    <span class={`badge ${status}`}>
      <span aria-hidden="true">{MARKS[status]}</span> {text ?? status}
    </span>
  );
}

export function Labels({ labels }: { labels: readonly string[] }): JSX.Element {
  return (
    <>
      {labels.map((label) => (
        <span key={label} class="label">
          {label}
        </span>
      ))}
    </>
  );
}

interface CardProps extends Parent {
  title: string;
  hint?: ComponentChildren;
  wide?: boolean;
}

export function Card({ title, hint, wide, children }: CardProps): JSX.Element {
  return (
    <section class={wide ? "card wide" : "card"} aria-label={title}>
      <h2>{title}</h2>
      {hint && <p class="hint">{hint}</p>}
      {children}
    </section>
  );
}

/** What is wider than a phone scrolls by itself, by keyboard too. */
export function Scroller({ children }: Parent): JSX.Element {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: arrow keys scroll only what has the focus
    <div class="scroller" tabIndex={0}>
      {children}
    </div>
  );
}

export function Definitions({
  entries,
}: {
  entries: Iterable<readonly [string, ComponentChildren]>;
}): JSX.Element {
  return (
    <dl class="facts">
      {[...entries]
        .filter(([, value]) => value || value === 0)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

export function Command({ text }: { text: string }): JSX.Element {
  const [label, setLabel] = useState("Copy");
  const copy = async (): Promise<void> => {
    try {
      await navigator.clipboard.writeText(text);
      setLabel("Copied");
    } catch {
      setLabel("Select it to copy");
    }
  };
  return (
    <div class="command">
      <code>{text}</code>
      <button type="button" onClick={copy}>
        {label}
      </button>
    </div>
  );
}

export function FileLinks({ files }: { files: readonly PublishedArtifact[] }): JSX.Element {
  return (
    <ul class="plain">
      {files.map(({ name, path, bytes }) => (
        <li key={name}>
          {path ? (
            <a href={path} download={name.split("/").at(-1)}>
              {name}
            </a>
          ) : (
            name
          )}{" "}
          <span class="muted">{path ? formatUnits(bytes, "B") : "no longer in the store"}</span>
        </li>
      ))}
    </ul>
  );
}

export function formatDate(iso: string): string {
  return `${iso.slice(0, 10)} ${iso.slice(11, 16)} UTC`;
}
