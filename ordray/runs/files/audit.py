"""audit.json: whether the votes are any good."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from ordray.cache.texts import Corpus
from ordray.errors import UserError
from ordray.feedback import agreement
from ordray.feedback.agreement import Figure
from ordray.feedback.model_raters import ModelRater, model_rater_table, people_votes
from ordray.feedback.raters import Rater, is_doubtful
from ordray.feedback.systems import System, system_table
from ordray.feedback.votes import without_raters
from ordray.pairs.schema import Pairs, Votes
from ordray.pairs.turns import plain, shortened

_DISPUTED = 10


class Disputed(TypedDict, total=False):
    id: str
    for_a: int
    ties: int
    for_b: int
    prompt: str
    response_a: str
    response_b: str


class Audit(TypedDict):
    verdict: str
    counts: dict[str, int]
    alpha: Figure
    ceiling: Figure
    first_side: Figure
    longer_side: Figure
    exclude_raters: list[str]
    """Those with a bad verdict."""
    model_raters: NotRequired[list[ModelRater]]
    systems: list[System]
    disputed: list[Disputed]
    notes: list[str]
    """What cannot be known, and why."""


def judgements(pairs: Pairs, file: str, excluded: list[str]) -> Votes:
    """People's, where there are any."""
    if (votes := people_votes(pairs) or pairs.votes) is None:
        raise UserError(f"{file} has no votes or labels to audit. Set data.votes, or data.columns.label.")
    are_labels_beside_votes = votes is pairs.given and pairs.votes is not None  # whose raters `excluded` then names
    if not len(votes := without_raters(votes, () if are_labels_beside_votes else excluded)):
        raise UserError("labels.exclude_raters leaves no votes to audit. Name fewer raters.")
    return votes


def audit_of(corpus: Corpus, votes: Votes, raters: list[Rater], excluded: list[str]) -> Audit:
    pairs, cluster = corpus.pairs, agreement.clusters_of(corpus.pairs)
    systems, on_systems = system_table(votes, pairs, cluster)
    distinct, are_models = agreement.mean_by_rater(votes), votes.by_model.any()
    raters = [rater for rater in raters if rater["rater"] not in excluded]
    voters = [rater for rater in raters if are_models or not rater["model_labelled"]]
    pairs = replace(pairs, votes=pairs.votes and without_raters(pairs.votes, excluded))
    found: Audit = {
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
        "notes": [*_notes(pairs, distinct), *on_systems],
    }
    return found | {"verdict": " ".join(_verdict(found, has_overlap=len(distinct) > found["counts"]["pairs"]))}


def _has_shown_order(pairs: Pairs) -> bool:
    """Not if the file lists the winner first, or a ranking's responses in an order that may be its own."""
    return pairs.reading["columns"].keys().isdisjoint(("rejected", "responses", "response"))


def _verdict(found: Audit, has_overlap: bool) -> Iterator[str]:
    alpha, best, raters = found["alpha"], found["ceiling"], found["counts"]["raters"]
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
    for figure, sides in ((found["first_side"], ("first", "second")), (found["longer_side"], ("longer", "shorter"))):
        share, low, high = figure["value"], figure["low"], figure["high"]
        if share is not None and low is not None and high is not None and not low <= 0.5 <= high:
            yield f"The {sides[share < 0.5]} response gets {max(share, 1 - share):.0%} of the decisive votes."
    if doubtful := len(found["exclude_raters"]):
        yield f"{doubtful:,} of {raters:,} raters {'is' if doubtful == 1 else 'are'} doubtful."
    for model in found["model_raters"]:
        ours, theirs = model["with_people"]["value"], model["among_people"]["value"]
        if ours is not None:
            beside = "" if theirs is None else f", and two people agree {theirs:.0%}"
            yield f"The model {model['rater']} agrees with a person {ours:.0%} of the time{beside}."


def _notes(pairs: Pairs, votes: Votes) -> Iterator[str]:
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
    rows, found = agreement.disputed(votes, len(corpus.pairs), _DISPUTED), {}
    for row in rows:
        for_b, ties, for_a = np.bincount(
            np.sign(votes.value[votes.pair == row] - 0.5).astype(int) + 1, minlength=3
        ).tolist()
        found[corpus.pairs.id[row]] = Disputed(id=corpus.pairs.id[row], for_a=for_a, ties=ties, for_b=for_b)
    for texts in corpus.texts(np.sort(rows)):
        for pair in texts.to_pylist():
            prompt, a, b = (shortened(plain(pair[part]), 1500) for part in ("prompt", "response_a", "response_b"))
            found[pair["id"]] |= {"prompt": prompt, "response_a": a, "response_b": b}
    return list(found.values())
