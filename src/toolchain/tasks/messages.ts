import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import {
  ForkServerCommand,
  OperatorCase,
  Requests,
  Rule,
  RunnerCase,
  Version,
} from "../../protocol/runner.js";
import { Attention, Mode, Precision } from "../../protocol/vocabulary.js";
import { STATE_DIR } from "../bootstrap/base.js";

const HEADER =
  '"""Generated from src/protocol/runner.ts by `npm run lint -- --fix`. Do not edit."""';
const FLAGS = `--input-file-type jsonschema --output runners/tpucheck_runner/core/messages.py
  --output-model-type pydantic_v2.BaseModel --target-python-version 3.11 --skip-root-model
  --snake-case-field --enum-field-as-literal all --use-type-alias --use-annotated
  --extra-fields forbid --enable-faux-immutability --formatters ruff-check ruff-format`;

/** The arguments with which datamodel-code-generator writes Python's side of the messages. */
export function generatorArguments(): string[] {
  const metadata = z.registry<{ id: string }>();
  const named = (schema: z.ZodType, name: string): z.ZodType => {
    metadata.add(schema, { id: name.charAt(0).toUpperCase() + name.slice(1) });
    return schema;
  };
  const requests = Object.entries(Requests).map(([type, body]) =>
    named((body as z.ZodObject).extend({ type: z.literal(type) }), type),
  );
  for (const command of ForkServerCommand.options) named(command, command.shape.type.value);
  const parts = {
    Version,
    Attention,
    Mode,
    Precision,
    Rule,
    Case: RunnerCase,
    OperatorCase,
    Command: ForkServerCommand,
  };
  const Envelope = z.object({ version: Version, request: named(z.union(requests), "Request") });
  const all = Object.entries({ ...parts, Envelope });
  const root = z.tuple(all.map(([name, schema]) => named(schema, name)) as [z.ZodType]);
  const withoutBounds = (key: string, value: unknown): unknown =>
    ["minimum", "maximum", "propertyNames"].includes(key) ? undefined : value;
  const file = join(STATE_DIR, "messages.schema.json");
  mkdirSync(STATE_DIR, { recursive: true });
  writeFileSync(
    file,
    JSON.stringify(z.toJSONSchema(root, { metadata, io: "input" }), withoutBounds),
  );
  return ["--input", file, "--custom-file-header", HEADER, ...FLAGS.split(/\s+/)];
}
