import { createReadStream } from "node:fs";
import { JSONParser } from "@streamparser/json";
import type { z } from "zod";
import { decoderFor, parsePart } from "../lib/json-file.js";
import { oneLine } from "../lib/text.js";
import { messageOf, UsageError } from "../protocol/errors.js";
import type { RunHeader } from "./snapshot.js";
import { ComparedRun, FORMAT_VERSION, headerOf } from "./views.js";

interface Parts {
  formatVersion?: unknown;
  report?: unknown;
  run?: unknown;
}

/** Streams the file: a large run's report does not fit in one JavaScript string. */
async function scan(file: string, onModel: (model: unknown) => void): Promise<Parts> {
  const parts: Record<string, unknown> = {};
  const paths = ["$.formatVersion", "$.report", "$.run", "$.models.*", "$.operatorChecks.*"];
  const parser = new JSONParser({ paths, keepStack: false });
  parser.onValue = ({ value, key, stack }) => {
    if (stack.length === 1) parts[String(key)] = value;
    else onModel(value);
  };

  let decoder: ReturnType<typeof decoderFor> | undefined;
  for await (const chunk of createReadStream(file) as AsyncIterable<Buffer>) {
    decoder ??= decoderFor(chunk);
    parser.write(decoder.decode(chunk, { stream: true }));
  }
  if (!parser.isEnded) throw new Error(decoder ? "the file ends too soon" : "the file is empty");
  return parts;
}

function checkKind({ formatVersion, report }: Parts, kind: string): void {
  if (typeof formatVersion === "number" && formatVersion > FORMAT_VERSION) {
    throw new Error(
      `it has the newer format version ${formatVersion}, and this tpucheck reads version ${FORMAT_VERSION}; upgrade tpucheck`,
    );
  }
  if (formatVersion !== FORMAT_VERSION) throw new Error(`formatVersion must be ${FORMAT_VERSION}`);
  if (report !== undefined && report !== kind) throw new Error(`it is a ${String(report)} report`);
}

/** Reads a published report, keeping only what `reduce` makes of each model. */
export async function readReport<Full, Reduced extends { key: string }>(
  file: string,
  kind: "coverage" | "performance",
  schema: z.ZodType<Full>,
  reduce: (model: Full) => Reduced,
): Promise<{ run: RunHeader; models: Reduced[] }> {
  const models = new Map<string, Reduced>();
  // Held until the end, as a newer format or the wrong kind of report explains it better.
  let fault: unknown;
  const onModel = (value: unknown): void => {
    if (fault) return;
    try {
      const model = reduce(parsePart(schema, value, "models", models.size));
      if (models.has(model.key)) throw new Error(`it lists the model ${model.key} twice`);
      models.set(model.key, model);
    } catch (error) {
      fault = error;
    }
  };

  try {
    const parts = await scan(file, onModel).catch((error) => {
      throw error.syscall ? error : new Error(`it is not valid JSON (${messageOf(error)})`);
    });
    checkKind(parts, kind);
    if (fault) throw fault;
    return {
      run: headerOf(parsePart(ComparedRun, parts.run, "run")),
      models: [...models.values()],
    };
  } catch (cause) {
    const message = `Cannot read ${file} as a ${kind} report: ${messageOf(cause)}.`;
    throw new UsageError(oneLine(message, 600), { cause });
  }
}
