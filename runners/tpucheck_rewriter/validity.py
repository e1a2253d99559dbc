"""Finds programs that break StableHLO's rules. Mending one would hide a fault of TorchTPU's."""

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

SORT_OPS = frozenset({"stablehlo.sort"})
_REFLEXIVE = {"GE": ">=", "LE": "<="}


class InvalidProgramError(Exception):
    pass


def without_places(error: Exception) -> str:
    """TorchTPU gives each operation a whole Python stack as its place, which buries the cause."""
    diagnostics = error.error_diagnostics if isinstance(error, ir.MLIRError) else []
    return "; ".join(each.message for each in diagnostics) or str(error)


def require_verified(module: ir.Module) -> None:
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise InvalidProgramError(without_places(error)) from error


def require_strict_order(sort: ir.Operation) -> None:
    """A sort's result is defined only for a strict order. The CPU plugin overruns its memory."""
    body = sort.regions[0].blocks[0]
    *_, terminator = body.operations
    verdict = terminator.operands[0]
    if not isinstance(verdict, ir.OpResult) or verdict.owner.name != "stablehlo.compare":
        return
    attributes = verdict.owner.attributes
    direction = stablehlo.ComparisonDirectionAttr(attributes["comparison_direction"]).value
    if direction in _REFLEXIVE:
        raise InvalidProgramError(
            f"a sort's comparator uses {_REFLEXIVE[direction]}, which is not a strict order"
        )
