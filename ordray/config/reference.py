"""What the manual and `--help` say of a key, and the keys that stand for TRL's settings."""

import json
import types
import typing
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from ordray.config.schema import Config

FOR_TRL_NAME = {
    "learning_rate": "train.lr",
    "num_train_epochs": "train.epochs",
    "warmup_steps": "train.warmup_ratio, a share of all steps",
    "per_device_train_batch_size": "train.batch_size, the pairs in a step over all workers",
    "gradient_accumulation_steps": "train.batch_size, the pairs in a step; micro-batches are sized to fit",
    "output_dir": "output",
    "model_name_or_path": "model.name",
    "dataset_name": "data.path",
    "train_dataset": "data.path",
    "eval_dataset": "evaluate.sets; data.validation and data.test hold pairs out",
    "eval_steps": "train.evaluations, the number of them",
    "load_best_model_at_end": "train.keep=best",
    "metric_for_best_model": "sweep.metric",
    "save_steps": "train.checkpoint_steps",
    "resume_from_checkpoint": "the same output again, which resumes by itself",
    "report_to": "train.mlflow or train.wandb; TensorBoard is always written",
    "bf16": "train.precision=bf16",
    "torch_compile": "train.compile",
    "deepspeed": "train.workers, train.zero_stage and train.offload",
    "use_peft": "model.tuning=lora",
    "peft_config": "model.tuning=lora",
    "lora_r": "model.lora_rank",
    "lora_target_modules": "model.lora_targets",
    "center_rewards_coefficient": "loss.center",
    "ref_model": "model.reference",
    "loss_type": "loss.name",
}
"""What to use for each of TRL's settings that has another name here."""


class Description(NamedTuple):
    default: str
    """As it is typed on the command line; empty if the key is unset."""
    meaning: str


def describe(key: str) -> Description:
    """Return a dotted key's default and meaning, as the schema has them."""
    section_name, _, name = key.rpartition(".")
    section: BaseModel = Config()
    if section_name:
        section = getattr(section, section_name)
    field = type(section).model_fields[name]

    meaning = " ".join(str(field.description).split())
    choices = [f"`{word}`" for word in _literals(field.annotation)]
    if len(choices) > 1:
        meaning += f" Choices: {', '.join(choices)}."

    default = section.model_dump(mode="json")[name]
    if default in (None, {}, []):
        return Description("", meaning)
    return Description(json.dumps(default).strip('"'), meaning)


def _literals(annotation: Any) -> Iterator[str]:
    """Yield the fixed words that a type allows."""
    if typing.get_origin(annotation) is typing.Literal:
        yield from typing.get_args(annotation)
    elif typing.get_origin(annotation) in (typing.Union, types.UnionType):
        for member in typing.get_args(annotation):
            yield from _literals(member)
