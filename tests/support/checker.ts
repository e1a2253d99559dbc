import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { afterAll, beforeAll, expect } from "vitest";
import { openChecker } from "../../src/checks/checker.js";
import { DEFAULT_SETTINGS } from "../../src/protocol/job.js";
import { PROBES, probesView } from "../../src/protocol/probes.js";
import { Result } from "../../src/protocol/results.js";
import { selectModels } from "../../src/sources/select/select.js";
import { Project } from "./cli.js";
import { script } from "./models.js";

const QUICK = { modes: ["strict"], performance: false, tpuTargets: [] };

/** One real checker for a whole test file, since starting it takes longer than a tiny model does. */
export function realChecker() {
  const folder = new Project();
  const artifacts = new Map<string, Buffer>();
  let checker: Awaited<ReturnType<typeof openChecker>>;
  let scripts = 0;

  beforeAll(async () => {
    checker = await openChecker({ backend: "cpu", dataDir: folder.path("data"), log: () => {} });
  });
  afterAll(async () => {
    await checker?.close();
    await folder.remove();
  });

  async function saveArtifact(path: string) {
    const content = readFileSync(path);
    const sha256 = createHash("sha256").update(content).digest("hex");
    artifacts.set(sha256, content);
    return { sha256, bytes: content.length };
  }

  /** Strict mode at three precisions, unless `settings` says otherwise. */
  async function validateNamed(name: string, settings = {}) {
    const { models } = await selectModels(
      { models: [name], dataDir: folder.path("data") },
      () => {},
    );
    return run(models[0], settings);
  }

  async function run(subject, changes = {}) {
    const settings = { ...DEFAULT_SETTINGS, backend: "cpu", ...QUICK, ...changes };
    const context = { signal: new AbortController().signal, saveArtifact, onProgress() {} };
    return Result.parse(
      await checker.run({ version: 1, runId: "test", subject, settings }, context),
    );
  }

  function validate(source: string, settings = {}) {
    const name = `model${scripts++}.py`;
    folder.write(name, source);
    return validateNamed(folder.path(name), settings);
  }

  return {
    folder,
    validateNamed,
    validate,
    /** `forward` calls `bad(right, wrong)`, which gives `wrong` on the faulty twin's device only. */
    async twins(parts, ofFaulty = { precisions: ["medium"] }, ofHealthy = {}) {
      const variant = (faulty) => {
        const bad = `def bad(right, wrong):\n    return wrong if ${faulty} and on_tpu(right) else right`;
        return script({ ...parts, top: bad });
      };
      const healthy = await validate(variant("False"), ofHealthy);
      expect(new Set(verdicts(healthy))).toEqual(new Set(["pass"]));
      return { healthy, faulty: await validate(variant("True"), ofFaulty) };
    },
    artifact(result: Result, name: string, as = "text") {
      const bytes = artifacts.get(
        result.artifacts.find((each) => each.name === name)?.sha256 ?? "",
      );
      return as === "text" ? bytes?.toString() : bytes;
    },
    async probes() {
      const results = [];
      for (const subject of PROBES) results.push(await run(subject));
      return probesView(results);
    },
  };
}

/** Each cell's reason, or `pass`. */
export function verdicts(result: Result) {
  return result.cells.map((cell) => cell.reason ?? cell.status);
}
