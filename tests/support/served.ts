import { request } from "node:http";
import { text } from "node:stream/consumers";
import { Ajv2020 } from "ajv/dist/2020.js";
import { expect } from "vitest";
import type { Project, Running } from "./cli.js";

export const TOKEN = "a-token-for-the-tests";

interface Options {
  method?: string;
  headers?: Record<string, string | undefined>;
  body?: string;
}

const ajv = new Ajv2020({ validateFormats: false });

/** `tpucheck serve` on a free loopback port. Each API answer is held to the served schema. */
export class Served {
  private document;

  private constructor(
    readonly process: Running,
    readonly origin: string,
  ) {}

  static async start(project: Project, args: string[] = [], token = TOKEN) {
    const process = project.start(["serve", "--port", "0", ...args], { TPUCHECK_TOKEN: token });
    const [, origin] = await process.says(/Serving on (http:\S+)\//);
    const served = new Served(process, origin);
    served.document = JSON.parse((await served.send("/api/openapi.json")).text);
    return served;
  }

  /** Unlike fetch, sends the path and the headers exactly as given. */
  send(path: string, { method = "GET", headers = {}, body }: Options = {}) {
    const given = Object.fromEntries(Object.entries(headers).filter(([, value]) => value));
    return new Promise<{ status: number; headers; text: string }>((resolve, reject) => {
      request(this.origin, { path, method, headers: given, agent: false }, async (response) => {
        const { statusCode = 0, headers } = response;
        resolve({ status: statusCode, headers, text: await text(response) });
      })
        .on("error", reject)
        .end(body);
    });
  }

  get(path: string) {
    return this.call(path, {});
  }

  post(path: string, body?: unknown, headers: Options["headers"] = {}) {
    return this.call(path, {
      method: "POST",
      headers: { authorization: `Bearer ${TOKEN}`, "content-type": "application/json", ...headers },
      body: typeof body === "string" ? body : JSON.stringify(body),
    });
  }

  private async call(path: string, options: Options) {
    const { status, text } = await this.send(path, options);
    const template = path.replace(/\?.*/, "").replace(/(?<=^\/api\/runs\/)[^/]+/, "{id}");
    const { responses } = this.document.paths[template][options.method?.toLowerCase() ?? "get"];
    const { schema } = responses[status < 400 ? status : "default"].content["application/json"];
    const body = JSON.parse(text);
    const validate = ajv.compile(schema);
    validate(body);
    expect(validate.errors).toBeNull();
    return { status, body };
  }
}
