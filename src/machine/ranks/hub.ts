// Where the ranks of the `cpu` backend meet. It passes on paths, and never sees a value.
// A connection carries one frame of native/bridge/connection.h each way.
import { once } from "node:events";
import { appendFileSync, closeSync, openSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import { join } from "node:path";
import { z } from "zod";
import { socketPathIn } from "../../lib/socket-path.js";
import { messageOf } from "../../protocol/errors.js";
import type { Incident } from "../../protocol/facts.js";
import { Collective, describeCollective, divergence } from "./collective.js";

const HEADER_BYTES = 9;
/** Rank 0's, one on each line. runners/tpucheck_runner/ranks/group.py reads it. */
const COLLECTIVES_FILE = "collectives";

const From = z.object({ rank: z.int() });
const Transfer = From.extend({ address: z.string(), bytes: z.int() });
const Message = z.discriminatedUnion("type", [
  From.extend({ type: z.literal("collective"), parcel: z.string(), collective: Collective }),
  Transfer.extend({ type: z.literal("send"), parcel: z.string() }),
  Transfer.extend({ type: z.literal("receive") }),
]);
type Message = z.infer<typeof Message>;
type Visit<Type = Message["type"]> = Extract<Message, { type: Type }> & { socket: Socket };

export class Hub {
  readonly socket: string;
  private readonly descriptor: number;
  private readonly server: Server;
  private readonly sockets = new Set<Socket>();
  private readonly waiting = new Set<Visit>();
  private readonly filled = new Set<string>();

  private constructor(
    private readonly folder: string,
    private readonly onTrouble: (incident: Incident) => void,
  ) {
    this.descriptor = openSync(folder, "r");
    this.socket = socketPathIn(this.descriptor, "hub");
    this.server = createServer((socket) => this.admit(socket)).listen(this.socket);
  }

  static async open(folder: string, onTrouble: Hub["onTrouble"]): Promise<Hub> {
    const hub = new Hub(folder, onTrouble);
    await once(hub.server, "listening");
    return hub;
  }

  /** In words, if its device waits for another rank. */
  waitOf(rank: number): string | undefined {
    const visit = [...this.waiting].find((each) => each.rank === rank);
    if (!visit || visit.type === "collective") return visit && describeCollective(visit.collective);
    const what = `a ${visit.type} of ${visit.bytes} bytes`;
    return this.filled.has(visit.address)
      ? `${what}, to a buffer that an earlier one filled`
      : what;
  }

  close(): void {
    for (const socket of this.sockets) socket.destroy();
    this.server.close();
    closeSync(this.descriptor);
  }

  private admit(socket: Socket): void {
    let received = Buffer.alloc(0);
    let visit: Visit | undefined;
    this.sockets.add(socket);
    // A rank's end is reported through its exit.
    socket.on("error", () => {});
    socket.on("close", () => {
      this.sockets.delete(socket);
      if (visit) this.waiting.delete(visit);
    });
    socket.on("data", (more: Buffer) => {
      received = Buffer.concat([received, more]);
      const size = received.length - HEADER_BYTES;
      if (size < 0 || size < received.readBigUInt64LE(1)) return;
      try {
        visit = { ...Message.parse(JSON.parse(received.toString("utf8", HEADER_BYTES))), socket };
        this.waiting.add(visit);
        if (visit.type === "collective") this.meet(visit);
        else this.transfer(visit.address);
      } catch (error) {
        this.onTrouble({ kind: "harness", message: `Our hub broke: ${messageOf(error)}` });
      }
    });
  }

  private all<Type extends Message["type"]>(type: Type): Visit<Type>[] {
    return [...this.waiting].filter((visit): visit is Visit & Visit<Type> => visit.type === type);
  }

  private meet(latest: Visit<"collective">): void {
    const groupOf = ({ collective, rank }: Visit<"collective">): number[] =>
      collective.groups.find((group) => group.includes(rank)) ?? [rank];
    const [group, here] = [groupOf(latest), this.all("collective")];
    const members = group.flatMap(
      (rank) => here.find((each) => each.rank === rank && `${groupOf(each)}` === `${group}`) ?? [],
    );
    if (members.length < group.length) return;
    const discord = divergence(members);
    if (discord) {
      this.onTrouble(discord);
      return;
    }
    if (group.includes(0)) {
      const { kind, bytes } = latest.collective;
      appendFileSync(join(this.folder, COLLECTIVES_FILE), `${kind} ${bytes}\n`);
    }
    const paths = this.hold(members, members).join(" ");
    for (const [place, member] of members.entries()) this.answer(member, `${place} ${paths}`);
  }

  private transfer(address: string): void {
    const sender = this.all("send").find((each) => each.address === address);
    const receiver = this.all("receive").find((each) => each.address === address);
    if (!sender || !receiver) return;
    if (sender.bytes !== receiver.bytes) {
      const message = `Rank ${sender.rank} sends ${sender.bytes} bytes, and rank ${receiver.rank} expects ${receiver.bytes}.`;
      this.onTrouble({ kind: "rank-divergence", message });
      return;
    }
    this.filled.add(address);
    this.answer(receiver, this.hold([sender], [receiver]).join());
    this.answer(sender, "");
  }

  /** Keeps the parcels until they have been read, so that no rank waits for another to read. */
  private hold(senders: { parcel: string }[], readers: Visit[]): string[] {
    const files = senders.map(({ parcel }) => openSync(parcel, "r"));
    const closings = readers.map(({ socket }) => new Promise((done) => socket.on("close", done)));
    void Promise.all(closings).then(() => {
      for (const file of files) closeSync(file);
    });
    return files.map((file) => `/proc/${process.pid}/fd/${file}`);
  }

  private answer(visit: Visit, text: string): void {
    const header = Buffer.alloc(HEADER_BYTES, "a");
    header.writeBigUInt64LE(BigInt(text.length), 1);
    this.waiting.delete(visit);
    visit.socket.write(Buffer.concat([header, Buffer.from(text)]));
  }
}
