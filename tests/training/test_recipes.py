"""The loop's loss and gradient on hard labels, on two ranks and in several micro-batches, against TRL's."""

import datasets
import pytest
import tiny
import torch
import trl
from small_jobs import frozen_outputs, make_job
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from ordray import load_reward_model
from ordray.training.group import start_rank
from ordray.training.progress import Stepped

QUIET = {"use_cpu": True, "bf16": False, "report_to": [], "gradient_checkpointing": False, "save_strategy": "no"}
ROWS = [row | {"prompt": f"the red cat and {row['prompt']}", "label": round(row["label"])} for row in tiny.rows(3)]
ONE_STEP = {"train.max_steps": 1, "train.max_grad_norm": 0, "train.token_budget": 70, "loss.beta": 0.3}


def first_step(job, frozen):
    """Its outcome, what it reported, and its gradients."""
    from ordray.training.worker import train_on_rank

    events, gradients = [], []

    def keep(optimizer, *_):
        gradients[:] = [weight.grad.clone() for weight in optimizer.param_groups[0]["params"]]

    with register_optimizer_step_pre_hook(keep):
        outcome = train_on_rank(job, frozen, start_rank(1, False), events.append)
    return outcome, [event.points[0][1] for event in events if isinstance(event, Stepped)], gradients


def assert_as_trl(ranks, job, frozen, kind, *models, **settings):
    def said(role, text):
        return [{"role": role, "content": text}]

    rows = [
        {"prompt": said("user", row["prompt"])}
        | {
            name: said("assistant", row[f"response_{side}"])
            for name, side in zip(("chosen", "rejected"), "ab" if row["label"] else "ba", strict=True)
        }
        for row in ROWS
    ]
    trainer = getattr(trl, f"{kind}Trainer")(
        *models,
        args=getattr(trl, f"{kind}Config")(job.checkpoints, **settings, **QUIET),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(job.source.name, pad_token="<s>"),
    )
    loss = trainer.compute_loss(trainer.model.eval(), trainer.data_collator(list(trainer.train_dataset)))
    loss.backward()
    expected = [weight.grad for weight in trainer.model.parameters()]
    outcome, (values,), gradients = ranks[2].each(first_step, job, frozen)[0]
    assert values["train/loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert values["train/grad_norm"] == pytest.approx(torch.nn.utils.get_total_norm(expected).item(), rel=1e-3)
    torch.testing.assert_close(gradients[1:], expected[1:], atol=1e-4, rtol=1e-3)  # TRL's pad token gets no gradient
    return outcome, values, trainer._metrics["eval"]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"loss.name": "ipo"}, {"loss_type": ["ipo"]}),
        ({"loss.length_normalize": True}, {"loss_type": ["sigmoid_norm"]}),
        ({"loss.sft_weight": 0.7}, {"loss_type": ["sigmoid", "sft"], "loss_weights": [1, 0.7]}),
    ],
)
def test_each_dpo_recipe_has_trls_loss_and_gradient(ranks, tiny_model, tmp_path, ours, theirs):
    names, settings = [tiny_model("llama"), tiny_model("llama", seed=1)], ONE_STEP | ours | {"model.kind": "dpo"}
    job, other = (make_job(tmp_path, name, settings, ROWS) for name in names)
    job = type(job)(**vars(job) | {"reference": other.source})
    models = [AutoModelForCausalLM.from_pretrained(name, attention_dropout=0.0) for name in names]
    outcome, values, logged = assert_as_trl(
        ranks, job, frozen_outputs(other, "cpu"), "DPO", *models, beta=0.3, **theirs
    )
    for name in (
        "logps/chosen",
        "logps/rejected",
        *("rewards/chosen", "rewards/rejected") * ("loss.sft_weight" in ours),
    ):
        assert values[f"train/{name}"] == pytest.approx(logged[name][0], abs=1e-3)
    exported = load_reward_model(tmp_path).score(*([row[name] for row in ROWS] for name in ("prompt", "response_a")))
    assert exported == pytest.approx(outcome.scores[job.train[:, 0]], abs=1e-4)


def test_centring_has_trls_loss_and_gradient(ranks, tiny_model, tmp_path):
    job = make_job(tmp_path, name := tiny_model("llama", True), ONE_STEP | {"loss.center": 0.2}, ROWS)
    model = AutoModelForSequenceClassification.from_pretrained(name, attention_dropout=0.0)
    assert_as_trl(ranks, job, None, "Reward", model, center_rewards_coefficient=0.2)
