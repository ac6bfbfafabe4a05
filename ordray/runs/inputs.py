"""The data and the models of a command. They are found without a cluster, and so are the mistakes in them."""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ordray.cache.texts import Corpus, read_corpus
from ordray.config import Config
from ordray.config.resolved import LocatedConfig
from ordray.errors import UserError
from ordray.feedback.origins import label_origin, origin_warnings, target_origin
from ordray.models.scoring_model import ScoringModel, find_reference, find_scoring_model
from ordray.models.source import ModelSource, find_chat_tokenizer, find_model
from ordray.pairs.ingest.reading import DEFAULT_OPTIONS, ReadOptions
from ordray.pairs.schema import TEXT_RULES, Pairs, Texts
from ordray.pairs.splits import Splitter
from ordray.runs.folder import Folder
from ordray.runs.ownership import data_among, recorded_revisions, text_rules_of
from ordray.tokens.check import TemplateCheck

log = logging.getLogger("ordray")


@dataclass(frozen=True)
class Inputs:
    config: LocatedConfig
    corpus: Corpus
    sets: dict[str, Corpus]
    """Of `evaluate.sets`."""
    models: dict[str, ModelSource] = field(default_factory=dict)
    """All that the results depend on, by the names that the configs give them."""
    oracles: dict[str, ScoringModel] = field(default_factory=dict)
    runs: tuple[LocatedConfig, ...] = ()
    """What is to be trained. A sweep has one for each setting, whatever its seeds."""
    revisions: dict[str, str] = field(default_factory=dict)
    """Those that the output's results were made with, which a new commit on the hub does not replace."""

    @property
    def pairs(self) -> Pairs:
        return self.corpus.pairs

    @property
    def corpora(self) -> dict[str, Corpus]:
        """By their config keys."""
        return {"data.path": self.corpus} | {f"evaluate.sets.{name}": corpus for name, corpus in self.sets.items()}

    @functools.cached_property
    def splitter(self) -> Splitter:
        """By the texts alone, which is near enough to find mistakes. Runs are split by `Prepared`'s."""
        return Splitter(self.pairs, self.config.data)

    def find(self, name: str) -> ModelSource:
        return self.models.get(name) or find_model(
            name, "model.name", self.config.trust_remote_code, self.revisions.get(name)
        )

    def with_models(self, models: dict[str, ModelSource]) -> "Inputs":
        return replace(self, models=self.models | models)

    def with_oracle(self, config: LocatedConfig) -> "Inputs":
        """The one that this config names, if any."""
        if not (name := config.oracle.model) or name in self.oracles:
            return self
        oracle = find_scoring_model(name, "oracle.model", config.trust_remote_code, revisions=self.revisions)
        return replace(self.with_models({name: oracle.source}), oracles=self.oracles | {name: oracle})

    def with_runs(self, configs: Iterable[LocatedConfig]) -> "Inputs":
        """And every model that they need."""
        inputs = replace(self, runs=tuple(configs))
        for config in {(run.labels.source, run.oracle.model): run for run in inputs.runs}.values():
            log_source(config, self.pairs)
        for config in inputs.runs:
            if "oracle" in label_origin(config, self.pairs):
                inputs = inputs.with_oracle(config)
        if "oracle" in target_origin(self.config, self.pairs):
            inputs = inputs.with_oracle(self.config)
        for name in dict.fromkeys(
            config.model.name for config in inputs.runs if config.model.name not in inputs.models
        ):
            inputs = inputs.with_models({name: self.find(name)})
        if self.corpus.first_release:  # which never went on from the head of an earlier run
            inputs = inputs.with_models({name: _without_own_head(each) for name, each in inputs.models.items()})
        policies = (config.model for config in inputs.runs if config.model.kind == "dpo")
        for name, reference in dict.fromkeys((model.name, model.reference or model.name) for model in policies):
            inputs = inputs.with_models(
                {reference: find_reference(reference, inputs.models[name], self.revisions.get(reference))}
            )
        return inputs


def _without_own_head(source: ModelSource) -> ModelSource:
    if not source.is_own_reward_model:
        return source
    return replace(source, metadata={"max_length": source.metadata["max_length"]})


def log_source(config: LocatedConfig, pairs: Pairs) -> None:
    log.info("Training labels come from: %s", label_origin(config, pairs))
    for warning in origin_warnings(config, pairs):
        log.warning("%s", warning)


def read_inputs(
    config: LocatedConfig,
    runs: Sequence[Config],
    need_texts: bool = True,
    with_sets: bool = True,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> Inputs:
    """The data alone. A pair is a bad row if the oracle's chat template refuses it, or that of a model of `runs`."""
    models, oracles = [run.model.name for run in runs], [each.oracle.model for each in (config, *runs)]
    options = replace(options, data_among=data_among, text_rules=text_rules_of(Folder(config.output)))
    revisions = recorded_revisions(Folder(config.output))
    if options.text_rules < TEXT_RULES:
        log.info("An earlier ordray began this output, so the data is read, tokenised and split as it was then")
    check = template_check([*models, *filter(None, oracles)], config.trust_remote_code, revisions)
    corpus, sets = read_corpus(config.data, config.cache, need_texts, replace(options, check=check)), {}
    check = template_check(models, config.trust_remote_code, revisions)
    for name, data in config.evaluate.sets.items() if with_sets else ():
        sets[name] = read_corpus(data, config.cache, options=replace(options, check=check))
        if sets[name].pairs.given is None and sets[name].pairs.votes is None:
            raise UserError(f"evaluate.sets.{name} has no labels or votes to evaluate against.")
    return Inputs(config, corpus, sets, revisions=revisions)


def template_check(models: list[str], trust_remote_code: bool, revisions: dict[str, str]) -> Callable[[Texts], None]:
    @functools.cache
    def checks() -> list[TemplateCheck]:  # at the first pair, so that a wrong path or column is told at once
        tokenizers = (
            find_chat_tokenizer(name, trust_remote_code, revisions.get(name)) for name in dict.fromkeys(models)
        )
        return [TemplateCheck(tokenizer) for tokenizer in tokenizers if tokenizer is not None]

    def check(texts: Texts) -> None:
        for each in checks():
            each(*texts)

    return check
