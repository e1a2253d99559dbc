"""Random numbers. Every device has its own generator, so the CPU is given the device's draws."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch

from tpucheck_runner.core.dispatch import OperatorWatch, is_backward, tensors_in
from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.core.tensors import Outputs, as_host_tensor
from tpucheck_runner.reference.attention_dropout import arguments_with_dropout, dropout_mask
from tpucheck_runner.reference.draw_audit import DrawAudit, digest
from tpucheck_runner.reference.generators import describe_repeat, generator_state, request_of

_INDEPENDENT = frozenset(
    {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"}
    | {"uniform", "exponential", "geometric", "cauchy", "log_normal", "random", "native_dropout"}
)
# Their tensor arguments shape the draw, so a draw serves only where those are the same.
_CONDITIONAL = frozenset(
    {"normal", "bernoulli", "multinomial", "poisson", "binomial"}
    | {"_standard_gamma", "_sample_dirichlet"}
)


def _name(op: Any) -> str:
    return str(op.overloadpacket.__name__).rstrip("_")


def _conditions(op: Any, args: tuple[Any, ...]) -> list[torch.Tensor]:
    if _name(op) in _INDEPENDENT:
        return []
    return [as_host_tensor(t) for t in tensors_in(args[1:] if op._schema.is_mutable else args)]


class Recorder(OperatorWatch):
    """Keeps each draw by its number, and what it was conditioned on as `number.position`.

    `number.origin` is the first draw that began from the same state of its generator.
    """

    def __init__(self) -> None:
        super().__init__()
        self.draws: Outputs = {}
        self.count = 0
        self._origins: dict[int, int] = {}

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        attention = arguments_with_dropout(op, args, kwargs)
        if not attention and _name(op) not in _INDEPENDENT | _CONDITIONAL:
            return op(*args, **kwargs)
        number, self.count = self.count, self.count + 1
        state = generator_state(args, kwargs)
        if not attention:
            self.draws |= {f"{number}.{i}": t for i, t in enumerate(_conditions(op, args))}
        elif (mask := dropout_mask(op, attention)) is not None:
            self.draws[str(number)] = mask
        result = op(*args, **kwargs)
        if not attention:
            # The CPU's dropout draws only the mask.
            self.draws[str(number)] = as_host_tensor(tensors_in(result)[-1])
        # A generator that an operator fails to move was put back by nobody.
        moved = generator_state(args, kwargs) != state
        origin = self._origins.setdefault(state, number) if moved else number
        self.draws[f"{number}.origin"] = torch.tensor(origin)
        return result


def draws_any(run: Callable[[OperatorWatch], object]) -> bool:
    """Whether a run on the CPU, inside the watch that it is given, takes random numbers."""

    class Detector(OperatorWatch):
        found = False

        def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if torch.Tag.nondeterministic_seeded not in op.tags:
                return op(*args, **kwargs)
            generator = torch.get_rng_state()
            result = op(*args, **kwargs)
            self.found |= "generator" in kwargs or not torch.equal(generator, torch.get_rng_state())
            return result

    run(detector := Detector())
    return detector.found


class Replay(OperatorWatch):
    """Where a draw must repeat an earlier one it does, whatever the device drew the second time."""

    def __init__(self, draws: Mapping[str, torch.Tensor], audit: DrawAudit | None = None) -> None:
        super().__init__()
        self._draws = draws
        self._audit = audit
        self._count = 0
        self._firsts: dict[Hashable, int] = {}

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        state, conditions = generator_state(args, kwargs), _conditions(op, args)
        result = op(*args, **kwargs)
        moved = generator_state(args, kwargs) != state
        if _name(op) not in _INDEPENDENT | _CONDITIONAL:
            if moved:
                raise _impossible(op, "it draws inside a larger operator")
            return result
        number, self._count = self._count, self._count + 1
        drawn = self._draws.get(str(number))
        if drawn is None or not isinstance(result, torch.Tensor) or drawn.shape != result.shape:
            raise _impossible(op, "the device draws in another way")
        for position, given in enumerate(conditions):
            there = self._draws.get(f"{number}.{position}")
            if there is None or not _alike(given, there):
                raise _impossible(op, "what it draws depends on rounded values")
        key = (state, request_of(op, args, kwargs), *map(digest, conditions))
        first = self._firsts.setdefault(key, number) if moved else number
        origin, first_origin = (int(self._draws[f"{n}.origin"]) for n in (number, first))
        # In a forward pass, a model that puts back only the CPU's generator gets new numbers.
        due = self._draws[str(first)] if origin == first_origin or is_backward() else drawn
        if self._audit is not None:
            if not torch.equal(drawn, due):
                self._audit.unrepeated.append(describe_repeat(op, origin == first_origin))
            elif first == number or origin != first_origin:
                self._audit.note(op, args, origin, drawn, result)
        if _name(op) == "exponential":
            # PyTorch promises no zero, and models take its logarithm. That NaN is the device's.
            due = due.clamp_min(torch.finfo(due.dtype).tiny)
        return result.copy_(due)


def _impossible(op: Any, cause: str) -> ProblemError:
    message = f"The reference cannot be given the device's numbers from {op._schema.name}: {cause}."
    return ProblemError("unstable-reference", message)


def _alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and a.double().allclose(b.double(), rtol=1e-5, atol=0)
