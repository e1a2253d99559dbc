"""Separates sums that share one reduction, as TorchTPU's layer norm has them.

The CPU plugin adds a lone sum as a tree, but joint sums one value after another. Beside an outlier
that loses ten times as much, and the loss would be charged to TorchTPU.
"""

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

REDUCE_OPS = frozenset({"stablehlo.reduce"})


def separate_sums(reduction: ir.Operation) -> None:
    count = len(reduction.results)
    if count < 2 or not _only_sums(reduction.regions[0].blocks[0], count):
        return
    with ir.InsertionPoint(reduction), reduction.location:
        for index, joint in enumerate(reduction.results):
            values, start = reduction.operands[index], reduction.operands[count + index]
            alone = stablehlo.ReduceOp(
                [joint.type], [values], [start], reduction.attributes["dimensions"]
            )
            body = alone.regions[0].blocks.append(start.type, start.type)
            with ir.InsertionPoint(body):
                stablehlo.ReturnOp([stablehlo.add(*body.arguments)])
            joint.replace_all_uses_with(alone.result)
    reduction.erase()


def _only_sums(body: ir.Block, count: int) -> bool:
    *_, terminator = body.operations
    return all(
        isinstance(total, ir.OpResult)
        and total.owner.name == "stablehlo.add"
        and list(total.owner.operands) == [body.arguments[index], body.arguments[count + index]]
        for index, total in enumerate(terminator.operands)
    )
