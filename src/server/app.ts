import express, { type ErrorRequestHandler, type Express, type RequestHandler } from "express";
import { z } from "zod";
import { oneLine } from "../lib/text.js";
import { EnvironmentError, messageOf, UsageError } from "../protocol/errors.js";
import { parseOptions } from "../sweep/options.js";
import { errorPage, HOME_POLICY, homePage } from "./home-page.js";
import { HttpError } from "./http-error.js";
import type { Metrics } from "./metrics.js";
import { openApiDocument } from "./openapi.js";
import { addReports } from "./reports.js";
import { ROUTES } from "./routes.js";
import { requireKnownHost, requireWriteAccess, safetyHeaders } from "./security.js";
import { type Service, workersOf } from "./service.js";

export interface Access {
  token?: string;
  allowedHosts: readonly string[];
}

const BODY_LIMIT = "1mb";
const HomeQuery = z.object({ page: z.coerce.number().int().positive().default(1) });

const requireJson: RequestHandler = (request, _response, next) => {
  if (request.is("application/json")) return next();
  throw new HttpError(415, "Send a JSON body, with `Content-Type: application/json`.");
};

function addApi(app: Express, service: Service, token: string | undefined): void {
  for (const { method, path, input, status, handle } of ROUTES) {
    const writes = method === "post";
    const gates = writes ? [requireWriteAccess(token)] : [];
    if (writes && input) gates.push(requireJson, express.json({ limit: BODY_LIMIT }));
    app[method](path.replace("{id}", ":id"), ...gates, async (request, response) => {
      const id = String(request.params.id);
      const answer = await handle({ service, id, input: writes ? request.body : request.query });
      response.status(status).json(answer);
    });
  }
  app.get("/api/openapi.json", (_request, response) => response.json(openApiDocument()));
}

function statusOfError(error: unknown): number {
  if (error instanceof UsageError) return 400;
  if (error instanceof EnvironmentError) return 503;
  // Express and its body parser mark the client's faults as HttpError does.
  const status = error instanceof Error && "status" in error ? error.status : undefined;
  return typeof status === "number" ? status : 500;
}

function answerErrors({ log }: Service): ErrorRequestHandler {
  return (error: unknown, request, response, next) => {
    if (response.headersSent) return next(error);
    const status = statusOfError(error);
    if (status === 500) log(`${request.method} ${request.path} failed: ${messageOf(error)}`);
    const message = status === 500 ? "The service failed; its log says why." : messageOf(error);
    const text = oneLine(message, 1000);
    const isBrowser = request.accepts("json", "html") === "html";
    if (!isBrowser || request.path.startsWith("/api/"))
      return response.status(status).json({ error: text });
    const page = errorPage(text, request.path);
    response.status(status).set("Content-Security-Policy", HOME_POLICY).send(page);
  };
}

export function createApp(service: Service, metrics: Metrics, access: Access): Express {
  const app = express().disable("x-powered-by");
  app.use(safetyHeaders, requireKnownHost(access.allowedHosts));
  app.get("/", async (request, response) => {
    const { page } = parseOptions(HomeQuery, request.query, "query");
    response.set("Content-Security-Policy", HOME_POLICY).send(await homePage(service, page));
  });
  app.get("/healthz", async (_request, response) => {
    const workers = await workersOf(service);
    if (!workers) throw new HttpError(503, "Redis does not answer.");
    response.json({ status: "ok", workers: workers.length });
  });
  app.get("/metrics", async (_request, response) => {
    response.type(metrics.contentType).send(await metrics.render(service));
  });
  addApi(app, service, access.token);
  addReports(app, service);
  app.use(() => {
    throw new HttpError(404, "There is nothing at this address.");
  });
  return app.use(answerErrors(service));
}
