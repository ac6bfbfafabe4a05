"""The GPU memory that a job needs, the fewest GPUs that hold it, and what to change if none do."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ordray.config import override
from ordray.config.resolved import LocatedConfig, ResolvedConfig, resolve
from ordray.models.size import LOGIT_ROWS, ModelSize, size_of
from ordray.models.source import DEFAULT_LENGTH
from ordray.planning.nodes import GPUS, GpuNodes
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


def frozen_models(configs: Sequence[LocatedConfig]) -> list[Cut]:
    """Return the models that run but are not trained: oracles, DPO references and heads' backbones."""
    models = (config.model for config in configs if config.model.kind == "dpo" or config.model.tuning == "head")
    frozen = [Cut(config.oracle.model) for config in configs if config.oracle.model]
    frozen += [Cut(model.reference) if model.reference else Cut(model.name, model.layers) for model in models]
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
    base = configs[0]
    memories = [node.gigabytes for node in nodes]
    is_known = bool(nodes) and None not in memories
    gpu_bytes = _USABLE_FRACTION * 1e9 * min(filter(None, memories), default=GPUS["L40S"].gigabytes)
    max_gpus = int(sum(node.gpus * node.count for node in nodes)) or 64
    runs = [
        (config, size_of(config.model.name, base.trust_remote_code, config.model.layers))
        for config in configs
        if trains
    ]
    scorers = [size_of(name, base.trust_remote_code, layers) for name, layers in frozen]
    sized = [(config, size) for config, size in runs if size]

    settings = _fewest_workers(sized, gpu_bytes, max_gpus) or {}
    resolved = [(resolve(config, True, sizing=settings), size) for config, size in sized]
    too_large = [(config, size) for config, size in resolved if _exceeds_memory(config, size, gpu_bytes)]
    faults = [_explain_overflow(sized, config, size, gpu_bytes, max_gpus) for config, size in too_large[:1]]
    needs = [scoring_bytes(size, resolve(base, True)) for size in scorers if size]
    scoring = (sum if together else max)(needs) if needs else None
    if scoring and (gpus := resolve(base, True).oracle.gpus):
        needed = math.ceil(scoring / gpu_bytes)
        per_node = max((node.gpus for node in nodes), default=8)
        settings["oracle.gpus"] = needed if is_known else 1
        if needed > per_node:
            faults.append(
                f"Scoring needs {needed} GPUs on one node, which has at most {per_node:g}. Add a larger node type."
            )
        elif base.oracle.gpus != "auto" and scoring > gpus * gpu_bytes:
            faults.append(f"Scoring needs {scoring / 1e9:.1f} GB. Set oracle.gpus={needed}.")
    training = max((training_bytes(size, config) * config.train.workers for config, size in resolved), default=None)
    is_checked = is_known and len(sized) == len(runs) and all(scorers)
    return Fit(settings, training, scoring, faults if is_known else [], is_checked)


def _exceeds_memory(config: ResolvedConfig, size: ModelSize, gpu_bytes: float) -> bool:
    return bool(config.train.gpus) and training_bytes(size, config) > config.train.gpus * gpu_bytes


def _fewest_workers(runs: list[tuple[LocatedConfig, ModelSize]], gpu_bytes: float, max_gpus: int) -> Settings | None:
    """Return the settings with the fewest workers, up to `max_gpus`, that hold every run, or None if none do.

    The settings take effect only on keys that are `auto`. `gpu_bytes` is the usable memory of one GPU.
    """

    def layout(workers: int) -> Settings | None:
        """Return settings under which every run fits on this many workers, with ZeRO stage 3 only if needed."""
        plain: Settings = {"train.workers": workers}
        for settings in [plain] if workers == 1 else [plain, plain | {"train.zero_stage": 3}]:
            if not any(_exceeds_memory(resolve(run, True, sizing=settings), size, gpu_bytes) for run, size in runs):
                return settings
        return None

    # Bisection is valid from two workers on, where each added worker lowers the memory that a worker needs.
    fewest = bisect.bisect_left(range(max_gpus + 1), True, lo=2, key=lambda workers: layout(workers) is not None)
    return layout(1) or (layout(fewest) if fewest <= max_gpus else None)


def _explain_overflow(
    runs: list[tuple[LocatedConfig, ModelSize]], config: ResolvedConfig, size: ModelSize, gpu_bytes: float, gpus: int
) -> str:
    """Return the message for a `config` that exceeds GPU memory, with the first remedy that makes all `runs` fit."""
    fault = (
        f"Training {config.model.name} needs {training_bytes(size, config) / 1e9:.1f} GB on each of "
        f"{config.train.workers} GPU(s), which have {config.train.gpus * gpu_bytes / 1e9:.1f} GB available."
    )
    automatic: Settings = {"train.workers": "auto", "train.zero_stage": "auto", "train.gpus": "auto"}
    for remedy in ({}, *_REMEDIES):
        changed = [(override(run, automatic | remedy), run_size) for run, run_size in runs]
        if sizing := _fewest_workers(changed, gpu_bytes, max_gpus=gpus):
            train = resolve(changed[0][0], True, sizing=sizing).train
            whole_gpu: Settings = {"train.gpus": 1} if config.train.gpus < 1 else {}
            advice = sizing | {"train.zero_stage": train.zero_stage} | whole_gpu | remedy
            return f"{fault} This would fit: {' '.join(f'{key}={str(value).lower()}' for key, value in advice.items())}"
    return f"{fault} Use larger GPUs, more of them, or a lower data.max_length."


def weights(size: ModelSize, config: ResolvedConfig) -> int:
    """Count the model's parameters, including a DPO policy's untied output layer."""
    return size.weights + (size.output_weights if config.model.kind == "dpo" else 0)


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
    per_token = _ACTIVATIONS_PER_WIDTH * size.linear_widths
    if train.gradient_checkpointing:  # one layer's activations, and every layer's input
        per_token = per_token / size.layers + size.layers * size.hidden
    logit_rows = min(_micro_batch_tokens(config), LOGIT_ROWS) if config.model.kind == "dpo" else 0
    logits = _BYTES_PER_LOGIT * logit_rows * size.vocabulary
    largest_gradient = 4 * size.embeddings if config.model.tuning == "full" else 0
    activations = _micro_batch_tokens(config) * per_token * _bytes_per_value(config)
    return state + activations + logits + largest_gradient + _BUFFER_BYTES


def scoring_bytes(size: ModelSize, config: ResolvedConfig) -> float:
    """Estimate the bytes that one copy of a frozen model needs for scoring, summed over its devices."""
    return _bytes_per_value(config) * (size.weights + _micro_batch_tokens(config) * size.linear_widths / size.layers)


def _bytes_per_value(config: ResolvedConfig) -> int:
    return 2 if config.train.precision == "bf16" else 4


def _micro_batch_tokens(config: ResolvedConfig) -> int:
    """Return the tokens to plan for: a pair of the maximum length, or `train.token_budget` if that is more."""
    pair, budget = 2 * (config.data.max_length or DEFAULT_LENGTH), config.train.token_budget
    return pair if budget == "auto" else max(pair, budget)
