import { Store } from "../../src/store/store.js";
import {
  CONDITIONS,
  HOSTILE,
  mismatchedModel,
  sampleModel,
  saveRun,
  stoppedModel,
} from "./sample-runs.js";

const MISSING = "operator 'aten::special_bessel_j0.out' is not implemented for TPU";

/** Three nightly runs. In the last, a new TorchTPU breaks one model, mends one and slows one. */
export async function sampleStore(dataDir: string): Promise<Store> {
  const store = Store.open(dataDir);
  const script = await store.artifacts.add([Buffer.from("print('reproduced')\n")]);
  const unsupported = {
    status: "fail",
    reason: "unsupported-op",
    stage: "execute",
    message: MISSING,
  } as const;
  const constant = [
    sampleModel("acme/steady", { downloads: 9_000_000 }),
    sampleModel("arch:llama", { weights: "synthetic", downloads: undefined }),
    stoppedModel("acme/bessel", unsupported),
    stoppedModel("acme/gated", {
      status: "skip",
      reason: "gated",
      stage: "triage",
      message: "It needs a token.",
    }),
    stoppedModel(
      `=evil ${HOSTILE}`,
      { status: "fail", reason: "crash", stage: "execute", message: HOSTILE, logTail: HOSTILE },
      { key: "evil" },
    ),
  ];
  saveRun(store, [
    ...constant,
    sampleModel("acme/encoder"),
    sampleModel("acme/mended"),
    sampleModel("acme/slow"),
  ]);
  saveRun(store, [
    ...constant,
    sampleModel("acme/encoder"),
    mismatchedModel("acme/mended"),
    sampleModel("acme/slow"),
  ]);

  const artifacts = [{ kind: "reproducer" as const, name: "reproducer/run.py", ...script }];
  const packages = { ...CONDITIONS.packages, "torch-tpu": { version: "0.3.0" } };
  saveRun(
    store,
    [
      ...constant,
      mismatchedModel("acme/encoder", { artifacts }),
      sampleModel("acme/mended"),
      sampleModel("acme/slow", { slowdown: 2 }),
    ],
    { conditions: { ...CONDITIONS, packages } },
  );
  return store;
}
