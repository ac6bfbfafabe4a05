"""The work that the cluster does once for all runs on one data set: oracles' scores, tokens and frozen outputs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ordray.cache.outputs import OutputCache
from ordray.cache.tokens import TokenizedCorpora
from ordray.config import Config
from ordray.config.resolved import LocatedConfig, ResolvedConfig
from ordray.data.splits import Splitter
from ordray.evaluation.held_out import margins, people_targets
from ordray.labels.labelling import oracle_temperature
from ordray.labels.origins import target_parts
from ordray.labels.scales import oracle_share
from ordray.metrics.quality import Targets
from ordray.models.files.source import Kind, ModelSource
from ordray.runs.inputs import Inputs
from ordray.runs.oracle import with_oracle_temperature

Resolver = Callable[[LocatedConfig], ResolvedConfig]
"""A function that decides each `auto` of a config, for one job on one cluster."""


class Tokenizing(NamedTuple):
    """The settings that decide a text's tokens. Runs that agree in them share one tokenised copy of the data."""

    model: str
    kind: Kind
    max_length: int | None

    @classmethod
    def of(cls, config: Config) -> "Tokenizing":
        return cls(config.model.name, config.model.kind, config.data.max_length)


class FrozenModel(NamedTuple):
    """A model that a run reads from the cache and does not train."""

    source: ModelSource
    output: str
    """What is cached: the features that a head is trained on, or the log-probabilities of DPO's reference."""


@dataclass(frozen=True)
class Prepared:
    inputs: Inputs
    """The inputs, with their models at locations that any node can load."""
    resolved: Resolver
    oracle_scores: dict[str, np.ndarray]
    """Each oracle's scores, shape (pairs, 2)."""
    tokenized: dict[Tokenizing, TokenizedCorpora]
    groups: np.ndarray
    """Each pair's group, as the base config's model sees the prompts. All arms are split by these groups."""
    oracle_cut: dict[str, np.ndarray] = field(default_factory=dict)
    """For each oracle, a mask of the pairs with a response that it did not read in one piece."""

    @functools.cached_property
    def splitter(self) -> Splitter:
        return Splitter(replace(self.inputs.pairs, group=self.groups), self.inputs.config.data)

    def tokens(self, config: Config) -> TokenizedCorpora:
        return self.tokenized[Tokenizing.of(config)]

    def model(self, config: Config) -> ModelSource:
        """Return the model that a run starts from."""
        source = self.inputs.models[config.model.name].first_layers(config.model.layers)
        return replace(source.trained_as(config.model.kind), training_limit=self.tokens(config).limit)

    def reference(self, config: Config) -> ModelSource:
        """Return the reference model of a DPO run."""
        if config.model.reference:
            return self.inputs.models[config.model.reference].as_reference_of(self.inputs.models[config.model.name])
        return self.model(config)

    def frozen_model(self, config: Config) -> FrozenModel | None:
        """Return the frozen model that a run needs, or None if it needs none."""
        if config.model.kind == "dpo":
            return FrozenModel(self.reference(config), "logprob")
        if config.model.tuning == "head":
            backbone = self.model(config)
            return FrozenModel(backbone, backbone.features)
        return None

    def frozen_cache(self, config: ResolvedConfig) -> OutputCache | None:
        """Return the cache of the frozen model's outputs, or None if the run has no frozen model."""
        frozen = self.frozen_model(config)
        if frozen is None:
            return None
        return OutputCache.of(config.cache, frozen.source, frozen.output, config.train.precision)

    def oracle_margin(self, config: Config) -> np.ndarray:
        """Return each pair's margin from the config's oracle if that was run, else the margin given in the data."""
        oracle = config.oracle.model
        if oracle and oracle in self.oracle_scores:
            return margins(self.oracle_scores[oracle])
        return self.inputs.pairs.given_margin

    def targets(self, fit_on: np.ndarray) -> Targets:
        """Return every pair's target: the preference that a model is evaluated against, or NaN if there is none.

        A target is a share: the probability that A is the better. An oracle's is sigmoid(margin / temperature), with
        the temperature fitted on the pairs in the mask `fit_on`. Targets follow from the base config alone, so that
        every configuration in a sweep is measured against the same.
        """
        config = self.inputs.config
        pairs = self.inputs.pairs
        margin = self.oracle_margin(config)
        parts = []
        for part in target_parts(config, pairs):  # the pairs whose targets come from one place: oracle, votes or labels
            if part.origin == "oracle":
                calibrated = with_oracle_temperature(config, self.inputs.oracles)
                temperature = oracle_temperature(calibrated, margin[part.rows], fit_on[part.rows])
                part_targets = Targets.of_shares(oracle_share(margin[part.rows], temperature))
            else:
                part_targets = people_targets(part.pairs, part.origin)
            parts.append((part.rows, part_targets))
        targets = Targets.of_parts(parts, pairs.weight)
        for tokenizing, tokens in self.tokenized.items():
            if tokenizing.kind == "dpo":  # a policy has no score for a response that is longer than its positions
                targets.share[tokens.is_in_pieces(corpus=0)] = np.nan
        return targets
