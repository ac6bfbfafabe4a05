"""Configs whose open values are filled in: first the folders, then the `auto` values that depend on hardware."""

from collections.abc import Mapping
from typing import Literal

from ordray.config.loading import flatten, load_as, override
from ordray.config.schema import Config, Oracle, Train

Precision = Literal["fp32", "bf16"]
HEAD_LR = 1e-3


class LocatedConfig(Config):
    """A config whose `output` and `cache` are set, and name the same place in every process."""

    output: str
    cache: str


class ResolvedTrain(Train):
    lr: float
    workers: int
    gpus: float
    zero_stage: int
    precision: Precision


class ResolvedOracle(Oracle):
    gpus: float


class ResolvedConfig(LocatedConfig):
    """A config whose `auto` learning rate, precision and hardware settings are replaced by values.

    Two `auto` numbers remain: the oracle's temperature is fitted to a split, and the token budget is measured.
    """

    train: ResolvedTrain
    oracle: ResolvedOracle


def resolve(
    config: LocatedConfig, has_gpus: bool, auto_precision: Precision | None = None, sizing: Mapping[str, object] = {}
) -> ResolvedConfig:
    """Replace the config's `auto` values with those for a cluster with or without GPUs.

    `auto_precision` is the precision that `auto` has meant in this output folder so far. `sizing` has the values for
    the keys that depend on the sizes of the models and the GPUs.
    """
    current = flatten(config) if sizing else {}
    if sized := {key: value for key, value in sizing.items() if current[key] == "auto"}:
        config = override(config, sized)
    model, train = config.model, config.train
    on_gpus = has_gpus and not (train.gpus == 0 and config.oracle.gpus in (0, "auto"))
    full_lr = 1e-6 if model.kind == "dpo" else 1e-5
    precision = train.precision if train.precision != "auto" else auto_precision or ("bf16" if on_gpus else "fp32")
    # In bf16 even one worker uses ZeRO: it keeps bf16 weights, like the frozen models', and an fp32 copy to update.
    stage = 2 if train.workers not in (1, "auto") else int(precision == "bf16" and model.tuning != "head")
    choices = {
        "train.lr": (train.lr, {"full": full_lr, "lora": 1e-4, "head": HEAD_LR}[model.tuning]),
        "train.workers": (train.workers, 1),
        "train.gpus": (train.gpus, int(has_gpus and model.tuning != "head")),
        "train.precision": (train.precision, precision),
        "train.zero_stage": (train.zero_stage, {"all": 3, "optimizer": 2}.get(train.offload, stage)),
        "oracle.gpus": (config.oracle.gpus, int(on_gpus)),
    }
    return load_as(ResolvedConfig, config, {key: choice for key, (value, choice) in choices.items() if value == "auto"})
