"""Contents of audit.json: the votes' agreement and bias statistics, with a verdict in words."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from ordray.cache.corpus import Corpus, Excerpt
from ordray.data.types import Pairs, Votes
from ordray.errors import UserError
from ordray.evaluation.audit import agreement
from ordray.evaluation.audit.agreement import ModelRater, model_rater_table
from ordray.evaluation.audit.raters import Rater, is_doubtful
from ordray.evaluation.audit.systems import System, system_table
from ordray.labels.model_raters import people_votes
from ordray.labels.scales import exact_ties
from ordray.labels.votes import mean_by_rater, without_raters
from ordray.metrics.paired import Difference
from ordray.metrics.uncertainty import Figure

_MAX_DISPUTED = 10


class Disputed(TypedDict, total=False):
    id: str
    for_a: int
    ties: int
    for_b: int
    prompt: str
    response_a: str
    response_b: str


class Suspect(Excerpt):
    id: str
    label: float
    predicted: float
    votes: str


class Suspects(TypedDict):
    accuracy: float | None
    """The head's accuracy, on pairs of groups that it was not fitted on."""
    against_coin: Difference
    """Its cross-entropy there, minus a coin's."""
    listed: int
    shown: list[Suspect]
    """The first rows of suspects.csv, with their texts shortened."""


class Audit(TypedDict):
    decision: NotRequired[str]
    next: NotRequired[str]
    suspects: NotRequired[Suspects]
    verdict: str
    counts: dict[str, int]
    alpha: Figure
    ceiling: Figure
    first_side: Figure
    longer_side: Figure
    exclude_raters: list[str]
    """Names of the raters whose verdict is doubtful."""
    model_raters: NotRequired[list[ModelRater]]
    systems: list[System]
    disputed: list[Disputed]
    notes: list[str]
    """Sentences on what cannot be known from this data, and why."""


def judgements(pairs: Pairs, file: str, excluded: list[str]) -> Votes:
    """Return the votes to audit: people's votes or labels if there are any, else models', without `excluded` raters."""
    if (votes := people_votes(pairs) or pairs.votes) is None:
        raise UserError(f"{file} has no votes or labels to audit. Set data.votes, or data.columns.label.")
    are_labels_beside_votes = votes is pairs.given and pairs.votes is not None  # `excluded` then names models
    if not len(votes := without_raters(votes, () if are_labels_beside_votes else excluded)):
        raise UserError("labels.exclude_raters leaves no votes to audit. Name fewer raters.")
    return votes


def build_audit(corpus: Corpus, votes: Votes, raters: list[Rater], excluded: list[str]) -> Audit:
    """Compute the contents of audit.json from the votes to audit and the table of raters."""
    pairs = corpus.pairs
    cluster = agreement.clusters_of(corpus.pairs)
    systems, system_notes = system_table(votes, pairs, cluster)
    distinct = mean_by_rater(votes)
    raters = [rater for rater in raters if rater["rater"] not in excluded]
    are_models = votes.by_model.any()
    voters = [rater for rater in raters if are_models or not rater["model_labelled"]]
    pairs = replace(pairs, votes=pairs.votes and without_raters(pairs.votes, excluded))
    audit: Audit = {
        "verdict": "",
        "counts": {"pairs": len(np.unique(votes.pair)), "votes": len(votes), "raters": len(voters)},
        "alpha": agreement.alpha(distinct, cluster),
        "ceiling": agreement.ceiling(distinct, cluster),
        "first_side": agreement.first_side(votes, cluster) if _has_shown_order(pairs) else agreement.unknown(),
        "longer_side": agreement.longer_side(votes, pairs, cluster),
        "exclude_raters": [rater["rater"] for rater in voters if is_doubtful(rater["verdict"])],
        "model_raters": model_rater_table(pairs, cluster),
        "systems": systems,
        "disputed": _disputed(corpus, distinct),
        "notes": [*_notes(pairs, distinct), *system_notes],
    }
    return audit | {"verdict": " ".join(_summary(audit, has_overlap=len(distinct) > audit["counts"]["pairs"]))}


def _has_shown_order(pairs: Pairs) -> bool:
    """Return whether A and B are in the order that raters saw.

    They are not if the file lists the winner first, or lists a ranking's responses, possibly in ranked order.
    """
    return pairs.reading["columns"].keys().isdisjoint(("rejected", "responses", "response"))


def _summary(audit: Audit, has_overlap: bool) -> Iterator[str]:
    """Yield the sentences that sum up the audit. `has_overlap` says that some pair has several raters."""
    alpha = audit["alpha"]
    best = audit["ceiling"]
    raters = audit["counts"]["raters"]
    if not has_overlap:
        yield "With one rater a pair, it cannot be known whether the raters agree, or how accurate a model could be."
    elif (value := alpha["value"]) is None:
        yield "The votes that share a pair are all the same, so the raters' agreement cannot be measured."
    elif alpha["low"] is None:
        yield "Too few pairs have several raters to say whether they agree."
    else:
        levels = ((0.8, "well"), (0.4, "in part"), (-1e9, "little"))
        how = next(word for least, word in levels if value >= least) if alpha["low"] > 0 else None
        yield f"The raters {f'agree {how}' if how else 'cannot be shown to agree at all'} (alpha {value:.2f})."
    if best["value"] is not None:
        yield f"The best possible model would match about {best['value']:.0%} of their decisive votes."
    for figure, sides in ((audit["first_side"], ("first", "second")), (audit["longer_side"], ("longer", "shorter"))):
        fraction = figure["value"]
        low = figure["low"]
        high = figure["high"]
        if fraction is not None and low is not None and high is not None and not low <= 0.5 <= high:
            yield f"The {sides[fraction < 0.5]} response gets {max(fraction, 1 - fraction):.0%} of the decisive votes."
    if doubtful := len(audit["exclude_raters"]):
        yield f"{doubtful:,} of {raters:,} raters {'is' if doubtful == 1 else 'are'} doubtful."
    for model in audit["model_raters"]:
        with_people = model["with_people"]["value"]
        among_people = model["among_people"]["value"]
        if with_people is not None:
            beside = "" if among_people is None else f", and two people agree {among_people:.0%}"
            yield f"The model {model['rater']} agrees with a person {with_people:.0%} of the time{beside}."


def _notes(pairs: Pairs, votes: Votes) -> Iterator[str]:
    """Yield a sentence for each figure that this data cannot give, or gives for only some of the votes."""
    count = np.bincount(votes.pair)
    if not (shared := int((count > 1).sum())):
        yield (
            "Alpha, the best possible accuracy, the raters' verdicts and disputed pairs cannot be known from one rater "
            "a pair. Have a few hundred pairs judged by three raters each."
        )
    elif shared < (voted := int((count > 0).sum())):
        yield f"Alpha and the best possible accuracy rest on the {shared:,} of {voted:,} pairs with several raters."
    if pairs.votes is not None and pairs.votes.models:
        yield "Every vote is model-labelled." if votes.by_model.any() else "The figures are of people's votes alone."
    if unvoted := sum(len(rows) for rows, part in pairs.parts if pairs.votes and not part.votes):
        yield f"The figures leave out the {unvoted:,} pairs of files without votes."
    if not votes.raters:
        yield "The votes name no raters, so none can be checked. If a column does, set data.columns.rater."
    if not _has_shown_order(pairs):
        yield "The file does not say which response was shown first, so a bias toward it cannot be known."
    if not pairs.has_texts:
        yield "There are no texts, so a bias toward the longer response cannot be known."
    if not any(pairs.model_a):
        yield "For a table of the systems that wrote the responses, set data.columns.model_a and data.columns.model_b."


def _disputed(corpus: Corpus, votes: Votes) -> list[Disputed]:
    """Return the most disputed pairs, the most disputed first, with their vote counts and shortened texts."""
    rows = agreement.disputed(votes, len(corpus.pairs), _MAX_DISPUTED)
    disputed = []
    for row in rows:
        side = np.sign(exact_ties(votes.value[votes.pair == row]) - 0.5).astype(int)
        for_b, ties, for_a = np.bincount(side + 1, minlength=3).tolist()
        disputed.append(Disputed(id=corpus.pairs.id[row], for_a=for_a, ties=ties, for_b=for_b))
    for pair, texts in zip(disputed, corpus.excerpts(rows, 1500) if corpus.shards else [], strict=False):
        pair |= texts
    return disputed
