"""Choosing the votes to audit, and measuring their agreement and biases."""

from dataclasses import replace

import numpy as np

from ordray.cache.corpus import Corpus
from ordray.data.types import Pairs, Votes
from ordray.errors import UserError
from ordray.evaluation.audit import agreement
from ordray.evaluation.audit.batches import Predict, batch_table
from ordray.evaluation.audit.jackknife import clusters_of
from ordray.evaluation.audit.judges import model_rater_table
from ordray.evaluation.audit.raters import Rater, is_doubtful
from ordray.evaluation.audit.results import Counts, Coverage, Disputed, Findings
from ordray.evaluation.audit.systems import SystemTable, system_table
from ordray.labels.model_raters import people_votes
from ordray.labels.scales import snap_near_ties
from ordray.labels.votes import mean_by_rater, without_raters

_MAX_DISPUTED = 10


def votes_to_audit(pairs: Pairs, file: str, excluded: list[str]) -> Votes:
    """Return people's votes or labels if there are any, else models' votes, without the `excluded` raters."""
    votes = people_votes(pairs) or pairs.votes
    if votes is None:
        raise UserError(f"{file} has no votes or labels to audit. Set data.votes, or data.columns.label.")
    are_labels_beside_votes = votes is pairs.given and pairs.votes is not None  # `excluded` then names models
    if not are_labels_beside_votes:
        votes = without_raters(votes, excluded)
    if not len(votes):
        raise UserError("labels.exclude_raters leaves no votes to audit. Name fewer raters.")
    return _without_edits(votes, pairs) or votes


def _without_edits(votes: Votes, pairs: Pairs) -> Votes:
    """Drop the labels of `ordray check`'s edits, which come from rules."""
    return votes.where(~pairs.by_rule[votes.pair])


def votes_of_all_batches(audited: Votes, pairs: Pairs) -> Votes:
    """Return the `audited` votes, with the labels of the files of pairs that nobody's votes are about."""
    if pairs.given is None:
        return audited
    voting = [audited.files[index] for index in np.unique(audited.file)]
    sources_with_vote_files = {file.source for file in voting if file.key == "votes"}
    is_unvoted = [file not in voting and file.source not in sources_with_vote_files for file in pairs.given.files]
    labels = _without_edits(pairs.given.where(np.array(is_unvoted)[pairs.given.file]), pairs)
    return Votes.join([audited, labels])


def examine(
    corpus: Corpus, votes: Votes, raters: list[Rater], excluded: list[str], predict: Predict | None
) -> tuple[Findings, Coverage]:
    """Return the agreement and biases of the audited `votes`, and a record of which checks the data allows.

    `raters` has a row with a verdict for every rater. Those named in `excluded` count in no finding. `predict`
    fits a head to some batches of the votes and predicts the others, if the user asked for a model.
    """
    pairs = corpus.pairs
    if pairs.votes:
        pairs = replace(pairs, votes=without_raters(pairs.votes, excluded))
    voters = [rater for rater in raters if rater.rater not in excluded]
    if not votes.by_model.any():  # the audit is of people's votes, so raters that are models do not count
        voters = [rater for rater in voters if not rater.model_labelled]

    cluster = clusters_of(pairs)  # the units that confidence intervals treat as independent
    one_per_rater = mean_by_rater(votes)
    systems = system_table(votes, pairs, cluster)  # ranks the systems that wrote the responses
    findings = Findings(
        counts=Counts(pairs=len(np.unique(votes.pair)), votes=len(votes), raters=len(voters)),
        alpha=agreement.alpha(one_per_rater, cluster),
        ceiling=agreement.ceiling(one_per_rater, cluster),
        first_side=agreement.first_side(votes, cluster),
        longer_side=agreement.longer_side(votes, pairs, cluster),
        exclude_raters=[rater.rater for rater in voters if is_doubtful(rater.verdict)],
        model_raters=model_rater_table(pairs, cluster),
        batches=batch_table(votes_of_all_batches(votes, pairs), pairs, predict),
        systems=systems.rows,
        disputed=_disputed(corpus, one_per_rater),
    )
    return findings, _coverage(pairs, one_per_rater, systems)


def _coverage(pairs: Pairs, votes: Votes, systems: SystemTable) -> Coverage:
    """Return what the data has and lacks. `votes` are those audited, with one for each rater of a pair."""
    pairs_in_files_without_votes = 0
    if pairs.votes:
        pairs_in_files_without_votes = sum(len(rows) for rows, part in pairs.parts if not part.votes)
    raters_of_pair = np.bincount(votes.pair)
    return Coverage(
        pairs_with_several_raters=int((raters_of_pair > 1).sum()),
        pairs_in_files_without_votes=pairs_in_files_without_votes,
        has_model_raters=pairs.votes is not None and bool(pairs.votes.models),
        audits_models=bool(votes.by_model.any()),
        names_raters=bool(votes.raters),
        has_shown_order=bool(agreement.has_shown_order(votes).any()),
        has_texts=pairs.has_texts,
        names_systems=any(pairs.model_a),
        n_systems=systems.n_systems,
        systems_need_prior=systems.needs_prior,
    )


def _disputed(corpus: Corpus, votes: Votes) -> list[Disputed]:
    """Return the most disputed pairs, the most disputed first, with their vote counts and shortened texts."""
    rows = agreement.disputed(votes, len(corpus.pairs), _MAX_DISPUTED)
    disputed = []
    for row in rows:
        values = snap_near_ties(votes.value[votes.pair == row])
        pair = Disputed(
            id=corpus.pairs.id[row],
            for_a=int((values > 0.5).sum()),
            ties=int((values == 0.5).sum()),
            for_b=int((values < 0.5).sum()),
        )
        disputed.append(pair)
    if not corpus.shards:  # the data has no texts
        return disputed
    excerpts = corpus.excerpts(rows, characters=1500)
    return [replace(pair, **texts) for pair, texts in zip(disputed, excerpts, strict=True)]
