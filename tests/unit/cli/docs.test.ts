import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createProgram } from "../../../src/cli/program.js";
import * as api from "../../../src/index.js";
import { Metrics } from "../../../src/server/metrics.js";
import { ROUTES } from "../../../src/server/routes.js";
import { reading } from "../../../src/store/reading.js";
import { Config } from "../../../src/sweep/config.js";
import { RunRequest } from "../../../src/sweep/options.js";
import { PACKAGE_ROOT } from "../../../src/toolchain/paths.js";
import { project } from "../../support/cli.js";
import { parseCommand } from "../../support/parse-command.js";

const read = (file) => readFileSync(join(PACKAGE_ROOT, file), "utf8");
const matches = (text, pattern) => [...text.matchAll(pattern)].map((match) => match[1] ?? match[0]);
const distinct = (items) => [...new Set(items)].sort();

const reference = read("docs/reference.md");
const service = read("docs/service.md");
const sections = reference.split(/^(?=##+ )/m);
const section = (heading) => sections.find((text) => text.split("\n")[0].includes(heading)) ?? "";

const commands = createProgram({}).commands.flatMap((command) =>
  command.commands.length === 0
    ? [{ name: command.name(), command }]
    : command.commands.map((inner) => ({
        name: `${command.name()} ${inner.name()}`,
        command: inner,
      })),
);

test("the reference lists every command", () => {
  const listed = matches(section("Commands"), /^\| `([a-z]+(?: [a-z]+)?)[ `]/gm);
  expect(distinct(listed)).toEqual(distinct(commands.map(({ name }) => name)));
});

test.for(commands)("the reference gives exactly the flags of $name", ({ name, command }) => {
  const flags = matches(section(`\`${name}\``), new RegExp(`\`(?:${name} )?(--[a-z-]+)`, "g"));
  expect(distinct([...flags, "--config"])).toEqual(
    distinct(command.options.map(({ long }) => long)),
  );
});

test("the reference lists every config key, and each is a flag", () => {
  const [keys] = matches(section("Config file"), /The keys are (.*?)\n\n/gs);
  expect(distinct(matches(keys, /`(\w+)`/g))).toEqual(Object.keys(Config.shape).sort());
  const flags = commands.flatMap(({ command }) =>
    command.options.map((flag) => flag.attributeName()),
  );
  expect(Object.keys(Config.shape).filter((key) => !flags.includes(key))).toEqual(["schedules"]);
});

test("the reference lists the package's exports", () => {
  const firstColumn = matches(section("Programmatic API"), /^\| (`.*?) \|/gm).join();
  expect(distinct(matches(firstColumn, /`(\w+)[`(]/g))).toEqual(Object.keys(api).sort());
});

test("the service's page lists every route and metric", async () => {
  const routes = ROUTES.map(({ method, path }) => `${method.toUpperCase()} ${path}`);
  expect(matches(service, /^\| `((?:GET|POST) \S+)`/gm)).toEqual(routes);
  const metrics = await reading(project().dir, (store) => new Metrics().render({ store }));
  expect(distinct(matches(service, /tpucheck_\w+/g))).toEqual(
    distinct(matches(metrics, /tpucheck_\w+/g)),
  );
});

test("the config files and the submission that the pages show are valid", () => {
  const configs = matches(reference + service, /```json\n(.*?)```/gs);
  expect(configs.map((text) => Config.safeParse(JSON.parse(text)).error)).toEqual([
    undefined,
    undefined,
  ]);
  expect(RunRequest.safeParse(JSON.parse(matches(service, /-d '(.*)'/g)[0])).error).toBeUndefined();
});

test("every command that the manual shows parses", async () => {
  const pages = readdirSync(join(PACKAGE_ROOT, "docs")).map((name) => `docs/${name}`);
  const readme = readdirSync(PACKAGE_ROOT).filter((name) => name === "README.md");
  const text = [...readme, ...pages]
    .filter((name) => name.endsWith(".md"))
    .map(read)
    .join("\n");
  const code = matches(text, /```sh\n(.*?)```/gs)
    .join("")
    .replaceAll("\\\n", "");
  const lines = matches(code, /^(?:(?:npx )?tpucheck|npm start --) ([^#>|\n]+)/gm);
  expect(lines.length).toBeGreaterThan(20);
  for (const line of lines) await parseCommand(matches(line, /"[^"]*"|'[^']*'|\S+/g));
});
