import { defineConfig } from "@playwright/test";
import { LAUNCH_OPTIONS } from "./tests/support/chromium.js";

export default defineConfig({
  testDir: "tests/browser",
  // Deadlines only catch hangs, so they allow for a loaded machine.
  timeout: 180_000,
  expect: { timeout: 30_000 },
  workers: 2,
  forbidOnly: Boolean(process.env.CI),
  reporter: "list",
  use: { actionTimeout: 30_000, launchOptions: LAUNCH_OPTIONS, screenshot: "only-on-failure" },
});
