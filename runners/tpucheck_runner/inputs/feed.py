"""Composing a transformers model's batch from its modalities."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from tpucheck_runner.core.subject import Batch, InputRequest, ProblemError
from tpucheck_runner.inputs import placeholders
from tpucheck_runner.inputs.audio import sound_sources
from tpucheck_runner.inputs.declared import declared_tensor
from tpucheck_runner.inputs.dry_call import try_call, undisturbed
from tpucheck_runner.inputs.masks import padding_masks
from tpucheck_runner.inputs.placeholders import Medium
from tpucheck_runner.inputs.problems import describe, tried
from tpucheck_runner.inputs.series import series_sources
from tpucheck_runner.inputs.targets import targets
from tpucheck_runner.inputs.text import Row, Text
from tpucheck_runner.inputs.traits import DEFAULT_LENGTH, DEFAULT_ROWS, Arguments, Traits
from tpucheck_runner.inputs.vision import picture_sources

SELF_DECODING_TASKS = {"SEQUENCE_CLASSIFICATION", "QUESTION_ANSWERING"}
SOURCES = {"image": picture_sources, "audio": sound_sources, "time-series": series_sources}


@dataclass(frozen=True)
class Feed:
    traits: Traits
    text: Text
    media: tuple[Medium, ...]
    has_loss: bool = True
    rows: int = DEFAULT_ROWS

    @property
    def reads_text(self) -> bool:
        return "input_ids" in self.traits.parameters

    @property
    def has_decoder(self) -> bool:
        traits = self.traits
        # Classifiers make their decoder's input from the text, and want the two equally long.
        if "decoder_input_ids" not in traits.parameters or traits.tasks & SELF_DECODING_TASKS:
            return False
        return bool(traits.config.is_encoder_decoder or "IMAGE_TEXT_TO_TEXT" not in traits.tasks)

    @property
    def modality(self) -> str:
        kinds = [medium.kind for medium in self.media] + ["text"] * self.reads_text
        return "-".join(kinds) or "custom"

    @property
    def unfed(self) -> list[str]:
        fed = {medium.kind for medium in self.media}
        return [
            kind for kind, find in SOURCES.items() if kind not in fed and any(find(self.traits))
        ]

    def make_batch(self, request: InputRequest) -> Batch:
        generator = torch.Generator().manual_seed(request.seed)
        count = request.batch or self.rows
        length = request.length or min(DEFAULT_LENGTH, self.text.limit or DEFAULT_LENGTH)
        rows = self.text.rows(generator, count, length) if self.reads_text else []
        return self._assemble(generator, rows, count, length)

    def batch_from_texts(self, texts: list[tuple[str, str | None]], request: InputRequest) -> Batch:
        rows = [self.text.encode(first, second, request.length) for first, second in texts]
        for number, row in enumerate(rows, 1):
            if not row.ids:
                raise ProblemError("inputs", f"text {number} has no tokens")
            self.text.check_length(len(row.ids), f"text {number}")
        length = request.length or max(len(row.ids) for row in rows)
        return self._assemble(torch.Generator().manual_seed(request.seed), rows, len(rows), length)

    def _assemble(
        self, generator: torch.Generator, rows: list[Row], count: int, length: int
    ) -> Batch:
        kwargs: Arguments = {}
        for medium in self.media:
            kwargs |= medium.source(generator, count)
        if rows:
            kwargs |= self.text.padded([placeholders.insert(r, self.media) for r in rows], length)
            self.text.check_length(kwargs["input_ids"].shape[1])
            kwargs |= placeholders.token_kinds(self.traits, kwargs["input_ids"])
        if self.has_decoder:
            # Shorter than the encoder's text, whose padding mask must not fit the decoder's output.
            steps = max(1, length // 2) if rows else length
            ids = self.text.decoder_ids(generator, count, steps)
            kwargs["decoder_input_ids"] = ids[:, :-1].contiguous()
        sizes = {"batch": count, "length": length}
        for name, spec in self.traits.declared.items():
            if spec is not None:
                kwargs[name] = declared_tensor(spec, self.traits.config, sizes, generator)
        labels: Arguments = {}
        if self.has_loss and self.has_decoder and self.traits.module.can_generate():
            labels = {"labels": ids[:, 1:].contiguous()}
        elif self.has_loss:
            labels = targets(self.traits, generator, count, kwargs)
        masks = padding_masks(kwargs) if rows else []
        return Batch(kwargs=kwargs, padding_masks=masks, targets=self.traits.accepted(labels))


def working_feed(traits: Traits) -> Feed:
    """The feed with the most modalities that the model accepts. Some take only one row."""
    text = Text(traits)
    errors: list[Exception] = []
    for rows, media in itertools.product((DEFAULT_ROWS, 1), _combinations(traits)):
        with tried(errors):
            with undisturbed(traits.module):
                counted = tuple(placeholders.with_placeholders(traits, m) for m in media)
            return _proven(Feed(traits, text, counted, rows=rows))
    cause = describe(errors[0])
    raise ProblemError("inputs", f"no derived inputs fit the model: {cause}") from errors[0]


def untried_feed(traits: Traits) -> Feed:
    """For a model that cannot run. Media that need placeholders counted are left out."""
    media = next(_combinations(traits))
    plain = tuple(m for m in media if placeholders.placeholder_id(traits, m.kind) is None)
    return Feed(traits, Text(traits), plain)


def _combinations(traits: Traits) -> Iterator[tuple[Medium, ...]]:
    choices = [[*(Medium(kind, s) for s in find(traits)), None] for kind, find in SOURCES.items()]
    combinations = [tuple(filter(None, choice)) for choice in itertools.product(*choices)]
    return iter(sorted(combinations, key=len, reverse=True))


def _proven(feed: Feed) -> Feed:
    # A full-size picture or sound is slow, and without text no layout depends on the rows.
    one_row = not (feed.traits.synthetic or feed.reads_text)
    batch = feed.make_batch(InputRequest(batch=1 if one_row else None))
    if batch.targets and _gives_loss(feed.traits.module, batch):
        return feed
    try_call(feed.traits.module, batch)
    return replace(feed, has_loss=False)


def _gives_loss(module: torch.nn.Module, batch: Batch) -> bool:
    try:
        loss = try_call(module, batch, with_targets=True)["loss"]
    except Exception:
        # Whether the labels or the inputs are at fault shows in the call without labels.
        return False
    return loss.numel() == 1 and bool(loss.isfinite())
