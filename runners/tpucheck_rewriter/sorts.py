"""TorchTPU sorts by `>=` in places. A TPU copes, but the CPU plugin then writes out of bounds."""

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

SORT_OPS = frozenset({"stablehlo.sort"})
_STRICT = {"GE": "GT", "LE": "LT"}


def make_order_strict(sort: ir.Operation) -> None:
    """Only the order of equal keys can change, which such a comparator leaves open."""
    *_, terminator = sort.regions[0].blocks[0].operations
    verdict = terminator.operands[0]
    if not isinstance(verdict, ir.OpResult) or verdict.owner.name != "stablehlo.compare":
        return
    attributes = verdict.owner.attributes
    direction = stablehlo.ComparisonDirectionAttr(attributes["comparison_direction"]).value
    if direction in _STRICT:
        attributes["comparison_direction"] = stablehlo.ComparisonDirectionAttr.get(
            _STRICT[direction]
        )
