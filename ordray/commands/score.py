"""`ordray score`."""

import numpy as np
import pyarrow as pa

from ordray import storage
from ordray.cache.corpus import Corpus
from ordray.cluster.prepare import prepare, resolver_for
from ordray.cluster.runtime.this_process import here_or_on_cluster
from ordray.commands import Result
from ordray.config import Config
from ordray.data.options import ReadOptions
from ordray.data.schema.layouts import expansion
from ordray.data.types import Pairs
from ordray.documents import to_json
from ordray.errors import UserError, redact
from ordray.evaluation.policies.answers import telling_row
from ordray.evaluation.policies.comparison import compare_policies
from ordray.evaluation.policies.decision import choose
from ordray.evaluation.policies.results import Example, Policies
from ordray.outputs.folder import File, Folder, with_folders
from ordray.outputs.responses import write_responses
from ordray.reporting.page import write_report
from ordray.reporting.words import policies as words
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import Inputs, read_inputs, with_earlier_training
from ordray.runs.policy_file import PolicyFile, read_policies

_SHOWN = 3
_EXCERPT_CHARACTERS = 240


def score(user_config: Config) -> Result:
    """Score the data with `oracle.model`: pairs into scores.parquet, lists of responses into responses.parquet.

    If the responses name the policies that wrote them, those are compared too, in policies.json and a report.
    """
    oracle = user_config.oracle.model
    if not oracle:
        raise UserError("Set oracle.model to the model that is to score the pairs.")
    config = with_folders(user_config, "score")
    each_response_alone = ReadOptions(lists="each")  # a prompt's list of responses is not made into pairs
    inputs = read_inputs(config, runs=[], with_sets=False, options=each_response_alone).with_oracle(config)
    pairs = inputs.pairs
    # `layout` names the data's format, and GENERATIONS is lists of responses. Several formats are joined by "+".
    are_responses = pairs.layout == expansion.GENERATIONS
    mixes_both_kinds = expansion.GENERATIONS in pairs.layout and not are_responses
    if mixes_both_kinds:
        raise UserError(f"{config.data.name} holds both pairs and lists of responses. Score each kind apart.")
    if are_responses and config.data.sources:
        raise UserError("Responses are scored a file at a time. Give them as data.path, which may list several.")

    command = "score"
    policy_file = None
    if are_responses:
        policy_file = read_policies(config, inputs.corpus)
        command = "policies" if policy_file else "responses"
    elif config.evaluate.baseline is not None:
        raise UserError(f"evaluate.baseline is set, but {config.data.name} holds pairs. Give a row for each answer.")

    compared: Result = {}
    with writing_output(inputs, command) as folder, here_or_on_cluster(config):
        prepared = prepare(inputs, resolver_for(inputs))
        score_a, score_b = prepared.oracle_scores[oracle].T
        extremes = _extremes(inputs.corpus, score_a, score_b)
        if are_responses:  # each is read as side A of a pair
            counts = _write_responses(folder, inputs, score_a, prepared.oracle_cut[oracle])
        else:
            counts = _write_pairs(folder, pairs, score_a, score_b)
        if policy_file:
            compared = to_json(_compare(policy_file, inputs, oracle, score_a))
            storage.write_json(folder / File.POLICIES, compared)
            write_report(folder.path)
    return {
        "output": folder.path,
        "rows": pairs.reading["rows"],
        "warnings": inputs.oracles[oracle].warnings,
        **extremes,
        "counts": counts,
        **compared,
    }


def _compare(file: PolicyFile, inputs: Inputs, oracle: str, scores: np.ndarray) -> Policies:
    """Compare the policies by the oracle's `scores` of the corpus's rows, and decide which to keep."""
    answers = file.scored(scores)
    policies = compare_policies(answers, file.baseline)
    choice = choose(policies, file.baseline)
    model = inputs.oracles[oracle]
    has_new_prompts = not with_earlier_training(inputs, {oracle: model.source}).pairs.trained_on.all()

    examples = {}
    for name, policy in policies.items():
        if policy.flaw:
            (texts,) = inputs.corpus.excerpts([telling_row(answers[name], policy.flaw)], _EXCERPT_CHARACTERS)
            examples[name] = Example(prompt=texts["prompt"], response=texts["response_a"])
    return Policies(
        decision=words.decision_text(choice, policies, file.baseline),
        next=words.next_command(choice, policies, inputs.config, has_new_prompts),
        keep=choice.keep,
        oracle=redact(oracle),
        baseline=file.baseline,
        prompts=file.prompts,
        unshared_prompts=file.unshared_prompts,
        unnamed_answers=file.unnamed_answers,
        gold_column=file.gold_column,
        policies=policies,
        examples=examples,
        warnings=model.warnings,
    )


def _write_pairs(folder: Folder, pairs: Pairs, score_a: np.ndarray, score_b: np.ndarray) -> dict[str, int]:
    """Write scores.parquet, and return the counts of pairs read, left out and used."""
    table = pa.table({"id": pa.array(pairs.id, pa.string()), "score_a": score_a, "score_b": score_b})
    storage.write_table(folder / File.SCORES, table)
    return pairs.counts | {"used": len(table)}


def _write_responses(folder: Folder, inputs: Inputs, scores: np.ndarray, cut: np.ndarray) -> dict[str, int]:
    """Write responses.parquet, and return the counts of responses read, written and left out."""
    written = write_responses(folder / File.RESPONSES, inputs.config.data, inputs.corpus, scores, cut=cut)
    read = inputs.pairs.counts["read"]
    bad = inputs.pairs.counts.get("bad_row", 0)
    return {"read": read, "responses": written, "bad_row": bad, "max_pairs": read - written - bad}


def _extremes(corpus: Corpus, score_a: np.ndarray, score_b: np.ndarray) -> Result:
    """Return the few `best` and `worst` responses, each with its score and prompt. Of equal scores, one is shown."""
    scores = np.concatenate([score_a, score_b])
    _, worst_first = np.unique(scores, return_index=True)  # an index into `scores` for each distinct score

    def describe(indices: np.ndarray) -> list[Result]:
        sides, rows = np.divmod(indices, len(score_a))  # all of side A come first in `scores`
        described = []
        for index, side, pair in zip(indices, sides, corpus.excerpts(rows, _EXCERPT_CHARACTERS), strict=True):
            response = pair["response_a"] if side == 0 else pair["response_b"]
            described.append({"score": float(scores[index]), "prompt": pair["prompt"], "response": response})
        return described

    best_first = worst_first[::-1]
    return {"best": describe(best_first[:_SHOWN]), "worst": describe(worst_first[:_SHOWN])}
