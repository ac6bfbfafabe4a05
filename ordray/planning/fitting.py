"""The fewest GPUs that hold a job, and what to change if none do."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ordray.config import override
from ordray.config.resolved import LocatedConfig, ResolvedConfig, resolve
from ordray.models.size import ModelSize, size_of
from ordray.planning.memory import scoring_bytes, training_bytes
from ordray.planning.nodes import GPUS, GpuNodes

Settings = dict[str, object]

_USABLE = 0.9
"""The rest of a GPU is for CUDA itself and for the allocator's fragments."""
_REMEDIES: list[Settings] = [
    {"train.gradient_checkpointing": True},
    {"train.gradient_checkpointing": True, "train.offload": "optimizer"},
    {"train.gradient_checkpointing": True, "model.tuning": "lora"},
]


@dataclass(frozen=True)
class Fit:
    settings: Settings
    """What `auto` means here, for the keys that depend on size."""
    training: float | None
    """Bytes, over all workers of the largest trial. None if no model's size is known."""
    scoring: float | None
    faults: list[str]
    """What does not fit, each with the settings that would."""
    is_checked: bool
    """The GPUs' memory and every model's size are known."""


def frozen_models(configs: Sequence[LocatedConfig]) -> list[str]:
    """Oracles, DPO's references and the backbones of heads."""
    own = (each.model for each in configs if each.model.kind == "dpo" or each.model.tuning == "head")
    names = [*(each.oracle.model for each in configs), *(model.reference or model.name for model in own)]
    return list(dict.fromkeys(filter(None, names)))


def fit(
    configs: Sequence[LocatedConfig],
    frozen: Sequence[str],
    nodes: list[GpuNodes],
    trains: bool = True,
    together: bool = False,
) -> Fit:
    """`frozen` names the models that score. Where the GPUs' memory is unknown, `auto` takes them for L40S."""
    base, memories = configs[0], [each.gigabytes for each in nodes]
    is_known = bool(nodes) and None not in memories
    room = _USABLE * 1e9 * min(filter(None, memories), default=GPUS["L40S"].gigabytes)
    total = int(sum(each.gpus * each.count for each in nodes)) or 64
    runs = [(config, size_of(config.model.name, base.trust_remote_code)) for config in configs if trains]
    scorers = [size_of(name, base.trust_remote_code) for name in frozen]
    sized = [(config, size) for config, size in runs if size]

    settings = _fewest_workers(sized, room, total) or {}
    resolved = [(resolve(config, True, sizing=settings), size) for config, size in sized]
    faults = [_remedy(sized, config, size, room, total) for config, size in resolved if _is_over(config, size, room)][
        :1
    ]
    needs = [scoring_bytes(size, resolve(base, True)) for size in scorers if size]
    scoring = (sum if together else max)(needs) if needs else None
    if scoring and (gpus := resolve(base, True).oracle.gpus):
        needed, most = math.ceil(scoring / room), max((each.gpus for each in nodes), default=8)
        settings["oracle.gpus"] = needed if is_known else 1
        if needed > most:
            faults.append(
                f"Scoring needs {needed} GPUs on one node, which has at most {most:g}. Add a larger node type."
            )
        elif base.oracle.gpus != "auto" and scoring > gpus * room:
            faults.append(f"Scoring needs {scoring / 1e9:.1f} GB. Set oracle.gpus={needed}.")
    training = max((training_bytes(size, config) * config.train.workers for config, size in resolved), default=None)
    return Fit(settings, training, scoring, faults * is_known, is_known and len(sized) == len(runs) and all(scorers))


def _is_over(config: ResolvedConfig, size: ModelSize, room: float) -> bool:
    return bool(config.train.gpus) and training_bytes(size, config) > config.train.gpus * room


def _fewest_workers(runs: list[tuple[LocatedConfig, ModelSize]], room: float, total: int) -> Settings | None:
    """The fewest workers, up to `total`, that hold every run. It changes only the keys that are `auto`."""

    def layout(workers: int) -> Settings | None:
        plain: Settings = {"train.workers": workers}
        for settings in [plain] if workers == 1 else [plain, plain | {"train.zero_stage": 3}]:
            if not any(_is_over(resolve(config, True, sizing=settings), size, room) for config, size in runs):
                return settings
        return None

    # From two workers on, each one more lowers the memory that a worker needs.
    fewest = bisect.bisect_left(range(total + 1), True, lo=2, key=lambda workers: layout(workers) is not None)
    return layout(1) or (layout(fewest) if fewest <= total else None)


def _remedy(
    runs: list[tuple[LocatedConfig, ModelSize]], config: ResolvedConfig, size: ModelSize, room: float, total: int
) -> str:
    fault = (
        f"Training {config.model.name} needs {training_bytes(size, config) / 1e9:.1f} GB on each of "
        f"{config.train.workers} GPU(s), which have {config.train.gpus * room / 1e9:.1f} GB to give."
    )
    free: Settings = {"train.workers": "auto", "train.zero_stage": "auto", "train.gpus": "auto"}
    for remedy in ({}, *_REMEDIES):
        if found := _fewest_workers([(override(each, free | remedy), size) for each, size in runs], room, total):
            train = resolve(override(runs[0][0], free | remedy), True, sizing=found).train
            found = (
                found
                | {"train.zero_stage": train.zero_stage}
                | ({"train.gpus": 1} if config.train.gpus < 1 else {})
                | remedy
            )
            return f"{fault} This would fit: {' '.join(f'{key}={str(value).lower()}' for key, value in found.items())}"
    return f"{fault} Use larger GPUs, more of them, or a lower data.max_length."
