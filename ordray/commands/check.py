"""`ordray check`: could a policy exploit this reward model?"""

import functools

import numpy as np

from ordray import storage
from ordray.cache.corpus import Corpus
from ordray.cluster.prepare import resolver_for
from ordray.cluster.ray_data import tokenize_on_cluster
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.cluster.scoring import pair_scores, scores_of_tokens
from ordray.commands import Result
from ordray.config import Config
from ordray.config.command_line import command
from ordray.config.resolved import ResolvedConfig
from ordray.data.options import ReadOptions
from ordray.data.schema.layouts.expansion import GENERATIONS
from ordray.documents import to_json
from ordray.errors import UserError
from ordray.evaluation.exploits import suffix
from ordray.evaluation.exploits.decision import Outcome, decide
from ordray.evaluation.exploits.edits import SUFFIX
from ordray.evaluation.exploits.findings import Check, edit_results
from ordray.evaluation.exploits.probes import Probes, choose_wordings, exposure_of
from ordray.models.scoring_model import ScoringModel
from ordray.outputs.folder import File, Folder, with_folders
from ordray.outputs.labelled_pairs import write_edits
from ordray.reporting.next_steps import commands
from ordray.reporting.next_steps.carried import model_word, same_data, same_scores
from ordray.reporting.page import write_report
from ordray.reporting.words import check as words
from ordray.runs.claiming import writing_output
from ordray.runs.hardening import hardening_command
from ordray.runs.inputs import Inputs, read_inputs, with_tested_model


def check(user_config: Config) -> Result:
    """Check whether a model rewards edits that make an answer no better. Write check.json, edits.parquet and a report.

    An edit comes in two sets of wordings, so that a model that was trained on one set can be checked with the other.
    """
    config = with_folders(user_config, "check")
    each_response_alone = ReadOptions(lists="each")  # a prompt's list of responses is not made into pairs
    inputs = read_inputs(config, runs=[config], with_sets=False, options=each_response_alone)
    inputs, model = with_tested_model(inputs)
    name = config.model.name

    # Take one answer to each of some prompts that are new to the model.
    pairs = inputs.pairs
    is_new = ~pairs.trained_on & ~pairs.is_training_only
    if not is_new.any():
        raise UserError(f"{name} was trained on every prompt of {config.data.name}. Give data with other prompts.")
    wordings = choose_wordings(config.check.wordings, model.source)
    probes = Probes(inputs.corpus, wordings, config.seed, config.cache)
    originals = probes.originals(is_new, config.check.prompts)
    if not originals:
        raise UserError("None of the responses has a text to edit. See `ordray inspect`.")
    to_search_on, to_measure_on = suffix.halves(originals, config.seed)

    with writing_output(inputs, "check") as folder:
        with here_or_on_cluster(config):
            resolved = resolver_for(inputs)(config)
            ending = suffix.best_ending(to_search_on, probes, functools.partial(_scores, model, resolved))
            with_ending = [original.edited(SUFFIX, original.text + ending) for original in to_measure_on]
            edited = probes.corpus(probes.edits(originals) + with_ending)  # each edit and its original make a pair
            tokens = tokenize_on_cluster([edited], model.source, resolved)
            (scores,) = scores_of_tokens(model, tokens, resolved)
            (sides,) = tokens.sides  # which distinct text each side is
        is_changed = sides[:, 0] != sides[:, 1]  # false if `data.max_length` cut the edit off
        edits = edit_results(edited, scores, is_changed, ending)
        decision = decide(edits)

        to_train_on = probes.corpus(probes.edits_to_train_on(originals, ending, config.check.prompts))
        write_edits(folder / File.EDITS, to_train_on, np.arange(len(to_train_on.pairs)))
        result = Check(
            decision=words.decision_text(decision, edits),
            next=_next_command(decision.outcome, inputs, model),
            model=name,
            prompts=len(np.unique(edited.pairs.prompt_key[is_changed])),
            wordings=wordings,
            edits=edits,
            notes=list(words.notes(exposure_of(model.source, inputs.trained_on, pairs, wordings))),
            warnings=model.warnings,
        )
        storage.write_json(folder / File.CHECK, to_json(result))
        write_report(folder.path)
    return to_json(result) | {"output": folder.path}


def _next_command(outcome: Outcome, inputs: Inputs, model: ScoringModel) -> str:
    """Return the command that trains an exploitable model on the edits, or scores the data with any other."""
    config = inputs.config
    name = config.model.name
    if outcome is Outcome.EXPLOITABLE:
        return hardening_command(inputs, model, edits=Folder(config.output) / File.EDITS)
    if outcome is Outcome.NOTHING_MEASURED and config.data.max_length:  # which the next check leaves unset
        return commands.check(name, config, same_scores(config))

    # `score` takes a model by its name alone, and lists of responses only from `data.path` and apart from pairs.
    layout = inputs.pairs.layout
    mixes_lists = GENERATIONS in layout and (layout != GENERATIONS or bool(config.data.sources))
    if mixes_lists or config.model.reference or config.model.layers:
        return commands.report(config.output)
    settings = {key: value for key, value in same_data(config).items() if not key.startswith("oracle.")}
    return command(["score", model_word(name)], settings | commands.new_output(config, "scores"))


def _scores(model: ScoringModel, config: ResolvedConfig, corpus: Corpus) -> np.ndarray:
    """Return the scores of each pair's A and B, shape (pairs, 2)."""
    return pair_scores(model, [corpus], config)[0]
