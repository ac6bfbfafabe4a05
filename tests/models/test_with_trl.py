import datasets
import pytest
import tiny
import torch
import trl
from transformers import AutoModelForCausalLM, AutoTokenizer

from ordray import cross_entropy, load_reward_model
from ordray.models.files.lookup import find_model
from ordray.models.files.weights import load_frozen
from ordray.models.inference import Frozen
from ordray.models.packing.probe import choose_path

QUIET = {"use_cpu": True, "bf16": False, "report_to": [], "gradient_checkpointing": False, "save_strategy": "no"}


def test_dpo_loss_and_gradient_on_hard_labels_equal_trls(tiny_model, tmp_path):
    policy, reference = tiny_model("llama"), tiny_model("llama", seed=1)
    roles = {
        "prompt": ("user", "prompt"),
        "chosen": ("assistant", "response_a"),
        "rejected": ("assistant", "response_b"),
    }
    rows = [
        {name: [{"role": role, "content": row[text]}] for name, (role, text) in roles.items()} for row in tiny.rows(3)
    ]
    trainer = trl.DPOTrainer(
        AutoModelForCausalLM.from_pretrained(policy, attention_dropout=0.0),
        AutoModelForCausalLM.from_pretrained(reference, attention_dropout=0.0),
        args=trl.DPOConfig(tmp_path, beta=0.3, **QUIET),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(policy),
    )
    expected = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)))
    expected.backward()

    source = find_model(policy, "model.name")
    encoded = source.pair_tokenizer(256).encode(
        [row["prompt"] for row in rows], [(row["chosen"], row["rejected"]) for row in rows]
    )
    sequences = [side for pair in encoded for side in pair.sides]
    scorer = load_frozen(source, "logprob", "fp32").requires_grad_(True)
    assert choose_path(scorer, torch.float32, backward=True).kernel
    frozen = torch.tensor(Frozen(find_model(reference, "model.reference"), "logprob", "fp32", 256)(sequences))
    scores = 0.3 * (scorer(scorer.collate(sequences)) - frozen)
    loss = cross_entropy(scores[0::2] - scores[1::2], torch.ones(len(rows))).mean()
    loss.backward()

    assert loss.item() == pytest.approx(expected.item(), abs=1e-4) and abs(loss.item() - 0.693) > 0.05
    for name, weight in trainer.model.named_parameters():
        torch.testing.assert_close(scorer.model.get_parameter(name).grad, weight.grad, atol=1e-4, rtol=0, msg=name)


def test_a_reward_model_is_a_reward_function_for_grpo(tiny_model, tmp_path):
    prompts = [{"prompt": [{"role": "user", "content": row["prompt"]}]} for row in tiny.rows(2)]
    settings = {"max_steps": 1, "per_device_train_batch_size": 4, "num_generations": 4, "max_completion_length": 6}
    trainer = trl.GRPOTrainer(
        tiny_model("llama"),
        reward_funcs=load_reward_model(tiny_model("gpt2", True)),
        args=trl.GRPOConfig(tmp_path, learning_rate=1e-2, logging_steps=1, **settings, **QUIET),
        train_dataset=datasets.Dataset.from_list(prompts),
    )
    before = trainer.model.lm_head.weight.detach().clone()
    trainer.train()
    assert trainer.state.log_history[0]["rewards/ordray_reward/std"] > 0
    assert not torch.equal(before, trainer.model.lm_head.weight)
