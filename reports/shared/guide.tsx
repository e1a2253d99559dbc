import type { JSX } from "preact";
import { Card, Definitions } from "./parts.js";

export const MODES = {
  strict: "Each operator goes to the device as soon as it is called. TorchTPU's default.",
  debug: "Like strict, but it waits for each operator, so an error points at its cause.",
  fuse: "Operators are held back, and compiled in groups.",
  compile: "torch.compile traces the model and compiles whole graphs.",
  export: "The graph from torch.export, run on the device.",
};

export const MEASURES = {
  rms: "The root mean square of the error, over that of the reference.",
  centred: "The same with each row's mean removed, so that a common offset hides nothing.",
  max: "The largest error of a single element.",
  rows: "The worst group of rows of like magnitude, so that large rows do not hide small ones.",
  channels: "The same for groups of channels.",
  median: "The error of the median row or channel, where a few noisy ones drown the whole.",
  scale: "How much too large or too small it is as a whole, where ReLUs that tip widen the rest.",
  fill: "Positions that a mask filled with a huge value.",
  ties: "Rows that hang on several near ties at once, held to how far tipping them moves the rows.",
  candidates:
    "Rows that hang on one near tie, such as the choice of an expert: the distance to the nearest candidate.",
  values:
    "Of an operator: its worst value, against that value's own size if it is elementwise, and otherwise against the largest.",
};

export const MEMORY = {
  Arguments: "The weights and inputs, as the chip lays them out.",
  Temporary: "What the program holds between its operations, at the peak.",
  Padding: "The part of the peak that only fills arrays out to whole tiles.",
};

const SECTIONS = {
  "How a result is judged": {
    cell: "One model in one mode at one precision, for one workload. Each has one result.",
    reference: "The model in float64 on PyTorch's CPU: the right answer.",
    error: "How far the device's output is from the reference, relative to the reference's size.",
    yardstick:
      "The model on PyTorch's CPU with a TPU's matmul rounding. It shows how much error a correct backend has.",
    limit:
      "The most error that passes: a small multiple of the yardstick's. Nobody sets it by hand, and it tightens as precision rises.",
    blame: "The module and operator that go wrong when fed correct inputs.",
    drift: "Error that has at least tripled since the earlier run, while the cell still passes.",
  },
  Statuses: {
    pass: "It ran on the device, and every tensor that its calls return or change is within its limit.",
    fail: "The backend is at fault.",
    error:
      "It could not be judged, for example because the model would not load, or needs porting.",
    skip: "Left out on purpose, for example because it is gated or too large; or blocked by a limit of the CPU plugin.",
    judged: "Passed or failed. Percentages count only these; errors and skips stand beside them.",
    known: "A failure on the known-failures list. It keeps the gate green and still counts here.",
    flaky: "It failed, and a second attempt disagreed.",
    synthetic: "Seeded random weights, usually in a shrunken model, in place of trained ones.",
    sliced: "Too large to run whole, so some of its trained layers ran. Its page names them.",
    reused: "Nothing that can change the answer had changed, so an earlier result stands.",
  },
  Modes: MODES,
  Precisions: {
    medium: "A float32 product takes one bfloat16 pass. The fastest, good to 2 or 3 digits.",
    high: "Three passes, good to about 5 digits.",
    highest: "Six passes, about as exact as float32.",
  },
  "Measures of error": MEASURES,
  Performance: {
    "first execution": "One step from an empty compilation cache: tracing, compiling and running.",
    "steady step":
      "The median step once compilations have stopped. ± gives half the interquartile range.",
    "shape change": "The first step with inputs of another shape.",
    "pays off": "The number of steps from which a mode has cost less in all than strict.",
    HBM: "The TPU's own memory. The figure is the TPU compiler's estimate of the peak.",
    ...MEMORY,
    roofline: "The least time that a chip could take, given its peak arithmetic and memory speed.",
    inconclusive: "A large change that the cell's noise, or the machine's load, could explain.",
  },
};

export function Guide(): JSX.Element {
  return (
    <>
      <h1>How to read these reports</h1>
      <div class="cards">
        {Object.entries(SECTIONS).map(([title, terms]) => (
          <Card key={title} title={title}>
            <Definitions entries={Object.entries(terms)} />
          </Card>
        ))}
      </div>
    </>
  );
}
