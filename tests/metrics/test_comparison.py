import functools
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import nct, t, ttest_1samp, ttest_rel

from ordray.documents import from_json, to_json
from ordray.metrics.paired import Difference, Terms, compare, summarise
from ordray.metrics.quality import Targets
from ordray.metrics.uncertainty import expected_maximum

SIMULATED = runpy.run_path(str(Path(__file__).parents[2] / "scripts/false_verdicts.py"))

DESIGNS = {  # groups, of them held out by a seed, seeds, log-normal spread of the groups' sizes
    "2 of 16 groups, 5 seeds": (16, 2, 5, 0),
    "2 of 16 unequal groups, 5 seeds": (16, 2, 5, 1),
    "2 of 16 unequal groups, 20 seeds": (16, 2, 20, 1),
    "fixed split of unequal groups": (10, 10, 5, 1),
    "fixed split, 2 seeds": (100, 100, 2, 0),
    "many groups": (300, 30, 5, 1),
}
EFFECTS = {"group": (1, 0, 0.1), "seed": (0, 1, 0.1), "interaction": (0, 0, 1), "all": (1, 0.5, 1)}


def cells(seed, group, total, weight):
    return Terms(
        *map(np.asarray, (np.broadcast_to(seed, len(group)), group, group, total, weight, np.zeros(len(group))))
    )


def table(values, first_seed=0):
    """With one pair a group, from [seed, group]."""
    groups = np.arange(np.shape(values)[1])
    return Terms.join([cells(first_seed + s, groups, row, np.ones(len(row))) for s, row in enumerate(values)])


def against(first, others, lower_is_better=True, **options):
    return compare({name: (first, other) for name, other in others.items()}, lower_is_better, **options)


def simulated_null(random, design, effects):
    (groups, held_out, seeds, spread), (of_group, of_seed, of_both) = design, effects
    group = random.random((seeds, groups)).argsort(axis=1)[:, :held_out]
    weight = random.lognormal(0, spread, groups)[group]
    value = random.normal(0, of_group, groups)[group] + random.normal(0, of_seed, (seeds, 1))
    value += random.normal(0, of_both, group.shape)
    return cells(np.repeat(np.arange(seeds), held_out), group.ravel(), (value * weight).ravel(), weight.ravel())


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("effects", EFFECTS)
def test_a_simulated_null_is_covered_without_needless_width(design, effects):
    random = np.random.default_rng(0)
    results = [summarise(simulated_null(random, DESIGNS[design], EFFECTS[effects])) for _ in range(1500)]
    mean, low, high = (np.array([getattr(result, key) for result in results]) for key in ("mean", "low", "high"))
    assert ((low <= 0) & (high >= 0)).mean() >= 0.93
    t_test_with_one_value_a_seed = t.ppf(0.975, DESIGNS[design][2] - 1) * mean.std()
    assert (high - mean).mean() < 1.2 * t_test_with_one_value_a_seed


def test_one_seed_gives_the_t_test_over_groups():
    values = np.random.default_rng(0).normal(size=(2, 1, 12))
    low, high = ttest_1samp(values[0, 0], 0).confidence_interval()
    assert to_json(summarise(table(values[0]))) == pytest.approx(
        {"mean": values[0].mean(), "std": None, "low": low, "high": high}
    )
    result = against(table(values[0]), {"other": table(values[1])}, fewest_seeds=1)["other"]
    assert result.p == pytest.approx(ttest_rel(values[1, 0], values[0, 0]).pvalue)


def test_seeds_that_repeat_one_result_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=(1, 12))
    assert summarise(table(values.repeat(20, axis=0))).low == pytest.approx(summarise(table(values)).low)


def test_groups_that_repeat_one_result_give_the_t_test_over_seeds():
    values = np.random.default_rng(0).normal(size=(5, 1))
    low, _ = ttest_1samp(values[:, 0], 0).confidence_interval()
    assert summarise(table(values.repeat(50, axis=1))).low == pytest.approx(low)


def test_every_seed_weighs_the_same_and_cells_without_weight_do_not_count():
    first = cells(0, np.array([7, 7, 3, 4]), np.array([1, 0, 1, 0]), np.array([2, 1, 1, 0]))
    second, empty = (cells(seed, np.array([3]), np.array([w]), np.array([w])) for seed, w in ((1, 9), (2, 0)))
    result = summarise(Terms.join([first, second, empty]))
    assert (result.mean, result.std) == pytest.approx((0.75, np.std([0.5, 1], ddof=1)))
    assert to_json(summarise(second)) == {"mean": 1, "std": None, "low": None, "high": None}
    assert set(to_json(summarise(empty)).values()) == {None}


def test_arms_are_paired_on_the_seeds_that_they_share():
    values = np.random.default_rng(0).normal(size=(4, 8))
    others = {"lower": table(values[2:] - 0.01, first_seed=2), "same": table(values), "apart": table(values, 9)}
    results = against(table(values), others, lower_is_better=True)
    assert (results["lower"].mean, results["lower"].seeds) == (pytest.approx(-0.01), 2)
    assert [result.verdict for result in results.values()] == [
        "better",
        "no detectable difference",
        "too few groups",
    ]
    assert against(table(values), others, lower_is_better=False)["lower"].verdict == "worse"


@pytest.mark.parametrize(
    ("null", "arms", "seeds", "groups"),
    [
        ("normal", 10, 3, 200),
        ("t(5)", 4, 2, 30),
        ("skewed", 2, 5, 8),
        ("skewed", 2, 3, 30),
        ("own splits", 4, 5, 8),
        ("raced", 2, 8, 200),
    ],
)
def test_equal_arms_seldom_get_a_verdict(null, arms, seeds, groups):
    assert SIMULATED["verdicts"](SIMULATED["NULLS"][null], arms, seeds, groups, 300) <= 0.06


def test_the_luckiest_of_many_settings_seldom_beats_an_arm_that_had_one():
    only_the_second_raced = functools.partial(SIMULATED["raced"], unraced=1)
    assert SIMULATED["verdicts"](only_the_second_raced, 2, 8, 500, 300) <= 0.06


def test_a_real_difference_is_found_about_as_often_as_by_the_t_test_over_seeds():
    error = np.sqrt(2 * (0.2**2 / 5 + 0.7**2 / 200 + 0.3**2 / 1000))
    power = nct.sf(t.ppf(0.975, 4), 4, 0.6 / error)
    assert SIMULATED["verdicts"](SIMULATED["normal"], 2, 5, 200, 500, effect=0.6) >= power - 0.03


@pytest.mark.parametrize("draws", [1, 2, 5, 30, 500])
def test_the_expected_maximum_is_that_of_normal_draws(draws):
    simulated = np.random.default_rng(0).standard_normal((20_000, draws)).max(axis=1).mean()
    assert expected_maximum(draws) == pytest.approx(simulated, abs=0.04)


def test_one_seed_makes_no_claim():
    result = against(table(np.zeros((1, 99))), {"other": table(np.ones((1, 99)))})["other"]
    assert (result.mean, result.low, result.p, result.verdict) == (
        pytest.approx(1),
        None,
        None,
        "too few seeds",
    )


def test_being_surer_of_eight_right_pairs_is_no_lead_and_of_eighty_it_is():
    def verdict(pairs):
        ids, targets = np.arange(pairs), Targets.of_shares(np.ones(pairs))
        timid, sure = (Terms.of(0, ids, ids, np.full(pairs, margin), targets, 1)["cross_entropy"] for margin in (1, 3))
        return against(timid, {"sure": sure}, fewest_seeds=1)["sure"].verdict

    assert (verdict(8), verdict(80)) == ("no detectable difference", "better")


@pytest.mark.parametrize(("of_group", "of_seed", "lacking"), [(1, 0.01, "data"), (0.01, 1, "seeds")])
def test_it_is_known_whether_seeds_or_data_would_help(of_group, of_seed, lacking):
    random = np.random.default_rng(0)
    values = random.normal(0, of_group, (1, 50)) + random.normal(0, of_seed, (5, 1))
    assert against(table(0 * values), {"other": table(values)})["other"].limited_by == lacking


def test_seven_groups_are_too_few():
    result = against(table(np.zeros((5, 7))), {"other": table(np.ones((5, 7)))}, True)["other"]
    assert (result.groups, result.low, result.p, result.verdict) == (7, None, None, "too few groups")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 9999))
def test_p_follows_holm_and_agrees_with_the_interval_and_the_verdict(seed):
    values = np.random.default_rng(seed).normal(0.8, 1, (4, 1, 10))
    results = against(table(np.zeros((1, 10))), {str(arm): table(values[arm]) for arm in range(4)}, fewest_seeds=1)
    results = [
        from_json(Difference, each) for each in json.loads(json.dumps(to_json(results), allow_nan=False)).values()
    ]
    raw = ttest_1samp(values[:, 0], 0, axis=1).pvalue
    holm = np.minimum(np.maximum.accumulate(np.sort(raw) * [4, 3, 2, 1]), 1)[raw.argsort().argsort()]
    assert [result.p for result in results] == pytest.approx(holm)
    for result in results:
        undetected = result.verdict == "no detectable difference"
        assert undetected == (result.low <= 0 <= result.high) == (result.p >= 0.05)


def test_rounding_error_is_no_difference():
    values = np.full((3, 10), 0.3)
    result = against(table(values), {"other": table(values + 1e-15)}, True)["other"]
    assert result.verdict == "no detectable difference"
    assert result.low <= 0 <= result.high
