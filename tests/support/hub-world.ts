import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  realpathSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test as base, expect, vi } from "vitest";
import { DEFAULT_SETTINGS, type JobSettings, type ModelSpec } from "../../src/protocol/job.js";
import { materialize } from "../../src/sources/hub/materialize.js";
import { hubModel } from "../../src/sources/select/model-name.js";
import { type SelectionOptions, selectModels } from "../../src/sources/select/select.js";
import { bytesOf, type Files, MockHub, safetensors } from "./mock-hub.js";

export const CONFIG = { model_type: "bert" };
export const PLAIN_MODEL = { "config.json": CONFIG, "model.safetensors": safetensors(1000) };

const CLEARED = [
  "HF_TOKEN",
  "HUGGING_FACE_HUB_TOKEN",
  "HF_TOKEN_PATH",
  "HF_HUB_CACHE",
  "HUGGINGFACE_HUB_CACHE",
  "HF_HUB_OFFLINE",
];

/** Each test gets its own mock Hub, and a scratch folder that holds an empty Hub cache. */
export const test = base.extend<{ hub: MockHub; dir: string }>({
  // biome-ignore lint/correctness/noEmptyPattern: Vitest reads a fixture's needs from this pattern.
  dir: async ({}, use) => {
    const dir = realpathSync(mkdtempSync(join(tmpdir(), "tpucheck-hub-")));
    await use(dir);
    rmSync(dir, { recursive: true, force: true });
  },
  hub: [
    async ({ dir }, use) => {
      const hub = await MockHub.start();
      for (const name of CLEARED) vi.stubEnv(name, "");
      vi.stubEnv("HF_ENDPOINT", hub.url);
      vi.stubEnv("HF_HOME", dir);
      await use(hub);
      vi.unstubAllEnvs();
      await hub.close();
    },
    { auto: true },
  ],
});

export function writeFiles(folder: string, files: Files) {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), bytesOf(content));
  }
  return folder;
}

/** Sorted relative paths; none if the folder does not exist. */
export function filesIn(folder: string) {
  if (!statSync(folder, { throwIfNoEntry: false })) return [];
  const paths = readdirSync(folder, { recursive: true, encoding: "utf8" });
  return paths.filter((path) => statSync(join(folder, path)).isFile()).sort();
}

export function settingsWith(changes: Partial<JobSettings> = {}): JobSettings {
  return { ...DEFAULT_SETTINGS, backend: "cpu", ...changes };
}

export const QUIET = { signal: new AbortController().signal, onProgress() {} };

/** A string is a Hub id, or the absolute path of a folder. */
export function specOf(model: string | ModelSpec): ModelSpec {
  if (typeof model !== "string") return model;
  if (!model.startsWith("/")) return hubModel({ repo: model });
  return { id: model, key: model, source: { kind: "folder", path: model } };
}

export function hold(model: string | ModelSpec, settings: Partial<JobSettings> = {}) {
  return materialize(specOf(model), settingsWith(settings), QUIET);
}

export async function fetchModel(model: string | ModelSpec, settings: Partial<JobSettings> = {}) {
  const local = await hold(model, settings);
  await local.release();
  return local;
}

/** Matches a ModelProblem. */
export function problem(status: string, reason: string, message: RegExp) {
  return {
    name: "ModelProblem",
    outcome: { status, reason },
    message: expect.stringMatching(message),
  };
}

export async function select(options: Partial<SelectionOptions>, lines: string[] = []) {
  const dataDir = join(process.env.HF_HOME ?? "", "data");
  const selection = await selectModels({ models: [], dataDir, ...options }, (line) =>
    lines.push(line),
  );
  return selection.models;
}

export async function keysOf(options: Partial<SelectionOptions>) {
  return (await select(options)).map(({ key }) => key);
}

/** Matches a UsageError of one line. */
export function usageError(message: RegExp) {
  const oneLine = new RegExp(`^(?=.*$).*(?:${message.source})`);
  return { name: "UsageError", message: expect.stringMatching(oneLine) };
}
