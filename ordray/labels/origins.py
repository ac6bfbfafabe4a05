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
        """Whether the labels come from votes, some of which name their rater."""
        if self.origin != "votes" or self.pairs.votes is None:
            return False
        return bool((self.pairs.votes.rater >= 0).any())


def training_parts(config: Config, pairs: Pairs) -> list[Part]:
    """Return the parts of the data that have training labels, each with its labels' origin and its config.

    A part is the pairs from one source with one kind of label. Its origin is the first that it has of those preferred:
    raters' `votes`, an `oracle`'s scores, or the labels `given` in the file.
    """
    if config.labels.source != "auto":
        preferred: list[str] = [config.labels.source]
    elif config.oracle.model:
        preferred = ["oracle"]
    else:
        preferred = ["votes", "oracle", "given"]
    parts = _parts(config, pairs, lambda _: preferred)
    if not parts:
        raise _no_origin_error(config, "labels.source", config.labels.source)

    changed = [name for name in _VOTE_SETTINGS if getattr(config.labels, name) != Labels.model_fields[name].default]
    if changed and all(part.origin == "oracle" for part in parts):
        raise UserError(
            f"labels.{changed[0]} and related settings act on votes, but the labels come from the oracle. "
            "Set labels.source=votes, or leave them unset."
        )
    if any(part.names_raters for part in parts):  # settings that need raters' names then skip the parts without any
        return [_with_settings_that_apply(part) for part in parts]
    return parts


def _with_settings_that_apply(part: Part) -> Part:
    """Reset the settings that need raters' names for a part that has none, so that they apply to the other parts."""
    if part.names_raters:
        return part
    settings = part.config.labels
    resets: dict[str, object] = {}
    if settings.aggregate == "dawid-skene":
        resets["labels.aggregate"] = "mean"
    if settings.drop_ties_by == "dawid-skene":
        resets["labels.drop_ties_by"] = "mean"
    if settings.exclude_raters:
        resets["labels.exclude_raters"] = []
    if not resets:
        return part
    return part._replace(config=override(part.config, resets))


def target_parts(config: Config, pairs: Pairs) -> list[Part]:
    """Return the parts that have targets for their held-out pairs. People's labels come before models' votes."""
    against = config.evaluate.against

    def preferred(part: Pairs) -> list[str]:
        if against != "auto":
            return [against]
        if _only_models_voted(part):
            return ["given", "votes"]
        return ["votes", "oracle", "given"]

    parts = _parts(config, pairs, preferred)
    if not parts:
        raise _no_origin_error(config, "evaluate.against", against)
    return parts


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
    warnings = []
    if is_auto:
        for part in parts:
            warnings += _other_origin_warnings(part)
    unlabelled = len(pairs) - sum(len(part.rows) for part in parts)
    if unlabelled:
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
    for part in target_parts(config, pairs):
        if part.origin == "given" and pairs.has_model_labels:
            return True
        if part.origin == "votes" and people_votes(part.pairs) is None:
            return True
    return False


def _parts(config: Config, pairs: Pairs, preferred: Callable[[Pairs], list[str]]) -> list[Part]:
    """Give each part of the data the first of its `preferred` origins that it has. Leave out a part that has none."""
    parts = []
    for rows, part_pairs in pairs.parts:
        is_available = _available_origins(config, part_pairs)
        origins = [origin for origin in preferred(part_pairs) if is_available[origin]]
        if origins:
            parts.append(Part(rows, part_pairs, origins[0], config))
    return parts


def _no_origin_error(config: Config, key: str, asked: str) -> UserError:
    """Return the error for data of which no part has the origin that the setting `key` asked for."""
    name = config.data.name
    if asked == "auto":
        return UserError(f"{name} has no labels, votes or scores. {_HOW_TO_GET['given']} Or set oracle.model.")
    return UserError(f"{key} is {asked}, which {name} does not have. {_HOW_TO_GET[asked]}")


def _available_origins(config: Config, pairs: Pairs) -> dict[str, bool]:
    return {
        "oracle": bool(config.oracle.model) or bool(np.isfinite(pairs.given_margin).any()),
        "votes": pairs.votes is not None,
        "given": pairs.given is not None,
    }


def _only_models_voted(pairs: Pairs) -> bool:
    return pairs.votes is not None and bool(pairs.votes.by_model.all())


def _other_origin_warnings(part: Part) -> list[str]:
    """Warn if labels that are not trained on disagree with those that are, or cover more of the part's pairs.

    Labels have one of three origins: raters' `votes`, the labels `given` in the file, or an `oracle`'s scores.
    """
    pairs = part.pairs
    origin = part.origin
    preferences = {  # for each pair: above 0 where the origin prefers A, and NaN where it says nothing
        "votes": _net_preference(pairs.votes, len(pairs)),
        "given": _net_preference(pairs.given, len(pairs)),
        "oracle": pairs.given_margin,
    }
    if _only_models_voted(pairs):  # the file's labels are then trained on beside the votes
        del preferences["given"]
    covered = {name: int(np.isfinite(values).sum()) for name, values in preferences.items()}
    opening = f"In {pairs.source[0]}, training" if len(pairs.source) else "Training"
    current = f"{opening} labels come from {_ORIGIN_NOUNS[origin]}"

    warnings = []
    for other in sorted(preferences.keys() - {origin}):
        other_noun = _ORIGIN_NOUNS[other]
        fix = f"To train on {other_noun}, set labels.source={other}."
        agreement = np.sign(preferences[origin] * preferences[other])
        against = int((agreement < 0).sum())
        decisive = int((np.abs(agreement) > 0).sum())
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
    net = np.bincount(votes.pair, weights=votes.value - 0.5, minlength=n_pairs)
    return np.where(has_any, net.round(9), np.nan)
