"""Decoding with the KV cache. Every run is fed the reference's tokens, so steps stay comparable."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutput

from tpucheck_runner.core.placement import HOST
from tpucheck_runner.core.subject import Batch, ProblemError
from tpucheck_runner.workloads.forward import PADDING_MASK, Forward, Model

# The first reads the prompt; the others read, and then extend, the cache.
STEPS = 3
SEQ2SEQ_PROMPT_TOKENS = 4
# What `prepare` chooses. The mask is the second call's, and absent where the model refuses it.
TOKENS, PADDED_MASK = "tokens", "padded-mask"


class Generate(Forward):
    resizable = False

    def adapted(self, batch: Batch) -> Batch:
        if self.subject.decoding is None:
            raise ProblemError("not-applicable", "This model does not decode with a KV cache.")
        self._causal = self.subject.decoding == "causal"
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
        chosen: list[torch.Tensor] = []

        def greedy(step: int, logits: torch.Tensor) -> torch.Tensor:
            chosen.append(logits.argmax(-1, keepdim=True))
            return chosen[step]

        with self.placed(HOST) as tensors:
            self._decode(self.module, tensors, greedy)
        self.prepared = {TOKENS: torch.cat(chosen, dim=1)}
        if not self._prepared_with_padding():
            super().prepare()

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
        output = model(*args, **{**prompt, "use_cache": True})
        # transformers has renamed it, and not in every model.
        cache = next((name for name in ("cache", "past_key_values") if name in output), None)
        if cache is None:
            raise ProblemError("not-applicable", "This model returns no KV cache.")
        context: dict[str, Any] = {}
        if not self._causal:
            context["encoder_outputs"] = BaseModelOutput(output.encoder_last_hidden_state)
        if PADDED_MASK in self.prepared or (not self._causal and PADDING_MASK in prompt):
            context[PADDING_MASK] = prompt[PADDING_MASK]
        logits = [output.logits[:, -1]]
        for step in range(STEPS - 1):
            token = {
                "input_ids" if self._causal else "decoder_input_ids": next_token(step, logits[-1])
            }
            if PADDED_MASK in self.prepared:
                mask = context[PADDING_MASK]
                context[PADDING_MASK] = torch.cat([mask, mask.new_ones(len(mask), 1)], dim=1)
            output = model(**token, **context, **{cache: output[cache]}, use_cache=True)
            logits.append(output.logits[:, -1])
        return {f"logits:step{step}": value for step, value in enumerate(logits)}
