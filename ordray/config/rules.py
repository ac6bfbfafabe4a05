"""Checks for settings that are each valid but cannot apply together."""

from ordray.config.schema import Config
from ordray.errors import UserError

THREE_LEVELS = ("3-level", [0.0, 0.5, 1.0])


def check_labels(config: Config) -> None:
    """Raise UserError if the `labels` settings contradict each other."""
    labels = config.labels
    if labels.tied_ratio is not None:
        if labels.scale not in ("soft", *THREE_LEVELS) or labels.draws > 1:
            raise UserError("labels.tied_ratio needs three levels. Leave labels.scale and labels.draws unset.")
        if labels.drop_ties and labels.tied_ratio > 0:
            raise UserError("labels.drop_ties leaves no ties for labels.tied_ratio. Set only one of them.")
    if labels.resample and (labels.drop_ties or labels.tied_ratio is not None):
        raise UserError(
            "labels.resample changes which pairs are ties in each epoch, so it cannot go with labels.drop_ties or "
            "labels.tied_ratio. Set only one of them."
        )
    if labels.rounding == "nearest" and (labels.draws > 1 or labels.resample):
        raise UserError("labels.draws and labels.resample need labels.rounding=sample: the nearest level never varies.")


def check_generations(config: Config, is_policy: bool) -> None:
    """Raise UserError if a win rate is only half configured, or is requested for a model that is not a policy."""
    if bool(config.evaluate.generations) != bool(config.evaluate.oracle):
        raise UserError("A win rate needs both evaluate.generations and evaluate.oracle. Set both, or neither.")
    if config.evaluate.generations and not is_policy:
        raise UserError("evaluate.generations is for a DPO policy, and a reward model writes no answers. Unset it.")


def check_training(config: Config) -> None:
    """Raise UserError if the settings of a training run contradict each other."""
    check_labels(config)
    check_generations(config, is_policy=config.model.kind == "dpo")
    model = config.model
    train = config.train
    if model.kind == "dpo" and model.tuning == "head":
        raise UserError("A DPO policy has no head to tune. Set model.tuning to full or lora.")
    if model.kind != "dpo" and model.reference:
        raise UserError("model.reference is used by DPO only. Set model.kind=dpo, or leave it unset.")
    has_dpo_loss = config.loss.is_by_token or config.loss.sft_weight > 0
    if model.kind != "dpo" and has_dpo_loss:
        raise UserError("loss.name=ipo, loss.length_normalize and loss.sft_weight are for DPO. Set model.kind=dpo.")
    needs_curve = train.keep == "best" or train.patience is not None
    if needs_curve and not train.evaluations:
        raise UserError("train.keep=best and train.patience need a learning curve. Raise train.evaluations.")
    if train.offload == "all" and train.zero_stage not in ("auto", 3):
        raise UserError("train.offload=all needs train.zero_stage=3.")
    if train.offload != "none" and train.zero_stage == 0:
        raise UserError("train.offload needs ZeRO. Set train.zero_stage to 1, 2 or 3.")
    has_several_workers = train.workers not in (1, "auto")
    has_part_of_a_gpu = train.gpus not in ("auto", 0, 1)
    if has_several_workers and has_part_of_a_gpu:
        raise UserError("The workers of one run cannot share a GPU. Set train.gpus=1, or train.workers=1.")
