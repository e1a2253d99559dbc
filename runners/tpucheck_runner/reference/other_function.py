"""Tells rounding from a model that is another function in float64, however that came about.

Runs that round otherwise move a value about as far as rounding has. A float64 run that lies much
further off is no reference: it would only widen the limit.
"""

from collections.abc import Callable

import torch

from tpucheck_runner.core.repro import is_inexact
from tpucheck_runner.core.tensors import Outputs
from tpucheck_runner.reference.choices import Choices, forget_rounding
from tpucheck_runner.reference.decisions import Policy
from tpucheck_runner.reference.other_rounding import Rule, at_random, the_other_way

# By the cell's dtype: a float64 run further than this from the model's own is worth looking into.
SUSPECT = {"float32": 2**-16, "bfloat16": 2**-4, "autocast": 2**-4}
MUCH_FURTHER, RANDOM_RUNS = 8, 5

# Gives nothing where the model refuses to run so.
Rerun = Callable[[Policy, Rule], Outputs | None]


def outputs_of_another_function(
    wide: Outputs, own: Outputs, choices: Choices, rerun: Rerun
) -> Outputs:
    """Each value is the furthest that rounding otherwise took it from the model's own run.

    What such a float64 run has added to the choices' rounding is taken back too.
    """
    in_float64 = [(choice, choice.rounding) for choice in choices.values()]
    forget_rounding(choices)
    found = rerun("exact", the_other_way) or {}
    for choice, gaps in in_float64:
        if gaps is None or choice.rounding is None or not _is_much_further(gaps, choice.rounding):
            choice.rounding = gaps

    def apart(runs: Outputs) -> Outputs:
        return {
            name: other
            for name, other in runs.items()
            if _is_much_further((wide[name] - own[name]).abs(), (other - own[name]).abs())
        }

    found = apart({name: t for name, t in found.items() if is_inexact(t)})
    # Under any one rule, a number that hangs on a few roundings often comes out as before.
    for rule in (torch.maximum, torch.minimum, *map(at_random, range(RANDOM_RUNS))):
        if found and (others := rerun("hold", rule)):
            found = apart({n: _further(own[n], t, others[n]) for n, t in found.items()})
    return found


def _further(origin: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a.where(((a - origin).abs() >= (b - origin).abs()) | a.isnan(), b)


def _is_much_further(gaps: torch.Tensor, rounding: torch.Tensor) -> bool:
    """Over the values that float64 changes, since a mask's fills would drown the rest."""
    differs = gaps > 0
    gap = gaps[differs].double().norm()
    return bool(gap.isfinite() and gap > MUCH_FURTHER * rounding[differs].double().norm())
