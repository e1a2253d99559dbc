import { existsSync } from "node:fs";
import { join } from "node:path";
import express, { type Express, type RequestHandler } from "express";
import { create as createTar } from "tar";
import type { Run } from "../protocol/results.js";
import { ARCHIVE_OPTIONS, dataScript, REPRODUCER, type ReportKind } from "../publish/folder.js";
import { digestFile, History } from "../publish/history.js";
import { DATA_FOLDER } from "../publish/page-data.js";
import { HttpError } from "./http-error.js";
import { ReportCache } from "./report-cache.js";
import { findRun, type Service } from "./service.js";

const DIGEST = new RegExp(`^/(coverage|performance)/${DATA_FOLDER}/(run-[0-9a-f]+)\\.js$`);
const ARCHIVE = new RegExp(`^(/coverage/${DATA_FOLDER}/files/[0-9a-f]+)/${REPRODUCER}\\.tar\\.gz$`);

function isPerformance(path: string): boolean {
  return /^\/?performance\b/.test(path);
}

function latestRun(service: Service, timed: boolean): Run {
  const runs = service.store.listRuns().filter((run) => !timed || run.settings.performance);
  const run = runs.find(({ state }) => state === "complete") ?? runs[0];
  if (run) return run;
  const untimed = "No stored run has timings. A run takes them unless it has --no-performance.";
  throw new HttpError(404, timed ? untimed : "No run is stored yet.");
}

/** What a served report leaves out of its folder, since the store holds it already. */
function fromStore({ store }: Service, run: Run, folder: string): RequestHandler {
  return (request, response, next) => {
    const [, kind, name = ""] = DIGEST.exec(request.path) ?? [];
    const other = kind && store.listRuns().find((each) => digestFile(each) === name);
    if (other) {
      const digest = new History(store, run).digest(kind as ReportKind, other);
      return response.type("js").send(dataScript(name, digest));
    }
    const files = ARCHIVE.exec(request.path)?.[1];
    if (!files || !existsSync(join(folder, files, REPRODUCER))) return next();
    return createTar({ ...ARCHIVE_OPTIONS, cwd: join(folder, files) }, [REPRODUCER])
      .on("error", next)
      .pipe(response.attachment(`${REPRODUCER}.tar.gz`));
  };
}

export function addReports(app: Express, service: Service): void {
  const cache = new ReportCache(service.store);
  app.get("/latest{/*rest}", (request, response) => {
    const rest = request.url.replace(/^\/latest\/?/i, "") || "coverage/";
    response.redirect(`/runs/${latestRun(service, isPerformance(rest)).id}/${rest}`);
  });
  app.use("/runs/:id", async (request, response, next) => {
    const run = findRun(service, request.params.id);
    if (isPerformance(request.path) && !run.settings.performance)
      throw new HttpError(404, `Run ${run.id} took no timings, so it has no performance report.`);
    await cache.ensure(run, !request.path.includes(`/${DATA_FOLDER}/`));
    const folder = cache.folder(run);
    const files = express.static(folder, {
      setHeaders(_response, file) {
        // An artifact is a worker's file, and must never run as a page of this site.
        const isArtifact = file.includes(`/${DATA_FOLDER}/files/`);
        if (isArtifact) response.set("Content-Security-Policy", "sandbox");
      },
    });
    express.Router().use(files, fromStore(service, run, folder))(request, response, next);
  });
}
