"""Random operators. Every device has its own generator, so only distributions can agree."""

import math
from collections.abc import Callable

import torch

from tpucheck_runner.operators.calls import Results
from tpucheck_runner.operators.measures import Reading, defective, header_of, unlike
from tpucheck_runner.reference.draw_audit import FALSE_ALARM_CHANCE

DRAWS = 64
# Rounding, down to bfloat16's, moves a figure by less than this share of the values' size.
SLACK = 2**-6
FIGURES = {
    "mean": "x.mean()",
    "root mean square": "x.square().mean().sqrt()",
    "smallest value": "x.min()",
    "largest value": "x.max()",
    "share of zeros": f"(x.abs() <= {SLACK} * x.square().mean().sqrt()).double().mean()",
}


def _figures(draws: list[torch.Tensor]) -> torch.Tensor:
    """A row for each of FIGURES. Whole calls are independent, where their values need not be."""
    x = torch.stack([(draw.abs() if draw.is_complex() else draw).flatten() for draw in draws])
    x = x.double().nan_to_num(1e100, 1e99, -1e99)
    rms = x.square().mean(1).sqrt()
    # Terms that cancel on one device leave their rounding on another.
    zeros = (x.abs() <= SLACK * rms[:, None]).double().mean(1)
    return torch.stack([x.mean(1), rms, x.amin(1), x.amax(1), zeros])


def _gap(first: torch.Tensor, second: torch.Tensor, slack: float) -> float:
    """Kolmogorov and Smirnov's statistic, with room for rounding."""

    def lead(ahead: torch.Tensor, behind: torch.Tensor) -> torch.Tensor:
        below = (ahead[None] <= ahead[:, None]).double().mean(1)
        return (below - (behind[None] <= ahead[:, None] + slack).double().mean(1)).max()

    return float(max(lead(first, second), lead(second, first)))


def read_draws(on_cpu: Callable[[], Results], on_device: Callable[[], Results]) -> list[Reading]:
    honest, drawn = ([run() for _ in range(DRAWS)] for run in (on_cpu, on_device))
    return [
        next(filter(None, (unlike(name, expected, run.get(name)) for run in drawn)), None)
        or _read(name, [run[name] for run in honest], [run[name] for run in drawn])
        for name, expected in honest[0].items()
    ]


def _read(name: str, honest: list[torch.Tensor], drawn: list[torch.Tensor]) -> Reading:
    statistics = {**header_of(name, honest[0]), "measurements": []}
    if not honest[0].numel():
        return Reading({**statistics, "kind": "noise"})
    expected, actual = _figures(honest), _figures(drawn)
    allowed = math.sqrt(-math.log(FALSE_ALARM_CHANCE / 2) / DRAWS)
    size = float(expected[1].median())
    for row, figure in enumerate(FIGURES):
        slack = SLACK * (1 if figure == "share of zeros" else size)
        if _gap(expected[row], actual[row], slack) > allowed:
            found, wanted = (float(each[row].median()) for each in (actual, expected))
            detail = f"over {DRAWS} calls, its median {figure} is {found:.4g}, not {wanted:.4g}"
            reading = defective(name, honest[0], "draws", detail)
            return Reading(reading.statistics, True, row, wanted, abs(found - wanted) / 2)
    return Reading({**statistics, "kind": "exact"})
