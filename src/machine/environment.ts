import { totalmem } from "node:os";
import { join } from "node:path";
import { cacheHome, PACKAGE_ROOT } from "../toolchain/paths.js";
import type { Toolchain } from "../toolchain/toolchain.js";
import { withoutLibtpu } from "../toolchain/tpu-library.js";

/** A model is someone else's code, and its prints end up in reports. */
const SECRET = /TOKEN|SECRET|PASSWORD|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY|REDIS/i;
const NOT_SECRET = /TOKENIZER|_TOKENS$/i;

export function machineMemoryBytes(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY);
}

/** Read by PyTorch, TorchTPU, XLA or a library beneath them. */
const READ_BY_RUNTIME =
  /^_?(TORCH|PYTORCH|AOTI?_|ATEN|C10|CAFFE2|FX_|TPU_|LIBTPU|PJRT|XLA|TF_(XLA|CPP|ENABLE)|JAX|HELION|MLIR|OMP_|GOMP_|KMP_|MKL|ONEDNN|DNNL|OPENBLAS|NPY_|NUMPY|TRANSFORMERS|DIFFUSERS|TIMM|ACCELERATE|PYTHON|LD_|GLIBC_TUNABLES)/;
/** Of those, the ones that say where things are, or what is logged, on one host among many. */
const OF_THIS_HOST =
  /^(TPU_|PYTHON|LD_|GLIBC|OMP_|GOMP_|KMP_|OPENBLAS|TF_CPP|TORCH_LOGS)|_(DIR|HOME|PATH|CACHE|THREADS|VERSION)$/;

function variablesWhere(matters: (name: string) => boolean): Record<string, string> {
  const entries = Object.entries(process.env).filter(
    ([name]) => matters(name) && (!SECRET.test(name) || NOT_SECRET.test(name)),
  );
  return Object.fromEntries(entries.map(([name, value]) => [name, value ?? ""]).sort());
}

/** Every variable that could change a result, and so belongs in the key of a cached one. */
export function runtimeVariables(): Record<string, string> {
  return variablesWhere((name) => READ_BY_RUNTIME.test(name));
}

/** Those that a run publishes as its conditions, and on which all its workers must agree. */
export function runtimeSettings(): Record<string, string> {
  return variablesWhere(
    (name) =>
      name.startsWith("TORCH_TPU_") || (READ_BY_RUNTIME.test(name) && !OF_THIS_HOST.test(name)),
  );
}

/** For every process that may open the device: a runner, or a command under `exec`. */
export function backendVariables(toolchain: Toolchain): NodeJS.ProcessEnv {
  return {
    // JAX only traces a model's kernels, and must not open the chip that TorchTPU holds.
    JAX_PLATFORMS: process.env.JAX_PLATFORMS ?? "cpu",
    // A model that names CUDA must fail in the same way on a machine that has a GPU.
    CUDA_VISIBLE_DEVICES: "",
    // We register the device ourselves, and runners that compute references never do.
    TORCH_DEVICE_BACKEND_AUTOLOAD: "0",
    // We switch this cache ourselves, and the variable would overrule us.
    TORCHINDUCTOR_AUTOGRAD_CACHE: undefined,
    TPUCHECK_BRIDGE: toolchain.bridgeLibrary,
    TPUCHECK_CPU_PLUGIN: toolchain.cpuPlugin,
  };
}

export interface RunnerFolders {
  scratch: string;
  /** Compiled programs of the `cpu` backend. */
  programs: string;
}

export function runnerEnvironment(toolchain: Toolchain, folders: RunnerFolders): NodeJS.ProcessEnv {
  const skipsMetadata = process.env.TPU_SKIP_MDS_QUERY !== undefined;
  return {
    // Idle threads would otherwise spin on the cores that another job needs.
    OMP_WAIT_POLICY: "PASSIVE",
    // Huge pages: every large tensor is fresh memory, and small pages cost many more faults.
    GLIBC_TUNABLES: "glibc.malloc.hugetlb=1",
    TPUCHECK_RUNNER_MEMORY_BYTES: String(Math.floor(machineMemoryBytes() * 0.8)),
    ...variablesWhere(() => true),
    ...backendVariables(toolchain),
    // JAX's own frames show that it, and not TorchTPU, refused a kernel.
    JAX_TRACEBACK_FILTERING: "off",
    LD_PRELOAD: [toolchain.opensLibrary, process.env.LD_PRELOAD].filter(Boolean).join(":"),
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
    TORCHINDUCTOR_CACHE_DIR: join(folders.scratch, "inductor"),
    TPUCHECK_LIBTPU: toolchain.libtpu,
    TPUCHECK_WITHOUT_LIBTPU: withoutLibtpu("this machine's TPU cannot be used"),
    TPUCHECK_PROGRAMS: folders.programs,
    TPUCHECK_SCRATCH: folders.scratch,
    TPUCHECK_LOCKS: join(cacheHome(), "locks"),
  };
}
