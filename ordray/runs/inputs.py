"""The data and the models of a command. Finding them needs no cluster, so mistakes in them show before one starts."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ordray.cache.corpus import Corpus, read_corpus
from ordray.config import Config
from ordray.config.resolved import LocatedConfig
from ordray.config.training import Loss
from ordray.data.options import DEFAULT_OPTIONS, ReadOptions
from ordray.data.splits import Splitter
from ordray.data.tokens.tokenizer import TemplateCheck
from ordray.data.types import SPLITS, Pairs, Texts
from ordray.errors import UserError
from ordray.evaluation.leaks import groups_by_texts
from ordray.evaluation.trained_on import Tested, TextHashes, marked, part_to_test
from ordray.labels.origins import label_origin, origin_warnings, require_more_than_edits, target_origin
from ordray.logs import log
from ordray.models.files.lookup import find_chat_tokenizer, find_model
from ordray.models.files.source import ModelSource, TextDefaults
from ordray.models.scoring_model import ScoringModel, find_reference, find_scoring_model
from ordray.outputs.folder import Folder
from ordray.outputs.ownership import data_among, record_of_results
from ordray.runs import earlier_training


@dataclass(frozen=True)
class Inputs:
    config: LocatedConfig
    corpus: Corpus
    sets: dict[str, Corpus]
    """The data of each of `evaluate.sets`."""
    models: dict[str, ModelSource] = field(default_factory=dict)
    """Every model that the results depend on, keyed by its name in the configs."""
    oracles: dict[str, ScoringModel] = field(default_factory=dict)
    runs: tuple[LocatedConfig, ...] = ()
    """The configs to train. A sweep has one for each setting, however many seeds it runs."""
    revisions: dict[str, str] = field(default_factory=dict)
    """The model revisions that the output's results were made with; a new commit on the hub does not replace them."""
    defaults: TextDefaults = field(default_factory=TextDefaults)
    """The defaults that the output's results were made with; those of a later ordray do not replace them."""
    win_rate_oracle: ScoringModel | None = None
    """The model of `evaluate.oracle`."""
    trained_on: TextHashes = field(default_factory=TextHashes.union)
    """What the model to train or to test has trained on already. `pairs.trained_on` masks it, in the sets too."""
    has_joined_groups: bool = False
    """Whether groups of the data were merged because they share text."""

    @property
    def pairs(self) -> Pairs:
        return self.corpus.pairs

    @property
    def corpora(self) -> dict[str, Corpus]:
        """Return the main corpus and the evaluation sets, keyed by config key."""
        return {"data.path": self.corpus} | {f"evaluate.sets.{name}": corpus for name, corpus in self.sets.items()}

    @functools.cached_property
    def splitter(self) -> Splitter:
        """Return a splitter that groups by text alone, which is enough to find mistakes.

        Runs use `Prepared.splitter`.
        """
        return Splitter(self.pairs, self.config.data)

    @functools.cached_property
    def hashes(self) -> dict[str, TextHashes]:
        """Return the hashes of each of `corpora`. They take a pass over the texts, which trials should not repeat."""
        return {key: TextHashes.of(corpus) for key, corpus in self.corpora.items()}

    def find(self, name: str) -> ModelSource:
        """Return the model of this name, at the revision and with the defaults that the output began with."""
        if name in self.models:
            return self.models[name]
        source = find_model(name, "model.name", self.config.trust_remote_code, self.revisions.get(name))
        return replace(source, defaults=self.defaults)

    def find_scoring(self, name: str, key: str, reference: str | None = None, loss: Loss | None = None) -> ScoringModel:
        """Call `find_scoring_model` with the revisions and the defaults that the output began with."""
        model = find_scoring_model(
            name, key, self.config.trust_remote_code, reference=reference, loss=loss, revisions=self.revisions
        )
        terms = tuple((weight, replace(source, defaults=self.defaults)) for weight, source in model.terms)
        return replace(model, terms=terms)

    def with_models(self, models: dict[str, ModelSource]) -> "Inputs":
        return replace(self, models=self.models | models)

    def with_sets_marked(self, trained: TextHashes) -> "Inputs":
        """Return these inputs with the sets' pairs marked as trained on if they share text with the `trained` ones."""
        sets = {name: marked(data, trained, self.hashes[f"evaluate.sets.{name}"]) for name, data in self.sets.items()}
        return replace(self, sets=sets)

    def sets_to_test(self) -> dict[str, Tested]:
        """Return each set without the pairs that are marked as trained on. Raise UserError if one has no others."""
        setting = self.config.evaluate.trained_on
        return {name: part_to_test(corpus, f"evaluate.sets.{name}", setting) for name, corpus in self.sets.items()}

    def with_oracle(self, config: LocatedConfig) -> "Inputs":
        """Return these inputs with the config's `oracle.model` added, if it names one."""
        name = config.oracle.model
        if not name or name in self.oracles:
            return self
        oracle = self.find_scoring(name, "oracle.model")
        return replace(self.with_models({name: oracle.source}), oracles=self.oracles | {name: oracle})


def training_inputs(config: LocatedConfig, runs: Sequence[LocatedConfig]) -> Inputs:
    """Read the data, and find every model that the runs need: oracles, starting points and DPO references.

    An oracle is a model whose scores become labels. It is looked up only if it supplies a run's training labels, or
    the targets that held-out pairs are evaluated against.
    """
    inputs = replace(read_inputs(config, runs), runs=tuple(runs))
    run_by_labelling = {(run.labels.source, run.oracle.model): run for run in runs}  # to log each only once
    for run in run_by_labelling.values():
        log_label_origin(run, inputs.pairs)

    for run in runs:
        if "oracle" in label_origin(run, inputs.pairs):
            inputs = inputs.with_oracle(run)
    if "oracle" in target_origin(config, inputs.pairs):
        inputs = inputs.with_oracle(config)

    starting_points = dict.fromkeys(run.model.name for run in runs)  # distinct, and in order
    inputs = inputs.with_models({name: inputs.find(name) for name in starting_points})
    inputs = with_split_groups(_with_references(inputs))

    references = [run.model.reference for run in runs if run.model.kind == "dpo" and run.model.reference]
    inputs = with_earlier_training(inputs, {name: inputs.models[name] for name in (*starting_points, *references)})
    if inputs.pairs.trained_on.any():
        count = f"{inputs.pairs.trained_on.sum():,} of {len(inputs.pairs):,}"
        log.info("%s pairs have a prompt that the model has trained on, and go to the train split", count)
    return inputs


def sweep_inputs(config: LocatedConfig, runs: Sequence[LocatedConfig]) -> Inputs:
    """Return `training_inputs` in which the sets count all of the data as trained on, so that trials test alike."""
    inputs = training_inputs(config, runs)
    if not inputs.sets:
        return inputs
    inputs = inputs.with_sets_marked(inputs.hashes["data.path"])
    inputs.sets_to_test()  # raises, before any trial starts, if nothing is left of one
    return inputs


def with_tested_model(inputs: Inputs) -> tuple[Inputs, ScoringModel]:
    """Find `model.name` as a model to test, cut to `model.layers`. Add it, and what it trained on, to the inputs."""
    require_more_than_edits(inputs.pairs, inputs.config.data.name)
    settings = inputs.config.model
    model = inputs.find_scoring(settings.name, key="model.name", reference=settings.reference, loss=inputs.config.loss)
    # `terms` lists the models that make up a score: one reward model, or a policy and its reference.
    (weight, source), *reference_terms = model.terms
    tested = source.first_layers(settings.layers)
    terms = [(weight, tested)]
    by_name = {settings.name: source}
    for weight, reference in reference_terms:
        by_name.setdefault(settings.reference or reference.name, reference)
        # As in training, a reference is cut with its policy, unless the user names it.
        if tested.layers != source.layers and not settings.reference:
            reference = reference.first_layers(settings.layers)
        terms.append((weight, reference))
    inputs = inputs.with_models({source.name: source for _, source in model.terms})
    return with_earlier_training(inputs, by_name), replace(model, terms=tuple(terms))


def with_split_groups(inputs: Inputs) -> Inputs:
    """Return the inputs with groups joined that share text. Raise UserError if that leaves too few to split."""
    pairs = inputs.pairs
    groups = groups_by_texts(inputs.corpus)
    before = len(set(pairs.group))
    after = len(set(groups))
    if after < len(SPLITS) <= before:
        advice = "Give the pairs their prompts, or a split column whose splits share no response."
        if pairs.has_prompt.all():
            advice = "To split by prompt, set data.columns.group=null."
        raise UserError(
            f"{inputs.config.data.name} cannot be split: its {before:,} groups share responses, which links them into "
            f"{after}, so the model would be tested on text that it trained on. {advice}"
        )
    if after < before:
        log.info("Groups that share text are joined, which makes %s of %s", f"{after:,}", f"{before:,}")
    return replace(
        inputs, corpus=replace(inputs.corpus, pairs=replace(pairs, group=groups)), has_joined_groups=after < before
    )


def with_earlier_training(inputs: Inputs, models: dict[str, ModelSource]) -> Inputs:
    """Add what these models, keyed by the names that the user gave, have trained on; and mark it in all the data."""
    record = earlier_training.trained_on(models, inputs.config.cache)
    return replace(inputs.with_sets_marked(record), trained_on=record, corpus=marked(inputs.corpus, record))


def _with_references(inputs: Inputs) -> Inputs:
    """Add the reference model of each DPO run: `model.reference`, or else the model that the policy starts from."""
    policies = [run.model for run in inputs.runs if run.model.kind == "dpo"]
    names = [(policy.name, policy.reference or policy.name) for policy in policies]
    models = dict(inputs.models)
    for policy_name, reference_name in dict.fromkeys(names):  # each distinct pair once
        source = find_reference(reference_name, models[policy_name], inputs.revisions.get(reference_name))
        models[reference_name] = replace(source, defaults=inputs.defaults)
    return inputs.with_models(models)


def log_label_origin(config: LocatedConfig, pairs: Pairs) -> None:
    """Log where the training labels come from, and any warnings about that."""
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
    """Read the data and, if `with_sets`, the evaluation sets. The only model that is looked up is `evaluate.oracle`.

    `runs` are the configs that will be trained, if any. A pair counts as a bad row if the chat template of one of
    their models, or of an oracle (a model that labels), refuses it. Unless `need_texts`, ids and votes alone will do.
    """
    earlier_record = record_of_results(Folder(config.output))
    if earlier_record is None:
        revisions = {}
        defaults = TextDefaults()
    else:  # the output has results, so keep the model revisions and defaults that they were made with
        revisions = earlier_record["models"]
        defaults = TextDefaults(**earlier_record["defaults"])

    models = [run.model.name for run in runs]
    oracles = [run.oracle.model for run in (config, *runs) if run.oracle.model]
    options = replace(options, data_among=data_among)  # do not take ordray's own files in a folder for data
    check = template_check([*models, *oracles], config.trust_remote_code, revisions)
    corpus = read_corpus(config.data, config.cache, need_texts, replace(options, check=check))

    sets = {}
    if with_sets:  # no oracle reads these
        check = template_check(models, config.trust_remote_code, revisions)
        sets = _read_evaluation_sets(config, replace(options, check=check, few_pairs=True))

    win_rate_oracle = None
    if runs and config.evaluate.oracle:
        win_rate_oracle = find_scoring_model(config.evaluate.oracle, "evaluate.oracle", config.trust_remote_code)
    return Inputs(config, corpus, sets, revisions=revisions, defaults=defaults, win_rate_oracle=win_rate_oracle)


def _read_evaluation_sets(config: LocatedConfig, options: ReadOptions) -> dict[str, Corpus]:
    """Read each of `evaluate.sets`. Raise UserError if one has nothing to evaluate against."""
    sets = {}
    for name, data in config.evaluate.sets.items():
        corpus = read_corpus(data, config.cache, options=options)
        if corpus.pairs.given is None and corpus.pairs.votes is None:
            raise UserError(f"evaluate.sets.{name} has no labels or votes to evaluate against.")
        require_more_than_edits(corpus.pairs, f"evaluate.sets.{name}")
        sets[name] = corpus
    return sets


def template_check(models: list[str], trust_remote_code: bool, revisions: dict[str, str]) -> Callable[[Texts], None]:
    """Return a function that raises BadRow if the chat template of any of the models refuses a pair's texts."""

    @functools.cache
    def checks() -> list[TemplateCheck]:  # loaded lazily, so that a wrong path or column is reported at once
        tokenizers = (
            find_chat_tokenizer(name, trust_remote_code, revisions.get(name)) for name in dict.fromkeys(models)
        )
        return [TemplateCheck(tokenizer) for tokenizer in tokenizers if tokenizer is not None]

    def check(texts: Texts) -> None:
        for check_pair in checks():
            check_pair(*texts)

    return check
