"""`ModelSource`: what is known of a model without loading its weights. `lookup.find_model` makes one.

transformers is imported where it is used: that takes seconds, and most processes of a cluster only pass a model on.
"""

import functools
import os
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ordray import hashing, storage
from ordray.data.tokens import reward_template
from ordray.data.tokens.templates import PLAIN_TEMPLATE, ensure_chat_template
from ordray.data.tokens.tokenizer import PairTokenizer
from ordray.errors import RunError, UserError
from ordray.models.files import places
from ordray.models.files.hub import reporting_outage
from ordray.models.files.places import FolderFiles, HubFiles, ModelFiles, Stamp, Version
from ordray.models.files.stored import TRAINED, Metadata

_TOKEN_RULES = "whole answers"
"""A part of the key of cached tokens. Change it with any change to how texts become tokens."""

Kind = Literal["reward", "dpo"]


@dataclass(frozen=True)
class TextDefaults:
    """What a model reads with where neither it nor the config says. An output keeps those that it began with."""

    max_length: int | None = None
    """The length that all texts are cut to, unless the model states its own. With None, scoring reads them whole."""
    chat_template: str = PLAIN_TEMPLATE
    adapts_template: bool = True
    """Whether a reward model's template is given BOS, and made to end on the end-of-turn token."""
    keeps_closing_tokens: bool = True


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
    has_openrlhf_head: bool = False
    kind: Kind | None = None
    """What it is being trained as, if anything."""
    training_limit: int | None = field(default=None, compare=False)
    """The length that a run's training texts are cut to."""

    def trained_as(self, kind: Kind) -> "ModelSource":
        """Return the model with the chat template that it is trained and exported with, as a reward model or policy."""
        return replace(self, kind=kind)

    def first_layers(self, layers: int | None) -> "ModelSource":
        """Return the model with at most its first `layers` layers. A cut one loses what was measured of its scores."""
        if not layers:
            return self
        if not self.stored_layers:
            raise UserError(f"The config.json of {self.name} has no num_hidden_layers. Leave model.layers unset.")
        if layers >= self.stored_layers:
            return self
        metadata = self.metadata.copy()
        metadata.pop("calibration", None)
        metadata.pop("score_mean", None)
        metadata.pop("score_std", None)
        return replace(self, layers=layers, metadata=metadata)

    def as_reference_of(self, policy: "ModelSource") -> "ModelSource":
        """Return this model as a DPO reference. If the policy was trained against it, it is cut as it was then."""
        if self.revision != policy.metadata.get("reference_revision"):
            return self
        return self.first_layers(policy.metadata.get("reference_layers"))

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
        if self.continues_head and not self.causal and not self.is_pooled:
            return "head-inputs"
        return "features"

    @property
    def _files(self) -> ModelFiles:
        if self.on_hub:
            return HubFiles(self.name, self.location, self.own_revision)
        return FolderFiles(self.location)

    def load(self, auto_class: Any, **options: Any) -> Any:
        """Call `auto_class.from_pretrained` at the pinned revision.

        An adapter takes its config, and its tokenizer if it has none, from its base.
        """
        if self.base:
            loads_own_tokenizer = auto_class.__name__ == "AutoTokenizer" and self.file(places.TOKENIZER_CONFIG)
            if not loads_own_tokenizer:
                return self.base.load(auto_class, **options)
        with reporting_outage(self.name, has_answered=self.on_hub):
            loaded = self._files.load(auto_class, trust_remote_code=self.trust_remote_code, **options)
        self.require_unchanged()
        return loaded

    def file(self, name: str) -> str | None:
        """Return the local path of one of the model's files, or None if there is no such file."""
        return self._files.find(name)

    def training_record(self) -> str | None:
        """Return the local path of the hashes of what the model trained on, or None if it has no such file."""
        return self._files.find_own(TRAINED, is_expected="kind" in self.metadata)

    def require_unchanged(self) -> None:
        """Raise RunError if the files no longer match the revision, under which all results from them are cached."""
        if self.stamp is None:
            return
        if places.has_changed(self.location, Version(self.own_revision, self.stamp)):
            raise RunError(
                f"The files of {self.name} changed while ordray was using them, and nothing was kept from the new "
                "ones. Restore them and run again, or choose another output for the new model."
            )

    def is_changed_by(self, folder: str) -> bool:
        """Return whether a model file or JSON file written to `folder` would count as a part of this model."""
        if self.on_hub:
            return False
        target = f"{_resolved(folder)}/"
        root = f"{_resolved(self.location)}/"
        return target.startswith(root) and places.is_model_file(target.removeprefix(root) + places.CONFIG)

    def tokenizer(self) -> Any:
        """Load the tokenizer. A causal model's gets the default chat template if it has none."""
        from transformers import AutoTokenizer

        tokenizer = self.load(AutoTokenizer)
        if not self.causal:
            return tokenizer
        ensure_chat_template(tokenizer, self.defaults.chat_template)
        if self.kind == "reward" or (self.kind is None and self.is_scorer):
            self._make_reward_template(tokenizer)
        return tokenizer

    def _make_reward_template(self, tokenizer: Any) -> None:
        """Give the tokenizer the template of a reward model. A trained head is read at the token that it knows."""
        reward_template.fix_date(tokenizer)  # which changes no token here, as ordray renders with that date anyway
        if self.is_own_reward_model or not self.defaults.adapts_template:
            return
        if self.has_openrlhf_head:
            reward_template.end_as_in_openrlhf(tokenizer)
            return
        reward_template.begin_with_bos(tokenizer)
        if not self.is_scorer:
            reward_template.end_on_end_of_turn(tokenizer)

    @property
    def chat_template(self) -> Any:
        """Return the template that its texts are rendered with, or several by name; None for an encoder."""
        return _shared_tokenizer(self).chat_template if self.causal else None

    def limit(self, max_length: int | None) -> int:
        """Return the most tokens of a text that a run trains on, given its `data.max_length`."""
        return min(self._cut_length(max_length) or self.training_limit or self.longest, self.longest)

    def pair_tokenizer(self, max_length: int | None) -> PairTokenizer:
        """Return a tokenizer that cuts texts to `max_length`, or without one reads all of a response, if in pieces."""
        cut_length = self._cut_length(max_length)
        return PairTokenizer(
            _shared_tokenizer(self),
            self.causal,
            max_length=min(cut_length or self.longest, self.longest),
            in_pieces=cut_length is None,
            keeps_closing_tokens=self.defaults.keeps_closing_tokens,
        )

    def _cut_length(self, max_length: int | None) -> int | None:
        if max_length or self.defaults.max_length is None:
            return max_length
        return self.metadata.get("max_length", self.defaults.max_length)

    def tokens_key(self, max_length: int | None) -> str:
        """Return a cache key that is equal for two models that tokenize every text alike."""
        reader = self.pair_tokenizer(max_length)
        rules = [reader.causal, reader.max_length, reader.in_pieces, reader.keeps_closing_tokens]
        return hashing.digest(_tokenizer_key(self), rules, _TOKEN_RULES)


def _resolved(path: str) -> str:
    return path if storage.is_remote(path) else os.path.realpath(path)


@functools.lru_cache(maxsize=4)
def _shared_tokenizer(source: ModelSource) -> Any:
    return source.tokenizer()


@functools.cache
def _tokenizer_key(source: ModelSource) -> str:
    """Return a hash of the tokenizer's rules, chat template and special tokens."""
    tokenizer = source.tokenizer()
    rules = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else source.revision
    return hashing.digest(rules, tokenizer.chat_template, tokenizer.special_tokens_map)
