"""Making a saved model's settings fit for others: free of this machine's paths, and right in transformers 4 too."""

import os
from pathlib import Path
from typing import Any

from ordray.models.files.places import CONFIG, TOKENIZER_CONFIG
from ordray.models.files.stored import editing_json

_PATH_KEYS = ("path", "file", "dir", "folder")
_LAYERED_ROPE = {
    "gemma3_text": {"full_attention": "rope_theta", "sliding_attention": "rope_local_base_freq"},
    "modernbert": {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"},
    "olmo3": {"full_attention": "rope_theta"},
}
"""For families whose kinds of layer each have their own rotary embedding, version 4's name for each one's base."""


def make_portable(folder: Path) -> None:
    """Rewrite the config files that transformers saved in `folder`."""
    for path in folder.glob("*config.json"):
        with editing_json(path) as settings:
            _remove_paths(settings)
            if path.name == CONFIG:
                _add_version_4_keys(settings)
            elif path.name == TOKENIZER_CONFIG:
                _use_version_4_names(settings)


def _remove_paths(settings: dict[str, Any]) -> None:
    """Delete the records of where a model was loaded from, also those that it inherited from other machines."""
    for key, value in list(settings.items()):
        if isinstance(value, dict):
            _remove_paths(value)
        elif isinstance(value, str) and key.endswith(_PATH_KEYS) and os.path.isabs(value):
            del settings[key]


def _add_version_4_keys(config: dict[str, Any]) -> None:
    """Repeat settings under their earlier keys. Version 4 ignores today's, and would take defaults in silence."""
    if isinstance(config.get("text_config"), dict):
        _add_version_4_keys(config["text_config"])
    if config.get("dtype"):
        config["torch_dtype"] = config["dtype"]
    if "_sliding_window_pattern" in config:
        config["sliding_window_pattern"] = config["_sliding_window_pattern"]

    rope = config.get("rope_parameters") or {}
    if "rope_theta" in rope:
        config["rope_theta"] = rope["rope_theta"]
        if "partial_rotary_factor" in rope:
            config["partial_rotary_factor"] = rope["partial_rotary_factor"]
        if config["model_type"] == "gpt_neox":
            config["rotary_emb_base"] = rope["rope_theta"]
            config["rotary_pct"] = rope["partial_rotary_factor"]
        _add_rope_scaling(config, rope)
    elif config.get("model_type") in _LAYERED_ROPE:
        for kind, key in _LAYERED_ROPE[config["model_type"]].items():
            config[key] = rope[kind]["rope_theta"]
        _add_rope_scaling(config, rope["full_attention"])


def _add_rope_scaling(config: dict[str, Any], rope: dict[str, Any]) -> None:
    if rope.get("rope_type", "default") == "default":
        return
    scaling = {key: value for key, value in rope.items() if key not in ("rope_theta", "partial_rotary_factor")}
    original_length = scaling.get("original_max_position_embeddings")
    if rope["rope_type"] == "yarn" and original_length == config["max_position_embeddings"]:
        del scaling["original_max_position_embeddings"]  # the default, from which version 4 would derive a factor of 1
    if config["model_type"] == "phi3":  # version 4 refuses any other keys
        scaling = {"type": "longrope", "short_factor": rope["short_factor"], "long_factor": rope["long_factor"]}
    config["rope_scaling"] = scaling


def _use_version_4_names(tokenizer: dict[str, Any]) -> None:
    """Replace the names on which version 4 fails by those that both versions read."""
    if tokenizer.get("tokenizer_class") == "TokenizersBackend":
        tokenizer["tokenizer_class"] = "PreTrainedTokenizerFast"
        tokenizer.setdefault("model_input_names", ["input_ids", "attention_mask"])
    if isinstance(tokenizer.get("extra_special_tokens"), list):
        tokenizer["additional_special_tokens"] = tokenizer.pop("extra_special_tokens")
