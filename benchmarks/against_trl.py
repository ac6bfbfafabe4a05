"""Training and scoring speed beside TRL and transformers, on the same model, pairs, precision, threads and steps."""

import functools
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import datasets
import numpy as np
import torch
import trl
from setting import MAX_LENGTH, Setting
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer, LlamaConfig

from ordray.cache.outputs import FrozenOutputs
from ordray.config import override
from ordray.data.tokens.tokenizer import Tokens
from ordray.models.cpu_linear import as_convolution
from ordray.models.inference import Frozen
from ordray.models.process import tune_process
from ordray.models.scorer import Scorer
from ordray.training.group import start_rank
from ordray.training.job import Job
from ordray.training.worker import train_on_rank

Row = tuple[str, str]
"""The work, and what was measured."""

# TRL's best is the fastest of these micro-batch sizes.
SIZES = {"cpu": (1, 2, 4), "cuda": (2, 4, 8)}
GEMMA_VOCABULARY = 262_144
KERNELS = {"cpu": ("torch_compile",), "cuda": ("torch_compile", "use_liger_kernel")}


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
    speed = train_on_rank(job, reference, device, lambda _: None).speed
    return {"seconds": seconds + speed.seconds, "tokens": speed.tokens}


def trl_training(
    setting: Setting, job: Job, rows: list[dict[str, Any]], size: int, kernels: str | None = None
) -> dict[str, float]:
    """It gets the pairs sorted by length, and ordray's settings of the allocator and of TF32.

    `kernels` names an option of TRL's to turn on. Its compiling is timed; ordray's comes before the timed steps.
    """
    is_dpo, name = job.config.model.kind == "dpo", job.config.model.name
    tune_process(setting.threads, setting.device == "cuda")
    rows = [rows[index] for index in job.sequences.length[job.train].max(1).argsort()]
    options = {
        "output_dir": tempfile.mkdtemp(dir=setting.folder),
        "per_device_train_batch_size": size,
        "gradient_accumulation_steps": job.config.train.batch_size // size,
        "train_sampling_strategy": "sequential",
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
    } | ({kernels: True} if kernels else {})
    given = {"train_dataset": datasets.Dataset.from_list(rows), "processing_class": AutoTokenizer.from_pretrained(name)}
    model = (AutoModelForCausalLM if is_dpo else AutoModelForSequenceClassification).from_pretrained(name)
    began = time.perf_counter()
    if is_dpo:  # it makes its reference pass when it is constructed
        trainer = trl.DPOTrainer(model, args=trl.DPOConfig(precompute_ref_log_probs=True, **options), **given)
    else:
        trainer = trl.RewardTrainer(model, args=trl.RewardConfig(**options), **given)
        began = time.perf_counter()
    trainer.train()
    setting.wait()
    return {"seconds": time.perf_counter() - began}


def matmul_rate(setting: Setting) -> dict[str, float]:
    """FLOP/s at the shape of the model's largest matmul, for a micro-batch's tokens, by the faster of two libraries."""
    dtype = torch.bfloat16 if setting.precision == "bf16" else torch.float32
    tokens = 16384 if setting.device == "cuda" else 2048
    states, weight = (torch.randn(rows, 576, device=setting.device, dtype=dtype) for rows in (tokens, 1536))
    tune_process(setting.threads, setting.device == "cuda")
    layer = SimpleNamespace(weight=weight, bias=None)

    def seconds(multiply: Callable[[], object]) -> float:
        began = time.perf_counter()
        multiply()
        setting.wait()
        return time.perf_counter() - began

    ways = (lambda: states @ weight.T, lambda: as_convolution(layer, states))
    return {"rate": 2 * tokens * weight.numel() / min(np.median([seconds(way) for _ in range(20)]) for way in ways)}


def _race(setting: Setting, *work: Any, **more: Any) -> tuple[str, dict[str, dict[str, float]], Job]:
    """TRL's best micro-batch is picked on a CPU with two of the layers, as with all that would take many minutes."""
    pilot = setting if setting.device == "cuda" else replace(setting, layers=2)
    timed = functools.partial(pilot.alone, trl_training, *pilot.job(*work, **more))
    best = min(SIZES[setting.device], key=lambda size: timed(size)["seconds"])
    job, rows = setting.job(*work, **more)
    results = setting.alternately({"ordray": (ordray_training, job), "trl": (trl_training, job, rows, best)})
    pairs, ours, theirs = len(rows) * job.config.train.epochs, results["ordray"]["seconds"], results["trl"]["seconds"]
    text = f"{theirs / ours:.2f}× ({pairs / ours:.3f} against {pairs / theirs:.3f} pairs/s at micro-batch {best})"
    if setting.fused:
        compiled = replace(job, config=override(job.config, {"train.compile": True}))
        rivals = {name: (trl_training, job, rows, best, name) for name in KERNELS[setting.device]}
        fused = setting.alternately({"train.compile": (ordray_training, compiled)} | rivals)
        text += "; " + ", ".join(f"{pairs / result['seconds']:.3f} with {name}" for name, result in fused.items())
        text += " (only TRL's compiling is timed)"
    return text, results, job


def reward(setting: Setting) -> Iterator[Row]:
    text, results, job = _race(setting, "hh-harmless", "reward", setting.pairs)
    yield "reward training, `hh-harmless`", text
    layers = AutoModelForSequenceClassification.from_pretrained(job.config.model.name).model.layers
    weights = sum(weight.numel() for weight in layers.parameters() if weight.ndim == 2)
    skipped = sum(
        weight.numel()
        for name, weight in layers[-1].named_parameters()
        if weight.ndim == 2 and "k_proj" not in name and "v_proj" not in name
    )
    tokens, rate = results["ordray"]["tokens"], setting.alone(matmul_rate)["rate"]
    flops = 6 * (weights * tokens - skipped * (tokens - 2 * len(job.train)))
    share = flops / rate / results["ordray"]["seconds"]
    yield "the same, against the matmul limit", f"{share:.0%} of {rate / 1e9:.0f} GFLOP/s"


def short(setting: Setting) -> Iterator[Row]:
    text, *_ = _race(setting, "webis-rag", "reward", setting.pairs // 4)
    yield "reward training, `webis-rag`: short prompts and long answers", text


def one_pass(setting: Setting, output: str, tokens: int) -> dict[str, float]:
    """Run one response forward and backward through two narrow layers with Gemma's vocabulary."""
    tune_process(setting.threads, setting.device == "cuda")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=GEMMA_VOCABULARY, max_position_embeddings=tokens + 8, num_labels=1, **sizes)
    loader = AutoModelForCausalLM if output == "logprob" else AutoModelForSequenceClassification
    scorer = Scorer(loader.from_config(config).to(setting.device), output, causal=True).train()
    scorer(scorer.collate([Tokens(np.arange(tokens + 8), 8)])).sum().backward()
    return {}


def logits(setting: Setting) -> Iterator[Row]:
    sizes = (1024, 4096)
    peaks = setting.alternately({(out, size): (one_pass, out, size) for out in ("logprob", "score") for size in sizes})
    few, many = (peaks["logprob", size]["memory"] - peaks["score", size]["memory"] for size in sizes)
    per_token = (many - few) / (sizes[1] - sizes[0])
    yield (
        "DPO's memory for each response token beyond a reward model's, with Gemma's vocabulary",
        f"{per_token / (4 * GEMMA_VOCABULARY):.1%} of a token's fp32 logits; {many / 1e9:.2f} GB in all",
    )


def dpo(setting: Setting) -> Iterator[Row]:
    text, results, _ = _race(setting, "hh-harmless", "dpo", setting.pairs // 2)
    ours, theirs = (results[name]["memory"] / 1e9 for name in ("ordray", "trl"))
    yield "DPO, `hh-harmless`, one epoch and the reference pass", text
    yield "the same, peak memory", f"{ours:.2f} GB against {theirs:.2f} GB"


def system(setting: Setting) -> Iterator[Row]:
    prompt = "Be helpful and honest. " * 100
    text, *_ = _race(setting, "hh-harmless", "reward", setting.pairs // 2, prompt)
    yield "reward training, `hh-harmless` under a system prompt of 500 tokens", text


def ranked(setting: Setting) -> Iterator[Row]:
    text, *_ = _race(setting, "finegrained-qa", "reward", setting.pairs * 3 // 4, batch_size=12)
    yield "reward training, `finegrained-qa`: four ranked answers as six pairs", text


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
