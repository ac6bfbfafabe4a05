from pathlib import Path
from unittest.mock import patch

import conditions
import pytest
from safetensors.torch import load_file
from small_jobs import make_job, run

from ordray import storage


def interrupted(ranks, job, step):
    with pytest.raises(conditions.Interrupted):
        ranks.train(job, (conditions.interrupted, step))


@pytest.mark.parametrize(
    ("before", "after", "step", "more"),
    [
        ((1, 0), (1, 0), 2, {}),
        ((2, 2), (2, 2), 3, {}),  # at the boundary between epochs
        ((2, 3), (2, 3), 4, {"model.tuning": "lora", "model.kind": "dpo"}),
        ((2, 1), (1, 3), 4, {}),
        ((1, 0), (2, 2), 2, {"model.tuning": "head"}),
        ((2, 2), (2, 2), 2, {"train.precision": "bf16", "train.offload": "optimizer"}),
        ((1, 1), (1, 1), 2, {"train.precision": "bf16"}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one_on_any_workers_and_stage(
    ranks, tiny_model, tmp_path, before, after, step, more
):
    def job(name, stage):
        return make_job(
            tmp_path / name, tiny_model("llama"), more | {"train.zero_stage": stage, "train.checkpoint_steps": 1}
        )

    unbroken, _ = ranks[before[0]].train(job("unbroken", before[1]))
    interrupted(ranks[before[0]], job("broken", before[1]), step)
    assert sorted(path.name[-1] for path in (tmp_path / "broken/checkpoints").iterdir()) == [str(step - 1), str(step)]
    resumed, told = ranks[after[0]].train(job("broken", after[1]))
    assert f"Resuming after step {step}" in told
    assert resumed.scores == pytest.approx(unbroken.scores, abs=0 if before == after else 1e-5)
    assert [point.train_loss for point in resumed.curve] == pytest.approx(
        [point.train_loss for point in unbroken.curve]
    )


@pytest.mark.parametrize("file", ["rank-1-0.safetensors", "checkpoint.json"])
def test_a_truncated_checkpoint_is_passed_over_for_the_one_before(ranks, tiny_model, tmp_path, file):
    jobs = [
        make_job(tmp_path / name, tiny_model("llama"), {"train.checkpoint_steps": 2}) for name in ("unbroken", "broken")
    ]
    interrupted(ranks[2], jobs[1], 4)
    damaged = tmp_path / "broken/checkpoints/step-000000004" / file
    damaged.write_bytes(damaged.read_bytes()[:100])
    resumed, told = ranks[2].train(jobs[1])
    assert "is damaged" in told[1] and told[2] == "Resuming after step 2"
    assert resumed.scores.tolist() == ranks[2].train(jobs[0])[0].scores.tolist()


def files_read_to_resume(job):
    with patch.object(storage, "read_bytes", wraps=storage.read_bytes) as reading:
        run(job)
    return {Path(path).name for (path,), _ in reading.call_args_list if path.endswith(".safetensors")}


def test_each_rank_checks_and_reads_only_its_share_of_a_checkpoint(ranks, tiny_model, tmp_path):
    job = make_job(tmp_path, tiny_model("llama"), {"train.checkpoint_steps": 2, "train.zero_stage": 2})
    interrupted(ranks[2], job, 2)
    assert ranks[2].each(files_read_to_resume, job) == [{"rank-0-0.safetensors"}, {"rank-1-0.safetensors"}]


@pytest.mark.parametrize(("seconds_a_save", "saves"), [(1, 143), (30, 137), (300, 14)])
def test_over_a_day_checkpoints_are_ten_minutes_apart_or_take_under_5_percent(seconds_a_save, saves):
    from ordray.training.recovery.checkpoints import Clock

    now, taken = 0, 0
    clock = Clock(lambda: now)
    while (now := now + 1) < 86_400:
        if clock.overdue:
            with clock.saving():
                now, taken = now + seconds_a_save, taken + 1
    assert taken == saves and taken * seconds_a_save < 0.05 * now


def run_with_small_files(job, limit):
    with (
        patch("ordray.training.recovery.checkpoints._FILE_BYTES", limit),
        patch("ordray.models.files.export.model._SHARD_BYTES", limit),
    ):
        return run(job)


def test_no_file_is_over_the_limit_unless_one_tensor_is(ranks, tiny_model, tmp_path):
    job = make_job(tmp_path, tiny_model("llama"), {"train.checkpoint_steps": 6})
    ranks[2].each(run_with_small_files, job, 20_000)
    for folder in ("checkpoints", "model"):
        files = [load_file(path).values() for path in (tmp_path / folder).rglob("*.safetensors")]
        assert len(files) > 3 and all(len(held) == 1 or sum(each.nbytes for each in held) <= 20_000 for held in files)
