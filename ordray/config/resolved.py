"""Configs whose open values are filled in: first the folders, then the `auto` values that depend on hardware."""

import operator
from collections.abc import Mapping
from typing import Literal

from ordray.config.loading import load_as, override
from ordray.config.schema import Config, Oracle
from ordray.config.training import Model, Train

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

    `auto_precision` is the precision that `auto` has meant in this output folder so far, which a resumed run keeps.
    `sizing` has values that were chosen to fit the models into the GPUs, by dotted key. They win over the rules here.
    """
    sized = _only_for_auto_keys(config, sizing)
    if sized:
        config = override(config, sized)
    train = config.train
    # The oracle is a frozen scoring model. Under oracle.gpus=auto, it stays on the CPU if training does.
    oracle_asks_for_gpus = config.oracle.gpus not in (0, "auto")
    wants_gpus = train.gpus != 0 or oracle_asks_for_gpus
    on_gpus = has_gpus and wants_gpus

    if train.precision != "auto":
        precision = train.precision
    elif auto_precision:
        precision = auto_precision
    else:
        precision = "bf16" if on_gpus else "fp32"

    choices = {
        "train.lr": _auto_lr(config.model),
        "train.workers": 1,
        "train.gpus": int(has_gpus and config.model.tuning != "head"),  # a linear head on cached features needs none
        "train.precision": precision,
        "train.zero_stage": _auto_zero_stage(config, precision),
        "oracle.gpus": int(on_gpus),
    }
    return load_as(ResolvedConfig, config, _only_for_auto_keys(config, choices))


def _only_for_auto_keys(config: Config, choices: Mapping[str, object]) -> dict[str, object]:
    """Return the choices for those dotted keys that the config leaves at `auto`."""
    return {key: choice for key, choice in choices.items() if operator.attrgetter(key)(config) == "auto"}


def _auto_lr(model: Model) -> float:
    if model.tuning == "head":
        return HEAD_LR
    if model.tuning == "lora":
        return 1e-4
    if model.kind == "dpo":
        return 1e-6
    return 1e-5


def _auto_zero_stage(config: Config, precision: Precision) -> int:
    """Return the ZeRO stage that the offload, the workers and the precision call for, whatever the model's size."""
    train = config.train
    if train.offload == "all":
        return 3
    if train.offload == "optimizer" or train.workers not in (1, "auto"):
        return 2
    # In bf16 even one worker uses ZeRO: it keeps bf16 weights, like the frozen models', and an fp32 copy to update.
    if precision == "bf16" and config.model.tuning != "head":
        return 1
    return 0
