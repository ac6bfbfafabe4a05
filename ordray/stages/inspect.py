"""`ordray inspect`: what ordray makes of the data. It writes nothing and starts no Ray."""

from typing import Any

import numpy as np
import pyarrow as pa

from ordray import chance
from ordray.config import Config
from ordray.errors import UserError
from ordray.feedback.labelling import histogram
from ordray.feedback.raters import rater_tables
from ordray.metrics.quality import Targets, baseline_margins, measure
from ordray.pairs.reading import read_pairs
from ordray.pairs.schema import TEXTS, Pairs

_SAMPLE = 2500


def inspect(config: Config) -> dict[str, Any]:
    sample = TEXTS.empty_table()

    def keep(texts: pa.Table) -> None:
        nonlocal sample
        sample = pa.concat_tables([sample, texts])
        keys = np.fromiter(map(chance.key_of, sample["id"].to_pylist()), np.uint64)
        sample = sample.take(keys.argsort()[:_SAMPLE])

    pairs = read_pairs(config.data, keep)
    return rater_tables(pairs) | {
        "layout": pairs.layout,
        "counts": pairs.counts | {"used": len(pairs)},
        "groups": len(set(pairs.group)),
        "reading": pairs.reading,
        "labels": _labels(pairs),
        "lengths": _lengths(config, sample) if pairs.has_texts else None,
    }


def _labels(pairs: Pairs) -> dict[str, Any] | None:
    votes = pairs.votes if pairs.votes is not None else pairs.given
    if votes is None:
        return None
    targets = Targets.of_votes(votes, len(pairs))
    longer = measure(baseline_margins(pairs.length_a, pairs.length_b)["longer wins"], targets, 1.0)
    return {
        "source": "votes" if pairs.votes is not None else "given",
        "judgements": len(votes),
        "histogram": histogram(targets.share),
        "ties": float((votes.value == 0.5).mean()),
        "longer_wins": longer["accuracy"] if pairs.has_texts else None,
    }


def _lengths(config: Config, sample: pa.Table) -> dict[str, Any]:
    from ordray.models.source import find_model  # takes seconds, so only once the data has been read

    try:
        source = find_model(config.model.name, "model.name", config.trust_remote_code)
    except UserError as error:
        if config.model.name != Config().model.name:
            raise
        return {"unknown": str(error)}
    columns = sample.to_pydict()
    encoder = source.encoder(config.data.max_length)
    encoded = encoder.encode(columns["prompt"], list(zip(columns["response_a"], columns["response_b"], strict=True)))
    tokens = [len(side.ids) for pair in encoded for side in pair.sides]
    return {
        "model": config.model.name,
        "max_length": encoder.max_length,
        "pairs": len(encoded),
        "median_tokens": int(np.median(tokens)),
        "most_tokens": max(tokens),
        "cut": sum(pair.cut for pair in encoded),
        "identical": sum(np.array_equal(pair.sides[0].ids, pair.sides[1].ids) for pair in encoded),
    }
