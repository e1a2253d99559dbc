"""Attention with the roundings of a fused kernel, which differ from those of plain operators.

Such a kernel multiplies on the matrix unit even for one query, rounds the weights before they are
normalised, and takes the softmax's gradient from its own rounded output.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tpucheck_runner.core.dispatch import named_arguments
from tpucheck_runner.reference.functions import InexactFunctions
from tpucheck_runner.reference.products import MatrixUnit

aten = torch.ops.aten
FORWARD = aten._scaled_dot_product_flash_attention_for_cpu.default
BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward.default

# Some of the items, and some of their heads.
Part = tuple[slice, slice]
WHOLE = (slice(None), slice(None))
SCORES_WORTH_A_PART = 1 << 18


class Dropout:
    """PyTorch's CPU has no fused attention with dropout, and a TPU has. This sends it that way."""

    def __init__(self) -> None:
        self._drawn: torch.Tensor | None = None
        # By the memory of a forward pass's second result, which its backward pass is given.
        self._factors: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    @contextmanager
    def fused(self) -> Iterator[None]:
        with torch.library._scoped_library("aten", "IMPL") as library:
            library.impl("scaled_dot_product_attention", self._attend, "AutogradCPU")
            yield

    def factor_for(self, sums: torch.Tensor) -> torch.Tensor | float:
        """Zero for a weight that is dropped, and the scale for one that is kept."""
        if self._drawn is not None:
            self._factors[sums.data_ptr()], self._drawn = (self._drawn, sums), None
        return self._factors.get(sums.data_ptr(), (1.0,))[0]

    def _attend(self, *args: Any, **kwargs: Any) -> Any:
        defaults: list[Any] = [None, 0.0, False]
        query, key, value, mask, rate, is_causal = [*args, *defaults[len(args) - 3 :]]
        is_usual = not query.is_nested and query.ndim == 4 and key.shape == value.shape
        is_usual &= query.dtype != torch.float64
        if not (is_usual and 0 < rate < 1) or (mask is not None and mask.requires_grad):
            plain = torch._C.DispatchKey.CompositeImplicitAutograd
            return aten.scaled_dot_product_attention.default._op_dk(plain, *args, **kwargs)
        if mask is not None and mask.dtype == torch.bool:
            mask = query.new_zeros(mask.shape).masked_fill(~mask, -math.inf)
        shape = (*query.shape[:-1], key.shape[-2])
        self._drawn = torch.empty(shape, dtype=torch.float32).bernoulli_(1 - rate) / (1 - rate)
        scale = kwargs.get("scale")
        return FORWARD(query, key, value, rate, is_causal, attn_mask=mask, scale=scale)[0]


class FusedAttention:
    def __init__(
        self,
        unit: MatrixUnit,
        functions: InexactFunctions | None,
        call: tuple[Any, Any, Any],
        dropout: Dropout,
    ) -> None:
        self._unit, self._functions, self._dropout = unit, functions, dropout
        self._given = named_arguments(*call)
        self._query = self._given["query"]
        self._groups = self._query.shape[1] // self._given["key"].shape[1]
        self._key, self._value = (
            self._given[name].repeat_interleave(self._groups, 1) for name in ("key", "value")
        )
        self._scores_shape = (*self._query.shape[:-1], self._key.shape[-2])
        scale = self._given["scale"]
        self._scale = 1 / math.sqrt(self._query.shape[-1]) if scale is None else scale

    def _product(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return self._unit.multiply(torch.matmul, left.to(right.dtype), right)

    def _parts(self) -> list[Part]:
        """Long sequences go head by head, so that their scores stay in the processor's cache."""
        items, heads, queries, keys = self._scores_shape
        if queries * keys < SCORES_WORTH_A_PART:
            return [WHOLE]
        return [(slice(i, i + 1), slice(h, h + 1)) for i in range(items) for h in range(heads)]

    def _weights(self, part: Part = WHOLE) -> tuple[torch.Tensor, torch.Tensor]:
        """Before they are normalised, and their sums."""
        query = self._query[part] * (self._scale / math.log(2))
        scores = self._product(query, self._key[part].mT).mul_(math.log(2))
        if self._given["attn_mask"] is not None:
            scores += self._given["attn_mask"].expand(self._scores_shape)[part]
        if self._given["is_causal"]:
            scores.masked_fill_(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
        weights = scores.sub_(
            scores.amax(-1, keepdim=True).nan_to_num(math.nan, math.inf, 0)
        ).exp_()
        if self._functions:
            self._functions.disturb(aten.exp.default, {}, weights)
        sums = weights.sum(-1, keepdim=True)
        return weights, sums.masked_fill(sums == 0, 1)

    def forward(self) -> tuple[torch.Tensor, torch.Tensor]:
        # Laid out as PyTorch's own kernel does, since a model may take a view of it.
        output = torch.empty_like(self._query)
        sums = torch.empty((*self._query.shape[:-1], 1), dtype=torch.float32)
        factor = self._dropout.factor_for(sums)
        for part in self._parts():
            weights, sums[part] = self._weights(part)
            kept = weights * factor[part] if isinstance(factor, torch.Tensor) else weights
            output[part] = self._product(kept, self._value[part]) / sums[part]
        return output, sums.squeeze(-1)

    def backward(self) -> tuple[torch.Tensor, ...]:
        gradient = self._given["grad_out"]
        weights = torch.div(*self._weights())
        mean = (gradient.float() * self._given["out"]).sum(-1, keepdim=True)
        factor = self._dropout.factor_for(self._given["logsumexp"])
        of_scores = weights * (self._product(gradient, self._value.mT) * factor - mean)
        of_query = self._product(of_scores, self._key) * self._scale
        of_key = self._product(of_scores.mT, self._query) * self._scale
        of_value = self._product((weights * factor).mT, gradient)
        shared = (each.unflatten(1, (-1, self._groups)).sum(2) for each in (of_key, of_value))
        return tuple(each.to(gradient.dtype) for each in (of_query, *shared))
