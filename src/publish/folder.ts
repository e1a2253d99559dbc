import {
  constants,
  copyFileSync,
  existsSync,
  linkSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname, join, posix } from "node:path";
import { create as createTar } from "tar";
import { hashText } from "../lib/hash.js";
import { EnvironmentError } from "../protocol/errors.js";
import type { Artifact } from "../protocol/results.js";
import type { Store } from "../store/store.js";
import type { PublishedArtifact } from "./formats.js";
import { DATA_CALLBACK, DATA_FOLDER, modelsFile } from "./page-data.js";

export type ReportKind = "coverage" | "performance";

export const REPRODUCER = "reproducer";
/** Weights hardly compress, so more effort would gain nothing. */
export const ARCHIVE_OPTIONS = { gzip: { level: 1 }, portable: true };

const STAGING = ".tpucheck-staging-";
/** Opening a model loads about this much. */
const MODELS_FILE_LENGTH = 1_000_000;
const DAY_MS = 86_400_000;

function browserFile(name: string): string {
  const url = new URL(`../../dist/browser/${name}`, import.meta.url);
  if (!existsSync(url)) {
    throw new EnvironmentError("The browser reports are not built: run `node reports/build.mjs`.");
  }
  return readFileSync(url, "utf8");
}

/** The policy lets the page load nothing but its own data files, whatever a message contains. */
function pageHtml(kind: ReportKind, data: object): string {
  const script = browserFile(`${kind}.js`);
  const policy = `default-src 'none'; script-src 'self' file: 'sha256-${hashText(script, "base64")}'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'`;
  return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<title>tpucheck ${kind}</title>
<link rel="icon" href="data:,">
<style>${browserFile("style.css")}</style>
</head>
<body>
<div id="app"><p>This page needs JavaScript. Its data is also in <a href="${kind}.json">${kind}.json</a> and <a href="${kind}.csv">${kind}.csv</a>.</p></div>
<script id="page-data" type="application/json">${JSON.stringify(data).replaceAll("<", "\\u003c")}</script>
<script>${script}</script>
</body>
</html>
`;
}

export function dataScript(name: string, json: string): string {
  return `${DATA_CALLBACK}(${JSON.stringify(name)},${json});\n`;
}

function folderOf(artifacts: readonly Artifact[]): string {
  const name = hashText(artifacts.map((each) => each.sha256).join()).slice(0, 16);
  return posix.join(DATA_FOLDER, "files", name);
}

/** Where the coverage report holds a model's reproducer, if it has one. */
export function reproducerFolder(artifacts: readonly Artifact[]): string | undefined {
  const files = artifacts.filter(({ kind }) => kind === "reproducer");
  return files.length > 0 ? posix.join(folderOf(files), REPRODUCER) : undefined;
}

/** Keeps a name inside its folder, and to characters that need no escaping in a link. */
function safePath(name: string): string {
  const parts = name.split("/").filter((part) => !/^\.*$/.test(part));
  return parts.map((part) => part.replace(/[^\w.-]/g, "_").slice(-120)).join("/") || "file";
}

/** What a publisher that was killed left behind. A younger folder may belong to a live one. */
function removeAbandoned(target: string): void {
  for (const name of readdirSync(target).filter((each) => each.startsWith(STAGING))) {
    const changedMs = statSync(join(target, name), { throwIfNoEntry: false })?.mtimeMs ?? 0;
    if (Date.now() - changedMs > DAY_MS)
      rmSync(join(target, name), { recursive: true, force: true });
  }
}

/** One report's files. They are written aside, so a failure leaves the last report whole. */
export class ReportFolder {
  private readonly staging: string;
  private models: string[] = [];
  private modelsLength = 0;
  private modelsFiles = 0;

  constructor(
    private readonly kind: ReportKind,
    private readonly target: string,
    private readonly runId: string,
    /** It lies in the store, whose files it shares, and `serve` makes its archives on request. */
    private readonly served: boolean,
  ) {
    mkdirSync(target, { recursive: true });
    removeAbandoned(target);
    this.staging = mkdtempSync(join(target, STAGING));
    mkdirSync(this.path(DATA_FOLDER));
  }

  path(name: string): string {
    return join(this.staging, name);
  }

  writeText(name: string, text: string): void {
    writeFileSync(this.path(name), text);
  }

  writeData(name: string, json: string): void {
    this.writeText(`${DATA_FOLDER}/${name}.js`, dataScript(name, json));
  }

  /** Returns the number of the data file that will hold the model. */
  addModel(json: string): number {
    if (this.modelsLength > MODELS_FILE_LENGTH) this.flushModels();
    this.models.push(json);
    this.modelsLength += json.length;
    return this.modelsFiles;
  }

  /** Models with equal files share a copy, and the files of a reproducer stay together. */
  copyArtifacts(store: Store, artifacts: readonly Artifact[]): PublishedArtifact[] {
    return artifacts.map((artifact) => {
      const source = store.artifacts.path(artifact.sha256);
      if (!existsSync(source)) return artifact;
      const together = artifact.kind === "reproducer";
      const group = together ? artifacts.filter(({ kind }) => kind === artifact.kind) : [artifact];
      const path = posix.join(folderOf(group), safePath(artifact.name));
      if (!existsSync(this.path(path))) {
        mkdirSync(dirname(this.path(path)), { recursive: true });
        if (this.served) linkSync(source, this.path(path));
        else copyFileSync(source, this.path(path), constants.COPYFILE_FICLONE);
      }
      return { ...artifact, path };
    });
  }

  /** The path of one file that holds a reproducer's folder, if the store still has all of it. */
  archiveReproducer(artifacts: readonly PublishedArtifact[]): string | undefined {
    const paths = artifacts.filter(({ kind }) => kind === "reproducer").map(({ path }) => path);
    const folder = paths.every(Boolean) && paths[0]?.split(`/${REPRODUCER}/`)[0];
    if (!folder || folder === paths[0]) return undefined;
    const path = `${folder}/${REPRODUCER}.tar.gz`;
    const [cwd, file] = [this.path(folder), this.path(path)];
    if (!this.served && !existsSync(file))
      createTar({ ...ARCHIVE_OPTIONS, cwd, file, sync: true }, [REPRODUCER]);
    return path;
  }

  writePage(data: object): void {
    if (this.models.length > 0) this.flushModels();
    writeFileSync(this.path("index.html"), pageHtml(this.kind, data));
  }

  /** Replaces only our own files: `--out .` may share `coverage/` with another tool. */
  commit(): string {
    const names = readdirSync(this.staging).filter((name) => name !== "index.html");
    const old = join(this.target, DATA_FOLDER);
    if (existsSync(old)) renameSync(old, this.path("previous"));
    for (const name of [...names, "index.html"])
      renameSync(this.path(name), join(this.target, name));
    return join(this.target, "index.html");
  }

  discard(): void {
    rmSync(this.staging, { recursive: true, force: true });
  }

  private flushModels(): void {
    const json = `{"runId":${JSON.stringify(this.runId)},"models":[${this.models.join(",\n")}]}`;
    this.writeData(modelsFile(this.modelsFiles), json);
    this.modelsFiles += 1;
    this.modelsLength = 0;
    this.models = [];
  }
}

/** An earlier run's report must not be taken for this run's. */
export function removeReport(kind: ReportKind, target: string): void {
  if (!existsSync(join(target, DATA_FOLDER))) return;
  for (const name of ["index.html", `${kind}.json`, `${kind}.csv`, DATA_FOLDER]) {
    rmSync(join(target, name), { recursive: true, force: true });
  }
  if (readdirSync(target).length === 0) rmSync(target, { recursive: true });
}
