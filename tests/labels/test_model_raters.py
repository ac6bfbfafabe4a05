"""A simulated judge that is twice too sure, beside three simulated people."""

import os

import numpy as np
import pytest
from scipy.special import expit, logit
from simulated_votes import blank_pairs

import ordray
from ordray.data.types import Votes
from ordray.evaluation.held_out import people_targets
from ordray.labels import labelling

COUNT, RANDOM = 3000, np.random.default_rng(0)
MARGIN, EVERY = RANDOM.normal(size=COUNT), np.ones(COUNT, bool)
PEOPLE = (RANDOM.random((3, COUNT)) < expit(MARGIN)).astype(float)


def pairs(people=PEOPLE, judged=COUNT):
    values = np.concatenate([people[:, :judged].ravel(), expit(2 * MARGIN)])
    pair = np.concatenate([np.tile(np.arange(judged), 3), np.arange(COUNT)])
    rater = np.repeat([0, 1, 2, 3], [judged] * 3 + [COUNT])
    return blank_pairs(COUNT, votes=Votes(pair, values, rater, pair < 0, ("a", "b", "c", "llm"), frozenset(["llm"])))


def shares(given, fit_on=EVERY, **labels):
    return labelling.compute_shares(ordray.load_config({"labels": labels}), given, given.given_margin, fit_on)


def test_each_way_to_use_a_judge():
    assert shares(pairs(), judge="ignore") == pytest.approx(PEOPLE.mean(0))
    assert shares(pairs(), judge="soft") == pytest.approx((PEOPLE.sum(0) + expit(2 * MARGIN)) / 4)
    assert shares(pairs(), judge="hard", people_pairs=0).tolist() == (MARGIN > 0).tolist()
    assert np.median(logit(shares(pairs(), people_pairs=0)) / MARGIN) == pytest.approx(1, abs=0.07)
    assert shares(pairs(judged=0)) == pytest.approx(expit(2 * MARGIN))
    assert (
        set(shares(pairs(), aggregate="majority")) == {0, 0.5, 1}
        and np.isfinite(shares(pairs(), aggregate="dawid-skene")).all()
    )


def test_held_out_votes_calibrate_nothing_and_targets_stay_peoples():
    training = np.arange(COUNT) < 2000
    changed = pairs(np.where(training, PEOPLE, 1 - PEOPLE))
    assert shares(changed, training)[training] == pytest.approx(shares(pairs(), training)[training])
    targets = people_targets(pairs(judged=100)).share
    assert targets[:100] == pytest.approx(PEOPLE[:, :100].mean(0)) and np.isnan(targets[100:]).all()


def test_peoples_votes_can_be_rationed_and_arms_can_share_pairs():
    assert np.isfinite(shares(pairs(), np.arange(COUNT) < 500, judge="ignore", people_pairs=70)[:500]).sum() == 70
    one, two = (shares(pairs(), judge="ignore", votes_per_pair=count) for count in (1, 2))
    assert set(one) == {0, 1} and set(2 * two - one) == {0, 1} and set(3 * PEOPLE.mean(0) - 2 * two) == {0, 1}
    config = ordray.load_config(
        {"labels.judge": "ignore", "labels.votes_per_pair": 2, "labels.drop_ties_by": "majority"}
    )
    assert labelling.drop_ties_mask(config, pairs(), EVERY).tolist() == (two == 0.5).tolist()


@pytest.mark.skipif("ORDRAY_DATA" not in os.environ, reason="ORDRAY_DATA names no folder of public data")
def test_a_public_judge_is_audited_beside_people_whose_figures_it_leaves_alone(tmp_path):
    import pandas as pd

    data = os.environ["ORDRAY_DATA"]
    people, judge = pd.read_parquet(f"{data}/webis-rag/votes.parquet"), pd.read_csv(f"{data}/webis-rag-judge/votes.csv")
    both = {"data.votes": [f"{data}/webis-rag/votes.parquet", f"{data}/webis-rag-judge/votes.csv"]}
    both |= {"data.model_raters": sorted(set(judge.rater)), "output": tmp_path / "both"}
    alone, found = (
        ordray.audit({"data.path": f"{data}/webis-rag"} | more) for more in ({"output": tmp_path / "alone"}, both)
    )
    assert found["alpha"] == alone["alpha"] and found["counts"] == alone["counts"]
    for model in found["model_raters"]:
        own = judge[judge.rater == model["rater"]]
        lean = own.vote.map({"a": 1, "b": -1}).fillna(0).groupby(own.id).sum()
        side = people.id.map(lean[lean != 0] > 0).dropna()
        assert model["with_people"]["value"] == pytest.approx((side == (people.vote[side.index] == "a")).mean())
