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
from ordray.errors import UserError
from ordray.outputs.folder import File, with_folders
from ordray.outputs.responses import write_responses
from ordray.runs.claiming import writing_output
from ordray.runs.inputs import read_inputs

_SHOWN = 3


def score(user_config: Config) -> Result:
    """Score the data with `oracle.model`: pairs into scores.parquet, lists of responses into responses.parquet."""
    if not (oracle := user_config.oracle.model):
        raise UserError("Set oracle.model to the model that is to score the pairs.")
    config = with_folders(user_config, "score")
    inputs = read_inputs(config, [], with_sets=False, options=ReadOptions(lists="each")).with_oracle(config)
    pairs, are_responses = inputs.pairs, inputs.pairs.layout == expansion.GENERATIONS
    if expansion.GENERATIONS in pairs.layout and not are_responses:
        raise UserError(f"{config.data.name} holds both pairs and lists of responses. Score each kind apart.")
    if are_responses and config.data.sources:
        raise UserError("Responses are scored a file at a time. Give them as data.path, which may list several.")
    with writing_output(inputs, "responses" if are_responses else "score") as folder, here_or_on_cluster(config):
        score_a, score_b = prepare(inputs, resolver_for(inputs)).oracle_scores[oracle].T
        result = {"output": folder.path, "rows": pairs.reading["rows"], "warnings": inputs.oracles[oracle].warnings}
        result |= _extremes(inputs.corpus, score_a, score_b)
        if are_responses:
            count = write_responses(folder / File.RESPONSES, config.data, inputs.corpus, score_a)
            bad = pairs.counts.get("bad_row", 0)
            left_out = {"bad_row": bad, "max_pairs": pairs.counts["read"] - count - bad}
            return result | {"counts": {"read": pairs.counts["read"], "responses": count} | left_out}
        table = pa.table({"id": pa.array(pairs.id, pa.string()), "score_a": score_a, "score_b": score_b})
        storage.write_table(folder / File.SCORES, table)
    return result | {"counts": pairs.counts | {"used": len(table)}}


def _extremes(corpus: Corpus, score_a: np.ndarray, score_b: np.ndarray) -> Result:
    """Return the few `best` and `worst` responses, each with its score and prompt. Of equal scores, one is shown."""
    scores, first = np.unique(np.concatenate([score_a, score_b]), return_index=True)
    extremes = {}
    for name, shown in (("best", slice(None, -_SHOWN - 1, -1)), ("worst", slice(_SHOWN))):
        is_b, rows = np.divmod(first[shown], len(score_a))
        extremes[name] = [
            {"score": float(score), "prompt": pair["prompt"], "response": pair["response_b" if side else "response_a"]}
            for score, side, pair in zip(scores[shown], is_b, corpus.excerpts(rows, 240), strict=True)
        ]
    return extremes
