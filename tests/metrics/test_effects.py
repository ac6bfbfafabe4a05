import itertools

import numpy as np
import pytest
from scipy import stats

from ordray.metrics.effects import Searched, key_effects

GRID = np.array(list(itertools.product(np.linspace(0, 1, 5), [0, 1], [0, 0.5, 1])))


def noise(random, settings, seeds):
    """Each seed has luck that all settings share, and each trial has its own."""
    return 0.6 + random.normal(0, 0.004, seeds) + random.normal(0, 0.003, (settings, seeds))


def raced(values):
    """Keep only the trials that a race would run: the better half of the settings goes on, with twice the seeds."""
    kept = np.full_like(values, np.nan)
    alive = np.arange(len(values))
    for seeds in (1, 2, 4, 8):
        kept[alive, :seeds] = values[alive, :seeds]
        alive = alive[np.argsort(values[alive, :seeds].mean(axis=1))[: (len(alive) + 1) // 2]]
    return kept


def clustered(random):
    """Like Optuna's: a few points anywhere, and then most near the best."""
    return np.concatenate([random.random((10, 3)), random.normal([0.4, 0.7, 0.2], 0.08, (20, 3))])


DESIGNS = {  # the settings, the keys that are ranges, the seeds, and the trials that are run
    "grid": (lambda random: GRID, [], 3, np.copy),
    "race": (lambda random: GRID, [], 8, raced),
    "random": (lambda random: random.random((24, 3)), [0, 1, 2], 3, np.copy),
    "clustered": (clustered, [0, 1, 2], 3, np.copy),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_a_planted_key_is_important_and_idle_ones_are_not(design):
    draw, ranges, seeds, run = DESIGNS[design]
    random = np.random.default_rng(0)
    for _ in range(20):
        positions = draw(random)
        values = noise(random, len(positions), seeds) + 0.2 * (positions[:, :1] - 0.4) ** 2
        planted, *idle = key_effects([Searched(run(values), positions)], ranges)
        assert planted.importance > 0.8 and all(effect.importance < 0.1 for effect in idle)


@pytest.mark.parametrize("design", DESIGNS)
def test_noise_gets_an_importance_at_the_nominal_rate_and_intervals_cover(design):
    draw, ranges, seeds, run = DESIGNS[design]
    random = np.random.default_rng(1)
    claims = covered = 0
    for _ in range(200):
        positions = draw(random)
        arm = Searched(run(noise(random, len(positions), seeds)), positions)
        effect = key_effects([arm], ranges)[0]
        claims += effect.importance is not None
        level = next(iter(effect.levels.values()))
        covered += level.low <= arm.on_shared_seeds().values.mean() <= level.high
    assert 3 <= claims <= 18 and 180 <= covered <= 198


def test_on_a_grid_it_is_the_analysis_of_variance():
    random = np.random.default_rng(2)
    values = noise(random, len(GRID), 4) + random.normal(0, 0.02, (len(GRID), 1))
    means = values.mean(axis=1)
    residual = values - values.mean(axis=0) - means[:, None] + values.mean()
    freedom = (len(GRID) - 1) * 3
    for key, effect in enumerate(key_effects([Searched(values, GRID)], ranges=[])):
        expected = np.array([means[GRID[:, key] == level].mean() for level in np.unique(GRID[:, key])])
        assert [level.mean for level in effect.levels.values()] == pytest.approx(expected)
        assert effect.importance == pytest.approx(expected.var() / means.var())
        variance = np.sum(residual**2) / freedom * (len(expected) - 1) / values.size
        half_width = stats.t.ppf(0.975, freedom) * np.sqrt(variance)
        assert effect.levels[0].high - effect.levels[0].mean == pytest.approx(half_width)


def test_neither_an_arms_lead_nor_a_seed_that_some_settings_lack_counts():
    values = noise(np.random.default_rng(3), len(GRID), 3) + 0.05 * GRID[:, 1:2]
    alone = key_effects([Searched(values, GRID)], ranges=[])
    wild_seed = np.where(GRID[:, :1] == 0, 9.0, np.nan)
    together = key_effects([Searched(np.hstack([values, wild_seed]), GRID), Searched(values + 1, GRID)], ranges=[])
    assert [effect.importance for effect in together] == pytest.approx([effect.importance for effect in alone])


def test_one_seed_gives_levels_but_no_importance():
    effect = key_effects([Searched(GRID[:, 1:2], GRID)], ranges=[])[1]
    assert effect.importance is None
    assert [(level.mean, level.low) for level in effect.levels.values()] == [(pytest.approx(y), None) for y in (0, 1)]


@pytest.mark.parametrize(("slope", "importance"), [(0, None), (0.1, pytest.approx(1))])
def test_seeds_that_agree_exactly_leave_only_real_differences(slope, importance):
    values = np.tile(0.6 + slope * GRID[:, :1], 3)
    assert key_effects([Searched(values, GRID)], ranges=[])[0].importance == importance


def test_a_race_whose_later_seeds_all_fall_to_a_coins_loss_does_not_take_that_for_no_noise():
    values = np.full((len(GRID), 8), np.log(2))
    values[:, 0] -= np.random.default_rng(5).random(len(GRID)) / 1000
    assert key_effects([Searched(raced(values), GRID)], ranges=[])[0].importance is None


def test_keys_that_cannot_be_told_apart_get_no_effect():
    random = np.random.default_rng(4)
    assert key_effects([Searched(noise(random, 8, 3), random.random((8, 5)))], ranges=range(5)) is None
    together = np.repeat(random.random((30, 1)), 2, axis=1)
    assert key_effects([Searched(noise(random, 30, 3), together)], ranges=[0, 1]) is None
