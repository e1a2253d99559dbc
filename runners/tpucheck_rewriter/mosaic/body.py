"""Translates a kernel's function: its control flow, and what it does to memory."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tpucheck_rewriter import values
from tpucheck_rewriter.mosaic.elementwise import ELEMENTWISE
from tpucheck_rewriter.mosaic.kernel import UntranslatableError
from tpucheck_rewriter.mosaic.memory import SOUND, Memory, View
from tpucheck_rewriter.mosaic.vectors import VECTORS

_PURE = ELEMENTWISE | VECTORS
# A copy ends at once here, so there is nothing to wait for.
_WITHOUT_EFFECT = frozenset(
    {"tpu.wait_dma", "tpu.wait_dma2", "tpu.trace_start", "tpu.trace_stop", "tpu.log", "tpu.delay"}
)
_ON_SEMAPHORES = frozenset(
    {"tpu.sem_alloc", "memref.alloca", "tpu.memref_slice", "tpu.memref_squeeze"}
)
# The operand that each of these writes to.
_TARGETS = {"vector.store": 1, "tpu.vector_store": 1, "memref.store": 1, "tpu.enqueue_dma": 1}


def is_semaphore(value: ir.Value) -> bool:
    return "semaphore" in str(value.type)


def _operations_within(op: Any) -> Iterator[Any]:
    for region in op.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield inner
                yield from _operations_within(inner)


def written_by(op: Any) -> set[ir.Value]:
    """The kernel's arguments and allocations that anything within `op` may change."""
    written = set()
    for inner in _operations_within(op):
        if inner.name in _TARGETS:
            target = inner.operands[_TARGETS[inner.name]]
            while isinstance(target, ir.OpResult) and len(target.owner.operands):
                target = target.owner.operands[0]
            written.add(target)
    return written


class Body:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._translated: dict[ir.Value, Any] = {}

    def run(self, block: ir.Block, arguments: Sequence[Any]) -> list[Any]:
        """Gives the operands of the block's terminator."""
        self._translated.update(zip(block.arguments, arguments, strict=True))
        *operations, terminator = block.operations
        for op in operations:
            self._translated.update(zip(op.results, self._translate(op), strict=True))
        return [self._translated[value] for value in terminator.operands]

    def _translate(self, op: Any) -> Sequence[Any]:
        name = op.operation.name
        if name in _WITHOUT_EFFECT or (name in _ON_SEMAPHORES and is_semaphore(op.result)):
            return [None] * len(op.results)
        operands = [self._translated[value] for value in op.operands]
        if name in _PURE:
            return [_PURE[name](op.operation, *operands)]
        if name not in _WITH_EFFECTS:
            raise UntranslatableError(name)
        return _WITH_EFFECTS[name](self, op, *operands)

    def _indices(self, indices: Sequence[ir.Value]) -> list[values.Index]:
        def known(index: ir.Value) -> bool:
            return isinstance(index, ir.OpResult) and index.owner.name == "arith.constant"

        return [
            index.owner.attributes["value"].value if known(index) else self._translated[index]
            for index in indices
        ]

    def _accessed(self, op: Any, view: View, first_index: int, like: ir.Value) -> tuple[View, Any]:
        """The part that a load or store reaches, and its mask if it has one."""
        if "strides" in op.attributes and set(op.attributes["strides"]) - {1}:
            raise UntranslatableError(f"{op.name} with strides")
        indices = list(op.operands)[first_index:]
        mask = self._translated[indices.pop()] if len(indices) > len(view.axes) else None
        return view.part(self._indices(indices), values.tensor_of(like.type).shape), mask

    def load(self, op: Any, view: View, *_: Any) -> list[ir.Value]:
        part, mask = self._accessed(op, view, 1, op.result)
        loaded = values.reshaped(self.memory.read(part), values.tensor_of(op.result.type).shape)
        if mask is not None:
            loaded = stablehlo.select(mask, loaded, values.unwritten(loaded.type))
        return [loaded]

    def store(self, op: Any, value: ir.Value, view: View, *_: Any) -> list[ir.Value]:
        part, mask = self._accessed(op, view, 2, op.operands[0])
        before = values.reshaped(self.memory.read(part), value.type.shape)
        if "add" in op.attributes and op.attributes["add"].value:
            value = stablehlo.add(before, value)
        self.memory.write(part, value if mask is None else stablehlo.select(mask, value, before))
        return []

    def copy(self, op: Any, *operands: Any) -> list[ir.Value]:
        source, target, *others = operands
        if len(others) != 1 or not isinstance(target, View):
            raise UntranslatableError("tpu.enqueue_dma to another chip or core")
        self.memory.require_inside(source)
        self.memory.write(target, self.memory.read(source))
        return []

    def allocate(self, op: Any) -> list[View]:
        contents = values.unwritten(values.tensor_of(op.result.type))
        return [self.memory.allocate(op.result, contents)]

    def slice(self, op: Any, view: View, *offsets: ir.Value) -> list[View]:
        if len(offsets) > len(view.axes):
            raise UntranslatableError("tpu.memref_slice of a size that varies")
        return [view.part(self._indices(list(op.operands)[1:]), op.result.type.shape)]

    def _changed_by(self, op: Any) -> list[Hashable]:
        """Only these buffers are carried through its regions, since XLA copies what is."""
        written = written_by(op)
        return [SOUND, *(buffer for buffer in self.memory if buffer != SOUND and buffer in written)]

    def _within(
        self, buffers: list[Hashable], contents: Sequence[ir.Value], emit: Callable[[], list[Any]]
    ) -> list[Any]:
        """Emits a region, which starts from these contents and ends by giving its own."""
        outer = self.memory
        self.memory = Memory(outer | dict(zip(buffers, contents, strict=True)))
        results = [*emit(), *(self.memory[buffer] for buffer in buffers)]
        self.memory = outer
        return results

    def _after(self, buffers: list[Hashable], results: Sequence[ir.Value]) -> list[ir.Value]:
        self.memory.update(zip(buffers, results[-len(buffers) :], strict=True))
        return list(results[: -len(buffers)])

    def branch(self, op: Any, condition: ir.Value) -> list[ir.Value]:
        buffers = self._changed_by(op)
        contents = [self.memory[buffer] for buffer in buffers]
        types = [values.tensor_of(value.type) for value in (*op.results, *contents)]
        branching = stablehlo.IfOp(types, condition)
        for source, region in zip(op.regions, branching.regions, strict=True):

            def emit(blocks: Any = source.blocks) -> list[ir.Value]:
                return self.run(blocks[0], []) if len(blocks) else []

            with ir.InsertionPoint(region.blocks.append()):
                stablehlo.ReturnOp(self._within(buffers, contents, emit))
        return self._after(buffers, list(branching.results))

    def _loop(
        self,
        op: Any,
        start: list[ir.Value],
        goes_on: Callable[[ir.Value], ir.Value],
        step: Callable[[list[ir.Value]], list[ir.Value]],
    ) -> list[ir.Value]:
        """The first of the carried values says whether to go on, and is not given back."""
        buffers, count = self._changed_by(op), len(start)
        results = values.loop(
            [*start, *(self.memory[buffer] for buffer in buffers)],
            lambda state: goes_on(state[0]),
            lambda state: self._within(buffers, state[count:], lambda: step(state[:count])),
        )
        return self._after(buffers, results)[1:]

    def counted_loop(self, op: Any, *operands: ir.Value) -> list[ir.Value]:
        first, end, stride, *start = operands
        block = op.regions[0].blocks[0]
        return self._loop(
            op,
            [first, *start],
            lambda index: values.compare(index, "LT", end),
            lambda state: [stablehlo.add(state[0], stride), *self.run(block, state)],
        )

    def open_loop(self, op: Any, *start: ir.Value) -> list[ir.Value]:
        test, step = (region.blocks[0] for region in op.regions)
        return self._loop(
            op,
            self.run(test, start),
            lambda goes_on: goes_on,
            lambda state: self.run(test, self.run(step, state[1:])),
        )


_WITH_EFFECTS: dict[str, Callable[..., Sequence[Any]]] = {
    **dict.fromkeys(["vector.load", "tpu.vector_load", "memref.load"], Body.load),
    **dict.fromkeys(["vector.store", "tpu.vector_store", "memref.store"], Body.store),
    "tpu.enqueue_dma": Body.copy,
    "memref.alloca": Body.allocate,
    "tpu.memref_slice": Body.slice,
    "tpu.memref_squeeze": lambda body, op, view: [view.squeezed(op.result.type.shape)],
    "tpu.region": lambda body, op: body.run(op.regions[0].blocks[0], []),
    "scf.if": Body.branch,
    "scf.for": Body.counted_loop,
    "scf.while": Body.open_loop,
}
