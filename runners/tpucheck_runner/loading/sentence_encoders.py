"""sentence-transformers: a transformers encoder, then the steps that `modules.json` lists."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from tpucheck_runner.core.subject import Subject
from tpucheck_runner.loading.checkpoint import read_config

POOLINGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "lasttoken": "lasttoken",
}


class SentenceEncoder(nn.Module):
    def __init__(self, transformer: nn.Module, pooling: str, head: nn.Sequential) -> None:
        super().__init__()
        self.transformer = transformer
        self.pooling = pooling
        self.head = head

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        segments = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        tokens = self.transformer(input_ids=input_ids, attention_mask=attention_mask, **segments)[0]
        sentences = self.head(self._pool(tokens, attention_mask.unsqueeze(-1)))
        return {"last_hidden_state": tokens, "sentence_embedding": sentences}

    def _pool(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if self.pooling == "cls":
            return tokens[:, 0]
        if self.pooling == "max":
            return tokens.masked_fill(mask == 0, -torch.inf).amax(1)
        if self.pooling == "lasttoken":
            mask = mask * (mask.cumsum(1) == mask.sum(1, keepdim=True))
        weights = mask.to(tokens.dtype)
        return (tokens * weights).sum(1) / weights.sum(1)


class Normalize(nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(vectors, dim=-1)


def sentence_steps(folder: Path) -> list[tuple[str, Path]]:
    """Each step after the encoder, with its folder. Empty unless the first is a pooling."""
    listing = folder / "modules.json"
    entries = json.loads(listing.read_bytes())[1:] if listing.is_file() else []
    steps = [(e["type"].rpartition(".")[2], folder / Path(e["path"]).name) for e in entries]
    return steps if steps and steps[0][0] == "Pooling" else []


def add_sentence_steps(subject: Subject, steps: list[tuple[str, Path]]) -> None:
    pooling = _pooling(steps[0][1])
    layers = [_layer(kind, folder) for kind, folder in steps[1:]]
    if pooling is None or None in layers or subject.modality != "text":
        subject.notes.append("only the encoder is checked: a later step is absent or unknown")
        return
    subject.module = SentenceEncoder(subject.module, pooling, nn.Sequential(*filter(None, layers)))
    subject.library = "sentence-transformers"


def _pooling(folder: Path) -> str | None:
    if not (folder / "config.json").is_file():
        return None
    config = read_config(folder / "config.json")
    chosen = [k for k, on in config.items() if k.startswith("pooling_mode_") and on]
    for name, flag in POOLINGS.items():
        if config.get("pooling_mode") == name or chosen == [f"pooling_mode_{flag}"]:
            return name
    return None


def _layer(kind: str, folder: Path) -> nn.Module | None:
    if kind == "Normalize":
        return Normalize()
    if kind != "Dense" or not (folder / "model.safetensors").is_file():
        return None
    config: dict[str, Any] = read_config(folder / "config.json")
    linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    stored = load_file(folder / "model.safetensors")
    linear.load_state_dict({name.removeprefix("linear."): value for name, value in stored.items()})
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    return nn.Sequential(linear, getattr(nn, activation)())
