"""Reads and amends XLA's serialised compile options, whose schema no pinned package ships."""

import hashlib
import os
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

# Field numbers in CompileOptionsProto, ExecutableBuildOptionsProto and OptionOverrideProto.
BUILD_OPTIONS, OPTION_OVERRIDES = 3, 7
DEBUG_OPTIONS = 3
# The key of DebugOptions' field 500, a map that no override can reach.
BACKEND_OPTIONS_KEY = b"\xa2\x1f"
TEXT_VALUE, BOOLEAN_VALUE, INTEGER_VALUE = 1, 2, 3

EFFORT_OPTION = "xla_backend_optimization_level"
PIECES_OPTION, MOST_PIECES = "xla_cpu_parallel_codegen_split_count", 32
# Below this size LLVM's optimiser costs more time than it saves.
WORTH_OPTIMISING_STEPS = 1 << 19


def with_effort(options: bytes, longest_loop: int) -> bytes:
    """Most programs run only a few times, so compile time is what a sweep waits for."""
    if EFFORT_OPTION in os.environ.get("XLA_FLAGS", ""):
        return options
    # Each piece sets LLVM up anew, so more pieces than cores only cost time.
    pieces = min(len(os.sched_getaffinity(0)), MOST_PIECES)
    options = _overriding(options, PIECES_OPTION, bytes([INTEGER_VALUE << 3, pieces]))
    if longest_loop < WORTH_OPTIMISING_STEPS:
        return _overriding(options, EFFORT_OPTION, bytes([INTEGER_VALUE << 3, 0]))
    return _without_unrolling(_overriding(options, EFFORT_OPTION, bytes([INTEGER_VALUE << 3, 2])))


def _without_unrolling(options: bytes) -> bytes:
    """It takes a third of LLVM's time, for no gain. Protobuf merges what is appended."""
    entry = _short_field(1, b"xla_cpu_disable_loop_unrolling")
    debug = BACKEND_OPTIONS_KEY + bytes([len(entry)]) + entry
    return options + _short_field(BUILD_OPTIONS, _short_field(DEBUG_OPTIONS, debug))


def keeping_nan(options: bytes) -> bytes:
    """StableHLO's minimum and maximum pass NaN on. By default XLA's CPU compiler may drop it."""
    return _overriding(options, "xla_cpu_enable_fast_min_max", bytes([BOOLEAN_VALUE << 3, False]))


def keeping_barriers(options: bytes) -> bytes:
    """XLA's CPU compiler would drop them before it fuses."""
    removal = _short_field(TEXT_VALUE, b"cse_barrier_expander")
    return _overriding(options, "xla_disable_hlo_passes", removal)


def _overriding(options: bytes, name: str, value: bytes) -> bytes:
    entry = _short_field(1, name.encode()) + _short_field(2, value)
    # In front, so that an override of the user's own still wins.
    return _short_field(OPTION_OVERRIDES, entry) + options


def options_digest(options: bytes) -> bytes:
    """Protobuf writes maps in a random order, so the two parts that hold maps are sorted."""
    ordered: list[tuple[int, Any]] = []
    unordered: list[tuple[int, Any]] = []
    for number, value in _fields(options):
        if number == OPTION_OVERRIDES:
            unordered.append((-number, value))
        elif number == BUILD_OPTIONS:
            for inner, inner_value in _fields(value):
                if inner == DEBUG_OPTIONS:
                    unordered += _fields(inner_value)
                else:
                    ordered.append((-inner, inner_value))
        else:
            ordered.append((number, value))
    return hashlib.sha256(repr((ordered, sorted(unordered))).encode()).digest()


def _fields(message: bytes) -> list[tuple[int, Any]]:
    parsed = UnknownFieldSet(Empty.FromString(message))
    return [(field.field_number, field.data) for field in parsed]


def _short_field(number: int, payload: bytes) -> bytes:
    """A length-delimited field of under 128 bytes."""
    return bytes([number << 3 | 2, len(payload)]) + payload
