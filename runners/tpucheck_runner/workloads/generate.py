"""Decoding with the KV cache. Every run is fed the reference's tokens, so steps stay comparable."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from transformers import DynamicCache
from transformers.modeling_outputs import BaseModelOutput

from tpucheck_runner.core.placement import HOST
from tpucheck_runner.core.subject import Batch, ProblemError
from tpucheck_runner.workloads.forward import PADDING_MASK, Forward, Model

# The first reads the prompt; the others read, and then extend, the cache.
STEPS = 3
SEQ2SEQ_PROMPT_TOKENS = 4
# What `prepare` chooses. The mask is the second call's, and absent where the model refuses it.
TOKENS, PADDED_MASK = "tokens", "padded-mask"
# transformers has renamed it, and not in every model.
CACHES = ("cache", "past_key_values")


class Generate(Forward):
    resizable = False

    def adapted(self, batch: Batch) -> Batch:
        if self.subject.decoding is None:
            raise ProblemError("not-applicable", "This model does not decode with a KV cache.")
        self._causal = self.subject.decoding == "causal"
        self._parameters = inspect.signature(self.module.forward).parameters
        return replace(batch, kwargs=self._prompt(batch), padding_masks=[])

    def _prompt(self, batch: Batch) -> dict[str, Any]:
        """Cuts off the padding, because decoding continues from the last position."""
        ids, mask = ("input_ids", PADDING_MASK)
        if not self._causal:
            ids, mask = ("decoder_input_ids", "decoder_attention_mask")
        if ids not in batch.kwargs:
            raise ProblemError("not-applicable", f"Decoding needs {ids} among the inputs.")
        shape = batch.kwargs[ids].shape
        length = int(batch.kwargs[mask].sum(-1).min()) if mask in batch.kwargs else shape[1]
        if not self._causal:
            length = min(length, SEQ2SEQ_PROMPT_TOKENS)

        def is_cut(name: str, value: Any) -> bool:
            on_decoder = self._causal or name.startswith("decoder_")
            return on_decoder and isinstance(value, torch.Tensor) and value.shape == shape

        prompt = {
            name: value[:, :length].clone() if is_cut(name, value) else value
            for name, value in batch.kwargs.items()
        }
        given = prompt.pop(mask, None)
        if self._causal and is_cut(mask, batch.kwargs.get(mask)):
            prompt[mask] = torch.ones_like(given)
        return prompt

    def other_padding(self, mask: torch.Tensor) -> torch.Tensor:
        return self.prepared.get(PADDED_MASK, mask)

    def further_inputs(self) -> list[torch.Tensor]:
        return [self.prepared[TOKENS]] if self.prepared else []

    def prepare(self) -> None:
        try:
            tokens = self._greedy_tokens()
        except Exception as error:
            self.plan.hands_over = True
            try:
                tokens = self._greedy_tokens()
            except Exception:
                raise error from None
        self.prepared = {TOKENS: tokens}
        if not self._prepared_with_padding():
            super().prepare()

    def _greedy_tokens(self) -> torch.Tensor:
        chosen: list[torch.Tensor] = []

        def greedy(step: int, logits: torch.Tensor) -> torch.Tensor:
            chosen.append(logits.argmax(-1, keepdim=True))
            return chosen[step]

        with self.placed(HOST) as tensors:
            self._decode(self.module, tensors, greedy)
        return torch.cat(chosen, dim=1)

    def _prepared_with_padding(self) -> bool:
        """Prompts of unlike lengths are padded on the left, and each step then needs the mask."""
        if not self._causal or PADDING_MASK not in self.arguments.tensors:
            return False
        mask = self.prepared[PADDED_MASK] = self.arguments.tensors[PADDING_MASK].clone()
        mask[-1, : mask.shape[1] // 3] = 0
        with suppress(Exception):
            super().prepare()
            if self.calls > 1:
                return True
        del self.prepared[PADDED_MASK]
        return False

    def compute(self, model: Model, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        return self._decode(model, tensors, lambda step, _: tensors[-1][:, step : step + 1].clone())

    def _decode(
        self,
        model: Model,
        tensors: Sequence[torch.Tensor],
        next_token: Callable[[int, torch.Tensor], torch.Tensor],
    ) -> dict[str, Any]:
        args, prompt = self.arguments.split(self.arguments.rebuilt(tensors))
        handed = self._handed_over(prompt) if self.plan.hands_over else {}
        output = model(*args, **{**prompt, **handed, "use_cache": True})
        context = handed | _cache_in(output)
        if not _cache_in(context):
            raise ProblemError("not-applicable", "This model returns no KV cache.")
        if not self._causal and not handed:
            context["encoder_outputs"] = BaseModelOutput(output.encoder_last_hidden_state)
        if PADDED_MASK in self.prepared or (not self._causal and PADDING_MASK in prompt):
            context[PADDING_MASK] = prompt[PADDING_MASK]
        logits = [output.logits[:, -1]]
        for step in range(STEPS - 1):
            token = next_token(step, logits[-1])
            context["input_ids" if self._causal else "decoder_input_ids"] = token
            if PADDED_MASK in self.prepared:
                context |= self._one_further(context[PADDING_MASK], token)
            output = model(**context, use_cache=True)
            context |= _cache_in(output)
            logits.append(output.logits[:, -1])
        if self._causal and handed and not any(c.get_seq_length() for c in handed.values()):
            raise ProblemError("not-applicable", "This model fills no KV cache.")
        return {f"logits:step{step}": value for step, value in enumerate(logits)}

    def _handed_over(self, prompt: dict[str, Any]) -> dict[str, Any]:
        """As transformers' `generate` makes them before its first step."""
        module: Any = self.module
        if self._causal:
            name = next(name for name in CACHES if name in self._parameters)
            return {name: DynamicCache(config=module.config)}
        given = {name: value for name, value in prompt.items() if not name.startswith("decoder_")}
        return {"encoder_outputs": module.get_encoder()(**given)}

    def _one_further(self, mask: torch.Tensor, token: torch.Tensor) -> dict[str, torch.Tensor]:
        further = {PADDING_MASK: torch.cat([mask, mask.new_ones(len(mask), 1)], dim=1)}
        # Left to themselves, vision-language models would count a position for each column.
        if "position_ids" in self._parameters:
            further["position_ids"] = torch.full_like(token, mask.shape[1])
        return further


def _cache_in(values: Mapping[str, Any]) -> dict[str, Any]:
    return next(({name: values[name]} for name in CACHES if name in values), {})
