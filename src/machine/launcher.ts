import { availableParallelism, cpus, release, type } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import { Conditions } from "../protocol/conditions.js";
import { EnvironmentError } from "../protocol/errors.js";
import type { Backend } from "../protocol/vocabulary.js";
import { readIfPresent } from "../toolchain/bootstrap/base.js";
import { contentHash } from "../toolchain/content-hash.js";
import { PACKAGE_ROOT } from "../toolchain/paths.js";
import type { Toolchain } from "../toolchain/toolchain.js";
import { canaryFault } from "../verdict/canary.js";
import { PROFILES } from "../verdict/limit.js";
import { type ContentCache, digest } from "./content-cache.js";
import { machineMemoryBytes, runtimeSettings, runtimeVariables } from "./environment.js";
import { RunnerFailure } from "./failure.js";
import { ForkServer, type Subjects } from "./fork-server.js";
import { type GroupOptions, RunnerGroup } from "./runner-group.js";
import type { Scratch } from "./scratch.js";

const CANARY_TIMEOUT_SECONDS = 300;

const Proof = z.object({
  conditions: Conditions,
  chips: z.int(),
  peakFlops: z.number().nullable(),
});
type Proof = z.infer<typeof Proof>;

interface Started {
  server: ForkServer;
  proof: Proof;
}

/** This machine's backend. No runner is forked until the canary has proven it in this process. */
export class Launcher {
  private starting?: Promise<Started>;
  private latest?: ForkServer;
  private operators?: Launcher;
  private closed = false;

  constructor(
    readonly toolchain: Toolchain,
    readonly cache: ContentCache,
    readonly scratch: Scratch,
    private readonly requested: Backend | "auto",
    private readonly subjects: Subjects = "models",
  ) {}

  /** Has a fork server of its own, and rests and closes with this one. */
  forOperators(): Launcher {
    const { toolchain, cache, scratch, requested } = this;
    this.operators ??= new Launcher(toolchain, cache, scratch, requested, "operators");
    return this.operators;
  }

  /** Starting takes seconds, which a run that reuses every result need not spend. */
  async describe(reuse: boolean): Promise<Proof> {
    const known = reuse ? await this.cache.get("backends", this.identity(), Proof) : undefined;
    return known?.value ?? (await this.started()).proof;
  }

  /** Starts the fork server again if it has died. */
  async server(): Promise<ForkServer> {
    return (await this.started()).server;
  }

  async launch(options: GroupOptions, signal: AbortSignal): Promise<RunnerGroup> {
    return RunnerGroup.start(await this.server(), options, signal);
  }

  /** Frees the fork server's memory. It starts again if it is needed. */
  async rest(): Promise<void> {
    await Promise.all([this.latest?.close(), this.operators?.rest()]);
  }

  async close(): Promise<void> {
    if (this.closed) return;
    for (const each of [this, this.forOperators()]) each.closed = true;
    await this.rest();
    await this.scratch.close();
  }

  /** Whether this process has run anything, and so may have added to the caches. */
  get used(): boolean {
    return this.latest !== undefined || this.operators?.latest !== undefined;
  }

  private started(): Promise<Started> {
    if (this.closed) return Promise.reject(new EnvironmentError("The checker is closed."));
    const restart = (): Promise<Started> => this.start();
    this.starting =
      this.starting?.then((last) => (last.server.alive ? last : restart()), restart) ?? restart();
    return this.starting;
  }

  private async start(): Promise<Started> {
    const { toolchain, requested: backend, scratch, subjects } = this;
    const programs = await this.programsFolder();
    const server = new ForkServer({ toolchain, backend, programs, scratch, subjects });
    this.latest = server;
    try {
      const proof = await this.prove(server);
      await this.cache.put("backends", this.identity(), proof);
      return { server, proof };
    } catch (error) {
      await server.close();
      if (!(error instanceof RunnerFailure)) throw error;
      const lastWords = error.signal ? ` ${error.logTail.split("\n")[0]}` : "";
      throw new EnvironmentError(`The canary failed: ${error.message}${lastWords}`, {
        cause: error,
      });
    }
  }

  private async prove(server: ForkServer): Promise<Proof> {
    const { backend, chips, peakFlops } = await server.ready;
    const group = await RunnerGroup.start(server, { role: "device" }, new AbortController().signal);
    const options = { stage: "execute", timeoutSeconds: CANARY_TIMEOUT_SECONDS } as const;
    const reply = await group.requestAndStop("canary", {}, options);
    const { canary, executions, deviceKind } = reply;
    const fault = canaryFault(canary, executions);
    if (fault) throw new EnvironmentError(`The canary failed: ${fault}.`);

    const { version, calibrated } = PROFILES[backend];
    const conditions: Conditions = {
      ...this.installation(),
      backend,
      deviceCount: 1,
      deviceKind,
      attention: "default",
      verdictRule: { version, calibrated },
      canary,
    };
    return { conditions, chips, peakFlops };
  }

  private installation(): Pick<
    Conditions,
    "harness" | "node" | "python" | "packages" | "environment" | "machine"
  > {
    const { harness, pythonVersion: python, packages } = this.toolchain;
    const machine = {
      cpu: cpus()[0]?.model ?? process.arch,
      cores: availableParallelism(),
      memoryBytes: machineMemoryBytes(),
      os: `${type()} ${release()}`,
    };
    return {
      harness,
      node: process.versions.node,
      python,
      packages,
      environment: runtimeSettings(),
      machine,
    };
  }

  /** All that the canary and the probes depend on. A TPU comes or goes only with a reboot. */
  identity(): unknown {
    const boot = readIfPresent("/proc/sys/kernel/random/boot_id");
    return [
      this.installation(),
      this.toolchain.installationStamp,
      runtimeVariables(),
      this.requested,
      boot,
    ];
  }

  /** Not keyed by TorchTPU: what it changes shows in the programs themselves. */
  async programsFolder(): Promise<string> {
    const { packages } = this.toolchain;
    const ours = await contentHash(
      ["runners/tpucheck_rewriter", "native/bridge"].map((part) => join(PACKAGE_ROOT, part)),
    );
    const instructions = readIfPresent("/proc/cpuinfo")?.match(/^(flags|Features).*/m)?.[0];
    const plugin = await contentHash([this.toolchain.cpuPlugin]);
    const compilerFlags = Object.entries(runtimeVariables()).filter(([name]) =>
      /XLA|MLIR/.test(name),
    );
    const key = [ours, plugin, packages.jaxlib, compilerFlags, instructions];
    return join(this.cache.root, `programs-${digest(key).slice(0, 16)}`);
  }
}
