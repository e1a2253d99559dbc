import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { requireValidSchedule } from "../../src/server/schedules.js";
import { loadConfig } from "../../src/sweep/config.js";
import { PACKAGE_ROOT } from "../../src/toolchain/paths.js";
import { parseCommand } from "../support/parse-command.js";

const WORKFLOWS = [".github/workflows/nightly.yml", ".github/examples/check-model.yml"];
const SECRETS = { REDIS_PASSWORD: "password", TPUCHECK_TOKEN: "token" };

const read = (file) => readFileSync(join(PACKAGE_ROOT, file), "utf8");

function tool(name: string, args: string[], env = {}) {
  return spawnSync(name, args, {
    cwd: PACKAGE_ROOT,
    env: { ...process.env, ...env },
    encoding: "utf8",
  });
}

function lacks(name: string, args: string[]) {
  const absent = tool(name, args).status !== 0;
  if (absent) console.warn(`NOT CHECKED: ${name} is not on PATH, so its test did not run.`);
  return absent;
}

test.skipIf(lacks("actionlint", ["-version"]))("actionlint accepts the workflows", () => {
  expect(tool("actionlint", WORKFLOWS)).toMatchObject({ status: 0, stdout: "" });
});

test.skipIf(lacks("docker-compose", ["version", "--short"]))(
  "the compose file is valid and safe by default",
  async () => {
    const args = ["-f", "docker/compose.yaml", "--profile", "tpu", "config", "--format", "json"];
    expect(tool("docker-compose", args, { ...SECRETS, REDIS_PASSWORD: "" }).status).not.toBe(0);
    const { status, stdout, stderr } = tool("docker-compose", args, SECRETS);
    expect([status, stderr]).toEqual([0, ""]);

    const { redis, ...ours } = JSON.parse(stdout).services;
    expect(redis.command.join(" ")).toContain("--appendonly yes --maxmemory-policy noeviction");
    expect(redis).toMatchObject({ user: "redis", ports: [{ host_ip: "127.0.0.1" }] });
    const { network_mode, environment } = ours["worker-tpu"];
    expect(network_mode).toBe("host");
    expect(environment.TPUCHECK_REDIS_URL).toContain(`@127.0.0.1:${redis.ports[0].published}`);
    expect(ours.service.ports).toMatchObject([{ host_ip: "127.0.0.1" }]);
    for (const { build, command } of Object.values(ours)) {
      const stage = read("docker/Dockerfile")
        .split(/^FROM /m)
        .find((text) => text.startsWith(`base AS ${build.target}\n`));
      expect(stage).toMatch(/^USER node$.*^HEALTHCHECK /ms);
      await parseCommand(command ?? JSON.parse(/^CMD (.*)/m.exec(stage)[1]));
    }
  },
);

test("the commands in the workflows and the image exist, with their flags", async () => {
  const text = [...WORKFLOWS, "docker/Dockerfile"].map(read).join("\n");
  const commands = [...text.matchAll(/(?:bin\/tpucheck\.js|=1 tpucheck) ([a-z][^>\n]*)/g)];
  const names = [];
  for (const [, line] of commands) names.push(await parseCommand(line.trim().split(" ")));
  expect(names).toEqual(["run", "runs", "merge", "prune", "diff", "doctor", "check", "doctor"]);
});

test("the example saves its toolchain before the check can fail, under a key for all of it", () => {
  const { on, jobs } = parse(read(WORKFLOWS[1]));
  const { steps } = jobs.check;
  const position = (text) => steps.findIndex((step) => `${step.uses} ${step.run}`.includes(text));
  expect(position("cache/save")).toBeGreaterThan(position(" doctor"));
  expect(position("cache/save")).toBeLessThan(position(" check "));
  expect(steps[position("cache/restore")].with.key).toMatch(
    /python-version.*runners.\*\.txt.*native/,
  );
  expect(on.push.branches).toEqual(["main"]);
});

test("the compose file's config is valid", async () => {
  const { schedules } = loadConfig(join(PACKAGE_ROOT, "docker/tpucheck.config.json"));
  await expect(requireValidSchedule(schedules[0])).resolves.toBeUndefined();
});
