import protobuf from "protobufjs";

/** The few fields that we use, numbered as in OpenXLA's hlo.proto, xla_data.proto and options. */
const SCHEMA = `
  syntax = "proto3";
  message Tile { repeated int64 dimensions = 1; }
  message Layout { repeated int64 minor_to_major = 1; repeated Tile tiles = 6; int64 memory_space = 8; }
  message Shape {
    int32 element_type = 2; repeated int64 dimensions = 3; repeated Shape tuple_shapes = 4;
    Layout layout = 5;
  }
  message Metadata { string op_name = 2; }
  message Instruction {
    string name = 1; string opcode = 2; Shape shape = 3; Metadata metadata = 7; int64 id = 35;
    repeated int64 operand_ids = 36; repeated int64 called_computation_ids = 38;
    string backend_config = 43;
  }
  message Computation { repeated Instruction instructions = 2; int64 id = 5; int64 root_id = 6; }
  message Sequence { repeated int64 instruction_ids = 1; }
  message ScheduleEntry { int64 computation_id = 1; Sequence sequence = 2; }
  message Schedule { repeated ScheduleEntry entries = 1; }
  message Module {
    repeated Computation computations = 3; int64 entry_computation_id = 6; Schedule schedule = 7;
  }
  message ModuleWithConfig { Module module = 1; }
  message BuildOptions { int64 num_replicas = 4; int64 num_partitions = 5; }
  message CompileOptions { BuildOptions build_options = 3; }
`;
const { root } = protobuf.parse(SCHEMA);

export interface Shape {
  elementType: number;
  dimensions: number[];
  tupleShapes: Shape[];
  layout: { minorToMajor: number[]; tiles: { dimensions: number[] }[]; memorySpace: number } | null;
}

export interface Instruction {
  name: string;
  opcode: string;
  shape: Shape;
  metadata: { opName: string } | null;
  id: number;
  operandIds: number[];
  calledComputationIds: number[];
  /** JSON. */
  backendConfig: string;
}

export interface Computation {
  id: number;
  rootId: number;
  /** In the order in which they run. */
  instructions: Instruction[];
}

export interface Program {
  entry: Computation;
  computations: Map<number, Computation>;
}

interface Module {
  computations: Computation[];
  entryComputationId: number;
  schedule: { entries: { computationId: number; sequence: { instructionIds: number[] } }[] } | null;
}

export function singleDeviceOptions(): Uint8Array {
  const buildOptions = { numReplicas: 1, numPartitions: 1 };
  return root.lookupType("CompileOptions").encode({ buildOptions }).finish();
}

/** Reads the optimised program that PjRT returns. */
export function decodeProgram(bytes: Uint8Array): Program {
  const type = root.lookupType("ModuleWithConfig");
  const module: Module = type.toObject(type.decode(bytes), {
    longs: Number,
    defaults: true,
  }).module;
  const computations = new Map(module.computations.map((each) => [each.id, each]));
  for (const { computationId, sequence } of module.schedule?.entries ?? []) {
    const steps = new Map(sequence.instructionIds.map((id, step) => [id, step]));
    const stepOf = ({ id }: Instruction): number => steps.get(id) ?? 0;
    computations.get(computationId)?.instructions.sort((a, b) => stepOf(a) - stepOf(b));
  }
  const entry = computations.get(module.entryComputationId);
  if (!entry) throw new Error("The optimised program has no entry computation.");
  return { entry, computations };
}
