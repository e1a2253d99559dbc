import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";

export async function freePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** A real redis-server on loopback, which can be killed and started again on its port. */
export class RedisServer {
  private child?: ChildProcess;

  private constructor(
    readonly port: number,
    private readonly options: string[],
  ) {}

  static async start(folder: string, options: string[] = []) {
    const server = new RedisServer(await freePort(), ["--dir", folder, ...options]);
    await server.restart();
    return server;
  }

  get url() {
    return `redis://127.0.0.1:${this.port}`;
  }

  async restart() {
    const place = ["--bind", "127.0.0.1", "--port", String(this.port), "--save", ""];
    const child = spawn("redis-server", [...place, ...this.options]);
    this.child = child;
    let output = "";
    await new Promise<void>((resolve, reject) => {
      child.on("error", reject).on("exit", () => reject(new Error(`Redis ended:\n${output}`)));
      child.stdout.on("data", (text) => {
        output += text;
        if (output.includes("Ready to accept connections")) resolve();
      });
    });
  }

  async kill() {
    if (this.child?.kill("SIGKILL")) await once(this.child, "exit");
    this.child = undefined;
  }
}
