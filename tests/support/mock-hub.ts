import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";

export type Files = Record<string, string | Buffer | object>;

export interface MockRepo {
  name: string;
  /** Survives a rename. */
  databaseId: string;
  /** By commit. */
  trees: Map<string, Map<string, Buffer>>;
  branches: Map<string, string>;
  downloads: number;
  task?: string;
  library?: string;
  /** `files` hides only the files' contents, as the Hub does; `all` hides the metadata too. */
  gated?: "files" | "all";
}

export interface MockRequest {
  url: URL;
  authorization?: string;
  range?: string;
}

/** Returns true if it has answered the request. */
export type Interceptor = (request: MockRequest, response: ServerResponse) => boolean;

export const MOCK_TOKEN = "hf_dummy_token_of_the_mock_hub";

const digest = (algorithm: string, data: string | Buffer) =>
  createHash(algorithm).update(data).digest("hex");

export function bytesOf(content: Files[string]) {
  if (Buffer.isBuffer(content)) return content;
  return Buffer.from(typeof content === "string" ? content : JSON.stringify(content));
}

/** A valid file with one tensor, whose bytes all have the value `fill`. */
export function safetensors(elements: number, dtype: "F32" | "BF16" = "F32", fill = 1) {
  const size = elements * (dtype === "F32" ? 4 : 2);
  const header = bytesOf({ weight: { dtype, shape: [elements], data_offsets: [0, size] } });
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(header.length));
  return Buffer.concat([length, header, Buffer.alloc(size, fill)]);
}

/** The read-only part of the Hub's HTTP API, on loopback, with faults to order. */
export class MockHub {
  readonly requests: MockRequest[] = [];
  /** Sees each request first. */
  intercept: Interceptor = () => false;
  /** A mirror has no listing, sends no error codes, and refuses what it lacks with 403. */
  isMirror = false;
  honoursRanges = true;
  private readonly repos = new Map<string, MockRepo>();
  private readonly server = createServer((request, response) => this.handle(request, response));
  url = "";

  static async start() {
    const hub = new MockHub();
    await once(hub.server.listen(0, "127.0.0.1"), "listening");
    hub.url = `http://127.0.0.1:${(hub.server.address() as AddressInfo).port}`;
    return hub;
  }

  async close() {
    this.server.closeAllConnections();
    await new Promise((done) => this.server.close(done));
  }

  add(name: string, files: Files, options: Partial<MockRepo> = {}) {
    const databaseId = digest("md5", name);
    const repo = { name, databaseId, trees: new Map(), branches: new Map(), downloads: 0 };
    this.repos.set(name.toLowerCase(), { ...repo, ...options });
    return this.commit(name, files);
  }

  /** Returns the new commit. */
  commit(name: string, files: Files, branch = "main") {
    const repo = this.repo(name);
    const commit = digest("sha1", `${repo.databaseId} ${repo.trees.size}`);
    const entries = Object.entries(files).map(([path, data]) => [path, bytesOf(data)] as const);
    repo.trees.set(commit, new Map(entries));
    repo.branches.set(branch, commit);
    return commit;
  }

  /** The old name redirects from then on. */
  rename(from: string, to: string) {
    const repo = this.repo(from);
    repo.name = to;
    this.repos.set(to.toLowerCase(), repo);
  }

  repo(name: string) {
    const repo = this.repos.get(name.toLowerCase());
    if (!repo) throw new Error(`the mock Hub has no ${name}`);
    return repo;
  }

  /** The files of which any part was asked for, sorted. */
  filesRequested() {
    const paths = this.requests.map(({ url }) => /\/resolve\/\w+\/(.+)/.exec(url.pathname)?.[1]);
    return [...new Set(paths.filter((path) => path !== undefined))].sort();
  }

  private handle(message: IncomingMessage, response: ServerResponse) {
    const { authorization, range } = message.headers;
    const request = { url: new URL(message.url ?? "/", this.url), authorization, range };
    this.requests.push(request);
    if (this.intercept(request, response)) return;
    if (authorization && authorization !== `Bearer ${MOCK_TOKEN}`) {
      const detail = "Invalid credentials in Authorization header";
      response.writeHead(401, { "x-error-message": detail }).end();
    } else if (request.url.pathname === "/api/models" && !this.isMirror) {
      this.sendListing(request.url, response);
    } else {
      this.sendFromRepo(request, response);
    }
  }

  private sendFromRepo({ url, authorization, range }: MockRequest, response: ServerResponse) {
    const route = /^(?:\/api\/models)?\/(.+?)\/(revision|tree|resolve)\/([^/]+)\/?(.*)/;
    const [, name = "", action, revision = "", path = ""] = route.exec(url.pathname) ?? [];
    const refuse = (status: number, code: string) =>
      this.isMirror
        ? response.writeHead(403).end()
        : response.writeHead(status, { "x-error-code": code }).end();

    const repo = this.repos.get(name.toLowerCase());
    if (!repo) return refuse(authorization ? 404 : 401, "RepoNotFound");
    if (repo.name !== name) {
      const location = url.pathname.replace(`/${name}/`, `/${repo.name}/`) + url.search;
      return response.writeHead(307, { location }).end();
    }
    const isGated = repo.gated === "all" || (repo.gated && action === "resolve");
    if (isGated && !authorization) return refuse(401, "GatedRepo");
    const commit = repo.branches.get(decodeURIComponent(revision)) ?? revision;
    const tree = repo.trees.get(commit);
    if (!tree) return refuse(404, "RevisionNotFound");

    if (action === "revision") return sendJson(response, summaryOf(repo, commit));
    const masked = repo.gated !== undefined && !authorization;
    if (action === "tree") return sendJson(response, treeEntries(tree, masked));
    const data = tree.get(decodeURIComponent(path));
    if (!data) return refuse(404, "EntryNotFound");
    const [start, end] = range?.match(/\d+/g)?.map(Number) ?? [];
    if (end === undefined || !this.honoursRanges) return response.end(data);
    response.writeHead(206, { "content-range": `bytes ${start}-${end}/${data.length}` });
    return response.end(data.subarray(start, end + 1));
  }

  private sendListing(url: URL, response: ServerResponse) {
    const query = url.searchParams;
    const matches = (key: string, value?: string) => !query.has(key) || query.get(key) === value;
    const ranked = [...new Set(this.repos.values())]
      .filter((repo) => matches("pipeline_tag", repo.task) && matches("filter", repo.library))
      .sort((a, b) => (query.get("sort") === "downloads" ? b.downloads - a.downloads : 0));
    const start = Number(query.get("cursor"));
    const end = start + Number(query.get("limit"));
    if (end < ranked.length) {
      const next = new URL(url);
      next.searchParams.set("cursor", String(end));
      response.setHeader("link", `<${next}>; rel="next"`);
    }
    const page = ranked.slice(start, end);
    sendJson(
      response,
      page.map((repo) => summaryOf(repo, repo.branches.get("main"))),
    );
  }
}

function summaryOf({ databaseId, name, downloads, task, gated }: MockRepo, sha?: string) {
  return {
    _id: databaseId,
    id: name,
    sha,
    downloads,
    pipeline_tag: task,
    gated: !!gated && "auto",
  };
}

function treeEntries(tree: Map<string, Buffer>, masked: boolean) {
  return [...tree].map(([path, data]) => {
    const size = data.length;
    const oid = digest("sha1", Buffer.concat([Buffer.from(`blob ${size}\0`), data]));
    const lfs = { oid: masked ? "*".repeat(64) : digest("sha256", data), size };
    return { type: "file", path, size, oid, lfs: /\.(json|txt|py)$/.test(path) ? undefined : lfs };
  });
}

function sendJson(response: ServerResponse, body: unknown) {
  return response.setHeader("content-type", "application/json").end(JSON.stringify(body));
}
