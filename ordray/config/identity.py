"""What makes two configs the same work, and the name of that work's folder."""

from typing import Any

from ordray import chance
from ordray.config.loading import flatten
from ordray.config.schema import Config
from ordray.errors import redact

_MACHINERY = (
    *("output", "cache", "oracle.actors", "oracle.gpus"),
    *("cluster.address", "cluster.dashboard", "cluster.can_add", "cluster.retries"),
    *("train.workers", "train.gpus", "train.zero_stage", "train.offload", "train.token_budget"),
    *("train.gradient_checkpointing", "train.checkpoint_steps"),
    *("sweep.launcher", "sweep.concurrency", "sweep.mlflow", "sweep.wandb"),
)
"""Keys that say where and on what the work runs, and change no result."""

_MAY_DIFFER = (*_MACHINERY, "sweep.seeds", "sweep.arms", "data.path", "data.votes")  # the data has a fingerprint

_FIRST_RELEASE = {
    "": "seed trust_remote_code",
    "data": "path hub_split hub_config sheet encoding columns rater_columns votes vote_columns vote_sheet label_map "
    "bad_rows max_pairs max_length validation test split_seed",
    "oracle": "model temperature",
    "labels": "source scale rounding draws resample aggregate prior exclude_raters drop_ties tied_ratio train_size",
    "model": "name kind tuning reference lora_rank lora_alpha lora_targets",
    "loss": "name margin beta tie_threshold",
    "train": "lr warmup_ratio weight_decay max_grad_norm batch_size epochs max_steps batching precision evaluations",
    "evaluate": "against sets",
    "sweep": "space search samples metric early_stopping",
}
"""The keys that are in a folder's name even at their defaults. Never add to them: that renames every folder."""


def identity(config: Config) -> dict[str, str]:
    """The settings that decide the results."""
    return _as_text(flatten(config))


def folder_name(config: Config, command: str) -> str:
    """The same in every release, since a later key counts only where it is set."""
    defaults = flatten(type(config)())

    def counts(key: str, value: Any) -> bool:
        section, _, name = key.rpartition(".")
        return name in _FIRST_RELEASE.get(section, "").split() or value != defaults[key]

    settings = {key: value for key, value in flatten(config).items() if counts(key, value)}
    settings["evaluate.sets"] = {
        name: {key: value for key, value in data.items() if counts(f"data.{key}", value)}
        for name, data in settings["evaluate.sets"].items()
    }
    return f"{command}-{chance.digest(_as_text(settings), config.data.path, config.data.votes)[:8]}"


def _as_text(settings: dict[str, Any]) -> dict[str, str]:
    return {key: redact(str(value)) for key, value in settings.items() if key not in _MAY_DIFFER}
