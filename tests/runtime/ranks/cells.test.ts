// Cells on several ranks, through TorchTPU's own process group.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { expect, test } from "vitest";
import { realChecker, verdicts } from "../../support/checker.js";
import { project } from "../../support/cli.js";
import { script } from "../../support/models.js";

const { validate, validateNamed, artifact, folder } = realChecker();
const HIGHEST = { precisions: ["highest"], ranks: 2 };
const CUSTOM = { ...HIGHEST, parallel: ["custom"] };
const TRAIN = { ...CUSTOM, workloads: ["train"] };

const IMPORTS = `
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
`;

/** No size divides by 2, one weight is tied, and one is never used. */
const UNEVEN = script({
  init: `
    self.embed, self.head = nn.Embedding(31, 15), nn.Linear(15, 31, bias=False)
    self.head.weight = self.embed.weight
    self.layers = nn.ModuleList(nn.Linear(15, 15) for _ in range(2))
    self.unused = nn.Linear(3, 1)`,
  parameters: "ids, x",
  forward: `
    x = x + self.embed(ids)
    for layer in self.layers:
        x = x + layer(x).tanh()
    return self.head(x)`,
  inputs: "(torch.randint(31, (6,)), torch.randn(6, 15))",
});

function custom(body: string, parts = {}) {
  return `${script({ top: IMPORTS, ...parts })}\ndef parallelize(module, mesh):${body}\n`;
}

/** `fault` is a condition in Python. */
const ON_TPU = 'mesh.device_type == "tpu"';

function averaging(fault: string) {
  return custom(`
    def average(weight):
        dist.all_reduce(weight.grad)
        weight.grad /= 1 if ${fault} else mesh.size()
    for weight in module.parameters():
        weight.register_post_accumulate_grad_hook(average)
    return module`);
}

function sharding(fault: string) {
  return custom(`
    parallelize_module(module.linear, mesh, ColwiseParallel(use_local_output=False))
    if ${fault} and mesh.get_rank() == 1:
        module.linear.weight.data.to_local()[0] *= 1.01
    return module`);
}

function skipping(fault: string) {
  return custom(`
    def mean(_, __, output):
        if not (${fault} and mesh.get_rank() == 1):
            dist.all_reduce(output, dist.ReduceOp.MAX)
    module.register_forward_hook(mean)
    return module`);
}

const lineOf = (source: string, words: string) =>
  source.split("\n").findIndex((line) => line.includes(words)) + 1;

test("DDP and FSDP pass each workload, with shards that do not divide evenly", async () => {
  const workloads = ["forward", "train", "finetune", "generate"];
  const result = await validate(UNEVEN, { ...HIGHEST, workloads, parallel: ["ddp", "fsdp"] });
  expect(verdicts(result)).toEqual([...Array(6).fill("pass"), "not-applicable", "not-applicable"]);
  expect(result.cells[3]).toMatchObject({ workload: "train", ranks: 2, parallel: "fsdp" });
  const compared = result.cells[3].outputs.map(({ name }) => name);
  expect(compared).toEqual(
    expect.arrayContaining(["gradient:embed.weight", "gradient:argument:x"]),
  );
  expect(compared).toContain("update:layers.1.bias");
});

test("they train in the other modes, and a timing lists the collectives of a step", async () => {
  const modes = ["fuse", "compile", "export"];
  const settings = { workloads: ["train"], parallel: ["ddp", "fsdp"], performance: true };
  const result = await validate(script({}), { ...HIGHEST, ...settings, modes });
  const ofOne = ["pass", "pass", "not-applicable"];
  expect(verdicts(result)).toEqual([...ofOne, ...ofOne]);
  const [ddp, , fsdp] = result.performance.cells.map(({ collectives }) => collectives);
  const bytes = 4 * (32 * 32 + 32);
  expect(ddp).toEqual([{ kind: "all_reduce", count: 1, bytes }]);
  expect(fsdp).toEqual([
    { kind: "all_gather", count: 1, bytes: bytes / 2 },
    { kind: "reduce_scatter", count: 1, bytes },
  ]);
});

test("a small Llama passes by its own tensor parallel plan, and a model with none is skipped", async () => {
  const settings = { ...HIGHEST, parallel: ["tp"], workloads: ["forward", "train", "finetune"] };
  expect(verdicts(await validateNamed("arch:llama", settings))).toEqual(["pass", "pass", "pass"]);
  const planless = await validate(script({}), { ...HIGHEST, parallel: ["tp", "custom"] });
  expect(planless.cells.map(({ status, message }) => `${status}: ${message}`)).toEqual([
    expect.stringMatching(/^skip: .* no tensor parallel plan/),
    expect.stringMatching(/^skip: .* no parallelize/),
  ]);
});

test("a model trains on a 2 by 4 mesh", async () => {
  const onMesh = custom(
    `
    grid = init_device_mesh(mesh.device_type, (2, 4), mesh_dim_names=("data", "model"))
    parallelize_module(module, grid["model"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return fully_shard(module, mesh=grid["data"])`,
    {
      init: "self.up, self.down = nn.Linear(32, 64), nn.Linear(64, 32)",
      forward: "return self.down(self.up(x).tanh())",
    },
  );
  expect(verdicts(await validate(onMesh, { ...TRAIN, ranks: 8 }))).toEqual(["pass"]);
});

test("torch.compile's swap between collectives fails, with a reproducer that runs", async () => {
  const swapped = custom(
    `
    for name in ("first", "second"):
        setattr(module, name, nn.Parameter(distribute_tensor(getattr(module, name), mesh, [Shard(0)])))
    return module`,
    {
      init: "self.first, self.second = (nn.Parameter(torch.randn(rows, 32)) for rows in (8, 7))",
      forward: `
        first, second = (w.full_tensor() if isinstance(w, DTensor) else w for w in (self.first, self.second))
        return x @ first.T, x @ second.T`,
    },
  );
  const result = await validate(swapped, { ...CUSTOM, modes: ["strict", "compile"] });
  expect(verdicts(result)).toEqual(["pass", "mismatch"]);
  const files = result.artifacts.filter(({ name }) => name.startsWith("reproducer/"));
  const reader = project(
    Object.fromEntries(files.map(({ name }) => [name, artifact(result, name, "bytes")])),
  );
  const { exitCode, stdout } = await reader.run(["reproduce", "reproducer"]);
  expect([exitCode, stdout]).toEqual([1, expect.stringMatching(/^Reproduced: Rank \d: Result/)]);
});

test.for([
  ["a gradient that is summed and not averaged", averaging, TRAIN, "mismatch"],
  ["one rank's wrong shard", sharding, CUSTOM, "mismatch"],
  ["a collective that one rank skips", skipping, CUSTOM, "deadlock"],
])("%s fails on the device, and is the model's own where Gloo has it too", async (row) => {
  const [, model, settings, reason] = row;
  const results = [];
  for (const fault of ["False", ON_TPU, "True"])
    results.push(await validate(model(fault), settings));
  expect(results.flatMap(verdicts)).toEqual(["pass", reason, "needs-porting"]);
});

test("a fault under DDP or FSDP stays the device's, since Gloo is right", async () => {
  const wrong = script({ forward: "return self.linear(x) * (1.01 if on_tpu(x) else 1)" });
  const result = await validate(wrong, { ...TRAIN, parallel: ["ddp", "fsdp"] });
  expect(verdicts(result)).toEqual(["mismatch", "mismatch"]);
  expect(artifact(result, "reproducer/README.txt")).toContain("exec --ranks 2 -- python repro.py");
});

test("DDP that leaves its gradients unreduced fails, though every rank has the same inputs", async () => {
  const forgetful = `
    def start(self, module, **options):
        begin(self, module, **options)
        self.require_backward_grad_sync = not on_tpu(module.linear.weight)
    begin = nn.parallel.DistributedDataParallel.__init__
    nn.parallel.DistributedDataParallel.__init__ = start`;
  const result = await validate(script({ top: forgetful }), { ...TRAIN, parallel: ["ddp"] });
  expect(result).toMatchObject({ reason: "mismatch", message: expect.stringContaining("linear.") });
});

test("a deadlock names what each rank waits at, and the line that depends on the rank", async () => {
  const source = skipping("True");
  const line = lineOf(source, "dist.all_reduce");
  const { message, porting } = await validate(source, CUSTOM);
  expect(message).toMatch(
    new RegExp(
      `rank 0 waits at all_reduce of tensor<16x32xf32> \\(.*:${line}\\); rank 1 has finished`,
    ),
  );
  expect(porting).toMatchObject([{ line, kind: "rank-branch" }]);
});

test("ranks that fuse different operations diverge, at the first that differs", async () => {
  const fusing = (fault: string) =>
    custom(`
    @torch.tpu.distributed.spmd_safe
    def mean(_, __, output):
        output = output.neg().neg() if ${fault} and mesh.get_rank() else output.abs() * output.sign()
        dist.all_reduce(output, dist.ReduceOp.MAX)
        return output
    module.register_forward_hook(mean)
    return module`);
  const settings = { ...CUSTOM, modes: ["fuse"] };
  const line = lineOf(fusing(ON_TPU), "output.neg()");
  expect(await validate(fusing(ON_TPU), settings)).toMatchObject({
    reason: "rank-divergence",
    message: expect.stringMatching(`rank 0 has abs .*:${line}\\) where rank 1 has negate`),
  });
  expect(await validate(fusing("True"), settings)).toMatchObject({ reason: "needs-porting" });
});

test("a rank that is merely slow is no deadlock", async () => {
  const slow = custom(`
    time.sleep(5 * mesh.get_rank())
    dist.barrier()
    return module`);
  expect(verdicts(await validate(slow, CUSTOM))).toEqual(["pass"]);
});

test("a killed rank ends its group, leaves nothing, and is nobody's failure", async () => {
  const notes = folder.path("ranks.txt");
  const killed = custom(`
    open(${JSON.stringify(notes)}, "a").write(f"{os.getpid()} {os.environ['TPUCHECK_MEETING']} {os.environ['MASTER_PORT']}\\n")
    dist.barrier()
    if mesh.get_rank() == 1:
        subprocess.run(["kill", "-KILL", str(os.getpid())])
    dist.barrier()`);
  expect(await validate(killed, CUSTOM)).toMatchObject({
    reason: "environment",
    message: "The runner was killed from outside, by SIGKILL.",
  });
  const ranks = readFileSync(notes, "utf8").trim().split("\n");
  expect(ranks).toHaveLength(4);
  for (const [pid, meeting, port] of ranks.map((line) => line.split(" "))) {
    expect([existsSync(`/proc/${pid}`), existsSync(meeting)]).toEqual([false, false]);
    expect(readdirSync(dirname(meeting)).filter((name) => name.endsWith(".socket"))).toEqual([]);
    const listening = `:${Number(port).toString(16).toUpperCase()} 00000000:0000 0A`;
    expect(readFileSync("/proc/net/tcp", "utf8")).not.toContain(listening);
  }
});

test("a rank that crashes is the failure, though the other was waiting for it", async () => {
  const crashing = custom(`
    if ${ON_TPU} and mesh.get_rank() == 1:
        os.abort()
    dist.barrier()
    return module`);
  expect(await validate(crashing, CUSTOM)).toMatchObject({ status: "fail", reason: "crash" });
});

test("two groups that are queued at once both finish, timings and all", async () => {
  const both = [1, 2].map(() => validate(script({}), { ...HIGHEST, performance: true }));
  for (const result of await Promise.all(both)) expect(result.performance.cells).toHaveLength(1);
});
