"""What a transformers config says about a model's architecture, and cutting the config to fewer layers."""

from typing import Any

_UNLIMITED = 1 << 30
_ROBERTAS = ("roberta", "camembert", "data2vec-text", "esm", "ibert", "longformer", "luke", "mpnet", "xmod")


def is_causal(config: Any) -> bool:
    """Return whether the model is a decoder, not an encoder."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    return config.model_type not in (*MODEL_FOR_MASKED_LM_MAPPING_NAMES, "xlnet")


def is_one_output_classifier(config: Any) -> bool:
    """Return whether the model was saved as a sequence classifier with one output, as reward models are."""
    class_names = config.architectures or ()
    return any(name.endswith("ForSequenceClassification") for name in class_names) and config.num_labels == 1


def longest_sequence(config: Any, tokenizer: Any) -> int:
    """Return the most tokens that the model can read. An encoder is also held to its tokenizer's limit."""
    positions = _max_positions(config.get_text_config())
    if is_causal(config):
        return int(positions)
    return int(min(positions, tokenizer.model_max_length))


def _max_positions(config: Any) -> int:
    positions = getattr(config, "max_position_embeddings", None) or 0
    if positions <= 0:  # XLNet has -1, for no limit
        return _UNLIMITED
    if any(family in config.model_type for family in _ROBERTAS):  # these count positions from the pad id
        return positions - (config.pad_token_id or 0) - 1
    return positions


def keep_first_layers(config: Any, layers: int | None) -> Any:
    """Cut a transformers config, with its lists of settings for each layer, to at most `layers` layers. Returns it."""
    text_config = config.get_text_config()
    if not layers or layers >= text_config.num_hidden_layers:
        return config
    settings = vars(text_config)
    for name, value in settings.items():
        if isinstance(value, list) and len(value) == text_config.num_hidden_layers and "layer" in name:
            settings[name] = value[:layers]
    text_config.num_hidden_layers = layers
    return config
