"""Training and scoring speed beside TRL and transformers, on the same model, pairs, precision, threads and steps."""

import tempfile
import time
from collections.abc import Iterator
from typing import Any

import datasets
import numpy as np
import torch
import trl
from setting import MAX_LENGTH, PAIRS_A_STEP, Setting
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from ordray.cache.outputs import FrozenOutputs
from ordray.models.inference import Frozen
from ordray.models.process import tune_process
from ordray.training.group import start_rank
from ordray.training.job import Job
from ordray.training.train import train

Row = tuple[str, str]
"""The work, and what was measured."""

# TRL's best is the fastest of these micro-batch sizes. Above 1, it gets the pairs sorted by length.
SIZES = {"cpu": (1, 2, 4), "cuda": (2, 4, 8, 16)}


def ordray_training(setting: Setting, job: Job) -> dict[str, float]:
    device = start_rank(setting.threads, setting.device == "cuda")
    reference, seconds = None, 0.0
    if job.config.model.kind == "dpo":
        model = Frozen(job.source, "logprob", setting.precision, MAX_LENGTH, setting.device)
        values, needed, began = np.zeros(len(job.sequences), np.float32), np.unique(job.train), time.perf_counter()
        values[needed] = model(job.sequences.tokens(needed))
        seconds = time.perf_counter() - began
        reference = FrozenOutputs(values, frozenset([model.scorer.arithmetic]))
        del model
    speed = train(job, reference, device, lambda _: None).speed
    return {"seconds": seconds + speed["seconds"], "tokens": speed["tokens"]}


def trl_training(
    setting: Setting, job: Job, rows: list[dict[str, Any]], size: int, by_length: bool
) -> dict[str, float]:
    is_dpo, name = job.config.model.kind == "dpo", job.config.model.name
    if by_length:  # at its best, it also gets ordray's settings of the allocator and of TF32
        tune_process(setting.threads, setting.device == "cuda")
        rows = [rows[index] for index in job.sequences.length[job.train].max(1).argsort()]
    options = {
        "output_dir": tempfile.mkdtemp(dir=setting.folder),
        "per_device_train_batch_size": size,
        "gradient_accumulation_steps": PAIRS_A_STEP // size,
        "train_sampling_strategy": "sequential" if by_length else "random",
        "num_train_epochs": job.config.train.epochs,
        "learning_rate": job.config.train.lr,
        "optim": "adamw_torch_fused",
        "max_length": MAX_LENGTH,
        "use_cpu": setting.device == "cpu",
        "bf16": setting.precision == "bf16",
        "gradient_checkpointing": False,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }
    given = {"train_dataset": datasets.Dataset.from_list(rows), "processing_class": AutoTokenizer.from_pretrained(name)}
    model = (AutoModelForCausalLM if is_dpo else AutoModelForSequenceClassification).from_pretrained(name)
    began = time.perf_counter()
    if is_dpo:  # it makes its reference pass when it is constructed
        trainer = trl.DPOTrainer(model, args=trl.DPOConfig(precompute_ref_log_probs=by_length, **options), **given)
    else:
        trainer = trl.RewardTrainer(model, args=trl.RewardConfig(**options), **given)
        began = time.perf_counter()
    trainer.train()
    setting.wait()
    return {"seconds": time.perf_counter() - began}


def matmul_rate(setting: Setting) -> dict[str, float]:
    """FLOP/s at the shape of the model's largest matmul, for a micro-batch's tokens."""
    dtype = torch.bfloat16 if setting.precision == "bf16" else torch.float32
    tokens = 16384 if setting.device == "cuda" else 2048
    states, weight = (torch.randn(rows, 576, device=setting.device, dtype=dtype) for rows in (tokens, 1536))
    out, times = states @ weight.T, []
    for _ in range(20):
        began = time.perf_counter()
        torch.mm(states, weight.T, out=out)
        setting.wait()
        times.append(time.perf_counter() - began)
    return {"rate": 2 * tokens * weight.numel() / float(np.median(times))}


def _race(setting: Setting, job: Job, rows: list[dict[str, Any]], default: bool) -> dict[str, Any]:
    sizes = SIZES[setting.device]
    pilots = {size: setting.alone(trl_training, job, rows, size, True)["seconds"] for size in sizes}
    best = min(sizes, key=pilots.__getitem__)
    rivals = {"ordray": (ordray_training, job), "best": (trl_training, job, rows, best, True)}
    if default:
        rivals["default"] = (trl_training, job, rows, 8, False)
    results = setting.alternately(rivals)
    pairs = len(rows) * job.config.train.epochs
    ours = results["ordray"]["seconds"]
    for rival, label in (("best", f"micro-batch {best}"), ("default", "micro-batch 8")):
        if theirs := results.get(rival, {}).get("seconds"):
            results[rival]["text"] = (
                f"{theirs / ours:.2f}× ({pairs / ours:.2f} against {pairs / theirs:.2f} pairs/s at {label})"
            )
    return results


def reward(setting: Setting) -> Iterator[Row]:
    job, rows = setting.job("hh-harmless", "reward", setting.pairs)
    results = _race(setting, job, rows, True)
    yield "reward, hh-harmless, against TRL's default", results["default"]["text"]
    yield "reward, hh-harmless, against TRL's best", results["best"]["text"]


def limit(setting: Setting) -> Iterator[Row]:
    """On more steps, since the first also allocates the optimizer's state."""
    job, rows = setting.job("hh-harmless", "reward", 4 * setting.pairs)
    results = setting.alternately({"ordray": (ordray_training, job), "matmul": (matmul_rate,)})
    layers = AutoModelForSequenceClassification.from_pretrained(job.config.model.name).model.layers
    weights = sum(weight.numel() for weight in layers.parameters() if weight.ndim == 2)
    skipped = sum(
        weight.numel()
        for name, weight in layers[-1].named_parameters()
        if weight.ndim == 2 and "k_proj" not in name and "v_proj" not in name
    )
    tokens, rate = results["ordray"]["tokens"], results["matmul"]["rate"]
    share = 6 / rate / results["ordray"]["seconds"]
    every, needed = weights * tokens, weights * tokens - skipped * (tokens - 2 * len(rows))
    yield (
        "reward, hh-harmless, against the matmul limit",
        f"{needed * share:.0%} of {rate / 1e9:.0f} GFLOP/s ({every * share:.0%} with the whole last layer)",
    )


def llmfao(setting: Setting) -> Iterator[Row]:
    results = _race(setting, *setting.job("llmfao", "reward", setting.pairs), False)
    yield "reward, llmfao, against TRL's best", results["best"]["text"]


def dpo(setting: Setting) -> Iterator[Row]:
    results = _race(setting, *setting.job("hh-harmless", "dpo", setting.pairs // 2, epochs=2), False)
    ours, theirs = (results[name]["memory"] / 1e9 for name in ("ordray", "best"))
    yield "DPO, 2 epochs and the reference pass, against TRL's best", results["best"]["text"]
    yield "the same, peak memory", f"{ours:.2f} GB against {theirs:.2f} GB"


def ordray_scoring(setting: Setting, job: Job) -> dict[str, float]:
    tune_process(setting.threads, setting.device == "cuda")
    model = Frozen(job.source, "score", setting.precision, MAX_LENGTH, setting.device)
    began = time.perf_counter()
    model(job.sequences.tokens(np.unique(job.train)))
    return {"seconds": time.perf_counter() - began}


@torch.inference_mode()
def sorted_loop(setting: Setting, job: Job, size: int) -> dict[str, float]:
    tune_process(setting.threads, setting.device == "cuda")
    dtype = torch.bfloat16 if setting.precision == "bf16" else torch.float32
    model = AutoModelForSequenceClassification.from_pretrained(job.config.model.name, dtype=dtype).to(setting.device)
    tokenizer = AutoTokenizer.from_pretrained(job.config.model.name)
    texts = sorted((ids.tolist() for ids, _ in job.sequences.tokens(job.train.ravel())), key=len)
    began = time.perf_counter()
    for begin in range(0, len(texts), size):
        batch = tokenizer.pad({"input_ids": texts[begin : begin + size]}, return_tensors="pt").to(setting.device)
        model(**batch, use_cache=False).logits.cpu()
    return {"seconds": time.perf_counter() - began}


def scoring(setting: Setting) -> Iterator[Row]:
    job, _ = setting.job("hh-harmless", "reward", 2 * setting.pairs)
    sizes = (1, 4) if setting.device == "cpu" else (16, 64)
    results = setting.alternately(
        {"ordray": (ordray_scoring, job)} | {size: (sorted_loop, job, size) for size in sizes}
    )
    best = min(sizes, key=lambda size: results[size]["seconds"])
    ours, theirs = results["ordray"]["seconds"], results[best]["seconds"]
    yield (
        "scoring, hh-harmless, against a length-sorted loop",
        f"{theirs / ours:.2f}× ({ours:.1f} s against {theirs:.1f} s at batch {best})",
    )
