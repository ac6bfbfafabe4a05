"""What all runs on one data set share, once the cluster has made it: oracles' scores, tokens and frozen outputs."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from ordray.cache.outputs import OutputCache
from ordray.cache.tokens import TokenizedCorpora
from ordray.config import Config
from ordray.config.resolved import LocatedConfig, Precision, ResolvedConfig, resolve
from ordray.feedback.labelling import temperature_of
from ordray.feedback.origins import target_parts
from ordray.feedback.scales import oracle_share
from ordray.metrics.quality import Targets
from ordray.models.source import ModelSource
from ordray.pairs.splits import Splitter
from ordray.runs.evaluation import margins, people_targets
from ordray.runs.inputs import Inputs


@dataclass(frozen=True)
class Prepared:
    inputs: Inputs
    """With its models where any node can load them."""
    has_gpus: bool
    auto_precision: Precision | None
    sizing: dict[str, object]
    oracle_scores: dict[str, np.ndarray]
    """For each oracle, (pairs, 2)."""
    tokenized: dict[tuple[str, int | None], TokenizedCorpora]
    """By `model.name` and `data.max_length`."""
    groups: np.ndarray
    """Of each pair, as the base config's model sees the prompts. All arms are split by them."""

    @functools.cached_property
    def splitter(self) -> Splitter:
        return Splitter(replace(self.inputs.pairs, group=self.groups), self.inputs.config.data)

    def resolved(self, config: LocatedConfig) -> ResolvedConfig:
        return resolve(config, self.has_gpus, self.auto_precision, self.sizing)

    def tokens(self, config: Config) -> TokenizedCorpora:
        return self.tokenized[config.model.name, config.data.max_length]

    def frozen_model(self, config: Config) -> tuple[ModelSource, str] | None:
        """And its output: the features that a head is trained on, or the log-probabilities of DPO's reference."""
        if config.model.kind == "dpo":
            return self.inputs.models[config.model.reference or config.model.name], "logprob"
        source = self.inputs.models[config.model.name]
        return (source, source.features) if config.model.tuning == "head" else None

    def frozen_cache(self, config: ResolvedConfig) -> OutputCache | None:
        model = self.frozen_model(config)
        return OutputCache.of(config.cache, *model, config.train.precision) if model else None

    def oracle_margin(self, config: Config) -> np.ndarray:
        """By the oracle if it was needed, else as the file gave it."""
        scores = self.oracle_scores.get(config.oracle.model or "")
        return self.inputs.pairs.given_margin if scores is None else margins(scores)

    def targets(self, fit_on: np.ndarray) -> Targets:
        """They follow from the base config alone, so no arm can change what it is measured against."""
        config, pairs = self.inputs.config, self.inputs.pairs
        margin, found = self.oracle_margin(config), []
        for rows, part, origin, _ in target_parts(config, pairs):
            if origin == "oracle":
                temperature = temperature_of(config, margin[rows], fit_on[rows])
                found.append((rows, Targets.of_shares(oracle_share(margin[rows], temperature))))
            else:
                found.append((rows, people_targets(part, origin)))
        return Targets.of_parts(found, pairs.weight)
