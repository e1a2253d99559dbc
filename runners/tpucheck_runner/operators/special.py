"""Values that the stock samples lack."""

import math
from collections.abc import Collection, Iterator

import torch
from torch.utils import _pytree as pytree

from tpucheck_runner.operators.calls import Call

# Every elementwise sample has this length, so that one compiled program serves them all.
LENGTH = 2500
# PyTorch's CPU loops as many times as a polynomial's degree says.
LARGEST_COUNT = 256
ORDINARY = [0.75, -1.25, 2.0, 3.0]
# Squares of values so scaled are still normal numbers.
SCALES = (2.0**30, 2.0**-30)


def _signed(values: list[float]) -> list[float]:
    return [sign * value for value in values for sign in (1, -1)]


def _pools(call: Call, dtype: torch.dtype) -> dict[str, list[float]]:
    limits = torch.finfo(dtype)
    leaves = pytree.tree_leaves((call.args, call.kwargs))
    own = [float(n) for n in leaves if type(n) in (int, float) and 0 < abs(n) < 1e6][:4]
    powers = [10.0**power for power in (-37, -30, -20, -10, 10, 20, 30, 37)]
    return {
        "ranges": _signed(torch.logspace(-20, 8, LENGTH // 2, base=2).tolist()),
        "kinks": _signed([0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 6.0, 20.0, *own]),
        "extremes": [*_signed([limits.tiny, limits.max, *powers]), *ORDINARY],
        "non-finite": [math.nan, *_signed([math.inf, 0.0, 1.0]), *ORDINARY],
    }


def on_grids(
    call: Call, generator: torch.Generator, counts: Collection[str] = ()
) -> Iterator[tuple[str, Call]]:
    """For an elementwise call: its first two inputs take every pair of values, where those fit."""
    floats = [path for path, tensor in call.floats().items() if not tensor.is_complex()]
    if not floats:
        return
    for kind, values in _pools(call, call.tensors()[floats[0]].dtype).items():
        pool, turn = torch.tensor(values, dtype=torch.float64), torch.arange(LENGTH)
        grid = {}
        for position, path in enumerate(floats):
            fits = len(pool) ** (position + 1) <= LENGTH
            drawn = torch.randint(len(pool), (LENGTH,), generator=generator)
            grid[path] = pool[turn // len(pool) ** position % len(pool) if fits else drawn]
            if path in counts:
                grid[path] = grid[path].where(grid[path].abs() <= LARGEST_COUNT, 3)
        yield kind, _on_grid(call, grid)


def _on_grid(call: Call, grid: dict[str, torch.Tensor]) -> Call:
    def lengthened(path: str, tensor: torch.Tensor) -> torch.Tensor:
        own = tensor.flatten()[torch.arange(LENGTH) % tensor.numel()]
        return grid.get(path, own).to(tensor.dtype)

    return call.mapped(lengthened)


def within_first_input(call: Call, only_scaled: bool) -> Iterator[tuple[str, Call]]:
    """For any other call. The shapes stay, and so do the other inputs, which may have a domain."""
    first = next(iter(call.floats()), None)
    if first is None or first.split(".")[1] != "0":
        return

    def changed(values: torch.Tensor) -> Call:
        contents = values.contiguous()
        return call.mapped(lambda path, t: contents if path == first else t)

    given = call.tensors()[first]
    for scale in SCALES:
        yield "extremes", changed(given * scale)
    if only_scaled or given.is_complex():
        return
    # Whole numbers tie with each other, and the smallest become zeros of both signs.
    yield "kinks", changed((given * 2 / given.abs().max().clamp_min(1e-3)).round())
    yield "kinks", changed(given * 0)
    for special in (math.nan, math.inf, -math.inf):
        flat = given.flatten().clone()
        flat[len(flat) // 3] = special
        yield "non-finite", changed(flat.view(given.shape))
