// Lists all that a program can rely on in one checkout, by public means alone, a line for each.
// To pin a release: node tests/support/surface.js CHECKOUT > tests/fixtures/VERSION/surface.txt
import { execFile, spawn } from "node:child_process";
import { on } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

async function* commands(bin, words) {
  const { stdout } = await promisify(execFile)(process.execPath, [bin, ...words, "--help"]);
  const [usage, inner = ""] = stdout.split("\nCommands:\n");
  yield usage.split("\n")[0];
  for (const [, flag] of usage.matchAll(/^ {2}(?:-\w, )?(--[\w-]+(?: [<[])?)/gm))
    yield `flag ${words.join(" ")} ${flag.replace(/ <$/, " VALUE").replace(/ \[$/, " [VALUE]")}`;
  for (const [, name] of inner.matchAll(/^ {2}(?!help)(\w+)/gm))
    yield* commands(bin, [...words, name]);
}

function* fields(schema, path) {
  if (schema.type) yield `${path}: ${schema.type}`;
  for (const value of schema.enum ?? (schema.const === undefined ? [] : [schema.const]))
    yield `${path} = ${value}`;
  for (const [name, inner] of Object.entries(schema.properties ?? {})) {
    if (schema.required?.includes(name)) yield `${path}.${name} is always there`;
    yield* fields(inner, `${path}.${name}`);
  }
  for (const inner of schema.anyOf ?? schema.oneOf ?? []) yield* fields(inner, path);
  for (const inner of [schema.items, schema.additionalProperties])
    if (inner instanceof Object) yield* fields(inner, `${path}[]`);
}

async function* routes(bin) {
  const cwd = mkdtempSync(join(tmpdir(), "tpucheck-surface-"));
  const server = spawn(process.execPath, [bin, "serve", "--port", "0"], { cwd });
  try {
    let origin;
    for await (const [text] of on(server.stderr, "data", { close: ["end"] })) {
      origin = /http:\S+(?=\/)/.exec(text)?.[0];
      if (origin) break;
    }
    for (const path of ["/", "/healthz", "/metrics"])
      yield `GET ${path} ${(await fetch(origin + path)).status}`;
    yield* (await (await fetch(`${origin}/metrics`)).text()).match(/TYPE tpucheck_.*/g);
    const { paths } = await (await fetch(`${origin}/api/openapi.json`)).json();
    for (const [path, methods] of Object.entries(paths)) {
      for (const [method, { parameters = [], requestBody, responses }] of Object.entries(methods)) {
        const route = `${method.toUpperCase()} ${path}`;
        for (const { name } of parameters) yield `${route} takes ${name}`;
        for (const [part, body] of Object.entries({ body: requestBody, ...responses }))
          if (body) yield* fields(body.content["application/json"].schema, `${route} ${part} `);
      }
    }
  } finally {
    server.kill();
    rmSync(cwd, { recursive: true, force: true });
  }
}

export async function surfaceOf(root) {
  const bin = join(root, "bin/tpucheck.js");
  const lines = [];
  for (const part of [commands(bin, []), routes(bin)])
    for await (const line of part) lines.push(line);
  for (const name of Object.keys(await import(join(root, "dist/index.js"))))
    lines.push(`export ${name}`);
  const types = readFileSync(join(root, "dist/index.d.ts"), "utf8");
  for (const [, list, name] of types.matchAll(/^export (?:type \{(.*)\}|interface (\w+))/gm))
    for (const each of (list ?? name).split(","))
      lines.push(`type ${each.trim().split(" ").at(-1)}`);
  for (const name of readdirSync(join(root, "schemas"))) {
    const schema = JSON.parse(readFileSync(join(root, "schemas", name), "utf8"));
    lines.push(...fields(schema, `${name.split(".")[0]} `));
  }
  return [...new Set(lines)];
}

if (process.argv[1] === fileURLToPath(import.meta.url))
  console.log((await surfaceOf(resolve(process.argv[2]))).join("\n"));
