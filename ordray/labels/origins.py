"""The origin of labels and targets: an oracle, raters' votes or the labels given in a file.

Each pair takes the best origin that it has, so that none is dropped because others have better labels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ordray.config import Config, override
from ordray.config.schema import Labels
from ordray.data.types import Pairs, Votes
from ordray.errors import UserError
from ordray.labels.model_raters import people_votes
from ordray.labels.rivals import Overruled, disagreements, overruled_files
from ordray.labels.votes import without_raters

_VOTE_SETTINGS = ("aggregate", "exclude_raters", "judge", "people_pairs", "votes_per_pair", "drop_ties_by")
_HOW_TO_GET = {
    "oracle": "Set oracle.model, or give the data score_a and score_b columns.",
    "votes": "Set data.votes, or give the data rater and vote columns.",
    "given": "Give the data a label column, or name it with data.columns.label.",
}

_Choices = dict[str, np.ndarray]
"""Origins from the most preferred to the least, each with a mask of the pairs that have it."""


class Part(NamedTuple):
    """Pairs that are labelled together: those of one source with one origin, or the edits."""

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


class _Has(NamedTuple):
    """For each kind of label, a mask of the pairs that have it."""

    peoples_votes: np.ndarray
    models_votes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, pairs: Pairs) -> "_Has":
        has = cls(*np.zeros((len(cls._fields), len(pairs)), bool))
        if pairs.votes is not None:
            by_model = pairs.votes.by_model
            has.peoples_votes[pairs.votes.pair[~by_model]] = True
            has.models_votes[pairs.votes.pair[by_model]] = True
        has.scores[np.isfinite(pairs.given_margin)] = True
        if pairs.given is not None:
            has.labels[pairs.given.pair] = True
        return has

    @property
    def only_models_voted(self) -> bool:
        return bool(self.models_votes.any() and not self.peoples_votes.any())


def training_parts(config: Config, pairs: Pairs) -> list[Part]:
    """Return the parts of the data that have training labels, each with its labels' origin and its config.

    An edit from `ordray check` keeps its own label, whatever the settings. Raise UserError if the labels would come
    from a file's scores that overrule its choices, unless the user asked for that.
    """
    if config.labels.source == "auto" and not config.oracle.model:
        _refuse_overruling(overruled_files(pairs), "Set labels.source=given for its choices, or labels.source=oracle.")
    is_edit = _edits_mask(pairs)
    parts = _parts(config, pairs, ~is_edit, _Has.of(pairs), _training_choices)
    if not parts and not is_edit.all():
        raise _no_origin_error(config, "labels.source", config.labels.source)
    _require_votes_for_their_settings(config, parts)
    if any(part.names_raters for part in parts):  # settings that need raters' names then skip the parts without any
        parts = [_with_settings_that_apply(part) for part in parts]
    if is_edit.any():
        as_given = override(config, {f"labels.{name}": getattr(Labels(), name) for name in _VOTE_SETTINGS})
        parts.append(_part(as_given, pairs, is_edit, "given"))
    return parts


def _training_choices(config: Config, has: _Has) -> _Choices:
    """Return the origins that the training labels of one source may have."""
    votes = has.peoples_votes | has.models_votes
    if has.only_models_voted:  # the file's labels stand for people's votes, also on pairs that no judge has seen
        votes |= has.labels & ~has.scores
    choices = {"votes": votes, "oracle": has.scores | bool(config.oracle.model), "given": has.labels}
    if config.labels.source != "auto":
        return {config.labels.source: choices[config.labels.source]}
    if config.oracle.model:
        return {"oracle": choices["oracle"]}
    return choices


def _require_votes_for_their_settings(config: Config, parts: list[Part]) -> None:
    changed = [name for name in _VOTE_SETTINGS if getattr(config.labels, name) != Labels.model_fields[name].default]
    if changed and {part.origin for part in parts} == {"oracle"}:
        raise UserError(
            f"labels.{changed[0]} and related settings act on votes, but the labels come from the oracle. "
            "Set labels.source=votes, or leave them unset."
        )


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
    """Return the parts that have targets for their held-out pairs. Edits have none."""
    require_more_than_edits(pairs, config.data.name)
    has = _Has.of(pairs)
    if config.evaluate.against == "auto" and not config.oracle.model and config.labels.source != "oracle":
        overruled = overruled_files(pairs)
        if config.labels.source != "given":
            _refuse_overruling(overruled, "Set labels.source, or evaluate.against, to given (its choices) or oracle.")
        for file in overruled:  # the user has sided with its choices
            has.scores[file.rows] = False
    parts = _parts(config, pairs, ~_edits_mask(pairs), has, _target_choices)
    if not parts:
        raise _no_origin_error(config, "evaluate.against", config.evaluate.against)
    return parts


def target_parts_of_set(pairs: Pairs) -> list[Part]:
    """Return `target_parts` for one of `evaluate.sets`, whose targets are its votes and labels, and never scores."""
    has = _Has.of(pairs)
    has.scores[:] = False
    return _parts(Config(), pairs, ~_edits_mask(pairs), has, _target_choices)


def require_more_than_edits(pairs: Pairs, name: str) -> None:
    """Raise UserError if the data called `name`, which is to test a model, holds nothing but edits."""
    if _edits_mask(pairs).all():
        raise UserError(
            f"{name} holds only edits from `ordray check`, and no model is tested on those. To train on them, list "
            "them beside other pairs in data.sources. To measure a model against edits, run `ordray check` on new "
            "prompts."
        )


def _target_choices(config: Config, has: _Has) -> _Choices:
    """Return the origins that one source's targets may have. No judge stands in beside people's votes or labels."""
    votes = has.models_votes if has.only_models_voted else has.peoples_votes
    choices = {"votes": votes, "oracle": has.scores | bool(config.oracle.model), "given": has.labels}
    if config.evaluate.against != "auto":
        return {config.evaluate.against: choices[config.evaluate.against]}
    if not votes.any():
        return choices
    scores = has.scores & (not config.oracle.model)  # that model's scores replace the file's
    if has.only_models_voted and has.labels.any():
        return {"given": has.labels, "oracle": scores}
    return {"votes": votes, "oracle": scores, "given": has.labels}


def label_origin(config: Config, pairs: Pairs) -> str:
    """Return the origin of the training labels, or several joined as in `given+votes`."""
    return "+".join(sorted({part.origin for part in training_parts(config, pairs)}))


def target_origin(config: Config, pairs: Pairs) -> str:
    """Return the origin of the held-out targets, or several joined as in `given+votes`."""
    return "+".join(sorted({part.origin for part in target_parts(config, pairs)}))


def has_labels(config: Config, pairs: Pairs) -> bool:
    """Return whether an oracle, votes or given labels are available for any of the pairs."""
    return bool(config.oracle.model) or any(mask.any() for mask in _Has.of(pairs))


def origin_warnings(config: Config, pairs: Pairs) -> list[str]:
    """Return warnings about pairs that get no label, and about votes that often contradict the file's own labels."""
    parts = training_parts(config, pairs)
    is_auto = config.labels.source == "auto"
    warnings = []
    for part in parts:
        if is_auto and part.origin == "votes":
            warnings += disagreements(part.pairs)
    unlabelled = len(pairs) - sum(len(part.rows) for part in parts)
    if unlabelled:
        lacking = "label, vote or scores" if is_auto else f"labels for labels.source={config.labels.source}"
        warnings.append(f"{unlabelled:,} pairs are not trained on, as they have no {lacking}.")
    return warnings


def model_labelled_votes(config: Config, pairs: Pairs) -> Votes | None:
    """Return the models' votes that go into the training labels, or None if votes or judges are not used."""
    if pairs.votes is None or "votes" not in label_origin(config, pairs) or config.labels.judge == "ignore":
        return None
    is_used = pairs.votes.by_model & ~_edits_mask(pairs)[pairs.votes.pair]
    return without_raters(pairs.votes.where(is_used), config.labels.exclude_raters)


def are_targets_model_labelled(config: Config, pairs: Pairs) -> bool:
    """Return whether any part's targets come from model-labelled rows, or from models' votes alone."""
    for part in target_parts(config, pairs):
        if part.origin == "given" and pairs.has_model_labels:
            return True
        if part.origin == "votes" and people_votes(part.pairs) is None:
            return True
    return False


def _edits_mask(pairs: Pairs) -> np.ndarray:
    if not len(pairs.by_rule):
        return np.zeros(len(pairs), bool)
    return pairs.by_rule


def _parts(
    config: Config, pairs: Pairs, among: np.ndarray, has: _Has, choose: Callable[[Config, _Has], _Choices]
) -> list[Part]:
    """Give each pair in the mask `among` the first origin that it has, of those that `choose` gives for its source."""
    in_sources = [among & (pairs.source == name) for name in dict.fromkeys(pairs.source)]
    parts = []
    for remaining in in_sources or [among]:
        choices = choose(config, _Has(*(mask & remaining for mask in has)))
        for origin, has_origin in choices.items():
            if (remaining & has_origin).any():
                parts.append(_part(config, pairs, remaining & has_origin, origin))
            remaining = remaining & ~has_origin
    return parts


def _part(config: Config, pairs: Pairs, mask: np.ndarray, origin: str) -> Part:
    rows = np.flatnonzero(mask)
    return Part(rows, pairs if mask.all() else pairs.take(rows), origin, config)


def _refuse_overruling(overruled: list[Overruled], fix: str) -> None:
    """Raise UserError if there is any file whose scores would overrule its choices."""
    if overruled:
        file = overruled[0]
        raise UserError(
            f"In {file.name}, the scores prefer the response that was not chosen in {file.against:,} of "
            f"{len(file.rows):,} pairs, so ordray cannot know which to believe. {fix}"
        )


def _no_origin_error(config: Config, key: str, asked: str) -> UserError:
    """Return the error for data of which no pair has the origin that the setting `key` asked for."""
    name = config.data.name
    if asked == "auto":
        return UserError(f"{name} has no labels, votes or scores. {_HOW_TO_GET['given']} Or set oracle.model.")
    return UserError(f"{key} is {asked}, which {name} does not have. {_HOW_TO_GET[asked]}")
