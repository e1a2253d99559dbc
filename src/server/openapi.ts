import { z } from "zod";
import { ROUTES, type Route } from "./routes.js";

const Problem = z.object({ error: z.string() });

function json(schema: z.ZodType): object {
  return { "application/json": { schema: z.toJSONSchema(schema) } };
}

function parameters({ method, path, input }: Route): object[] {
  const description = "A run's id, or `latest`";
  const id = { name: "id", in: "path", required: true, description, schema: { type: "string" } };
  const query = Object.entries(method === "get" ? (input?.shape ?? {}) : {}).map(
    ([name, schema]) => ({
      name,
      in: "query",
      required: !z.safeParse(schema, undefined).success,
      schema: z.toJSONSchema(schema),
    }),
  );
  return path.includes("{id}") ? [id, ...query] : query;
}

function operation(route: Route): object {
  const { method, summary, input, status, output } = route;
  const writes = method === "post";
  return {
    summary,
    parameters: parameters(route),
    security: writes ? [{ token: [] }] : [],
    requestBody: writes && input ? { required: true, content: json(input) } : undefined,
    responses: {
      [status]: { description: summary, content: json(output) },
      default: { description: "Why the request was refused", content: json(Problem) },
    },
  };
}

export function openApiDocument(): object {
  const paths: Record<string, object> = {};
  for (const route of ROUTES) {
    paths[route.path] = { ...paths[route.path], [route.method]: operation(route) };
  }
  return {
    openapi: "3.1.0",
    info: { title: "tpucheck", version: "1" },
    paths,
    components: { securitySchemes: { token: { type: "http", scheme: "bearer" } } },
  };
}
