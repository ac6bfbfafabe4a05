"""A dry run's estimates for a job: GPU memory, whether it fits, GPU-hours, storage, and their assumptions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ordray.config.data import Data
from ordray.config.resolved import LocatedConfig, ResolvedConfig, resolve
from ordray.data.options import ReadOptions
from ordray.data.reading import read_pairs
from ordray.errors import UserError
from ordray.models.files.size import ModelSize, size_of
from ordray.outputs.ownership import data_among
from ordray.planning import fitting
from ordray.planning.fitting import Cut, Settings, fit, frozen_models
from ordray.planning.hardware import Hardware, Resources
from ordray.planning.lengths import CHARS_PER_TOKEN, part_tokens, with_training_length
from ordray.planning.nodes import GPUS, GpuNodes, with_supported_precision

_CACHED_BYTES_PER_TOKEN = 8
_FRACTION_OF_PEAK = 0.35
_MINUTES_TO_START = 2


class Volume(NamedTuple):
    pairs: int
    tokens: float
    """Mean token count of a pair: its prompt once, and both responses."""


_DEFAULT_VOLUME = Volume(80_000, 1_000)


@dataclass(frozen=True)
class Cost:
    """The result of a dry run. A figure is None if a model's size is unknown."""

    workers: int
    zero_stage: int
    gpus_a_worker: float
    gpus_a_scoring_actor: float
    gpu_memory_gb: dict[str, float | None]
    fits: bool | None
    """True if the job fits the cluster; None if the nodes, their GPUs' memory or a model's size is unknown."""
    faults: list[str]
    gpu_hours: float | None
    storage_gb: float | None
    assumptions: list[str]


class _Usage(NamedTuple):
    gpu_hours: float | None
    storage_gb: float | None
    assumptions: list[str]


def cost(configs: Sequence[LocatedConfig], trials: int) -> Cost:
    """Estimate what a job needs. `configs` are its distinct settings, among which the `trials` are divided equally."""
    hardware = Hardware.stated(configs[0].cluster) or Hardware(nodes={})
    configs = [with_supported_precision(config, hardware.gpu_nodes) for config in configs]
    tokens = _read_tokens(configs[0].data)
    if tokens is not None:
        configs = with_training_length(configs, tokens)
    frozen = frozen_models(configs)  # those that score but are not trained
    fitted = fit(configs, frozen, hardware.gpu_nodes)  # the workers and GPUs that hold the job in memory
    resolved = [resolve(config, has_gpus=True, sizing=fitted.settings) for config in configs]

    faults = fitted.faults
    if hardware.nodes and not faults:
        faults = _placement_faults(hardware, configs, fitted.settings)
    fits: bool | None = None  # stays None if a size that it depends on is unknown
    if faults:
        fits = False
    elif fitted.is_checked and hardware.nodes:
        fits = True

    models = [*frozen, *map(_trained_model, configs)]
    sizes = {model: size_of(model.name, configs[0].trust_remote_code, model.layers) for model in models}
    known = {model: size for model, size in sizes.items() if size}
    unknown = dict.fromkeys(model.name for model in models if model not in known)
    assumptions = [f"Cannot load the config.json of {name}, so its size is unknown." for name in unknown]
    assumptions += _about_hardware(hardware)
    if unknown:
        usage = _Usage(gpu_hours=None, storage_gb=None, assumptions=[])
    else:
        usage = _estimate_usage(resolved, frozen, known, hardware.gpu_nodes, trials, tokens)

    return Cost(
        workers=max(config.train.workers for config in resolved),
        zero_stage=max(config.train.zero_stage for config in resolved),
        gpus_a_worker=max(config.train.gpus for config in resolved),
        gpus_a_scoring_actor=resolved[0].oracle.gpus,
        gpu_memory_gb={"training": _gigabytes(fitted.training), "scoring": _gigabytes(fitted.scoring)},
        fits=fits,
        faults=faults,
        gpu_hours=usage.gpu_hours,
        storage_gb=usage.storage_gb,
        assumptions=assumptions + usage.assumptions,
    )


def _trained_model(config: LocatedConfig) -> Cut:
    return Cut(config.model.name, config.model.layers)


def _about_hardware(hardware: Hardware) -> list[str]:
    """Say what is not known of the cluster."""
    if not hardware.gpu_nodes or not all(node.gigabytes for node in hardware.gpu_nodes):
        return ["The GPUs' memory is unknown; `auto` assumes an L40S. Set cluster.file=cluster.yaml."]
    if not hardware.nodes:
        return ["A node type does not state its CPU resource, so it is unknown whether the workers fit."]
    return []


def _estimate_usage(
    configs: list[ResolvedConfig],
    frozen: list[Cut],
    sizes: dict[Cut, ModelSize],
    nodes: list[GpuNodes],
    trials: int,
    tokens: np.ndarray | None,
) -> _Usage:
    """Estimate the GPU-hours of scoring with the `frozen` models and of all trials, and the peak storage."""
    volume, volume_note = _estimate_volume(configs[0].data, tokens)
    slowest_peak = min((node.teraflops for node in nodes if node.teraflops), default=GPUS["L40S"].teraflops)
    teraflops = _FRACTION_OF_PEAK * slowest_peak
    runs = [(sizes[_trained_model(config)], config) for config in configs]

    # A forward pass takes 2 FLOPs for each weight and token. `volume.tokens` is the mean for one pair.
    scoring_flops = sum(2 * _non_embedding_weights(sizes[cut]) * volume.pairs * volume.tokens for cut in frozen)
    trial_hours = [_trial_hours(size, config, volume, teraflops) for size, config in runs]
    scoring_hours = scoring_flops / (teraflops * 1e12 * 3600)
    gpu_hours = scoring_hours + trials * sum(trial_hours) / len(trial_hours)

    model_bytes = max(_stored_bytes(size, config, trials) for size, config in runs)
    bytes_per_token = CHARS_PER_TOKEN + _CACHED_BYTES_PER_TOKEN  # as text, and again as a cached token
    data_bytes = bytes_per_token * volume.pairs * volume.tokens
    assumptions = [
        volume_note,
        f"A GPU does {teraflops:.0f} TFLOP/s, {_FRACTION_OF_PEAK:.0%} of its peak, and a trial takes "
        f"{_MINUTES_TO_START} minutes to start and evaluate. Nothing is cached, and no node is lost.",
        "Storage is the peak use: texts, tokens, two checkpoints for every trial, and an export.",
    ]
    return _Usage(round(gpu_hours, 2), round((model_bytes + data_bytes) / 1e9, 2), assumptions)


def _placement_faults(hardware: Hardware, configs: Sequence[LocatedConfig], sizing: Settings) -> list[str]:
    """Return the error that a real run would raise if the nodes can never hold its workers or a scoring actor."""
    resolved = [resolve(config, hardware.has_gpus, sizing=sizing) for config in configs]
    try:
        hardware.require_workers(resolved)
        if frozen_models(configs):
            hardware.require(1, Resources(1, resolved[0].oracle.gpus), "oracle.gpus")
    except UserError as error:
        return [str(error)]
    return []


def _read_tokens(data: Data) -> np.ndarray | None:
    """Return the estimated tokens of each pair's prompt and two responses, or None if the data cannot be read."""
    batches = []
    options = ReadOptions(data_among=data_among)  # do not take ordray's own files in a folder for data
    try:
        pairs = read_pairs(data, keep_texts=lambda texts: batches.append(part_tokens(texts)), options=options)
    except UserError:
        return None
    if not batches:  # ids and votes, with no texts
        return None
    tokens = np.concatenate(batches)
    return tokens[np.linspace(0, len(tokens) - 1, len(pairs)).astype(int)]  # data.max_pairs may keep only some


def _estimate_volume(data: Data, tokens: np.ndarray | None) -> tuple[Volume, str]:
    """Return the data's size and a sentence on how it was estimated. A default stands in for unreadable data."""
    if tokens is None:
        volume = _DEFAULT_VOLUME._replace(pairs=min(_DEFAULT_VOLUME.pairs, data.max_pairs or _DEFAULT_VOLUME.pairs))
        return volume, f"The data cannot be read, so {volume.pairs:,} pairs of {volume.tokens:,} tokens are assumed."
    most_tokens = 2 * (data.max_length or math.inf)  # both sides of a pair are truncated
    volume = Volume(len(tokens), min(float(tokens.sum(axis=1).mean()), most_tokens))
    return volume, f"{volume.pairs:,} pairs of {volume.tokens:,.0f} tokens, at {CHARS_PER_TOKEN} characters a token."


def _non_embedding_weights(size: ModelSize) -> int:
    """Count the weights that cost FLOPs. Embeddings are looked up, not multiplied."""
    return size.weights - size.embeddings


def _trial_hours(size: ModelSize, config: ResolvedConfig, volume: Volume, teraflops: float) -> float:
    """Estimate one trial's GPU-hours, start-up included, on GPUs that sustain `teraflops`."""
    train = config.train
    held_out = sum(part if part >= 1 else part * volume.pairs for part in (config.data.validation, config.data.test))
    pairs = train.epochs * (config.labels.train_size or max(volume.pairs - held_out, 0))
    pairs = min(pairs, train.batch_size * (train.max_steps or pairs))
    flops_per_weight = {"full": 6, "lora": 4, "head": 0}[config.model.tuning] + 2 * train.gradient_checkpointing
    multiplied_weights = _non_embedding_weights(size)
    if config.model.kind == "dpo":  # its output layer
        multiplied_weights += size.embeddings
    flops = flops_per_weight * multiplied_weights * pairs * volume.tokens
    return flops / (teraflops * 1e12 * 3600) + train.workers * train.gpus * _MINUTES_TO_START / 60


def _stored_bytes(size: ModelSize, config: ResolvedConfig, trials: int) -> float:
    """Estimate the peak bytes of two checkpoints for each running trial, and one 16-bit export.

    A checkpoint takes 12 bytes for each trained weight: the weight and Adam's two moments, in fp32.
    """
    at_once = min(trials, config.sweep.concurrency or trials)
    return at_once * 2 * 12 * fitting.trained_weights(size, config) + 2 * fitting.weights(size, config)


def _gigabytes(size: float | None) -> float | None:
    return None if size is None else round(size / 1e9, 3)
