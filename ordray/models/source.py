"""Finding a model, and what can be known of it without loading its weights."""

import functools
import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.utils import cached_file

from ordray import chance, storage
from ordray.errors import UserError
from ordray.pairs.encoding import Encoder, ensure_chat_template

FACTS = "ordray.json"
"""The file in an export that holds what transformers has no place for, such as the calibration."""

_MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja", ".model", ".txt", ".py")


@dataclass(frozen=True)
class ModelSource:
    """A model that any node can load."""

    name: str
    """A hub name, an absolute folder or a URI."""
    location: str
    """The same, or a copy of it that every node can read."""
    revision: str
    """The hub's commit, or a hash of the folder's files."""
    on_hub: bool
    trust_remote_code: bool
    causal: bool
    longest: int
    """The most tokens that it can read."""
    is_scorer: bool
    """It has a trained head with one output."""
    facts: dict[str, Any] = field(default_factory=dict, compare=False)

    def load(self, auto_class: Any, **options: Any) -> Any:
        """`from_pretrained`, at the revision that was found."""
        where = self.location if self.on_hub else storage.on_this_node(self.location)
        pinned = {"revision": self.revision} if self.on_hub else {}
        return auto_class.from_pretrained(where, trust_remote_code=self.trust_remote_code, **pinned, **options)

    def tokenizer(self) -> Any:
        tokenizer = self.load(AutoTokenizer)
        if self.causal:
            ensure_chat_template(tokenizer)
        return tokenizer

    def limit(self, max_length: int | None) -> int:
        """What `data.max_length` means for this model."""
        return min(max_length or self.facts.get("max_length", 1024), self.longest)

    def encoder(self, max_length: int | None) -> Encoder:
        return Encoder(_shared_tokenizer(self), self.causal, self.limit(max_length))

    def encoder_key(self, max_length: int | None) -> str:
        """Equal for two models that make the same tokens of any text."""
        return chance.digest(_tokenizer_key(self), self.causal, self.limit(max_length))


def find_model(name: str, key: str, trust_remote_code: bool = False, revision: str | None = None) -> ModelSource:
    """Look up a hub name, a model folder or a finished run. `key` is the config key that named it."""
    location = storage.absolute(name)
    on_hub = not storage.is_remote(name) and not storage.exists(location)
    if not on_hub and storage.exists(f"{location}/model/{FACTS}"):
        location += "/model"
    where = name if on_hub else storage.on_this_node(location)
    if not on_hub and not os.path.isfile(f"{where}/config.json"):
        raise UserError(f"{key}: {name} holds no model. Give a folder with a config.json, or a run that has finished.")
    try:
        config = AutoConfig.from_pretrained(where, trust_remote_code=trust_remote_code, revision=revision)
        tokenizer = AutoTokenizer.from_pretrained(where, trust_remote_code=trust_remote_code, revision=revision)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(f"{key}: {name} comes with its own code. To run it, set trust_remote_code=true.") from None
        raise UserError(
            f"{key}: cannot load {name} as a folder or from the hub ({str(error).splitlines()[0]}) "
            "Check the name; a gated model also needs HF_TOKEN."
        ) from None
    if not on_hub and not any(file.endswith((".safetensors", ".bin")) for file in os.listdir(where)):
        raise UserError(f"{key}: {name} holds no weights. Save the model there with save_pretrained.")
    facts = storage.read_json(f"{where}/{FACTS}") if not on_hub and os.path.isfile(f"{where}/{FACTS}") else {}
    if config.is_encoder_decoder:
        raise UserError(f"{key}: {name} is an encoder-decoder. Use a causal language model or an encoder.")
    causal = config.model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or 1 << 30
    classifier = any(kind.endswith("ForSequenceClassification") for kind in config.architectures or ())
    return ModelSource(
        name=name if on_hub else location,
        location=name if on_hub else location,
        revision=Path(cached_file(name, "config.json", revision=revision)).parent.name
        if on_hub
        else _hash_of_files(where),
        on_hub=on_hub,
        trust_remote_code=trust_remote_code,
        causal=causal,
        longest=int(positions if causal else min(positions, tokenizer.model_max_length)),
        is_scorer=facts.get("kind") == "reward" or (classifier and config.num_labels == 1),
        facts=facts,
    )


def _hash_of_files(folder: str) -> str:
    hashes = {}
    for name in storage.files(folder):
        if name.endswith(_MODEL_FILES) and name != FACTS and ("/" not in name or name[0].isdigit()):
            with open(f"{folder}/{name}", "rb") as file:
                hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return chance.digest(hashes)


@functools.lru_cache(maxsize=4)
def _shared_tokenizer(source: ModelSource) -> Any:
    return source.tokenizer()


@functools.cache
def _tokenizer_key(source: ModelSource) -> str:
    tokenizer = source.tokenizer()
    rules = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else source.revision
    return chance.digest(rules, tokenizer.chat_template, tokenizer.special_tokens_map)
