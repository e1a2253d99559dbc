import { defineConfig } from "vitest/config";

const MINUTE_MS = 60_000;

/** Deadlines only catch hangs, so they allow for a loaded machine. */
function project(name: string, timeoutMs: number) {
  const include = [`tests/${name}/**/*.test.ts`];
  const env = { TPU_SKIP_MDS_QUERY: "1" };
  return { test: { name, include, env, testTimeout: timeoutMs, hookTimeout: timeoutMs } };
}

export default defineConfig({
  test: {
    globalSetup: "tests/support/build.ts",
    // The default leaves one core to the reporter, which on two cores is half the machine.
    maxWorkers: 2,
    projects: [
      project("unit", 2 * MINUTE_MS),
      project("service", 3 * MINUTE_MS),
      project("runtime", 10 * MINUTE_MS),
    ],
  },
});
