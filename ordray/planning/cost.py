"""A job's plan: its memory, whether that fits, and its GPU-hours and storage with what they assume."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from ordray.config.data import Data
from ordray.config.resolved import LocatedConfig, ResolvedConfig, resolve
from ordray.errors import UserError
from ordray.models.size import ModelSize, size_of
from ordray.models.source import DEFAULT_LENGTH
from ordray.pairs.ingest.reading import ReadOptions, read_pairs
from ordray.planning import memory
from ordray.planning.fitting import Settings, fit, frozen_models
from ordray.planning.hardware import Hardware, Resources
from ordray.planning.nodes import GPUS
from ordray.runs.ownership import data_among

_CHARACTERS_A_TOKEN = 4
_OF_PEAK = 0.35
_MINUTES_TO_START = 2


class Volume(NamedTuple):
    pairs: int
    tokens: float
    """In a pair: its prompt once, and both responses."""


_ASSUMED = Volume(80_000, 1_000)


class Cost(TypedDict):
    workers: int
    zero_stage: int
    gpus_a_worker: float
    gpus_a_scoring_actor: float
    gpu_memory_gb: dict[str, float | None]
    fits: bool | None
    """None if the nodes, their GPUs' memory or a model's size is unknown."""
    faults: list[str]
    gpu_hours: float | None
    storage_gb: float | None
    assumptions: list[str]


def cost(configs: Sequence[LocatedConfig], trials: int) -> Cost:
    """`configs` are the distinct settings, which share the `trials` equally."""
    base, frozen = configs[0], frozen_models(configs)
    hardware = Hardware.stated(base.cluster)
    nodes = hardware.gpu_nodes if hardware else []
    found = fit(configs, frozen, nodes)
    resolved = [resolve(config, has_gpus=True, sizing=found.settings) for config in configs]
    faults = found.faults or (
        _placement_faults(hardware, configs, found.settings) if hardware and hardware.nodes else []
    )
    sizes = {name: size_of(name, base.trust_remote_code) for name in (*frozen, *(each.model.name for each in configs))}
    known = {name: size for name, size in sizes.items() if size}
    assumptions = [f"The config.json of {name} cannot be had, so its size is unknown." for name in sizes.keys() - known]
    if not nodes or not all(each.gigabytes for each in nodes):
        assumptions.append("The GPUs' memory is unknown; `auto` takes them for L40S. Set cluster.file=cluster.yaml.")
    elif hardware and not hardware.nodes:
        assumptions.append("A node type does not state its CPU resource, so whether the workers find room is unknown.")
    hours = stored = None
    if len(known) == len(sizes):
        volume, on_volume = _volume(base.data)
        rate = _OF_PEAK * min(filter(None, (each.teraflops for each in nodes)), default=GPUS["L40S"].teraflops)
        scoring = sum(2 * _active(known[name]) * volume.pairs * volume.tokens for name in frozen) / (rate * 1e12 * 3600)
        each = [_trial_hours(known[config.model.name], config, volume, rate) for config in resolved]
        hours = round(scoring + trials * sum(each) / len(each), 2)
        kept = max(_stored(known[config.model.name], config, trials) for config in resolved)
        stored = round((kept + (_CHARACTERS_A_TOKEN + 8) * volume.pairs * volume.tokens) / 1e9, 2)
        assumptions += [
            on_volume,
            f"A GPU does {rate:.0f} TFLOP/s, {_OF_PEAK:.0%} of its peak, and a trial takes {_MINUTES_TO_START} minutes "
            "to start and evaluate. Nothing is cached, and no node is lost.",
            "Storage is the most at once: texts, tokens, two checkpoints for every trial, and an export.",
        ]
    return {
        "workers": max(config.train.workers for config in resolved),
        "zero_stage": max(config.train.zero_stage for config in resolved),
        "gpus_a_worker": max(config.train.gpus for config in resolved),
        "gpus_a_scoring_actor": resolved[0].oracle.gpus,
        "gpu_memory_gb": {"training": _gigabytes(found.training), "scoring": _gigabytes(found.scoring)},
        "fits": False if faults else (found.is_checked and bool(hardware and hardware.nodes)) or None,
        "faults": faults,
        "gpu_hours": hours,
        "storage_gb": stored,
        "assumptions": assumptions,
    }


def _placement_faults(hardware: Hardware, configs: Sequence[LocatedConfig], sizing: Settings) -> list[str]:
    """What a real run would say if these nodes can never hold its workers or a scoring actor."""
    resolved = [resolve(config, hardware.has_gpus, sizing=sizing) for config in configs]
    try:
        hardware.require_workers(resolved)
        if frozen_models(configs):
            hardware.require(1, Resources(1, resolved[0].oracle.gpus), "oracle.gpus")
    except UserError as error:
        return [str(error)]
    return []


def _volume(data: Data) -> tuple[Volume, str]:
    listed = characters = 0

    def count(texts: pa.Table) -> None:
        nonlocal listed, characters
        contents = (pc.struct_field(pc.list_flatten(part), "content") for part in texts.columns[1:])
        listed, characters = (
            listed + len(texts),
            characters + sum(pc.sum(pc.utf8_length(each)).as_py() or 0 for each in contents),
        )

    with contextlib.suppress(UserError):
        pairs = len(read_pairs(data, count, ReadOptions(data_among)))
        tokens = min(characters / max(listed, 1) / _CHARACTERS_A_TOKEN, 2 * (data.max_length or DEFAULT_LENGTH))
        return Volume(
            pairs, tokens
        ), f"{pairs:,} pairs of {tokens:,.0f} tokens, at {_CHARACTERS_A_TOKEN} characters a token."
    volume = _ASSUMED._replace(pairs=min(_ASSUMED.pairs, data.max_pairs or _ASSUMED.pairs))
    return volume, f"The data cannot be read, so {volume.pairs:,} pairs of {volume.tokens:,} tokens are assumed."


def _active(size: ModelSize) -> int:
    """Embeddings are looked up, not multiplied."""
    return size.weights - size.embeddings


def _trial_hours(size: ModelSize, config: ResolvedConfig, volume: Volume, teraflops: float) -> float:
    train = config.train
    held_out = sum(part if part >= 1 else part * volume.pairs for part in (config.data.validation, config.data.test))
    pairs = train.epochs * (config.labels.train_size or max(volume.pairs - held_out, 0))
    pairs = min(pairs, train.batch_size * (train.max_steps or pairs))
    passes = {"full": 6, "lora": 4, "head": 0}[config.model.tuning] + 2 * train.gradient_checkpointing
    flops = passes * (_active(size) + size.embeddings * (config.model.kind == "dpo")) * pairs * volume.tokens
    return flops / (teraflops * 1e12 * 3600) + train.workers * train.gpus * _MINUTES_TO_START / 60


def _stored(size: ModelSize, config: ResolvedConfig, trials: int) -> float:
    at_once = min(trials, config.sweep.concurrency or trials)
    return at_once * 2 * 12 * memory.trained_weights(size, config) + 2 * memory.weights(size, config)


def _gigabytes(size: float | None) -> float | None:
    return None if size is None else round(size / 1e9, 3)
