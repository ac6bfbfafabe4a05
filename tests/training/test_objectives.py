"""Objectives with weights of their own, on simulated raters. A linear head learns from random features."""

import functools
from dataclasses import replace
from typing import get_args

import conditions
import numpy as np
import pytest
import torch
from scipy.special import expit
from small_jobs import make_job, margins
from statsmodels.miscmodels.ordinal_model import OrderedModel

from ordray.cache.outputs import FrozenOutputs
from ordray.config.training import Loss
from ordray.data.tokens.shards import Sequences
from ordray.data.types import Votes
from ordray.errors import UserError
from ordray.labels.votes import level_votes
from ordray.training.criterion import Criterion
from ordray.training.objectives import OBJECTIVES
from ordray.training.objectives.ordered_logit import OrderedLogit
from ordray.training.progress import Learned

PAIRS, RATERS = 4000, tuple("abcde")
RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(2 * PAIRS, 4)).astype(np.float32)
MARGINS = (FEATURES[0::2] - FEATURES[1::2]) @ [1.5, -1, 0.5, 0]
NOISE, RATER, RATIO = RANDOM.logistic(size=PAIRS), RANDOM.integers(5, size=PAIRS), RANDOM.normal(size=PAIRS)
OWN = {
    "ordered-logit": {"loss.name": "ordered-logit"},
    "raykar": {"loss.name": "raykar"},
    "length": {"loss.length_control": True},
}


def votes_of(values, loss="ordered-logit"):
    count = len(values)
    return level_votes(
        Votes(np.arange(count), values, RATER[:count], np.zeros(count, bool), RATERS), np.arange(count), loss
    )


def with_votes(job, values):
    loss, ratio = job.config.loss, RATIO[: len(values)]
    votes = votes_of(values, loss.name) if OBJECTIVES[loss.name].check_votes else None
    return replace(job, labels=values[None], votes=votes, length_ratio=ratio)


@pytest.fixture
def fitted(ranks, tiny_model, tmp_path):
    def fit(values, settings):
        settings = settings | {"model.tuning": "head", "train.lr": 0.1, "train.batch_size": 100, "train.epochs": 6}
        job, every = make_job(tmp_path, tiny_model("llama"), settings | {"train.evaluations": 0}), np.arange(2 * PAIRS)
        sequences = Sequences(*[every] * 6, ())
        job = replace(job, sequences=sequences, train=every.reshape(-1, 2), keys=every[:PAIRS], weights=np.ones(PAIRS))
        job = with_votes(replace(job, to_score=every, export_to=None), values)
        outcome, _ = ranks[1].train(job, frozen=FrozenOutputs(FEATURES, frozenset()))
        return outcome.learned, margins(job, outcome.scores) @ MARGINS / (MARGINS @ MARGINS)

    return fit


def test_ordered_logit_recovers_the_thresholds_and_the_margins(fitted):
    learned, slope = fitted(np.digitize(MARGINS + NOISE, [-2.5, -0.6, 0.6, 2.5]) / 4, OWN["ordered-logit"])
    assert learned.thresholds == pytest.approx([-2.5, -0.6, 0.6, 2.5], abs=0.15) and slope == pytest.approx(1, abs=0.07)


def test_length_control_recovers_the_weight_of_length_and_keeps_it_out_of_the_scores(fitted):
    learned, slope = fitted((MARGINS + 1.2 * RATIO + NOISE > 0).astype(float), OWN["length"])
    assert learned.length_weight == pytest.approx(1.2, abs=0.15) and slope == pytest.approx(1, abs=0.1)


def test_with_one_vote_a_pair_and_two_raters_in_five_reversed_raykar_is_sure_where_the_mean_cannot_be(fitted):
    is_right = np.random.default_rng(1).random(PAIRS) < np.where(RATER < 2, 0.05, 0.95)
    values = ((MARGINS + NOISE > 0) == is_right).astype(float)
    learned, slope = fitted(values, OWN["raykar"])
    agreement = {rater.rater: rater.if_a_wins[1] for rater in learned.raters}
    assert [agreement[name] for name in RATERS] == pytest.approx([0.05, 0.05, 0.95, 0.95, 0.95], abs=0.06)
    assert slope == pytest.approx(1, abs=0.2) and fitted(values, {})[1] < 0.15


@pytest.mark.parametrize("levels", [3, 4, 7])
def test_ordered_logits_likelihood_is_statsmodels(levels):
    level = np.arange(60) % levels
    objective = OrderedLogit(votes_of(level / (levels - 1))).double()
    objective.log_gaps.data += torch.linspace(-0.5, 0.7, len(objective.log_gaps))
    first, *_ = thresholds = objective.thresholds.detach().numpy()
    expected = OrderedModel(level, MARGINS[:60, None], distr="logit").loglikeobs(
        np.r_[1, first, np.log(np.diff(thresholds))]
    )
    assert objective(torch.from_numpy(MARGINS[:60]), None, np.arange(60)).tolist() == pytest.approx(-expected)


def test_raykars_likelihood_is_the_formulas(tiny_model, tmp_path):
    votes = Votes(np.array([0, 0, 0]), np.array([1, 0.5, 0]), np.array([0, 1, 1]), np.zeros(3, bool), RATERS[:2])
    job = replace(
        make_job(tmp_path, tiny_model("llama"), OWN["raykar"]), votes=level_votes(votes, np.arange(1), "raykar")
    )
    objective = Criterion(job, torch.device("cpu"))
    objective.pair_loss.logits.data = torch.tensor([[0.1, 0.2, 0.7], [0.5, 0.3, 0.2]]).log()
    expected = -np.log(expit(0.4) * 0.7 * 0.3 * 0.5 + expit(-0.4) * 0.1 * 0.3 * 0.2)
    assert objective(torch.tensor([[0.5, 0.1]]), None, np.arange(1)).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("own", "more"),
    [
        ("ordered-logit", {"model.kind": "dpo", "train.zero_stage": 2}),
        ("raykar", {"model.tuning": "lora", "train.zero_stage": 3}),
        ("length", {"train.keep": "best"}),
    ],
)
def test_other_sides_ranks_and_a_resume_change_nothing(ranks, tiny_model, tmp_path, own, more):
    settings, values = OWN[own] | more | {"train.checkpoint_steps": 1}, np.resize([1, 0.5, 0, 1, 1, 0, 0.5, 1], 21)
    job = functools.partial(make_job, model=tiny_model("llama"), settings=settings)
    first, _ = ranks[1].train(with_votes(job(tmp_path / "first"), values))
    turned = np.arange(21) % 3 == 0
    other = with_votes(job(tmp_path / "second"), np.where(turned, 1 - values, values))
    other = replace(other, train=np.where(turned[:, None], other.train[:, ::-1], other.train))
    other = replace(other, length_ratio=np.where(turned, -1, 1) * other.length_ratio)
    with pytest.raises(conditions.Interrupted):
        ranks[2].train(other, (conditions.interrupted, 3))
    second, _ = ranks[2].train(other)
    assert second.scores == pytest.approx(first.scores, abs=2e-4) and first.learned != Learned()
    numbers = [
        [
            each.length_weight or 0,
            *(each.thresholds or ()),
            *(rater.if_a_wins[0] for rater in each.raters or ()),
        ]
        for each in (first.learned, second.learned)
    ]
    assert numbers[0] == pytest.approx(numbers[1], abs=1e-4)


@pytest.mark.parametrize(
    ("loss", "values", "rater", "reason"),
    [
        ("ordered-logit", [0, 1], [0, 1], "fewer than 3 levels"),
        ("ordered-logit", np.linspace(0, 1, 30), [0] * 30, "at most 11 levels"),
        ("raykar", [0, 1], [-1, -1], "who cast each vote"),
        ("raykar", [0, 1], [0, 0], "two or more raters"),
    ],
)
def test_votes_that_cannot_support_an_objective_are_refused_with_the_reason(loss, values, rater, reason):
    rows = np.arange(len(values))
    with pytest.raises(UserError, match=reason):
        votes = Votes(rows, np.array(values, float), np.array(rater), rows < 0, RATERS)
        OBJECTIVES[loss].check_votes(level_votes(votes, rows, loss))


def test_the_table_has_an_objective_for_each_name_of_the_schema():
    assert set(OBJECTIVES) == set(get_args(Loss.model_fields["name"].annotation))
