"""Runs a kernel over its grid as a TPU's pipeline does, one step after another.

An output's block lives in fast memory. It starts unwritten whenever its index changes, and is never
fetched, so a kernel that comes back to a block does not find its earlier values there.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tpucheck_rewriter import values
from tpucheck_rewriter.mosaic.body import Body, is_semaphore, written_by
from tpucheck_rewriter.mosaic.kernel import UntranslatableError, read_kernel
from tpucheck_rewriter.mosaic.memory import SOUND, Memory, View


@dataclass
class Window:
    """An operand or a result, with the kernel's argument through which it is seen."""

    argument: ir.Value
    whole: View
    # None where the kernel sees all of it.
    index_map: Any
    is_output: bool


def translate_kernel(call: ir.Operation) -> int:
    """Replaces the call. Gives, roughly, how many values the kernel goes through."""
    if not all(value.type.has_static_shape for value in (*call.operands, *call.results)):
        raise UntranslatableError("a bounded dimension")
    with ir.InsertionPoint(call), call.location:
        grid = Grid(call)
        for old, new in zip(call.results, grid.results(), strict=True):
            old.replace_all_uses_with(new)
    call.erase()
    return grid.work


class Grid:
    def __init__(self, call: ir.Operation) -> None:
        self._call = call
        self._module = read_kernel(call)
        functions = list(self._module.body.operations)
        self._main = next((f for f in functions if "tpu.core_type" in f.attributes), functions[0])
        if "<sc_" in str(self._setting("tpu.core_type", "")):
            raise UntranslatableError("the SparseCore")
        operands = list(call.operands)
        sizes = list(self._setting("iteration_bounds", []))
        self._sizes = [
            size if size >= 0 else values.reshaped(operands.pop(0), []) for size in sizes
        ]
        self._memory = Memory({SOUND: values.truth(True)})
        self._views: dict[ir.Value, View | None] = {}
        self._windows: list[Window] = []
        self._bind(list(self._main.entry_block.arguments)[len(sizes) :], operands)
        blocks = sum(math.prod(window.argument.type.shape) for window in self._windows)
        self.work = blocks * math.prod(max(size, 1) for size in sizes)

    def _setting(self, name: str, default: Any) -> Any:
        found = _entry(self._main.attributes, name, default)
        return found.value if isinstance(found, ir.IntegerAttr) else found

    def _bind(self, arguments: list[ir.Value], operands: list[ir.Value]) -> None:
        """The arguments are the prefetched scalars, the inputs, the outputs and the scratch."""
        arrays = [*operands, *self._initial_outputs()]
        prefetched = self._setting("scalar_prefetch", 0)
        if len(arguments) - self._setting("scratch_operands", 0) != len(arrays):
            raise UntranslatableError("arguments that are neither operands, results nor scratch")
        settings: list[Any] = [{}] * prefetched + list(
            self._setting("window_params", [{}] * len(arrays))
        )
        for position, argument in enumerate(arguments):
            if is_semaphore(argument):
                self._views[argument] = None
                continue
            unwritten = values.unwritten(values.tensor_of(argument.type))
            self._views[argument] = view = self._memory.allocate(argument, unwritten)
            if position >= len(arrays):
                continue
            array, setting = arrays[position], settings[position]
            if "window_kind" in setting:
                raise UntranslatableError("blocks that are indexed by element")
            if isinstance(array.type.element_type, ir.IntegerType):
                array = stablehlo.bitcast_convert(
                    values.with_shape(unwritten, array.type.shape), array
                )
            index_map = _entry(setting, "transform_indices")
            if index_map is None:
                self._memory[argument] = values.reshaped(array, view.sizes)
            else:
                view = self._memory.allocate(position, _padded(array, view.sizes))
            self._windows.append(Window(argument, view, index_map, position >= len(operands)))

    def _initial_outputs(self) -> list[ir.Value]:
        outputs = [values.unwritten(result.type) for result in self._call.results]
        if "output_operand_aliases" in self._call.attributes:
            for alias in map(
                stablehlo.OutputOperandAlias, self._call.attributes["output_operand_aliases"]
            ):
                [position] = alias.output_tuple_indices or [0]
                outputs[position] = self._call.operands[alias.operand_index]
        return outputs

    def results(self) -> list[ir.Value]:
        outputs = [window for window in self._windows if window.is_output]
        changing = {SOUND, *(window.whole.buffer for window in outputs)}
        changing |= {window.argument for window in outputs}
        written = written_by(self._main)
        buffers = [
            b for b in self._memory if b in changing or (not isinstance(b, int) and b in written)
        ]
        steps = reduce(stablehlo.multiply, map(values.scalar, self._sizes), values.scalar(1))

        def step(state: list[ir.Value]) -> list[ir.Value]:
            memory = Memory(self._memory | dict(zip(buffers, state[1:], strict=True)))
            self._step(state[0], memory)
            return [values.plus(state[0], 1), *(memory[buffer] for buffer in buffers)]

        start = [values.scalar(0), *(self._memory[buffer] for buffer in buffers)]
        end = values.loop(start, lambda state: values.compare(state[0], "LT", steps), step)
        final: dict[Hashable, ir.Value] = dict(zip(buffers, end[1:], strict=True))
        return [
            _finished(final[window.whole.buffer], result.type, final[SOUND])
            for window, result in zip(outputs, self._call.results, strict=True)
        ]

    def _step(self, number: ir.Value, memory: Memory) -> None:
        here = self._position(number)
        before = self._position(stablehlo.maximum(values.plus(number, -1), values.scalar(0)))
        leaving = []
        for window in self._windows:
            if window.index_map is None:
                continue
            shape = window.argument.type.shape
            starts = self._starts(window, here, memory)
            block = window.whole.part(starts, shape)
            if not window.is_output:
                memory.require_inside(block)
                memory[window.argument] = memory.read(block)
                continue
            pairs = zip(starts, self._starts(window, before, memory), strict=True)
            stays = reduce(stablehlo.and_, [values.compare(a, "EQ", b) for a, b in pairs])
            kept = memory[window.argument]
            memory[window.argument] = stablehlo.select(stays, kept, values.unwritten(kept.type))
            leaving.append((block, window.argument))
        Body(memory).run(self._main.entry_block, [*here, *self._views.values()])
        for block, argument in leaving:
            memory.write(block, memory[argument])

    def _position(self, number: ir.Value) -> list[ir.Value]:
        position = []
        for size in map(values.scalar, reversed(self._sizes)):
            position.append(stablehlo.remainder(number, size))
            number = stablehlo.divide(number, size)
        return position[::-1]

    def _starts(self, window: Window, position: list[ir.Value], memory: Memory) -> list[ir.Value]:
        if isinstance(window.index_map, ir.AffineMapAttr):
            indices = [_affine(each, position) for each in window.index_map.value.results]
        else:
            block = ir.SymbolTable(self._module.operation)[window.index_map.value].entry_block
            arguments = [*position, *self._views.values()][: len(block.arguments)]
            indices = Body(memory).run(block, arguments)
        pairs = zip(indices, window.argument.type.shape, strict=True)
        return [stablehlo.multiply(index, values.scalar(size)) for index, size in pairs]


def _entry(attributes: Any, name: str, default: Any = None) -> Any:
    """MLIR's dictionaries have no `get`."""
    if name not in attributes:
        return default
    return attributes[name]


def _affine(expression: Any, position: list[ir.Value]) -> ir.Value:
    text = str(expression)
    if not text.removeprefix("d").isdigit():
        raise UntranslatableError(f"the index map {text}")
    return position[int(text[1:])] if text.startswith("d") else values.scalar(int(text))


def _padded(array: ir.Value, block: tuple[int, ...]) -> ir.Value:
    """A last block that sticks out of its array holds unwritten values there."""
    more = [-size % edge for size, edge in zip(array.type.shape, block, strict=True)]
    filler, none = values.unwritten(values.with_shape(array, [])), [0] * len(block)
    return stablehlo.pad(array, filler, none, more, none) if any(more) else array


def _finished(array: ir.Value, target: ir.Type, sound: ir.Value) -> ir.Value:
    if array.type.rank == target.rank:
        array = stablehlo.slice(array, [0] * target.rank, target.shape, [1] * target.rank)
    array = stablehlo.select(sound, array, values.unwritten(array.type))
    return stablehlo.bitcast_convert(target, values.reshaped(array, target.shape))
