"""`ordray inspect`: show how ordray reads the data. It writes nothing and starts no Ray."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ordray import hashing
from ordray.cache.tokens import typed_marks_warning
from ordray.commands import Result
from ordray.config import Config
from ordray.data.options import ReadOptions
from ordray.data.reading import read_pairs
from ordray.data.tokens.cutting import training_limit
from ordray.data.tokens.tokenizer import LosesText, PairTokenizer, Tokenized
from ordray.data.types import TEXTS, Pairs, Texts
from ordray.documents import to_json
from ordray.errors import UserError
from ordray.evaluation.audit.raters import rater_tables
from ordray.labels.labelling import histogram
from ordray.labels.origins import label_origin, origin_warnings
from ordray.labels.votes import votes_or_labels
from ordray.metrics.quality import Targets, measure
from ordray.models.files.lookup import find_model
from ordray.outputs.ownership import data_among
from ordray.runs.inputs import template_check

_SAMPLE_PAIRS = 2500
_SHOWN_PAIRS = 3


@dataclass(frozen=True)
class _TokenizedSample:
    """How the model would read a sample of the pairs."""

    lengths: Result | None
    shown: list[dict[str, str]] = field(default_factory=list)
    """A few pairs, decoded from their tokens."""
    warnings: list[str] = field(default_factory=list)


def inspect(config: Config) -> Result:
    """Read the data and describe its layout, counts, labels and raters, and the token lengths of a sample."""
    sample = TEXTS.empty_table()

    def keep(texts: pa.Table) -> None:
        """Add a batch to the sample, keeping the pairs whose ids have the lowest hashes."""
        nonlocal sample
        sample = pa.concat_tables([sample, texts])
        keys = hashing.keys_of(sample["id"].to_pylist())
        sample = sample.take(keys.argsort()[:_SAMPLE_PAIRS])

    check_template = template_check([config.model.name], config.trust_remote_code, revisions={})

    def check(texts: Texts) -> None:
        """Let a pair through that loses text, and would stop another command, to show what the model gets of it."""
        try:
            check_template(texts)
        except LosesText:
            if config.data.bad_rows == "skip":
                raise

    options = ReadOptions(data_among=data_among, check=check)  # ordray's files in a data folder are not read as data
    pairs = read_pairs(config.data, keep, options)
    tokenized = _tokenize_sample(config, sample) if pairs.has_texts else _TokenizedSample(lengths=None)
    label_source, label_warnings = _origin_and_warnings(config, pairs)
    result: Result = {
        **to_json(rater_tables(pairs)),
        "layout": pairs.layout,
        "counts": pairs.counts | {"used": len(pairs)},
        "rows": pairs.reading["rows"],
        "groups": len(set(pairs.group)),
        "reading": pairs.reading,  # the account of how the files were read
        "labels": _label_summary(pairs),
        "source": label_source,
        "warnings": [*pairs.reading["warnings"], *label_warnings, *tokenized.warnings],
        "lengths": tokenized.lengths,
        "shown": tokenized.shown,
    }
    if config.data.sources:
        result["sources"] = pairs.reading["sources"]
    return result


def _origin_and_warnings(config: Config, pairs: Pairs) -> tuple[str | None, list[str]]:
    """Return where training labels would come from, with warnings; or None and the error if there is no origin."""
    try:
        return label_origin(config, pairs), origin_warnings(config, pairs)
    except UserError as error:  # shown as a warning, so that the rest of the result is still printed
        return None, [str(error)]


def _label_summary(pairs: Pairs) -> Result | None:
    """Summarise the votes or given labels: their histogram, ties and length bias. Return None if there are none."""
    votes = votes_or_labels(pairs)
    if votes is None:
        return None
    targets = Targets.of_votes(votes, len(pairs))
    margin_by_length = np.sign(pairs.length_a - pairs.length_b)  # of a model that always prefers the longer response
    longer = measure(margin_by_length, targets, 1.0)
    return {
        "source": "votes" if pairs.votes is not None else "given",
        "judgements": len(votes),
        "histogram": histogram(targets.share),
        "ties": float((votes.value == 0.5).mean()),
        "longer_wins": longer.accuracy if pairs.has_texts else None,
    }


def _tokenize_sample(config: Config, sample: pa.Table) -> _TokenizedSample:
    """Tokenise the sample for `model.name`, and describe its lengths, a few of its pairs and any harm to its texts.

    If the default model cannot be found, report the lengths as unknown; for a model that the user chose, raise.
    """
    try:
        source = find_model(config.model.name, "model.name", config.trust_remote_code)
    except UserError as error:
        if config.model.name != Config().model.name:
            raise
        return _TokenizedSample(lengths={"unknown": str(error)})

    columns = sample.to_pydict()
    source = source.trained_as(config.model.kind)
    tokenizer = source.pair_tokenizer(config.data.max_length)
    responses = list(zip(columns["response_a"], columns["response_b"], strict=True))
    encoded = tokenizer.encode(columns["prompt"], responses)
    if tokenizer.in_pieces:  # show them as training cuts them
        lengths = np.array([len(side.ids) for pair in encoded for side in pair.sides])
        tokenizer = source.pair_tokenizer(training_limit(lengths))
        if lengths.max() > tokenizer.max_length or any(pair.cut for pair in encoded):
            encoded = tokenizer.encode(columns["prompt"], responses)

    lost = np.array([pair.lost for pair in encoded])  # the chat template left some of the text out
    typed_special = np.array([pair.typed_marks for pair in encoded])  # the text spells out a special token
    warnings = []
    if lost.any():
        warnings.append(
            f"{lost.sum():,} of {len(lost):,} pairs lose text: the chat template of {config.model.name} leaves out "
            "their reasoning, tools or whole turns. Training and scoring refuse them; use a template that keeps them."
        )
    if typed_special.any():
        warnings.append(typed_marks_warning(typed_special, config.model.name))
    rows_with_lost_text_first = sorted(range(len(encoded)), key=lambda row: not encoded[row].lost)
    shown_rows = rows_with_lost_text_first[:_SHOWN_PAIRS]
    return _TokenizedSample(
        lengths=_lengths(config.model.name, tokenizer, encoded),
        shown=[{"id": columns["id"][row], **_decoded(tokenizer, encoded[row])} for row in shown_rows],
        warnings=warnings,
    )


def _lengths(model: str, tokenizer: PairTokenizer, encoded: list[Tokenized]) -> Result:
    """Summarise the pairs' lengths in tokens, and count those that did not reach the model whole and distinct."""
    tokens = [len(side.ids) for pair in encoded for side in pair.sides]
    return {
        "model": model,
        "max_length": tokenizer.max_length,
        "pairs": len(encoded),
        "median_tokens": int(np.median(tokens)),
        "most_tokens": max(tokens),
        "cut": sum(pair.cut for pair in encoded),
        "identical": sum(np.array_equal(pair.sides[0].ids, pair.sides[1].ids) for pair in encoded),
        "lost": sum(pair.lost for pair in encoded),
    }


def _decoded(tokenizer: PairTokenizer, pair: Tokenized) -> dict[str, str]:
    """Decode a tokenised pair back into its prompt and two responses."""
    side_a, side_b = pair.sides
    start = min(side_a.start, side_b.start)  # of the response, after the prompt that both sides share
    parts = {"prompt": side_a.ids[:start], "response_a": side_a.ids[start:], "response_b": side_b.ids[start:]}
    return {name: tokenizer.tokenizer.decode(ids.tolist()) for name, ids in parts.items()}
