"""The layouts in which models take sound, most likely first."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from tpucheck_runner.inputs.signals import pictures, sounds
from tpucheck_runner.inputs.traits import Arguments, Source, Traits, setting

RATE = 16_000
# A multiple of the usual codec hops (320, 480, 640, 1920), and about half a second.
SYNTHETIC_SAMPLES = 7_680
FRAMES = 200
SOUND_ARGUMENTS = ("input_features", "input_values", "audio_input_features", "audio_mel")
FRAME_MASKS = ("input_features_mask", "feature_attention_mask", "padding_mask")
BIN_SETTINGS = ("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel")
OTHER_BIN_SETTINGS = ("input_feat_size", "input_dim", "input_size", "feature_size")


def sound_sources(traits: Traits) -> Iterator[Source]:
    name = next((name for name in SOUND_ARGUMENTS if name in traits.parameters), None)
    if name is None:
        return
    config = traits.part("audio", "speech", "encoder")
    extracted = [partial(_extracted, traits, config)] if traits.feature_extractor else []
    yield from [] if traits.synthetic else extracted
    if name == "input_values":
        yield partial(_waveform, traits, config, False)
        yield partial(_waveform, traits, config, True)
    for bins in _bin_counts(traits, config):
        for layout in ("bins first", "time first", "picture"):
            yield partial(_spectrogram, traits, config, name, bins, layout)
    yield from extracted if traits.synthetic else []


def _bin_counts(traits: Traits, config: Any) -> list[int]:
    """What the config says, then what the first layer takes, as some stack several frames."""
    stated = setting(config, *BIN_SETTINGS) or setting(config, *OTHER_BIN_SETTINGS, default=80)
    layers = (
        m for m in traits.module.modules() if isinstance(m, torch.nn.Linear | torch.nn.Conv1d)
    )
    first = [layer.weight.shape[1] for layer in itertools.islice(layers, 1)]
    return list(dict.fromkeys([stated, *first, 128]))


def _samples(traits: Traits, rate: int) -> int:
    return SYNTHETIC_SAMPLES if traits.synthetic else rate


def _extracted(traits: Traits, config: Any, generator: torch.Generator, rows: int) -> Arguments:
    rate = getattr(traits.feature_extractor, "sampling_rate", RATE)
    waves = sounds(generator, rows, _samples(traits, rate), rate)
    made = dict(
        traits.feature_extractor(list(waves.numpy()), sampling_rate=rate, return_tensors="pt")
    )
    if "input_ids" in traits.parameters and "attention_mask" in made:
        # Here `attention_mask` belongs to the text.
        made |= dict.fromkeys(FRAME_MASKS, made.pop("attention_mask"))
    return traits.accepted(made)


def _waveform(
    traits: Traits, config: Any, with_channels: bool, generator: torch.Generator, rows: int
) -> Arguments:
    rate = setting(config, "sampling_rate", default=RATE)
    waves = 4 * sounds(generator, rows, _samples(traits, rate), rate)
    if with_channels:
        waves = waves[:, None].repeat(1, setting(config, "audio_channels", default=1), 1)
    return {"input_values": waves}


def _spectrogram(
    traits: Traits,
    config: Any,
    name: str,
    bins: int,
    layout: str,
    generator: torch.Generator,
    rows: int,
) -> Arguments:
    # Whisper-like encoders halve their frames, and want exactly their table of positions filled.
    frames = 2 * setting(config, "max_source_positions", default=0) or FRAMES
    frames = setting(config, "max_length", default=frames)
    picture = 4 * pictures(generator, rows, 1, frames, bins) - 2
    layouts = {"picture": picture, "time first": picture[:, 0], "bins first": picture[:, 0].mT}
    masks = dict.fromkeys(FRAME_MASKS, torch.ones(rows, frames, dtype=torch.long))
    return traits.accepted({name: layouts[layout].contiguous(), **masks})
