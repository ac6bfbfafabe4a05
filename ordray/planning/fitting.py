"""The GPU memory that a job needs, the fewest GPUs that hold it, and what to change if none do."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ordray.config import override
from ordray.config.resolved import LocatedConfig, ResolvedConfig, resolve
from ordray.data.tokens.cutting import LEAST_TRAINING_LIMIT
from ordray.models.files.size import ModelSize, size_of
from ordray.models.limits import LOGIT_ROWS
from ordray.planning.nodes import GPUS, GpuNodes, with_supported_precision
from ordray.training.memory import state_bytes

Settings = dict[str, object]

_USABLE_FRACTION = 0.9
"""Fraction of a GPU's memory that a job may use. The rest is for CUDA itself and for allocator fragmentation."""
_REMEDIES: list[Settings] = [
    {"train.gradient_checkpointing": True},
    {"train.gradient_checkpointing": True, "train.offload": "optimizer"},
    {"train.gradient_checkpointing": True, "model.tuning": "lora"},
]
# _ACTIVATIONS_PER_WIDTH, _BYTES_PER_LOGIT and _BUFFER_BYTES were fitted to `benchmarks/memory.py`.
_ACTIVATIONS_PER_WIDTH = 1.8
"""Values that a token keeps for the backward pass, divided by the sum of the linear layers' widths."""
_BYTES_PER_LOGIT = 10
_BUFFER_BYTES = 1e8


@dataclass(frozen=True)
class Fit:
    settings: Settings
    """Values to use for `auto` in the keys that depend on the sizes of the models and GPUs."""
    training: float | None
    """Bytes that the largest trial needs, summed over its workers. None if no model's size is known."""
    scoring: float | None
    """Bytes that one scoring process needs. None if no frozen model's size is known."""
    faults: list[str]
    """Messages that each say what does not fit, and which settings would."""
    is_checked: bool
    """True if the GPUs' memory and every model's size are known."""


class Cut(NamedTuple):
    """A model's name, and the most layers that are kept of it."""

    name: str
    layers: int | None = None


Run = tuple[LocatedConfig, ModelSize]
"""A run's config, and the size of the model that it trains."""


def frozen_models(configs: Sequence[LocatedConfig]) -> list[Cut]:
    """Return the models that run but are not trained: oracles, DPO references and heads' backbones."""
    frozen = [Cut(config.oracle.model) for config in configs if config.oracle.model]
    for model in (config.model for config in configs):
        if model.kind != "dpo" and model.tuning != "head":
            continue
        if model.reference:
            frozen.append(Cut(model.reference))
        else:
            frozen.append(Cut(model.name, model.layers))
    return list(dict.fromkeys(frozen))


def fit(
    configs: Sequence[LocatedConfig],
    frozen: Sequence[Cut],
    nodes: list[GpuNodes],
    trains: bool = True,
    together: bool = False,
) -> Fit:
    """Choose the fewest workers and scoring GPUs that hold the job, and report what does not fit.

    `frozen` names the models that score, and `together` says that one process holds all of them at once. Without
    `trains`, only scoring is sized. If the GPUs' memory is unknown, an L40S is assumed and no fault is reported.
    """
    configs = [with_supported_precision(config, nodes) for config in configs]
    base = configs[0]
    gpus = _Gpus.of(nodes)
    trained = configs if trains else []
    trained_sizes = [size_of(run.model.name, base.trust_remote_code, run.model.layers) for run in trained]
    frozen_sizes = [size_of(cut.name, base.trust_remote_code, cut.layers) for cut in frozen]

    training = _fit_training([(run, size) for run, size in zip(trained, trained_sizes, strict=True) if size], gpus)
    scoring = _fit_scoring(base, [size for size in frozen_sizes if size], gpus, together)
    return Fit(
        settings=training.settings | scoring.settings,
        training=training.needed_bytes,
        scoring=scoring.needed_bytes,
        faults=training.faults + scoring.faults if gpus.is_memory_known else [],
        is_checked=gpus.is_memory_known and all(trained_sizes) and all(frozen_sizes),
    )


@dataclass(frozen=True)
class _Gpus:
    """What a cluster's GPUs offer. Where that is unknown, it is eight nodes of eight L40S."""

    usable_bytes: float
    """Of the smallest GPU."""
    count: int
    most_on_a_node: float
    is_memory_known: bool

    @classmethod
    def of(cls, nodes: list[GpuNodes]) -> "_Gpus":
        memories = [node.gigabytes for node in nodes]
        return cls(
            usable_bytes=_USABLE_FRACTION * 1e9 * min(filter(None, memories), default=GPUS["L40S"].gigabytes),
            count=int(sum(node.gpus * node.count for node in nodes)) or 64,
            most_on_a_node=max((node.gpus for node in nodes), default=8),
            is_memory_known=bool(nodes) and None not in memories,
        )


class _Part(NamedTuple):
    """How training fits, or how scoring does."""

    settings: Settings
    needed_bytes: float | None
    faults: list[str]


def _fit_training(runs: list[Run], gpus: _Gpus) -> _Part:
    """Choose the workers and ZeRO stage for all runs, and explain the first run that does not fit even so."""
    settings = _fewest_workers(runs, gpus.usable_bytes, gpus.count) or {}
    resolved = [(resolve(config, has_gpus=True, sizing=settings), size) for config, size in runs]
    needed = max((training_bytes(size, config) * config.train.workers for config, size in resolved), default=None)
    for config, size in resolved:
        if _exceeds_memory(config, size, gpus.usable_bytes):
            return _Part(settings, needed, [_explain_overflow(runs, config, size, gpus.usable_bytes, gpus.count)])
    return _Part(settings, needed, faults=[])


def _fit_scoring(config: LocatedConfig, sizes: list[ModelSize], gpus: _Gpus, together: bool) -> _Part:
    """Return the `oracle.gpus` that one scoring process needs, its bytes, and messages on what does not fit.

    The process holds one of the models at a time or, if `together`, all at once.
    """
    if not sizes:
        return _Part({}, needed_bytes=None, faults=[])
    resolved = resolve(config, has_gpus=True)
    by_model = [scoring_bytes(size, resolved) for size in sizes]
    needed = sum(by_model) if together else max(by_model)
    if resolved.oracle.gpus == 0:  # scoring runs on CPUs
        return _Part({}, needed, faults=[])

    needed_gpus = math.ceil(needed / gpus.usable_bytes)
    faults = []
    if needed_gpus > gpus.most_on_a_node:
        faults.append(
            f"Scoring needs {needed_gpus} GPUs on one node, which has at most {gpus.most_on_a_node:g}. "
            "Add a larger node type."
        )
    elif config.oracle.gpus != "auto" and needed > resolved.oracle.gpus * gpus.usable_bytes:
        faults.append(f"Scoring needs {needed / 1e9:.1f} GB. Set oracle.gpus={needed_gpus}.")
    return _Part({"oracle.gpus": needed_gpus if gpus.is_memory_known else 1}, needed, faults)


def _exceeds_memory(config: ResolvedConfig, size: ModelSize, gpu_bytes: float) -> bool:
    return bool(config.train.gpus) and training_bytes(size, config) > config.train.gpus * gpu_bytes


def _fewest_workers(runs: list[Run], gpu_bytes: float, max_gpus: int) -> Settings | None:
    """Return the settings with the fewest workers, up to `max_gpus`, that hold every run, or None if none do.

    The settings take effect only on keys that are `auto`. `gpu_bytes` is the usable memory of one GPU.
    """

    def fits(settings: Settings) -> bool:
        resolved = ((resolve(run, has_gpus=True, sizing=settings), size) for run, size in runs)
        return not any(_exceeds_memory(config, size, gpu_bytes) for config, size in resolved)

    def fitting_settings(workers: int) -> Settings | None:
        """Return settings under which every run fits on this many workers, with ZeRO stage 3 only if needed."""
        plain: Settings = {"train.workers": workers}
        return next(filter(fits, [plain, plain | {"train.zero_stage": 3}]), None)

    if fits({"train.workers": 1}):
        return {"train.workers": 1}
    # Bisection is valid from two workers on, where each added worker lowers the memory that a worker needs.
    counts = range(max_gpus + 1)
    fewest = bisect.bisect_left(counts, True, lo=2, key=lambda workers: fitting_settings(workers) is not None)
    if fewest > max_gpus:
        return None
    return fitting_settings(fewest)


def _explain_overflow(runs: list[Run], config: ResolvedConfig, size: ModelSize, gpu_bytes: float, gpus: int) -> str:
    """Return the message for a `config` that exceeds GPU memory, with the first remedy that makes all `runs` fit."""
    fault = (
        f"Training {config.model.name} needs {training_bytes(size, config) / 1e9:.1f} GB on each of "
        f"{config.train.workers} GPU(s), which have {config.train.gpus * gpu_bytes / 1e9:.1f} GB available."
    )
    automatic: Settings = {"train.workers": "auto", "train.zero_stage": "auto", "train.gpus": "auto"}
    for remedy in ({}, *_REMEDIES):  # first see if `automatic` alone is enough
        changed = [(override(run, automatic | remedy), run_size) for run, run_size in runs]
        sizing = _fewest_workers(changed, gpu_bytes, max_gpus=gpus)
        if sizing is None:
            continue
        first_run, _ = changed[0]
        zero_stage = resolve(first_run, has_gpus=True, sizing=sizing).train.zero_stage
        advice = sizing | {"train.zero_stage": zero_stage}  # always named, since the config may state another
        if config.train.gpus < 1:  # the remedy was sized for whole GPUs, so the config's fraction of one must go
            advice["train.gpus"] = 1
        overrides = " ".join(f"{key}={str(value).lower()}" for key, value in (advice | remedy).items())
        return f"{fault} This would fit: {overrides}"
    return f"{fault} Use larger GPUs, more of them, or a lower data.max_length."


def weights(size: ModelSize, config: ResolvedConfig) -> int:
    """Count the model's parameters, including a DPO policy's untied output layer."""
    if config.model.kind == "dpo":
        return size.weights + size.output_weights
    return size.weights


def trained_weights(size: ModelSize, config: ResolvedConfig) -> int:
    """Count the parameters that receive gradients under `model.tuning`."""
    lora = config.model.lora_rank * size.linear_widths
    return {"full": weights(size, config), "lora": lora, "head": size.hidden}[config.model.tuning]


def training_bytes(size: ModelSize, config: ResolvedConfig) -> float:
    """Estimate the bytes that training needs on each worker's device. A head on cached features counts as 0."""
    if config.model.tuning == "head":
        return 0.0
    train = config.train
    state = state_bytes(train, weights(size, config), trained_weights(size, config)).device
    # The activations that are kept for each token grow with the summed widths of the model's linear layers.
    per_token = _ACTIVATIONS_PER_WIDTH * size.linear_widths
    if train.gradient_checkpointing:  # one layer's activations, and every layer's input
        per_token = per_token / size.layers + size.layers * size.hidden
    tokens = _micro_batch_tokens(config)
    total = state + tokens * per_token * _bytes_per_value(config) + _BUFFER_BYTES
    if config.model.kind == "dpo":  # logits, which are computed for LOGIT_ROWS tokens at a time
        total += _BYTES_PER_LOGIT * min(tokens, LOGIT_ROWS) * size.vocabulary
    if config.model.tuning == "full":  # the embedding's gradient, on its way into the fp32 sum
        total += 4 * size.embeddings
    return total


def scoring_bytes(size: ModelSize, config: ResolvedConfig) -> float:
    """Estimate the bytes that one copy of a frozen model needs for scoring, summed over its devices."""
    return _bytes_per_value(config) * (size.weights + _micro_batch_tokens(config) * size.linear_widths / size.layers)


def _bytes_per_value(config: ResolvedConfig) -> int:
    return 2 if config.train.precision == "bf16" else 4


def _micro_batch_tokens(config: ResolvedConfig) -> int:
    """Return the tokens to plan for: a pair of the maximum length, or `train.token_budget` if that is more."""
    pair = 2 * (config.data.max_length or LEAST_TRAINING_LIMIT)
    if config.train.token_budget == "auto":
        return pair
    return max(pair, config.train.token_budget)
