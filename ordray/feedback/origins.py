"""Where labels and targets come from: an oracle, raters' votes or the labels given in a file.

That is settled for each part of the data by itself, so that no file is dropped because another has better labels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ordray.config import Config, override
from ordray.config.schema import Labels
from ordray.errors import UserError
from ordray.feedback.model_raters import people_votes
from ordray.feedback.votes import without_raters
from ordray.pairs.schema import Pairs, Votes

_DISAGREEMENT = 0.1
_ON_VOTES = ("aggregate", "exclude_raters", "judge", "people_pairs", "votes_per_pair", "drop_ties_by")
_AGGREGATES = ("aggregate", "drop_ties_by")
_IN_THE_FILE = {"oracle": "the scores", "votes": "the votes", "given": "the labels"}
_HOW_TO_GET = {
    "oracle": "Set oracle.model, or give the data score_a and score_b columns.",
    "votes": "Set data.votes, or give the data rater and vote columns.",
    "given": "Give the data a label column, or name it with data.columns.label.",
}


class Part(NamedTuple):
    """Pairs that are labelled together."""

    rows: np.ndarray
    """Their places among all pairs."""
    pairs: Pairs
    origin: str
    """`oracle`, `votes` or `given`."""
    config: Config

    @property
    def names_raters(self) -> bool:
        return self.origin == "votes" and self.pairs.votes is not None and bool((self.pairs.votes.rater >= 0).any())


def training_parts(config: Config, pairs: Pairs) -> list[Part]:
    """The parts that have training labels."""
    order = ("oracle",) if config.oracle.model else ("votes", "oracle", "given")
    parts = _parts(config, pairs, "labels.source", config.labels.source, lambda _: order)
    on_votes = [name for name in _ON_VOTES if getattr(config.labels, name) != Labels.model_fields[name].default]
    if on_votes and all(part.origin == "oracle" for part in parts):
        raise UserError(
            f"labels.{on_votes[0]} and its like act on votes, but the labels come from the oracle. "
            "Set labels.source=votes, or leave them unset."
        )
    # The settings that need raters' names apply to the parts that have them.
    unset: dict[str, object] = {
        f"labels.{name}": "mean" for name in _AGGREGATES if getattr(config.labels, name) == "dawid-skene"
    }
    unset |= {"labels.exclude_raters": []} if config.labels.exclude_raters else {}
    if unset and any(part.names_raters for part in parts):
        return [part if part.names_raters else part._replace(config=override(config, unset)) for part in parts]
    return parts


def target_parts(config: Config, pairs: Pairs) -> list[Part]:
    """The parts that have targets for their held-out pairs. People's labels come before models' votes."""

    def order(part: Pairs) -> tuple[str, ...]:
        return ("given", "votes") if _only_models_voted(part) else ("votes", "oracle", "given")

    return _parts(config, pairs, "evaluate.against", config.evaluate.against, order)


def label_origin(config: Config, pairs: Pairs) -> str:
    """Where the training labels come from: one origin, or several such as `given+votes`."""
    return "+".join(sorted({part.origin for part in training_parts(config, pairs)}))


def target_origin(config: Config, pairs: Pairs) -> str:
    """Where the targets come from, spelled as by `label_origin`."""
    return "+".join(sorted({part.origin for part in target_parts(config, pairs)}))


def has_labels(config: Config, pairs: Pairs) -> bool:
    return any(_available(config, pairs).values())


def origin_warnings(config: Config, pairs: Pairs) -> list[str]:
    """Warn of parts that get no labels, and of those for which `auto` may have taken the wrong kind."""
    parts = training_parts(config, pairs)
    is_auto = config.labels.source == "auto" and not config.oracle.model
    warnings = [warning for part in parts if is_auto for warning in _on_other_kinds(part)]
    if without := len(pairs) - sum(len(part.rows) for part in parts):
        lacking = "labels" if is_auto else f"labels for labels.source={config.labels.source}"
        warnings.append(f"{without:,} pairs are not trained on, as their files have no {lacking}.")
    return warnings


def model_labelled_votes(config: Config, pairs: Pairs) -> Votes | None:
    """The model-labelled votes that training labels are made of."""
    if pairs.votes is None or "votes" not in label_origin(config, pairs) or config.labels.judge == "ignore":
        return None
    return without_raters(pairs.votes.where(pairs.votes.by_model), config.labels.exclude_raters)


def are_targets_model_labelled(config: Config, pairs: Pairs) -> bool:
    """Whether any part's are."""
    return any(
        pairs.has_model_labels if origin == "given" else origin == "votes" and people_votes(part) is None
        for _, part, origin, _ in target_parts(config, pairs)
    )


def _parts(config: Config, pairs: Pairs, key: str, asked: str, order: Callable[[Pairs], tuple[str, ...]]) -> list[Part]:
    """Each part with the origin that `key` asks for or, for `auto`, with the first in its `order` that it has."""
    parts = []
    for rows, part in pairs.parts:
        origins = filter(_available(config, part).get, order(part) if asked == "auto" else [asked])
        if origin := next(origins, None):
            parts.append(Part(rows, part, origin, config))
    if parts:
        return parts
    if asked == "auto":
        raise UserError(
            f"{config.data.name} has no labels, votes or scores. {_HOW_TO_GET['given']} Or set oracle.model."
        )
    raise UserError(f"{key} is {asked}, which {config.data.name} does not have. {_HOW_TO_GET[asked]}")


def _available(config: Config, pairs: Pairs) -> dict[str, bool]:
    return {
        "oracle": bool(config.oracle.model) or bool(np.isfinite(pairs.given_margin).any()),
        "votes": pairs.votes is not None,
        "given": pairs.given is not None,
    }


def _only_models_voted(pairs: Pairs) -> bool:
    return pairs.votes is not None and bool(pairs.votes.by_model.all())


def _on_other_kinds(part: Part) -> list[str]:
    """Warn of other kinds of label that disagree with the part's own, or cover more of its pairs."""
    pairs, origin, warnings = part.pairs, part.origin, []
    leans = {name: _lean(votes, len(pairs)) for name, votes in (("votes", pairs.votes), ("given", pairs.given))}
    leans["oracle"] = pairs.given_margin
    if _only_models_voted(pairs):  # the labels are then trained on too
        del leans["given"]
    covered = {name: int(np.isfinite(lean).sum()) for name, lean in leans.items()}
    for other in sorted(leans.keys() - {origin}):
        within = f"In {pairs.source[0]}, training" if len(pairs.source) else "Training"
        ours, theirs = f"{within} labels come from {_IN_THE_FILE[origin]}", _IN_THE_FILE[other]
        fix = f"To train on {theirs}, set labels.source={other}."
        agreement = np.sign(leans[origin] * leans[other])
        against, decisive = int((agreement < 0).sum()), int((np.abs(agreement) > 0).sum())
        if against > _DISAGREEMENT * decisive:
            warnings.append(f"{ours}, and {theirs} disagree on {against:,} of {decisive:,} pairs. {fix}")
        if covered[other] > covered[origin]:
            counts = f"{covered[origin]:,} of {len(pairs):,} pairs, while {theirs} cover {covered[other]:,}"
            warnings.append(f"{ours}, which cover {counts}. {fix}")
    return warnings


def _lean(votes: Votes | None, n_pairs: int) -> np.ndarray:
    """Above 0 where A is preferred, and NaN for a pair that has none."""
    if votes is None:
        return np.full(n_pairs, np.nan)
    has_any = np.bincount(votes.pair, minlength=n_pairs) > 0
    return np.where(has_any, np.bincount(votes.pair, votes.value - 0.5, n_pairs).round(9), np.nan)
