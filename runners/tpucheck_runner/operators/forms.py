"""Other ways to make the same call: other layouts, other destinations, and nearby scalars."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from tpucheck_runner.core.repro import map_tensors
from tpucheck_runner.operators.calls import Call

# Pairs that a key made of six digits, or of six decimals, or by `==`, cannot tell apart.
LOOKALIKES = (1e-9, 2e-9, 1000000.0, 1000004.0, 0.0, -0.0)
MOST_ALONE = 3


def emptied(call: Call) -> Call | None:
    """With no rows, in the first input and in each that has as many."""
    first = next(iter(call.tensors().values()), None)
    if first is None or not first.ndim:
        return None
    return call.mapped(lambda _, t: t[:0].clone() if t.shape[:1] == first.shape[:1] else t)


def transposed(_: str, tensor: torch.Tensor) -> torch.Tensor:
    backwards = list(reversed(range(tensor.ndim)))
    return tensor.permute(backwards).contiguous().permute(backwards)


def with_gaps(_: str, tensor: torch.Tensor) -> torch.Tensor:
    return torch.stack([torch.ones_like(tensor), tensor], -1)[..., 1] if tensor.ndim else tensor


def with_out(call: Call, returned: Any) -> Iterator[Call]:
    """Into tensors of the right shape, into views, and into empty ones that must grow."""
    plain = tuple(returned) if isinstance(returned, tuple) else returned
    makers: list[Callable[[str, torch.Tensor], torch.Tensor]] = [
        lambda _, t: t.new_ones(t.shape),
        lambda path, t: with_gaps(path, t.new_ones(t.shape)),
        lambda _, t: t.new_empty(0),
    ]
    for make in makers:
        yield replace(call, kwargs={**call.kwargs, "out": map_tensors(plain, make)})


def partly_frozen(call: Call) -> list[Call]:
    """A backward pass leaves out what nobody needs: each input alone, and all but the first."""
    paths = [path for path in call.tensors() if path in call.trained]
    subsets = [*([path] for path in paths[:MOST_ALONE]), paths[1:]]
    return [replace(call, trained=subset) for subset in dict.fromkeys(map(frozenset, subsets))]


def with_scalar_operand(call: Call) -> Call | None:
    """Most binary operators also take a number, which the stock samples never give."""
    if not call.elementwise or len(call.args) < 2 or ".1" not in call.floats():
        return None
    return replace(call, args=(call.args[0], 1.5, *call.args[2:]))


def with_nearby_scalars(call: Call, others: list[Call]) -> Iterator[tuple[str, list[Call]]]:
    """For each scalar argument: its place, and calls that differ in that alone."""
    for place, value in _arguments(call).items():
        seen = [_arguments(other).get(place) for other in others]
        # The other call may be elementwise by chance, as a roll by no places is.
        base = replace(call, elementwise=call.elementwise and isinstance(value, float))
        if calls := [_with_argument(base, place, other) for other in _near(value, seen)]:
            yield f"{place} {type(value).__name__}", [call, *calls]


def _arguments(call: Call) -> dict[int | str, Any]:
    return dict([*enumerate(call.args), *call.kwargs.items()])


def _with_argument(call: Call, place: int | str, value: Any) -> Call:
    if isinstance(place, str):
        return replace(call, kwargs={**call.kwargs, place: value})
    return replace(call, args=(*call.args[:place], value, *call.args[place + 1 :]))


def _near(value: Any, seen: list[Any]) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        # An integer may be a mode that nothing checks, so only those of the stock samples are safe.
        others = {each for each in seen if type(each) is int} - {value}
        return sorted(others, key=lambda each: abs(each - value))[:1]
    return [value * (1 + 2**-10), *LOOKALIKES] if isinstance(value, float) else []
