"""Turns each collective into one exchange between the ranks, and arithmetic on what it brings.

native/bridge/collectives.cc makes the exchange.
"""

import functools
import json
import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tpucheck_rewriter.listing import Listing, source_of
from tpucheck_rewriter.values import compare, plus, reshaped, scalar, spread, with_shape, zeros

# XLA's number for a call through its foreign function interface.
TYPED_FFI = 4


class Collectives:
    """Those of one program."""

    def __init__(self, ranks: Sequence[int], listing: Listing) -> None:
        self.ranks, self.listing = ranks, listing
        self.count = 0
        # The plugin orders only operations that depend on each other.
        self.latest: dict[ir.Block, ir.Value] = {}

    def replace(self, op: ir.Operation) -> None:
        build = _BUILDERS[_kind(op)]
        with ir.InsertionPoint(op), op.location:
            for result, operand in zip(op.results, [*op.operands] or [None], strict=False):
                result.replace_all_uses_with(build(self, op, operand))
        op.erase()

    def groups(self, op: ir.Operation) -> list[list[int]]:
        settings = op.attributes["backend_config"] if is_ragged(op) else op.attributes
        is_listed = _kind(op) != "collective_permute" and len(settings["replica_groups"])
        rows = np.array(settings["replica_groups"]).tolist() if is_listed else []
        return [[self.ranks[at] for at in row if at >= 0] for row in rows] or [list(self.ranks)]

    def exchange(
        self,
        op: ir.Operation,
        offer: ir.Value,
        split: int | None = None,
        room: list[int] | None = None,
    ) -> ir.Value:
        """A row from each of the group: its offer or, with a dimension to split, our part of it.

        `room` is the shape of a row, where the ranks' offers differ in length.
        """
        groups = self.groups(op)
        size, shape = len(groups[0]), offer.type.shape
        if any(len(group) != size for group in groups):
            raise NotImplementedError("a collective's groups differ in size")
        what = {
            "kind": _kind(op),
            "type": str(offer.type),
            "bytes": _bytes(offer.type),
            "groups": groups,
            "number": self.count,
            # TorchTPU means each rank to have its own sizes in a ragged one.
            "program": "ragged" if is_ragged(op) else self.listing.digest,
            "listing": str(self.listing.file),
            "source": source_of(op),
        }
        if split is not None:
            shape = [*shape[:split], shape[split] // size, *shape[split + 1 :]]
            apart = reshaped(offer, [*shape[:split], size, *shape[split:]])
            others = (axis for axis in range(len(shape) + 1) if axis != split)
            offer = stablehlo.transpose(apart, [split, *others])
        shape = shape if room is None else room
        parts = 1 if split is None else size
        sizes = f"{_bytes(offer.type)} {parts} {_bytes(with_shape(offer, shape))}"
        earlier = [self.latest[op.block]] if op.block in self.latest else []
        rows = _call(
            "tpucheck_exchange",
            with_shape(offer, [size, *shape]),
            [offer, *earlier],
            f'{sizes} "collective":{json.dumps(what)}',
        )
        self.count += 1
        self.latest[op.block] = rows
        return rows

    def own(self, by_rank: dict[int, int]) -> ir.Value:
        """This rank's entry of a table, or -1."""
        table = np.array([by_rank.get(rank, -1) for rank in range(len(self.ranks))], np.int32)
        rank = _call("tpucheck_rank", scalar(0).type, [], "")
        entry = stablehlo.dynamic_slice(
            stablehlo.constant(ir.DenseElementsAttr.get(table)), [rank], [1]
        )
        return reshaped(entry, [])


def is_ragged(op: ir.Operation) -> bool:
    return _kind(op) == "ragged_all_to_all"


def _kind(op: ir.Operation) -> str:
    target = op.attributes.get("call_target_name")
    return str(op.name.removeprefix("stablehlo.") if target is None else target.value)


def _bytes(tensor: ir.Type) -> int:
    element = tensor.element_type
    bits = 2 * element.element_type.width if isinstance(element, ir.ComplexType) else element.width
    return int(math.prod(tensor.shape) * math.ceil(bits / 8))


def _call(target: str, result: ir.Type, operands: list[ir.Value], note: str) -> ir.Value:
    def layouts(types: Sequence[ir.Type]) -> ir.Attribute:
        orders = (np.arange(each.rank, dtype=np.int64)[::-1].copy() for each in types)
        return ir.ArrayAttr.get(
            [ir.DenseIntElementsAttr.get(order, type=ir.IndexType.get()) for order in orders]
        )

    return stablehlo.CustomCallOp(
        [result],
        operands,
        target,
        has_side_effect=True,
        backend_config=ir.DictAttr.get({"note": ir.StringAttr.get(note)}),
        api_version=ir.IntegerAttr.get(ir.IntegerType.get_signless(32), TYPED_FFI),
        operand_layouts=layouts([operand.type for operand in operands]),
        result_layouts=layouts([result]),
    ).result


def _row(rows: ir.Value, at: ir.Value | int) -> ir.Value:
    shape = rows.type.shape[1:]
    starts = [scalar(at), *(scalar(0) for _ in shape)]
    return reshaped(stablehlo.dynamic_slice(rows, starts, [1, *shape]), shape)


def _each(rows: ir.Value) -> list[ir.Value]:
    return [_row(rows, at) for at in range(rows.type.shape[0])]


def _reduced(op: ir.Operation, rows: ir.Value) -> ir.Value:
    """In the order of the group, so that every rank has the same bits."""
    step, _ = op.regions[0].blocks[0].operations
    # As sums.py does within one chip.
    if isinstance(rows.type.element_type, ir.BF16Type):
        rows = stablehlo.convert(ir.RankedTensorType.get(rows.type.shape, ir.F32Type.get()), rows)

    def combine(first: ir.Value, second: ir.Value) -> ir.Value:
        return ir.Operation.create(step.operation.name, [first.type], [first, second]).result

    total = functools.reduce(combine, _each(rows))
    element = step.result.type.element_type
    return stablehlo.convert(ir.RankedTensorType.get(total.type.shape, element), total)


def _axis(op: ir.Operation, name: str) -> int:
    return int(op.attributes[name].value)


def _all_reduce(program: Collectives, op: ir.Operation, offer: ir.Value) -> ir.Value:
    return _reduced(op, program.exchange(op, offer))


def _reduce_scatter(program: Collectives, op: ir.Operation, offer: ir.Value) -> ir.Value:
    return _reduced(op, program.exchange(op, offer, _axis(op, "scatter_dimension")))


def _all_gather(program: Collectives, op: ir.Operation, offer: ir.Value) -> ir.Value:
    return stablehlo.concatenate(_each(program.exchange(op, offer)), _axis(op, "all_gather_dim"))


def _all_to_all(program: Collectives, op: ir.Operation, offer: ir.Value) -> ir.Value:
    rows = program.exchange(op, offer, _axis(op, "split_dimension"))
    return stablehlo.concatenate(_each(rows), _axis(op, "concat_dimension"))


def _window(values: ir.Value, start: ir.Value, length: int) -> ir.Value:
    """That many rows from `start` on, which may lie up to `length` before or after the values."""
    rest = values.type.shape[1:]
    margin = zeros(with_shape(values, [length, *rest]))
    starts = [plus(start, length), *(scalar(0) for _ in rest)]
    padded = stablehlo.concatenate([margin, values, margin], 0)
    return stablehlo.dynamic_slice(padded, starts, [length, *rest])


def _ragged_all_to_all(program: Collectives, op: ir.Operation, offer: ir.Value) -> ir.Value:
    _, result, starts, _, targets, sizes = op.operands
    length, shape = offer.type.shape[0], result.type.shape
    parts = stablehlo.concatenate([_window(offer, start, length) for start in _each(starts)], 0)
    rows, places = program.exchange(op, parts, 0, shape), program.exchange(op, targets, 0)
    counting = stablehlo.iota(with_shape(sizes, shape), 0)
    for row, place, size in zip(_each(rows), _each(places), _each(sizes), strict=True):
        first = reshaped(place, [])
        begins, ends = (spread(edge, shape) for edge in (first, plus(first, size)))
        within = stablehlo.and_(compare(counting, "GE", begins), compare(counting, "LT", ends))
        result = stablehlo.select(within, _window(row, stablehlo.negate(first), shape[0]), result)
    return result


def _from_source(
    program: Collectives, op: ir.Operation, offer: ir.Value, sources: dict[int, int]
) -> ir.Value:
    """`sources` gives each rank a row. A rank that has none gets zeros."""
    rows, source = program.exchange(op, offer), program.own(sources)
    return stablehlo.select(compare(source, "GE", 0), _row(rows, source), zeros(offer.type))


def _broadcast(program: Collectives, op: ir.Operation, offer: ir.Value) -> ir.Value:
    members = (rank for group in program.groups(op) for rank in group)
    return _from_source(program, op, offer, dict.fromkeys(members, 0))


def _permute(program: Collectives, op: ir.Operation, offer: ir.Value) -> ir.Value:
    pairs = np.array(op.attributes["source_target_pairs"]).tolist()
    return _from_source(program, op, offer, {program.ranks[to]: source for source, to in pairs})


def _partition_id(program: Collectives, op: ir.Operation, _: None) -> ir.Value:
    partition = program.own({rank: at for at, rank in enumerate(program.ranks)})
    return stablehlo.convert(op.result.type, partition)


_BUILDERS: dict[str, Callable[..., ir.Value]] = {
    "all_reduce": _all_reduce,
    "reduce_scatter": _reduce_scatter,
    "all_gather": _all_gather,
    "all_to_all": _all_to_all,
    "collective_broadcast": _broadcast,
    "collective_permute": _permute,
    "partition_id": _partition_id,
    "ragged_all_to_all": _ragged_all_to_all,
}
COLLECTIVE_OPS = frozenset(f"stablehlo.{name}" for name in _BUILDERS)
