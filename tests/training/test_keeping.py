"""Which step is kept, and when a run stops."""

from dataclasses import replace

import conditions
import numpy as np
import pytest
import tiny
from small_jobs import make_job, margins

from ordray import load_reward_model
from ordray.config.training import Train
from ordray.metrics.quality import Targets, measure
from ordray.training.schedule import Schedule


@pytest.mark.parametrize("stage", [0, 2, 3])
def test_the_best_step_is_exported_and_patience_stops_the_run_also_after_a_resume(ranks, tiny_model, tmp_path, stage):
    """The validation targets are milder than the labels, so that the curve turns up."""
    settings = {"train.keep": "best", "train.patience": 3, "train.evaluations": 30, "sweep.metric": "cross_entropy"}
    settings |= {"train.epochs": 10, "train.lr": 3e-3, "train.checkpoint_steps": 1, "train.zero_stage": stage}
    job = make_job(tmp_path, tiny_model("llama"), settings)
    job = replace(
        job, labels=job.labels.round(), validation_targets=Targets.of_shares(0.3 + 0.4 * job.labels[0].round())
    )
    whole, _ = ranks[1].train(replace(job, checkpoints=f"{tmp_path}/other", export_to=None))
    curve = [point.cross_entropy for point in whole.curve]
    assert 0 < whole.step == np.argmin(curve) == whole.speed.steps - 3 < 20
    assert measure(margins(job, whole.scores), job.validation_targets, 1).cross_entropy == pytest.approx(min(curve))

    with pytest.raises(conditions.Interrupted):
        ranks[2].train(job, (conditions.interrupted, whole.step + 1))
    resumed, _ = ranks[1].train(job)
    assert (resumed.step, resumed.speed.steps) == (whole.step, whole.speed.steps)
    exported = load_reward_model(tmp_path).score(
        *([row[name] for row in tiny.rows(7)] for name in ("prompt", "response_a"))
    )
    assert exported == pytest.approx(whole.scores[job.train[:, 0]], abs=1e-3)


@pytest.mark.parametrize("seed", range(30))
def test_a_ranking_that_fits_a_step_stays_in_one_and_no_step_is_empty(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 3, 6, 10, 45][: 4 + seed % 2], rng.integers(1, 40))
    prompts = np.repeat(rng.integers(1 << 60, size=len(sizes)), sizes)
    schedule = Schedule(Train(batch_size=16, epochs=1), seed, np.arange(len(prompts)), prompts, are_rankings=True)
    steps = [schedule.pairs(step) for step in range(schedule.steps)]
    assert sorted(np.concatenate(steps)) == list(range(len(prompts))) and all(map(len, steps))
    assert sizes.max() > 16 or sum(len(set(prompts[rows])) for rows in steps) == len(sizes)
