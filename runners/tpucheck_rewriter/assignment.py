"""Which devices a program was compiled for. Each rank runs it alone, as a program for one."""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format

# As much of XLA's CompileOptionsProto as is needed. Protobuf keeps the other fields as they are.
_SCHEMA = """
name: "assignment.proto" syntax: "proto3"
message_type { name: "Options" field { name: "build" number: 3 type_name: "Build" } }
message_type { name: "Build"
  field { name: "replicas" number: 4 type: TYPE_INT64 }
  field { name: "partitions" number: 5 type: TYPE_INT64 }
  field { name: "assignment" number: 9 type_name: "Assignment" } }
message_type { name: "Assignment"
  field { name: "partitions" number: 3 type_name: "Partition" label: LABEL_REPEATED } }
message_type { name: "Partition"
  field { name: "devices" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
"""
_FILE = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
_Options: Any = message_factory.GetMessages([_FILE])["Options"]


def for_one_device(options: bytes) -> tuple[bytes, list[int]]:
    """Also gives the rank of each partition: a collective's groups name those, and not ranks."""
    parsed = _Options.FromString(options)
    build = parsed.build
    if build.replicas > 1:
        raise NotImplementedError("it has several replicas, where TorchTPU uses partitions")
    if build.partitions <= 1:
        return options, []
    assigned = [rank for part in build.assignment.partitions for rank in part.devices]
    ranks = assigned or list(range(build.partitions))
    build.partitions = 1
    build.ClearField("assignment")
    return parsed.SerializeToString(), ranks
