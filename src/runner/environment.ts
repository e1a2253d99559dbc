import { totalmem } from "node:os";
import { join } from "node:path";
import { cacheHome, PACKAGE_ROOT } from "../setup/paths.js";
import type { Toolchain } from "../setup/toolchain.js";

/** A model is someone else's code, and its prints end up in reports. */
const SECRET = /TOKEN|SECRET|PASSWORD|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY|REDIS/i;
const NOT_SECRET = /TOKENIZER|_TOKENS$/i;

export function machineMemoryBytes(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY);
}

/** The user's settings that change what TorchTPU or its compiler does. */
export function runtimeSettings(): Record<string, string> {
  const matters = /^(TORCH_TPU_.*|XLA_FLAGS|LIBTPU_INIT_ARGS)$/;
  const entries = Object.entries(process.env).filter(([name]) => matters.test(name));
  return Object.fromEntries(entries.map(([name, value]) => [name, value ?? ""]).sort());
}

export interface RunnerFolders {
  scratch: string;
  /** Compiled programs of the `cpu` backend. */
  programs: string;
}

export function runnerEnvironment(toolchain: Toolchain, folders: RunnerFolders): NodeJS.ProcessEnv {
  const inherited = Object.entries(process.env).filter(
    ([name]) => !SECRET.test(name) || NOT_SECRET.test(name),
  );
  const skipsMetadata = process.env.TPU_SKIP_MDS_QUERY !== undefined;
  return {
    // Idle threads would otherwise spin on the cores that another job needs.
    OMP_WAIT_POLICY: "PASSIVE",
    // Huge pages: every large tensor is fresh memory, and small pages cost many more faults.
    GLIBC_TUNABLES: "glibc.malloc.hugetlb=1",
    TPUCHECK_RUNNER_MEMORY_BYTES: String(Math.floor(machineMemoryBytes() * 0.8)),
    ...Object.fromEntries(inherited),
    PYTHONPATH: [join(PACKAGE_ROOT, "runners"), process.env.PYTHONPATH].filter(Boolean).join(":"),
    PYTHONHASHSEED: "0",
    HF_HUB_OFFLINE: "1",
    HF_TOKEN_PATH: join(folders.scratch, "no-token"),
    HF_HUB_DISABLE_PROGRESS_BARS: "1",
    USE_HUB_KERNELS: "0",
    TOKENIZERS_PARALLELISM: "false",
    // The fork server lifts this only when it has found a TPU and is to use it.
    TPU_SKIP_MDS_QUERY: "1",
    ...(skipsMetadata ? {} : { TPUCHECK_SET_SKIP_MDS_QUERY: "1" }),
    // Runners that compute references must never open the device.
    TORCH_DEVICE_BACKEND_AUTOLOAD: "0",
    // Runners switch this cache themselves, and the variable would overrule them.
    TORCHINDUCTOR_AUTOGRAD_CACHE: undefined,
    TORCHINDUCTOR_CACHE_DIR: join(folders.scratch, "inductor"),
    TPUCHECK_BRIDGE: toolchain.bridgeLibrary,
    TPUCHECK_LIBTPU: toolchain.libtpu,
    TPUCHECK_CPU_PLUGIN: toolchain.cpuPlugin,
    TPUCHECK_PROGRAMS: folders.programs,
    TPUCHECK_SCRATCH: folders.scratch,
    TPUCHECK_LOCKS: join(cacheHome(), "locks"),
  };
}
