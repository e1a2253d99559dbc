// The user's own distributed script, under `exec --ranks`.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { Project } from "../../support/cli.js";

const START = `import os, subprocess, sys, torch, torch.distributed as dist
dist.init_process_group("tpu_dist")
rank = dist.get_rank()
`;
// One for all, so that the backend is proven once.
const shared = new Project();
afterAll(() => shared.remove());

function user(source: string) {
  shared.write("train.py", START + source);
  return shared;
}
const ON_TWO = ["exec", "--ranks", "2", "--"];

test("each collective agrees with Gloo's, on seeded shapes, dtypes and groups", async () => {
  const script = join(import.meta.dirname, "against_gloo.py");
  const flags = ["--ranks", "4", "--no-summary"];
  const { exitCode, stdout, stderr } = await shared.run(["exec", ...flags, "python", script]);
  expect(exitCode, stderr).toBe(0);
  expect(stdout.match(/ agrees$/gm)).toHaveLength(10);
});

test("DDP trains with torchrun's variables, and nothing listens beyond loopback", async () => {
  const { exitCode, stdout, stderr } = await user(`
import psutil
os.environ["TORCH_TPU_SPMD_HANDSHAKE_STAGE"] = "COMPILE_STAGE"
model = torch.nn.Linear(4, 1, bias=False).to("tpu")
ddp = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
ddp(torch.full((1, 4), 1.0 + 2 * rank).pin_memory().to("tpu")).sum().backward()
summed = lambda x: dist._functional_collectives.all_reduce(x, "sum", dist.group.WORLD) + 0
total = torch.compile(summed, backend="tpu")(model.weight.grad).cpu()
hosts = {c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"}
names = [os.environ[name] for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR")]
os.write(1, f"{' '.join(names)} {total.tolist()} {sorted(hosts)}\\n".encode())
`).run([...ON_TWO, "python", "train.py"]);
  expect(exitCode, stderr).toBe(0);
  expect(stdout.trim().split("\n").sort()).toEqual([
    "0 0 2 127.0.0.1 [[4.0, 4.0, 4.0, 4.0]] ['127.0.0.1']",
    "1 1 2 127.0.0.1 [[4.0, 4.0, 4.0, 4.0]] []",
  ]);
});

test("a deadlock ends the command, and says where each rank waits", async () => {
  const { exitCode, stderr } = await user(`x = torch.ones(3).to("tpu")
dist.send(x, 0) if rank else dist.all_reduce(x)
x.cpu()
`).run([...ON_TWO, "python", "train.py"]);
  expect(exitCode).toBe(1);
  expect(stderr).toMatch(
    /rank 0 waits at all_reduce of tensor<3xf32>.* \(train.py:[56]\); rank 1 waits at send \(train.py:5\)/,
  );
});

test("the first rank to fail gives the exit code, and the others end, behind a shell too", async () => {
  const folder = user(`open(f"{rank}.pid", "w").write(str(os.getpid()))
torch.ones(1).to("tpu").cpu()
dist.barrier()
os._exit(7) if rank else __import__("time").sleep(600)
`);
  const { exitCode } = await folder.run([...ON_TWO, "sh", "-c", "python train.py; exit $?"]);
  expect(exitCode).toBe(7);
  const status = `/proc/${readFileSync(folder.path("0.pid"), "utf8")}/status`;
  await expect
    .poll(() => !existsSync(status) || /State:\sZ/.test(readFileSync(status, "utf8")))
    .toBe(true);
});
