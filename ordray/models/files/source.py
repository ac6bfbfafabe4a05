"""Finding a model, and what can be known of it without loading its weights.

transformers is imported where it is used: that takes seconds, and most processes of a cluster only pass a model on.
"""

import functools
import hashlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ordray import hashing, storage
from ordray.data.tokens.templates import PLAIN_TEMPLATE, ensure_chat_template
from ordray.data.tokens.tokenizer import PairTokenizer
from ordray.errors import RunError, UserError
from ordray.models.files import other_trainers
from ordray.models.files.hub import name_and_revision, reporting_outage
from ordray.models.files.stored import CHECKPOINT, METADATA, Metadata, read_metadata

_MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja", ".model", ".txt", ".py")
_TOKENIZER = "tokenizer_config.json"
_TOKEN_RULES = "marks as text"
"""A part of the key of cached tokens. Change it with any change to how texts become tokens."""
_ROBERTAS = ("roberta", "camembert", "data2vec-text", "esm", "ibert", "longformer", "luke", "mpnet", "xmod")

Stamp = tuple[tuple[str, int, int], ...]
"""Name, size and modification time of each of a model's files."""
DEFAULT_LENGTH = 1024


@dataclass(frozen=True)
class TextDefaults:
    """What a model reads with where neither it nor the config says. An output keeps those that it began with."""

    max_length: int = DEFAULT_LENGTH
    chat_template: str = PLAIN_TEMPLATE


@dataclass(frozen=True)
class ModelSource:
    """Description of a model from which any node can load it."""

    name: str
    """A hub name, an absolute folder or a URI."""
    location: str
    """Place to load from: the model that `name` gives, or a copy of it that every node can read."""
    revision: str
    """The hub's commit, or a hash of the folder's files. An adapter's is followed by `+` and its base's."""
    on_hub: bool
    trust_remote_code: bool
    causal: bool
    longest: int
    """Maximum sequence length of the model, in tokens."""
    is_scorer: bool
    """True if the model has a trained head with one output."""
    metadata: Metadata = field(default_factory=Metadata, compare=False)
    stamp: Stamp | None = field(default=None, compare=False)
    """State of the files when they were hashed, for a folder that others may write to."""
    base: "ModelSource | None" = None
    """Base model, if this is a peft adapter."""
    has_foreign_head: bool = False
    """True for a reward model in another trainer's layout."""
    stored_layers: int | None = None
    """Number of layers in the model's files, if its config says."""
    layers: int | None = None
    """Number of layers to load, if that is fewer than the files hold."""
    defaults: TextDefaults = TextDefaults()

    def first_layers(self, layers: int | None) -> "ModelSource":
        """Return the model with at most its first `layers` layers."""
        if layers and not self.stored_layers:
            raise UserError(f"The config.json of {self.name} has no num_hidden_layers. Leave model.layers unset.")
        return replace(self, layers=layers) if layers and layers < (self.stored_layers or 0) else self

    @property
    def own_revision(self) -> str:
        """Return the revision without that of an adapter's base."""
        return self.revision.partition("+")[0]

    @property
    def writes_text(self) -> bool:
        """Return whether this is a causal language model, which it still is with a value head saved beside it."""
        return self.causal and (not self.is_scorer or "score_bias" in self.metadata)

    @property
    def continues_head(self) -> bool:
        """Return whether `model.tuning=head` starts from this model's head rather than from zero."""
        return self.is_own_reward_model or self.has_foreign_head

    @property
    def is_own_reward_model(self) -> bool:
        """Return whether this is a reward model that ordray exported."""
        return self.metadata.get("kind") == "reward"

    @property
    def is_pooled(self) -> bool:
        """Return whether the score comes from a separate linear layer on an encoder's mean hidden state."""
        return "pooling" in self.metadata

    @property
    def features(self) -> Literal["features", "head-inputs"]:
        """Return the output that a linear head is trained on: hidden states, or the input of an encoder's own head."""
        return "head-inputs" if self.continues_head and not self.causal and not self.is_pooled else "features"

    def load(self, auto_class: Any, **options: Any) -> Any:
        """Call `auto_class.from_pretrained` at the pinned revision.

        An adapter takes its config, and its tokenizer if it has none, from its base.
        """
        if self.base and not (auto_class.__name__ == "AutoTokenizer" and self.file(_TOKENIZER)):
            return self.base.load(auto_class, **options)
        where = self.location if self.on_hub else storage.on_this_node(self.location)
        pinned = {"revision": self.own_revision} if self.on_hub else {}
        load = functools.partial(auto_class.from_pretrained, where, trust_remote_code=self.trust_remote_code)
        with reporting_outage(self.name, has_answered=self.on_hub):
            loaded = load(**pinned, **options)
        self.require_unchanged()
        return loaded

    def file(self, name: str) -> str | None:
        """Return the local path of one of the model's files, or None if there is no such file."""
        return _file(self.location if self.on_hub else storage.on_this_node(self.location), self.own_revision, name)

    def require_unchanged(self) -> None:
        """Raise RunError if the files no longer match the revision, under which all results from them are cached."""
        if self.stamp is None or (stamp := _stamp(self.location)) == self.stamp:
            return
        if _hash_once(self.location, stamp) != self.own_revision:
            raise RunError(
                f"The files of {self.name} changed while ordray was using them, and nothing was kept from the new "
                "ones. Restore them and run again, or choose another output for the new model."
            )

    def is_changed_by(self, folder: str) -> bool:
        """Return whether a model file or JSON file written to `folder` would count as a part of this model."""
        target, root = (path if storage.is_remote(path) else os.path.realpath(path) for path in (folder, self.location))
        inner = f"{target}/config.json".removeprefix(f"{root}/")
        return not self.on_hub and f"{target}/".startswith(f"{root}/") and _is_model_file(inner)

    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        tokenizer = self.load(AutoTokenizer)
        if self.causal:
            ensure_chat_template(tokenizer, self.defaults.chat_template)
        return tokenizer

    @property
    def chat_template(self) -> Any:
        """Return the template that its texts are rendered with, or several by name; None for an encoder."""
        return _shared_tokenizer(self).chat_template if self.causal else None

    def limit(self, max_length: int | None) -> int:
        """Return `max_length`, or else the exported or default length, capped at what the model can read."""
        return min(max_length or self.metadata.get("max_length", self.defaults.max_length), self.longest)

    def pair_tokenizer(self, max_length: int | None) -> PairTokenizer:
        return PairTokenizer(_shared_tokenizer(self), self.causal, self.limit(max_length))

    def tokens_key(self, max_length: int | None) -> str:
        """Return a cache key that is equal for two models that tokenize every text alike."""
        key = hashing.digest(_tokenizer_key(self), self.causal, self.limit(max_length))
        return hashing.digest(key, _TOKEN_RULES)


def find_model(name: str, key: str, trust_remote_code: bool = False, revision: str | None = None) -> ModelSource:
    """Look up a hub name, a model folder, a peft adapter, a finished run or a checkpoint.

    `key` is the config key that named it. A `revision` comes before one in the name, and means nothing to a folder.
    """
    from transformers import AutoConfig, AutoTokenizer

    location, on_hub = locate(name)
    where, named_revision = name_and_revision(name) if on_hub else (storage.on_this_node(location), None)
    revision, _, base_revision = (revision or "").partition("+")
    options: dict[str, Any] = {"trust_remote_code": trust_remote_code, "revision": revision or named_revision}
    file = functools.partial(_file, where, options["revision"])
    base = None
    if adapter := other_trainers.adapter(file):
        if locate(adapter.base)[0] == location:
            raise UserError(f"{key}: {name} names itself as its base. Fix base_model_name_or_path in its config.")
        base = find_model(adapter.base, f"{key}: the base of {name}", trust_remote_code, base_revision or None)
    elif not on_hub and not file("config.json"):
        raise UserError(
            f"{key}: {name} holds no model. Give a folder with a config.json, a run that has finished, or a run's "
            "checkpoints/step-N."
        )
    stamp = None if on_hub else _stamp(location)

    def load(auto_class: Any) -> Any:
        if base and not (auto_class is AutoTokenizer and file(_TOKENIZER)):
            return base.load(auto_class)
        with reporting_outage(name, has_answered=False):
            return auto_class.from_pretrained(where, **options)

    try:
        config, tokenizer = load(AutoConfig), load(AutoTokenizer)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(f"{key}: {name} comes with its own code. To run it, set trust_remote_code=true.") from None
        raise UserError(
            f"{key}: cannot load {name} as a folder or from the hub ({str(error).splitlines()[0]}) "
            "Check the name; a gated model also needs HF_TOKEN."
        ) from None
    if not on_hub and not any(entry.endswith((".safetensors", ".bin")) for entry in os.listdir(where)):
        raise UserError(f"{key}: {name} holds no weights. Save the model there with save_pretrained.")
    if config.is_encoder_decoder:
        raise UserError(f"{key}: {name} is an encoder-decoder. Use a causal language model or an encoder.")
    causal, positions = _is_causal(config), _max_positions(config.get_text_config())
    metadata = Metadata() if on_hub else read_metadata(where)
    is_classifier = any(kind.endswith("ForSequenceClassification") for kind in config.architectures or ())
    is_scorer = metadata.get("kind") == "reward" or (is_classifier and config.num_labels == 1)
    foreign = None if is_scorer or metadata else other_trainers.reward_metadata(config, tokenizer, file)
    has_foreign_head = foreign is not None or bool(adapter and (adapter.is_classifier or is_scorer))
    if stamp is None:
        revision = Path(file("adapter_config.json" if base else "config.json") or "").parent.name
    else:
        revision = _hash_of_files(location, stamp)
    return ModelSource(
        name=name if on_hub else location,
        location=where if on_hub else location,
        revision=f"{revision}+{base.revision}" if base else revision,
        on_hub=on_hub,
        trust_remote_code=trust_remote_code,
        causal=causal,
        longest=int(positions if causal else min(positions, tokenizer.model_max_length)),
        is_scorer=is_scorer or has_foreign_head,
        metadata=foreign or metadata,
        stamp=stamp,
        base=base,
        has_foreign_head=has_foreign_head,
        stored_layers=getattr(config.get_text_config(), "num_hidden_layers", None),
    )


def keep_first_layers(config: Any, layers: int | None) -> Any:
    """Cut a transformers config, with its lists of settings for each layer, to at most `layers` layers. Returns it."""
    text = config.get_text_config()
    if layers and layers < (stored := text.num_hidden_layers):
        for name, value in vars(text).items():
            if isinstance(value, list) and len(value) == stored and "layer" in name:
                vars(text)[name] = value[:layers]
        text.num_hidden_layers = layers
    return config


def find_chat_tokenizer(name: str, trust_remote_code: bool, revision: str | None = None) -> Any | None:
    """Return a causal model's tokenizer, for checking rows against its template, without hashing the weights.

    Returns None for a model that reads no template, or that `find_model` will refuse. An adapter does go through
    `find_model`, and so is hashed.
    """
    from transformers import AutoConfig, AutoTokenizer

    try:
        if base_of(name):
            source = find_model(name, "", trust_remote_code, revision)
            return source.tokenizer() if source.causal else None
        location, on_hub = locate(name)
        where, named_revision = name_and_revision(name) if on_hub else (storage.on_this_node(location), None)
        options = {"trust_remote_code": trust_remote_code, "revision": revision or named_revision}
        if not _is_causal(AutoConfig.from_pretrained(where, **options)):
            return None
        tokenizer = AutoTokenizer.from_pretrained(where, **options)
    except (OSError, ValueError):
        return None
    return tokenizer if tokenizer.chat_template else None


def base_of(name: str) -> str | None:
    """Return the name of a peft adapter's base model, or None for any other model."""
    location, on_hub = locate(name)
    if not on_hub and not storage.exists(f"{location}/adapter_config.json"):
        return None
    where, revision = name_and_revision(name) if on_hub else (storage.on_this_node(location), None)
    adapter = other_trainers.adapter(functools.partial(_file, where, revision))
    return adapter.base if adapter else None


def _file(where: str, revision: str | None, name: str) -> str | None:
    """Return the local path of a file of a local folder or a hub model, or None if there is no such file."""
    from transformers.utils import cached_file

    try:
        with reporting_outage(where, has_answered=False):
            return cached_file(where, name, revision=revision)
    except (OSError, ValueError):
        return None


def locate(name: str) -> tuple[str, bool]:
    """Return the model folder that `name` stands for, and whether it is a hub name instead."""
    location = storage.absolute(name)
    if not storage.is_remote(name) and not storage.exists(location):
        return location, True
    if storage.exists(f"{location}/model/{METADATA}"):
        return f"{location}/model", False
    if storage.exists(f"{location}/{CHECKPOINT}") and not storage.exists(f"{location}/config.json"):
        from ordray.models.files.checkpoint import exported_checkpoint  # imports torch

        return exported_checkpoint(location), False
    return location, False


def _is_causal(config: Any) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    return config.model_type not in (*MODEL_FOR_MASKED_LM_MAPPING_NAMES, "xlnet")


def _max_positions(config: Any) -> int:
    """Return the longest sequence that the config allows. RoBERTa-like models count positions from the pad id."""
    if (positions := getattr(config, "max_position_embeddings", None) or 0) <= 0:  # XLNet has -1, for no limit
        return 1 << 30
    counts_from_padding = any(family in config.model_type for family in _ROBERTAS)
    return positions - (config.pad_token_id or 0) - 1 if counts_from_padding else positions


def _is_model_file(name: str) -> bool:
    """Return whether a relative path is part of a model. Numbered subfolders hold Sentence Transformers modules."""
    return name.endswith(_MODEL_FILES) and name != METADATA and ("/" not in name or name[0].isdigit())


def _stamp(folder: str) -> Stamp:
    files = storage.files(folder).items()
    return tuple((name, entry.size, entry.mtime_ns) for name, entry in files if _is_model_file(name))


def _hash_of_files(folder: str, stamp: Stamp) -> str:
    hashes, local = {}, storage.on_this_node(folder)
    for name, *_ in stamp:
        with storage.explaining_failure(folder), open(f"{local}/{name}", "rb") as file:
            hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashing.digest(hashes)


_hash_once = functools.cache(_hash_of_files)  # so that files with a new mtime but the same content are hashed once


@functools.lru_cache(maxsize=4)
def _shared_tokenizer(source: ModelSource) -> Any:
    return source.tokenizer()


@functools.cache
def _tokenizer_key(source: ModelSource) -> str:
    """Return a hash of the tokenizer's rules, chat template and special tokens."""
    tokenizer = source.tokenizer()
    rules = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else source.revision
    return hashing.digest(rules, tokenizer.chat_template, tokenizer.special_tokens_map)
