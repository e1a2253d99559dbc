// A folder of src imports only from the rows above its own. docs/architecture.md explains each.
const ROWS = [
  ["lib"],
  ["protocol"],
  ["verdict", "toolchain"],
  ["tensors", "machine"],
  ["sources", "tpu-compiler"],
  ["checks"],
  ["store", "expectations"],
  ["compare"],
  ["publish"],
  ["queue", "exec"],
  ["sweep"],
  ["server"],
  ["cli"],
];

const oneWay = ROWS.flatMap((row, index) =>
  row.map((folder) => ({
    name: "one-way",
    from: { path: `^src/${folder}/` },
    to: { path: "^src/", pathNot: `^src/(${[folder, ...ROWS.slice(0, index).flat()].join("|")})/` },
  })),
);

const RULES = [
  ...oneWay,
  { name: "no-cycle", from: {}, to: { circular: true } },
  { name: "resolved", from: {}, to: { path: "^\\.", couldNotResolve: true } },
  {
    name: "no-io",
    from: { path: "^src/(protocol|verdict)/" },
    to: { dependencyTypes: ["core"] },
  },
  {
    name: "checks-apart",
    from: { path: "^src/checks/([^/]+)/" },
    to: { path: "^src/checks/", pathNot: "^src/checks/($1|shared)/" },
  },
];

module.exports = {
  forbidden: RULES.map((rule) => ({ ...rule, severity: "error" })),
  // TypeScript 7 has no API to parse with, which is why package.json also has version 6.
  options: { parser: "tsc", tsPreCompilationDeps: true, doNotFollow: { path: "node_modules" } },
};
