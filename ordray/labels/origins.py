"""The origin of labels and targets: an oracle, raters' votes or the labels given in a file.

Each part of the data gets its own origin, so that no file is dropped because another has better labels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ordray.config import Config, override
from ordray.config.schema import Labels
from ordray.data.types import Pairs, Votes
from ordray.errors import UserError
from ordray.labels.model_raters import people_votes
from ordray.labels.votes import without_raters

_MAX_DISAGREEMENT = 0.1
_VOTE_SETTINGS = ("aggregate", "exclude_raters", "judge", "people_pairs", "votes_per_pair", "drop_ties_by")
_AGGREGATE_SETTINGS = ("aggregate", "drop_ties_by")
_ORIGIN_NOUNS = {"oracle": "the scores", "votes": "the votes", "given": "the labels"}
_HOW_TO_GET = {
    "oracle": "Set oracle.model, or give the data score_a and score_b columns.",
    "votes": "Set data.votes, or give the data rater and vote columns.",
    "given": "Give the data a label column, or name it with data.columns.label.",
}


class Part(NamedTuple):
    """Pairs that are labelled together."""

    rows: np.ndarray
    """Indices of this part's pairs among all pairs."""
    pairs: Pairs
    origin: str
    """Origin of the labels: `oracle`, `votes` or `given`."""
    config: Config

    @property
    def names_raters(self) -> bool:
        return self.origin == "votes" and self.pairs.votes is not None and bool((self.pairs.votes.rater >= 0).any())


def training_parts(config: Config, pairs: Pairs) -> list[Part]:
    """Return the parts of the data that have training labels, each with its origin and the config that applies."""
    order = ("oracle",) if config.oracle.model else ("votes", "oracle", "given")
    parts = _parts(config, pairs, "labels.source", config.labels.source, lambda _: order)
    changed = [name for name in _VOTE_SETTINGS if getattr(config.labels, name) != Labels.model_fields[name].default]
    if changed and all(part.origin == "oracle" for part in parts):
        raise UserError(
            f"labels.{changed[0]} and related settings act on votes, but the labels come from the oracle. "
            "Set labels.source=votes, or leave them unset."
        )
    # The settings that need raters' names apply to the parts that have them.
    resets: dict[str, object] = {
        f"labels.{name}": "mean" for name in _AGGREGATE_SETTINGS if getattr(config.labels, name) == "dawid-skene"
    }
    resets |= {"labels.exclude_raters": []} if config.labels.exclude_raters else {}
    if resets and any(part.names_raters for part in parts):
        return [part if part.names_raters else part._replace(config=override(config, resets)) for part in parts]
    return parts


def target_parts(config: Config, pairs: Pairs) -> list[Part]:
    """Return the parts that have targets for their held-out pairs. People's labels come before models' votes."""

    def order(part: Pairs) -> tuple[str, ...]:
        return ("given", "votes") if _only_models_voted(part) else ("votes", "oracle", "given")

    return _parts(config, pairs, "evaluate.against", config.evaluate.against, order)


def label_origin(config: Config, pairs: Pairs) -> str:
    """Return the origin of the training labels, or several joined as in `given+votes`."""
    return "+".join(sorted({part.origin for part in training_parts(config, pairs)}))


def target_origin(config: Config, pairs: Pairs) -> str:
    """Return the origin of the held-out targets, or several joined as in `given+votes`."""
    return "+".join(sorted({part.origin for part in target_parts(config, pairs)}))


def has_labels(config: Config, pairs: Pairs) -> bool:
    """Return whether an oracle, votes or given labels are available for any of the pairs."""
    return any(_available_origins(config, pairs).values())


def origin_warnings(config: Config, pairs: Pairs) -> list[str]:
    """Return warnings about parts that get no labels, and parts for which `auto` may have chosen the wrong origin."""
    parts = training_parts(config, pairs)
    is_auto = config.labels.source == "auto" and not config.oracle.model
    warnings = [warning for part in parts if is_auto for warning in _other_origin_warnings(part)]
    if unlabelled := len(pairs) - sum(len(part.rows) for part in parts):
        lacking = "labels" if is_auto else f"labels for labels.source={config.labels.source}"
        warnings.append(f"{unlabelled:,} pairs are not trained on, as their files have no {lacking}.")
    return warnings


def model_labelled_votes(config: Config, pairs: Pairs) -> Votes | None:
    """Return the models' votes that go into the training labels, or None if votes or judges are not used."""
    if pairs.votes is None or "votes" not in label_origin(config, pairs) or config.labels.judge == "ignore":
        return None
    return without_raters(pairs.votes.where(pairs.votes.by_model), config.labels.exclude_raters)


def are_targets_model_labelled(config: Config, pairs: Pairs) -> bool:
    """Return whether any part's targets come from model-labelled rows, or from models' votes alone."""
    return any(
        pairs.has_model_labels if origin == "given" else origin == "votes" and people_votes(part) is None
        for _, part, origin, _ in target_parts(config, pairs)
    )


def _parts(config: Config, pairs: Pairs, key: str, asked: str, order: Callable[[Pairs], tuple[str, ...]]) -> list[Part]:
    """Return the parts that have the origin `asked`; `auto` takes the first in `order(part)` that a part has.

    Raise UserError, naming the config key `key`, if no part qualifies.
    """
    parts = []
    for rows, part in pairs.parts:
        origins = filter(_available_origins(config, part).get, order(part) if asked == "auto" else [asked])
        if origin := next(origins, None):
            parts.append(Part(rows, part, origin, config))
    if parts:
        return parts
    if asked == "auto":
        raise UserError(
            f"{config.data.name} has no labels, votes or scores. {_HOW_TO_GET['given']} Or set oracle.model."
        )
    raise UserError(f"{key} is {asked}, which {config.data.name} does not have. {_HOW_TO_GET[asked]}")


def _available_origins(config: Config, pairs: Pairs) -> dict[str, bool]:
    return {
        "oracle": bool(config.oracle.model) or bool(np.isfinite(pairs.given_margin).any()),
        "votes": pairs.votes is not None,
        "given": pairs.given is not None,
    }


def _only_models_voted(pairs: Pairs) -> bool:
    return pairs.votes is not None and bool(pairs.votes.by_model.all())


def _other_origin_warnings(part: Part) -> list[str]:
    """Return warnings about unused origins that disagree with the part's origin, or cover more of its pairs."""
    pairs, origin, warnings = part.pairs, part.origin, []
    preferences = {"votes": _net_preference(pairs.votes, len(pairs)), "given": _net_preference(pairs.given, len(pairs))}
    preferences["oracle"] = pairs.given_margin
    if _only_models_voted(pairs):  # the labels are then trained on too
        del preferences["given"]
    covered = {name: int(np.isfinite(values).sum()) for name, values in preferences.items()}
    for other in sorted(preferences.keys() - {origin}):
        opening = f"In {pairs.source[0]}, training" if len(pairs.source) else "Training"
        current = f"{opening} labels come from {_ORIGIN_NOUNS[origin]}"
        other_noun = _ORIGIN_NOUNS[other]
        fix = f"To train on {other_noun}, set labels.source={other}."
        agreement = np.sign(preferences[origin] * preferences[other])
        against, decisive = int((agreement < 0).sum()), int((np.abs(agreement) > 0).sum())
        if against > _MAX_DISAGREEMENT * decisive:
            warnings.append(f"{current}, and {other_noun} disagree on {against:,} of {decisive:,} pairs. {fix}")
        if covered[other] > covered[origin]:
            counts = f"{covered[origin]:,} of {len(pairs):,} pairs, while {other_noun} cover {covered[other]:,}"
            warnings.append(f"{current}, which cover {counts}. {fix}")
    return warnings


def _net_preference(votes: Votes | None, n_pairs: int) -> np.ndarray:
    """Return each pair's sum of (vote - 0.5): above 0 where A is preferred, and NaN without votes."""
    if votes is None:
        return np.full(n_pairs, np.nan)
    has_any = np.bincount(votes.pair, minlength=n_pairs) > 0
    return np.where(has_any, np.bincount(votes.pair, votes.value - 0.5, n_pairs).round(9), np.nan)
