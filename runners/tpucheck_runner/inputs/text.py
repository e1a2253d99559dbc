"""Rows of tokens: real prose where there is a tokenizer, ordinary token ids where there is none."""

from dataclasses import dataclass
from typing import Any

import torch

from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.inputs.prose import SENTENCES, passage
from tpucheck_runner.inputs.traits import Arguments, Traits, configs, setting

# Ids above this are often reserved for images, sounds or control.
ORDINARY_IDS = 250


@dataclass
class Row:
    ids: list[int]
    # Which segment of a pair each token belongs to, for models that ask.
    segments: list[int] | None = None


class Text:
    def __init__(self, traits: Traits) -> None:
        self.traits = traits
        self.config = traits.part("text_config", "language", "llm", "decoder")
        if hasattr(traits.config, "vocab_size") or traits.config.is_encoder_decoder:
            self.config = traits.config
        self.limit = _length_limit(traits, self.config)
        self.vocabulary = setting(self.config, "vocab_size", default=ORDINARY_IDS)
        padding = getattr(traits.tokenizer, "pad_token_id", None)
        self.padding = self._token("pad_token_id", "eos_token_id") if padding is None else padding

    def check_length(self, length: int, what: str = "the input") -> None:
        if self.limit is not None and length > self.limit:
            raise ProblemError(
                "not-applicable", f"{what} has {length} tokens, and the model takes {self.limit}"
            )

    def rows(self, generator: torch.Generator, count: int, length: int) -> list[Row]:
        """The first row is full. The others are at least three quarters real."""
        self.check_length(length)
        lengths = [length] + [length - length // (3 + row) for row in range(1, count)]
        return self._rows(generator, lengths)

    def decoder_ids(self, generator: torch.Generator, count: int, length: int) -> torch.Tensor:
        """One token more than `length`, so that labels can be the same ids shifted by one."""
        self.check_length(length)
        start = self._token("decoder_start_token_id", "bos_token_id", "pad_token_id")
        rows = [row.ids for row in self._rows(generator, [length + 2] * count)]
        started = [ids if ids[0] == start else [start, *ids] for ids in rows]
        return torch.tensor([ids[: length + 1] for ids in started])

    def encode(self, first: str, second: str | None, length: int | None) -> Row:
        encoded = self.traits.tokenizer(
            first, second, truncation=length is not None, max_length=length
        )
        # A tokenizer keeps its special tokens even where they alone exceed the length.
        segments = encoded.get("token_type_ids")
        return Row(encoded["input_ids"][:length], segments and segments[:length])

    def padded(self, rows: list[Row], length: int = 0) -> Arguments:
        length = max(length, *(len(row.ids) for row in rows))

        def table(lists: list[list[int]], fill: int) -> torch.Tensor:
            return torch.tensor([values + [fill] * (length - len(values)) for values in lists])

        arguments = {
            "input_ids": table([row.ids for row in rows], self.padding),
            "attention_mask": table([[1] * len(row.ids) for row in rows], 0),
        }
        if all(row.segments for row in rows):
            arguments["token_type_ids"] = table([row.segments or [] for row in rows], 0)
        if "bbox" in self.traits.parameters:
            arguments["bbox"] = _word_boxes(len(rows), length)
        return self.traits.accepted(arguments)

    def _rows(self, generator: torch.Generator, lengths: list[int]) -> list[Row]:
        if self.traits.tokenizer is None:
            return [self._random_row(generator, length) for length in lengths]
        starts = torch.randperm(len(SENTENCES), generator=generator).tolist()
        return [self._prose_row(starts[i % len(starts)], n) for i, n in enumerate(lengths)]

    def _prose_row(self, start: int, length: int) -> Row:
        if self._takes_pairs() and length > 8:
            return self.encode(passage(start, 1), passage(start, length), length)
        return self.encode(passage(start, length), None, length)

    def _takes_pairs(self) -> bool:
        config, tasks = self.traits.config, self.traits.tasks
        labels = " ".join(map(str, config.id2label.values())).lower()
        ranks_or_infers = config.num_labels == 1 or "entail" in labels
        return "QUESTION_ANSWERING" in tasks or (
            "SEQUENCE_CLASSIFICATION" in tasks and ranks_or_infers
        )

    def _random_row(self, generator: torch.Generator, length: int) -> Row:
        reserved = _reserved_ids(self.traits.config)
        ordinary = [i for i in range(min(self.vocabulary, ORDINARY_IDS)) if i not in reserved]
        picks = torch.randint(len(ordinary), (length,), generator=generator).tolist()
        ids = [ordinary[pick] for pick in picks]
        # Some heads pool at the end-of-text token.
        ids[-1] = self._token("eos_token_id", default=ids[-1])
        if setting(self.config, "type_vocab_size", default=0) < 2:
            return Row(ids)
        return Row(ids, [int(position > length // 3) for position in range(length)])

    def _token(self, *names: str, default: int = 0) -> int:
        for name in names:
            value = setting(self.config, name)
            value = value[0] if isinstance(value, list) and value else value
            if isinstance(value, int) and 0 <= value < self.vocabulary:
                return value
        return default


def _word_boxes(rows: int, length: int) -> torch.Tensor:
    """For document models: ten words to a line, on a page that measures 1000 by 1000."""
    place = torch.arange(rows * length).view(rows, length)
    left, top = 50 + place % 10 * 90, 40 + place // 10 % 30 * 30
    return torch.stack([left, top, left + 40 + place % 7 * 6, top + 20], -1)


def _reserved_ids(config: Any) -> set[int]:
    return {
        value
        for _, part in configs(config)
        for name, value in vars(part).items()
        if name.endswith(("_id", "token_index")) and isinstance(value, int)
    }


def _length_limit(traits: Traits, config: Any) -> int | None:
    if "input_ids" not in traits.parameters:
        config = traits.part("decoder")
    limit = setting(config, "max_target_positions", "max_position_embeddings", "max_seq_len")
    for name, table in traits.module.named_modules():
        # RoBERTa and its kin number positions from just after the padding id.
        is_table = name.endswith(".position_embeddings") and isinstance(table, torch.nn.Embedding)
        if is_table and table.padding_idx and table.num_embeddings == limit:
            return int(limit - table.padding_idx - 1)
    return limit if isinstance(limit, int) and limit > 0 else None
