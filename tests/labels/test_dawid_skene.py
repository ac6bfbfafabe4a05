import importlib
import importlib.util
import sys
from dataclasses import replace
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from simulated_votes import blank_pairs, real_data, simulated_crowd, votes_of

from ordray.errors import UserError
from ordray.labels.dawid_skene import dawid_skene
from ordray.labels.votes import aggregate


@pytest.fixture
def crowd_kit(monkeypatch):
    """crowd-kit's own class, imported without the parent packages' other models and their requirements."""
    if (spec := importlib.util.find_spec("crowdkit")) is None:
        pytest.skip("install the peers: pip install --no-deps -r tests/peers.txt")
    for name in ("aggregation", "aggregation.classification"):
        package = ModuleType(f"crowdkit.{name}")
        package.__path__ = [f"{spec.submodule_search_locations[0]}/{name.replace('.', '/')}"]
        monkeypatch.setitem(sys.modules, package.__name__, package)
    return importlib.import_module("crowdkit.aggregation.classification.dawid_skene").DawidSkene


def error(shares, truth):
    return np.abs(shares - truth).mean()


@pytest.mark.filterwarnings("ignore:The copy keyword", "ignore:The inplace keyword")
@pytest.mark.parametrize(("levels", "gold_pairs"), [(2, 0), (3, 0), (5, 0), (3, 20)])
def test_without_a_prior_it_equals_crowd_kit(crowd_kit, levels, gold_pairs):
    votes, truth = simulated_crowd(["honest"] * 6 + ["spammer", "reversed"], pairs=200, levels=levels)
    pairs = blank_pairs(200, gold=np.where(np.arange(200) < gold_pairs, truth, np.nan))
    table = pd.DataFrame({"task": votes.pair, "worker": votes.rater, "label": votes.value})
    gold = pd.Series(truth[:gold_pairs]).rename_axis("task") if gold_pairs else None
    # Its last E step is our labelling pass. A finite `tol` would end its fit at the first fall of its objective.
    posterior = crowd_kit(n_iter=11, tol=-np.inf).fit(table, gold).probas_.sort_index()
    expected = posterior.to_numpy() @ posterior.columns.to_numpy(float)
    np.testing.assert_allclose(dawid_skene(votes, pairs, prior=0, iterations=10, tolerance=0), expected, atol=1e-6)


def test_it_recovers_92_percent_of_the_gold_answers_of_rte_without_seeing_them():
    table = pd.read_csv(real_data("rte/votes.csv"), comment="#")
    votes = votes_of(pd.factorize(table["item"], sort=True)[0], table["rating"], table["rater"])
    gold = table.groupby("item")["gold_rating"].first().to_numpy()
    assert (dawid_skene(votes, blank_pairs(len(gold))).round() == gold).mean() >= 0.92


@pytest.mark.parametrize("levels", [3, 4, 5, 7])
@pytest.mark.parametrize("swap", [0, 0.5])
def test_it_sees_through_simulated_spammers_and_reversed_raters(levels, swap):
    kinds = ["honest"] * 7 + ["spammer", "reversed", "first"]
    (votes, truth), pairs = simulated_crowd(kinds, pairs=600, each=7, levels=levels, swap=swap), blank_pairs(600)
    assert error(dawid_skene(votes, pairs), truth) < error(aggregate(votes, pairs, "mean", seed=0), truth) / 3


def test_a_rater_who_always_picks_the_first_response_carries_no_information():
    votes, _ = simulated_crowd(["honest"] * 3 + ["first"], pairs=1500, levels=2, swap=0.5)
    lone = votes_of([1500, 1501], [1, 0], [3, 3], [False, True])
    votes = votes_of(*(np.append(vars(votes)[f], vars(lone)[f]) for f in ("pair", "value", "rater", "swapped")))
    assert dawid_skene(votes, blank_pairs(1502))[-2:] == pytest.approx(0.5, abs=0.05)


def test_the_prior_helps_where_raters_cast_one_or_two_votes():
    (votes, truth), pairs = simulated_crowd(["honest"] * 1500), blank_pairs(400)
    with_prior, without = (((dawid_skene(votes, pairs, prior=prior) - truth) ** 2).mean() for prior in (5, 0))
    assert with_prior < without


def test_gold_answers_are_kept_and_expose_a_reversed_majority():
    votes, truth = simulated_crowd(["honest"] * 2 + ["reversed"] * 3, levels=2)
    gold = np.where(np.arange(400) < 200, truth, np.nan)
    shares = dawid_skene(votes, blank_pairs(400, gold=gold))
    np.testing.assert_array_equal(shares[:200], truth[:200])
    assert error(shares[200:], truth[200:]) < 0.1 < 0.9 < error(dawid_skene(votes, blank_pairs(400)), truth)


@pytest.mark.parametrize("prior", [0, 5])
def test_held_out_pairs_are_labelled_but_teach_nothing(prior):
    (votes, truth), train = simulated_crowd(["honest"] * 8), np.arange(400) < 300
    shares = dawid_skene(votes, blank_pairs(400), prior=prior, fit_on=train)
    held_out = ~train[votes.pair]
    newcomers = replace(votes, rater=votes.rater + 8 * held_out, raters=votes.raters * 2)
    wrong_gold = blank_pairs(400, gold=np.where(train, np.nan, 1 - truth))
    changed = dawid_skene(newcomers, wrong_gold, prior=prior, fit_on=train)
    np.testing.assert_allclose(changed[train], shares[train], atol=1e-9)
    assert error(changed[~train], truth[~train]) < 0.05


def test_one_vote_is_its_own_label():
    assert dawid_skene(votes_of([0], [1], [0]), blank_pairs(1)).tolist() == [1]


@pytest.mark.parametrize(
    ("votes", "fit_on", "message"),
    [
        (votes_of([0, 1], [0, 1]), None, "name no raters"),
        (votes_of([0] * 12, np.linspace(0, 1, 12), range(12)), None, "at most 11 levels"),
        (votes_of([0], [1], [0]), np.array([False, True]), "No training pair has a vote"),
    ],
)
def test_votes_that_it_cannot_model_are_refused(votes, fit_on, message):
    with pytest.raises(UserError, match=message):
        dawid_skene(votes, blank_pairs(2), fit_on=fit_on)
