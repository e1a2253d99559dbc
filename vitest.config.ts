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
    // One more than CI's two cores, since many tests wait for a deadline or a server.
    maxWorkers: 3,
    projects: [
      project("unit", 2 * MINUTE_MS),
      project("service", 3 * MINUTE_MS),
      project("runtime", 10 * MINUTE_MS),
    ],
  },
});
