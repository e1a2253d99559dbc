"""Time series: a seasonal signal with a drift, and whatever covariates the config counts."""

from collections.abc import Iterator
from functools import partial

import torch

from tpucheck_runner.inputs.traits import Arguments, Source, Traits, setting

LONGEST_HISTORY = 512


def series_sources(traits: Traits) -> Iterator[Source]:
    if "past_values" in traits.parameters:
        yield partial(_series, traits)


def _series(traits: Traits, generator: torch.Generator, rows: int) -> Arguments:
    config = traits.config
    past = setting(config, "context_length") + max(setting(config, "lags_sequence", default=[0]))
    future = setting(config, "prediction_length", default=0)
    channels = setting(config, "num_input_channels")
    variates = channels or setting(config, "input_size", default=1)
    if channels is None and "past_time_features" not in traits.parameters:
        # Foundation models take a history of any length up to their context.
        past = min(past, LONGEST_HISTORY)
    values = _seasonal(generator, rows, past + future, variates)
    if channels is None and variates == 1:
        values = values[..., 0]
    arguments = {"past_values": values[:, :past].contiguous()}
    if "past_time_features" in traits.parameters:
        arguments |= _covariates(traits, generator, values, past)
    if "freq" in traits.parameters:
        arguments["freq"] = torch.zeros(rows, 1, dtype=torch.long)
        arguments["past_values_padding"] = torch.zeros(rows, past, dtype=torch.long)
    return traits.accepted(arguments)


def _seasonal(generator: torch.Generator, rows: int, steps: int, variates: int) -> torch.Tensor:
    period, phase = torch.rand(2, rows, 1, variates, generator=generator)
    season = torch.sin(torch.arange(steps).view(1, -1, 1) / (1 + 3 * period) + 6 * phase)
    return season + 0.1 * torch.randn(rows, steps, variates, generator=generator).cumsum(1)


def _covariates(
    traits: Traits, generator: torch.Generator, values: torch.Tensor, past: int
) -> Arguments:
    config = traits.config
    rows, steps = values.shape[:2]
    count = config.num_time_features + config.num_dynamic_real_features
    features = _seasonal(generator, rows, steps, count) / 2
    arguments = {
        "past_observed_mask": torch.ones_like(values[:, :past]),
        "past_time_features": features[:, :past].contiguous(),
        "future_time_features": features[:, past:].contiguous(),
        "future_values": values[:, past:].contiguous(),
    }
    if config.num_static_categorical_features:
        columns = [torch.randint(n, (rows,), generator=generator) for n in config.cardinality]
        arguments["static_categorical_features"] = torch.stack(columns, 1)
    if count := config.num_static_real_features:
        arguments["static_real_features"] = torch.randn(rows, count, generator=generator)
    return arguments
