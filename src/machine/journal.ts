import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { BridgeFacts } from "../protocol/facts.js";

const DETAIL_CHARACTERS = 600;

export interface JournalReading {
  facts: BridgeFacts;
  /** For how long at least one thread waited for our rewriter. */
  rewriterMs: number;
  waitsForRewriter: boolean;
  /** When the rewriter last handed the plugin a program. */
  lastProgramAtMs: number;
}

/** What the `cpu` backend's bridge notes for one runner. native/bridge/journal.h writes it. */
export class Journal {
  private offset = 0;

  constructor(readonly folder: string) {}

  /** Everything since `turnPage`. */
  read(): JournalReading {
    const details = new Map<string, string>();
    let [waiting, since, rewriterMs, lastProgramAtMs] = [0, 0, 0, 0];
    for (const entry of this.bytes().subarray(this.offset).toString().split("\0")) {
      const [, event = "", detail = ""] = /^(\S+) (.*)$/s.exec(entry) ?? [];
      if (event === "waiting" && waiting++ === 0) since = Number(detail);
      if (event === "answered") lastProgramAtMs = Number(detail);
      if (event === "answered" && waiting > 0 && --waiting === 0)
        rewriterMs += lastProgramAtMs - since;
      if (!details.has(event))
        details.set(event, detail.replace(/\s+/g, " ").slice(0, DETAIL_CHARACTERS));
    }
    return {
      facts: {
        rewriterBroke: details.get("rewriter-broke"),
        invalidProgram: details.get("invalid-program"),
        untranslatable: details.get("untranslatable"),
        pluginRefused: details.get("plugin-refused"),
        pluginCrashed: details.has("plugin-crashed"),
        bounded: details.has("bounded"),
        signalled: details.has("signalled"),
      },
      rewriterMs: rewriterMs + (waiting > 0 ? Date.now() - since : 0),
      waitsForRewriter: waiting > 0,
      lastProgramAtMs,
    };
  }

  turnPage(): void {
    this.offset = this.bytes().lastIndexOf(0) + 1;
  }

  /** Those that did not compile, as TorchTPU emitted them; or else the last one that did. */
  programs(): string[] {
    const names = orNothing(() => readdirSync(this.folder)) ?? [];
    const unfinished = names.filter((name) => /^program-\d+$/.test(name));
    const chosen = unfinished.length > 0 ? unfinished : names.filter((n) => n === "program-latest");
    return chosen.map((name) => join(this.folder, name));
  }

  private bytes(): Buffer {
    return orNothing(() => readFileSync(join(this.folder, "journal"))) ?? Buffer.alloc(0);
  }
}

/** The `tpu` backend has no bridge, and a runner that never opened the device has no journal. */
function orNothing<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
