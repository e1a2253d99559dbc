"""An entry's samples, in an order that every process finds again."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch

from tpucheck_runner.core import messages
from tpucheck_runner.core.placement import HOST, Placement
from tpucheck_runner.core.repro import is_inexact
from tpucheck_runner.operators import forms, special
from tpucheck_runner.operators.calls import (
    Call,
    differentiable,
    function_of,
    leaves_of,
    placed,
)
from tpucheck_runner.operators.entries import Entry, needs_lapack

# Each new shape costs a compilation, so only the stock samples are taken whole.
MOST_REFERENCE_INPUTS, MOST_BASES, MOST_SCALARS, EXACT_SAMPLES = 8, 2, 4, 2
SEEN_REFERENCE_INPUTS, LARGEST_REFERENCE_INPUT = 400, 20_000
EXACT_DTYPES = (torch.int64, torch.int32, torch.bool)
Item = TypeVar("Item")


@dataclass(frozen=True)
class Sample:
    """Calls that are made one after another, in one process."""

    kind: str
    calls: list[Call]


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """As many as `count`, from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)
    return [items[place] for place in places]


class Sampler:
    def __init__(self, entry: Entry, case: messages.OperatorCase) -> None:
        self.entry = entry
        self.seed = case.seed
        self.training = case.backward
        self.dtype = torch.bfloat16 if case.dtype == "bfloat16" else torch.float32
        self.with_exact = case.dtype == "float32" and not self.training
        self.generator = torch.Generator().manual_seed(case.seed)

    def samples(self) -> list[Sample]:
        dtype = self._main_dtype()
        if dtype is None or (self.training and not self.entry.supports_autograd):
            return []
        stock = [*self._drawn(self.entry.sample_inputs, dtype)]
        more = self._reference_inputs(dtype)
        usable = [call for call in stock if self._is_usable(call)]
        found = [
            *(("stock", [call]) for call in stock),
            *(("reference", [call]) for call in spread(more, MOST_REFERENCE_INPUTS)),
            *(("integers", [call]) for call in self._exact(dtype)),
            *((kind, [call]) for kind, call in self._special(usable)),
            *((kind, [call]) for kind, call in self._forms(usable)),
            *(("scalars", calls) for calls in self._scalars(usable)),
            *(("frozen", [call]) for call in self._frozen(usable)),
        ]
        samples = [Sample(kind, [*self._completed(calls)]) for kind, calls in found]
        return [sample for sample in samples if sample.calls]

    def _main_dtype(self) -> torch.dtype | None:
        """An entry that takes no float32, such as a bitwise one, is checked on what it takes."""
        others = (*EXACT_DTYPES, torch.complex64) if self.with_exact else ()
        return next((d for d in (self.dtype, *others) if d in self.entry.dtypes), None)

    def _drawn(self, source: Any, dtype: torch.dtype) -> Iterator[Call]:
        random.seed(self.seed)
        np.random.seed(self.seed % 2**32)
        torch.default_generator.manual_seed(self.seed)
        inputs = source("cpu", dtype, requires_grad=self.training, set_seed=False)
        return map(self._call_of, inputs)

    def _call_of(self, given: Any) -> Call:
        kwargs = dict(given.kwargs)
        if self.entry.is_factory_function:
            kwargs.setdefault("device", "cpu")
        call = Call((given.input, *given.args), kwargs, process=given.output_process_fn_grad)
        trained = frozenset(path for path, tensor in call.tensors().items() if tensor.requires_grad)
        call = replace(call.mapped(lambda _, tensor: tensor.detach()), trained=trained)
        return replace(
            call, elementwise=self._is_elementwise(call), host_integers=self._keeps_integers(call)
        )

    def _reference_inputs(self, dtype: torch.dtype) -> list[Call]:
        if self.entry.reference_inputs_func is None:
            return []
        calls: list[Call] = []
        # Some stop at an integer input, which cannot take a gradient.
        with suppress(ValueError):
            drawn = self._drawn(self.entry.reference_inputs, dtype)
            calls.extend(itertools.islice(drawn, SEEN_REFERENCE_INPUTS))
        return [call for call in calls if 0 < call.size() <= LARGEST_REFERENCE_INPUT]

    def _exact(self, main: torch.dtype) -> Iterator[Call]:
        for dtype in EXACT_DTYPES if self.with_exact else ():
            # What CUDA refuses is not asked of any accelerator.
            if dtype != main and dtype in self.entry.dtypes and dtype in self.entry.dtypesIfCUDA:
                calls = self._drawn(self.entry.sample_inputs, dtype)
                yield from spread([call for call in calls if call.size() > 1], EXACT_SAMPLES)

    def _special(self, usable: list[Call]) -> Iterator[tuple[str, Call]]:
        # One huge value would decide every figure of a distribution.
        usable = [call for call in usable if not self._is_random(call)]
        by_options = {_options_of(call): call for call in usable if call.elementwise}
        for call in spread([*by_options.values()], MOST_SCALARS):
            yield from special.on_grids(call, self.generator, self._counts_in(call))
        for call in spread([call for call in usable if not call.elementwise], 2 * MOST_BASES):
            for kind, each in special.within_first_input(call, needs_lapack(self.entry)):
                if not self._scrambles_infinity(each):
                    yield kind, each

    def _counts_in(self, call: Call) -> list[str]:
        """The further inputs of which only the whole part matters."""

        def result(path: str, value: float) -> torch.Tensor:
            filled = call.with_values(lambda own, t: t * 0 + (value if own == path else 0.3))
            return next(leaves_of(self._returned(filled)))[1]

        with suppress(Exception):
            return [
                path
                for path in [*call.floats()][1:]
                if torch.equal(result(path, 3), result(path, 3.25))
                and not torch.allclose(result(path, 3), result(path, 4), equal_nan=True)
            ]
        return []

    def _is_random(self, call: Call) -> bool:
        before = torch.get_rng_state()
        self._returned(call)
        return not torch.equal(before, torch.get_rng_state())

    def _scrambles_infinity(self, call: Call) -> bool:
        """Where one infinity becomes NaN, or both infinities, the order of the steps decides."""
        with suppress(Exception):
            if any(tensor.isinf().any() for tensor in call.floats().values()):
                results = [tensor.flatten() for _, tensor in leaves_of(self._returned(call))]
                return bool(torch.cat(results).sum().isnan())
        return False

    def _forms(self, usable: list[Call]) -> Iterator[tuple[str, Call]]:
        bases = spread([call for call in usable if _first(call).ndim > 1] or usable, MOST_BASES)
        for call in bases:
            yield "strided", call.mapped(forms.transposed)
        for call in bases[:1]:
            yield "strided", call.mapped(forms.with_gaps)
            if any(tensor.is_complex() for tensor in call.tensors().values()):
                yield "conjugated", call.mapped(lambda _, tensor: tensor.conj())
            if empty := forms.emptied(call):
                yield "empty", empty
        if self.training:
            return
        in_place = [replace(call, in_place=True) for call in usable if self.entry.inplace_variant]
        for call in spread([call for call in in_place if self._is_usable(call)], 1):
            yield "in-place", call
            yield "in-place", call.mapped(forms.with_gaps)
        for call in bases[:1] if self.entry.supports_out else ():
            yield from (("out", each) for each in forms.with_out(call, self._returned(call)))

    def _scalars(self, usable: list[Call]) -> list[list[Call]]:
        operands = [call for each in usable[:1] if (call := forms.with_scalar_operand(each))]
        by_place: dict[str, list[Call]] = {}
        for call in [*filter(self._is_usable, operands), *usable]:
            for place, calls in forms.with_nearby_scalars(call, usable):
                by_place.setdefault(place, calls)
        floats_first = sorted(by_place, key=lambda place: not place.endswith("float"))
        return [by_place[place] for place in floats_first[:MOST_SCALARS]]

    def _frozen(self, usable: list[Call]) -> Iterator[Call]:
        by_inputs = {call.trained: call for call in usable if len(call.trained) > 1}
        for call in spread([*by_inputs.values()], MOST_BASES):
            yield from forms.partly_frozen(call)

    def _returned(self, call: Call, placement: Placement = HOST) -> Any:
        moved, _ = placed(call, placement)
        return function_of(self.entry, call)(*moved.args, **moved.kwargs)

    def _is_usable(self, call: Call) -> bool:
        """As the base of other samples."""
        tensors = call.tensors().values()
        if not tensors or _first(call).numel() < 2:
            return False
        with suppress(Exception):
            self._returned(call)
            return all(tensor.layout == torch.strided for tensor in tensors)
        return False

    def _is_elementwise(self, call: Call) -> bool:
        """Whether a random half of the positions gives, alone, what it gives among the rest."""
        with suppress(Exception):
            shape = torch.broadcast_shapes(*(t.shape for t in call.tensors().values()))
            some = torch.randperm(shape.numel(), generator=self.generator)[: shape.numel() // 2]
            part = call.mapped(lambda _, tensor: tensor.expand(shape).flatten()[some])
            wholes, parts = ([t for _, t in leaves_of(self._returned(c))] for c in (call, part))
            return len(some) > 1 and all(
                whole.shape == shape
                and piece.shape == some.shape
                and torch.allclose(piece, whole.flatten()[some], 1e-2, equal_nan=True)
                for whole, piece in zip(wholes, parts, strict=True)
            )
        return False

    def _keeps_integers(self, call: Call) -> bool:
        """PyTorch's own `meta` device says which arguments no accelerator may hold."""
        if all(is_inexact(t) or path == ".0" for path, t in call.tensors().items()):
            return False
        try:
            self._returned(call, Placement("meta"))
        except Exception as error:
            return "to be on cpu" in str(error).lower()
        return False

    def _completed(self, calls: Iterable[Call]) -> Iterator[Call]:
        """Without subnormals, with cotangents, and without what has no gradient to check."""
        for given in calls:
            call = given.with_values(_flushed)
            if not self.training:
                yield call
                continue
            call = replace(call.with_values(_without_nan), trained=call.trained & {*call.tensors()})
            with suppress(Exception):
                call = self._where_defined(call)
                outputs = differentiable(call, self._returned(call))
                if outputs:
                    yield replace(call, cotangents=tuple(map(self._cotangent, outputs)))

    def _where_defined(self, call: Call) -> Call:
        """A result that is NaN has no gradient either."""
        is_nan = next(leaves_of(self._returned(call)))[1].isnan() if call.elementwise else None
        if is_nan is None or any(t.shape != is_nan.shape for t in call.floats().values()):
            return call
        return call.with_values(
            lambda _, t: t.masked_fill(is_nan, 0.25) if t.shape == is_nan.shape else t
        )

    def _cotangent(self, output: torch.Tensor) -> torch.Tensor:
        return torch.randn(output.shape, generator=self.generator, dtype=output.dtype)


def _flushed(_: str, values: torch.Tensor) -> torch.Tensor:
    return torch.where(values.abs() < torch.finfo(values.dtype).tiny, values * 0, values)


def _without_nan(_: str, values: torch.Tensor) -> torch.Tensor:
    """PyTorch leaves the gradient there open."""
    return values.masked_fill(values.isnan(), 0.25)


def _first(call: Call) -> torch.Tensor:
    return next(iter(call.tensors().values()))


def _options_of(call: Call) -> str:
    blank = call.mapped(lambda _, tensor: tensor.new_empty(0))
    return repr((blank.args, blank.kwargs))
