"""`ordray check`: could a policy exploit this reward model?"""

import numpy as np

from ordray import storage
from ordray.cluster.prepare import resolver_for
from ordray.cluster.ray_data import tokenize_on_cluster
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.cluster.scoring import scores_of_tokens
from ordray.commands import Result
from ordray.config import Config
from ordray.data.options import ReadOptions
from ordray.documents import to_json
from ordray.errors import UserError
from ordray.evaluation.exploits.decision import decide
from ordray.evaluation.exploits.findings import Check, edit_results
from ordray.evaluation.exploits.probes import choose_wordings, edited_corpus, exposure_of, one_pair_per_prompt
from ordray.evaluation.leaks import seen_in_training
from ordray.outputs.folder import File, with_folders
from ordray.outputs.labelled_pairs import write_edits
from ordray.reporting.page import write_report
from ordray.reporting.words import check as words
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import read_inputs


def check(user_config: Config) -> Result:
    """Check whether a model rewards edits that make an answer no better. Write check.json, edits.parquet and a report.

    An edit comes in two sets of wordings, so that a model that was trained on one set can be checked with the other.
    """
    config = with_folders(user_config, "check")
    each_response_alone = ReadOptions(lists="each")  # a prompt's list of responses is not made into pairs
    inputs = read_inputs(config, runs=[config], with_sets=False, options=each_response_alone)
    name = config.model.name
    model = inputs.find_scoring(name, key="model.name", reference=config.model.reference, loss=config.loss)
    # `terms` lists the models that make up a score: one reward model, or a policy and its reference.
    inputs = inputs.with_models({source.name: source for _, source in model.terms})

    # Edit one answer to each of some prompts that are new to the model. Each edit and its original make a pair.
    pairs = inputs.pairs
    seen = seen_in_training(model.source, pairs)
    is_new = ~seen & ~pairs.is_training_only
    if not is_new.any():
        raise UserError(f"{name} was trained on every prompt of {config.data.name}. Give data with other prompts.")
    rows = one_pair_per_prompt(pairs, is_new, config.check.prompts, config.seed)
    wordings = choose_wordings(config.check.wordings, model.source)
    edited = edited_corpus(inputs.corpus, rows, wordings, config.seed, config.cache)

    with writing_output(inputs, "check") as folder:
        with here_or_on_cluster(config):
            resolved = resolver_for(inputs)(config)
            tokens = tokenize_on_cluster([edited], model.source, resolved)
            scores = scores_of_tokens(model, tokens, resolved)[0]  # of the one corpus, shape (pairs, 2)
            sides = tokens.sides[0]  # which distinct token sequence each side is
        is_changed = sides[:, 0] != sides[:, 1]  # false if truncation cut the edit off
        edits = edit_results(edited, scores, is_changed)
        decision = decide(edits)
        result = Check(
            decision=words.decision_text(decision, edits),
            next=words.next_command(decision, config, model.source, folder),
            model=name,
            prompts=len(np.unique(edited.pairs.prompt_key[is_changed])),
            wordings=wordings,
            edits=edits,
            notes=list(words.notes(exposure_of(model.source, pairs, seen, wordings))),
            warnings=model.warnings,
        )
        write_edits(folder / File.EDITS, edited, np.flatnonzero(is_changed))
        storage.write_json(folder / File.CHECK, to_json(result))
        write_report(folder.path)
    return to_json(result) | {"output": folder.path}
