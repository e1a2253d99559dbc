import { z } from "zod";
import { KnownFailuresFile } from "../expectations/known-failures.js";
import { CoverageReport, PerformanceReport } from "./formats.js";

const FORMATS = {
  coverage: CoverageReport,
  performance: PerformanceReport,
  "known-failures": KnownFailuresFile,
};

/**
 * The content of each file in schemas/. They describe what a reader accepts, so that a field added
 * to a report later does not make it invalid.
 */
export function jsonSchemas(): Record<string, string> {
  return Object.fromEntries(
    Object.entries(FORMATS).map(([name, format]) => {
      const schema = { title: `tpucheck ${name}`, ...z.toJSONSchema(format, { io: "input" }) };
      return [`${name}.schema.json`, `${JSON.stringify(schema, null, 2)}\n`];
    }),
  );
}
