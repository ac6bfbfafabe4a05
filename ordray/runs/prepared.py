"""The work that the cluster does once for all runs on one data set: oracles' scores, tokens and frozen outputs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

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
from ordray.models.files.source import ModelSource
from ordray.runs.inputs import Inputs

Resolver = Callable[[LocatedConfig], ResolvedConfig]
"""A function that decides each `auto` of a config, for one job on one cluster."""


@dataclass(frozen=True)
class Prepared:
    inputs: Inputs
    """The inputs, with their models at locations that any node can load."""
    resolved: Resolver
    oracle_scores: dict[str, np.ndarray]
    """Each oracle's scores, shape (pairs, 2)."""
    tokenized: dict[tuple[str, int | None], TokenizedCorpora]
    """The tokenised data, keyed by (`model.name`, `data.max_length`)."""
    groups: np.ndarray
    """Each pair's group, as the base config's model sees the prompts. All arms are split by these groups."""

    @functools.cached_property
    def splitter(self) -> Splitter:
        return Splitter(replace(self.inputs.pairs, group=self.groups), self.inputs.config.data)

    def tokens(self, config: Config) -> TokenizedCorpora:
        return self.tokenized[config.model.name, config.data.max_length]

    def model(self, config: Config) -> ModelSource:
        """Return the model that a run starts from."""
        return self.inputs.models[config.model.name].first_layers(config.model.layers)

    def reference(self, config: Config) -> ModelSource:
        """Return the reference model of a DPO run."""
        return self.inputs.models[config.model.reference] if config.model.reference else self.model(config)

    def frozen_model(self, config: Config) -> tuple[ModelSource, str] | None:
        """Return the frozen model that a run needs and the name of its output, or None if it needs none.

        The output is the features that a head is trained on, or the log-probabilities of DPO's reference.
        """
        if config.model.kind == "dpo":
            return self.reference(config), "logprob"
        source = self.model(config)
        return (source, source.features) if config.model.tuning == "head" else None

    def frozen_cache(self, config: ResolvedConfig) -> OutputCache | None:
        """Return the cache of the frozen model's outputs, or None if the run has no frozen model."""
        model = self.frozen_model(config)
        return OutputCache.of(config.cache, *model, config.train.precision) if model else None

    def oracle_margin(self, config: Config) -> np.ndarray:
        """Return each pair's margin from the config's oracle if that was run, else the margin given in the data."""
        scores = self.oracle_scores.get(config.oracle.model or "")
        return self.inputs.pairs.given_margin if scores is None else margins(scores)

    def targets(self, fit_on: np.ndarray) -> Targets:
        """Return every pair's target. An oracle's temperature is fitted on the pairs in the mask `fit_on`.

        Targets follow from the base config alone, so no arm can change what it is measured against.
        """
        config, pairs = self.inputs.config, self.inputs.pairs
        margin, parts = self.oracle_margin(config), []
        for rows, part, origin, _ in target_parts(config, pairs):
            if origin == "oracle":
                temperature = oracle_temperature(config, margin[rows], fit_on[rows])
                parts.append((rows, Targets.of_shares(oracle_share(margin[rows], temperature))))
            else:
                parts.append((rows, people_targets(part, origin)))
        targets = Targets.of_parts(parts, pairs.weight)
        targets.share[pairs.is_training_only] = np.nan
        return targets
