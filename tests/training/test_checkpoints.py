import pytest
from ranks import Interrupted, make_job


def interrupted(ranks, job, step):
    with pytest.raises(Interrupted):
        ranks.train(job, interrupt_at=step)


@pytest.mark.parametrize(
    ("before", "after", "step", "more"),
    [
        ((1, 0), (1, 0), 2, {}),
        ((2, 2), (2, 2), 3, {}),  # at the boundary between epochs
        ((2, 3), (2, 3), 4, {"model.tuning": "lora", "model.kind": "dpo"}),
        ((2, 1), (1, 3), 4, {}),
        ((1, 0), (2, 2), 2, {"model.tuning": "head"}),
        ((2, 2), (2, 2), 2, {"train.precision": "bf16", "train.offload": "optimizer"}),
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
    resumed, news = ranks[after[0]].train(job("broken", after[1]))
    assert f"Resuming after step {step}" in news
    assert resumed.scores == pytest.approx(unbroken.scores, abs=0 if before == after else 1e-5)
    assert [point["train_loss"] for point in resumed.curve] == pytest.approx(
        [point["train_loss"] for point in unbroken.curve]
    )


@pytest.mark.parametrize("file", ["rank-1-0.safetensors", "checkpoint.json"])
def test_a_truncated_checkpoint_is_passed_over_for_the_one_before(ranks, tiny_model, tmp_path, file):
    jobs = [
        make_job(tmp_path / name, tiny_model("llama"), {"train.checkpoint_steps": 2}) for name in ("unbroken", "broken")
    ]
    interrupted(ranks[2], jobs[1], 4)
    damaged = tmp_path / "broken/checkpoints/step-000000004" / file
    damaged.write_bytes(damaged.read_bytes()[:100])
    resumed, news = ranks[2].train(jobs[1])
    assert "is damaged" in news[0] and news[1] == "Resuming after step 2"
    assert resumed.scores.tolist() == ranks[2].train(jobs[0])[0].scores.tolist()
