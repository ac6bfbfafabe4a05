"""All that the runs on one data set share: pairs, models, tokens and frozen outputs, each made once."""

from collections.abc import Sequence

import numpy as np

from ordray.config import Config, override
from ordray.config.rules import resolve
from ordray.errors import UserError
from ordray.feedback.labelling import source_of, temperature_of, yardstick_of
from ordray.feedback.scales import oracle_share
from ordray.feedback.votes import aggregate
from ordray.metrics.quality import Targets
from ordray.models.judge import Judge, find_judge, find_reference
from ordray.models.source import ModelSource, find_model
from ordray.stages.cache import OutputCache
from ordray.stages.encode import Encoding, encode
from ordray.stages.output import lasting_precision
from ordray.stages.resources import Hardware, require_shared
from ordray.stages.scoring import fill_cache, for_any_node, judge_scores
from ordray.stages.texts import read_corpus


class Study:
    """Its `find_` methods need no cluster, so that a mistake is found before one is started."""

    def __init__(self, config: Config, need_texts: bool = True, with_sets: bool = True) -> None:
        self.config = config
        self.corpus = read_corpus(config.data, str(config.cache), need_texts)
        self.pairs = self.corpus.pairs
        sets = config.evaluate.sets if with_sets else {}
        self.sets = {name: read_corpus(data, str(config.cache)) for name, data in sets.items()}
        for name, corpus in self.sets.items():
            if corpus.pairs.given is None and corpus.pairs.votes is None:
                raise UserError(f"evaluate.sets.{name} has no labels or votes to judge against.")
        self.corpora = {"data.path": self.corpus} | {f"evaluate.sets.{name}": self.sets[name] for name in sets}
        self.models: dict[str, ModelSource] = {}
        self.has_gpus = False
        self._precision: str | None = None
        self._references: set[tuple[str, str]] = set()
        self._oracles: dict[str, Judge] = {}
        self._oracle_scores: dict[str | None, np.ndarray] = {
            None: np.stack([self.pairs.score_a, self.pairs.score_b], 1)
        }
        self._encodings: dict[tuple[str, int | None], Encoding] = {}
        self._filled: set[tuple[OutputCache, str, int | None]] = set()

    def find_oracle(self, config: Config) -> None:
        if (name := config.oracle.model) and name not in self._oracles:
            self._oracles[name] = find_judge(name, "oracle.model", config.trust_remote_code)
            self.models.setdefault(name, self._oracles[name].source)

    def find_models(self, config: Config) -> None:
        """Of a run with this config."""
        if source_of(config, self.pairs) == "oracle":
            self.find_oracle(config)
        if yardstick_of(self.config, self.pairs) == "oracle":
            self.find_oracle(self.config)
        name, reference = config.model.name, config.model.reference or config.model.name
        if name not in self.models:
            self.models[name] = find_model(name, "model.name", config.trust_remote_code)
        if config.model.kind == "dpo" and (name, reference) not in self._references:
            self.models.setdefault(reference, find_reference(reference, self.models[name]))
            self._references.add((name, reference))

    def survey(self) -> Hardware:
        """Look at the cluster, before any work on it."""
        hardware = Hardware.of_cluster(self.config.cluster)
        self.has_gpus = hardware.has_gpus
        if self.config.train.precision == "auto" and self._precision is None:
            self._precision = lasting_precision(str(self.config.output), self.resolved(self.config).train.precision)
        return hardware

    def score_oracles(self) -> None:
        """The first work on the cluster, whose nodes must therefore see the output and the cache."""
        self.survey()
        config = self.resolved(self.config)
        require_shared({"output": str(config.output), "cache": str(config.cache)}, bool(config.oracle.gpus))
        for name, judge in self._oracles.items():
            self._oracle_scores[name] = judge_scores(judge, [self.corpus], config)[0]

    def prepare(self, configs: Sequence[Config]) -> None:
        """Make the tokens and frozen outputs that runs with these configs read."""
        for config in map(self.resolved, configs):
            name, length = config.model.name, config.data.max_length
            if (name, length) not in self._encodings:
                self._encodings[name, length] = encode(
                    list(self.corpora.values()), self.models[name], length, str(config.cache)
                )
                self.models[name] = for_any_node(self.models[name], config)
            if (cache := self.frozen(config)) and (cache, name, length) not in self._filled:
                fill_cache(*self._frozen_model(config), self.encoding(config).sequences, config)
                self._filled.add((cache, name, length))

    def resolved(self, config: Config) -> Config:
        if config.train.precision == "auto" and self._precision:
            config = override(config, {"train.precision": self._precision})
        return resolve(config, self.has_gpus)

    def encoding(self, config: Config) -> Encoding:
        return self._encodings[config.model.name, config.data.max_length]

    def frozen(self, config: Config) -> OutputCache | None:
        """The features that a head is trained on, or DPO's reference log-probabilities."""
        if config.model.kind != "dpo" and config.model.tuning != "head":
            return None
        return OutputCache.of(str(config.cache), *self._frozen_model(config), config.train.precision)

    def reference(self, config: Config) -> ModelSource | None:
        return self._frozen_model(config)[0] if config.model.kind == "dpo" else None

    def _frozen_model(self, config: Config) -> tuple[ModelSource, str]:
        source = self.models[config.model.reference or config.model.name]
        return source, "logprob" if config.model.kind == "dpo" else "features"

    def oracle_scores(self, config: Config) -> np.ndarray:
        """Of each pair's A and B: by the oracle if it was needed, else as the file gave them."""
        return self._oracle_scores.get(config.oracle.model, self._oracle_scores[None])

    def oracle_margin(self, config: Config) -> np.ndarray:
        scores = self.oracle_scores(config)
        return scores[:, 0] - scores[:, 1]

    def targets(self, fit_on: np.ndarray) -> Targets:
        """The one yardstick. It follows from the base config alone, so no arm can change it."""
        against = yardstick_of(self.config, self.pairs)
        if against != "oracle":
            return people_targets(self, "data.path", against)
        margin = self.oracle_margin(self.config)
        return Targets.of_shares(oracle_share(margin, temperature_of(self.config, margin, fit_on)))


def people_targets(study: Study, corpus: str, against: str = "votes") -> Targets:
    """Targets from a corpus's votes, else from its labels."""
    pairs = study.corpora[corpus].pairs
    if against == "votes" and pairs.votes is not None:
        return Targets.of_votes(pairs.votes, len(pairs))
    assert pairs.given is not None
    return Targets.of_shares(aggregate(pairs.given, pairs, "mean", seed=0))
