"""Prints the speed of reward training beside TRL's, on the same model, pairs and steps."""

import dataclasses
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from shapes import DEVICE, ON_GPU, rows
from small_jobs import ROLES, make_job, run
from transformers import AutoConfig, AutoModel

PAIRS_A_STEP = 64
PAIRS = PAIRS_A_STEP * (16 if ON_GPU else 1)
H100_FLOPS = 989e12  # dense bf16, of the SXM model


def trl_seconds(folder, pairs, output):
    """For each size of micro-batch that fits. The pairs come sorted by length, as suits TRL best."""
    import datasets
    import trl

    names = {"prompt": "prompt", "response_a": "chosen", "response_b": "rejected"}
    chats = [{names[part]: [{"role": role, "content": row[part]}] for part, role in ROLES.items()} for row in pairs]
    torch.set_float32_matmul_precision("high")
    seconds = {}
    for size in (8, 16, 32) if ON_GPU else (8,):
        settings = trl.RewardConfig(
            output,
            per_device_train_batch_size=size,
            gradient_accumulation_steps=PAIRS_A_STEP // size,
            train_sampling_strategy="sequential",
            num_train_epochs=1,
            optim="adamw_torch_fused",
            bf16=True,
            use_cpu=not ON_GPU,
            gradient_checkpointing=False,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        trainer = trl.RewardTrainer(folder, args=settings, train_dataset=datasets.Dataset.from_list(chats))
        began = time.perf_counter()
        try:
            assert trainer.train().global_step == len(pairs) // PAIRS_A_STEP
        except torch.OutOfMemoryError:
            break
        seconds[size] = time.perf_counter() - began
    return seconds


def test_reward_training_computes_each_prompt_once_and_no_padding(saved, tmp_path, monkeypatch, capsys):
    folder, pairs = saved("Llama-3.2-1B", "reward"), rows(PAIRS)
    settings = {"train.precision": "bf16", "train.batch_size": PAIRS_A_STEP, "train.epochs": 1, "train.evaluations": 0}
    job = dataclasses.replace(make_job(tmp_path, folder, settings | {"train.lr": 1e-5}, pairs, ON_GPU), export_to=None)
    speed, lengths = run(job)[0].speed, job.sequences.length[job.train]
    assert speed["padding"] == 0 and speed["tokens"] <= lengths.sum() - job.sequences.start[job.train[:, 0]].sum()

    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as alone:
        by_length = [pairs[index] for index in lengths.max(1).argsort()]
        theirs = alone.submit(trl_seconds, folder, by_length, tmp_path).result()
    best, config = min(theirs, key=theirs.get), job.source.load(AutoConfig)
    with torch.device("meta"):
        weights = AutoModel.from_config(config).num_parameters(exclude_embeddings=True)
    flops = 6 * weights * speed["tokens_per_second"]
    with capsys.disabled():
        print(
            f"\nLlama-3.2-1B's shape, {config.num_hidden_layers} layers of width {config.hidden_size}, on "
            f"{torch.cuda.get_device_name(DEVICE) if ON_GPU else 'the CPU'}; {speed['path']}\n"
            f"ordray: {speed['pairs_per_second']:.1f} pairs/s, {flops / H100_FLOPS:.1%} of an H100's bf16 peak\n"
            f"TRL:    {PAIRS / theirs[best]:.1f} pairs/s at its best micro-batch, {best}\n"
            f"ratio:  {theirs[best] / speed['seconds']:.2f}×"
        )
