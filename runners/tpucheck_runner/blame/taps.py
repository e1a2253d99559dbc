"""Measures each module's own error, in one pass over the whole model.

A first pass on the CPU records every tensor that enters or leaves a module, and its gradient. A
later pass compares each such tensor with the record and then carries on with the recorded one, so
an error is charged to the code that made it and reaches nothing further.
"""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch

from tpucheck_runner.core.arguments import copy_around
from tpucheck_runner.core.objects import tensors_within
from tpucheck_runner.core.repro import (
    WHOLLY_WRONG,
    errors_between,
    is_inexact,
    map_tensors,
    tensors_of,
)
from tpucheck_runner.reference.noise import uniform

# A few of float32's roundings.
JITTER = 2.0**-21

Pass = Literal["forward", "backward"]


class CallId(NamedTuple):
    module: str
    # A module may be called many times.
    occurrence: int


@dataclass
class Call:
    parent: CallId | None
    inputs: Any = None
    # The paths of the inputs that take no gradient, which changes the backward pass of their users.
    constants: list[str] = field(default_factory=list)
    # By side, `in` or `out`, and then by path.
    values: dict[str, dict[str, torch.Tensor]] = field(default_factory=dict)
    gradients: dict[str, dict[str, torch.Tensor]] = field(
        default_factory=lambda: {"in": {}, "out": {}}
    )


class Reading(NamedTuple):
    """One tensor's errors, and the call whose own code produced it."""

    owner: CallId
    direction: Pass
    errors: list[float]
    exact: bool = False


Record = dict[CallId, Call]


class _Tap(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, tensor: torch.Tensor, replacement: torch.Tensor, on_gradient: Any
    ) -> torch.Tensor:
        context.on_gradient = on_gradient
        return replacement.to(tensor.device, copy=True)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return context.on_gradient(gradient), None, None


class Taps:
    """Give `around` to `wrapped_calls`. With `only`, other calls pass through untouched.

    `jitter` moves each gradient's last bits. A yardstick adds in the record's own order, and would
    otherwise show no noise where the terms cancel, as they do in a key bias's gradient.
    """

    def __init__(
        self,
        record: Record | None = None,
        only: Collection[CallId] | None = None,
        jitter: torch.Generator | None = None,
    ) -> None:
        self.recording = record is None
        self.record: Record = {} if record is None else record
        self.only = only
        self.jitter = jitter
        self.called: set[CallId] = set()
        self.readings: dict[tuple[Any, ...], Reading] = {}
        self._counts: Counter[str] = Counter()
        self._stack: list[CallId] = []
        self._copies: dict[tuple[int, int], tuple[torch.Tensor, torch.Tensor]] = {}

    def around(self, name: str, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        this = CallId(name, self._counts[name])
        self._counts[name] += 1
        parent = self._stack[-1] if self._stack else None
        if self.recording:
            self.record[this] = Call(parent)
        if this not in self.record or (self.only is not None and this not in self.only):
            return call(*args, **kwargs)
        self.called.add(this)
        args, kwargs = self._tap_all((args, kwargs), this, "in", parent or this, this)
        self._stack.append(this)
        try:
            output = call(*args, **kwargs)
        finally:
            self._stack.pop()
        return self._tap_all(output, this, "out", this, parent or this)

    def _tap_all(self, value: Any, this: CallId, side: str, maker: CallId, user: CallId) -> Any:
        call = self.record[this]
        present = {path: t for path, t in tensors_of(value).items() if _is_plain(t)}
        if self.recording:
            call.values[side] = {path: tensor.detach().clone() for path, tensor in present.items()}
            if side == "in":
                call.inputs = self._as_now(value, call.values[side])
                call.constants = [path for path, t in present.items() if not t.requires_grad]
        elif present.keys() != call.values[side].keys():
            # An argument or an output has gone missing, as a dropped mask does.
            self.readings[this, side] = Reading(maker, "forward", [WHOLLY_WRONG] * 2)
        # Attention takes its fast path only while query, key and value are one object.
        tapped: dict[int, torch.Tensor] = {}

        def tap(path: str, tensor: torch.Tensor) -> torch.Tensor:
            recorded = call.values[side].get(path)
            if recorded is None or path not in present or id(tensor) in tapped:
                return tapped.get(id(tensor), tensor)

            def on_gradient(gradient: torch.Tensor) -> torch.Tensor:
                gradients = call.gradients[side]
                if self.recording:
                    gradients[path] = gradient.clone()
                known = gradients.get(path)
                if known is None or not self._read(
                    (this, side, path), user, "backward", gradient, known
                ):
                    return gradient
                if self.jitter is not None:
                    shift = JITTER * (uniform(known.shape, self.jitter) - 0.5)
                    return known * (1 + shift).to(known.dtype)
                return known.to(gradient.device, copy=True)

            if self._read((this, side, path), maker, "forward", tensor, recorded):
                tapped[id(tensor)] = _Tap.apply(tensor, recorded, on_gradient)
            return tapped.get(id(tensor), tensor)

        return map_tensors(value, tap)

    def _as_now(self, inputs: Any, copies: dict[str, torch.Tensor]) -> Any:
        """A call may change the objects that it is given, as it does a cache."""
        inputs = map_tensors(inputs, lambda path, tensor: copies.get(path, tensor))
        kept = {id(tensor): tensor for tensor in copies.values()}
        for tensor in tensors_within({"": inputs}).values():
            if id(tensor) not in kept:
                kept[id(tensor)] = self._copy_of(tensor)
        return copy_around(inputs, kept)

    def _copy_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """Every layer is given every layer's cache, so a tensor is copied only once it changes."""
        key = id(tensor), 0 if tensor.is_inference() else tensor._version
        if key not in self._copies:
            # The original is kept so that its id stays its own.
            self._copies[key] = tensor, tensor.detach().clone()
        return self._copies[key][1]

    def _read(
        self,
        place: tuple[Any, ...],
        owner: CallId,
        direction: Pass,
        actual: torch.Tensor,
        recorded: torch.Tensor,
    ) -> bool:
        """Returns whether the recorded tensor can stand in for this one."""
        if not self.recording:
            errors = errors_between(actual, recorded)
            exact = not is_inexact(recorded)
            self.readings[*place, direction] = Reading(owner, direction, errors, exact)
        return actual.shape == recorded.shape and actual.dtype == recorded.dtype


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = not tensor.is_nested and tensor.layout == torch.strided
    return is_dense and tensor.numel() > 0 and not isinstance(tensor, torch.nn.Parameter)
